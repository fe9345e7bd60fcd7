//! `shakedown compare`: what changed between two sets of results.

mod environment;
mod matching;

use std::path::PathBuf;

use clap::Args;
pub use environment::Difference;
use itertools::Itertools;
use shakedown_backend::{Error, Result};
use shakedown_report::{Status, aligned, counted, duration};

use crate::results::{Case, Results, stragglers};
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
    /// Under [`Comparison::HEADINGS`].
    pub cells: [String; 6],
}

pub struct Comparison {
    pub rows: Vec<Row>,
    pub differences: Vec<Difference>,
}

impl Rules {
    fn judge(self, pair: [Option<&Case>; 2]) -> Option<Row> {
        let [was, is] = pair.map(|case| case.map_or(Status::Skipped, Case::status));
        let times = pair.map(|case| case.and_then(Case::time));
        let measured = times[0].zip(times[1]).map(|(old, new)| (new.seconds / old.seconds, old.noise(new)));
        let change = match (was, is, measured) {
            (Status::Skipped, Status::Skipped, _) => return None,
            (Status::Fail, Status::Fail, _) => Change::StillFails,
            (_, Status::Fail, _) => Change::NewlyFails,
            (Status::Fail, Status::Skipped, _) => return None,
            (Status::Fail, ..) => Change::Mended,
            (_, Status::Skipped, _) => Change::Missing,
            (Status::Skipped, ..) => Change::New,
            (.., None) => Change::Unchanged,
            (.., Some((ratio, noise))) => match ratio.max(ratio.recip()) - 1.0 {
                size if size <= self.tolerance => Change::Unchanged,
                size if size <= noise => Change::WithinNoise,
                _ if ratio > 1.0 => Change::Slower,
                _ => Change::Faster,
            },
        };
        let case = pair[1].or(pair[0])?;
        let reason = pair[1].filter(|_| matches!(is, Status::Fail | Status::Skipped)).map(Case::reason);
        let [old, new] = times.map(|time| time.map_or("-".into(), |time| duration(time.seconds)));
        let [ratio, noise] = measured.map_or(["-".into(), "-".into()], |(ratio, noise)| {
            [format!("{ratio:.2}"), format!("{:.0}%", 100.0 * noise)]
        });
        let cells =
            [change.name().into(), old, new, ratio, noise, [case.label.clone()].into_iter().chain(reason).join(": ")];
        let is_regression = change <= Change::Slower || (change == Change::Missing && !self.allow_missing);
        Some(Row { change, is_regression, cells })
    }
}

impl Comparison {
    pub const HEADINGS: [&str; 6] = ["change", "baseline", "new", "new / baseline", "noise", "case"];

    pub fn new(baseline: &Results, (new, new_cases): (&Results, &[Case]), rules: Rules) -> Result<Self> {
        let old_cases = baseline.cases();
        if old_cases.is_empty() {
            return Err(Error::input("the baseline has no results to compare with"));
        }
        let pairs = matching::pair_off(&old_cases, new_cases);
        let rows = pairs.iter().filter_map(|&pair| rules.judge(pair)).sorted_by_key(|row| row.change).collect();
        Ok(Self { rows, differences: environment::differences([baseline, new], &pairs) })
    }

    pub fn has_regressed(&self) -> bool {
        self.rows.iter().any(|row| row.is_regression)
    }

    pub fn verdict(&self) -> String {
        let counts = self.rows.iter().map(|row| row.change).dedup_with_count();
        let counts = counts.map(|(count, change)| format!("{count} {}", change.name().to_lowercase())).join(", ");
        let verdict = if self.has_regressed() { "Regression" } else { "No regression" };
        format!("{verdict} in {}: {counts}.", counted(self.rows.len(), "case"))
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
        let mut paragraphs = vec![aligned(Comparison::HEADINGS, rows.map(|row| row.cells.clone()))];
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
