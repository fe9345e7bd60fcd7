use rayon::prelude::*;
use shakedown_backend::cpu::{CpuStream, GRAIN, vectorized};
use shakedown_backend::{Blas, Buffer, Diagonal, MatrixView, Result, Scalar, Side, Uplo};

use super::DenseKernels;
use crate::{Generator, Matrix};

impl DenseKernels for CpuStream {
    fn generate<T: Scalar>(&self, generator: Generator, matrix: &Matrix<T>) -> Result<()> {
        assert!(!matrix.local.is_adjoint());
        let Matrix { rows, cols, local, .. } = matrix.clone();
        self.launch(move || {
            let mut local = local.write();
            let columns = local.columns_mut().into_par_iter().with_min_len(GRAIN.div_ceil(rows.local_len().max(1)));
            columns.enumerate().for_each(|(j, column)| {
                for (tile, values) in rows.mine(0..rows.tiles()).zip(column.chunks_mut(rows.nb)) {
                    let (first, j) = (rows.global(tile).start, cols.global_index(j));
                    vectorized(
                        #[inline(always)]
                        move || {
                            for (i, value) in values.iter_mut().enumerate() {
                                *value = generator.stored_at(first + i, j);
                            }
                        },
                    );
                }
            });
        })
    }

    fn add<T: Scalar>(&self, from: &MatrixView<T>, to: &MatrixView<T>) -> Result<()> {
        let (from, to) = (from.clone(), to.clone());
        self.launch(move || {
            let from = from.read();
            for (j, column) in to.write().columns_mut().into_iter().enumerate() {
                column.iter_mut().zip(from.column(j)).for_each(|(sum, &value)| *sum += value);
            }
        })
    }

    fn solve<T: Scalar>(
        &self,
        side: Side,
        uplo: Uplo,
        diagonal: Diagonal,
        a: &MatrixView<T>,
        b: &MatrixView<T>,
    ) -> Result<()> {
        self.trsm(side, uplo, diagonal, a, b)
    }

    fn small_cholesky<T: Scalar>(&self, a: &MatrixView<T>, offset: usize, info: &Buffer<usize>) -> Result<()> {
        let (view, info) = (a.clone(), info.clone());
        self.launch(move || {
            let (mut stored, info) = (view.write(), &mut info.write()[0]);
            // The transpose of an adjoint's storage is its conjugate, whose factor is the conjugate too.
            let mut a = if view.is_adjoint() { stored.as_mut().transpose_mut() } else { stored.as_mut() };
            for j in 0..a.nrows() {
                for k in 0..j {
                    let factor = a[(j, k)].conjugate();
                    for i in j..a.nrows() {
                        let product = a[(i, k)] * factor;
                        a[(i, j)] -= product;
                    }
                }
                let pivot = a[(j, j)].re();
                if *info == 0 && (pivot <= 0.0 || pivot.is_nan()) {
                    *info = offset + j + 1;
                }
                if *info != 0 {
                    return;
                }
                a[(j, j)] = T::from_real(pivot.sqrt());
                (j + 1..a.nrows()).for_each(|i| a[(i, j)] *= T::from_real(pivot.sqrt().recip()));
            }
        })
    }
}
