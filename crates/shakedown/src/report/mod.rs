//! `shakedown report`: results as a summary, a page, CSV and JUnit XML.

mod csv;
mod findings;
mod junit;
mod page;
mod scaling;

use std::path::{Path, PathBuf};

use clap::Args;
use findings::Findings;
use itertools::Itertools;
use scaling::Study;
use shakedown_backend::{Error, Result};
use shakedown_report::aligned_rows;

use crate::compare::{Comparison, Rules};
use crate::results::{Case, Results, file_in};
use crate::{print, printable};

#[derive(Args)]
#[command(after_help = "Examples:
  shakedown report results.jsonl --html report.html
  shakedown report after.jsonl --baseline before.jsonl --html report.html --csv results.csv --junit junit.xml")]
pub struct Report {
    /// Result files, or runs' folders
    #[arg(required = true)]
    files: Vec<PathBuf>,
    /// Write one page that needs no network
    #[arg(long, value_name = "PAGE")]
    html: Option<PathBuf>,
    /// Write a row for each result
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// Write JUnit XML, with a test for each case
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Also show what has changed since these results
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    #[command(flatten)]
    rules: Rules,
}

/// What every form of the report is made from.
pub struct Digest<'a> {
    results: &'a Results,
    cases: Vec<Case<'a>>,
    comparison: Option<Comparison>,
    findings: Findings,
}

impl<'a> Digest<'a> {
    pub fn new(results: &'a Results, baseline: Option<(&Results, Rules)>) -> Result<Self> {
        let cases = results.cases();
        let comparison =
            baseline.map(|(baseline, rules)| Comparison::new(baseline, (results, &cases), rules)).transpose()?;
        let findings = Findings::new(results, &cases, comparison.as_ref());
        Ok(Self { results, cases, comparison, findings })
    }

    /// The scaling tables, and then the verdicts.
    pub fn summary(&self) -> String {
        let tables = Study::all(&self.cases).into_iter().flat_map(|study| study.tables());
        let tables = tables
            .map(|table| format!("{}\n{}\n{}", printable(&table.title), table.caption, aligned_rows(&table.rows)));
        let findings = self.findings.list.iter().map(|it| printable(&format!("{}: {it}", it.severity)));
        tables.chain([findings.chain([self.findings.headline.clone()]).join("\n")]).join("\n\n") + "\n"
    }

    pub fn write_page(&self, path: &Path) -> Result<()> {
        save(path, page::render(self)?.as_bytes())
    }
}

fn save(path: &Path, bytes: &[u8]) -> Result<()> {
    std::fs::write(path, bytes).map_err(|why| Error::unwritable(path, why))
}

/// Also refuses a report that would replace results, as one does whose name was forgotten.
pub fn check_outputs<'a>(
    inputs: impl Iterator<Item = &'a Path>,
    outputs: &[(&'a str, Option<&'a PathBuf>)],
) -> Result<()> {
    let outputs = outputs.iter().filter_map(|&(flag, path)| Some((flag, path?.as_path())));
    shakedown_launcher::check_outputs(inputs, outputs.clone())?;
    let mut reports = outputs.filter(|(flag, _)| *flag != "--output");
    reports.find(|(_, path)| path.extension().is_some_and(|it| it == "jsonl")).map_or(Ok(()), |(flag, path)| {
        Err(Error::input(format!("{flag} would write to {}, which is named like a result file", path.display())))
    })
}

impl Report {
    /// The status is that of writing the report, whatever it says.
    pub fn run(self) -> Result<u8> {
        let inputs = self.files.iter().chain(&self.baseline).map(|path| file_in(path)).collect_vec();
        let outputs = [("--html", self.html.as_ref()), ("--csv", self.csv.as_ref()), ("--junit", self.junit.as_ref())];
        check_outputs(inputs.iter().map(PathBuf::as_path), &outputs)?;
        let (results, baseline) =
            (Results::load(&self.files)?, self.baseline.map(|path| Results::load(&[path])).transpose()?);
        let digest = Digest::new(results, baseline.map(|baseline| (baseline, self.rules)))?;
        self.html.iter().try_for_each(|path| digest.write_page(path))?;
        self.csv.iter().try_for_each(|path| save(path, &csv::render(results)?))?;
        self.junit.iter().try_for_each(|path| save(path, junit::render(&digest)?.as_bytes()))?;
        print(digest.summary())
    }
}
