//! The Cholesky factorization, and solving with it.

use std::ops::Range;

use shakedown_backend::{Backend, Diagonal, MatrixView, Result, Scalar, Side, Uplo};

use crate::hermitian::{HermitianUpdate, as_lower};
use crate::kernels::{Factoring, Halving, Method};
use crate::lane::Scratch;
use crate::outcome::then;
use crate::panel::Panel;
use crate::{Axis, Context, DenseKernels, Matrix, Outcome, Part, Precision, Unsolved};

/// A = LLᴴ. It shares the memory of the matrix that was factored.
pub struct Cholesky<T> {
    lower: Matrix<T>,
}

impl<B: Backend<Stream: DenseKernels>> Context<'_, B> {
    /// Overwrites the `uplo` triangle of A with L or U, where A = LLᴴ = UᴴU.
    pub fn potrf<T: Scalar>(&self, uplo: Uplo, a: &Matrix<T>) -> Outcome<Cholesky<T>> {
        self.cholesky(&as_lower(uplo, a), Precision::of::<T>())
    }

    /// Overwrites B with A⁻¹B.
    pub fn potrs<T: Scalar>(&self, Cholesky { lower }: &Cholesky<T>, b: &Matrix<T>) -> Result<()> {
        self.solve_triangular((Uplo::Lower, Diagonal::Stored), lower, b)?;
        self.solve_triangular((Uplo::Upper, Diagonal::Stored), &lower.adjoint(), b)?;
        self.sync()
    }

    /// [`Self::potrf`], and then [`Self::potrs`] if that succeeded.
    pub fn posv<T: Scalar>(&self, uplo: Uplo, a: &Matrix<T>, b: &Matrix<T>) -> Outcome<()> {
        then(self.potrf(uplo, a), |factor| self.potrs(&factor, b))
    }

    pub(crate) fn cholesky<T: Scalar>(&self, a: &Matrix<T>, precision: Precision) -> Outcome<Cholesky<T>> {
        let (mut pipeline, lane, is_plain) = (self.pipeline(a.cols), &self.urgent, !a.local.is_adjoint());
        let bad = self.first_bad_pivot(|info| {
            for k in a.panels() {
                let (slot, below) = (pipeline.begin_step()?, a.rows.from(k.end));
                // L(k, k) = chol(A(k, k)), and L(k+1:, k) = A(k+1:, k) L(k, k)⁻ᴴ
                self.factor_column(a, &k, &Factoring::new(Method::Cholesky, k.start, info), precision)?;
                // A(k+1:, k+1:) -= L(k+1:, k) L(k+1:, k)ᴴ
                let by_rows = lane.share_column(a, below, &k, Scratch::ColumnPanel(slot))?;
                let by_columns = lane.redeal(a.grid, &by_rows, Scratch::RowPanel(slot))?;
                let update = HermitianUpdate {
                    c: a,
                    factors: [-1.0, 1.0],
                    by_rows: lane.in_precision(by_rows, precision, is_plain, Scratch::ColumnHalves(slot))?,
                    by_columns: lane.in_precision(by_columns, precision, !is_plain, Scratch::RowHalves(slot))?,
                };
                pipeline.update_rest(a.cols.nb, &k, a.cols.from(k.end), |lane, columns| update.apply(lane, columns))?;
            }
            Ok(())
        })?;
        Ok(bad.map_or(Ok(Cholesky { lower: a.clone() }), |order| Err(Unsolved::NotPositiveDefinite(order))))
    }

    /// Factors the diagonal tile of the columns `k` without pivoting, and divides the rows below by its upper factor.
    pub(crate) fn factor_column<T: Scalar>(
        &self,
        a: &Matrix<T>,
        k: &Range<usize>,
        how: &Factoring,
        precision: Precision,
    ) -> Result<()> {
        let (lane, tile, below) = (&self.urgent, a.part(k.clone(), k.clone()), a.part(a.rows.from(k.end), k.clone()));
        if !a.cols.owns(k.start) {
            return Ok(());
        } else if a.grid.p == 1 && (!precision.has_halves() || below.rows() <= k.len()) {
            return lane.span("panel", || lane.factor(&a.part(a.rows.from(k.start), k.clone()), how));
        }
        let (width, column) = (k.len(), a.column_group(k.start));
        lane.span("panel", || match precision.has_halves() {
            true => {
                let inverse = if a.rows.owns(k.start) { self.factor_and_invert(&tile, how)? } else { tile.stored() };
                self.times_inverse(
                    &below,
                    &lane.share(&inverse, (width, width), &column, Scratch::Square(0))?,
                    precision,
                )
            }
            false => {
                a.rows.owns(k.start).then(|| lane.factor(&tile, how)).transpose()?;
                let tile = lane.share(&tile, (width, width), &column, Scratch::Square(0))?;
                lane.solve(Side::Right, (Uplo::Upper, Diagonal::Stored), &how.upper_factor(&tile), &below)
            }
        })
    }

    /// Returns the inverse of the upper factor, which is what an identity below the tile becomes. A product with it is less
    /// stable than substitution, which refinement makes up for.
    fn factor_and_invert<T: Scalar>(&self, tile: &MatrixView<T>, how: &Factoring) -> Result<MatrixView<T>> {
        let (lane, width) = (&self.urgent, tile.cols());
        let stacked = lane.matrix(Scratch::Square(1), (2 * width, width))?;
        let (top, inverse) = (stacked.block(..width, ..), stacked.block(width.., ..));
        lane.assign(tile, &top)?;
        lane.set(&inverse, Part::All, [T::zero(), T::one()])?;
        lane.factor(&stacked, how)?;
        lane.assign(&top, tile).map(|()| inverse)
    }

    /// B = B × `inverse`, in half precision.
    fn times_inverse<T: Scalar>(&self, b: &MatrixView<T>, inverse: &MatrixView<T>, precision: Precision) -> Result<()> {
        let ready = |whole: MatrixView<T>, how, room| {
            let axis = Axis::undivided(whole.rows());
            self.urgent.halved(Panel::new(axis, axis.all(), whole), how, Scratch::Product(room))
        };
        // An inverse grows as the root of the condition number.
        let wide_range = Halving { largest: 16_384.0, ..precision.halving(b.is_adjoint()) };
        let (left, right) =
            (ready(b.clone(), precision.halving(!b.is_adjoint()), 0)?, ready(inverse.adjoint(), wide_range, 1)?);
        self.urgent.multiply([1.0, 0.0], (&left, left.range.clone()), (&right, right.range.clone()), b)
    }
}
