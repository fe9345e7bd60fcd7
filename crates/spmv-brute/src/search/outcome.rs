//! What a search has found, for people and for the result file.

use itertools::Itertools;
use shakedown_backend::{Result, Scalar, max_or_nan};
use shakedown_report::{Record, Status, Timing, aligned, duration};
use shakedown_schedule::analysis::Analysis;
use shakedown_schedule::{Finalist, Graph, Search};
use shakedown_sparse::formats::SparseKernels;
use shakedown_sparse::{Findings, VendorProducts};

use crate::problem::{Problem, status};

/// Trials are given by number.
pub struct Outcome<'a, S> {
    pub search: &'a Search<'a, S>,
    pub graph: &'a Graph<'a, S>,
    /// The trials of the space, with the slowest last.
    pub field: &'a [usize],
    /// The leaders, the slowest, and these last two, measured afresh.
    pub finalists: Vec<Finalist>,
    pub textbook: usize,
    pub reference: Option<usize>,
}

impl<S: shakedown_backend::Stream> Outcome<'_, S> {
    /// The reference is not always in the space.
    fn contenders(&self) -> impl Iterator<Item = &Finalist> {
        self.finalists.iter().filter(|finalist| self.field.contains(&finalist.trial) || finalist.trial == self.textbook)
    }

    pub fn winner(&self) -> &Finalist {
        self.contenders().next().expect("the textbook schedule is always among them")
    }

    fn finalist(&self, trial: usize) -> &Finalist {
        self.finalists.iter().find(|finalist| finalist.trial == trial).expect("it was in the finals")
    }

    fn text(&self, trial: usize) -> &str {
        self.search.trials.get_index(trial).map_or("", |(text, _)| text)
    }

    /// Called by every rank. Returns the winner's route, and the parts of the result.
    pub fn report<B: VendorProducts<Stream: SparseKernels>, T: Scalar>(
        &self,
        problem: &Problem<B, T>,
        fit: Option<usize>,
        about: Record,
    ) -> Result<(String, Findings, Timing, Record)> {
        let (job, trials, winner) = (problem.job, &self.search.trials, self.winner());
        self.write_ranking(problem)?;
        let right = self.field.iter().filter(|&&trial| trials[trial].verdict.fault.is_none());
        let timings = right.map(|&trial| (self.text(trial).to_owned(), trials[trial].seconds())).collect_vec();
        let (right, seconds) = (timings.len(), winner.timing.seconds);
        let analysis = job.comm().is_lead().then(|| Analysis::new(timings, fit, job.random())).flatten();
        analysis.iter().try_for_each(|analysis| job.say(format!("\n{analysis}")))?;

        let ties = self
            .contenders()
            .skip(1)
            .filter(|other| !winner.is_told_apart_from(other))
            .map(|other| other.trial)
            .collect_vec();
        let row = |finalist: &Finalist| {
            let roles = [
                (finalist.trial == winner.trial, "winner"),
                (ties.contains(&finalist.trial), "tied"),
                (finalist.trial == self.textbook, "textbook"),
                (Some(finalist.trial) == self.reference, "reference"),
                (Some(&finalist.trial) == self.field.last(), "slowest"),
            ];
            let roles = roles.iter().filter(|(has_it, _)| *has_it).map(|(_, role)| role).join(", ");
            [
                duration(finalist.timing.seconds),
                finalist.interval.map_or("not known".into(), |ends| ends.map(duration).join(" to ")),
                roles,
                self.text(finalist.trial).into(),
            ]
        };
        let headings = ["measured afresh", "95% interval", "", "schedule (operation@stream)"];
        job.say(aligned(headings, self.finalists.iter().map(row)))?;

        let blame = |(text, trial): (&String, &shakedown_schedule::Trial)| {
            Some(format!("{}, with {text}", trial.verdict.fault.as_ref()?))
        };
        let error = trials.values().map(|trial| trial.verdict.error).fold(0.0, max_or_nan);
        let findings = Findings { error, first_bad: trials.iter().find_map(blame) };
        let (slowest, textbook) = (self.finalist(self.field[self.field.len() - 1]), self.finalist(self.textbook));
        let (spread, is_settled) = (slowest.timing.seconds / seconds, winner.interval.is_some());
        let is_noise = is_settled && !winner.is_told_apart_from(slowest);
        job.say(format!("\n{}: {right} of {} measured schedules are right.", status(&findings), self.field.len()))?;
        job.say(format!(
            "The winner takes {} ({:.1} GFLOP/s), and the slowest {spread:.2} times as long.",
            duration(seconds),
            problem.gflops(&winner.timing)
        ))?;
        if !is_settled {
            job.say("The search was cut short, so these times are rough, and the winner is only the best so far.")?;
        } else if is_noise {
            job.say("The differences are only noise: the slowest cannot be told apart from the winner.")?;
        }
        let reference = self.reference.map(|trial| self.finalist(trial));
        for (name, other) in [("textbook overlap", textbook)]
            .into_iter()
            .chain(reference.map(|it| ("best classic schedule of the vendor's kernels and plain MPI", it)))
            .filter(|_| is_settled)
        {
            let doubt = if winner.is_told_apart_from(other) { "" } else { ", which is within the noise" };
            job.say(format!("It has {:.2} times the speed of the {name}{doubt}.", other.timing.seconds / seconds))?;
        }

        let fields = about
            .with("measured", self.field.len())
            .with("schedule", self.text(winner.trial))
            .with("interval_seconds", winner.interval);
        let fields = fields
            .with("ties", ties.iter().map(|&trial| self.text(trial)).collect_vec())
            .with("spread", spread)
            .with("only_noise", is_noise);
        let fields = fields
            .with("textbook_seconds", textbook.timing.seconds)
            .with("classes", analysis.as_ref().map(|analysis| analysis.classes().len()))
            .with("class_list", analysis.as_ref().map(Analysis::classes));
        let fields = fields
            .with("rule_accuracy", analysis.and_then(|analysis| analysis.accuracy()))
            .with("interrupted", self.search.is_interrupted);
        let reference = reference.map(|reference| (self.text(reference.trial).to_owned(), reference.timing.clone()));
        let route = trials[winner.trial].schedule.choices(self.graph)[0].1.into();
        Ok((route, findings, winner.timing.clone(), fields.with_reference(reference.as_ref())))
    }

    /// The finalists by their fresh times, and then the rest.
    fn write_ranking<B: VendorProducts<Stream: SparseKernels>, T: Scalar>(
        &self,
        problem: &Problem<B, T>,
    ) -> Result<()> {
        let (job, trials) = (problem.job, &self.search.trials);
        let is_leader = |trial: usize| trial == self.winner().trial || self.search.leaders(self.field).contains(&trial);
        let leaders = self.contenders().filter(|it| is_leader(it.trial)).map(|it| (it.trial, it.timing.clone()));
        // Each rank's time for each of thousands of schedules would swamp the file of a large job.
        let timing = |trial: usize| Timing::new(trials[trial].samples.clone(), Vec::new());
        let rest = self.field.iter().filter(|&&trial| !is_leader(trial)).map(|&trial| (trial, timing(trial)));
        for (place, (trial, timing)) in
            (1..).zip(leaders.chain(rest.sorted_by(|a, b| a.1.seconds.total_cmp(&b.1.seconds))))
        {
            let (record, verdict) = (
                Record::new("measurement").with("type", T::TYPE.letter()).with("place", place),
                &trials[trial].verdict,
            );
            let record = record.with("schedule", self.text(trial)).with("status", Status::of(verdict.fault.is_none()));
            job.write(&record.with("error", verdict.error).with_fields(timing))?;
        }
        Ok(())
    }
}
