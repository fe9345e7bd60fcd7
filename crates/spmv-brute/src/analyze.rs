//! `spmv-brute analyze`: classes and design rules from a log, a result file, or a recording of Tenzing's.

use std::path::Path;

use indexmap::IndexMap;
use itertools::Itertools;
use serde_json::Value;
use shakedown_backend::{Error, Result};
use shakedown_launcher::Rank;
use shakedown_launcher::config::read_text;
use shakedown_report::{Record, Status, check_format, duration, lower_median};
use shakedown_schedule::Strategy;
use shakedown_schedule::analysis::{Analysis, Timed, parse_tenzing, replay};

use crate::search::flags::{SearchFlags, name_of};
use crate::search::log::{self, LARGEST_LOG};

/// The right schedules of the file's last search.
fn ours(text: &str) -> Result<Vec<Timed>, String> {
    let (mut runs, mut timed) = (0, Vec::new());
    for record in log::records(text) {
        check_format(&record["format"])?;
        runs += usize::from(record["record"] == "run");
        let sample =
            log::sample_of(&record).filter(|_| record["record"] == "sample" || record["record"] == "measurement");
        let search: [Value; 3] = [record["search"].clone(), record["type"].clone(), runs.into()];
        timed.extend(
            sample.filter(|_| record["status"] == "pass" && record["reference"] != true).map(|sample| (search, sample)),
        );
    }
    let (last, mut samples) = (timed.last().map(|(search, _)| search.clone()), IndexMap::<_, Vec<_>>::new());
    for (_, sample) in timed.into_iter().filter(|(search, _)| Some(search) == last.as_ref()) {
        samples.entry(sample.schedule).or_default().push(sample.seconds);
    }
    Ok(samples.into_iter().map(|(schedule, samples)| (schedule, lower_median(&samples))).collect())
}

fn read(path: &Path) -> Result<Vec<Timed>> {
    let text = read_text(path, LARGEST_LOG)?;
    let own = ours(&text).map_err(|why| Error::input(why).within(path.display()))?;
    if !own.is_empty() {
        return Ok(own);
    }
    let is_row = |(_, line): &(usize, &str)| line.contains('|') && !line.trim_start().starts_with(['{', '#', '%']);
    let rows = (1..).zip(text.split_inclusive('\n')).filter(is_row).map(|(number, row)| {
        let timed = parse_tenzing(row).and_then(|timed| {
            if timed.1 > 0.0 && timed.1.is_finite() {
                Ok(timed)
            } else {
                Err("its time is not a positive number".into())
            }
        });
        (timed.map_err(|why| Error::input(why).within(format!("{}:{number}", path.display()))), row.ends_with('\n'))
    });
    // A last row with no line end may have been torn by a kill.
    rows.filter(|(timed, is_whole)| timed.is_ok() || *is_whole).map(|(timed, _)| timed).try_collect()
}

/// Called on the lead.
pub fn analyze(rank: &Rank, path: &Path, flags: &SearchFlags) -> Result<()> {
    let timings = read(path)?;
    let nothing = || {
        Error::input(format!(
            "{} has no timed schedules: it should be a search's log or results, or a file of Tenzing's",
            path.display()
        ))
    };
    let analysis = Analysis::new(timings.clone(), flags.fit, rank.random()).ok_or_else(nothing)?;
    rank.say(format!("\n{analysis}"))?;
    let best = timings.iter().map(|(_, seconds)| *seconds).fold(f64::INFINITY, f64::min);
    let mut fields = Record::default()
        .with("command", "analyze")
        .with("file", path.display().to_string())
        .with("schedules", timings.len());
    fields = fields
        .with("classes", analysis.classes().len())
        .with("class_list", analysis.classes())
        .with("rule_accuracy", analysis.accuracy())
        .with("best_seconds", best);
    if let Some((name, Strategy::Mcts(policy))) = flags.strategy.map(|name| (name_of(name), name.into())) {
        let looks = flags.limits().schedules;
        let found = replay(&timings, policy, looks, rank.random());
        rank.say(format!(
            "Replayed on these times, {name} finds {} in {looks} measurements: {:.1}% from the best.",
            duration(found),
            100.0 * (found / best - 1.0)
        ))?;
        fields = fields.with("strategy", name).with("found_seconds", found);
    }
    rank.report_by("none", None, Status::Unchecked, fields)
}
