use shakedown_backend::gpu::{GpuStream, Launch, Source, Value};
use shakedown_backend::{Buffer, MatrixView, Result, Scalar, kernel_source};

use super::{DenseKernels, small_cholesky_order};
use crate::{Axis, Generator, Matrix};

static DENSE: Source = kernel_source!("dense.cu");

/// A block for each column, as far as a grid goes.
fn by_columns<T: Scalar>(matrix: &MatrixView<T>) -> Launch {
    Launch::for_each(matrix.cols() * Launch::THREADS)
}

impl DenseKernels for GpuStream {
    fn generate<T: Scalar>(&self, generator: Generator, Matrix { rows, cols, local, .. }: &Matrix<T>) -> Result<()> {
        assert!(!local.is_adjoint());
        let kernel = self.gpu().kernel(&DENSE, c"generate", T::TYPE)?;
        let axis = |axis: &Axis, stored: usize| Value([stored, axis.nb, axis.procs, axis.me.unwrap_or(0)]);
        let (rows, cols) = (axis(rows, local.rows()), axis(cols, local.cols()));
        // SAFETY: the arguments are `generate`'s, and it writes only the view's elements.
        unsafe {
            self.launch(kernel, by_columns(local), [local.buffer(), &local.stride(), &rows, &cols, &Value(generator)])
        }
    }

    fn add<T: Scalar>(&self, from: &MatrixView<T>, to: &MatrixView<T>) -> Result<()> {
        assert_eq!(
            (from.rows(), from.cols(), from.is_adjoint(), to.is_adjoint()),
            (to.rows(), to.cols(), false, false)
        );
        let kernel = self.gpu().kernel(&DENSE, c"add", T::TYPE)?;
        // SAFETY: the arguments are `add`'s, and both views have this size.
        unsafe {
            self.launch(
                kernel,
                by_columns(to),
                [from.buffer(), &from.stride(), to.buffer(), &to.stride(), &to.rows(), &to.cols()],
            )
        }
    }

    fn small_cholesky<T: Scalar>(&self, a: &MatrixView<T>, offset: usize, info: &Buffer<usize>) -> Result<()> {
        assert!(a.rows() == a.cols() && a.rows() <= small_cholesky_order::<T>() && !info.is_empty());
        let kernel = self.gpu().kernel(&DENSE, c"small_cholesky", T::TYPE)?;
        // The transpose of an adjoint's storage is its conjugate, whose factor is the conjugate too.
        let (down, across) = if a.is_adjoint() { (a.stride(), 1) } else { (1, a.stride()) };
        // SAFETY: the arguments are `small_cholesky`'s, and the matrix fits its shared memory.
        unsafe { self.launch(kernel, Launch::blocks(1, 256), [a.buffer(), &a.rows(), &down, &across, &offset, info]) }
    }
}
