//! What a mini-app is handed on each rank.

use std::cell::{Cell, RefCell};
use std::fmt::Display;
use std::io::Write;
use std::ops::Deref;

use shakedown_backend::cpu::Cpu;
use shakedown_backend::gpu::Gpu;
use shakedown_backend::{Backend, BackendKind, Error, Random, Result, ScalarType};
use shakedown_comm::placement::{RankView, Seat, Verdict};
use shakedown_comm::{Comm, RouteSurvey, Router};
use shakedown_report::{Progress, Record, ResultsFile, Status, new_run_id};

use crate::Common;

/// A mini-app matches on this once, and is generic from there on.
#[derive(Clone, Copy)]
pub enum AnyJob<'a> {
    Cpu(&'a Job<'a, Cpu>),
    Gpu(&'a Job<'a, Gpu>, &'a RouteSurvey),
}

impl<'a> AnyJob<'a> {
    pub fn rank(self) -> &'a Rank {
        match self {
            Self::Cpu(job) => job.rank,
            Self::Gpu(job, _) => job.rank,
        }
    }
}

/// A [`Rank`] with its device, and its routes to the other ranks' devices.
pub struct Job<'a, B: Backend> {
    pub(crate) rank: &'a Rank,
    pub backend: B,
    pub router: Router<B::Stream>,
}

/// Where every rank runs.
pub struct Layout {
    pub backend: BackendKind,
    /// Why the lead found no GPU, if it looked.
    pub why_no_gpu: Option<String>,
    pub views: Vec<RankView>,
    pub seats: Vec<Seat>,
    pub verdicts: Vec<Verdict>,
}

/// One rank's settings, place and output. Only the lead prints, so every rank can make the same calls.
pub struct Rank {
    app: &'static str,
    comm: Comm,
    common: Common,
    pub(crate) backend_kind: BackendKind,
    seat: Seat,
    layout: Option<Layout>,
    results: RefCell<Option<ResultsFile>>,
    run_id: String,
    has_failed: Cell<bool>,
}

impl Rank {
    pub(crate) fn new(
        app: &'static str,
        comm: &Comm,
        common: &Common,
        backend_kind: BackendKind,
        seat: Seat,
        layout: Option<Layout>,
        results: Option<ResultsFile>,
    ) -> Self {
        let (comm, common, run_id) = (comm.clone(), common.clone(), new_run_id());
        Self {
            app,
            comm,
            common,
            backend_kind,
            seat,
            layout,
            results: results.into(),
            run_id,
            has_failed: false.into(),
        }
    }

    pub fn comm(&self) -> &Comm {
        &self.comm
    }

    pub fn flags(&self) -> &Common {
        &self.common
    }

    pub fn random(&self) -> Random {
        Random::new(self.common.seed)
    }

    pub fn seat(&self) -> &Seat {
        &self.seat
    }

    /// On the lead only.
    pub fn layout(&self) -> Option<&Layout> {
        self.layout.as_ref()
    }

    /// Prints a line for people.
    pub fn say(&self, line: impl Display) -> Result<()> {
        if !self.comm.is_lead() || self.common.prints_records() {
            return Ok(());
        }
        writeln!(std::io::stdout(), "{line}")
            .map_err(|error| Error::runtime(format!("cannot write to standard output: {error}")))
    }

    pub fn warn(&self, warning: impl Display) {
        if self.comm.is_lead() {
            let _ = std::io::stderr().write_all(format!("{}: warning: {warning}\n", self.app).as_bytes());
        }
    }

    pub(crate) fn warn_of(&self, verdict: &Verdict, more_like_it: usize) {
        let more = if more_like_it > 0 { format!(" (and {more_like_it} more like it)") } else { String::new() };
        if !self.common.accept.contains(&verdict.topic) {
            self.warn(format!("{}{more} [{}]", verdict.finding, verdict.topic));
        }
    }

    pub fn progress(&self, label: &str, steps: usize) -> Progress {
        if self.comm.is_lead() { Progress::new(label, steps) } else { Progress::hidden() }
    }

    /// Writes a record to `--output`, if that was given.
    pub fn write(&self, record: &Record) -> Result<()> {
        let write = |results: &mut ResultsFile| results.write(&record.clone().with("run_id", &self.run_id));
        Ok(self.results.borrow_mut().as_mut().map_or(Ok(()), write)?)
    }

    /// Makes the job exit with the status of a failed check.
    pub fn fail(&self) {
        self.has_failed.set(true);
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed.get()
    }

    /// Reports a case that went by `route`. `fields` has its error, its timing and its parameters.
    pub fn report_by(&self, route: &str, scalar: Option<ScalarType>, status: Status, fields: Record) -> Result<()> {
        if status == Status::Fail {
            self.fail();
        }
        let record = Record::new("result")
            .with("app", self.app)
            .with("backend", self.backend_kind)
            .with("ranks", self.comm.size());
        let record = record.with("route", route).with("type", scalar.map(ScalarType::letter));
        self.write(&record.with("status", status).with_fields(fields))
    }
}

impl<B: Backend> Job<'_, B> {
    /// Called by every rank at the end of a case. `fields` has its error, its timing and its parameters.
    pub fn report(&self, scalar: ScalarType, status: Status, fields: Record) -> Result<()> {
        self.router.release()?;
        self.report_by(&self.router.take_routes_used()?, Some(scalar), status, fields)
    }
}

impl<B: Backend> Deref for Job<'_, B> {
    type Target = Rank;

    fn deref(&self) -> &Rank {
        self.rank
    }
}
