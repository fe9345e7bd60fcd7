//! Triangular solves.

use std::ops::Range;

use shakedown_backend::{Backend, Diagonal, Result, Scalar, Side, Stream, Uplo};

use crate::kernels::Combination;
use crate::lane::{Lane, Scratch};
use crate::panel::Panel;
use crate::{Axis, Context, DenseKernels, Matrix};

/// The rows of each step, with the rows that are solved after them.
fn steps<T>(uplo: Uplo, a: &Matrix<T>) -> Vec<(Range<usize>, Range<usize>)> {
    match uplo {
        Uplo::Lower => a.panels().map(|k| (k.clone(), a.rows.from(k.end))).collect(),
        Uplo::Upper => a.panels().rev().map(|k| (k.clone(), 0..k.start)).collect(),
    }
}

impl<B: Backend<Stream: DenseKernels>> Context<'_, B> {
    /// B = αA⁻¹B from the left, or αBA⁻¹ from the right, with one triangle of A.
    pub fn trsm<T: Scalar>(
        &self,
        side: Side,
        (uplo, diagonal): (Uplo, Diagonal),
        alpha: T,
        a: &Matrix<T>,
        b: &Matrix<T>,
    ) -> Result<()> {
        if !alpha.is_one() {
            self.urgent.combine(&b.local, &b.local, Combination::times(alpha))?;
        }
        match side {
            Side::Left => self.solve_triangular((uplo, diagonal), a, b)?,
            Side::Right => self.solve_triangular((uplo.flipped_if(true), diagonal), &a.adjoint(), &b.adjoint())?,
        }
        self.sync()
    }

    /// Queues B = A⁻¹B. Later work on the urgent lane comes after it.
    pub(crate) fn solve_triangular<T: Scalar>(
        &self,
        form: (Uplo, Diagonal),
        a: &Matrix<T>,
        b: &Matrix<T>,
    ) -> Result<()> {
        assert_eq!((a.rows.len, a.cols.len, a.rows.nb), (b.rows.len, b.rows.len, b.rows.nb), "trsm sizes");
        match a.grid.ranks() {
            _ if b.cols.len == 0 || a.grid.position().is_none() => Ok(()),
            1 => self.urgent.span("solve", || self.urgent.solve(Side::Left, form, &a.local, &b.local)),
            _ if b.cols.len <= b.cols.nb => self.urgent.span("solve", || self.solve_for_few(form, a, b)),
            _ => self.solve_for_many(form, a, b),
        }
    }

    /// The right-hand sides stay where they are, and the triangle moves.
    fn solve_for_many<T: Scalar>(&self, form: (Uplo, Diagonal), a: &Matrix<T>, b: &Matrix<T>) -> Result<()> {
        let (mut pipeline, lane) = (self.pipeline(a.cols), &self.urgent);
        for (k, rest) in steps(form.0, a) {
            let (slot, rows) = (pipeline.begin_step()?, k.start.min(rest.start)..k.end.max(rest.end));
            let column = lane.share_column(a, rows, &k, Scratch::ColumnPanel(2 * slot))?;
            let column = lane.deal_onto(column, [a.grid, b.grid], Scratch::ColumnPanel(2 * slot + 1))?;
            // X(k, :) = A(k, k)⁻¹ B(k, :)
            if b.rows.owns(k.start) {
                lane.span("panel", || {
                    lane.solve(Side::Left, form, &column.part(k.clone()), &b.part(k.clone(), b.cols.all()))
                })?;
            }
            // B(rest, :) -= A(rest, k) X(k, :)
            let x = lane.share_column(&b.adjoint(), b.cols.all(), &k, Scratch::RowPanel(slot))?.whole.adjoint();
            let subtract = |lane: &Lane<B>, rows: Range<usize>| {
                lane.gemm(-T::one(), &column.part(rows.clone()), &x, T::one(), &b.part(rows, b.cols.all()))
            };
            pipeline.update_rest(b.rows.nb, &k, rest, subtract)?;
        }
        self.urgent.wait_for(&self.bulk)
    }

    /// The triangle stays where it is, and the right-hand sides, which are one tile wide, move.
    fn solve_for_few<T: Scalar>(&self, form: (Uplo, Diagonal), a: &Matrix<T>, b: &Matrix<T>) -> Result<()> {
        let (mut pipeline, lane, width) = (self.pipeline(a.cols), &self.urgent, b.cols.len);
        let panel = |axis: Axis, room| -> Result<_> {
            Ok(Panel::new(axis, axis.all(), lane.matrix(Scratch::Product(room), (axis.local_len(), width))?))
        };
        // A grid row's shares add up to B - A X, for the part of X that is known so far.
        let (shares, solved) = (panel(a.rows, 0)?, panel(a.cols, 1)?);
        let given = lane.share_column(b, b.rows.all(), &b.cols.all(), Scratch::ColumnPanel(0))?;
        let given = lane.deal_onto(given, [b.grid, a.grid], Scratch::ColumnPanel(1))?;
        if a.cols.owns(0) {
            lane.assign(&given.whole, &shares.whole)
        } else {
            lane.fill_bytes(shares.whole.buffer(), 0)
        }?;
        for (k, rest) in steps(form.0, a) {
            pipeline.begin_step()?;
            // X(k) = A(k, k)⁻¹ (B(k) - Σ A(k, l) X(l))
            let x = lane.matrix(Scratch::Square(0), (k.len(), width))?;
            if a.rows.owns(k.start) {
                lane.assign(&shares.part(k.clone()), &x)?;
                lane.sum(&x, &a.row_group(k.start))?;
            }
            if a.owner(k.start, k.start) == lane.rank() {
                lane.solve(Side::Left, form, &a.part(k.clone(), k.clone()), &x)?;
            }
            if a.cols.owns(k.start) {
                lane.broadcast(&x, &a.column_group(k.start))?;
                lane.assign(&x, &solved.part(k.clone()))?;
            }
            pipeline.update_rest(a.rows.nb, &k, rest, |lane, rows| {
                let (block, x) = (a.part(rows.clone(), k.clone()), solved.part(k.clone()));
                if block.is_empty() { Ok(()) } else { lane.gemm(-T::one(), &block, &x, T::one(), &shares.part(rows)) }
            })?;
        }
        lane.wait_for(&self.bulk)?;
        let solved = lane.deal_onto(solved, [a.grid.transposed(), b.grid], Scratch::ColumnPanel(0))?;
        if b.cols.owns(0) { lane.assign(&solved.whole, &b.local) } else { Ok(()) }
    }
}
