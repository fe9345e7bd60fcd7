//! Running a suite's launches one after another. Their records pass through here, so that one process writes them all.

use std::collections::HashSet;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use itertools::Itertools;
use serde_json::Value;
use shakedown_backend::{Error, Result};
use shakedown_comm::Route;
use shakedown_launcher::exit::{CHECK_FAILED, RUN_FAILED, status_of};
use shakedown_launcher::run_record;
use shakedown_report::{Record, ResultsFile, Status, duration, new_run_id};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR1};

use super::trouble::{Complaints, has_failed};
use super::variant::{Scaling, Variant};
use super::watch::{Ending, Line, watch};
use crate::job::Job;
use crate::job::script::Destination;
use crate::results::{Repeat, Run, Stored};
use crate::{print, printable};

pub struct Runner {
    file: ResultsFile,
    /// Whether standard output is free for people.
    is_talking: bool,
    id: String,
    is_interrupted: Arc<AtomicBool>,
    warnings: HashSet<String>,
    pub records: Vec<Stored>,
    /// The gravest exit status so far.
    pub status: u8,
}

impl Runner {
    pub fn start(name: &str, file: ResultsFile, is_talking: bool) -> Result<Self> {
        let (is_interrupted, warnings, records) = <(Arc<AtomicBool>, _, _)>::default();
        for signal in [SIGHUP, SIGINT, SIGTERM, SIGUSR1] {
            signal_hook::flag::register(signal, is_interrupted.clone())?;
        }
        let mut runner = Self { file, is_talking, id: new_run_id(), is_interrupted, warnings, records, status: 0 };
        let command: Vec<_> = std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect();
        runner.write_own(run_record("suite", &command).with("suite", name)).map(|()| runner)
    }

    pub fn is_interrupted(&self) -> bool {
        self.is_interrupted.load(SeqCst)
    }

    pub fn say(&self, text: &str) -> Result<()> {
        if self.is_talking { print(text).map(drop) } else { Ok(()) }
    }

    pub fn finish(&mut self) -> Result<()> {
        if self.is_interrupted() {
            self.status = RUN_FAILED;
            return Ok(());
        }
        self.write_own(Record::new("end"))
    }

    fn write_own(&mut self, record: Record) -> Result<()> {
        self.write(record.with("run_id", &self.id), None)
    }

    fn write(&mut self, record: Record, variant: Option<&Variant>) -> Result<()> {
        self.file.write(&record)?;
        let line = serde_json::to_string(&record).map_err(Error::runtime)?;
        let Some(record) = Stored::parse(line.leak()) else { return Ok(()) };
        if record["record"] == "result" {
            let (run, time) = (Run::new(Value::Null), record["seconds"].as_f64().map_or("-".into(), duration));
            let repeat = Repeat { record: &record, run: &run };
            let (label, route) = (repeat.label(), record.text("route").filter(|route| route != "none"));
            let is_in_label =
                |setting: &String| ["routine ", "matrix ", "mode "].iter().any(|key| setting.starts_with(key));
            let swept = variant.into_iter().flat_map(Variant::swept).filter(|setting| !is_in_label(setting));
            let label = [label].into_iter().chain(swept).chain(route.map(|it| format!("route {it}"))).join(", ");
            self.say(&format!("{:8} {time:>9}  {}\n", repeat.status(), printable(&label)))?;
        }
        self.records.push(record);
        Ok(())
    }

    /// Stands in for the results that a launch did not give.
    pub fn account_for(&mut self, variant: &Variant, status: Status, reason: &str) -> Result<()> {
        let record =
            Record::new("result").with("app", &variant.program).with("ranks", variant.ranks).with("status", status);
        self.write_own(record.with("case", variant.label()).with("reason", reason))
    }

    pub fn refuse(&mut self, variant: &Variant, error: &Error) -> Result<()> {
        self.status = self.status.max(status_of(error));
        self.account_for(variant, Status::Fail, &error.message)
    }

    /// The run record of a launch whose results are not wanted.
    pub fn introduction(&mut self, job: &Job, variant: &Variant) -> Result<Option<Value>> {
        let mut found = None;
        watch(&mut job.bash(&job.script(Destination::Here)?), variant.time_limit, &self.is_interrupted, |line| {
            if let Line::Output(line) = line {
                found = found.take().or(serde_json::from_str::<Value>(&line).ok().filter(|it| it["record"] == "run"));
            }
            Ok(())
        })?;
        Ok(found)
    }

    /// Passes on a launch's record, and says of a result where it belongs in the suite.
    fn relay(&mut self, record: Value, variant: &Variant) -> Result<()> {
        let is_result = record["record"] == "result";
        let mut record = Record::default().with_fields(record);
        if is_result {
            let study = |kind: Scaling| Record::default().with("scaling", kind.name()).with("study", variant.study());
            record = record.with("launch", variant.label()).with_fields(variant.scaling.map(study));
        }
        self.write(record, Some(variant))
    }

    /// Returns whether it ran to its end, and so is worth running again.
    pub fn launch(&mut self, job: &Job, variant: &Variant) -> Result<bool> {
        let (mut complaints, first) = (Complaints::default(), self.records.len());
        let (mut command, is_interrupted) = (job.bash(&job.script(Destination::Here)?), self.is_interrupted.clone());
        let ending = watch(&mut command, variant.time_limit, &is_interrupted, |line| {
            let (Line::Output(text) | Line::Error(text)) = &line;
            match serde_json::from_str::<Value>(text) {
                Ok(record) if matches!(line, Line::Output(_)) && record["record"].is_string() => {
                    self.relay(record, variant)?
                }
                _ => complaints.add(text),
            }
            Ok(())
        })?;
        let (records, limit) = (&self.records[first..], humantime::format_duration(variant.time_limit));
        let trouble = match ending {
            Ending::Interrupted => return Ok(false),
            Ending::OutOfTime => Some((RUN_FAILED, format!("it was stopped at its time limit of {limit}"))),
            Ending::Exited(exit) => complaints.trouble(exit, records),
        };
        if let Some((_, why)) =
            trouble.as_ref().filter(|it| variant.sweeps("route") && it.1.contains(Route::UNAVAILABLE))
        {
            return self.account_for(variant, Status::Skipped, why).map(|()| false);
        }
        self.status = self.status.max(if has_failed(records) { CHECK_FAILED } else { 0 });
        // Every launch would give the same warnings.
        for line in complaints.0.into_iter().filter(|line| trouble.is_some() || self.warnings.insert(line.clone())) {
            let _ = writeln!(std::io::stderr(), "{line}");
        }
        let Some((status, reason)) = trouble else { return Ok(true) };
        self.status = self.status.max(status);
        self.account_for(variant, Status::Fail, &reason).map(|()| false)
    }
}
