//! Merging a command line with config files: flag, then run file, then machine file, then default.
//!
//! A file's entries become the defaults of the flags that they name, so each setting is declared and checked once.

use std::collections::BTreeMap;
use std::ffi::OsString;

use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command, FromArgMatches};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use shakedown_backend::{Error, Result};

use super::{Config, Entry, unknown};

pub const COMMAND_LINE: &str = "the command line";
const DEFAULT: &str = "the default";
const ONLY_FLAGS: [&str; 7] = ["machine", "config", "node-type", "dry-run", "describe", "help", "version"];

/// A flag's values, and where they came from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Setting {
    pub values: Vec<String>,
    pub origin: String,
}

impl Setting {
    pub fn is_from_a_file(&self) -> bool {
        ![COMMAND_LINE, DEFAULT].contains(&self.origin.as_str())
    }
}

/// Where a flag got its value. A lower level wins.
struct Origin {
    level: usize,
    place: String,
}

/// A command line, with what the files add to it.
pub struct Merged {
    command: Command,
    matches: ArgMatches,
    origins: BTreeMap<String, Origin>,
}

fn key_of(arg: &Arg) -> &str {
    arg.get_long().unwrap_or(arg.get_id().as_str())
}

/// How a command line gives a flag its values.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Shape {
    Positional,
    Switch,
    Single,
    List,
}

/// By the keys that a file can set.
pub(crate) fn shapes(command: &Command) -> BTreeMap<&str, Shape> {
    let shape = |arg: &Arg| match arg.get_action() {
        _ if arg.is_positional() => Shape::Positional,
        ArgAction::Append => Shape::List,
        action if action.takes_values() => Shape::Single,
        _ => Shape::Switch,
    };
    command.get_arguments().map(|arg| (key_of(arg), shape(arg))).filter(|(key, _)| !ONLY_FLAGS.contains(key)).collect()
}

pub fn bad_flags(error: clap::Error) -> Error {
    Error::input(error.to_string().trim_start_matches("error: ").trim_end())
}

impl Merged {
    /// `sections` pairs the name of each section to read with the flags of `command` that it may set. Within a file,
    /// an earlier one beats a later one.
    pub fn new(
        command: &Command,
        arguments: &[OsString],
        config: &Config,
        sections: &[(&str, &Command)],
    ) -> Result<Self> {
        let given = command.clone().try_get_matches_from(arguments).map_err(bad_flags)?;
        let ids = command.get_arguments().map(|arg| arg.get_id().to_string());
        let typed = ids.filter(|id| given.value_source(id) == Some(ValueSource::CommandLine));
        let mut origins: BTreeMap<_, _> =
            typed.map(|id| (id, Origin { level: 0, place: COMMAND_LINE.into() })).collect();
        let mut with_defaults = command.clone();
        for (level, (layer, (section, flags))) in (1..).zip(config.layers().cartesian_product(sections)) {
            for entry in layer.into_iter().filter(|entry| entry.section == *section) {
                let arg = check_entry(entry, flags, command).map_err(|why| entry.error(why))?;
                let rivals = command.get_arguments().filter(|other| excludes(command, arg, other));
                let rivals = rivals.filter_map(|rival| Some((key_of(rival), origins.get(rival.get_id().as_str())?)));
                match rivals.min_by_key(|(_, origin)| origin.level) {
                    Some((rival, origin)) if origin.level == level => {
                        return Err(
                            entry.error(format!("`{}` conflicts with `{rival}` at {}", entry.key, origin.place))
                        );
                    }
                    Some(_) => {}
                    None => {
                        with_defaults = with_defaults.mut_arg(arg.get_id(), |arg| arg.default_values(&entry.values));
                        origins.insert(arg.get_id().to_string(), Origin { level, place: entry.place.clone() });
                    }
                }
            }
        }
        let matches = with_defaults.try_get_matches_from(arguments).map_err(bad_flags)?;
        Ok(Self { command: command.clone(), matches, origins })
    }

    pub fn flags<F: FromArgMatches>(&self) -> Result<F> {
        F::from_arg_matches(&self.matches).map_err(bad_flags)
    }

    /// How weak the origin of the flag with this field name is: 0 for the command line, and most for a default.
    pub fn level(&self, id: &str) -> usize {
        self.origins.get(id).map_or(usize::MAX, |origin| origin.level)
    }

    pub fn origin(&self, id: &str) -> &str {
        self.origins.get(id).map_or(DEFAULT, |origin| &origin.place)
    }

    /// Every setting that has a value, by its key.
    pub fn settings(&self) -> BTreeMap<String, Setting> {
        let setting = |arg: &Arg| {
            let id = arg.get_id().as_str();
            let values = self.matches.get_raw(id)?.map(|value| value.to_string_lossy().into_owned()).collect();
            Some((key_of(arg).into(), Setting { values, origin: self.origin(id).into() }))
        };
        self.command.get_arguments().filter(|arg| !arg.is_hide_set()).filter_map(setting).collect()
    }
}

/// Whether a value for `other` rules out one for `arg`.
fn excludes(command: &Command, arg: &Arg, other: &Arg) -> bool {
    let names = |arg: &Arg, other: &Arg| command.get_arg_conflicts_with(arg).contains(&other);
    arg == other || names(arg, other) || names(other, arg)
}

/// The flag that an entry names, among those that its section allows, if it accepts the entry's values.
fn check_entry<'a>(entry: &Entry, allowed: &Command, command: &'a Command) -> Result<&'a Arg, String> {
    let Entry { key, values, .. } = entry;
    let keys = || allowed.get_arguments().map(key_of).filter(|key| !ONLY_FLAGS.contains(key));
    let arg = match command.get_arguments().find(|arg| key_of(arg) == key) {
        Some(arg) if keys().contains(key.as_str()) => arg,
        Some(_) if entry.section == "run" && !ONLY_FLAGS.contains(&key.as_str()) => {
            return Err(format!("`{key}` belongs under [{}], not [run]", command.get_name()));
        }
        _ if key == "node-type" => return Err(format!("`{key}` belongs under [machine]")),
        _ if key == "machine" => return Err("a file names its machine with `extends`, under [machine]".into()),
        Some(_) => return Err(format!("`{key}` can only be given as the flag --{key}")),
        None => return Err(unknown("key", key, keys())),
    };
    if !arg.get_action().takes_values() {
        return if *values == ["true"] || *values == ["false"] {
            Ok(arg)
        } else {
            Err(format!("`{key}` must be true or false"))
        };
    }
    if values.is_empty() {
        return Err(format!("`{key}` is an empty list"));
    } else if values.len() > 1 && !matches!(arg.get_action(), ArgAction::Append) {
        return Err(format!("`{key}` takes one value"));
    }
    let as_flag = |value: &String| {
        if arg.is_positional() { vec!["--".into(), value.clone()] } else { vec![format!("--{key}={value}")] }
    };
    let alone = command.clone().no_binary_name(true).mut_args(|other| other.required(false));
    let Err(error) = alone.try_get_matches_from(values.iter().flat_map(as_flag)) else {
        return Ok(arg);
    };
    let message = bad_flags(error).message;
    Err(message.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("For more")).join(" "))
}
