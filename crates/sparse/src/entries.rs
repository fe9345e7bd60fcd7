//! From entries in any order, on any rank, to balanced rows on each.

use std::collections::BTreeMap;

use bytemuck::{Pod, Zeroable};
use itertools::Itertools;
use rayon::prelude::*;
use shakedown_backend::{Random, Result, Scalar, host};
use shakedown_comm::Comm;

use crate::csr::{joined, pieces, running_totals};
use crate::{Csr, OwnRows, Partition};

/// Entries that are sorted together, within a core's cache.
pub(crate) const BATCH: usize = 1 << 15;
const MOST_BUCKETS: usize = 1 << 10;

/// Clearing fresh memory is most of the cost of reading a file, so the place is packed into 96 bits.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub(crate) struct Entry<T> {
    /// The column, above one bit for whether this is the mirror image of a stored entry, above the row's top 16 bits.
    key: u64,
    low_row: u32,
    pub value: T,
}

impl<T: Copy> Entry<T> {
    pub fn new(row: usize, column: usize, value: T) -> Self {
        Self { key: (column << 17 | row >> 32) as u64, low_row: row as u32, value }
    }

    pub fn row(self) -> usize {
        usize::from(self.key as u16) << 32 | self.low_row as usize
    }

    pub fn column(self) -> usize {
        self.key as usize >> 17
    }

    pub fn is_mirrored(self) -> bool {
        self.key >> 16 & 1 == 1
    }

    /// Its image across the diagonal.
    pub fn mirrored(self, value: T) -> Self {
        let image = Self::new(self.column(), self.row(), value);
        Self { key: image.key | 1 << 16, ..image }
    }
}

/// Entries in the order of some small number of each, and where each number's start.
struct Grouped<T>(Vec<Entry<T>>, Vec<usize>);

impl<T: Pod> Grouped<T> {
    fn new(parts: &[&[Entry<T>]], groups: usize, group_of: impl Fn(usize) -> usize) -> Self {
        let mut counts = vec![0; groups];
        parts.iter().for_each(|part| part.iter().for_each(|entry| counts[group_of(entry.row())] += 1));
        let starts = running_totals(counts.into_iter());
        let (mut sorted, mut next) = (bytemuck::zeroed_vec(starts[groups]), starts.clone());
        for entry in parts.iter().copied().flatten() {
            let place = &mut next[group_of(entry.row())];
            sorted[*place] = *entry;
            *place += 1;
        }
        Self(sorted, starts)
    }

    fn group(&self, number: usize) -> &[Entry<T>] {
        &self.0[self.1[number]..self.1[number + 1]]
    }
}

