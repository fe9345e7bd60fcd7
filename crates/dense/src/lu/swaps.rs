//! Row swaps, turned into moves that can all be made at once.

use std::collections::BTreeMap;

use itertools::Itertools;
use shakedown_backend::{Backend, Buffer, MatrixView, Result, Scalar, Stream};

use crate::kernels::{MOST_MOVES, Rows};
use crate::lane::{Lane, Scratch};
use crate::{DenseKernels, Matrix};

/// The swaps of a factorization so far.
pub(super) struct Swaps {
    pub pivots: Vec<usize>,
    pub moves: Vec<Moves>,
    /// Room on the device for the lists of all moves. A swap makes two moves at most, and a move has two ends.
    lists: Buffer<u32>,
    /// Where each row came from. Between calls, that is the row itself.
    origins: Vec<usize>,
}

/// This rank's share of some swaps, as lists of local rows.
pub(super) struct Moves {
    sources: Buffer<u32>,
    targets: Buffer<u32>,
    /// The rows that go to each peer, and the places of those that come from it.
    outgoing: Vec<(usize, Buffer<u32>)>,
    incoming: Vec<(usize, Buffer<u32>)>,
}

impl Swaps {
    pub fn new<T>(backend: &impl Backend, a: &Matrix<T>) -> Result<Self> {
        let lists = backend.alloc(4 * a.rows.len.min(a.cols.len))?;
        Ok(Self { pivots: Vec::new(), moves: Vec::new(), lists, origins: a.rows.all().collect() })
    }

    /// Takes the next pivots, and returns their moves.
    pub fn add<B: Backend<Stream: DenseKernels>, T>(
        &mut self,
        lane: &Lane<B>,
        a: &Matrix<T>,
        pivots: &[usize],
    ) -> Result<&[Moves]> {
        let before = self.moves.len();
        for pivots in pivots.chunks(MOST_MOVES / 2) {
            let (first, axis, ranks) = (self.pivots.len(), a.rows, a.grid.my_column());
            self.pivots.extend(pivots);
            (first..).zip(pivots).for_each(|(row, &pivot)| self.origins.swap(row, pivot));
            let (mut within, mut outgoing, mut incoming) = ([Vec::new(), Vec::new()], BTreeMap::new(), BTreeMap::new());
            let mut moves = Vec::new();
            for mut to in first..self.pivots.len() {
                // Each cycle is followed to its end. What stays within a rank is then in chains, as the kernel needs it.
                moves.clear();
                while let Some(from) = Some(std::mem::replace(&mut self.origins[to], to)).filter(|&from| from != to) {
                    moves.push((from, to));
                    to = from;
                }
                let leaves_the_rank = moves.iter().position(|&(from, _)| !axis.owns(from));
                moves.rotate_left(leaves_the_rank.unwrap_or(0));
                for &(from, to) in &moves {
                    let local = |row| axis.local_index(row) as u32;
                    match (axis.owns(from), axis.owns(to)) {
                        (true, true) => within.iter_mut().zip([from, to]).for_each(|(list, row)| list.push(local(row))),
                        (true, false) => {
                            outgoing.entry(ranks[axis.owner(to)]).or_insert(Vec::new()).push((to, local(from)))
                        }
                        (false, true) => {
                            incoming.entry(ranks[axis.owner(from)]).or_insert(Vec::new()).push((to, local(to)))
                        }
                        (false, false) => {}
                    }
                }
            }
            let mut packed = Vec::new();
            let mut place = |list: Vec<u32>| {
                packed.extend(&list);
                self.lists.slice(4 * first + packed.len() - list.len()..4 * first + packed.len())
            };
            let [sources, targets] = within.map(&mut place);
            // Both ends list a parcel by where its rows are going.
            let [outgoing, incoming] = [outgoing, incoming].map(|lists| {
                lists
                    .into_iter()
                    .map(|(peer, list)| (peer, place(list.into_iter().sorted().map(|(_, row)| row).collect())))
                    .collect()
            });
            let room = self.lists.slice(4 * first..4 * first + packed.len());
            lane.copy(&Buffer::from(packed), &room)?;
            self.moves.push(Moves { sources, targets, outgoing, incoming });
        }
        Ok(&self.moves[before..])
    }
}

impl Moves {
    /// Called by a grid column, with all rows of some of its columns.
    pub fn apply<B: Backend<Stream: DenseKernels>, T: Scalar>(&self, lane: &Lane<B>, a: &MatrixView<T>) -> Result<()> {
        if a.is_empty() {
            return Ok(());
        }
        let parcels = |lists: &[(usize, Buffer<u32>)], room| -> Result<Vec<MatrixView<T>>> {
            let count = lists.iter().map(|(_, list)| list.len()).sum::<usize>();
            let mut rest = if count == 0 { return Ok(Vec::new()) } else { lane.scratch(room, count * a.cols())? };
            let parcel = |(_, list): &(usize, Buffer<u32>)| {
                let (rows, cols) = if a.is_adjoint() { (a.cols(), list.len()) } else { (list.len(), a.cols()) };
                let parcel = MatrixView::packed(&rest, rows, cols).adjoint_if(a.is_adjoint());
                rest = rest.slice(rows * cols..);
                parcel
            };
            Ok(lists.iter().map(parcel).collect())
        };
        let (sent, received) =
            (parcels(&self.outgoing, Scratch::Outgoing)?, parcels(&self.incoming, Scratch::Incoming)?);
        for ((_, list), parcel) in self.outgoing.iter().zip(&sent) {
            lane.move_rows(Rows::listed(a, list), Rows::all(parcel))?;
        }
        lane.move_rows(Rows::listed(a, &self.sources), Rows::listed(a, &self.targets))?;
        if !(sent.is_empty() && received.is_empty()) {
            let addressed = |lists: &[(usize, Buffer<u32>)], parcels: &[MatrixView<T>]| {
                lists.iter().zip(parcels).map(|((peer, _), parcel)| (*peer, parcel.buffer().clone())).collect_vec()
            };
            let (sends, receives) = (addressed(&self.outgoing, &sent), addressed(&self.incoming, &received));
            lane.span("exchange", || lane.router.exchange(&sends, &receives, Some(lane)))?;
        }
        let mut arrived = self.incoming.iter().zip(&received);
        arrived.try_for_each(|((_, list), parcel)| lane.move_rows(Rows::all(parcel), Rows::listed(a, list)))
    }
}
