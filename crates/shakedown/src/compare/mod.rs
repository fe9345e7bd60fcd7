//! `shakedown compare`: what changed between two sets of results.

mod environment;
mod matching;

use std::path::PathBuf;

use clap::Args;
pub use environment::Difference;
use itertools::Itertools;
use shakedown_backend::{Error, Result};
use shakedown_report::{Status, aligned, counted, duration};

use crate::results::{Case, Estimate, Results, stragglers, text};
use crate::{print, printable};

#[derive(Args)]
#[command(after_help = "Examples:
  shakedown compare before.jsonl after.jsonl
  shakedown compare --tolerance 5% runs/20270104T090000Z-local-smoke runs/20270105T090000Z-local-smoke")]
pub struct Compare {
    /// A result file, or a run's folder
    baseline: PathBuf,
    /// The same, from after the change
    new: PathBuf,
    #[command(flatten)]
    rules: Rules,
}

// What counts as a regression. A doc comment here would replace the summary in `--help`.
#[derive(Args, Clone, Copy)]
pub struct Rules {
    /// The change in time that is never flagged
    #[arg(long, value_name = "PERCENT", default_value = "10%", value_parser = tolerance)]
    tolerance: f64,
    /// A case of the baseline that was not run again is no regression
    #[arg(long)]
    allow_missing: bool,
}

fn tolerance(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().trim_end_matches('%').trim().parse::<f64>().ok().filter(|it| (0.0..1e6).contains(it));
    match number.ok_or("expected a percentage, such as 5%")? {
        number if number > 0.0 && number < 1.0 && !text.contains('%') => Err("that could be a fraction: add a % sign"),
        percent => Ok(percent / 100.0),
    }
}

/// From the gravest to the dullest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    NewlyFails,
    Slower,
    Missing,
    StillFails,
    Faster,
    Mended,
    New,
    WithinNoise,
    Unchanged,
}

impl Change {
    pub fn name(self) -> &'static str {
        ["NEWLY FAILS", "SLOWER", "MISSING", "still fails", "faster", "mended", "new", "within noise", "unchanged"]
            [self as usize]
    }
}

pub struct Row {
    pub change: Change,
    pub is_regression: bool,
    pub label: String,
    /// Why the new case failed, or was skipped.
    pub reason: Option<String>,
    /// The baseline's, and the new one.
    times: [Option<Estimate>; 2],
}

/// The new time over the old, and the change that chance explains.
fn ratio_and_noise([old, new]: [Option<Estimate>; 2]) -> Option<(f64, f64)> {
    old.zip(new).map(|(old, new)| (new.seconds / old.seconds, old.noise(new)))
}

impl Row {
    pub const HEADINGS: [&str; 6] = ["change", "baseline", "new", "new / baseline", "noise", "case"];

    fn of_new_fault(label: String) -> Self {
        Self { change: Change::NewlyFails, is_regression: true, label, reason: None, times: [None; 2] }
    }

    pub fn case_and_reason(&self) -> String {
        [&self.label].into_iter().chain(&self.reason).join(": ")
    }

    pub fn cells(&self) -> [String; 6] {
        let [old, new] = self.times.map(|time| time.map_or("-".into(), |time| duration(time.seconds)));
        let [ratio, noise] = ratio_and_noise(self.times).map_or(["-".into(), "-".into()], |(ratio, noise)| {
            [format!("{ratio:.2}"), format!("{:.0}%", 100.0 * noise)]
        });
        [self.change.name().into(), old, new, ratio, noise, self.case_and_reason()]
    }

    pub fn sentence(&self) -> String {
        match ratio_and_noise(self.times) {
            Some((ratio, _)) => format!("{} takes {ratio:.2} times as long as it did", self.label),
            None => format!("{} since the baseline: {}", self.change.name().to_lowercase(), self.case_and_reason()),
        }
    }
}

pub struct Comparison {
    pub rows: Vec<Row>,
    pub differences: Vec<Difference>,
}

