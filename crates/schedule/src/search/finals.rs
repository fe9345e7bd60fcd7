//! Measuring the leaders afresh, since the fastest of many samples is partly luck.

use itertools::Itertools;
use shakedown_backend::{Result, Stream};
use shakedown_report::Timing;

use super::{FINALISTS, Search};

/// With this many samples, the median is between the 10th lowest and the 10th highest 97 times in 100.
const ROUNDS: usize = 31;
const OUTSIDE: usize = 9;
const SAMPLE_SECONDS: f64 = 4e-3;

#[derive(Clone)]
pub struct Finalist {
    pub trial: usize,
    pub timing: Timing,
    /// A 95% confidence interval for the median, unless an interruption left too few samples.
    pub interval: Option<[f64; 2]>,
}

impl Finalist {
    pub fn is_told_apart_from(&self, other: &Self) -> bool {
        self.interval.zip(other.interval).is_some_and(|(own, other)| own[1] < other[0] || other[1] < own[0])
    }
}

impl<S: Stream> Search<'_, S> {
    /// The first few of what [`Self::run`] returns.
    pub fn leaders<'f>(&self, field: &'f [usize]) -> &'f [usize] {
        &field[..field.len().min(FINALISTS)]
    }

    /// Samples the trials in turn, many times over. Returns each once, from fastest to slowest, with wrong ones last.
    pub fn finals(&mut self, trials: impl IntoIterator<Item = usize>) -> Result<Vec<Finalist>> {
        let mut entrants = trials.into_iter().unique().map(|trial| (trial, Vec::new())).collect_vec();
        // After an interruption there may be only a second left.
        for round in 0..ROUNDS {
            for (trial, samples) in entrants.iter_mut().filter(|_| round == 0 || !self.is_interrupted).collect_vec() {
                samples.push(self.time(*trial, SAMPLE_SECONDS, |laps| laps.iter().sum::<f64>() / laps.len() as f64)?.0);
            }
        }
        let finalist = |(trial, samples): (usize, Vec<f64>)| {
            let timing = self.comm.timing(&samples)?;
            let sorted = timing.sample_seconds.iter().copied().sorted_by(f64::total_cmp).collect_vec();
            let interval = (sorted.len() == ROUNDS).then(|| [sorted[OUTSIDE], sorted[ROUNDS - 1 - OUTSIDE]]);
            Ok(Finalist { trial, interval, timing })
        };
        let mut finalists = entrants.into_iter().map(finalist).collect::<Result<Vec<_>>>()?;
        let is_wrong = |finalist: &Finalist| self.trials[finalist.trial].verdict.fault.is_some();
        // One fresh sample is no reason to overturn the search's own order.
        let seconds = |it: &Finalist| it.interval.map_or(self.trials[it.trial].seconds(), |_| it.timing.seconds);
        finalists.sort_by(|a, b| is_wrong(a).cmp(&is_wrong(b)).then(seconds(a).total_cmp(&seconds(b))));
        Ok(finalists)
    }
}
