//! The Cholesky factorization, and solving with it.

use std::ops::Range;

use shakedown_backend::{Backend, Blas, Buffer, Diagonal, MatrixView, Result, Scalar, Side, Stream, Uplo};

use crate::context::Scratch;
use crate::kernels::small_order;
use crate::panel::Panel;
use crate::{Context, DenseKernels, Matrix};

/// The leading minor of this order is not positive definite. The order is LAPACK's `info`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NotPositiveDefinite(pub usize);

/// The upper triangle of A is the lower one of Aᴴ, so one algorithm serves both.
fn as_lower<T: Scalar>(uplo: Uplo, a: &Matrix<T>) -> Matrix<T> {
    assert_eq!(a.rows.len, a.cols.len, "a Cholesky factor is square");
    if uplo == Uplo::Lower { a.clone() } else { a.adjoint() }
}

impl<B: Backend<Stream: DenseKernels>> Context<'_, B> {
    /// Overwrites the `uplo` triangle of A with L or U, where A = LLᴴ = UᴴU. Every rank gets the same verdict.
    pub fn potrf<T: Scalar>(&self, uplo: Uplo, a: &Matrix<T>) -> Result<Result<(), NotPositiveDefinite>> {
        let (a, info) = (&as_lower(uplo, a), self.scratch::<usize>(Scratch::Status, 1)?);
        let tiles = if a.grid.position().is_some() { a.cols.tiles() } else { 0 };
        self.urgent.fill_bytes(&info, 0)?;
        let mut pipeline = self.pipeline(tiles);
        for k in 0..tiles {
            let (slot, width) = (pipeline.begin_step()?, a.cols.global(k).len());
            // L(k, k) = chol(A(k, k))
            if let Some(tile) = a.tile(k, k) {
                factor_tile(&self.urgent, &tile, a.cols.global(k).start, &info)?;
            }
            if k + 1 == tiles {
                break;
            }
            // L(k+1:, k) = A(k+1:, k) L(k, k)⁻ᴴ
            if a.cols.owns(k) {
                let from = (&a.grid.my_column()[..], a.rows.owner(k));
                let diagonal = self.share(&a.part(k..k + 1, k..k + 1), (width, width), from, Scratch::Diagonal)?;
                self.urgent.solve(
                    Side::Right,
                    Uplo::Upper,
                    Diagonal::Stored,
                    &diagonal.adjoint(),
                    &a.part(k + 1..tiles, k..k + 1),
                )?;
            }
            // A(k+1:, k+1:) -= L(k+1:, k) L(k+1:, k)ᴴ, with the columns of the next panels on the urgent stream
            let by_rows = self.share_column(a, k + 1, k, Scratch::ColumnPanel(slot))?;
            let by_columns = self.redeal(a, &by_rows, Scratch::RowPanel(slot))?;
            let (update, later) = (Update { a, by_rows, by_columns }, tiles.min(k + 1 + pipeline.depth));
            pipeline.update(|stream| update.apply(stream, later..tiles))?;
            pipeline.look_ahead(|stream| update.apply(stream, k + 1..later))?;
        }
        self.sync()?;
        let mine = Some(self.urgent.download(&info)?[0]).filter(|&order| order > 0);
        let first = self.comm().all_reduce(mine, |a, b| a.into_iter().chain(b).min())?;
        Ok(first.map_or(Ok(()), |order| Err(NotPositiveDefinite(order))))
    }

    /// Overwrites B with A⁻¹B, given the factor from [`Self::potrf`].
    pub fn potrs<T: Scalar>(&self, uplo: Uplo, factor: &Matrix<T>, b: &Matrix<T>) -> Result<()> {
        let lower = as_lower(uplo, factor);
        self.solve_triangular(Uplo::Lower, Diagonal::Stored, &lower, b)?;
        self.solve_triangular(Uplo::Upper, Diagonal::Stored, &lower.adjoint(), b)
    }

    /// [`Self::potrf`], and then [`Self::potrs`] if that succeeded.
    pub fn posv<T: Scalar>(&self, uplo: Uplo, a: &Matrix<T>, b: &Matrix<T>) -> Result<Result<(), NotPositiveDefinite>> {
        match self.potrf(uplo, a)? {
            Ok(()) => self.potrs(uplo, a, b).map(Ok),
            failed => Ok(failed),
        }
    }
}

/// Factors a diagonal tile, which starts at row `offset` of the matrix, by halves.
fn factor_tile<T: Scalar>(
    stream: &impl DenseKernels,
    a: &MatrixView<T>,
    offset: usize,
    info: &Buffer<usize>,
) -> Result<()> {
    if a.rows() <= small_order::<T>() {
        return stream.small_cholesky(a, offset, info);
    }
    let half = (a.rows() / 2).next_multiple_of(small_order::<T>());
    let (top, below, rest) = (a.block(..half, ..half), a.block(half.., ..half), a.block(half.., half..));
    factor_tile(stream, &top, offset, info)?;
    stream.solve(Side::Right, Uplo::Upper, Diagonal::Stored, &top.adjoint(), &below)?;
    stream.herk(Uplo::Lower, -1.0, &below, 1.0, &rest)?;
    factor_tile(stream, &rest, offset + half, info)
}

/// Subtracting a panel times its adjoint from the lower triangle of `a`.
struct Update<'a, T> {
    a: &'a Matrix<T>,
    by_rows: Panel<T>,
    by_columns: Panel<T>,
}

impl<T: Scalar> Update<'_, T> {
    fn apply(&self, stream: &impl Stream, columns: Range<usize>) -> Result<()> {
        self.triangle(stream, columns.clone())?;
        self.rectangle(stream, columns.end..self.a.rows.tiles(), columns)
    }

    fn rectangle(&self, stream: &impl Stream, rows: Range<usize>, columns: Range<usize>) -> Result<()> {
        let (left, right) = (self.by_rows.part(rows.clone()), self.by_columns.part(columns.clone()).adjoint());
        stream.gemm(-T::one(), &left, &right, T::one(), &self.a.part(rows, columns))
    }

    /// A rank's part of a triangle is a staircase, which is halved until its pieces are rectangles or small triangles.
    fn triangle(&self, stream: &impl Stream, tiles: Range<usize>) -> Result<()> {
        // Beyond this, cuBLAS's herk runs at three quarters of the speed of its gemm.
        const LARGEST_HERK: usize = 4096;
        let part = self.a.part(tiles.clone(), tiles.clone());
        let is_small = part.rows() <= LARGEST_HERK || tiles.len() == 1;
        if part.is_empty() {
            Ok(())
        } else if is_small && self.a.rows.mine(tiles.clone()).eq(self.a.cols.mine(tiles.clone())) {
            stream.herk(Uplo::Lower, -1.0, &self.by_rows.part(tiles), 1.0, &part)
        } else {
            let middle = tiles.start.midpoint(tiles.end);
            self.rectangle(stream, middle..tiles.end, tiles.start..middle)?;
            self.triangle(stream, tiles.start..middle)?;
            self.triangle(stream, middle..tiles.end)
        }
    }
}
