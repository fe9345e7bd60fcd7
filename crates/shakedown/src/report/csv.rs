//! Every result as a row, with a column for every field.

use indexmap::IndexSet;
use itertools::Itertools;
use serde_json::Value;
use shakedown_backend::{Error, Result};

use crate::results::{Results, text};

const OF_RUN: [&str; 5] = ["unix_time", "commit", "driver", "mpi_library", "threads"];

/// A spreadsheet would run text that starts like a formula.
fn inert(text: String) -> String {
    let is_formula = text.trim_start_matches(' ').starts_with(['=', '+', '-', '@', '\t', '\r', '\n']);
    if is_formula { format!("'{text}") } else { text }
}

fn cell(value: &Value) -> String {
    if value.is_string() { inert(text(value)) } else { text(value) }
}

pub fn render(results: &Results) -> Result<Vec<u8>> {
    let fields = results.repeats().flat_map(|repeat| repeat.record.names());
    let fields: IndexSet<_> = fields.filter(|&field| field != "record").collect();
    let mut writer = csv::Writer::from_writer(Vec::new());
    let headings = fields.iter().copied().chain(OF_RUN).chain(["hosts"]);
    writer.write_record(headings.map(|heading| inert(heading.into()))).map_err(Error::runtime)?;
    for repeat in results.repeats() {
        let own =
            fields.iter().map(|&field| &repeat.record[field]).chain(OF_RUN.map(|field| &repeat.run.record[field]));
        let hosts = repeat.run.places.iter().map(|place| &place.host).dedup().join(" ");
        writer.write_record(own.map(cell).chain([inert(hosts)])).map_err(Error::runtime)?;
    }
    writer.into_inner().map_err(Error::runtime)
}
