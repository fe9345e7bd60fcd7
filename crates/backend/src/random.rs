//! A counter-based generator: any rank or device can compute any element. `kernels/prelude.cu` has its GPU twin.

use bytemuck::{Pod, Zeroable};

use crate::Scalar;

/// An endless table of random numbers (SplitMix64), addressed by index.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(transparent)]
pub struct Random(u64);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(0).fork(seed)
    }

    /// An unrelated table for each `label`.
    #[inline(always)]
    pub fn fork(self, label: u64) -> Self {
        Self(self.bits(!label))
    }

    #[inline(always)]
    pub fn bits(self, index: u64) -> u64 {
        let z = self.0.wrapping_add(index.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        z ^ (z >> 31)
    }

    /// Uniform on the open interval (0, 1).
    #[inline(always)]
    pub fn unit(self, index: u64) -> f64 {
        f64::from_bits(1f64.to_bits() | self.bits(index) >> 12 | 1) - 1.0
    }

    /// Uniform on `0..count`.
    #[inline(always)]
    pub fn below(self, index: u64, count: u64) -> u64 {
        ((u128::from(self.bits(index)) * u128::from(count)) >> 64) as u64
    }

    pub fn shuffled<T>(self, items: impl IntoIterator<Item = T>) -> Vec<T> {
        let mut keyed: Vec<_> = (0..).map(|index| self.bits(index)).zip(items).collect();
        keyed.sort_by_key(|(key, _)| *key);
        keyed.into_iter().map(|(_, item)| item).collect()
    }

    /// Scalars whose parts are uniform between `low` and `high`.
    pub fn uniform(self, low: f64, high: f64) -> Uniform {
        Uniform { random: self, offset: low / (high - low), width: high - low }
    }
}

/// A table of random scalars. Kernels take it as an argument, and get the same bits as the host.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Uniform {
    random: Random,
    offset: f64,
    width: f64,
}

impl Uniform {
    #[inline(always)]
    pub fn at<T: Scalar>(self, index: u64) -> T {
        // Adding before multiplying leaves a GPU compiler nothing to fuse, so it rounds as the host does.
        let part = |index| (self.random.unit(index) + self.offset) * self.width;
        if T::TYPE.is_complex() {
            T::from_parts(part(2 * index), part(2 * index + 1))
        } else {
            T::from_real(part(index))
        }
    }

    /// Writes the elements from `first` on, in parallel.
    pub fn fill<T: Scalar>(self, first: u64, values: &mut [T]) {
        crate::cpu::fill_with(values, move |i| self.at(first + i as u64));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_cover_their_range_evenly() {
        let mut values = vec![0f32; 90_000];
        Random::new(1).uniform(1.0, 10.0).fill(1 << 40, &mut values);
        assert!(values.iter().all(|value| (1.0..=10.0).contains(value)));
        for bucket in 1..10 {
            let count = values.iter().filter(|value| **value as u32 == bucket).count();
            assert!(count.abs_diff(10_000) < 400, "{count} in bucket {bucket}");
        }
    }

    #[test]
    fn seeds_and_forks_share_no_values() {
        let tables = [Random::new(0), Random::new(1), Random::new(0).fork(0), Random::new(0).fork(1)];
        let values: std::collections::HashSet<_> = tables.iter().flat_map(|t| (0..1000).map(|i| t.bits(i))).collect();
        assert_eq!(values.len(), 4000);
    }
}
