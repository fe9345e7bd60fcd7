//! Host products of a matrix and a few vectors, which BLAS does not have.

use rayon::prelude::*;
use shakedown_backend::cpu::GRAIN;
use shakedown_backend::{MatrixView, Scalar, Uplo};

use crate::vectors::{add_mapped, dot_mapped};
use crate::{Matrix, Part};

pub fn add_magnitudes<T: Scalar>(a: &MatrixView<T>, x: &[f64], y: &mut [f64]) {
    const RUN: usize = 1024;
    let stored = a.read();
    if a.is_adjoint() {
        let sums = y.par_iter_mut().with_min_len(GRAIN.div_ceil(x.len().max(1))).enumerate();
        sums.for_each(|(j, sum)| *sum += dot_mapped(stored.column(j), T::modulus, x));
    } else {
        y.par_chunks_mut(RUN).enumerate().for_each(|(run, sums)| {
            x.iter().enumerate().for_each(|(j, &x)| add_mapped(x, &stored.column(j)[run * RUN..], T::modulus, sums));
        });
    }
}

/// Each thread takes every few columns, and has sums of its own.
pub fn add_hermitian<T: Scalar, V: Scalar>(
    &Matrix { rows, cols, ref local, .. }: &Matrix<T>,
    uplo: Uplo,
    (x, y): (&[V], &mut [V]),
    threads: usize,
    f: impl Fn(T) -> V + Copy + Sync,
) {
    let (stored, height, width) = (local.read(), local.rows(), local.cols());
    let count = x.len() / (height + width).max(1);
    let share = |first: usize| {
        let mut sums = vec![V::zero(); x.len()];
        for j in (first..width).step_by(threads) {
            let (column, index) = (stored.column(j), cols.global_index(j));
            let (strict, diagonal) =
                (rows.local(Part::strict_triangle(uplo).rows(rows.all(), index)), rows.local(index..index + 1));
            for (by_rows, by_columns) in (0..count).map(|k| (k * height, count * height + k * width + j)) {
                let real = |value: T| f(T::from_real(value.re()));
                add_mapped(x[by_columns], &column[diagonal.clone()], real, &mut sums[by_rows + diagonal.start..]);
                add_mapped(x[by_columns], &column[strict.clone()], f, &mut sums[by_rows + strict.start..]);
                sums[by_columns] = dot_mapped(&column[strict.clone()], f, &x[by_rows + strict.start..]);
            }
        }
        sums
    };
    for sums in (0..threads).into_par_iter().map(share).collect::<Vec<_>>() {
        add_mapped(V::one(), &sums, |sum| sum, y);
    }
}
