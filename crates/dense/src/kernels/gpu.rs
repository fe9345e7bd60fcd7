use shakedown_backend::gpu::{GpuStream, Launch, Source, Value};
use shakedown_backend::{Blas, Buffer, Diagonal, MatrixView, Result, Scalar, Side, Uplo, kernel_source};

use super::{DenseKernels, small_order};
use crate::{Axis, Generator, Matrix};

static DENSE: Source = kernel_source!("dense.cu");

/// A block for each column, as far as a grid goes.
fn by_columns<T: Scalar>(matrix: &MatrixView<T>) -> Launch {
    Launch::for_each(matrix.cols() * Launch::THREADS)
}

/// The distances in memory between a view's rows, and between its columns.
fn strides<T: Scalar>(matrix: &MatrixView<T>) -> (usize, usize) {
    if matrix.is_adjoint() { (matrix.stride(), 1) } else { (1, matrix.stride()) }
}

/// B = A⁻¹B, for a small triangle.
fn small_solve<T: Scalar>(
    stream: &GpuStream,
    uplo: Uplo,
    diagonal: Diagonal,
    a: &MatrixView<T>,
    b: &MatrixView<T>,
) -> Result<()> {
    const SOLVERS: usize = 128;
    let (kernel, n) = (stream.gpu().kernel(&DENSE, c"small_solve", T::TYPE)?, a.rows());
    // Backwards, an upper triangle is a lower one.
    let (last, sign) = if uplo == Uplo::Lower { (0, 1) } else { (n as i64 - 1, -1) };
    let [(down, across), (along, between)] = [a, b].map(strides).map(|(rows, cols)| (rows as i64, cols as i64));
    // An adjoint B is stored conjugated, so the whole equation is conjugated with it.
    let (is_conjugated, is_unit) = (a.is_adjoint() != b.is_adjoint(), diagonal == Diagonal::Unit);
    let triangle = Value([last * (down + across), sign * down, sign * across, is_conjugated.into(), is_unit.into()]);
    let (vectors, launch) = (
        Value([last * along, sign * along, between, b.cols() as i64]),
        Launch::blocks(b.cols().div_ceil(SOLVERS), SOLVERS),
    );
    // SAFETY: the arguments are `small_solve`'s, the triangle fits its shared memory, and it stays within both views.
    unsafe { stream.launch(kernel, launch, [a.buffer(), &triangle, &n, b.buffer(), &vectors]) }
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

    /// By halves, so that nearly all of the work is in products. cuBLAS spends most of its time on the small triangles.
    fn solve<T: Scalar>(
        &self,
        side: Side,
        uplo: Uplo,
        diagonal: Diagonal,
        a: &MatrixView<T>,
        b: &MatrixView<T>,
    ) -> Result<()> {
        if side == Side::Right {
            return self.solve(Side::Left, uplo.flipped_if(true), diagonal, &a.adjoint(), &b.adjoint());
        }
        let n = b.rows();
        assert_eq!((a.rows(), a.cols()), (n, n));
        if b.is_empty() {
            return Ok(());
        } else if n <= small_order::<T>() {
            return small_solve(self, uplo, diagonal, a, b);
        }
        let half = (n / 2).next_multiple_of(small_order::<T>());
        let (first, second) = if uplo == Uplo::Lower { (0..half, half..n) } else { (half..n, 0..half) };
        let (known, rest) = (b.block(first.clone(), ..), b.block(second.clone(), ..));
        self.solve(side, uplo, diagonal, &a.block(first.clone(), first.clone()), &known)?;
        self.gemm(-T::one(), &a.block(second.clone(), first), &known, T::one(), &rest)?;
        self.solve(side, uplo, diagonal, &a.block(second.clone(), second), &rest)
    }

    fn small_cholesky<T: Scalar>(&self, a: &MatrixView<T>, offset: usize, info: &Buffer<usize>) -> Result<()> {
        assert!(a.rows() == a.cols() && a.rows() <= small_order::<T>() && !info.is_empty());
        let kernel = self.gpu().kernel(&DENSE, c"small_cholesky", T::TYPE)?;
        // The transpose of an adjoint's storage is its conjugate, whose factor is the conjugate too.
        let (down, across) = strides(a);
        // SAFETY: the arguments are `small_cholesky`'s, and the matrix fits its shared memory.
        unsafe { self.launch(kernel, Launch::blocks(1, 256), [a.buffer(), &a.rows(), &down, &across, &offset, info]) }
    }
}
