//! Sorting one panel by column, and dealing its entries into rounds.

use std::collections::VecDeque;
use std::ops::Range;

use bytemuck::Pod;
use shakedown_backend::Scalar;

use super::plan::{Plan, window};
use super::{GROUP, index_place, value_place};
use crate::Csr;
use crate::formats::{PADDING, TEAM};

/// A column, from the base of its run.
pub(super) trait Offset: Pod + Send + Sync + Into<usize> + TryFrom<u32> {}
impl Offset for u8 {}
impl Offset for u16 {}

/// One panel's part of each array of [`super::Panels`].
pub(super) struct Dealt<T, O> {
    pub bases: Vec<u32>,
    pub offsets: Vec<O>,
    pub slots: Vec<u16>,
    pub values: Vec<T>,
    pub slot_ends: Vec<u16>,
}

#[derive(Clone, Copy)]
struct Entry<T> {
    column: u32,
    /// Within the panel.
    row: u32,
    value: T,
}

/// How a row stands in the round that it was last in.
#[derive(Clone, Copy)]
struct Usage {
    round: u32,
    taken: u16,
    slots: u16,
}

/// Sorts by counting, into buckets of columns. Returns the entries, and the mask that gives a bucket's first column.
fn by_column<T: Scalar, O>(matrix: &Csr<T, u32>, rows: Range<usize>) -> (Vec<Entry<T>>, u32) {
    let (window, span) = (window(matrix, rows.clone()), matrix.span(rows.clone()));
    // Columns of one bucket share a read of x anyway, or are too far apart for any to.
    let shift = (2 * window.len() / span.len().max(1)).clamp(4, 16 << (8 * (size_of::<O>() - 1))).ilog2();
    let bucket = |column: u32| (column as usize >> shift) - (window.start >> shift);
    let mut next = vec![0; (window.len() >> shift) + 2];
    matrix.columns[span.clone()].iter().for_each(|&column| next[bucket(column)] += 1u32);
    next.iter_mut().fold(0, |before, count| before + std::mem::replace(count, before));
    let mut sorted = vec![Entry { column: 0, row: 0, value: T::zero() }; span.len()];
    for (row, (columns, values)) in (0..).zip(rows.map(|row| matrix.row(row))) {
        for (&column, &value) in columns.iter().zip(values) {
            let place = &mut next[bucket(column)];
            sorted[*place as usize] = Entry { column, row, value };
            *place += 1;
        }
    }
    (sorted, u32::MAX << shift)
}

pub(super) fn deal<T: Scalar, O: Offset>(matrix: &Csr<T, u32>, rows: Range<usize>, plan: &Plan) -> Dealt<T, O> {
    let (sorted, bucket_mask) = by_column::<T, O>(matrix, rows.clone());
    let mut usage: Vec<_> =
        plan.row_slots[rows].iter().map(|&slots| Usage { round: u32::MAX, taken: 0, slots }).collect();
    let mut spare = plan.capacity - usage.iter().map(|row| usize::from(row.slots)).sum::<usize>();
    let mut out = Writer::with_capacity(sorted.len() + sorted.len() / 32 + GROUP, bucket_mask);
    // Entries whose rows were busy. They stay in the order of their buckets.
    let (mut fresh, mut waiting) = (sorted.into_iter(), VecDeque::new());
    while fresh.len() + waiting.len() > 0 {
        out.pad_to(out.len.next_multiple_of(plan.round));
        let (round, end, mut old) = ((out.len / plan.round) as u32, out.len + plan.round, waiting.len());
        // A spare slot is cheaper than more rounds at the end, or than a long queue.
        let may_grow = fresh.len() + old <= plan.round || old > plan.round / 2;
        while out.len < end {
            let Some(entry) = (if old > 0 { waiting.pop_front() } else { fresh.next() }) else { break };
            // One that waited again would be too far from its neighbours for a near offset.
            let is_straggling = old > 0 && plan.is_near && spare > plan.round / 4;
            old = old.saturating_sub(1);
            let row = &mut usage[entry.row as usize];
            let taken = if row.round == round { row.taken } else { 0 };
            let grows = taken == row.slots;
            if (!grows || (may_grow && spare > 0) || is_straggling) && out.push(entry, taken, end) {
                *row = Usage { round, taken: taken + 1, slots: row.slots + u16::from(grows) };
                spare -= usize::from(grows);
            } else {
                waiting.push_back(entry);
            }
        }
        waiting.rotate_left(old);
    }
    let slot_ends: Vec<_> =
        usage.iter().scan(0, |end, row| Some(*end + row.slots).inspect(|&next| *end = next)).collect();
    let Writer { bases, offsets, mut slots, values, rows, .. } = out;
    for (slot, row) in slots.iter_mut().zip(rows).filter(|(slot, row)| **slot != PADDING && *row > 0) {
        *slot += slot_ends[row as usize - 1];
    }
    Dealt { bases, offsets, slots, values, slot_ends }
}

