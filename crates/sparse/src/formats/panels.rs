//! Row panels sorted by column, for matrices whose neighbouring rows share few columns.
//!
//! Row by row, each entry of such a matrix costs a memory transaction for x. Sorted by column, a tall panel reads x
//! almost in order, and the scattering moves to the row sums, which fit in a GPU's shared memory. The order of the
//! additions varies, so the last bits of y do too.

use std::ops::Range;

use itertools::Itertools;
use rayon::prelude::*;
use shakedown_backend::{Backend, Buffer, Result, Scalar, host};

use super::Tuning;
use crate::Csr;
use crate::csr::{pieces, ranges};

/// A panel is cut into segments of this many columns, so that a row and a column take 16 bits each.
const SEGMENT: usize = 1 << 16;
/// Columns that are left in row order. They share a memory transaction anyway.
const BUCKET: usize = 4;

#[derive(Clone)]
pub(super) struct Panels<T> {
    pub height: usize,
    /// The first segment of each panel, and the end of the last.
    pub first_segments: Buffer<usize>,
    /// The first entry and the first column of each segment, and the end of the last.
    pub segments: Buffer<[usize; 2]>,
    /// The column within the segment, above the row within the panel.
    pub places: Buffer<u32>,
    pub values: Buffer<T>,
}

/// The columns from the first to the last that some rows use.
fn window<T>(matrix: &Csr<T, u32>, rows: Range<usize>) -> Range<usize> {
    let ends = rows.filter_map(|row| matrix.row(row).0.first().zip(matrix.row(row).0.last()));
    let ends = ends.map(|(&first, &last)| first as usize..last as usize + 1);
    ends.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default()
}

/// Whether most entries of 32 neighbouring rows lie in different 32-byte sectors of x, in a sample of the matrix.
fn is_scattered<T: Scalar>(matrix: &Csr<T, u32>) -> bool {
    let samples =
        ranges(matrix.rows(), 32).step_by(matrix.rows() / 32 / 64 + 1).map(|rows| &matrix.columns[matrix.span(rows)]);
    let sectors =
        |columns: &[u32]| columns.iter().map(|&column| column as usize * size_of::<T>() / 32).unique().count();
    let (distinct, all) =
        samples.fold((0, 0), |(distinct, all), columns| (distinct + sectors(columns), all + columns.len()));
    2 * distinct > all
}

/// The height that fills the device with equal panels, if this format pays.
pub(super) fn height_if_suited<T: Scalar>(matrix: &Csr<T, u32>, tuning: Tuning) -> Option<usize> {
    /// Fewer entries than this leave most of a block's threads idle.
    const SHORTEST_MEAN_SEGMENT: usize = 2048;
    /// Threads that add to one row at once take turns.
    const LONGEST_ROW: usize = 256;
    let (at_once, sum_bytes) = tuning.panels?;
    let tallest = (sum_bytes / size_of::<T>()).min(1 << 16);
    let height = matrix.rows().div_ceil(matrix.rows().div_ceil(tallest).next_multiple_of(at_once).max(1)).max(1);
    let panels = ranges(matrix.rows(), height).collect_vec();
    let largest = panels.iter().map(|rows| matrix.span(rows.clone()).len()).max()?;
    let segments = || panels.par_iter().map(|rows| window(matrix, rows.clone()).len().div_ceil(SEGMENT)).sum::<usize>();
    let suits = largest * panels.len() <= 2 * matrix.nonzeros()
        && matrix.starts.par_windows(2).all(|row| row[1] - row[0] <= LONGEST_ROW)
        && is_scattered(matrix)
        && segments() * SHORTEST_MEAN_SEGMENT <= matrix.nonzeros();
    suits.then_some(height)
}

/// Sorts one panel into `places` and `values` by counting, and returns its segments.
fn sort_panel<T: Scalar>(
    matrix: &Csr<T, u32>,
    rows: Range<usize>,
    places: &mut [u32],
    values: &mut [T],
) -> Vec<[usize; 2]> {
    let (window, span) = (window(matrix, rows.clone()), matrix.span(rows.clone()));
    let mut next = vec![0u32; window.len().div_ceil(BUCKET)];
    matrix.columns[span.clone()].iter().for_each(|&column| next[(column as usize - window.start) / BUCKET] += 1);
    next.iter_mut().fold(0, |before, count| before + std::mem::replace(count, before));
    let first_entries = next.iter().step_by(SEGMENT / BUCKET).map(|&entry| span.start + entry as usize);
    let segments = first_entries.zip(window.clone().step_by(SEGMENT)).map(Into::into).collect();
    for (i, row) in rows.enumerate() {
        let (columns, entries) = matrix.row(row);
        for (column, &value) in columns.iter().map(|&column| column as usize - window.start).zip(entries) {
            let at = next[column / BUCKET] as usize;
            next[column / BUCKET] += 1;
            (places[at], values[at]) = (((column % SEGMENT) << 16 | i) as u32, value);
        }
    }
    segments
}

impl<T: Scalar> Panels<T> {
    pub fn new(backend: &impl Backend, matrix: &Csr<T, u32>, height: usize) -> Result<Self> {
        let (mut places, mut values) = (host::zeroed(matrix.nonzeros())?, host::zeroed(matrix.nonzeros())?);
        let panels = ranges(matrix.rows(), height).collect_vec();
        let lengths = || panels.iter().map(|rows| matrix.span(rows.clone()).len());
        let tasks = (&panels, pieces(&mut places, lengths()), pieces(&mut values, lengths())).into_par_iter();
        let segments: Vec<_> =
            tasks.map(|(rows, places, values)| sort_panel(matrix, rows.clone(), places, values)).collect();
        let mut first_segments = vec![0];
        segments.iter().for_each(|panel| first_segments.push(first_segments[first_segments.len() - 1] + panel.len()));
        Ok(Self {
            height,
            first_segments: backend.upload(first_segments)?,
            segments: backend.upload(segments.into_iter().flatten().chain([[matrix.nonzeros(), 0]]).collect())?,
            places: backend.upload(places)?,
            values: backend.upload(values)?,
        })
    }
}
