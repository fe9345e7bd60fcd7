//! Timings that were recorded earlier: reading Tenzing's, and trying a tree search on any.

use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;
use serde::Deserialize;
use shakedown_backend::Random;

use super::Timed;
use crate::text::{Word, words};
use crate::{Policy, Tree, explore};

#[derive(Deserialize)]
struct TenzingOp {
    name: String,
    kind: Option<String>,
    stream: Option<u64>,
    event: Option<u64>,
}

/// A row `index|p01|p10|p50|p90|p99|stddev|op|op|...`, with the 10th percentile, by which Tenzing ranks.
pub fn parse_tenzing(row: &str) -> Result<Timed, String> {
    let fields = row.trim().trim_end_matches('|').split('|').collect_vec();
    let seconds = fields.get(2).and_then(|field| field.trim().parse::<f64>().ok()).filter(|_| fields.len() > 7);
    let seconds = seconds.ok_or("expected index|p01|p10|p50|p90|p99|stddev|op|op|...")?;
    // Its records and waits have no names, so each takes that of the last operation that it covers.
    let (mut steps, mut streams, mut latest, mut events) = (Vec::new(), Vec::new(), HashMap::new(), HashMap::new());
    for field in &fields[7..] {
        let op: TenzingOp = serde_json::from_str(field)
            .map_err(|error| format!("an operation is not as Tenzing writes them ({error})"))?;
        streams.extend(op.stream.filter(|stream| !streams.contains(stream)));
        let on = streams
            .iter()
            .position(|&stream| Some(stream) == op.stream)
            .map(|number| format!("@{number}"))
            .unwrap_or_default();
        let covered = |name: Option<&String>| name.cloned().unwrap_or("nothing".into());
        match op.kind.as_deref() {
            Some("CudaEventRecord") => {
                events.insert(op.event, covered(latest.get(&op.stream)));
                steps.push(format!("record({})", events[&op.event]));
            }
            Some("CudaEventSync" | "CudaStreamWaitEvent") => {
                steps.push(format!("wait({}){on}", covered(events.get(&op.event))))
            }
            _ if ["start", "end", "finish"].contains(&op.name.to_lowercase().as_str()) => {}
            _ => {
                let name = op.name.replace(
                    |letter: char| letter.is_whitespace() || letter.is_control() || "=@()".contains(letter),
                    "_",
                );
                steps.push(format!("{name}{on}"));
                latest.insert(op.stream, name);
            }
        }
    }
    Ok((steps.join(" "), seconds))
}

/// The recorded schedules as decisions, in the order of a live space: picks and operations, and then the rest.
struct Recording<'a>(BTreeMap<Vec<&'a str>, f64>);

impl<'a> Tree for Recording<'a> {
    type Move = &'a str;

    fn moves(&self, path: &[&'a str]) -> Vec<&'a str> {
        let below = self.0.range(path.to_vec()..).map(|(leaf, _)| leaf).take_while(|leaf| leaf.starts_with(path));
        below.filter_map(|leaf| leaf.get(path.len()).copied()).dedup().collect()
    }
}

/// The best time that a tree search finds in `measurements` looks at the recording.
pub fn replay(timings: &[Timed], policy: Policy, measurements: usize, random: Random) -> f64 {
    let is_sync = |word: &&str| matches!(words(word).next(), Some(Word::Step(step, _)) if step.contains('('));
    let leaves = timings.iter().map(|(schedule, seconds)| {
        (schedule.split_whitespace().filter(|word| !is_sync(word)).chain([schedule.as_str()]).collect(), *seconds)
    });
    let (recording, mut seen) = (Recording(leaves.collect()), Vec::new());
    let look = |path: &[&str]| {
        let time = recording.0.get(path).copied().filter(|_| seen.len() < measurements);
        seen.extend(time);
        Ok(time)
    };
    explore(&recording, policy, random, look).expect("looking a time up cannot fail");
    seen.into_iter().fold(f64::INFINITY, f64::min)
}
