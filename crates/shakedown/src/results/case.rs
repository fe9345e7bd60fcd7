//! A case: the results that have the same parameters.

use std::borrow::Cow;

use bytesize::ByteSize;
use indexmap::IndexMap;
use itertools::Itertools;
use rayon::prelude::*;
use shakedown_report::{Status, amount, counted, median};

use super::{Estimate, Results, Run, Stored, positive, text};

/// What is computed. `case` is there only if a suite got no results from it.
const PROBLEM: [&str; 28] = [
    "app",
    "case",
    "study",
    "scaling",
    "command",
    "mode",
    "routine",
    "kernel",
    "test",
    "type",
    "within_node",
    "first_pair",
    "space",
    "file",
    "nrhs",
    "matrix_b",
    "matrix_c",
    "cond",
    "side",
    "uplo",
    "diag",
    "trans",
    "trans_a",
    "trans_b",
    "alpha",
    "beta",
    "origin",
    "streams",
];
/// What changes along a scaling study.
const SIZE: [&str; 7] = ["ranks", "elements", "bytes", "matrix", "m", "n", "k"];
/// How it is computed, which a program may choose for itself.
const METHOD: [&str; 10] =
    ["backend", "route", "nb", "ib", "grid", "grid_order", "lookahead", "panel_threads", "itermax", "fallback"];

/// One `result` record.
#[derive(Clone, Copy)]
pub struct Repeat<'a> {
    pub record: &'a Stored,
    pub run: &'a Run,
}

/// A name, and its value as text.
type Field<'a> = (&'static str, Cow<'a, str>);

fn pick<'a>(record: &'a Stored, names: &'static [&'static str]) -> impl Iterator<Item = Field<'a>> {
    names.iter().filter_map(|&name| Some((name, record.text(name)?)))
}

fn key<'a>(fields: impl IntoIterator<Item = Field<'a>>) -> Vec<u8> {
    let mut key = Vec::with_capacity(256);
    // No text has this byte.
    fields.into_iter().for_each(|(name, value)| {
        [name.as_bytes(), value.as_bytes(), &[0xff]].iter().for_each(|part| key.extend(*part))
    });
    key
}

impl<'a> Repeat<'a> {
    fn problem(self) -> impl Iterator<Item = Field<'a>> {
        pick(self.record, &PROBLEM).chain(pick(self.record, &SIZE))
    }

    pub fn method(self) -> Vec<Field<'a>> {
        pick(self.record, &METHOD).chain(self.run.method.iter().map(|(name, value)| (*name, value.into()))).collect()
    }

    /// The same for every point of one scaling curve, and for the curves of its other routes.
    pub fn study_key(self) -> Vec<u8> {
        let size = pick(self.record, &SIZE).filter(|(name, _)| *name != "ranks" && self.record["scaling"].is_null());
        key(pick(self.record, &PROBLEM).chain(size).chain(pick(self.record, &["backend"])))
    }

    pub fn status(self) -> Status {
        self.record.status
    }

    /// Such as `dense-tester posv`.
    pub fn operation(self) -> String {
        pick(self.record, &["app", "command", "mode", "routine", "kernel", "test"]).map(|(_, word)| word).join(" ")
    }

    pub fn size(self) -> String {
        let record = self.record;
        match (record["bytes"].as_u64(), record["elements"].as_f64()) {
            (Some(bytes), _) => ByteSize(bytes).to_string(),
            (_, Some(elements)) => format!("{} elements", amount(elements)),
            _ if record["n"].is_null() => text(&record["matrix"]),
            _ if pick(record, &["m", "k"]).all(|(_, size)| Some(size) == record.text("n")) => {
                format!("n = {}", record["n"])
            }
            _ => pick(record, &["m", "n", "k"]).map(|(_, size)| size).join(" x "),
        }
    }

    /// Enough to know it by, in most company.
    pub fn label(self) -> String {
        let record = self.record;
        if let Some(case) = record["case"].as_str() {
            return case.into();
        }
        let parts = [
            Some(self.operation()),
            Some(self.size()),
            record["type"].as_str().map(|letter| format!("type {letter}")),
            record["ranks"].as_u64().map(|ranks| counted(ranks as usize, "rank")),
            record["within_node"].as_bool().filter(|within| !within).map(|_| "between nodes".into()),
            record["scaling"].as_str().map(|kind| format!("{kind} scaling")),
        ];
        parts.into_iter().flatten().filter(|part| !part.is_empty()).join(", ")
    }
}

