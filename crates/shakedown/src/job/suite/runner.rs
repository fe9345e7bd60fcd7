//! Running a suite's launches one after another. Their records pass through here, so that one process writes them all.

use std::collections::HashSet;
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use serde_json::Value;
use shakedown_backend::{Error, Result};
use shakedown_comm::Route;
use shakedown_launcher::{run_record, status_of};
use shakedown_report::{Record, ResultsFile, Status, duration, new_run_id};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR1};

use super::cases::Variant;
use super::watch::{Ending, Line, watch};
use crate::job::Job;
use crate::job::script::Destination;
use crate::results::{Repeat, Run, Stored};
use crate::{print, printable};

const CHECK_FAILED: u8 = 1;
const BAD_INPUT: u8 = 2;
const RUN_FAILED: u8 = 3;
/// Of a launch's standard error.
const MOST_LINES: usize = 200;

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
        self.write(record.with("run_id", &self.id))
    }

    fn write(&mut self, record: Record) -> Result<()> {
        self.file.write(&record)?;
        let line = serde_json::to_string(&record).map_err(Error::runtime)?;
        let Some(record) = Stored::parse(line.leak()) else { return Ok(()) };
        if record["record"] == "result" {
            let (run, time) = (Run::new(Value::Null), record["seconds"].as_f64().map_or("-".into(), duration));
            let (repeat, route) =
                (Repeat { record: &record, run: &run }, record["route"].as_str().filter(|it| *it != "none"));
            let label = printable(&repeat.label()) + &route.map_or(String::new(), |route| format!(", route {route}"));
            self.say(&format!("{:8} {time:>9}  {label}\n", repeat.status()))?;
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

    /// Returns whether it ran to its end, and so is worth running again.
    pub fn launch(&mut self, job: &Job, variant: &Variant) -> Result<bool> {
        let (mut complaints, first, is_interrupted) = (Vec::new(), self.records.len(), self.is_interrupted.clone());
        let ending =
            watch(&mut job.bash(&job.script(Destination::Here)?), variant.time_limit, &is_interrupted, |line| {
                let (Line::Output(text) | Line::Error(text)) = &line;
                match serde_json::from_str::<Value>(text) {
                    Ok(record) if matches!(line, Line::Output(_)) && record["record"].is_string() => {
                        let study = variant.scaling.filter(|_| record["record"] == "result");
                        let study =
                            study.map(|it| Record::default().with("scaling", it.name()).with("study", variant.study()));
                        return self.write(Record::default().with_fields(record).with_fields(study));
                    }
                    _ if complaints.len() < MOST_LINES => complaints.push(text.clone()),
                    _ => {}
                }
                Ok(())
            })?;
        let records = &self.records[first..];
        let has_failed = records.iter().any(|record| record["status"] == "fail" || record["severity"] == "problem");
        let said = complaints.iter().find_map(|line| Some(line.split_once(": error: ")?.1.to_owned()));
        let trouble = match ending {
            Ending::Interrupted => return Ok(false),
            Ending::OutOfTime => Some((
                RUN_FAILED,
                format!("it was stopped at its time limit of {}", humantime::format_duration(variant.time_limit)),
            )),
            Ending::Exited(exit) => match (exit.code(), said) {
                (Some(0), _) if !records.is_empty() => None,
                (Some(1), None) if has_failed => None,
                (_, Some(why)) if variant.sweeps("route") && why.contains(Route::UNAVAILABLE) => {
                    return self.account_for(variant, Status::Skipped, &why).map(|()| false);
                }
                (code, Some(why)) => Some((if code == Some(BAD_INPUT.into()) { BAD_INPUT } else { RUN_FAILED }, why)),
                (Some(code), None) => {
                    let telling = complaints
                        .iter()
                        .find(|line| line.contains("signal"))
                        .or(complaints.iter().rfind(|line| line.contains(char::is_alphabetic)));
                    Some((
                        RUN_FAILED,
                        format!(
                            "it ended with status {code}{}",
                            telling.map_or(String::new(), |line| format!(": {line}"))
                        ),
                    ))
                }
                (None, None) => {
                    Some((RUN_FAILED, format!("it was killed by signal {}", exit.signal().unwrap_or_default())))
                }
            },
        };
        // Every launch would give the same warnings.
        for line in complaints.into_iter().filter(|line| trouble.is_some() || self.warnings.insert(line.clone())) {
            let _ = writeln!(std::io::stderr(), "{line}");
        }
        self.status = self.status.max(if has_failed { CHECK_FAILED } else { 0 });
        let Some((status, reason)) = trouble else { return Ok(true) };
        self.status = self.status.max(status);
        self.account_for(variant, Status::Fail, &reason).map(|()| false)
    }
}
