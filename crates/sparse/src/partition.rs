//! Which rank owns which rows.

use std::ops::Range;

use shakedown_comm::even_share;

/// Consecutive ranges of indices, one for each rank. Some may be empty.
#[derive(Clone, Debug)]
pub struct Partition(Vec<usize>);

impl Partition {
    pub fn even(total: usize, ranks: usize) -> Self {
        Self((0..ranks).map(|rank| even_share(total, rank, ranks).start).chain([total]).collect())
    }

    pub fn of(&self, rank: usize) -> Range<usize> {
        self.0[rank]..self.0[rank + 1]
    }

    pub fn owner(&self, index: usize) -> usize {
        self.0.partition_point(|&start| start <= index) - 1
    }
}
