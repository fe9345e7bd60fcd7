//! The few kernels that BLAS does not have.

mod cpu;
mod gpu;

use shakedown_backend::{Buffer, Diagonal, MatrixView, Result, Scalar, Side, Stream, Uplo};

use crate::{Generator, Matrix};

/// The order of the small kernels' matrices, which fit any GPU's static shared memory.
pub(crate) const fn small_order<T>() -> usize {
    if size_of::<T>() <= 8 { 64 } else { 32 }
}

pub trait DenseKernels: Stream {
    /// Writes this rank's part of a matrix.
    fn generate<T: Scalar>(&self, generator: Generator, matrix: &Matrix<T>) -> Result<()>;
    /// `to += from`. Neither is an adjoint.
    fn add<T: Scalar>(&self, from: &MatrixView<T>, to: &MatrixView<T>) -> Result<()>;
    /// [`shakedown_backend::Blas::trsm`], by the fastest means that the device has.
    fn solve<T: Scalar>(
        &self,
        side: Side,
        uplo: Uplo,
        diagonal: Diagonal,
        a: &MatrixView<T>,
        b: &MatrixView<T>,
    ) -> Result<()>;
    /// Factors the lower triangle of `a`, unless `info` is set. If pivot k is not positive, sets it to `offset` + k + 1.
    fn small_cholesky<T: Scalar>(&self, a: &MatrixView<T>, offset: usize, info: &Buffer<usize>) -> Result<()>;
}
