//! Cutting the rows into panels of equal work, whose sums fit.

use std::ops::Range;

use rayon::prelude::*;
use shakedown_backend::Scalar;

use super::{GROUP, SHARE};
use crate::Csr;
use crate::csr::ROWS_A_TASK;
use crate::formats::{PADDING, TEAM, Tuning};

pub(in crate::formats) struct Plan {
    pub panels: Vec<Range<usize>>,
    /// The slots that each row starts with.
    pub row_slots: Vec<u16>,
    /// The most slots of a panel, and the most entries of a round.
    pub capacity: usize,
    pub round: usize,
    /// Whether a run's columns are so close that 8 bits tell them apart.
    pub is_near: bool,
    /// Whether the panels are large and even enough to be fast.
    pub fills_device: bool,
}

/// The columns from the first to the last that some rows use.
pub(super) fn window<T>(matrix: &Csr<T, u32>, rows: Range<usize>) -> Range<usize> {
    let ends = rows.filter_map(|row| matrix.row(row).0.first().zip(matrix.row(row).0.last()));
    let ends = ends.map(|(&first, &last)| first as usize..last as usize + 1);
    ends.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default()
}

impl Plan {
    pub fn slots(&self) -> usize {
        self.row_slots.par_iter().map(|&slots| usize::from(slots)).sum()
    }

    /// `None` where the entries are too far apart for offsets of 16 bits.
    pub fn new<T: Scalar>(matrix: &Csr<T, u32>, tuning: Tuning) -> Option<Self> {
        let whole = Self::cut(matrix, tuning, 1);
        let columns: usize = whole.panels.par_iter().map(|rows| window(matrix, rows.clone()).len()).sum();
        let spacing = columns as f64 / matrix.nonzeros() as f64;
        if spacing * (2 * TEAM) as f64 > PADDING.into() {
            return None;
        }
        // With two panels at once, one's loads overlap with the other's start and end. But they are half as tall, which
        // costs reads of x unless they are dense.
        let is_near = spacing <= 1.0;
        let halved = (tuning.interleave && is_near).then(|| Self::cut(matrix, tuning, 2));
        Some(Self { is_near, ..halved.filter(|halved| halved.fills_device).unwrap_or(whole) })
    }

    /// For `residents` panels at once on each processor.
    fn cut<T: Scalar>(matrix: &Csr<T, u32>, tuning: Tuning, residents: usize) -> Self {
        // `PANEL_THREADS` in the kernel is the same.
        let threads = (if size_of::<T>() <= 8 { 1024 } else { 512 }) / residents;
        let capacity = (tuning.sum_bytes / residents / size_of::<T>()).min(PADDING.into());
        let round =
            if tuning.interleave { (threads * SHARE).min(capacity / 2 / GROUP * GROUP).max(GROUP) } else { GROUP };
        let (at_once, work) = (tuning.processors * residents, matrix.nonzeros() + matrix.rows());
        // Slots that rows can take as they need them, so that the last entries fit in one round.
        let spare = (round / 2).min(capacity / 8);
        let (mut waves, mut tries) = (1, 0);
        loop {
            let count = waves * at_once;
            let row_slots = row_slots(matrix, round, matrix.nonzeros().div_ceil(count * round), tuning.interleave);
            let (panels, is_even) = cut_rows(matrix, &row_slots, work.div_ceil(count), capacity - spare);
            tries += 1;
            let heaviest = panels.iter().map(|rows| matrix.span(rows.clone()).len()).max().unwrap_or(0);
            let fills_device = !tuning.interleave || (heaviest * at_once <= 2 * work && work >= at_once * round);
            let plan = Self { panels, row_slots, capacity, round, is_near: false, fills_device };
            if is_even || tries == 4 {
                return plan;
            }
            waves = (waves + 1).max((plan.slots() * 51 / 50).div_ceil((capacity - spare) * at_once));
        }
    }
}

/// Enough for each row to keep up with the `rounds` of its panel, so that few entries have to wait for a later one.
fn row_slots<T: Scalar>(matrix: &Csr<T, u32>, round: usize, rounds: usize, keeps_runs: bool) -> Vec<u16> {
    const SLACK: f32 = 1.5;
    let rounds_a_column = matrix.nonzeros() as f32 / matrix.width as f32 / round as f32;
    let of_row = |row: usize| {
        let columns @ ([first, .., last] | [first @ last]) = matrix.row(row).0 else { return 0 };
        let crossed = (1.0 + (last - first) as f32 * rounds_a_column).min(rounds as f32);
        // Adjacent columns share a read of x only if they are in one round.
        let runs = 1 + columns.windows(2).filter(|pair| pair[1] - pair[0] > 1).count();
        let run = if keeps_runs { (columns.len() + runs / 2) / runs } else { 1 };
        ((columns.len() as f32 * SLACK / crossed).ceil() as usize).max(run).min(columns.len()).min(round) as u16
    };
    (0..matrix.rows()).into_par_iter().with_min_len(ROWS_A_TASK).map(of_row).collect()
}

/// Panels of `work` rows and entries each, and whether none had to end early for lack of slots.
fn cut_rows<T>(matrix: &Csr<T, u32>, row_slots: &[u16], work: usize, capacity: usize) -> (Vec<Range<usize>>, bool) {
    let (mut panels, mut is_even) = (Vec::new(), true);
    let (mut first, mut slots, mut goal) = (0, 0, work);
    for (row, &wanted) in row_slots.iter().enumerate() {
        let (done, is_full) = (matrix.starts[row] + row, slots + usize::from(wanted) > capacity);
        if done >= goal || is_full {
            is_even &= done >= goal;
            panels.push(first..row);
            (first, slots, goal) = (row, 0, (done / work + 1) * work);
        }
        slots += usize::from(wanted);
    }
    panels.push(first..matrix.rows());
    (panels, is_even)
}
