//! Merging the command line with the config files: flag, then run file, then machine file, then default.
//!
//! A file's entries become the defaults of the flags that they name, so each setting is declared and checked once.

use std::collections::BTreeMap;
use std::ffi::OsString;

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Args, Command, FromArgMatches};
use itertools::Itertools;
use shakedown_backend::{Error, Result};

use crate::config::{ConfigFile, Entry, unknown};
use crate::flags::MOST_RANKS;
use crate::{BackendChoice, Common, MiniApp, Plan};

pub(crate) struct Settings<A> {
    pub app: A,
    pub common: Common,
    pub plan: Plan,
    pub command_line: Vec<String>,
    /// Every setting that has a value, and where that came from.
    pub resolved: BTreeMap<String, (String, String)>,
}

pub(crate) enum Request<A> {
    Run(Box<Settings<A>>),
    /// The text of `--help` or `--version`.
    Print(String),
}

/// Where a flag got its value. A lower level wins.
struct Origin {
    level: usize,
    place: String,
}

const COMMAND_LINE: &str = "the command line";
const ONLY_FLAGS: [&str; 5] = ["machine", "config", "dry-run", "help", "version"];

fn key_of(arg: &Arg) -> &str {
    arg.get_long().unwrap_or(arg.get_id().as_str())
}

fn bad_flags(error: clap::Error) -> Error {
    Error::input(error.to_string().trim_start_matches("error: ").trim_end())
}