impl Rules {
    fn judge(self, pair: [Option<&Case>; 2]) -> Option<Row> {
        let [was, is] = pair.map(|case| case.map_or(Status::Skipped, Case::status));
        let times = pair.map(|case| case.and_then(Case::time));
        let change = match (was, is, ratio_and_noise(times)) {
            (Status::Skipped, Status::Skipped, _) => return None,
            (Status::Fail, Status::Fail, _) => Change::StillFails,
            (_, Status::Fail, _) => Change::NewlyFails,
            (_, Status::Skipped, _) => Change::Missing,
            (Status::Fail, Status::Pass, _) => Change::Mended,
            (Status::Fail, ..) => Change::New,
            (Status::Skipped, ..) => Change::New,
            (.., None) => Change::Unchanged,
            (.., Some((ratio, noise))) => match ratio.max(ratio.recip()) - 1.0 {
                size if size <= self.tolerance => Change::Unchanged,
                size if size <= noise => Change::WithinNoise,
                _ if ratio > 1.0 => Change::Slower,
                _ => Change::Faster,
            },
        };
        let label = pair.into_iter().rev().flatten().min_by_key(|case| case.is_stand_in())?.label.clone();
        let reason = pair[1].filter(|_| matches!(is, Status::Fail | Status::Skipped)).map(Case::reason);
        let is_regression = change <= Change::Slower || (change == Change::Missing && !self.allow_missing);
        Some(Row { change, is_regression, label, reason, times })
    }
}

/// What has gone wrong with the job as a whole. A finding names hosts, which change, so problems match by topic.
fn new_faults(baseline: &Results, new: &Results) -> Vec<Row> {
    let [known, problems] = [baseline, new].map(|side| side.verdicts().filter(|it| it["severity"] == "problem"));
    let known = known.map(|verdict| &verdict["topic"]).collect_vec();
    let problems = problems.unique_by(|verdict| &verdict["topic"]).filter(move |it| !known.contains(&&it["topic"]));
    let problems = problems.map(|it| format!("doctor: {} [{}]", text(&it["finding"]), text(&it["topic"])));
    problems.chain(new.unfinished_suites()).map(Row::of_new_fault).collect()
}

impl Comparison {
    pub fn new(baseline: &Results, (new, new_cases): (&Results, &[Case]), rules: Rules) -> Result<Self> {
        let old_cases = baseline.cases();
        if old_cases.is_empty() {
            return Err(Error::input("the baseline has no results to compare with"));
        }
        let pairs = matching::pair_off(&old_cases, new_cases);
        let rows = pairs.iter().filter_map(|&pair| rules.judge(pair)).chain(new_faults(baseline, new));
        let rows = rows.sorted_by_key(|row| row.change).collect_vec();
        if rows.iter().all(|row| !row.is_regression && matches!(row.change, Change::New | Change::Missing)) {
            return Err(Error::input(
                "no case ran in both the baseline and the new results, so nothing can be compared",
            ));
        }
        Ok(Self { rows, differences: environment::differences([baseline, new], &pairs) })
    }

    pub fn has_regressed(&self) -> bool {
        self.rows.iter().any(|row| row.is_regression)
    }

    pub fn verdict(&self) -> String {
        let counts = self.rows.iter().map(|row| row.change).dedup_with_count();
        let counts = counts.map(|(count, change)| format!("{count} {}", change.name().to_lowercase())).join(", ");
        match self.rows.iter().filter(|row| row.is_regression).count() {
            0 => format!("No regression: {counts}."),
            regressions => format!("{}: {counts}.", counted(regressions, "regression")),
        }
    }
}

impl Compare {
    /// Returns the exit status.
    pub fn run(self) -> Result<u8> {
        let (baseline, new) = (Results::load(&[self.baseline])?, Results::load(&[self.new])?);
        let cases = new.cases();
        let comparison = Comparison::new(baseline, (new, &cases), self.rules)?;
        // The gravest rows come last, where a terminal leaves them in sight.
        let rows = comparison.rows.chunk_by(|a, b| a.change == b.change).rev().flatten();
        let mut paragraphs = vec![aligned(Row::HEADINGS, rows.map(Row::cells))];
        paragraphs.push(match &comparison.differences[..] {
            [] => "The environment is the same.".into(),
            differences => {
                let rows = differences.iter().map(|[aspect, old, new]| format!("  {aspect}: {old} -> {new}"));
                format!("The environment differs:\n{}", rows.map(|row| printable(&row)).join("\n"))
            }
        });
        paragraphs.extend(stragglers(&cases).iter().map(|sentence| printable(sentence)));
        paragraphs.push(comparison.verdict());
        print(paragraphs.join("\n\n") + "\n").map(|_| comparison.has_regressed().into())
    }
}
