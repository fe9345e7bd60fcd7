//! Diagonal storage, for stencils: only values are read, with no index for each entry.
//!
//! Rows are cut into strips, and each strip holds its part of every diagonal, so that a product reads one stream.
//! Entries that stray from the diagonals are left to another format.

use itertools::Itertools;
use rayon::prelude::*;
use shakedown_backend::{Backend, Buffer, Result, Scalar, host};

use super::choice::sample;
use super::{Tuning, lanes};
use crate::Csr;
use crate::csr::ROWS_A_TASK;

const MOST_DIAGONALS: usize = 256;
/// The threads of a GPU block, each of which loads 16 bytes of a diagonal. `kernels/products.cu` has the same.
pub(super) const THREADS: usize = 256;

#[derive(Clone)]
pub(super) struct Diagonals<T> {
    /// Column minus row, ascending.
    pub offsets: Buffer<i32>,
    pub values: Buffer<T>,
}

/// The rows of a strip.
pub(super) const fn strip_rows<T>() -> usize {
    THREADS * lanes::<T>()
}

/// Fills the places that hold no entry. Kernels skip it, so that it cannot turn an infinite x into NaN. Stored zeros
/// are all made positive.
pub(super) fn padding<T: Scalar>() -> T {
    T::from_real(-0.0)
}

#[derive(Clone)]
pub(super) struct Plan {
    pub offsets: Vec<i32>,
    /// About what share of the entries is on none of them.
    pub strays: f64,
}

fn offsets_of<T>(matrix: &Csr<T, u32>, row: usize) -> impl Iterator<Item = i32> {
    matrix.row(row).0.iter().map(move |&column| column as i32 - row as i32)
}

impl Plan {
    /// The diagonals that are full enough to be worth storing, if there are any.
    pub fn new<T: Scalar>(matrix: &Csr<T, u32>) -> Option<Self> {
        /// An eighth full is about where a diagonal costs what its entries would as strays.
        const LEAST_FILL: usize = 8;
        let rows = sample(matrix.rows(), 1, 2048).map(|rows| rows.start).collect_vec();
        let seen = rows.iter().flat_map(|&row| offsets_of(matrix, row).take(4 * MOST_DIAGONALS)).sorted_unstable();
        let entries = seen.len();
        let full = seen.dedup_with_count().filter(|(count, _)| count * LEAST_FILL >= rows.len()).collect_vec();
        let strays = 1.0 - full.iter().map(|(count, _)| count).sum::<usize>() as f64 / entries as f64;
        let offsets = full.into_iter().map(|(_, offset)| offset).collect_vec();
        (1..=MOST_DIAGONALS).contains(&offsets.len()).then_some(Self { offsets, strays })
    }

    /// The diagonal of each of a row's entries, if it has one.
    fn diagonals_of<T>(&self, matrix: &Csr<T, u32>, row: usize) -> impl Iterator<Item = Option<usize>> {
        let mut diagonal = 0;
        offsets_of(matrix, row).map(move |offset| {
            diagonal += self.offsets[diagonal..].iter().take_while(|&&known| known < offset).count();
            (self.offsets.get(diagonal) == Some(&offset)).then_some(diagonal)
        })
    }

    pub fn covers<T: Scalar>(&self, matrix: &Csr<T, u32>) -> bool {
        let rows = (0..matrix.rows()).into_par_iter().with_min_len(ROWS_A_TASK);
        self.strays == 0.0 && rows.all(|row| self.diagonals_of(matrix, row).all(|diagonal| diagonal.is_some()))
    }
}

/// The rows that have stray entries, with just those, and their numbers.
type Strays<T> = (Csr<T, u32>, Vec<u32>);

impl<T: Scalar> Diagonals<T> {
    pub fn new(
        backend: &impl Backend,
        matrix: &Csr<T, u32>,
        plan: Plan,
        tuning: Tuning,
    ) -> Result<(Self, Option<Strays<T>>)> {
        let (height, count) = (strip_rows::<T>(), plan.offsets.len());
        let mut values = host::zeroed::<T>(matrix.rows().next_multiple_of(height) * count)?;
        let fill_strip = |(strip, values): (usize, &mut [T])| {
            values.fill(padding());
            let mut with_strays = Vec::new();
            for (i, row) in (strip * height..matrix.rows()).take(height).enumerate() {
                // A thread's 16 bytes are for rows THREADS apart, so that its loads of x coalesce too.
                let place = if tuning.interleave { i % THREADS * lanes::<T>() + i / THREADS } else { i };
                for (diagonal, &value) in plan.diagonals_of(matrix, row).zip(matrix.row(row).1) {
                    match diagonal {
                        Some(diagonal) => values[diagonal * height + place] = value + T::zero(),
                        None if with_strays.last() == Some(&(row as u32)) => {}
                        None => with_strays.push(row as u32),
                    }
                }
            }
            with_strays
        };
        let rows: Vec<_> = values.par_chunks_mut(height * count).enumerate().flat_map_iter(fill_strip).collect();
        let strays_of = |i: usize| {
            let (row, (columns, values)) = (rows[i] as usize, matrix.row(rows[i] as usize));
            plan.diagonals_of(matrix, row)
                .positions(|diagonal| diagonal.is_none())
                .map(move |k| (columns[k], values[k]))
        };
        let strays = (!rows.is_empty()).then(|| Csr::from_rows((rows.len(), matrix.width), strays_of)).transpose()?;
        let stored = Self { offsets: backend.upload(plan.offsets)?, values: backend.upload(values)? };
        Ok((stored, strays.map(|strays| (strays, rows))))
    }
}
