//! The modules and variables of a job or a build, as lines of a script.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{Arc, OnceLock};

use indexmap::IndexMap;
use itertools::Itertools;
use shakedown_backend::{Error, Result};
use shakedown_launcher::config::{Config, Entry, unknown};

use super::shell::{self, with_variables};

const KEYS: [&str; 6] = ["commands", "modules", "more-modules", "unset", "set", "prepend"];
const BUILD_KEYS: [&str; 3] = ["features", "wrapper", "set"];

#[derive(Clone)]
pub(super) struct Environment {
    /// The machine's own commands, and then its modules.
    pub modules: Vec<String>,
    pub variables: Vec<String>,
    /// A login shell with modules takes seconds, so the launches of a suite share what one has left.
    set_up_here: Arc<OnceLock<Result<Variables, String>>>,
}

type Variables = BTreeMap<OsString, OsString>;

impl Environment {
    pub fn of(config: &Config) -> Result<Self> {
        check_keys(config, "environment", &KEYS)?;
        let loads = ["modules", "more-modules"].into_iter().flat_map(|key| list(config, "environment", key));
        let loads = loads.map(|module| format!("module load {}", shell::word(module)));
        let mut variables = exports(config, "environment.set", |_, value| value)?;
        variables
            .extend(exports(config, "environment.prepend", |name, value| format!("{value}${{{name}:+:${name}}}"))?);
        if let Some(unset) = config.get("environment", "unset").filter(|unset| !unset.values.is_empty()) {
            unset.values.iter().try_for_each(|name| check_name(name, unset))?;
            variables.push(format!("unset {}", unset.values.join(" ")));
        }
        let modules = list(config, "environment", "commands").iter().cloned().chain(loads).collect();
        Ok(Self { modules, variables, set_up_here: Arc::default() })
    }

    pub fn paragraphs(&self) -> [String; 2] {
        [self.modules.join("\n"), self.variables.join("\n")]
    }

    /// bash's own flags. A login shell has `module` whatever the user's shell is.
    pub fn shell_flags(&self) -> &'static [&'static str] {
        if self.modules.is_empty() { &[] } else { &["-l"] }
    }

    /// Starts a program on this computer with the job's variables, since it may need the modules' libraries.
    pub fn command(&self, program: &Path) -> Result<Command> {
        let variables = self.set_up_here.get_or_init(|| self.set_up()).as_ref().map_err(Error::input)?;
        let mut command = Command::new(program);
        command.env_clear().envs(variables);
        if let Some(folder) = variables.get(OsStr::new("PWD")) {
            command.current_dir(folder);
        }
        Ok(command)
    }

    fn set_up(&self) -> Result<Variables, String> {
        // This may be a computer that has no modules. A login shell may greet first, so a NUL ends the greeting.
        let lines = self.modules.iter().chain(&self.variables).join("\n");
        let script = format!("{{ :\n{lines}\n}} &>/dev/null\nprintf '\\0'\nexec /usr/bin/env -0");
        let output = Command::new("bash").args(self.shell_flags()).args(["-c", &script]).stdin(Stdio::null()).output();
        let output = output.map_err(|error| format!("cannot run bash: {error}"))?;
        if !output.status.success() || !output.stdout.contains(&0) {
            let complaint = String::from_utf8_lossy(&output.stderr);
            return Err(format!("the lines of [environment] end the shell here ({})\n{complaint}", output.status));
        }
        let variable = |entry: &[u8]| {
            entry.splitn(2, |&byte| byte == b'=').map(|part| OsStr::from_bytes(part).to_owned()).collect_tuple()
        };
        Ok(output.stdout.split(|&byte| byte == 0).skip(1).filter_map(variable).collect())
    }
}

/// What builds the programs for a machine, from the top of the source tree.
pub(super) fn build_commands(config: &Config) -> Result<Vec<String>> {
    check_keys(config, "build", &BUILD_KEYS)?;
    let features = format!("--features={}", build_features(config).join(","));
    // The `mpi` crate does not notice a change of modules, so each machine has a folder of its own.
    let folder = format!("--target-dir=target/{}", config.name);
    let cargo = ["cargo", "build", "--release", &features, &folder];
    let cargo = shell::words(list(config, "build", "wrapper").iter().map(String::as_str).chain(cargo));
    Ok(exports(config, "build.set", |_, value| value)?.into_iter().chain([cargo]).collect())
}

fn build_features(config: &Config) -> Vec<&str> {
    let in_file = config.get("build", "features");
    in_file.map_or(vec!["mpi"], |entry| entry.values.iter().map(String::as_str).collect())
}

fn list<'a>(config: &'a Config, section: &'a str, key: &str) -> &'a [String] {
    config.get(section, key).map_or(&[], |entry| &entry.values)
}

fn check_keys(config: &Config, section: &str, keys: &[&str]) -> Result<()> {
    config.section(section).try_for_each(|entry| match entry.key.as_str() {
        key @ ("set" | "prepend") if keys.contains(&key) => {
            Err(entry.error(format!("write each variable as NAME = \"value\", under [{section}.{key}]")))
        }
        key if keys.contains(&key) => Ok(()),
        key => Err(entry.error(unknown("key", key, keys.iter().copied()))),
    })
}

fn check_name(name: &str, entry: &Entry) -> Result<()> {
    let is_name = name.chars().all(|letter| letter == '_' || letter.is_ascii_alphanumeric())
        && name.starts_with(|letter: char| !letter.is_ascii_digit());
    is_name.then_some(()).ok_or_else(|| entry.error(format!("`{}` is not a variable's name", name.escape_debug())))
}

/// `contents` makes what goes between the quotes from a variable's name and its escaped value.
fn exports(config: &Config, section: &str, contents: impl Fn(&str, String) -> String) -> Result<Vec<String>> {
    let strongest: IndexMap<_, _> = config.section(section).map(|entry| (&entry.key, entry)).collect();
    let export = |(name, entry): (&String, &Entry)| {
        check_name(name, entry)?;
        let quoted = contents(name, with_variables(entry.value()?));
        let is_plain = shell::is_plain(quoted.as_bytes());
        Ok(if is_plain { format!("export {name}={quoted}") } else { format!("export {name}=\"{quoted}\"") })
    };
    strongest.into_iter().map(export).try_collect()
}
