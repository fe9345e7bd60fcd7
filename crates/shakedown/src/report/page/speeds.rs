//! Each mini-app beside its ceiling and the vendor's library.

use std::collections::HashMap;

use itertools::Itertools;
use maud::{Markup, html};
use shakedown_backend::Result;
use shakedown_report::{duration, figure, scientific};

use super::charts::{Axis, Bar, bars, plain};
use super::{left_out, table};
use crate::results::{Case, text};

const MOST_BARS: usize = 40;

struct App {
    name: &'static str,
    subject: &'static str,
    /// The field of its speed, and that speed's unit.
    rate: [&'static str; 2],
    /// The field of its ceiling, if its results have one, and what that ceiling is.
    ceiling: [&'static str; 2],
}

const APPS: [App; 3] = [
    App {
        name: "vecadd",
        subject: "Memory bandwidth",
        rate: ["gbytes_per_s", "GB/s"],
        ceiling: ["copy_gbytes_per_s", "a device copy"],
    },
    App {
        name: "spmv-brute",
        subject: "Sparse product",
        rate: ["gbytes_per_s", "GB/s"],
        ceiling: ["ceiling_gbytes_per_s", "a device copy"],
    },
    App {
        name: "dense-tester",
        subject: "Dense solvers",
        rate: ["gflops", "GFLOP/s"],
        ceiling: ["", "gemm in the same type"],
    },
];

impl App {
    /// The unit that suits a speed, and how many of the program's own it has.
    fn unit(&self, speed: f64) -> (String, f64) {
        if speed < 1e4 { (self.rate[1].into(), 1.0) } else { (self.rate[1].replacen('G', "T", 1), 1e3) }
    }

    fn written(&self, speed: f64) -> String {
        let (unit, size) = self.unit(speed);
        format!("{} {unit}", figure(speed / size))
    }

    /// Scaling studies have a section of their own.
    fn speeds<'a>(&self, cases: &'a [Case]) -> Vec<(&'a Case<'a>, Bar)> {
        let own = cases
            .iter()
            .filter(|case| case.latest().record["app"] == self.name && case.latest().record["scaling"].is_null());
        let timed = own.filter_map(|case| Some((case, case.figure(self.rate[0])?))).collect_vec();
        let kind = |case: &'a Case| ["backend", "type", "ranks"].map(|field| &case.latest().record[field]);
        let products = timed.iter().filter(|(case, _)| case.latest().record["routine"] == "gemm");
        let products: HashMap<_, _> =
            products.map(|&(case, rate)| (kind(case), rate)).into_grouping_map().reduce(|a, _, b| a.max(b));
        let bar = |(case, ours): (&'a Case, f64)| {
            let ceiling = case.figure(self.ceiling[0]).or(products.get(&kind(case)).copied());
            let gain = case.figure("ref_seconds").zip(case.figure("seconds")).map(|(theirs, own)| theirs / own);
            let remark = [
                Some(self.written(ours)),
                ceiling.map(|ceiling| format!("{:.0}% of the ceiling", 100.0 * ours / ceiling)),
                gain.map(|gain| format!("{gain:.2} × {}", text(&case.latest().record["ref_name"]))),
            ];
            let label = case
                .label
                .trim_start_matches(self.name)
                .trim_start_matches(" run")
                .trim_start_matches([' ', ','])
                .into();
            (
                case,
                Bar {
                    label,
                    remark: remark.into_iter().flatten().join("  ·  "),
                    ours,
                    vendor: gain.map(|gain| ours / gain),
                    ceiling,
                },
            )
        };
        timed.into_iter().map(bar).collect()
    }

    fn section(&self, cases: &[Case]) -> Result<Option<Markup>> {
        let (cases, speeds): (Vec<_>, Vec<_>) = self.speeds(cases).into_iter().unzip();
        if cases.is_empty() {
            return Ok(None);
        }
        let rows = cases.iter().zip(&speeds).map(|(case, bar)| {
            let [time, reference] =
                ["seconds", "ref_seconds"].map(|field| case.figure(field).map_or("-".into(), duration));
            let error = case.worst().record["error"].as_f64().map_or("-".into(), scientific);
            [bar.label.clone(), time, reference, error, case.status().to_string()]
        });
        let rows =
            [["case", "time", "reference", "error", "check"].map(String::from)].into_iter().chain(rows).collect_vec();
        let (unit, size) = self.unit(speeds.iter().map(|bar| bar.ours).fold(0.0, f64::max));
        let axis: Axis = (&unit, &|speed| plain(&(speed / size)));
        let chart = bars(&speeds[..speeds.len().min(MOST_BARS)], axis, &format!("the ceiling: {}", self.ceiling[1]))?;
        Ok(Some(html! {
            h3 { (self.subject) ": " (self.name) }
            (chart)
            (left_out(speeds.len(), MOST_BARS))
            @if cases.iter().any(|case| case.latest().record["precision"].is_string()) {
                p.aside { "A mixed solver is credited with the plain one's operations, so it can pass the ceiling." }
            }
            details { summary { "Times and errors" } (table(&rows)) }
        }))
    }
}

pub fn render(cases: &[Case]) -> Result<Option<Markup>> {
    let sections: Vec<_> = APPS.iter().filter_map(|app| app.section(cases).transpose()).try_collect()?;
    Ok((!sections.is_empty()).then(|| html! { @for section in sections { (section) } }))
}

/// The best that each program reached.
pub fn highlights(cases: &[Case]) -> Markup {
    let best = |app: &App| {
        // A plain solver says more than a bare product, or than a mixed solver's nominal rate.
        let is_telling =
            |case: &Case| case.latest().record["precision"].is_null() && case.latest().record["routine"] != "gemm";
        let speeds = app.speeds(cases).into_iter().map(|(case, bar)| (is_telling(case), bar));
        speeds.max_by(|a, b| a.0.cmp(&b.0).then(a.1.ours.total_cmp(&b.1.ours))).map(|(_, bar)| bar)
    };
    let exchanges = cases.iter().filter(|case| case.latest().record["test"] == "exchange");
    let quickest =
        exchanges.filter_map(|case| Some((case.figure("seconds")?, case))).min_by(|a, b| a.0.total_cmp(&b.0));
    let cards = APPS.iter().filter_map(|app| best(app).map(|bar| (app.subject, app.written(bar.ours), bar.label)));
    let latency = quickest.map(|(seconds, case)| {
        ("Exchange", duration(seconds), format!("by the route {}", text(&case.latest().record["route"])))
    });
    html! { div.cards { @for (subject, value, case) in cards.chain(latency) {
        div.card { b { (subject) ", at best" } big { (value) } div.aside { (case) } }
    } } }
}
