//! The LU factorization, and solving with it.

mod panel;
mod swaps;

use shakedown_backend::{Backend, Diagonal, Result, Scalar, Side, Stream, Uplo};
use swaps::Swaps;

use crate::kernels::{Factoring, Method};
use crate::lane::Scratch;
use crate::outcome::then;
use crate::{Context, DenseKernels, Matrix, Outcome, Precision, Unsolved};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pivoting {
    Partial,
    /// Safe for diagonally dominant matrices.
    None,
}

/// PA = LU. It shares the memory of the matrix that was factored.
pub struct Lu<T> {
    a: Matrix<T>,
    swaps: Swaps,
}

impl<T> Lu<T> {
    /// Row j was swapped with row `pivots()[j]`, for each j in turn. It is empty without pivoting.
    pub fn pivots(&self) -> &[usize] {
        &self.swaps.pivots
    }
}

impl<B: Backend<Stream: DenseKernels>> Context<'_, B> {
    /// Overwrites A with U, and with L below the diagonal.
    pub fn getrf<T: Scalar>(&self, pivoting: Pivoting, a: &Matrix<T>) -> Outcome<Lu<T>> {
        const LARGE: usize = 10_000;
        // Swapping rows whose elements are scattered costs more than turning a large matrix over and back.
        let is_worth_turning = a.rows.len >= LARGE && pivoting == Pivoting::Partial && !a.local.is_adjoint();
        if !(is_worth_turning && a.is_square_on_every_rank()) {
            return self.lu(pivoting, a, Precision::of::<T>());
        }
        let turn = || self.urgent.span("transpose", || self.urgent.take_adjoint(&a.local));
        turn()?;
        let by_rows = self.lu(pivoting, &Matrix { local: a.local.adjoint(), ..*a }, Precision::of::<T>())?;
        turn().and_then(|()| self.sync())?;
        Ok(by_rows.map(|factors| Lu { a: a.clone(), ..factors }))
    }

    /// Overwrites B with A⁻¹B.
    pub fn getrs<T: Scalar>(&self, Lu { a, swaps }: &Lu<T>, b: &Matrix<T>) -> Result<()> {
        assert!(a.rows == b.rows && a.grid.is_like(b.grid), "B must be dealt like the rows of A");
        swaps.moves.iter().try_for_each(|moves| moves.apply(&self.urgent, &b.local))?;
        self.solve_triangular((Uplo::Lower, Diagonal::Unit), a, b)?;
        self.solve_triangular((Uplo::Upper, Diagonal::Stored), a, b)?;
        self.sync()
    }

    /// [`Self::getrf`], and then [`Self::getrs`] if that succeeded.
    pub fn gesv<T: Scalar>(&self, pivoting: Pivoting, a: &Matrix<T>, b: &Matrix<T>) -> Outcome<()> {
        then(self.getrf(pivoting, a), |factors| self.getrs(&factors, b))
    }

    pub(crate) fn lu<T: Scalar>(&self, pivoting: Pivoting, a: &Matrix<T>, precision: Precision) -> Outcome<Lu<T>> {
        let (mut pipeline, urgent, is_plain) = (self.pipeline(a.cols), &self.urgent, !a.local.is_adjoint());
        let mut swaps = Swaps::new(self.backend(), a)?;
        let bad = self.first_bad_pivot(|info| {
            for (k, next) in a.tapered_panels() {
                let (slot, how, below) =
                    (pipeline.begin_step()?, Factoring::new(Method::Lu, k.start, info), a.rows.from(k.end));
                // P A(k:, k) = L(k:, k) U(k, k)
                let moves = match pivoting {
                    Pivoting::Partial => swaps.add(urgent, a, &self.pivot_column(a, &k, &how)?)?,
                    Pivoting::None => self.factor_column(a, &k, &how, precision).map(|()| &[][..])?,
                };
                let l = urgent.share_column(a, a.rows.from(k.start), &k, Scratch::ColumnPanel(slot))?;
                let l = urgent.in_precision(l, precision, is_plain, Scratch::ColumnHalves(slot))?;
                pipeline.update_rest(next, &k, a.cols.from(k.end), |lane, columns| {
                    // The last part of the update also takes the finished columns along.
                    let finished =
                        if lane.id() != urgent.id() && columns.end == a.cols.len { 0..k.start } else { 0..0 };
                    for columns in [columns.clone(), finished] {
                        let part = a.part(a.rows.all(), columns);
                        lane.span("swap", || moves.iter().try_for_each(|moves| moves.apply(lane, &part)))?;
                    }
                    // U(k, j) = L(k, k)⁻¹ A(k, j)
                    if a.rows.owns(k.start) {
                        let (triangle, row) = (l.part(k.clone()), a.part(k.clone(), columns.clone()));
                        lane.span("solve", || lane.solve(Side::Left, (Uplo::Lower, Diagonal::Unit), &triangle, &row))?;
                    }
                    // A(k+1:, j) -= L(k+1:, k) U(k, j)
                    let u = lane.share_column(&a.adjoint(), columns.clone(), &k, Scratch::RowPanel(0))?;
                    let u = lane.in_precision(u, precision, !is_plain, Scratch::RowHalves(0))?;
                    let rest = a.part(below.clone(), columns.clone());
                    lane.multiply([-1.0, 1.0], (&l, below.clone()), (&u, columns), &rest)
                })?;
            }
            Ok(())
        })?;
        if self.comm().size() > a.grid.ranks() {
            swaps.pivots = self.comm().broadcast(Some(swaps.pivots))?;
        }
        Ok(bad.map_or(Ok(Lu { a: a.clone(), swaps }), |column| Err(Unsolved::Singular(column))))
    }
}
