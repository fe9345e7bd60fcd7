//! The `[suite]` and `[[case]]` tables of a run file, and the launches that their lists make.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use itertools::Itertools;
use shakedown_backend::{Error, Result};
use shakedown_launcher::config::{Config, Entry, PROGRAMS, Shape, unknown};
use shakedown_launcher::values;

use super::sizes;
use super::variant::{Flag, Scaling, Variant};
use crate::job::flags::LARGEST_COUNT;

const SUITE_KEYS: [&str; 4] = ["name", "description", "rounds", "time-limit"];
const CASE_KEYS: [&str; 7] = ["program", "name", "ranks", "least-ranks", "scaling", "when", "time-limit"];
const MOST_LAUNCHES: usize = 10_000;

type Shapes = BTreeMap<String, Shape>;

pub struct Suite {
    pub rounds: usize,
    pub variants: Vec<Variant>,
}

fn parse<T, E: ToString>(entry: Option<&Entry>, parser: impl Fn(&str) -> Result<T, E>) -> Result<Option<T>> {
    let parse = |entry: &Entry| {
        parser(entry.value()?).map_err(|why| entry.error(format!("`{}`: {}", entry.key, why.to_string())))
    };
    entry.map(parse).transpose()
}

fn one_of<'a, T: Copy>(what: &'a str, known: &'a [(&str, T)]) -> impl Fn(&str) -> Result<T, String> {
    move |word| {
        let found = known.iter().find(|(name, _)| name.eq_ignore_ascii_case(word.trim()));
        found.map(|(_, value)| *value).ok_or_else(|| unknown(what, word, known.iter().map(|(name, _)| *name)))
    }
}

/// A bare number is refused, since `time` under `[job]` counts minutes and `timeout` seconds.
fn time_limit(text: &str) -> Result<Duration, &'static str> {
    let limit = humantime::parse_duration(&text.to_lowercase()).ok().filter(|limit| !limit.is_zero());
    limit.ok_or("expected a time with its unit, such as 90s or 10m")
}

fn too_many() -> Error {
    Error::input(format!("a suite has at most {MOST_LAUNCHES} launches"))
}

/// `all` is the job's ranks.
fn rank_counts(entry: Option<&Entry>, all: usize) -> Result<Vec<usize>> {
    let Some(entry) = entry else { return Ok(vec![all]) };
    let counts = |word: &str| match word.trim() {
        "all" => Ok(vec![all]),
        "doubling" => Ok((0..).map(|power| 1 << power).take_while(|&count| count < all).chain([all]).collect()),
        number => {
            values::positive(number).ok().filter(|&count| count <= LARGEST_COUNT).map(|count| vec![count]).ok_or_else(
                || {
                    entry.error(format!(
                        "`ranks` takes numbers from 1 to {LARGEST_COUNT}, \"all\" or \"doubling\", not `{number}`"
                    ))
                },
            )
        }
    };
    entry.values.iter().flat_map(|value| value.split(',')).map(counts).flatten_ok().collect()
}

impl Suite {
    /// `shapes_of` asks a program how it takes its flags.
    pub fn read(config: &Config, all_ranks: usize, shapes_of: impl Fn(&str) -> Result<Shapes>) -> Result<Self> {
        if let Some(entry) = config.section("suite").find(|entry| !SUITE_KEYS.contains(&entry.key.as_str())) {
            return Err(entry.error(unknown("key", &entry.key, SUITE_KEYS)));
        }
        let rounds = parse(config.get("suite", "rounds"), values::positive)?.unwrap_or(1);
        let limit = parse(config.get("suite", "time-limit"), time_limit)?.unwrap_or(Duration::from_secs(600));
        let (mut variants, mut shapes) = (Vec::new(), HashMap::new());
        for entries in config.cases() {
            let own = |key: &str| entries.iter().copied().find(|entry| entry.key == key);
            if let Some(empty) = entries.iter().find(|entry| entry.values.is_empty()) {
                return Err(empty.error(format!("`{}` is an empty list", empty.key)));
            }
            let program = parse(own("program"), one_of("program", &PROGRAMS.map(|name| (name, name))))?;
            let program = program.ok_or_else(|| {
                entries[0].error(format!("this case needs a `program`: one of {}", PROGRAMS.join(", ")))
            })?;
            if !shapes.contains_key(program) {
                shapes.insert(program, shapes_of(program)?);
            }
            let case = Variant {
                place: entries[0].place.clone(),
                program: program.into(),
                name: own("name").map(Entry::value).transpose()?.map(String::from),
                ranks: parse(own("least-ranks"), values::positive)?.unwrap_or(1).min(LARGEST_COUNT),
                flags: Vec::new(),
                scaling: parse(
                    own("scaling"),
                    one_of("kind", &[("strong", Scaling::Strong), ("weak", Scaling::Weak)]),
                )?,
                is_for_gpus: parse(own("when"), one_of("hardware", &[("cpu", false), ("gpu", true)]))?,
                time_limit: parse(own("time-limit"), time_limit)?.unwrap_or(limit),
            };
            let flags = entries.iter().filter(|entry| !CASE_KEYS.contains(&entry.key.as_str()));
            let choices: Vec<_> = flags.map(|entry| choices(&case, entry, &shapes[program])).try_collect()?;
            let counts = rank_counts(own("ranks"), all_ranks)?.into_iter().map(|count| count.max(case.ranks));
            let counts = counts.sorted().dedup().collect_vec();
            let launches = choices.iter().map(Vec::len).fold(counts.len(), usize::saturating_mul);
            if launches.saturating_add(variants.len()).saturating_mul(rounds) > MOST_LAUNCHES {
                return Err(too_many().within(&case.place));
            } else if case.scaling.is_some() && !choices.iter().flatten().any(|flag| sizes::is_size(&flag.key)) {
                return Err(
                    entries[0].error("a scaling study needs its size: give `size`, `elements`, `matrix` or `dim`")
                );
            }
            let sweep = counts.into_iter().cartesian_product(choices.into_iter().multi_cartesian_product());
            let sweep = sweep.map(|(ranks, mut flags)| {
                // One rank sends nothing.
                flags.retain(|flag| ranks > 1 || flag.key != "route");
                Variant { ranks, flags, ..case.clone() }
            });
            variants.extend(sweep.unique_by(Variant::label));
        }
        Ok(Self { rounds, variants })
    }
}

/// A list is swept, unless the program takes it whole.
fn choices(case: &Variant, entry: &Entry, shapes: &Shapes) -> Result<Vec<Flag>> {
    let Entry { key, values, .. } = entry;
    let shape = match shapes.get(key) {
        _ if key == "output" => return Err(entry.error("a suite has one result file: give it as --output")),
        Some(Shape::Switch) if values.iter().any(|value| value != "true" && value != "false") => {
            return Err(entry.error(format!("`{key}` must be true or false")));
        }
        Some(&shape) => shape,
        None => return Err(entry.error(unknown("key", key, shapes.keys().map(String::as_str).chain(CASE_KEYS)))),
    };
    let is_whole = shape == Shape::List && !(case.scaling.is_some() && sizes::is_size(key));
    let lists = values.chunks(if is_whole { values.len() } else { 1 });
    let is_swept = lists.len() > 1;
    Ok(lists.map(|values| Flag { key: key.clone(), shape, values: values.into(), is_swept }).collect())
}
