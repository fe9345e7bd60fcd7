//! Timing every schedule of a space.

use shakedown_backend::{Result, Stream};
use shakedown_comm::Comm;
use shakedown_report::{Progress, Timing};

use crate::{Executor, Schedule};

pub struct Ranked {
    /// Its position in the space.
    pub index: usize,
    pub timing: Timing,
}

impl Ranked {
    /// How often each schedule is sampled.
    pub const ROUNDS: usize = 3;
}

/// Called by every rank. Returns the schedules from fastest to slowest, and advances `progress` for each sample.
///
/// Each round samples every schedule once, so that a slow moment of the machine spoils at most one sample of any.
pub fn rank_by_time<S: Stream>(
    comm: &Comm,
    executor: &Executor<S>,
    space: &[Schedule],
    progress: &Progress,
) -> Result<Vec<Ranked>> {
    const SAMPLE_SECONDS: f64 = 1e-3;
    let Some(first) = space.first() else { return Ok(Vec::new()) };
    let typical = comm.time_runs(|| Ok(()), || executor.run(first))?.seconds;
    let iterations = ((SAMPLE_SECONDS / typical) as usize).clamp(1, 100);
    let mut samples = vec![Vec::new(); space.len()];
    for _ in 0..Ranked::ROUNDS {
        for (schedule, samples) in space.iter().zip(&mut samples) {
            samples.push(comm.time(|| (0..iterations).try_for_each(|_| executor.run(schedule)))? / iterations as f64);
            progress.advance();
        }
    }
    let ranked = samples.iter().enumerate().map(|(index, samples)| Ok(Ranked { index, timing: comm.timing(samples)? }));
    let mut ranked = ranked.collect::<Result<Vec<_>>>()?;
    ranked.sort_by(|a, b| a.timing.seconds.total_cmp(&b.timing.seconds));
    Ok(ranked)
}
