//! Timing work that all ranks do together. Every decision is taken on the slowest rank's time, so ranks stay in step.

use std::time::Instant;

use shakedown_backend::Result;
use shakedown_report::{Timing, median};

use crate::Comm;

impl Comm {
    /// This rank's seconds for `work`, which all ranks start together.
    pub fn time(&self, work: impl FnOnce() -> Result<()>) -> Result<f64> {
        self.barrier()?;
        let start = Instant::now();
        self.counted_as_timed(work).map(|()| start.elapsed().as_secs_f64())
    }

    pub fn slowest(&self, seconds: f64) -> Result<f64> {
        self.all_reduce(seconds, f64::max)
    }

    /// Combines each rank's samples. Only the lead gets `rank_seconds`.
    pub fn timing(&self, samples: &[f64]) -> Result<Timing> {
        let slower = |left: Vec<f64>, right: Vec<f64>| left.into_iter().zip(right).map(|(a, b)| a.max(b)).collect();
        Ok(Timing::new(self.all_reduce(samples.to_vec(), slower)?, self.gather(median(samples))?.unwrap_or_default()))
    }

    /// The time of one operation of each rival. A sample queues a batch of them, and calls `sync` once. The rivals'
    /// samples alternate, so that drift affects all alike.
    pub fn time_batches(
        &self,
        rivals: &[&dyn Fn() -> Result<()>],
        sync: impl Fn() -> Result<()>,
    ) -> Result<Vec<Timing>> {
        let batch = |rival: &dyn Fn() -> Result<()>, count: usize| {
            self.time(|| (0..count).try_for_each(|_| rival()).and_then(|()| sync()))
        };
        const SAMPLE_SECONDS: f64 = 0.01;
        const SECONDS_FOR_EACH_RIVAL: f64 = 0.5;
        let (mut counts, mut longest) = (Vec::new(), 0f64);
        for rival in rivals {
            batch(rival, 1)?;
            let mut count = 1;
            let seconds = loop {
                let seconds = self.slowest(batch(rival, count)?)?;
                if seconds >= SAMPLE_SECONDS || count >= 1 << 16 {
                    break seconds;
                }
                count = ((1.2 * SAMPLE_SECONDS / seconds).min(16.0) * count as f64).ceil() as usize;
            };
            counts.push(count);
            longest = longest.max(seconds);
        }
        let mut samples = vec![Vec::new(); rivals.len()];
        for _ in 0..((SECONDS_FOR_EACH_RIVAL / longest) as usize).clamp(3, 9) {
            for ((rival, &count), samples) in rivals.iter().zip(&counts).zip(&mut samples) {
                samples.push(batch(rival, count)? / count as f64);
            }
        }
        samples.iter().map(|samples| self.timing(samples)).collect()
    }

    /// The time of `run`, which uses up its input, so that `reset` comes before each run. The first run is a warm-up,
    /// unless it is so long that warming up cannot matter.
    pub fn time_runs(
        &self,
        mut reset: impl FnMut() -> Result<()>,
        mut run: impl FnMut() -> Result<()>,
    ) -> Result<Timing> {
        const LONG_RUN_SECONDS: f64 = 10.0;
        const SAMPLING_SECONDS: f64 = 1.0;
        let mut sample = || reset().and_then(|()| self.time(&mut run));
        let first = sample()?;
        if self.slowest(first)? > LONG_RUN_SECONDS {
            return self.timing(&[first]);
        }
        let mut samples = Vec::new();
        while samples.len() < 5 && self.slowest(samples.iter().sum())? < SAMPLING_SECONDS {
            samples.push(sample()?);
        }
        self.timing(&samples)
    }
}
