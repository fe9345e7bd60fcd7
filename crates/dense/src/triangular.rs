//! Triangular solves.

use std::ops::Range;

use shakedown_backend::{Backend, Blas, Diagonal, MatrixView, Result, Scalar, Side, Stream, Uplo};

use crate::kernels::Combination;
use crate::lane::{Lane, Scratch};
use crate::messages::Group;
use crate::{Context, DenseKernels, Matrix};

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
        // This rank's share of -A X, for the part of X that is known so far.
        let sums = lane.matrix(Scratch::Product(0), (a.rows.local_len(), width))?;
        lane.fill_bytes(sums.buffer(), 0)?;
        for (k, rest) in steps(form.0, a) {
            let (solver, keeper, kept) = (a.owner(k.start, k.start), b.owner(k.start, 0), b.part(k.clone(), 0..width));
            let (x, total) = (Scratch::RowPanel(pipeline.begin_step()?), Scratch::Square(0));
            let (x, total) = (lane.matrix(x, (k.len(), width))?, lane.matrix(total, (k.len(), width))?);
            // X(k) = A(k, k)⁻¹ (B(k) - Σ A(k, l) X(l))
            if lane.rank() == keeper {
                lane.assign(&kept, &x)?;
            }
            self.pass(&x, keeper, solver)?;
            if a.rows.owns(k.start) {
                lane.assign(&sums.block(a.rows.local(k.clone()), ..), &total)?;
                lane.sum(&total, &a.row_group(k.start))?;
            }
            if lane.rank() == solver {
                lane.combine(&total, &x, Combination::add())?;
                lane.solve(Side::Left, form, &a.part(k.clone(), k.clone()), &x)?;
            }
            if a.cols.owns(k.start) {
                lane.broadcast(&x, &a.column_group(k.start))?;
            }
            self.pass(&x, solver, keeper)?;
            if lane.rank() == keeper {
                lane.assign(&x, &kept)?;
            }
            pipeline.update_rest(a.rows.nb, &k, rest, |lane, rows| match a.cols.owns(k.start) {
                true => lane.gemm(
                    -T::one(),
                    &a.part(rows.clone(), k.clone()),
                    &x,
                    T::one(),
                    &sums.block(a.rows.local(rows), ..),
                ),
                false => Ok(()),
            })?;
        }
        self.urgent.wait_for(&self.bulk)
    }

    /// Other ranks than these two do nothing.
    fn pass<T: Scalar>(&self, matrix: &MatrixView<T>, from: usize, to: usize) -> Result<()> {
        let takes_part = from != to && [from, to].contains(&self.urgent.rank());
        if takes_part { self.urgent.broadcast(matrix, &Group { ranks: vec![from, to], root: 0 }) } else { Ok(()) }
    }
}
