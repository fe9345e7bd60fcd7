//! Latency and bandwidth by route, as `doctor` measured them.

use bytesize::ByteSize;
use indexmap::IndexMap;
use itertools::Itertools;
use maud::{Markup, html};
use shakedown_backend::Result;
use shakedown_report::{duration, figure};

use super::charts::{Curve, logarithmic, plain};
use super::{MOST_CHARTS, table};
use crate::results::{Case, text};

fn size(bytes: &f64) -> String {
    ByteSize(bytes.round() as u64).to_string().replace(".0 ", " ")
}

pub fn render(cases: &[Case]) -> Result<Option<Markup>> {
    let measured = cases.iter().filter(|case| case.latest().record["app"] == "doctor");
    let measured =
        measured.filter_map(|case| Some((case, case.figure("bytes")?, case.figure("seconds")?))).collect_vec();
    let has_several = |field: &str| !measured.iter().map(|(case, ..)| &case.latest().record[field]).all_equal();
    let qualifiers = ["backend", "ranks"].into_iter().filter(|field| has_several(field)).collect_vec();
    let mut routes = IndexMap::<_, Vec<_>>::new();
    // In the order of a scaling study, so that each keeps its colour.
    let place =
        |case: &Case| ["ipc", "host", "gpu-aware", "staged"].iter().position(|it| case.latest().record["route"] == *it);
    for point in measured.iter().sorted_by_key(|(case, ..)| place(case).unwrap_or(usize::MAX)) {
        let record = point.0.latest().record;
        let name = text(&record[if record["test"] == "exchange" { "route" } else { "test" }]);
        let span = (record["within_node"] == false).then(|| "between nodes".into());
        // An odd rank or node gets a round of its own.
        let pair = record["first_pair"][1].as_u64().filter(|&rank| rank > 1).map(|rank| format!("to rank {rank}"));
        let more = qualifiers.iter().map(|field| format!("{field} {}", text(&record[field])));
        routes.entry([name].into_iter().chain(span).chain(pair).chain(more).join(", ")).or_default().push(point);
    }
    routes.values_mut().for_each(|points| points.sort_by(|a, b| a.1.total_cmp(&b.1)));
    let curves = |height: fn(f64, f64) -> f64| -> Vec<Curve> {
        let exchanges =
            routes.iter().filter(|(_, points)| points[0].0.latest().record["test"] == "exchange").take(MOST_CHARTS);
        exchanges
            .map(|(name, points)| (name.clone(), points.iter().map(|it| (it.1, height(it.1, it.2))).collect()))
            .collect()
    };
    let (latency, bandwidth) = (curves(|_, seconds| seconds * 1e6), curves(|bytes, seconds| bytes / seconds / 1e9));
    let charts = [(&latency, "time of an exchange, us"), (&bandwidth, "GB/s in each direction")];
    let charts = charts.into_iter().filter(|(curves, _)| !curves.is_empty());
    let charts: Vec<_> =
        charts.map(|(curves, title)| logarithmic(curves, ("message", &size), (title, &plain))).try_collect()?;

    let headings =
        ["route", "smallest message", "its time", "largest message", "its GB/s", "reference: smallest, largest"];
    let rows = routes.iter().map(|(name, points)| {
        let (small, large) = (points[0], points[points.len() - 1]);
        let times =
            [small, large].into_iter().filter_map(|point| point.0.figure("ref_seconds")).map(duration).join(", ");
        let reference = large.0.latest().record["ref_name"].as_str().map(|name| format!("{name}: {times}"));
        [
            name.clone(),
            size(&small.1),
            duration(small.2),
            size(&large.1),
            figure(large.1 / large.2 / 1e9),
            reference.unwrap_or("-".into()),
        ]
    });
    let rows = [headings.map(String::from)].into_iter().chain(rows).collect_vec();
    Ok((!routes.is_empty()).then(|| {
        html! {
            @if measured.iter().any(|(case, ..)| case.latest().run.is_sharing) {
                p.aside { "These ranks shared a device, so this does not show the link between two." }
            }
            div.beside { @for chart in charts { (chart) } }
            (table(&rows))
        }
    }))
}
