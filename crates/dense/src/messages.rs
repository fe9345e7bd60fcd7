//! Moving matrices between the ranks of a grid row or column.

use std::ops::Range;

use itertools::Itertools;
use shakedown_backend::{Backend, MatrixView, Result, Scalar};

use crate::kernels::Combination;
use crate::lane::{Lane, Scratch};
use crate::panel::Panel;
use crate::{Axis, DenseKernels, Grid, Matrix};

/// Some ranks, and the position among them of the one that has or gets the data.
#[derive(Clone)]
pub(crate) struct Group {
    pub ranks: Vec<usize>,
    pub root: usize,
}

impl<T> Matrix<T> {
    /// This rank's grid row, led by the rank that has column `j`.
    pub(crate) fn row_group(&self, j: usize) -> Group {
        Group { ranks: self.grid.my_row(), root: self.cols.owner(j) }
    }

    /// This rank's grid column, led by the rank that has row `i`.
    pub(crate) fn column_group(&self, i: usize) -> Group {
        Group { ranks: self.grid.my_column(), root: self.rows.owner(i) }
    }
}

/// Matrices that travel as they are come from [`Lane::matrix`].
impl<B: Backend<Stream: DenseKernels>> Lane<'_, B> {
    pub fn broadcast<T: Scalar>(&self, matrix: &MatrixView<T>, Group { ranks, root }: &Group) -> Result<()> {
        if ranks.len() == 1 {
            return Ok(());
        }
        self.span("broadcast", || self.router.broadcast(matrix.buffer(), ranks, *root, self))
    }

    /// Leaves the sum of the group's matrices on its root.
    pub fn sum<T: Scalar>(&self, matrix: &MatrixView<T>, Group { ranks, root }: &Group) -> Result<()> {
        if ranks.len() == 1 {
            return Ok(());
        }
        let landing = self.matrix(Scratch::Incoming, (matrix.rows(), matrix.cols()))?;
        let add = || self.combine(&landing, matrix, Combination::add());
        self.span("sum", || self.router.reduce([matrix.buffer(), landing.buffer()], ranks, *root, self, add))
    }

    pub fn sum_for_all<T: Scalar>(&self, matrix: &MatrixView<T>, group: &Group) -> Result<()> {
        self.sum(matrix, group).and_then(|()| self.broadcast(matrix, group))
    }

    /// Gives a group the `source` of its root. The others pass an empty one in the same orientation.
    pub fn share<T: Scalar>(
        &self,
        source: &MatrixView<T>,
        size: (usize, usize),
        group: &Group,
        room: Scratch,
    ) -> Result<MatrixView<T>> {
        if group.ranks.len() == 1 {
            return Ok(source.clone());
        }
        let copy = self.oriented(room, size, source.is_adjoint())?;
        if group.ranks[group.root] == self.rank() {
            self.assign(source, &copy)?;
        }
        self.broadcast(&copy, group).map(|()| copy)
    }

    /// Sends some rows of the columns `k`, which one grid column has, along the grid's rows.
    pub fn share_column<T: Scalar>(
        &self,
        a: &Matrix<T>,
        rows: Range<usize>,
        k: &Range<usize>,
        room: Scratch,
    ) -> Result<Panel<T>> {
        let source = a.part(rows.clone(), k.clone());
        Ok(Panel::new(a.rows, rows, self.share(&source, (source.rows(), k.len()), &a.row_group(k.start), room)?))
    }

    /// From a panel that is dealt like the rows of `grid`, the same panel dealt like its columns.
    pub fn redeal<T: Scalar>(&self, grid: Grid, by_rows: &Panel<T>, room: Scratch) -> Result<Panel<T>> {
        let (Panel { axis, range, whole, .. }, width) = (by_rows, by_rows.whole.cols());
        if grid.ranks() == 1 {
            return Ok(Panel::new(*axis, range.clone(), whole.clone()));
        }
        let across = grid.axes((axis.len, axis.len), axis.nb).1;
        let landing = self.oriented(room, (across.local(range.clone()).len(), width), whole.is_adjoint())?;
        let by_columns = Panel::new(across, range.clone(), landing);
        // Each rank of this grid column has some of the tiles, and sends them to the rest in one message.
        let holders = across.mine(range.clone()).into_group_map_by(|tile| axis.owner(tile.start));
        for (holder, tiles) in holders.into_iter().sorted_by_key(|(holder, _)| *holder) {
            let height = tiles.iter().map(Range::len).sum();
            let is_everything = height == by_columns.whole.rows();
            let message = match is_everything {
                true => by_columns.whole.clone(),
                false => self.oriented(Scratch::Incoming, (height, width), whole.is_adjoint())?,
            };
            if axis.me == Some(holder) {
                by_rows.runs(&tiles, &message).try_for_each(|(run, packed)| self.assign(&run, &packed))?;
            }
            self.broadcast(&message, &Group { ranks: grid.my_column(), root: holder })?;
            if !is_everything {
                by_columns.runs(&tiles, &message).try_for_each(|(run, packed)| self.assign(&packed, &run))?;
            }
        }
        Ok(by_columns)
    }

    /// A panel that is dealt like the rows of `from`, as the rows of `onto` need it. One may be the other's transpose.
    pub fn deal_onto<T: Scalar>(&self, panel: Panel<T>, [from, onto]: [Grid; 2], room: Scratch) -> Result<Panel<T>> {
        assert!(from.is_like(onto) || from.is_like(onto.transposed()), "the matrices need one grid");
        if from.is_like(onto) { Ok(panel) } else { self.redeal(from, &panel, room) }
    }

    /// Called by a grid column: moves the rows of a panel to the rank that has its first row, runs `work` on all of them
    /// there, and moves them back.
    pub fn with_gathered<T: Scalar>(
        &self,
        panel: &Panel<T>,
        Group { ranks, root }: &Group,
        work: impl FnOnce(&MatrixView<T>) -> Result<()>,
    ) -> Result<()> {
        let (Panel { axis, range, whole: mine, .. }, width) = (panel, panel.whole.cols());
        if ranks.len() == 1 && !mine.is_adjoint() {
            return work(mine);
        }
        let pass = |message: &MatrixView<T>, from: usize, to: usize| {
            self.broadcast(message, &Group { ranks: vec![ranks[from], ranks[to]], root: 0 })
        };
        if let Some(me) = axis.me.filter(|me| me != root) {
            let message = self.matrix(Scratch::Outgoing, (mine.rows(), width))?;
            self.assign(mine, &message)?;
            pass(&message, me, *root)?;
            pass(&message, *root, me)?;
            return self.assign(&message, mine);
        }
        let alone = Axis { procs: 1, me: Some(0), ..*axis };
        let gathered = Panel::new(alone, range.clone(), self.matrix(Scratch::Gathered, (range.len(), width))?);
        let share_of = |holder: usize| -> Result<_> {
            let tiles = Axis { me: Some(holder), ..*axis }.mine(range.clone()).collect_vec();
            let size = (tiles.iter().map(Range::len).sum(), width);
            Ok((if holder == *root { mine.clone() } else { self.matrix(Scratch::Incoming, size)? }, tiles))
        };
        for holder in 0..ranks.len() {
            let (message, tiles) = share_of(holder)?;
            (holder != *root).then(|| pass(&message, holder, *root)).transpose()?;
            gathered.runs(&tiles, &message).try_for_each(|(run, packed)| self.assign(&packed, &run))?;
        }
        work(&gathered.whole)?;
        for holder in 0..ranks.len() {
            let (message, tiles) = share_of(holder)?;
            gathered.runs(&tiles, &message).try_for_each(|(run, packed)| self.assign(&run, &packed))?;
            (holder != *root).then(|| pass(&message, *root, holder)).transpose()?;
        }
        Ok(())
    }
}