pub(crate) fn resolve<A: MiniApp>(arguments: &[OsString]) -> Result<Request<A>> {
    let mut command =
        Common::augment_args(A::augment_args(Command::new(A::NAME))).version(crate::version()).args_override_self(true);
    let given = match command.clone().try_get_matches_from(arguments) {
        Err(help) if !help.use_stderr() => return Ok(Request::Print(help.to_string())),
        given => given.map_err(bad_flags)?,
    };
    let ids = command.get_arguments().map(|arg| arg.get_id().to_string());
    let typed = ids.filter(|id| given.value_source(id) == Some(ValueSource::CommandLine));
    let mut origins: BTreeMap<_, _> = typed.map(|id| (id, Origin { level: 0, place: COMMAND_LINE.into() })).collect();

    let Common { machine, config, .. } = Common::from_arg_matches(&given).map_err(bad_flags)?;
    let own = config.map(|path| ConfigFile::read(&path, A::NAME)).transpose()?.unwrap_or_default();
    let machine = ConfigFile::built_in(&machine, A::NAME)?;
    let common_flags = Common::augment_args(Command::new(A::NAME));
    let all_flags = command.clone();
    let sections =
        [own, machine].into_iter().flat_map(|file| [(file.own_section, &all_flags), (file.run_section, &common_flags)]);
    for (level, (entries, flags)) in (1..).zip(sections) {
        for entry in entries {
            let arg = check_entry(&entry, flags, &all_flags).map_err(|why| Error::input(why).within(&entry.place))?;
            let rivals = all_flags.get_arguments().filter(|other| excludes(&all_flags, arg, other));
            match rivals
                .filter_map(|rival| Some((rival, origins.get(rival.get_id().as_str())?)))
                .min_by_key(|(_, origin)| origin.level)
            {
                Some((rival, origin)) if origin.level == level => {
                    return Err(Error::input(format!(
                        "{}: `{}` conflicts with `{}` at {}",
                        entry.place,
                        entry.key,
                        key_of(rival),
                        origin.place
                    )));
                }
                Some(_) => {}
                None => {
                    command = command.mut_arg(arg.get_id(), |arg| arg.default_values(entry.values));
                    origins.insert(arg.get_id().to_string(), Origin { level, place: entry.place });
                }
            }
        }
    }

    let matches = command.try_get_matches_from(arguments).map_err(bad_flags)?;
    let app = A::from_arg_matches(&matches).map_err(bad_flags)?;
    let mut common = Common::from_arg_matches(&matches).map_err(bad_flags)?;
    let mut resolved = describe(&all_flags, &matches, &origins);
    if let Some((flag, choice)) = app.backend_flag() {
        let merged = merge_backend(common.backend, flag, choice, &origins)?;
        // The record of the settings leaves out whichever of the two lost.
        if merged != common.backend {
            resolved.remove("backend");
        } else if merged != choice
            && (choice != BackendChoice::Gpu || !matches!(merged, BackendChoice::Cuda | BackendChoice::Hip))
        {
            resolved.remove(flag);
        }
        common.backend = merged;
    }
    common.check_outputs(&[], None)?;
    let plan = app.plan(&common)?;
    let command_line = arguments.iter().map(|argument| argument.to_string_lossy().into_owned()).collect();
    Ok(Request::Run(Box::new(Settings { app, common, plan, command_line, resolved })))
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
        _ if ONLY_FLAGS.contains(&key.as_str()) => {
            return Err(format!("`{key}` can only be given as the flag --{key}"));
        }
        Some(arg) if keys().contains(key.as_str()) => arg,
        Some(_) => return Err(format!("`{key}` belongs under [{}], not [run]", command.get_name())),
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
    } else if values.len() > 1 && arg.get_value_delimiter().is_none() {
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

/// Reconciles `--backend` with a program's own spelling of it.
fn merge_backend(
    backend: BackendChoice,
    flag: &str,
    choice: BackendChoice,
    origins: &BTreeMap<String, Origin>,
) -> Result<BackendChoice> {
    let level = |id: &str| origins.get(id).map_or(usize::MAX, |origin| origin.level);
    match (backend, choice) {
        (BackendChoice::Auto, _) if level(flag) <= level("backend") => Ok(choice),
        (BackendChoice::Cuda | BackendChoice::Hip, BackendChoice::Gpu) => Ok(backend),
        _ if backend == choice || level("backend") < level(flag) => Ok(backend),
        _ if level(flag) < level("backend") => Ok(choice),
        _ => Err(Error::input(format!(
            "--{flag} and --backend {} conflict, on {}",
            format!("{backend:?}").to_lowercase(),
            origins[flag].place
        ))),
    }
}

fn describe(
    command: &Command,
    matches: &ArgMatches,
    origins: &BTreeMap<String, Origin>,
) -> BTreeMap<String, (String, String)> {
    let setting = |arg: &Arg| {
        let id = arg.get_id().as_str();
        let value = matches.get_raw(id)?.map(|value| value.to_string_lossy()).join(",");
        Some((key_of(arg).into(), (value, origins.get(id).map_or("the default".into(), |origin| origin.place.clone()))))
    };
    command.get_arguments().filter_map(setting).collect()
}

impl<A> Settings<A> {
    /// The number of in-process ranks, on a host with this many GPUs.
    pub fn ranks_alone(&self, gpus: usize) -> usize {
        let implied = self.plan.exact_ranks.map(|ranks| ranks.min(MOST_RANKS));
        self.typed_ranks().or(implied).or(self.common.ranks).unwrap_or(gpus.max(self.plan.least_ranks))
    }

    /// `--ranks`, unless it comes from a file, where it is only a default.
    pub fn typed_ranks(&self) -> Option<usize> {
        self.common.ranks.filter(|_| self.resolved["ranks"].1 == COMMAND_LINE)
    }

    /// Checks the real number of ranks against what the flags ask for.
    pub fn check_ranks(&self, ranks: usize) -> Result<()> {
        match (self.typed_ranks(), self.plan.exact_ranks) {
            (Some(typed), _) if typed != ranks => Err(Error::input(format!(
                "--ranks {typed} is for in-process ranks, but the launcher has started {ranks}: leave it out"
            ))),
            (_, Some(exact)) if exact != ranks => {
                Err(Error::input(format!("this run needs {exact} ranks, but has {ranks}: {}", self.plan.summary)))
            }
            _ => Ok(()),
        }
    }
}
