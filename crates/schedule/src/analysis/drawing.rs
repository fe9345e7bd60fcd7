//! Times and schedules, drawn in text.

use itertools::Itertools;
use shakedown_report::duration;

use super::Timed;
use crate::text::{Word, words};

/// The sorted times from left to right, each marked with its class, on a scale of logarithms.
pub(super) fn plot(sorted: &[Timed], bounds: &[usize]) -> String {
    const ROWS: usize = 12;
    const COLUMNS: usize = 72;
    let (least, columns) = (sorted[0].1, COLUMNS.min(sorted.len()));
    let step = (sorted[sorted.len() - 1].1 / least).ln() / (ROWS - 1) as f64;
    let marks = (0..columns).map(|column| {
        let place = column * (sorted.len() - 1) / (columns - 1).max(1);
        let class = bounds.partition_point(|&start| start <= place);
        (((sorted[place].1 / least).ln() / step).round() as usize, char::from_digit(class as u32, 36).unwrap_or('+'))
    });
    let marks = marks.collect_vec();
    let line = |row: usize| {
        let marks: String = marks.iter().map(|&(own, mark)| if own == row { mark } else { ' ' }).collect();
        format!("{:>10} |{}\n", duration(least * (step * row as f64).exp()), marks.trim_end())
    };
    (0..if step > 0.0 { ROWS } else { 1 }).rev().map(line).collect()
}

/// A line for the host and for each stream, with the steps from left to right in the order of their issue.
pub(super) fn by_stream(schedule: &str) -> String {
    let (mut picks, mut steps) = (Vec::new(), Vec::new());
    words(schedule).for_each(|word| match word {
        Word::Pick(choice, option) => picks.push(format!("{choice}={option}")),
        Word::Step(step, stream) => {
            let recorded =
                crate::text::argument(step, "record").and_then(|op| steps.iter().find(|(earlier, _)| *earlier == op));
            steps.push((step, recorded.map_or(stream, |(_, stream)| *stream)));
        }
    });
    let line = |place: Option<usize>| {
        let cells =
            steps.iter().map(|&(step, own)| if own == place { step.into() } else { ".".repeat(step.chars().count()) });
        format!("  {:9} {}", place.map_or("host".into(), |stream| format!("stream {stream}")), cells.format(" "))
    };
    let lines = steps.iter().map(|(_, place)| *place).sorted().dedup().map(line);
    (!picks.is_empty()).then(|| format!("  {}", picks.join(" "))).into_iter().chain(lines).join("\n")
}
