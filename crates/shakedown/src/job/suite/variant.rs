//! One point of a case's sweep, and its names.

use std::time::Duration;

use itertools::Itertools;
use shakedown_launcher::config::Shape;

use super::sizes;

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

#[derive(Clone)]
pub struct Flag {
    pub key: String,
    pub shape: Shape,
    pub values: Vec<String>,
    pub is_swept: bool,
}

#[derive(Clone)]
pub struct Variant {
    /// Where its case starts.
    pub place: String,
    pub program: String,
    pub name: Option<String>,
    pub ranks: usize,
    pub flags: Vec<Flag>,
    pub scaling: Option<Scaling>,
    /// `None` if it is for any backend.
    pub is_for_gpus: Option<bool>,
    pub time_limit: Duration,
}

impl Variant {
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

    /// Such as `nb 64`, for each flag that tells it from the others of its sweep, but for the route.
    pub fn swept(&self) -> impl Iterator<Item = String> {
        self.flags.iter().filter(|flag| flag.is_swept && flag.key != "route").map(Flag::described)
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
        let size = self.flags.iter().filter(|flag| sizes::is_size(&flag.key)).map(Flag::described);
        self.name.iter().cloned().chain(size).chain(self.swept()).unique().join(", ")
    }
}

impl Flag {
    fn described(&self) -> String {
        format!("{} {}", self.key, self.values.join(","))
    }

    pub fn words(&self, values: Vec<String>) -> impl Iterator<Item = String> {
        values.into_iter().filter_map(|value| match self.shape {
            Shape::Positional => Some(value),
            Shape::Switch => (value == "true").then(|| format!("--{}", self.key)),
            Shape::Single | Shape::List => Some(format!("--{}={value}", self.key)),
        })
    }
}
