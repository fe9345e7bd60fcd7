//! What each search found: its winner, its performance classes and their rules.

use itertools::Itertools;
use maud::{Markup, html};
use serde_json::Value;
use shakedown_backend::Result;
use shakedown_report::{counted, duration};

use super::charts::{Curve, linear, plain};
use super::{MOST_CHARTS, left_out};
use crate::results::{Case, Repeat, items, text};

/// The sorted times of each class, thinned to what a chart can show.
fn curves(Repeat { record, run }: Repeat) -> Vec<Curve> {
    const MOST_POINTS: usize = 200;
    let times =
        run.schedule_seconds.get(&text(&record["type"])).into_iter().flatten().copied().sorted_by(f64::total_cmp);
    let (step, classes) = (times.len().div_ceil(MOST_POINTS).max(1), items(&record["class_list"]));
    let mut points = (1..).map(f64::from).zip(times.map(|seconds| seconds * 1e6));
    let sizes = classes.iter().filter_map(|class| class["schedules"].as_u64()).pad_using(1, |_| u64::MAX);
    let curve = |(number, size): (usize, u64)| {
        let own = points.by_ref().take(size as usize).collect_vec();
        let name = if classes.is_empty() { "all".into() } else { format!("class {number}") };
        (name, own.iter().step_by(step).chain(own.last()).copied().collect_vec())
    };
    (1..).zip(sizes).map(curve).filter(|(_, points)| !points.is_empty()).collect()
}

fn time(value: &Value) -> String {
    value.as_f64().map_or("-".into(), duration)
}

fn search(case: &Case) -> Result<Markup> {
    let (record, curves) = (case.latest().record, curves(case.latest()));
    let chart = (!curves.is_empty())
        .then(|| linear(&curves, ("schedules, from the fastest", &plain), ("time, us", &plain)))
        .transpose()?;
    let gain = |field: &str| Some(record[field].as_f64()? / record["seconds"].as_f64()?);
    let classes = items(&record["class_list"]);
    Ok(html! {
        h3 { (case.label) }
        p {
            "The best of " (text(&record["measured"])) " measured schedules takes " b { (time(&record["seconds"])) } ". "
            @if let Some(gain) = gain("textbook_seconds") { "It has " (format!("{gain:.2}")) " times the speed of the textbook overlap" }
            @if let Some(gain) = gain("ref_seconds") { ", and " (format!("{gain:.2}")) " times that of the vendor's kernels with plain MPI" }
            "." @if record["only_noise"] == true { " The differences are only noise." }
        }
        p { code { (text(&record["schedule"])) } }
        div.beside {
            @if let Some(chart) = chart { (chart) }
            div {
                @for (number, class) in (1..).zip(classes) {
                    p {
                        b { "Class " (number) ": " } (counted(class["schedules"].as_u64().unwrap_or(0) as usize, "schedule"))
                        ", from " (time(&class["fastest_seconds"])) " to " (time(&class["slowest_seconds"])) ". "
                        @if !items(&class["rules"]).is_empty() {
                            @if classes.len() == 1 { "A schedule is in the fastest fifth:" } @else { "A schedule is in it:" }
                        }
                    }
                    ul { @for rule in items(&class["rules"]) { li { (text(rule)) } } }
                }
                p.aside { @match record["rule_accuracy"].as_f64() {
                    Some(share) => { "The rules are right for " (format!("{:.0}%", 100.0 * share)) " of the schedules that they were not fitted to." }
                    None => "The times do not fall into separate classes, and no rules explain the fastest.",
                } }
            }
        }
    })
}

pub fn render(cases: &[Case]) -> Result<Option<Markup>> {
    let searches = cases.iter().filter(|case| case.latest().record["command"] == "search").collect_vec();
    let sections: Vec<_> = searches.iter().take(MOST_CHARTS).map(|case| search(case)).try_collect()?;
    Ok((!searches.is_empty())
        .then(|| html! { @for section in sections { (section) } (left_out(searches.len(), MOST_CHARTS)) }))
}
