//! Compressed rows in host memory: the form that every matrix passes through.

use std::ops::Range;

use bytemuck::Pod;
use rayon::prelude::*;
use shakedown_backend::cpu::GRAIN;
use shakedown_backend::{Result, host};

/// Each row's columns ascend, without repeats.
#[derive(Clone, Debug, PartialEq)]
pub struct Csr<T, I> {
    pub width: usize,
    /// Where each row starts, and where the last ends.
    pub starts: Vec<usize>,
    pub columns: Vec<I>,
    pub values: Vec<T>,
}

/// Rows that are worth handing to another thread.
pub(crate) const ROWS_A_TASK: usize = 1 << 10;

/// `0..count` in ranges of `step`.
pub(crate) fn ranges(count: usize, step: usize) -> impl Iterator<Item = Range<usize>> {
    (0..count).step_by(step).map(move |start| start..count.min(start + step))
}

/// Cuts consecutive pieces of the given lengths off a slice, for threads to fill.
pub(crate) fn pieces<T>(mut rest: &mut [T], lengths: impl Iterator<Item = usize>) -> Vec<&mut [T]> {
    lengths.map(|length| rest.split_off_mut(..length).expect("the lengths fit")).collect()
}

/// 0, and then the sum after each of the `counts`.
pub(crate) fn running_totals(counts: impl Iterator<Item = usize>) -> Vec<usize> {
    let mut total = 0;
    [0].into_iter()
        .chain(counts)
        .map(|count| {
            total += count;
            total
        })
        .collect()
}

/// The parts end to end, copied in parallel.
pub(crate) fn joined<T: Pod + Send + Sync>(parts: &[&[T]]) -> Result<Vec<T>> {
    let mut whole = host::zeroed(parts.iter().map(|part| part.len()).sum())?;
    let stretches: Vec<_> = parts.iter().flat_map(|part| part.chunks(8 * GRAIN)).collect();
    let copies = pieces(&mut whole, stretches.iter().map(|from| from.len())).into_par_iter().zip(stretches);
    copies.for_each(|(to, from)| to.copy_from_slice(from));
    Ok(whole)
}

impl<T: Pod + Send + Sync, I: Pod + Send + Sync> Csr<T, I> {
    /// From each row's columns and values, which are asked for twice.
    pub fn from_rows<E: Iterator<Item = (I, T)>>(
        size: (usize, usize),
        entries_of: impl Fn(usize) -> E + Sync,
    ) -> Result<Self> {
        let fill = |row, columns: &mut [I], values: &mut [T]| {
            entries_of(row).enumerate().for_each(|(k, entry)| (columns[k], values[k]) = entry);
        };
        Self::build(size, |row| entries_of(row).count(), fill)
    }

    /// Builds the rows in parallel, in two passes, so that nothing is moved or grown.
    pub fn build(
        (rows, width): (usize, usize),
        length_of: impl Fn(usize) -> usize + Sync,
        fill: impl Fn(usize, &mut [I], &mut [T]) + Sync,
    ) -> Result<Self> {
        let mut starts = host::zeroed::<usize>(rows + 1)?;
        starts[1..]
            .par_iter_mut()
            .with_min_len(ROWS_A_TASK)
            .enumerate()
            .for_each(|(row, length)| *length = length_of(row));
        (0..rows).for_each(|row| starts[row + 1] += starts[row]);
        let (mut columns, mut values) = (host::zeroed(starts[rows])?, host::zeroed(starts[rows])?);
        let tasks: Vec<_> = ranges(rows, ROWS_A_TASK).collect();
        let lengths = || tasks.iter().map(|task| starts[task.end] - starts[task.start]);
        (&tasks, pieces(&mut columns, lengths()), pieces(&mut values, lengths())).into_par_iter().for_each(
            |(task, columns, values)| {
                for row in task.clone() {
                    let span = starts[row] - starts[task.start]..starts[row + 1] - starts[task.start];
                    fill(row, &mut columns[span.clone()], &mut values[span]);
                }
            },
        );
        Ok(Self { width, starts, columns, values })
    }
}

impl<T, I> Csr<T, I> {
    pub fn rows(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn nonzeros(&self) -> usize {
        self.values.len()
    }

    /// The positions of the entries of some rows.
    #[inline]
    pub fn span(&self, rows: Range<usize>) -> Range<usize> {
        self.starts[rows.start]..self.starts[rows.end]
    }

    #[inline]
    pub fn row(&self, row: usize) -> (&[I], &[T]) {
        (&self.columns[self.span(row..row + 1)], &self.values[self.span(row..row + 1)])
    }
}