pub struct Case<'a> {
    /// It tells this case from the others of its files.
    pub label: String,
    pub problem_key: Vec<u8>,
    pub method_key: Vec<u8>,
    /// There is at least one.
    pub repeats: Vec<Repeat<'a>>,
}

impl<'a> Case<'a> {
    pub fn latest(&self) -> Repeat<'a> {
        self.repeats[self.repeats.len() - 1]
    }

    /// Whether it only stands in for the results that a suite's launch did not give.
    pub fn is_stand_in(&self) -> bool {
        !self.latest().record["case"].is_null()
    }

    /// The suite's launch that it came from, or stands in for.
    pub fn launch(&self) -> Option<Cow<'a, str>> {
        self.latest().record.text("launch").or(self.latest().record.text("case"))
    }

    /// A failure counts, however often the case has also passed.
    pub fn worst(&self) -> Repeat<'a> {
        let order = [Status::Skipped, Status::Unchecked, Status::Pass, Status::Fail];
        let gravity = |repeat: &Repeat| order.iter().position(|&status| status == repeat.status());
        self.repeats.iter().copied().max_by_key(gravity).unwrap_or(self.latest())
    }

    pub fn status(&self) -> Status {
        self.worst().status()
    }

    /// Why it failed, or was skipped.
    pub fn reason(&self) -> String {
        let record = self.worst().record;
        match (record["reason"].as_str(), &record["info"]) {
            (Some(reason), _) => reason.into(),
            _ if self.status() == Status::Skipped => "it did not fit in memory, or does not run in this type".into(),
            (_, info) if positive(info).is_some() => format!("it was not solved: info is {info}"),
            _ => format!(
                "its check failed, with an error of {}",
                record["error"].as_f64().map_or("NaN".into(), shakedown_report::scientific)
            ),
        }
    }

    /// The median of a field over the repeats. A wrong result has no speed.
    pub fn figure(&self, field: &str) -> Option<f64> {
        let values = self.right().filter_map(|repeat| positive(&repeat.record[field])).collect_vec();
        (!values.is_empty()).then(|| median(&values))
    }

    pub fn time(&self) -> Option<Estimate> {
        Estimate::of(self.right().map(|repeat| repeat.record))
    }

    pub fn right(&self) -> impl Iterator<Item = Repeat<'a>> {
        self.repeats.iter().copied().filter(|repeat| repeat.status() != Status::Fail)
    }
}

impl Results {
    /// In the order of their first results.
    pub fn cases(&self) -> Vec<Case<'_>> {
        let keyed = |repeat: Repeat<'_>| (key(repeat.problem()), key(repeat.method()));
        let (repeats, mut groups) = (self.repeats().collect_vec(), IndexMap::<_, Vec<_>>::new());
        for (keys, repeat) in repeats.par_iter().copied().map(keyed).collect::<Vec<_>>().into_iter().zip(&repeats) {
            groups.entry(keys).or_default().push(*repeat);
        }
        let mut cases: Vec<_> = (groups.into_iter().collect_vec().into_par_iter())
            .map(|((problem_key, method_key), repeats)| Case {
                label: repeats[0].label(),
                problem_key,
                method_key,
                repeats,
            })
            .collect();
        let mut by_label = cases.iter_mut().collect_vec();
        by_label.par_sort_by(|a, b| a.label.cmp(&b.label));
        by_label.chunk_by_mut(|a, b| a.label == b.label).for_each(tell_apart);
        cases
    }
}

/// Adds the fields in which they differ to their labels.
fn tell_apart(namesakes: &mut [&mut Case]) {
    if namesakes.len() == 1 {
        return;
    }
    let fields: Vec<Vec<Field>> =
        namesakes.iter().map(|case| case.latest().problem().chain(case.latest().method()).collect()).collect();
    let common = fields[0].iter().filter(|field| fields.iter().all(|own| own.contains(field))).collect_vec();
    for (case, own) in namesakes.iter_mut().zip(&fields) {
        let own = own.iter().filter(|field| !common.contains(field));
        case.label.extend(own.map(|(name, value)| format!(", {name} {value}")));
    }
}
