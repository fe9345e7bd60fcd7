//! A JUnit test for each case, and one that fails for each launch problem and regression.

use std::time::Duration;

use indexmap::IndexMap;
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};
use shakedown_backend::{Error, Result};
use shakedown_report::Status;

use super::Digest;
use super::findings::{Severity, of_launch};
use crate::printable;
use crate::results::text;

pub fn render(Digest { results, cases, comparison, .. }: &Digest) -> Result<String> {
    let mut suites = IndexMap::new();
    let mut add = |suite: &str, name: &str, (status, reason): (Status, String), seconds: Option<f64>| {
        let mut status = match status {
            Status::Pass | Status::Unchecked => TestCaseStatus::success(),
            Status::Fail => TestCaseStatus::non_success(NonSuccessKind::Failure),
            Status::Skipped => TestCaseStatus::skipped(),
        };
        status.set_message(printable(&reason));
        let (suite, mut test) = (printable(suite), TestCase::new(printable(name), status));
        test.set_classname(&suite).time = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        suites.entry(suite).or_insert_with_key(|name| TestSuite::new(name)).add_test_case(test);
    };
    for case in cases {
        add(&text(&case.latest().record["app"]), &case.label, (case.status(), case.reason()), case.figure("seconds"));
    }
    for problem in of_launch(results).iter().filter(|finding| finding.severity == Severity::Problem) {
        add("launch", &problem.sentence, (Status::Fail, problem.to_string()), None);
    }
    for suite in results.unfinished_suites() {
        add("launch", &suite, (Status::Fail, suite.clone()), None);
    }
    for row in comparison.iter().flat_map(|comparison| &comparison.rows) {
        add("compare", &row.label, (Status::of(!row.is_regression), row.sentence()), None);
    }
    Report::new("shakedown").add_test_suites(suites.into_values()).to_string().map_err(Error::runtime)
}
