//! `spmv-brute search`: finding the fastest schedule of the product.

pub mod flags;
pub mod log;
mod outcome;

use std::cell::Cell;
use std::path::Path;
use std::time::Duration;

use flags::{SearchFlags, Space as SpaceName, StrategyName, name_of};
use itertools::Itertools;
use log::{Log, Resume};
use outcome::Outcome;
use shakedown_backend::{Backend, Error, Result, Scalar, Stream};
use shakedown_launcher::Interruptions;
use shakedown_report::{Progress, Record};
use shakedown_schedule::{Breadth, Executor, Limits, Sample, Schedule, Search, Space, Strategy, Verdict, Witness};
use shakedown_sparse::formats::SparseKernels;
use shakedown_sparse::{Expected, VendorProducts};

use crate::graph::{Parts, Wanted, textbook};
use crate::links::Links;
use crate::problem::{NO_REFERENCE, Problem};
use crate::schedule_file;

struct Watcher<'a, B: Backend, T> {
    problem: &'a Problem<'a, B, T>,
    expected: Expected<'a, T>,
    log: Log,
    /// Whether the search has moved on to the schedules of `--ref y`.
    is_at_reference: Cell<bool>,
    progress: Progress,
    interruptions: Interruptions,
}

impl<B: VendorProducts<Stream: SparseKernels>, T: Scalar> Witness for Watcher<'_, B, T> {
    fn check(&self, run: &dyn Fn() -> Result<()>) -> Result<Verdict> {
        let findings = self.problem.check(&self.expected, run, self.problem.setup.deterministic)?;
        Ok(Verdict { error: findings.error, fault: findings.first_bad })
    }

    fn log(&self, sample: &Sample) -> Result<()> {
        self.progress.advance();
        self.log.write(sample, self.is_at_reference.get())
    }

    fn is_interrupted(&self) -> bool {
        self.interruptions.has_come()
    }
}

