//! Slices of rows in step, for rows of like length whose neighbours use nearby columns, as in finite elements.
//!
//! At each step, every row of a slice takes its next entry, if that is within 16 bits of the step's least column.

use std::ops::Range;

use itertools::Itertools;
use rayon::prelude::*;
use shakedown_backend::{Backend, Buffer, Result, Scalar, host};

use super::choice::sample;
use super::{PADDING, TEAM, Tuning, lanes};
use crate::Csr;
use crate::csr::{pieces, ranges};

/// Past this many places for each entry, the format is of no use.
const MOST_PADDING: usize = 4;

#[derive(Clone)]
pub(super) struct Slices<T> {
    /// The first step of each slice, and the end of the last.
    pub starts: Buffer<usize>,
    /// The least column of each step.
    pub bases: Buffer<u32>,
    /// For each step, every row's place.
    pub offsets: Buffer<u16>,
    pub values: Buffer<T>,
}

pub(super) const fn slice_rows<T>() -> usize {
    TEAM * lanes::<T>()
}

/// A thread's 16 bytes are for rows TEAM apart, so that its loads of x coalesce too.
pub(super) const fn place_of<T>(row: usize) -> usize {
    row % TEAM * lanes::<T>() + row / TEAM
}

/// Calls `take` with the step, its base, the row and the position of each entry. Returns the number of steps, or stops
/// at `most`.
fn walk<T>(
    matrix: &Csr<T, u32>,
    rows: Range<usize>,
    most: usize,
    mut take: impl FnMut(usize, u32, usize, usize),
) -> usize {
    let mut left = rows.map(|row| matrix.span(row..row + 1)).collect_vec();
    let next_column =
        |entries: &Range<usize>| if entries.is_empty() { u32::MAX } else { matrix.columns[entries.start] };
    let mut base = left.iter().map(next_column).min().unwrap_or(u32::MAX);
    for step in 0..most {
        if base == u32::MAX {
            return step;
        }
        let mut least = u32::MAX;
        for (row, entries) in left.iter_mut().enumerate() {
            if next_column(entries) - base < PADDING.into() {
                take(step, base, row, entries.start);
                entries.start += 1;
            }
            least = least.min(next_column(entries));
        }
        base = least;
    }
    most
}

/// About how many places each entry would take, unless that is too many.
pub(super) fn padding<T>(matrix: &Csr<T, u32>) -> Option<f64> {
    let (height, mut places, mut entries) = (slice_rows::<T>(), 0, 0);
    let hopeless = 4 * MOST_PADDING * matrix.nonzeros().div_ceil(matrix.rows());
    for rows in sample(matrix.rows(), height, 64) {
        entries += matrix.span(rows.clone()).len();
        places += rows.len() * walk(matrix, rows, hopeless, |_, _, _, _| {});
    }
    (places <= MOST_PADDING * entries && entries > 0).then(|| places as f64 / entries as f64)
}

/// Whether the rows that a sample misses leave the padding small and, if it `must_be_fast`, no slice far behind the rest.
pub(super) fn suits<T: Scalar>(matrix: &Csr<T, u32>, tuning: Tuning, must_be_fast: bool) -> bool {
    let longest_of = |starts: Range<usize>| starts.map(|row| matrix.row(row).0.len()).max().unwrap_or(0);
    let longest: Vec<_> =
        ranges(matrix.rows(), slice_rows::<T>()).collect_vec().into_par_iter().map(longest_of).collect();
    let (steps, most) = (longest.iter().sum::<usize>(), longest.iter().max().copied().unwrap_or(0));
    let is_even =
        !tuning.interleave || most <= (2 * steps.div_ceil(longest.len())).max(steps / (64 * tuning.processors));
    (steps - longest[longest.len() - 1]) * slice_rows::<T>() <= MOST_PADDING * matrix.nonzeros()
        && (is_even || !must_be_fast)
}

impl<T: Scalar> Slices<T> {
    pub fn new(backend: &impl Backend, matrix: &Csr<T, u32>) -> Result<Self> {
        let height = slice_rows::<T>();
        let slices = ranges(matrix.rows(), height).collect_vec();
        let steps: Vec<_> =
            slices.par_iter().map(|rows| walk(matrix, rows.clone(), usize::MAX, |_, _, _, _| {})).collect();
        let starts = crate::csr::running_totals(steps.iter().copied());
        let total = starts[slices.len()];
        let (mut bases, mut offsets, mut values) =
            (host::zeroed(total)?, host::zeroed(total * height)?, host::zeroed(total * height)?);
        let places = || steps.iter().map(|steps| steps * height);
        let parts = (
            slices,
            pieces(&mut bases, steps.iter().copied()),
            pieces(&mut offsets, places()),
            pieces(&mut values, places()),
        );
        parts.into_par_iter().for_each(|(rows, bases, offsets, values)| {
            offsets.fill(PADDING);
            walk(matrix, rows, usize::MAX, |step, base, row, entry| {
                let place = step * height + place_of::<T>(row);
                (bases[step], offsets[place], values[place]) =
                    (base, (matrix.columns[entry] - base) as u16, matrix.values[entry]);
            });
        });
        Ok(Self {
            starts: backend.upload(starts)?,
            bases: backend.upload(bases)?,
            offsets: backend.upload(offsets)?,
            values: backend.upload(values)?,
        })
    }

    pub fn bytes(&self) -> usize {
        self.starts.bytes() + self.bases.bytes() + self.offsets.bytes() + self.values.bytes()
    }
}
