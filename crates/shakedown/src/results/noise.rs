//! A case's time, and how far the same case may stray from it by chance.

use itertools::Itertools;
use shakedown_report::median;

use super::{Stored, items, positive};

#[derive(Clone, Copy)]
pub struct Estimate {
    pub seconds: f64,
    /// The slowest time over the fastest, less 1.
    pub spread: f64,
}

impl Estimate {
    /// Launches differ by more than the samples of one do, so the spread is over the samples of all.
    pub fn of<'a>(repeats: impl Iterator<Item = &'a Stored>) -> Option<Self> {
        let (mut medians, mut times) = (Vec::new(), Vec::new());
        for (record, seconds) in repeats.filter_map(|record| Some((record, positive(&record["seconds"])?))) {
            medians.push(seconds);
            times.extend(items(&record["sample_seconds"]).iter().filter_map(positive).pad_using(1, |_| seconds));
        }
        let seconds = median(&medians);
        // One interruption in five must not hide a change, nor one lucky sample in ten.
        times.sort_by(f64::total_cmp);
        let kept = &times[times.len() / 10..times.len() - times.len() / 5];
        let (fastest, slowest) = (kept.first()?, kept.last()?);
        Some(Self { seconds, spread: slowest / fastest - 1.0 })
    }

    /// The change between two estimates that chance explains.
    pub fn noise(self, other: Self) -> f64 {
        self.spread + other.spread
    }
}