/// Called by every rank. `merge` folds a repeated entry into the one before it, in the order of their batches and
/// senders, or says why it cannot. The first such reason comes back beside the rows.
pub(crate) fn assemble<T: Scalar>(
    comm: &Comm,
    (rows, width): (usize, usize),
    batches: Vec<Vec<Entry<T>>>,
    merge: impl Fn(&mut Entry<T>, Entry<T>) -> Result<(), String> + Sync,
) -> Result<(OwnRows<T>, Option<String>)> {
    let (partition, batches) =
        if comm.size() == 1 { (Partition::even(rows, 1), batches) } else { to_owners(comm, rows, batches)? };
    let own = partition.of(comm.rank());
    // Each batch is sorted into buckets of rows, and then each bucket by row, so that all scattering stays in cache.
    let shift = own.len().div_ceil(batches.len().clamp(1, MOST_BUCKETS)).next_power_of_two().ilog2();
    let buckets = own.len().div_ceil(1 << shift);
    let by_bucket = |batch: Vec<_>| Grouped::new(&[&batch], buckets, |row| (row - own.start) >> shift);
    let batches: Vec<_> = batches.into_par_iter().map(by_bucket).collect();
    let sizes = (0..buckets).map(|bucket| batches.iter().map(|batch| batch.group(bucket).len()).sum()).collect_vec();
    let room = running_totals(sizes.iter().copied());

    let mut starts = host::zeroed::<usize>(own.len() + 1)?;
    let (mut columns, mut values) = (host::zeroed(room[buckets])?, host::zeroed(room[buckets])?);
    let fill = |(bucket, lengths, columns, values): (usize, &mut [usize], &mut [usize], &mut [T])| {
        let (parts, first) =
            (batches.iter().map(|batch| batch.group(bucket)).collect_vec(), own.start + (bucket << shift));
        let Grouped(mut sorted, row_starts) = Grouped::new(&parts, lengths.len(), |row| row - first);
        let (mut kept, mut fault) = (0, None);
        for (length, span) in lengths.iter_mut().zip(row_starts.windows(2)) {
            let row = &mut sorted[span[0]..span[1]];
            row.sort_by_key(|entry| entry.column());
            for repeats in row.chunk_by(|a, b| a.column() == b.column()) {
                let mut entry = repeats[0];
                let merged = repeats[1..].iter().try_for_each(|&repeat| merge(&mut entry, repeat));
                fault = fault.or(merged.err());
                (columns[kept], values[kept]) = (entry.column(), entry.value);
                (kept, *length) = (kept + 1, *length + 1);
            }
        }
        (kept, fault)
    };
    let parts = (pieces(&mut columns, sizes.iter().copied()), pieces(&mut values, sizes.iter().copied()));
    let filled: Vec<_> =
        (0..buckets, starts[1..].par_chunks_mut(1 << shift), parts.0, parts.1).into_par_iter().map(fill).collect();

    // Repeats leave gaps.
    let mut end = 0;
    for (&(kept, _), &start) in filled.iter().zip(&room) {
        if start > end {
            columns.copy_within(start..start + kept, end);
            values.copy_within(start..start + kept, end);
        }
        end += kept;
    }
    columns.truncate(end);
    values.truncate(end);
    (0..own.len()).for_each(|row| starts[row + 1] += starts[row]);
    let fault = filled.into_iter().find_map(|(_, fault)| fault);
    Ok((OwnRows { partition, rows: Csr { width, starts, columns, values } }, fault))
}

fn to_owners<T: Scalar>(
    comm: &Comm,
    rows: usize,
    batches: Vec<Vec<Entry<T>>>,
) -> Result<(Partition, Vec<Vec<Entry<T>>>)> {
    const SAMPLE: usize = 1 << 16;
    let held: usize = batches.iter().map(Vec::len).sum();
    let stride = held.div_ceil(SAMPLE).max(1);
    // Within each stride the pick is random, or it could fall in step with the rows.
    let picks = batches.iter().flat_map(|batch| batch.chunks(stride)).zip(0..).filter_map(|(entries, number)| {
        entries.get(Random::new(0).below(number, stride as u64) as usize).map(|entry| entry.row())
    });
    let partition = Partition::balanced(comm, rows, &picks.sorted_unstable().collect_vec(), stride as f64)?;

    let ranks = comm.size();
    let by_owner = |batch: Vec<_>| Grouped::new(&[&batch], ranks, |row| partition.owner(row));
    let batches: Vec<_> = batches.into_par_iter().map(by_owner).collect();
    let parcel_for = |owner| Ok((owner, joined(&batches.iter().map(|batch| batch.group(owner)).collect_vec())?));
    let parcels = (0..comm.size()).map(parcel_for).filter_ok(|(_, parcel)| !parcel.is_empty());
    let parcels = parcels.collect::<Result<BTreeMap<_, _>>>()?;
    drop(batches);
    let arrived = comm.deliver(parcels)?.into_values();
    let batches = arrived.flat_map(|parcel| parcel.read().par_chunks(BATCH).map(<[_]>::to_vec).collect::<Vec<_>>());
    Ok((partition, batches.collect()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_places_survive_packing() {
        let (row, column) = ((1 << 40) - 1, (1 << 40) - 2);
        let (entry, place) = (Entry::new(row, column, 1.0), |it: Entry<f32>| (it.row(), it.column(), it.is_mirrored()));
        assert_eq!([place(entry), place(entry.mirrored(2.0))], [(row, column, false), (column, row, true)]);
    }
}
