//! The `[suite]` and `[[case]]` tables of a run file, and the launches that their lists make.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use itertools::Itertools;
use shakedown_backend::{Error, Result};
use shakedown_launcher::config::{Config, Entry, PROGRAMS, Shape, unknown};
use shakedown_launcher::values;

use super::sizes;

const SUITE_KEYS: [&str; 4] = ["name", "description", "rounds", "time-limit"];
const CASE_KEYS: [&str; 7] = ["program", "name", "ranks", "least-ranks", "scaling", "when", "time-limit"];
const MOST_LAUNCHES: usize = 10_000;

pub type Shapes = BTreeMap<String, Shape>;

#[derive(Clone, Copy, PartialEq)]
pub enum Scaling {
    Strong,
    Weak,
}

impl Scaling {
    pub fn name(self) -> &'static str {
        ["strong", "weak"][self as usize]
    }
}

pub struct Suite {
    pub rounds: usize,
    pub variants: Vec<Variant>,
}

#[derive(Clone)]
pub struct Flag {
    pub key: String,
    pub shape: Shape,
    pub values: Vec<String>,
    is_swept: bool,
}

/// One point of a case's sweep.
#[derive(Clone)]
pub struct Variant {
    /// Where its case starts.
    pub place: String,
    pub program: String,
    name: Option<String>,
    pub ranks: usize,
    pub flags: Vec<Flag>,
    pub scaling: Option<Scaling>,
    /// `None` if it is for any backend.
    pub is_for_gpus: Option<bool>,
    pub time_limit: Duration,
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
        number => values::positive(number)
            .ok()
            .filter(|&count| count <= 1_000_000)
            .map(|count| vec![count])
            .ok_or_else(|| {
                entry.error(format!("`ranks` takes numbers from 1 to 1000000, \"all\" or \"doubling\", not `{number}`"))
            }),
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
                ranks: parse(own("least-ranks"), values::positive)?.unwrap_or(1).min(1_000_000),
                flags: Vec::new(),
                scaling: parse(
                    own("scaling"),
                    one_of("kind", &[("strong", Scaling::Strong), ("weak", Scaling::Weak)]),
                )?,
                is_for_gpus: parse(own("when"), one_of("hardware", &[("cpu", false), ("gpu", true)]))?,
                time_limit: parse(own("time-limit"), time_limit)?.unwrap_or(limit),
            };
            let flags = entries.iter().filter(|entry| !CASE_KEYS.contains(&entry.key.as_str()));
            let choices: Vec<_> = flags.map(|entry| case.choices(entry, &shapes[program])).try_collect()?;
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

impl Variant {
    /// A list is swept, unless the program takes it whole.
    fn choices(&self, entry: &Entry, shapes: &Shapes) -> Result<Vec<Flag>> {
        let Entry { key, values, .. } = entry;
        let shape = match shapes.get(key) {
            _ if key == "output" => return Err(entry.error("a suite has one result file: give it as --output")),
            Some(Shape::Switch) if values.iter().any(|value| value != "true" && value != "false") => {
                return Err(entry.error(format!("`{key}` must be true or false")));
            }
            Some(&shape) => shape,
            None => return Err(entry.error(unknown("key", key, shapes.keys().map(String::as_str).chain(CASE_KEYS)))),
        };
        let is_whole = shape == Shape::List && !(self.scaling.is_some() && sizes::is_size(key));
        let lists = values.chunks(if is_whole { values.len() } else { 1 });
        let is_swept = lists.len() > 1;
        Ok(lists.map(|values| Flag { key: key.clone(), shape, values: values.into(), is_swept }).collect())
    }

    pub fn value(&self, key: &str) -> Option<&str> {
        self.flags.iter().find(|flag| flag.key == key).map(|flag| flag.values[0].as_str())
    }

    pub fn depends_on_hardware(&self) -> bool {
        let has_share = self.flags.iter().flat_map(|flag| &flag.values).any(|value| value.contains('%'));
        has_share || self.is_for_gpus.is_some() || self.scaling.is_some()
    }

    /// The quickest launch that says where it runs.
    pub fn scout(&self) -> Self {
        let sizes = Flag { key: "sizes".into(), shape: Shape::List, values: vec!["8".into()], is_swept: false };
        Self { program: "doctor".into(), ranks: 1, flags: vec![sizes], scaling: None, ..self.clone() }
    }

    pub fn sweeps(&self, key: &str) -> bool {
        self.flags.iter().any(|flag| flag.key == key && flag.is_swept)
    }

    /// As it was typed, so that it is the same on any machine.
    pub fn label(&self) -> String {
        let words = self.flags.iter().map(|flag| match flag.shape {
            Shape::Positional => flag.values.join(","),
            _ => format!("{}={}", flag.key, flag.values.join(",")),
        });
        let name = self.name.iter().map(|name| format!("{name}:"));
        let scaling = self.scaling.map(|scaling| format!("scaling={}", scaling.name()));
        name.chain([self.program.clone()])
            .chain(words)
            .chain(scaling)
            .chain([format!("ranks={}", self.ranks)])
            .join(" ")
    }

    /// What the points of its scaling study have in common.
    pub fn study(&self) -> String {
        let is_telling = |flag: &&Flag| sizes::is_size(&flag.key) || (flag.is_swept && flag.key != "route");
        let flags = self.flags.iter().filter(is_telling).map(|flag| format!("{} {}", flag.key, flag.values.join(",")));
        self.name.iter().cloned().chain(flags).join(", ")
    }
}

impl Flag {
    pub fn words(&self, values: Vec<String>) -> impl Iterator<Item = String> {
        values.into_iter().filter_map(|value| match self.shape {
            Shape::Positional => Some(value),
            Shape::Switch => (value == "true").then(|| format!("--{}", self.key)),
            Shape::Single | Shape::List => Some(format!("--{}={value}", self.key)),
        })
    }
}
