//! Which rank owns which rows.

use std::ops::Range;

use itertools::Itertools;
use shakedown_backend::Result;
use shakedown_comm::{Comm, even_share};

/// Consecutive ranges of indices, one for each rank. Some may be empty.
#[derive(Clone, Debug)]
pub struct Partition(Vec<usize>);

impl Partition {
    pub fn even(total: usize, ranks: usize) -> Self {
        Self((0..ranks).map(|rank| even_share(total, rank, ranks).start).chain([total]).collect())
    }

    /// Called by every rank: gives each an equal share of the rows and entries together. `sample` has the rows of some
    /// entries that this rank knows of, in order, and each of those stands for `weight` entries.
    pub(crate) fn balanced(comm: &Comm, rows: usize, sample: &[usize], weight: f64) -> Result<Self> {
        let work_before = |cuts: &[usize]| {
            let mut entries =
                cuts.iter().map(|&cut| weight * sample.partition_point(|&row| row < cut) as f64).collect_vec();
            comm.sum(&mut entries)
                .map(|()| entries.iter().zip(cuts).map(|(entries, &cut)| entries + cut as f64).collect_vec())
        };
        let share = work_before(&[rows])?[0] / comm.size() as f64;
        // Every cut is bisected at once, so no rank sees another's entries.
        let mut bounds = vec![(0, rows); comm.size()];
        while bounds.iter().any(|(low, high)| low < high) {
            let middles = bounds.iter().map(|(low, high)| low.midpoint(*high)).collect_vec();
            for (rank, (work, middle)) in work_before(&middles)?.into_iter().zip(middles).enumerate() {
                let (low, high) = &mut bounds[rank];
                if work < rank as f64 * share { *low = (middle + 1).min(*high) } else { *high = middle }
            }
        }
        Ok(Self(bounds.into_iter().map(|(cut, _)| cut).chain([rows]).collect()))
    }

    /// How x goes with these rows: in the same way if the matrix is square, so that the diagonal is local.
    pub fn of_columns(&self, width: usize) -> Self {
        if self.0.last() == Some(&width) { self.clone() } else { Self::even(width, self.0.len() - 1) }
    }

    pub fn of(&self, rank: usize) -> Range<usize> {
        self.0[rank]..self.0[rank + 1]
    }

    pub fn owner(&self, index: usize) -> usize {
        self.0.partition_point(|&start| start <= index) - 1
    }
}
