//! Random test matrices, each element a function of its position. `kernels/dense.cu` has the GPU twin.

use bytemuck::{Pod, Zeroable};
use shakedown_backend::{Random, Scalar, Uniform, Uplo};

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Generator {
    random: Uniform,
    rows: u64,
    /// 0 for a general matrix. For a Hermitian one, 1 if the lower triangle is stored and 2 if the upper is.
    triangle: u64,
}

impl Generator {
    /// SLATE's `rand`: uniform on (0, 1).
    pub fn rand(random: Random, rows: usize) -> Self {
        Self { random: random.uniform(0.0, 1.0), rows: rows as u64, triangle: 0 }
    }

    /// SLATE's `rand_dominant`, made Hermitian: n is added to the diagonal, so it is positive definite.
    pub fn positive_definite(random: Random, n: usize, stored: Uplo) -> Self {
        Self { triangle: 1 + stored as u64, ..Self::rand(random, n) }
    }

    /// An element of the whole matrix.
    #[inline(always)]
    pub fn at<T: Scalar>(self, i: usize, j: usize) -> T {
        let is_mirrored = self.triangle != 0 && i < j;
        let (row, column) = if is_mirrored { (j, i) } else { (i, j) };
        let value: T = self.random.at(row as u64 + column as u64 * self.rows);
        match self.triangle != 0 && i == j {
            true => T::from_real(value.re() + self.rows as f64),
            false if is_mirrored => value.conjugate(),
            false => value,
        }
    }

    /// What is stored at that position. The unused triangle is NaN, so that any use of it fails the check.
    #[inline(always)]
    pub(crate) fn stored_at<T: Scalar>(self, i: usize, j: usize) -> T {
        if (self.triangle == 1 && i < j) || (self.triangle == 2 && i > j) {
            T::from_real(f64::NAN)
        } else {
            self.at(i, j)
        }
    }
}
