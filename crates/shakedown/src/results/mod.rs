//! Result files, read back. `docs/results.md` describes them.

mod case;
mod noise;
mod record;
mod run;
mod stragglers;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

pub use case::{Case, Repeat};
use itertools::Itertools;
pub use noise::Estimate;
use rayon::prelude::*;
pub use record::Stored;
pub use run::{Place, Run, environment};
use serde_json::Value;
use shakedown_backend::{Error, Result};
use shakedown_launcher::config::read_text;
use shakedown_report::{check_format, counted};
pub use stragglers::stragglers;

use crate::{printable, tell};

pub const RESULTS_FILE: &str = "results.jsonl";
const LARGEST_FILE: u64 = 1 << 31;

#[derive(Default)]
pub struct Results {
    pub runs: Vec<Run>,
    /// Each `result` record, with the number of its run.
    results: Vec<(Stored, usize)>,
}

/// A run's folder stands for the results in it.
pub fn file_in(path: &Path) -> PathBuf {
    if path.is_dir() { path.join(RESULTS_FILE) } else { path.into() }
}

/// A field as people would write it. It is empty if there is none.
pub fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        // One tool writes 100.0, and another 100.
        Value::Number(number) => number.to_string().trim_end_matches(".0").into(),
        other => other.to_string(),
    }
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn positive(value: &Value) -> Option<f64> {
    value.as_f64().filter(|number| *number > 0.0)
}

impl Results {
    /// They stay until the program ends, which is quicker than freeing them.
    pub fn load(paths: &[PathBuf]) -> Result<&'static Self> {
        let mut results = Self::default();
        for path in paths.iter().map(|path| file_in(path)).unique_by(|path| path.canonicalize().unwrap_or(path.clone()))
        {
            let first = results.runs.len();
            results.add(records_in(&path)?);
            let suites = results.runs[first..].iter().filter_map(Run::suite).sorted().dedup_with_count();
            for (count, name) in suites.filter(|(count, _)| *count > 1) {
                let (file, name) = (path.display(), printable(name));
                tell(format!("warning: {file} has {count} runs of the suite {name}, which count as repeats of one"));
            }
        }
        Ok(Box::leak(Box::new(results)))
    }

    /// Jobs that share a file mix their lines, so a record goes with the latest run that has its id, or like it has none.
    pub fn add(&mut self, records: Vec<Stored>) {
        let mut named = HashMap::new();
        for record in records {
            let (kind, id) = (text(&record["record"]), record.text("run_id"));
            let known = named.get(&id).copied().filter(|_| kind != "run");
            let number = known.unwrap_or_else(|| {
                self.runs.push(Run::new(if kind == "run" { record.to_value() } else { Value::Null }));
                named.insert(id, self.runs.len() - 1);
                self.runs.len() - 1
            });
            let run = &mut self.runs[number];
            match kind.as_str() {
                "result" => self.results.push((record, number)),
                "end" => run.has_ended = true,
                "verdict" => run.verdicts.push(record.to_value()),
                "routes" => run.gpu_aware_mpi = text(&record["gpu_aware_mpi"]["answer"]),
                "measurement" if record["status"] == "pass" => {
                    run.schedule_seconds.entry(text(&record["type"])).or_default().extend(positive(&record["seconds"]))
                }
                _ => {}
            }
        }
    }

    /// A sentence for each whose last run was cut short.
    pub fn unfinished_suites(&self) -> Vec<String> {
        let last_runs = self.runs.iter().rev().unique_by(|run| run.suite());
        let suites = last_runs.filter(|run| !run.has_ended).filter_map(Run::suite);
        suites.map(|name| format!("the suite {name} did not run to its end")).collect()
    }

    /// What `doctor` said of the launch, each thing once.
    pub fn verdicts(&self) -> impl Iterator<Item = &Value> {
        self.runs.iter().flat_map(|run| &run.verdicts).unique_by(|verdict| [&verdict["severity"], &verdict["finding"]])
    }

    pub fn repeats(&self) -> impl Iterator<Item = Repeat<'_>> {
        self.results.iter().map(|(record, run)| Repeat { record, run: &self.runs[*run] })
    }
}

/// Passes over lines that a kill has torn, and says so.
fn records_in(path: &Path) -> Result<Vec<Stored>> {
    let (text, name) = (&*read_text(path, LARGEST_FILE)?.leak(), path.display());
    let parse = Stored::parse;
    let lines: Vec<_> = (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty()).collect();
    let (records, unread): (Vec<_>, Vec<usize>) = lines.into_par_iter().partition_map(|(number, line)| {
        parse(line.trim_start_matches('\u{feff}')).map_or(rayon::iter::Either::Right(number), rayon::iter::Either::Left)
    });
    records
        .iter()
        .try_for_each(|record| check_format(&record["format"]))
        .map_err(|why| Error::input(why).within(&name))?;
    match unread.first() {
        _ if records.is_empty() => {
            return Err(Error::input(format!(
                "{name} has no records: it should be the JSON Lines that --output writes"
            )));
        }
        Some(first) => {
            let lines = counted(unread.len(), "line");
            tell(format!("warning: {name}:{first} is not a whole record, so it is left out ({lines} in all)"));
        }
        None => {}
    }
    Ok(records)
}
