//! A schedule as a TOML file that people can read and change.

use std::path::Path;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use shakedown_backend::{Error, Result};
use shakedown_launcher::config::read_text;
use shakedown_schedule::{Graph, Schedule};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Saved {
    format: u32,
    steps: Vec<String>,
    #[serde(default)]
    choices: toml::Table,
}

pub fn write<S>(path: &Path, schedule: &Schedule, graph: &Graph<S>, about: &str) -> Result<()> {
    let choices = schedule.choices(graph).into_iter().map(|(choice, option)| (choice.into(), option.into())).collect();
    let body = toml::to_string_pretty(&Saved { format: FORMAT, steps: schedule.step_words(graph), choices })
        .map_err(Error::runtime)?;
    let text = format!(
        "# {}\n# `spmv-brute run --schedule FILE` replays it. @ gives a stream.\n{body}",
        about.replace(char::is_control, " ")
    );
    std::fs::write(path, text).map_err(|why| Error::unwritable(path, why))
}

/// The schedule's words, for [`Schedule::parse`].
pub fn read(path: &Path) -> Result<String> {
    let fault = |why: String| Error::input(why).within(path.display());
    let table: toml::Table =
        read_text(path, 1 << 20)?.parse().map_err(|error| fault(format!("it is not a schedule file: {error}")))?;
    if let Some(format) = table.get("format").and_then(toml::Value::as_integer).filter(|&format| format > FORMAT.into())
    {
        return Err(fault(format!("it has format {format}, and this version reads up to {FORMAT}")));
    }
    let Saved { steps, choices, .. } =
        table.try_into().map_err(|error: toml::de::Error| fault(error.message().into()))?;
    let picks = choices
        .iter()
        .map(|(choice, option)| format!("{choice}={}", option.as_str().map_or(option.to_string(), String::from)));
    // These follow from how the ranks were started, so they do not bind a replay.
    let is_chosen = |pick: &String| !["route=host", "route=threads", "route=none"].contains(&pick.as_str());
    Ok(picks.filter(is_chosen).chain(steps).join(" "))
}
