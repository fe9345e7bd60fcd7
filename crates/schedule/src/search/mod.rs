//! Searching a space on all ranks together. Every decision is taken on values that all ranks share.

mod finals;
mod mcts;

use std::cmp::Ordering;
use std::collections::HashMap;
use std::time::{Duration, Instant};

pub use finals::Finalist;
use indexmap::IndexMap;
use itertools::Itertools;
pub use mcts::{Policy, Tree, explore};
use serde::{Deserialize, Serialize};
use shakedown_backend::{Error, Random, Result, Stream};
use shakedown_comm::Comm;
use shakedown_report::{lower_median, median};

use crate::{Executor, Schedule, Space};

/// A first sample is about this long.
const SAMPLE_SECONDS: f64 = 5e-4;
const FINALISTS: usize = 8;
const MOST_SLOW: usize = 81;
const MOST_FOR_BRUTE: usize = 200_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Strategy {
    /// Every schedule, raced.
    Brute,
    Mcts(Policy),
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The most schedules that a tree search tries.
    pub schedules: usize,
    /// The samples that each gets before any is dropped.
    pub samples: usize,
    /// After this, no more are tried.
    pub budget: Duration,
}

/// How a schedule's result compares with the right one.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Verdict {
    pub error: f64,
    pub fault: Option<String>,
}

/// One measurement, as it is logged.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sample {
    pub schedule: String,
    pub seconds: f64,
    pub verdict: Verdict,
}

/// The program's side of a search. Every rank calls each method.
pub trait Witness {
    /// Calls `run` on fresh inputs, and gives the verdict on all ranks' results.
    fn check(&self, run: &dyn Fn() -> Result<()>) -> Result<Verdict>;
    fn log(&self, _: &Sample) -> Result<()> {
        Ok(())
    }
    /// Whether this rank has been asked to stop.
    fn is_interrupted(&self) -> bool {
        false
    }
}

/// All that is known of one schedule.
pub struct Trial {
    pub schedule: Schedule,
    pub verdict: Verdict,
    /// The slowest rank's time in each sample.
    pub samples: Vec<f64>,
}

impl Trial {
    /// A wrong schedule counts as the slowest.
    pub fn seconds(&self) -> f64 {
        if self.verdict.fault.is_none() { lower_median(&self.samples) } else { f64::MAX }
    }
}

pub struct Search<'a, S> {
    comm: &'a Comm,
    executor: &'a Executor<'a, S>,
    witness: &'a dyn Witness,
    /// By description, in the order that they were first tried.
    pub trials: IndexMap<String, Trial>,
    logged: HashMap<String, Vec<Sample>>,
    /// As the slowest rank has counted it.
    spent: Duration,
    start: Instant,
    pub is_interrupted: bool,
}

impl<'a, S: Stream> Search<'a, S> {
    /// The `earlier` samples, which are the same on every rank, are used in place of new ones as far as they go.
    pub fn new(comm: &'a Comm, executor: &'a Executor<'a, S>, witness: &'a dyn Witness, earlier: Vec<Sample>) -> Self {
        let logged = earlier.into_iter().into_group_map_by(|sample| sample.schedule.clone());
        Self {
            comm,
            executor,
            witness,
            trials: IndexMap::new(),
            logged,
            spent: Duration::ZERO,
            start: Instant::now(),
            is_interrupted: false,
        }
    }

    /// Returns the trials of the space that it has measured, with the few that lead first and the slowest last.
    pub fn run(&mut self, space: &Space<S>, strategy: Strategy, limits: Limits, random: Random) -> Result<Vec<usize>> {
        let (mut field, deadline) = (Vec::new(), self.spent.saturating_add(limits.budget));
        let may_go_on =
            |this: &Self, field: &[usize]| field.is_empty() || (!this.is_interrupted && this.spent < deadline);
        match strategy {
            Strategy::Brute => {
                let too_many = || {
                    Error::input(format!(
                        "the space is past the limit of {MOST_FOR_BRUTE} schedules for brute: use a tree search"
                    ))
                };
                let all = space.list(MOST_FOR_BRUTE).ok_or_else(|| self.comm.common_error(too_many()))?;
                // In a random order, so that a slow spell of the machine does not fall on one family of schedules.
                for schedule in random.shuffled(all) {
                    if may_go_on(self, &field) {
                        field.push(self.enter(schedule)?);
                    }
                }
                for samples in 2..=limits.samples {
                    field.iter().try_for_each(|&trial| {
                        if may_go_on(self, &field) { self.sample_up_to(trial, samples, SAMPLE_SECONDS) } else { Ok(()) }
                    })?;
                }
            }
            Strategy::Mcts(policy) => explore(space, policy, random, |path| {
                if !may_go_on(self, &field) || field.len() >= limits.schedules {
                    return Ok(None);
                }
                let trial = self.enter(space.schedule(path))?;
                field.push(trial);
                self.sample_up_to(trial, limits.samples, SAMPLE_SECONDS)?;
                // Only these samples, so that a resumed search takes the same path.
                let Trial { samples, verdict, .. } = &self.trials[trial];
                let least = samples.iter().take(limits.samples).copied().fold(f64::MAX, f64::min);
                Ok(Some(if verdict.fault.is_some() { f64::MAX } else { least }))
            })?,
        }
        self.sort(field, limits.samples)
    }

