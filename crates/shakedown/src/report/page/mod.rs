//! The report as one page, with nothing in it that needs a network or a script.

mod charts;
mod placement;
mod provenance;
mod routes;
mod schedules;
mod speeds;

use itertools::Itertools;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use shakedown_backend::Result;

use super::Digest;
use super::findings::Severity;
use super::scaling::{Study, Table};
use crate::abridged;
use crate::compare::{Change, Comparison, Row};
use crate::results::environment;

/// A page stays readable, and quick to open, however many results there are.
const MOST_ROWS: usize = 300;
const MOST_CHARTS: usize = 24;

/// The first row is the headings.
fn table(rows: &[impl AsRef<[String]>]) -> Markup {
    const LONGEST_UNBROKEN: usize = 24;
    html! {
        div.scrolls { table {
            thead { tr { @for heading in rows[0].as_ref() { th { (heading) } } } }
            tbody { @for row in rows[1..].iter().take(MOST_ROWS) { tr { @for cell in row.as_ref() { td.unbroken[cell.len() <= LONGEST_UNBROKEN] { (cell) } } } } }
        } }
        (left_out(rows.len() - 1, MOST_ROWS))
    }
}

fn left_out(count: usize, shown: usize) -> Markup {
    html! { @if count > shown { p.aside { (count - shown) " more are left out here. " code { "--csv" } " has every result." } } }
}

fn verdicts(digest: &Digest) -> Markup {
    let gravest = digest.findings.list.first().map_or(Severity::Note, |finding| finding.severity);
    let is_sound = gravest != Severity::Problem && !digest.cases.is_empty();
    html! {
        p.headline.(if is_sound { "sound" } else { "problem" }) { (digest.findings.headline) }
        (speeds::highlights(&digest.cases))
        ul.findings { @for finding in &digest.findings.list {
            li { span.tag.(finding.severity) { (finding.severity) } div {
                (finding.sentence)
                @if let Some(remedy) = &finding.remedy { div.aside { "Fix: " (remedy) } }
            } }
        } }
    }
}

fn changes(comparison: &Comparison) -> Markup {
    let rows = |is_quiet: bool| {
        let rows = comparison.rows.iter().filter(|row| (row.change >= Change::New) == is_quiet);
        [Row::HEADINGS.map(String::from)].into_iter().chain(rows.map(Row::cells)).collect_vec()
    };
    let (flagged, quiet) = (rows(false), rows(true));
    let differences =
        [["what differs", "baseline", "new"].map(String::from)].into_iter().chain(comparison.differences.clone());
    html! {
        p { (comparison.verdict()) }
        @if flagged.len() > 1 { (table(&flagged)) }
        @if comparison.differences.is_empty() { p { "The environment is the same." } } @else { (table(&differences.collect_vec())) }
        @if quiet.len() > 1 { details { summary { "The other cases" } (table(&quiet)) } }
    }
}

fn scaling(digest: &Digest) -> Result<Option<Markup>> {
    let tables = Study::all(&digest.cases).iter().flat_map(Study::tables).collect_vec();
    let study = |Table { title, caption, measure, rows, curves }: &Table| -> Result<_> {
        let chart = charts::efficiency(curves, &format!("{}, %", measure.to_lowercase()))?;
        Ok(html! { h3 { (title) } div.beside { (chart) div { p.aside { (caption) } (table(rows)) } } })
    };
    let studies: Vec<_> = tables.iter().take(MOST_CHARTS).map(study).try_collect()?;
    Ok((!tables.is_empty()).then(|| {
        html! {
            p.aside { "Each percentage is the speed for each device, over that of the first row." }
            @for study in studies { (study) }
            (left_out(tables.len(), MOST_CHARTS))
        }
    }))
}

pub fn render(digest: &Digest) -> Result<String> {
    let Digest { results, cases, comparison, .. } = digest;
    let environment = environment(&results.runs);
    let hardware = if environment["GPU"].is_empty() { &environment["CPU"] } else { &environment["GPU"] };
    let title =
        format!("Shakedown of {}", abridged(if hardware.is_empty() { &environment["hosts"] } else { hardware }));
    let sections = [
        ("verdicts", "Verdicts", Some(verdicts(digest))),
        ("changes", "Since the baseline", comparison.as_ref().map(changes)),
        ("placement", "Placement", placement::render(results)),
        ("routes", "Routes", routes::render(cases)?),
        ("speeds", "Mini-apps", speeds::render(cases)?),
        ("scaling", "Scaling", scaling(digest)?),
        ("schedules", "Schedules", schedules::render(cases)?),
        ("provenance", "Provenance", Some(provenance::render(results, &environment))),
    ];
    let sections = sections.into_iter().filter_map(|(id, heading, body)| Some((id, heading, body?))).collect_vec();
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { (title) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                header {
                    h1 { (title) }
                    p.aside { (provenance::when_and_where(results, &environment["hosts"])) }
                    nav { @for (id, heading, _) in &sections { a href={ "#" (id) } { (heading) } } }
                }
                @for (id, heading, body) in &sections { section id=(id) { h2 { (heading) } (body) } }
            }
        }
    };
    Ok(page.into_string())
}
