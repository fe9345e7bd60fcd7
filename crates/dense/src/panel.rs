//! Getting a tile column to the ranks that compute with it. All of this runs on the urgent stream.

use std::ops::Range;

use itertools::Itertools;
use shakedown_backend::{Backend, MatrixView, Result, Scalar, Stream};

use crate::context::Scratch;
use crate::{Axis, Context, Matrix};

/// A rank's copy of some tiles of one tile column: those from `first` on that `axis` gives it.
pub(crate) struct Panel<T> {
    axis: Axis,
    first: usize,
    pub whole: MatrixView<T>,
}

impl<T: Scalar> Panel<T> {
    fn rows_of(&self, tiles: Range<usize>) -> Range<usize> {
        let (rows, origin) = (self.axis.local(tiles), self.axis.local(0..self.first).end);
        rows.start - origin..rows.end - origin
    }

    pub fn part(&self, tiles: Range<usize>) -> MatrixView<T> {
        self.whole.block(self.rows_of(tiles), ..)
    }
}

impl<B: Backend> Context<'_, B> {
    /// Gives all of `group` the `source` of its member `root`. The others pass an empty one in the same orientation.
    pub(crate) fn share<T: Scalar>(
        &self,
        source: &MatrixView<T>,
        size: (usize, usize),
        (group, root): (&[usize], usize),
        room: Scratch,
    ) -> Result<MatrixView<T>> {
        if group.len() == 1 {
            return Ok(source.clone());
        }
        let copy = self.scratch_matrix(room, size, source.is_adjoint())?;
        if group[root] == self.comm().rank() {
            self.urgent.copy_matrix(source, &copy)?;
        }
        self.router.broadcast(copy.buffer(), group, root, &self.urgent).map(|()| copy)
    }

    /// Sends column `k` of `a`, from tile row `first` down, along the grid's rows.
    pub(crate) fn share_column<T: Scalar>(
        &self,
        a: &Matrix<T>,
        first: usize,
        k: usize,
        room: Scratch,
    ) -> Result<Panel<T>> {
        let source = a.part(first..a.rows.tiles(), k..k + 1);
        let whole =
            self.share(&source, (source.rows(), a.cols.global(k).len()), (&a.grid.my_row(), a.cols.owner(k)), room)?;
        Ok(Panel { axis: a.rows, first, whole })
    }

    /// From the tiles of a shared column that match this rank's rows of the square `a`, those that match its columns.
    pub(crate) fn redeal<T: Scalar>(&self, a: &Matrix<T>, by_rows: &Panel<T>, room: Scratch) -> Result<Panel<T>> {
        let (tiles, width, adjoint) = (by_rows.first..a.cols.tiles(), by_rows.whole.cols(), by_rows.whole.is_adjoint());
        if a.grid.p * a.grid.q == 1 {
            return Ok(Panel { whole: by_rows.whole.clone(), ..*by_rows });
        }
        let whole = self.scratch_matrix(room, (a.cols.local(tiles.clone()).len(), width), adjoint)?;
        let (by_columns, group) = (Panel { axis: a.cols, first: by_rows.first, whole }, a.grid.my_column());
        // Each rank of this grid column has some of the tiles, and sends them to the rest in one message.
        for (holder, held) in a.cols.mine(tiles).into_group_map_by(|&tile| a.rows.owner(tile)).into_iter().sorted() {
            let rows_in = |panel: &Panel<T>| held.iter().map(|&tile| panel.rows_of(tile..tile + 1)).collect_vec();
            let in_message = held
                .iter()
                .scan(0, |end, &tile| Some(std::mem::replace(end, *end + a.cols.global(tile).len())..*end))
                .collect_vec();
            let height = in_message[held.len() - 1].end;
            let is_everything = height == by_columns.whole.rows();
            let message = if is_everything {
                by_columns.whole.clone()
            } else {
                self.scratch_matrix(Scratch::InTransit, (height, width), adjoint)?
            };
            if a.rows.me == Some(holder) {
                self.copy_rows(&by_rows.whole, rows_in(by_rows), &message, in_message.clone())?;
            }
            self.router.broadcast(message.buffer(), &group, holder, &self.urgent)?;
            if !is_everything {
                self.copy_rows(&message, in_message, &by_columns.whole, rows_in(&by_columns))?;
            }
        }
        Ok(by_columns)
    }

    /// Copies ranges of rows, joining those that are adjacent at both ends.
    fn copy_rows<T: Scalar>(
        &self,
        from: &MatrixView<T>,
        sources: Vec<Range<usize>>,
        to: &MatrixView<T>,
        targets: Vec<Range<usize>>,
    ) -> Result<()> {
        let mut runs =
            sources.into_iter().zip(targets).coalesce(|a, b| match (a.0.end, a.1.end) == (b.0.start, b.1.start) {
                true => Ok((a.0.start..b.0.end, a.1.start..b.1.end)),
                false => Err((a, b)),
            });
        runs.try_for_each(|(source, target)| self.urgent.copy_matrix(&from.block(source, ..), &to.block(target, ..)))
    }
}
