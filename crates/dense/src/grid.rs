//! Process grids, and how one dimension of a matrix is dealt over them.

use std::ops::Range;

/// Whether ranks count down the grid's columns or along its rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GridOrder {
    Column,
    Row,
}

/// The first `p` × `q` ranks, as one rank sees them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    pub p: usize,
    pub q: usize,
    order: GridOrder,
    rank: usize,
}

impl Grid {
    pub fn new(p: usize, q: usize, order: GridOrder, rank: usize) -> Self {
        assert!(p > 0 && q > 0);
        Self { p, q, order, rank }
    }

    /// The squarest `(p, q)` with p ≤ q.
    pub fn squarest(ranks: usize) -> (usize, usize) {
        let p = (1..=ranks.isqrt()).rev().find(|&p| ranks.is_multiple_of(p)).unwrap_or(1);
        (p, ranks / p)
    }

    pub fn ranks(self) -> usize {
        self.p * self.q
    }

    pub(crate) fn rank_at(self, row: usize, column: usize) -> usize {
        if self.order == GridOrder::Column { row + column * self.p } else { row * self.q + column }
    }

    /// This rank's row and column. A rank outside the grid owns nothing.
    pub(crate) fn position(self) -> Option<(usize, usize)> {
        let Self { p, q, order, rank } = self;
        (rank < p * q).then(|| if order == GridOrder::Column { (rank % p, rank / p) } else { (rank / q, rank % q) })
    }

    /// The ranks of this rank's row, by column.
    pub(crate) fn my_row(self) -> Vec<usize> {
        self.position().map_or(Vec::new(), |(row, _)| (0..self.q).map(|column| self.rank_at(row, column)).collect())
    }

    /// The ranks of this rank's column, by row.
    pub(crate) fn my_column(self) -> Vec<usize> {
        self.transposed().my_row()
    }

    /// Whether both put every rank in the same place.
    pub(crate) fn is_like(self, other: Self) -> bool {
        (self.p, self.q) == (other.p, other.q) && (self.order == other.order || self.p == 1 || self.q == 1)
    }

    pub(crate) fn transposed(self) -> Self {
        let order = if self.order == GridOrder::Column { GridOrder::Row } else { GridOrder::Column };
        Self { p: self.q, q: self.p, order, ..self }
    }
}

/// `len` rows or columns in tiles of `nb`, dealt in turn to `procs` grid rows or columns, of which this rank is `me`.
/// A rank stores its tiles one after another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis {
    pub len: usize,
    pub nb: usize,
    pub procs: usize,
    pub me: Option<usize>,
}

/// Indices and ranges are those of the whole matrix, unless they are called local.
impl Axis {
    /// One tile, which this rank has.
    pub(crate) fn undivided(len: usize) -> Self {
        Self { len, nb: len.max(1), procs: 1, me: Some(0) }
    }

    pub fn all(self) -> Range<usize> {
        0..self.len
    }

    pub fn from(self, index: usize) -> Range<usize> {
        index..self.len
    }

    pub(crate) fn owner(self, index: usize) -> usize {
        index / self.nb % self.procs
    }

    pub(crate) fn owns(self, index: usize) -> bool {
        self.me == Some(self.owner(index))
    }

    /// `range`, cut where tiles meet.
    pub(crate) fn tiles(
        self,
        range: Range<usize>,
    ) -> impl DoubleEndedIterator<Item = Range<usize>> + ExactSizeIterator + Clone {
        let numbers = if range.is_empty() { 0..0 } else { range.start / self.nb..range.end.div_ceil(self.nb) };
        numbers.map(move |tile| range.start.max(tile * self.nb)..range.end.min((tile + 1) * self.nb))
    }

    /// Those of [`Self::tiles`] that this rank owns.
    pub(crate) fn mine(self, range: Range<usize>) -> impl Iterator<Item = Range<usize>> + Clone {
        self.tiles(range).filter(move |tile| self.owns(tile.start))
    }

    /// Where this rank stores its part of `range`.
    pub(crate) fn local(self, range: Range<usize>) -> Range<usize> {
        self.local_index(range.start)..self.local_index(range.end.max(range.start))
    }

    pub fn local_len(self) -> usize {
        self.local_index(self.len)
    }

    /// How many of this rank's indices come before `index`.
    pub fn local_index(self, index: usize) -> usize {
        let whole_tiles = self.me.map_or(0, |me| (index / self.nb).saturating_sub(me).div_ceil(self.procs));
        whole_tiles * self.nb + if self.owns(index) { index % self.nb } else { 0 }
    }

    /// The row or column of the whole matrix that this rank stores at `local`.
    pub fn global_index(self, local: usize) -> usize {
        (local / self.nb * self.procs + self.me.unwrap_or(0)) * self.nb + local % self.nb
    }
}

#[cfg(test)]
mod tests {
    use itertools::{Itertools, iproduct};

    use super::*;

    #[test]
    fn local_ranges_agree_with_counting() {
        for (len, nb, procs, me) in iproduct!(0..20, 1..7, 1..4, 0..3).filter(|&(.., procs, me)| me < procs) {
            let axis = Axis { len, nb, procs, me: Some(me) };
            let stored = (0..len).filter(|i| i / nb % procs == me).collect_vec();
            assert_eq!((0..axis.local_len()).map(|i| axis.global_index(i)).collect_vec(), stored);
            for (first, end) in (0..=len).array_combinations().map(|[first, end]| (first, end)) {
                let expected = axis.mine(first..end).flatten().collect_vec();
                assert_eq!(stored[axis.local(first..end)], expected, "{axis:?} {first}..{end}");
            }
        }
    }

    #[test]
    fn squarest_grids() {
        assert_eq!([1, 2, 4, 6, 7, 12].map(Grid::squarest), [(1, 1), (1, 2), (2, 2), (2, 3), (1, 7), (3, 4)]);
    }
}
