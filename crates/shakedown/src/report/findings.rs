//! The verdicts that a report opens with.

use std::fmt::{self, Display};

use itertools::Itertools;
use shakedown_report::{Status, counted};

use crate::compare::{Change, Comparison, Row};
use crate::results::{Case, Results, stragglers, text};

/// Of each kind. The rest are only counted.
const MOST_LISTED: usize = 30;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Problem,
    Warning,
    Note,
}

impl Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["problem", "warning", "note"][*self as usize])
    }
}

pub struct Finding {
    pub severity: Severity,
    pub sentence: String,
    pub remedy: Option<String>,
}

impl Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.sentence)?;
        self.remedy.iter().try_for_each(|remedy| write!(f, " (fix: {remedy})"))
    }
}

pub struct Findings {
    pub headline: String,
    /// The gravest first.
    pub list: Vec<Finding>,
}

pub fn of_launch(results: &Results) -> Vec<Finding> {
    let verdicts = results.verdicts().map(|verdict| Finding {
        severity: if verdict["severity"] == "problem" { Severity::Problem } else { Severity::Note },
        sentence: format!("{} [{}]", text(&verdict["finding"]), text(&verdict["topic"])),
        remedy: verdict["remedy"].as_str().filter(|_| verdict["severity"] == "problem").map(String::from),
    });
    verdicts.collect()
}

fn listed(severity: Severity, sentences: Vec<String>) -> impl Iterator<Item = Finding> {
    let rest = sentences.len().checked_sub(MOST_LISTED + 1).map(|rest| format!("and {} more like these", rest + 1));
    sentences.into_iter().take(MOST_LISTED).chain(rest).map(move |sentence| Finding {
        severity,
        sentence,
        remedy: None,
    })
}

impl Findings {
    pub fn new(results: &Results, cases: &[Case], comparison: Option<&Comparison>) -> Self {
        let with = |status| cases.iter().filter(move |case| case.status() == status);
        let failed = with(Status::Fail).map(|case| format!("{}: {}", case.label, case.reason())).collect_vec();
        let skipped =
            with(Status::Skipped).into_group_map_by(|case| case.reason()).into_iter().map(|(reason, cases)| {
                let more = if cases.len() > 1 { format!(", and {} more", cases.len() - 1) } else { String::new() };
                format!("skipped {}{more}: {reason}", cases[0].label)
            });
        let regressions = comparison
            .iter()
            .flat_map(|it| &it.rows)
            .filter(|row| row.is_regression && row.change != Change::NewlyFails);
        let (regressions, launch) = (regressions.map(Row::sentence).collect_vec(), of_launch(results));
        let cut_short = results.unfinished_suites();

        let troubles = [
            (launch.iter().filter(|it| it.severity == Severity::Problem).count(), "launch problem"),
            (regressions.len(), "regression"),
            (cut_short.len(), "unfinished suite"),
        ];
        let counts = [
            (Status::Pass, "passed"),
            (Status::Fail, "failed"),
            (Status::Unchecked, "unchecked"),
            (Status::Skipped, "skipped"),
        ];
        let counts = counts.map(|(status, word)| (with(status).count(), word));
        let tally = match counts.iter().filter(|(count, _)| *count > 0).collect_vec()[..] {
            [] => "There are no results".into(),
            [&(count @ 2.., "passed")] => format!("All {count} cases passed"),
            ref several => format!(
                "{}: {}",
                counted(cases.len(), "case"),
                several.iter().map(|(count, word)| format!("{count} {word}")).join(", ")
            ),
        };
        let troubles = troubles.into_iter().filter(|(count, _)| *count > 0).map(|(count, noun)| counted(count, noun));
        let headline = [tally].into_iter().chain(troubles).join("; ") + ".";
        let list =
            [failed, regressions, cut_short].into_iter().flat_map(|sentences| listed(Severity::Problem, sentences));
        let list = list.chain(launch).chain(listed(Severity::Warning, stragglers(cases)));
        let list = list.chain(listed(Severity::Note, skipped.sorted().collect())).sorted_by_key(|it| it.severity);
        Self { headline, list: list.collect() }
    }
}
