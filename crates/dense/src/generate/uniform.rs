//! Uniform random matrices, each element a function of its position. `kernels/elements.cu` has the GPU twin.

use bytemuck::{Pod, Zeroable};
use shakedown_backend::cpu::vectorized;
use shakedown_backend::{Scalar, Uniform};

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Generator {
    random: Uniform,
    rows: u64,
    is_hermitian: u64,
    /// Past the end if there is none. A Hermitian matrix also has that row zero.
    zero_column: u64,
    /// Added to the diagonal.
    shift: f64,
    /// A power of two.
    scale: f64,
}

impl Generator {
    pub(super) fn new(
        random: Uniform,
        rows: usize,
        is_hermitian: bool,
        zero: Option<usize>,
        [shift, scale]: [f64; 2],
    ) -> Self {
        let zero_column = zero.map_or(u64::MAX, |column| column as u64);
        Self { random, rows: rows as u64, is_hermitian: is_hermitian.into(), zero_column, shift, scale }
    }

    /// Scaled down by at least `factor`.
    pub fn shrunk(self, factor: usize) -> Self {
        Self { scale: self.scale / factor.next_power_of_two() as f64, ..self }
    }

    #[inline(always)]
    fn at<T: Scalar>(self, i: usize, j: usize) -> T {
        let (i, j, is_hermitian) = (i as u64, j as u64, self.is_hermitian != 0);
        let is_mirrored = is_hermitian & (i < j);
        let value: T = self.random.at(if is_mirrored { j + i * self.rows } else { i + j * self.rows });
        let value = if is_mirrored { value.conjugate() } else { value };
        let diagonal = if is_hermitian { T::from_real(value.re()) } else { value } + T::from_real(self.shift);
        let value = if i == j { diagonal } else { value };
        let is_zero = (j == self.zero_column) | (is_hermitian & (i == self.zero_column));
        if is_zero { T::zero() } else { T::from_parts(value.re() * self.scale, value.im() * self.scale) }
    }

    /// Writes the elements from (i, j) on down a column, or along a row.
    pub(crate) fn fill<T: Scalar, W: Scalar>(self, (i, j): (usize, usize), along_row: bool, values: &mut [W]) {
        let (down, across) = (usize::from(!along_row), usize::from(along_row));
        vectorized(
            #[inline(always)]
            move || {
                for (step, value) in values.iter_mut().enumerate() {
                    *value = self.at::<T>(i + step * down, j + step * across).cast();
                }
            },
        );
    }
}
