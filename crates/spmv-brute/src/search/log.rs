//! The log of every sample, as JSON Lines. Any number of searches can share one, and a torn line is passed over.

use std::cell::RefCell;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use itertools::Itertools;
use serde_json::Value;
use shakedown_backend::{Error, Result};
use shakedown_launcher::Rank;
use shakedown_launcher::config::read_text;
use shakedown_report::{FORMAT, Record, ResultsFile, Status, check_format};
use shakedown_schedule::{Sample, Verdict};

pub const LARGEST_LOG: u64 = 1 << 30;

/// It has a file on the lead alone.
pub struct Log(RefCell<Option<(ResultsFile, String)>>);

/// Whether to carry on from an earlier search of the same problem.
#[derive(Clone, Copy, PartialEq)]
pub enum Resume {
    No,
    IfAny,
    Yes,
}

pub fn records(text: &str) -> impl DoubleEndedIterator<Item = Value> {
    text.lines().filter_map(|line| serde_json::from_str(line).ok())
}

pub fn sample_of(record: &Value) -> Option<Sample> {
    let verdict = Verdict {
        error: record["error"].as_f64().unwrap_or(f64::NAN),
        fault: record["fault"].as_str().map(String::from),
    };
    let seconds = record["seconds"].as_f64().filter(|seconds| *seconds > 0.0)?;
    Some(Sample { schedule: record["schedule"].as_str()?.into(), seconds, verdict })
}

/// The id and the samples of the last search of `problem`, or else how the last search differs.
fn find(text: &str, problem: &Value) -> Result<(String, Vec<Sample>), String> {
    let headers = records(text).filter(|record| record["record"] == "search").collect_vec();
    headers.iter().try_for_each(|header| check_format(&header["format"]))?;
    let Some(header) = headers.iter().rfind(|header| header["problem"] == *problem) else {
        let last = &headers.last().ok_or("it has no search to resume")?["problem"];
        let differences = problem.as_object().into_iter().flatten().filter(|(key, value)| last[key] != **value);
        // The checksum of the matrix and x follows the type too, and would then only mislead.
        let differences = differences.filter(|(key, _)| *key != "checksum" || last["type"] == problem["type"]);
        let say =
            |(key, value): (&String, _)| format!("{} {}, not {value}", key.replace("storage", "format"), last[key]);
        let differences = differences.map(say).join("; ");
        return Err(format!("it is the log of a different problem, with {differences}"));
    };
    let own = records(text).filter(|record| record["record"] == "sample" && record["search"] == header["search"]);
    Ok((header["search"].as_str().unwrap_or_default().into(), own.filter_map(|record| sample_of(&record)).collect()))
}

impl Log {
    /// Called by every rank. Also returns the samples to carry on from. A log that was not asked for and cannot be
    /// written is only a warning.
    pub fn open(
        rank: &Rank,
        path: &Path,
        is_asked_for: bool,
        problem: Record,
        resume: Resume,
    ) -> Result<(Self, Vec<Sample>)> {
        let open = || {
            let problem = serde_json::to_value(problem).map_err(Error::runtime)?;
            let found = (resume != Resume::No)
                .then(|| read_text(path, LARGEST_LOG).map(|text| find(&text, &problem)))
                .transpose()?;
            let (id, samples) = match found {
                Some(Ok(found)) => found,
                Some(Err(why)) if resume == Resume::Yes => return Err(Error::input(why).within(path.display())),
                _ => (
                    format!("{:x}", SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos()),
                    Vec::new(),
                ),
            };
            let header = Record::new("search").with("format", FORMAT).with("search", &id).with("problem", problem);
            match ResultsFile::append_to(path).and_then(|mut file| file.write(&header).map(|()| file)) {
                Ok(file) => Ok((Some((file, id)), samples)),
                Err(error) if is_asked_for => Err(Error::input(error)),
                Err(error) => {
                    rank.warn(format!("this search cannot be resumed: {error}"));
                    Ok((None, samples))
                }
            }
        };
        let (file, samples) = rank.comm().on_lead(open)?.unzip();
        Ok((Self(file.flatten().into()), rank.comm().broadcast(samples)?))
    }

    pub fn write(&self, Sample { schedule, seconds, verdict }: &Sample, is_reference: bool) -> Result<()> {
        let Some((file, id)) = &mut *self.0.borrow_mut() else { return Ok(()) };
        let record = Record::new("sample").with("search", id).with("schedule", schedule).with("seconds", seconds);
        let record = if is_reference { record.with("reference", true) } else { record };
        Ok(file.write(&record.with("status", Status::of(verdict.fault.is_none())).with_fields(verdict))?)
    }
}