/// Lays entries out in groups. Until all rows' slots are known, `slots` counts within each entry's row.
struct Writer<T, O> {
    len: usize,
    bucket_mask: u32,
    bases: Vec<u32>,
    offsets: Vec<O>,
    slots: Vec<u16>,
    values: Vec<T>,
    rows: Vec<u32>,
}

impl<T: Scalar, O: Offset> Writer<T, O> {
    fn with_capacity(room: usize, bucket_mask: u32) -> Self {
        let (bases, offsets) = (Vec::with_capacity(room / TEAM), Vec::with_capacity(room));
        let (slots, values, rows) = (Vec::with_capacity(room), Vec::with_capacity(room), Vec::with_capacity(room));
        Self { len: 0, bucket_mask, bases, offsets, slots, values, rows }
    }

    /// Starts a new run where the column is too far from the base. Returns false if that would be past `end`.
    #[inline(always)]
    fn push(&mut self, entry: Entry<T>, slot: u16, end: usize) -> bool {
        loop {
            if self.len == end {
                return false;
            } else if self.len == self.slots.len() {
                self.make_room(self.len + GROUP);
            }
            let (group, run, member) = (self.len / GROUP * GROUP, self.len % GROUP / TEAM, self.len % TEAM);
            if member == 0 {
                self.bases[self.len / TEAM] = entry.column & self.bucket_mask;
            }
            let Ok(offset) = O::try_from(entry.column.wrapping_sub(self.bases[self.len / TEAM])) else {
                self.len = self.len.next_multiple_of(TEAM);
                continue;
            };
            let place = group + index_place(run, member);
            (self.offsets[place], self.slots[place], self.rows[place]) = (offset, slot, entry.row);
            self.values[group + value_place::<T>(run, member)] = entry.value;
            self.len += 1;
            return true;
        }
    }

    fn pad_to(&mut self, len: usize) {
        self.make_room(len);
        self.len = len;
    }

    /// Padding reads x at its run's base, which is always a column, and adds to no slot.
    fn make_room(&mut self, len: usize) {
        self.bases.resize(len / TEAM, 0);
        self.offsets.resize(len, O::zeroed());
        self.slots.resize(len, PADDING);
        self.values.resize(len, T::zero());
        self.rows.resize(len, 0);
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;
    use proptest::prelude::*;
    use shakedown_backend::Random;

    use super::*;
    use crate::formats::Tuning;

    proptest! {
        #![proptest_config(shakedown_testing::seeded(32))]

        /// The CPU kernel would not notice a clash, which on a GPU is a race.
        #[test]
        fn no_two_entries_of_a_round_share_a_slot(rows in 1..4000usize, reach in 0..14u32, longest in 0..12u64, seed: u64) {
            let entries_of = |row: usize| {
                let random = Random::new(seed).fork(row as u64);
                let count = 1 << random.below(0, if row.is_multiple_of(99) { longest + 1 } else { 4 });
                (1..=count).map(|k| (row as u64 + random.below(k, 1 << reach)) as u32).sorted().dedup().map(|column| (column, 1f64))
            };
            let matrix = Csr::from_rows((rows, rows + (1 << reach)), entries_of).unwrap();
            let plan = Plan::new(&matrix, Tuning { interleave: true, processors: 2, sum_bytes: 16 << 10 }).unwrap();
            for rows in &plan.panels {
                let Dealt { slots, slot_ends, .. } = deal::<f64, u8>(&matrix, rows.clone(), &plan);
                let is_used = |slot: &&u16| **slot != PADDING;
                prop_assert!(slots.chunks(plan.round).all(|round| round.iter().filter(is_used).all_unique()));
                prop_assert_eq!(slots.iter().filter(is_used).count(), matrix.span(rows.clone()).len());
                prop_assert!(slot_ends.iter().all(|&end| usize::from(end) <= plan.capacity));
            }
        }
    }
}
