//! Row panels sorted by column, for matrices whose neighbouring rows share few columns.
//!
//! Row by row, each entry of such a matrix costs a memory transaction for x. Sorted by column, a tall panel reads x
//! almost in order, and the scattering moves to the row sums, which fit in a GPU's shared memory or a core's cache.
//!
//! A panel's entries are dealt into rounds, in which no two add to the same slot. A long row has several slots, which
//! are added up at the end. A round is made of groups, one for each team of threads, and only the last is short.

mod plan;
mod rounds;

use bytemuck::{Pod, Zeroable};
use itertools::Itertools;
pub(super) use plan::Plan;
use rayon::prelude::*;
use rounds::Dealt;
use shakedown_backend::{Backend, Buffer, Result, Scalar};

use super::{TEAM, lanes};
use crate::Csr;
use crate::csr::{joined, running_totals};

/// The entries that a thread takes of a group. `kernels/products.cu` has the same.
pub(super) const SHARE: usize = 4;
/// The slots that a kernel adds up beforehand, for long rows. It has the same.
const CHUNK: usize = 16;
pub(super) const GROUP: usize = SHARE * TEAM;

/// A group is SHARE runs of TEAM entries, each run with a base column. A thread has one entry of every run, side by side.
pub(super) const fn index_place(run: usize, member: usize) -> usize {
    member * SHARE + run
}

/// Values are side by side only as far as one load goes.
pub(super) const fn value_place<T>(run: usize, member: usize) -> usize {
    (run / lanes::<T>() * TEAM + member) * lanes::<T>() + run % lanes::<T>()
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Panel {
    pub first_row: u32,
    pub rows: u32,
    pub slots: u32,
    pub has_long_rows: u32,
    pub first_group: u32,
    pub end_group: u32,
}

/// Columns from their run's base.
#[derive(Clone)]
pub(super) enum Offsets {
    Near(Buffer<u8>),
    Far(Buffer<u16>),
}

#[derive(Clone)]
pub(super) struct Panels<T> {
    pub threads: usize,
    /// The room that a block needs for its sums.
    pub most_sums: usize,
    pub panels: Buffer<Panel>,
    pub bases: Buffer<u32>,
    pub offsets: Offsets,
    pub slots: Buffer<u16>,
    pub values: Buffer<T>,
    /// Where each row's slots end, within its panel.
    pub slot_ends: Buffer<u16>,
}

impl<T: Scalar> Panels<T> {
    pub fn new(backend: &impl Backend, matrix: &Csr<T, u32>, plan: Plan) -> Result<Self> {
        if plan.is_near {
            Self::with::<u8>(backend, matrix, plan, Offsets::Near)
        } else {
            Self::with::<u16>(backend, matrix, plan, Offsets::Far)
        }
    }

    fn with<O: rounds::Offset>(
        backend: &impl Backend,
        matrix: &Csr<T, u32>,
        plan: Plan,
        wrap: fn(Buffer<O>) -> Offsets,
    ) -> Result<Self> {
        let dealt: Vec<Dealt<T, O>> =
            plan.panels.par_iter().with_max_len(1).map(|rows| rounds::deal(matrix, rows.clone(), &plan)).collect();
        let first_groups = running_totals(dealt.iter().map(|panel| panel.slots.len() / GROUP));
        let describe = |number: usize| {
            let (rows, panel) = (&plan.panels[number], &dealt[number]);
            let mut row_slots =
                [0].iter().chain(&panel.slot_ends).tuple_windows().map(|(start, end)| usize::from(end - start));
            Panel {
                first_row: rows.start as u32,
                rows: rows.len() as u32,
                slots: panel.slot_ends.last().copied().unwrap_or(0).into(),
                has_long_rows: row_slots.any(|slots| slots > 4 * CHUNK).into(),
                first_group: first_groups[number] as u32,
                end_group: first_groups[number + 1] as u32,
            }
        };
        let panels = (0..dealt.len()).map(describe).collect_vec();
        fn upload<P, V: Pod + Send + Sync>(
            backend: &impl Backend,
            panels: &[P],
            part: fn(&P) -> &[V],
        ) -> Result<Buffer<V>> {
            backend.upload(joined(&panels.iter().map(part).collect_vec())?)
        }
        Ok(Self {
            threads: plan.round / SHARE,
            most_sums: panels
                .iter()
                .map(|panel| (panel.slots + panel.has_long_rows * panel.slots / CHUNK as u32) as usize)
                .max()
                .unwrap_or(0),
            panels: backend.upload(panels)?,
            bases: upload(backend, &dealt, |panel| &panel.bases)?,
            offsets: wrap(upload(backend, &dealt, |panel| &panel.offsets)?),
            slots: upload(backend, &dealt, |panel| &panel.slots)?,
            values: upload(backend, &dealt, |panel| &panel.values)?,
            slot_ends: upload(backend, &dealt, |panel| &panel.slot_ends)?,
        })
    }

    pub fn bytes(&self) -> usize {
        let offsets = match &self.offsets {
            Offsets::Near(offsets) => offsets.bytes(),
            Offsets::Far(offsets) => offsets.bytes(),
        };
        offsets + self.bases.bytes() + self.slots.bytes() + self.values.bytes() + self.slot_ends.bytes()
    }
}
