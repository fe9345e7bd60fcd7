//! The QR factorization, and least squares with it.

mod panel;

use shakedown_backend::{Backend, Diagonal, MatrixView, Result, Scalar, Uplo};

use crate::lane::{Lane, Scratch};
use crate::messages::Group;
use crate::outcome::then;
use crate::panel::Panel;
use crate::{Context, DenseKernels, Matrix, Outcome, Part, Unsolved};

/// A = QR, where Q is a product of one block reflector I - VTVᴴ for each panel. It shares the memory of the matrix that was
/// factored, which holds R, and each V below the diagonal as LAPACK does.
pub struct Qr<T> {
    a: Matrix<T>,
    /// Each T, side by side, on every rank.
    triangles: MatrixView<T>,
}

impl<B: Backend<Stream: DenseKernels>> Lane<'_, B> {
    /// Called by a grid column: C = (I - VTVᴴ) C.
    pub fn reflect<T: Scalar>(&self, [v, t]: [&MatrixView<T>; 2], c: &MatrixView<T>, column: &Group) -> Result<()> {
        let [projection, weights] = [0, 1].map(|room| self.matrix(Scratch::Product(room), (v.cols(), c.cols())));
        let (projection, weights) = (projection?, weights?);
        self.gemm(T::one(), &v.adjoint(), c, T::zero(), &projection)?;
        self.sum_for_all(&projection, column)?;
        self.gemm(T::one(), t, &projection, T::zero(), &weights)?;
        self.gemm(-T::one(), v, &weights, T::one(), c)
    }
}

impl<B: Backend<Stream: DenseKernels>> Context<'_, B> {
    /// Overwrites A with R, and with the reflectors below the diagonal.
    pub fn geqrf<T: Scalar>(&self, a: &Matrix<T>) -> Result<Qr<T>> {
        let (mut pipeline, lane, order) = (self.pipeline(a.cols), &self.urgent, a.rows.len.min(a.cols.len));
        let widest = a.cols.nb.min(order);
        let triangles = MatrixView::packed(&self.backend().alloc(widest * order)?, widest, order);
        for k in a.panels() {
            let (slot, rows) = (pipeline.begin_step()?, a.rows.from(k.start));
            let v = lane.matrix(Scratch::ColumnPanel(slot), (a.rows.local(rows.clone()).len(), k.len()))?;
            let t = lane.matrix(Scratch::Reflection(slot), (k.len(), k.len()))?;
            // A(k:, k) = (I - VTVᴴ) R(k, k)
            if a.cols.owns(k.start) {
                lane.span("panel", || self.triangularize(a, k.clone(), &v, &t))?;
            }
            [&v, &t].into_iter().try_for_each(|factor| lane.broadcast(factor, &a.row_group(k.start)))?;
            // A(k:, j) = (I - VTᴴVᴴ) A(k:, j)
            pipeline.update_rest(a.cols.nb, &k, a.cols.from(k.end), |lane, columns| {
                lane.reflect([&v, &t.adjoint()], &a.part(rows.clone(), columns), &a.column_group(k.start))
            })?;
            lane.assign(&t, &triangles.block(..k.len(), k))?;
        }
        self.sync().map(|()| Qr { a: a.clone(), triangles })
    }

    /// C = QC, or QᴴC.
    pub fn unmqr<T: Scalar>(&self, Qr { a, triangles }: &Qr<T>, is_adjoint: bool, c: &Matrix<T>) -> Result<()> {
        assert_eq!((a.rows.len, a.rows.nb), (c.rows.len, c.rows.nb), "unmqr sizes");
        let (mut pipeline, lane, mut panels) = (self.pipeline(a.cols), &self.urgent, a.panels());
        while let Some(k) = if is_adjoint { panels.next() } else { panels.next_back() } {
            let (slot, rows) = (pipeline.begin_step()?, a.rows.from(k.start));
            let stored = a.part(rows.clone(), k.clone());
            let v =
                Panel::new(a.rows, rows.clone(), lane.matrix(Scratch::ColumnPanel(slot), (stored.rows(), k.len()))?);
            if a.cols.owns(k.start) {
                lane.assign(&stored, &v.whole)?;
                lane.set(&v.part(k.clone()), Part::Upper, [T::zero(), T::one()])?;
            }
            lane.broadcast(&v.whole, &a.row_group(k.start))?;
            let v = lane.deal_onto(v, [a.grid, c.grid], Scratch::RowPanel(slot))?.whole;
            let t = triangles.block(..k.len(), k.clone()).adjoint_if(is_adjoint);
            pipeline.update(|lane| lane.reflect([&v, &t], &c.part(rows, c.cols.all()), &c.column_group(k.start)))?;
        }
        self.sync()
    }

    /// With a tall A of full rank, overwrites the first rows of B with the X that minimises ‖AX - B‖. If `is_adjoint`, it
    /// takes B from those rows, and overwrites all rows with the least X for which AᴴX = B.
    pub fn solve_with_qr<T: Scalar>(&self, qr: &Qr<T>, is_adjoint: bool, b: &Matrix<T>) -> Result<()> {
        let n = qr.a.cols.len;
        let (r, top) = (qr.a.leading(n, n), b.leading(n, b.cols.len));
        if is_adjoint {
            // X = Q [R⁻ᴴ B; 0]
            self.solve_triangular((Uplo::Lower, Diagonal::Stored), &r.adjoint(), &top)?;
            self.urgent.set(&b.part(b.rows.from(n), b.cols.all()), Part::All, [T::zero(); 2])?;
            self.unmqr(qr, false, b)
        } else {
            // X = R⁻¹ Qᴴ B
            self.unmqr(qr, true, b)?;
            self.solve_triangular((Uplo::Upper, Diagonal::Stored), &r, &top).and_then(|()| self.sync())
        }
    }

    /// [`Self::geqrf`] of a tall matrix that must have full rank.
    pub fn full_rank_qr<T: Scalar>(&self, a: &Matrix<T>) -> Outcome<Qr<T>> {
        assert!(a.rows.len >= a.cols.len);
        let qr = self.geqrf(a)?;
        let zero = self.diagonal(a)?.into_iter().position(|value| value.modulus() == 0.0);
        Ok(zero.map_or(Ok(qr), |column| Err(Unsolved::Singular(column + 1))))
    }

    /// The least-squares solution of AX = B for a tall A, or the least solution for a wide one. B and X are the first rows of
    /// `b`, which has as many as the larger of them. A is overwritten.
    pub fn gels<T: Scalar>(&self, a: &Matrix<T>, b: &Matrix<T>) -> Outcome<()> {
        let is_wide = a.rows.len < a.cols.len;
        then(self.full_rank_qr(&if is_wide { a.adjoint() } else { a.clone() }), |qr| {
            self.solve_with_qr(&qr, is_wide, b)
        })
    }
}
