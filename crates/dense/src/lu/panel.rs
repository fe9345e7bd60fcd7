//! Factoring a panel with partial pivoting.
//!
//! A search for each pivot across ranks would cost a message for each column, so one rank of the grid column takes the
//! panel's rows, and the search stays on its device.

use std::ops::Range;

use shakedown_backend::{Backend, MatrixView, Result, Scalar, Stream};

use crate::kernels::{Factoring, Pivots};
use crate::lane::Scratch;
use crate::messages::Group;
use crate::panel::Panel;
use crate::{Context, DenseKernels, Matrix};

impl<B: Backend<Stream: DenseKernels>> Context<'_, B> {
    /// Called by the whole grid: factors the columns `k`, and returns the row that each of their rows was swapped with.
    pub(super) fn pivot_column<T: Scalar>(
        &self,
        a: &Matrix<T>,
        k: &Range<usize>,
        how: &Factoring,
    ) -> Result<Vec<usize>> {
        let (lane, rows) = (&self.urgent, a.rows.from(k.start));
        let pivots =
            Pivots { rows: lane.scratch(Scratch::Vector(0), k.len())?, offset: how.offset, info: how.info.clone() };
        let announce = |group: Group| lane.router.broadcast(&pivots.rows, &group.ranks, group.root, lane);
        if a.cols.owns(k.start) {
            let panel = Panel::new(a.rows, rows.clone(), a.part(rows, k.clone()));
            let factor = |whole: &MatrixView<T>| self.pivot_by_halves(whole, 0..k.len(), &pivots);
            lane.span("panel", || lane.with_gathered(&panel, &a.column_group(k.start), factor))?;
            announce(a.column_group(k.start))?;
        }
        announce(a.row_group(k.start))?;
        Ok(lane.download(&pivots.rows)?.into_iter().map(|row| k.start + row as usize).collect())
    }

    fn pivot_by_halves<T: Scalar>(&self, panel: &MatrixView<T>, columns: Range<usize>, pivots: &Pivots) -> Result<()> {
        let (lane, Range { start, end }) = (&self.urgent, columns);
        let widest =
            lane.widest_pivoting::<T>(panel.rows() - start).min(self.options.inner_width.unwrap_or(usize::MAX));
        if end - start <= widest {
            return lane.pivot(&lane.signals, panel, start..end, pivots);
        }
        let middle = start + ((end - start) / 2).next_multiple_of(widest);
        self.pivot_by_halves(panel, start..middle, pivots)?;
        lane.eliminate(&panel.block(start.., start..middle), &panel.block(start.., middle..end))?;
        self.pivot_by_halves(panel, middle..end, pivots)
    }
}