    /// Sorts the field, with both ends raced, since a schedule may also be last by bad luck alone.
    fn sort(&mut self, mut field: Vec<usize>, samples: usize) -> Result<Vec<usize>> {
        self.race(&mut field, samples, FINALISTS, |a, b| a.total_cmp(&b))?;
        let first_slow = FINALISTS.max(field.len().saturating_sub(MOST_SLOW)).min(field.len());
        self.race(&mut field[first_slow..], samples, 1, |a, b| b.total_cmp(&a))?;
        field[first_slow..].reverse();
        Ok(field)
    }

    /// Until `left` are left, each round keeps the third that come first, and gives those two more and longer samples.
    fn race(
        &mut self,
        field: &mut [usize],
        mut samples: usize,
        left: usize,
        order: fn(f64, f64) -> Ordering,
    ) -> Result<()> {
        let (mut running, mut seconds) = (field.len(), SAMPLE_SECONDS);
        loop {
            field[..running].sort_by(|&a, &b| order(self.trials[a].seconds(), self.trials[b].seconds()));
            if running <= left || self.is_interrupted {
                return Ok(());
            }
            running = (running / 3).max(left);
            for (more, &trial) in (1..=2).cartesian_product(&field[..running]) {
                self.sample_up_to(trial, samples + more, seconds)?;
            }
            (samples, seconds) = (samples + 2, (2.0 * seconds).min(8.0 * SAMPLE_SECONDS));
        }
    }

    /// Proves, checks and samples a schedule, if that has not been done. Returns the number of its trial.
    pub fn enter(&mut self, schedule: Schedule) -> Result<usize> {
        let text = schedule.describe(self.executor.graph);
        if let Some(known) = self.trials.get_index_of(&text) {
            return Ok(known);
        }
        let unsafe_to_run =
            |why| self.comm.common_error(Error::runtime(format!("the graph lacks a dependency: in {text}, {why}")));
        schedule.prove(self.executor.graph).map_err(unsafe_to_run)?;
        let logged = self.logged.remove(&text).unwrap_or_default();
        let verdict = match logged.first() {
            Some(sample) => sample.verdict.clone(),
            None => self.witness.check(&self.executor.prepare(&schedule)?)?,
        };
        let trial = Trial { schedule, verdict, samples: logged.iter().map(|sample| sample.seconds).collect() };
        let (number, _) = self.trials.insert_full(text, trial);
        self.sample_up_to(number, 1, SAMPLE_SECONDS).map(|()| number)
    }

    fn sample_up_to(&mut self, number: usize, samples: usize, seconds: f64) -> Result<()> {
        while self.trials[number].samples.len() < samples.min(if self.is_interrupted { 1 } else { usize::MAX }) {
            // One stall of the host would swamp the mean of so short a sample.
            let (_, slowest) = self.time(number, seconds, median)?;
            let (text, trial) = self.trials.get_index_mut(number).expect("it has been entered");
            trial.samples.push(slowest);
            self.witness.log(&Sample { schedule: text.clone(), seconds: slowest, verdict: trial.verdict.clone() })?;
        }
        Ok(())
    }

    /// The time of one iteration, on this rank and on the slowest, from a batch that takes about `seconds`.
    fn time(&mut self, number: usize, seconds: f64, typical: fn(&[f64]) -> f64) -> Result<(f64, f64)> {
        let (comm, run) = (self.comm, self.executor.prepare(&self.trials[number].schedule)?);
        run()?;
        let iterations = ((seconds / comm.slowest(comm.time(&run)?)?) as usize).clamp(1, 1000);
        comm.barrier()?;
        let mut last = Instant::now();
        let lap = |_| run().map(|()| Instant::now()).map(|now| (now - std::mem::replace(&mut last, now)).as_secs_f64());
        let own = typical(&(0..iterations).map(lap).collect::<Result<Vec<_>>>()?);
        drop(run);
        let news = (own, self.start.elapsed(), self.witness.is_interrupted());
        let (slowest, spent, is_interrupted) =
            comm.all_reduce(news, |a, b| (a.0.max(b.0), a.1.max(b.1), a.2 || b.2))?;
        (self.spent, self.is_interrupted) = (spent, is_interrupted);
        Ok((own, slowest))
    }
}
