//! When, where and with what the results were made.

use std::time::{Duration, UNIX_EPOCH};

use indexmap::IndexMap;
use itertools::Itertools;
use maud::{Markup, html};

use super::table;
use crate::abridged;
use crate::job::shell;
use crate::results::{Results, Run, items, text};

/// The formatter stops at the year 9999.
const LAST_SECOND: u64 = 253_402_300_799;

fn start(run: &Run) -> Option<String> {
    let seconds = run.record["unix_time"].as_u64().filter(|&seconds| seconds <= LAST_SECOND)?;
    Some(
        humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(seconds))
            .to_string()
            .replace('T', " ")
            .replace('Z', " UTC"),
    )
}

pub fn when_and_where(results: &Results, hosts: &[String]) -> String {
    let suites = results.runs.iter().filter_map(Run::suite).unique().collect_vec();
    let parts = [
        ("Suite", abridged(&suites)),
        ("On", abridged(hosts)),
        ("Started", results.runs.iter().filter_map(start).min().unwrap_or_default()),
    ];
    parts.into_iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| format!("{name} {value}.")).join(" ")
}

pub fn render(results: &Results, environment: &IndexMap<&str, Vec<String>>) -> Markup {
    const MOST_VALUES: usize = 100;
    let runs = results.runs.iter().filter(|run| !run.record.is_null());
    let runs =
        runs.map(|run| [start(run).unwrap_or_default(), shell::words(items(&run.record["command"]).iter().map(text))]);
    let runs = [["started", "command"].map(String::from)].into_iter().chain(runs).collect_vec();
    html! {
        table { @for (aspect, values) in environment.iter().filter(|(_, values)| !values.is_empty()) {
            tr { th { (aspect) } td {
                (values.iter().take(MOST_VALUES).join("; "))
                @if values.len() > MOST_VALUES { "; and " (values.len() - MOST_VALUES) " more" }
            } }
        } }
        p {} details { summary { "Every command" } (table(&runs)) }
    }
}
