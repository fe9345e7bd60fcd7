//! Choosing a format from a sample of the structure, so that the same matrix always gets the same one.
//!
//! A product is bound either by the bytes that it streams, or by its scattered reads of x. Costs are in bytes.

use std::ops::Range;

use itertools::Itertools;
use shakedown_backend::{Random, Scalar};

use super::{Format, Role, TEAM, Tuning, diagonals, lanes, panels, slices};
use crate::Csr;

/// What it costs a GPU to fetch one 32-byte sector of x on its own.
const SECTOR_COST: f64 = 26.0;
/// What the sums through shared memory add to the bytes of these formats.
const ROWS_OVERHEAD: f64 = 1.2;
const PANELS_OVERHEAD: f64 = 1.1;
/// A stray entry also costs a sector of x, and a sector of y both ways.
const STRAY_COST: f64 = 64.0;
const SAMPLES: usize = 128;

pub(super) enum Plan {
    Diagonals(diagonals::Plan),
    Slices,
    Panels(panels::Plan),
    Rows,
}

/// Runs of `height` rows that cover the matrix, or a scattering of them if it is large.
pub(super) fn sample(rows: usize, height: usize, count: usize) -> impl Iterator<Item = Range<usize>> {
    let runs = rows.div_ceil(height);
    let (count, random) = (count.min(runs), Random::new(0));
    (0..count).map(move |i| {
        // A fixed stride could keep landing on the same side of a grid.
        let stratum = i * runs / count..(i + 1) * runs / count;
        let first = (stratum.start + random.below(i as u64, stratum.len() as u64) as usize) * height;
        first..rows.min(first + height)
    })
}

/// The sectors of x for each entry, where neighbouring rows share what they can.
fn scatter<T: Scalar>(matrix: &Csr<T, u32>) -> f64 {
    const MOST_ENTRIES: usize = 4096;
    let (mut sectors, mut entries) = (0, 0);
    for rows in sample(matrix.rows(), TEAM, SAMPLES) {
        let columns = &matrix.columns[matrix.span(rows)];
        let columns = &columns[..columns.len().min(MOST_ENTRIES)];
        sectors +=
            columns.iter().map(|&column| column as usize * size_of::<T>() / 32).sorted_unstable().dedup().count();
        entries += columns.len();
    }
    sectors as f64 / entries.max(1) as f64
}

pub(super) fn plan<T: Scalar>(matrix: &Csr<T, u32>, tuning: Tuning, role: Role, wanted: Option<Format>) -> Plan {
    let (rows, entries, value) = (matrix.rows() as f64, matrix.nonzeros() as f64, size_of::<T>() as f64);
    if matrix.nonzeros() == 0 {
        return Plan::Rows;
    }
    let (on_gpu, is_free) = (tuning.interleave, wanted.is_none());
    let gathering = entries * scatter(matrix) * SECTOR_COST;
    let diagonal_plan = diagonals::Plan::new(matrix);
    let cost = |format| match format {
        Format::Diagonals => diagonal_plan.as_ref().and_then(|plan| {
            // Strays take a launch of their own, and a GPU thread takes a row's diagonals in turn.
            let is_small = on_gpu && matrix.rows() < tuning.processors * diagonals::strip_rows::<T>();
            let pays = !is_small || (plan.strays == 0.0 && plan.offsets.len() <= 12);
            (pays || !is_free)
                .then_some(rows * plan.offsets.len() as f64 * value + entries * plan.strays * (value + STRAY_COST))
        }),
        Format::Slices => {
            // Each GPU thread has whole rows, so there must be many.
            let fills_device = !on_gpu || matrix.rows() >= tuning.processors * 256 * lanes::<T>();
            let padding = (fills_device || !is_free).then(|| slices::padding(matrix)).flatten()?;
            Some((entries * padding * (value + 2.0)).max(gathering))
        }
        Format::Panels => Some(entries * (value + 4.0) * PANELS_OVERHEAD),
        Format::Rows => Some((entries * (value + 4.0) * ROWS_OVERHEAD).max(gathering)),
    };
    let candidates = Format::ALL.into_iter().filter(|&format| wanted.is_none_or(|wanted| wanted == format));
    let cheapest_first =
        candidates.filter_map(|format| Some((cost(format)?, format))).sorted_by(|a, b| a.0.total_cmp(&b.0));
    // These last checks read the whole matrix, so only a winner goes through them.
    let confirm = |(cost, format): (f64, _)| match format {
        Format::Diagonals => {
            diagonal_plan.clone().filter(|plan| role == Role::Sets || plan.covers(matrix)).map(Plan::Diagonals)
        }
        Format::Slices => slices::suits(matrix, tuning, is_free).then_some(Plan::Slices),
        Format::Panels => {
            let (saves_reads, is_large) = (gathering > 1.3 * cost, matrix.nonzeros() >= tuning.processors << 16);
            // Narrow bands need a slot for nearly every entry.
            let pays =
                |plan: &panels::Plan| plan.fills_device && (saves_reads || 4 * plan.slots() <= matrix.nonzeros());
            let plan = (saves_reads || is_large || !is_free).then(|| panels::Plan::new(matrix, tuning)).flatten();
            plan.filter(|plan| !is_free || pays(plan)).map(Plan::Panels)
        }
        Format::Rows => Some(Plan::Rows),
    };
    cheapest_first.into_iter().find_map(confirm).unwrap_or_else(|| plan(matrix, tuning, role, None))
}
