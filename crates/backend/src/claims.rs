//! Run-time borrow checking of host memory.
//!
//! Buffers are shared between streams, and nothing orders two streams implicitly. Host code therefore claims the
//! bytes that it touches, and a missing wait becomes a panic rather than a data race.

use parking_lot::Mutex;

/// `count` runs of `run` bytes, `stride` bytes apart.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Region {
    pub start: usize,
    pub run: usize,
    pub stride: usize,
    pub count: usize,
}

impl Region {
    pub fn contiguous(start: usize, bytes: usize) -> Self {
        Self { start, run: bytes, stride: bytes, count: 1 }
    }

    fn overlaps(self, other: Self) -> bool {
        let (few, many) = if self.count <= other.count { (self, other) } else { (other, self) };
        few.run > 0 && many.run > 0 && (0..few.count).any(|i| many.touches(few.start + i * few.stride, few.run))
    }

    fn touches(self, start: usize, bytes: usize) -> bool {
        let first_ending_later = (start + 1).saturating_sub(self.start + self.run).div_ceil(self.stride);
        first_ending_later < self.count && self.start + first_ending_later * self.stride < start + bytes
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Claim {
    pub region: Region,
    pub exclusive: bool,
}

/// The claims now held on one allocation.
#[derive(Default)]
pub(crate) struct Claims(Mutex<Vec<Claim>>);

impl Claims {
    pub fn take(&self, claim: Claim) {
        let mut held = self.0.lock();
        let clash =
            held.iter().any(|other| (claim.exclusive || other.exclusive) && other.region.overlaps(claim.region));
        assert!(!clash, "a buffer is written while other work uses it: a wait is missing");
        held.push(claim);
    }

    pub fn release(&self, claim: Claim) {
        let mut held = self.0.lock();
        if let Some(position) = held.iter().position(|other| *other == claim) {
            held.swap_remove(position);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn region() -> impl Strategy<Value = Region> {
        (0..40usize, 0..6usize, 0..6usize, 0..5usize).prop_map(|(start, run, gap, count)| Region {
            start,
            run,
            stride: run + gap,
            count,
        })
    }

    proptest! {
        #![proptest_config(shakedown_testing::seeded(5000))]

        #[test]
        fn overlap_means_a_common_byte(a in region(), b in region()) {
            let bytes = |r: Region| (0..r.count).flat_map(move |i| (0..r.run).map(move |j| r.start + i * r.stride + j));
            prop_assert_eq!(a.overlaps(b), bytes(a).any(|byte| bytes(b).any(|other| other == byte)));
        }
    }
}
