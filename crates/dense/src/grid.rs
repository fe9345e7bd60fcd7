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

    pub fn rank_at(self, row: usize, column: usize) -> usize {
        if self.order == GridOrder::Column { row + column * self.p } else { row * self.q + column }
    }

    /// This rank's row and column. A rank outside the grid owns nothing.
    pub fn position(self) -> Option<(usize, usize)> {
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

impl Axis {
    pub fn tiles(self) -> usize {
        self.len.div_ceil(self.nb)
    }

    pub fn owner(self, tile: usize) -> usize {
        tile % self.procs
    }

    pub fn owns(self, tile: usize) -> bool {
        self.me == Some(self.owner(tile))
    }

    /// The global indices of a tile.
    pub fn global(self, tile: usize) -> Range<usize> {
        tile * self.nb..self.len.min((tile + 1) * self.nb)
    }

    /// This rank's tiles among `tiles`.
    pub fn mine(self, tiles: Range<usize>) -> impl Iterator<Item = usize> + Clone {
        let first =
            self.me.map_or(tiles.end, |me| tiles.start + (me + self.procs - self.owner(tiles.start)) % self.procs);
        (first..tiles.end.min(self.tiles())).step_by(self.procs)
    }

    /// Where this rank stores its part of `tiles`.
    pub fn local(self, tiles: Range<usize>) -> Range<usize> {
        self.local_before(tiles.start)..self.local_before(tiles.end.max(tiles.start))
    }

    pub fn local_len(self) -> usize {
        self.local_before(self.tiles())
    }

    /// The global index of a stored one.
    pub fn global_index(self, local: usize) -> usize {
        (local / self.nb * self.procs + self.me.unwrap_or(0)) * self.nb + local % self.nb
    }

    fn local_before(self, tile: usize) -> usize {
        let tile = tile.min(self.tiles());
        let whole = self.me.map_or(0, |me| tile.saturating_sub(me).div_ceil(self.procs)) * self.nb;
        let has_last = tile > 0 && tile == self.tiles() && self.owns(tile - 1);
        if has_last { whole - (tile * self.nb - self.len) } else { whole }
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
            for (first, end) in (0..axis.tiles() + 3).array_combinations().map(|[first, end]| (first, end)) {
                let expected = axis.mine(first..end).flat_map(|tile| axis.global(tile)).collect_vec();
                assert_eq!(stored[axis.local(first..end)], expected, "{axis:?} {first}..{end}");
            }
        }
    }

    #[test]
    fn squarest_grids() {
        assert_eq!([1, 2, 4, 6, 7, 12].map(Grid::squarest), [(1, 1), (1, 2), (2, 2), (2, 3), (1, 7), (3, 4)]);
    }
}