/// Called by every rank. Only the search of the `is_first` type must be in a log that is resumed.
pub fn search<B: VendorProducts<Stream: SparseKernels>, T: Scalar>(
    problem: &Problem<B, T>,
    links: &impl Links<B>,
    flags: &SearchFlags,
    trace: Option<&Path>,
    is_first: bool,
) -> Result<()> {
    let (job, comm, random) = (problem.job, problem.job.comm(), problem.random_x());
    let wanted =
        if flags.space == SpaceName::Full { Wanted::All } else { Wanted::First { vendor: job.flags().reference } };
    let (parts, expected) =
        (Parts::new(problem, links, wanted)?, problem.set_x(move |column| random.at(column as u64))?);
    let identity = problem.identity(&expected)?.with("space", name_of(flags.space)).with("streams", flags.streams);
    let resume = [Resume::No, if is_first { Resume::Yes } else { Resume::IfAny }][usize::from(flags.resume)];
    let (log, earlier) = Log::open(job, &flags.log(), flags.log.is_some(), identity, resume)?;
    if flags.resume {
        job.say(format!("resuming from {} samples in {}", earlier.len(), flags.log().display()))?;
    }
    let watcher = Watcher {
        problem,
        expected,
        log,
        is_at_reference: false.into(),
        progress: job.progress("sampling schedules", 0),
        interruptions: Interruptions::defer(),
    };

    let graph = parts.graph()?;
    let executor = Executor::new(&graph, &job.backend, flags.streams)?;
    let space = Space::new(&graph, flags.space.into(), flags.streams, executor.can_replay());
    let mut search = Search::new(comm, &executor, &watcher, earlier);
    let textbook_with =
        |picks: &str| Schedule::parse(&graph, &format!("{picks} {}", textbook(flags.streams))).map_err(Error::runtime);
    let textbook = search.enter(textbook_with("")?)?;
    let (size, limits) = (space.count(), flags.limits());
    let strategy = flags.strategy.unwrap_or_else(|| default_strategy(size, search.trials[textbook].samples[0], limits));
    let tried = if strategy == StrategyName::Brute {
        size.unwrap_or(0)
    } else {
        limits.schedules.min(size.unwrap_or(usize::MAX))
    };
    job.say(format!(
        "{} of the {} space, which has {} schedules",
        name_of(strategy),
        name_of(flags.space),
        size.map_or("very many".into(), |size| size.to_string())
    ))?;
    watcher.progress.set_steps(tried.saturating_mul(limits.samples + 1));
    let field = search.run(&space, strategy.into(), limits, job.random().fork(2))?;

    watcher.is_at_reference.set(true);
    let picks = if job.flags().reference && !search.is_interrupted { parts.reference_picks() } else { Vec::new() };
    let models = picks.iter().map(|picks| textbook_with(picks)).try_collect()?;
    let reference = best_classic(&mut search, &executor, models, flags.streams, job.random().fork(3))?;
    if job.flags().reference && reference.is_none() && !search.is_interrupted {
        job.warn(NO_REFERENCE);
    }
    let others = [textbook, field[field.len() - 1]].into_iter().chain(reference);
    let finalists = search.finals(search.leaders(&field).iter().copied().chain(others).collect_vec())?;
    watcher.progress.finish();

    let outcome = Outcome { search: &search, graph: &graph, field: &field, finalists, textbook, reference };
    let (winner, is_interrupted) = (&search.trials[outcome.winner().trial].schedule, search.is_interrupted);
    let about =
        Record::default().with("space", name_of(flags.space)).with("streams", flags.streams).with("schedules", size);
    let (route, findings, timing, fields) =
        outcome.report(problem, flags.fit, about.with("strategy", name_of(strategy)))?;
    let path = flags.save.clone().unwrap_or(format!("spmv-brute-winner-{}.toml", T::TYPE).into());
    let save = || match schedule_file::write(
        &path,
        winner,
        &graph,
        &format!("The fastest schedule found for {}.", problem.summary()),
    ) {
        Ok(()) => job.say(format!("The winner is in {}.", path.display())),
        Err(error) if flags.save.is_none() => {
            job.warn(error);
            Ok(())
        }
        Err(error) => Err(error),
    };
    problem.report("search", Some(&route), &findings, &timing, fields)?;
    comm.on_lead(|| if search.trials[outcome.winner().trial].verdict.fault.is_none() { save() } else { Ok(()) })?;
    trace.filter(|_| !is_interrupted).map_or(Ok(()), |path| problem.write_trace(&executor, winner, path))?;
    drop(executor);
    drop(graph);
    parts.close()?;
    if comm.all_reduce(is_interrupted || watcher.is_interrupted(), |a, b| a || b)? {
        return Err(
            comm.common_error(Error::runtime("a signal has stopped the search: --resume carries on from its log"))
        );
    }
    Ok(())
}

fn default_strategy(size: Option<usize>, typical_seconds: f64, limits: Limits) -> StrategyName {
    // A check, and then samples that each have a warm-up.
    let each = (limits.samples + 1) as f64 * (6e-4 + 3.0 * typical_seconds);
    let fits = size.is_some_and(|size| size as f64 * each <= limits.budget.as_secs_f64());
    if fits { StrategyName::Brute } else { StrategyName::MctsMinTime }
}

/// The winner of the classic space, with the picks of whichever model is the fastest.
fn best_classic<S: Stream>(
    search: &mut Search<S>,
    executor: &Executor<S>,
    models: Vec<Schedule>,
    streams: usize,
    random: shakedown_backend::Random,
) -> Result<Option<usize>> {
    let models: Vec<_> = models.into_iter().map(|model| search.enter(model)).try_collect()?;
    let Some(model) = search.finals(models)?.first().map(|fastest| fastest.trial) else { return Ok(None) };
    let space = Space::new(executor.graph, Breadth::Classic, streams, false).like(&search.trials[model].schedule);
    let field =
        search.run(&space, Strategy::Brute, Limits { schedules: 0, samples: 2, budget: Duration::MAX }, random)?;
    Ok(search.finals(search.leaders(&field).to_vec())?.first().map(|fastest| fastest.trial))
}
