//! The program that a job runs: finding it, and asking a mini-app what it makes of its flags.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use itertools::Itertools;
use serde::de::DeserializeOwned;
use shakedown_backend::{Error, Result};
use shakedown_launcher::config::{PROGRAMS, Shape, nearest, unknown};

use super::environment::Environment;

const SELF: &str = "shakedown";
const DOCTOR: &str = "doctor";

#[derive(Clone)]
pub(super) struct Program {
    /// The mini-app's name, or the file name of any other program.
    pub name: String,
    /// The words that start it in the job.
    pub start: Vec<OsString>,
    pub arguments: Vec<OsString>,
    /// Whether it takes the common flags.
    pub is_ours: bool,
    /// Whether `start` names a file on this computer.
    pub is_here: bool,
    /// A copy that can be asked about its flags.
    local_copy: Option<PathBuf>,
}

impl Program {
    pub fn find(command: &[OsString], bin: Option<&Path>) -> Result<Self> {
        let file_name =
            |word: &OsString| Path::new(word).file_name().unwrap_or_default().to_string_lossy().into_owned();
        let (typed, name, arguments) = match command {
            [] => {
                let ways =
                    "name the program after `--`, as in `-- vecadd --size 1GiB`, or a suite, as in `--config smoke`";
                return Err(Error::input(ways));
            }
            [first, rest @ ..] if first == DOCTOR => (Path::new(SELF), DOCTOR.into(), rest),
            [first, second, rest @ ..] if file_name(first) == SELF && second == DOCTOR => {
                (Path::new(first), DOCTOR.into(), rest)
            }
            [first, ..] if first.to_string_lossy().starts_with('-') => {
                return Err(Error::input(format!(
                    "the program's name comes first after `--`, not {}",
                    first.display()
                )));
            }
            [first, rest @ ..] => (Path::new(first), file_name(first), rest),
        };
        if arguments.iter().any(|argument| argument == ":") {
            return Err(Error::input(
                "a lone `:` cannot reach the program, since launchers read it as the start of another",
            ));
        }
        let is_ours = PROGRAMS.contains(&name.as_str());
        let is_bare = is_ours && typed.components().count() == 1;
        let at_home = |folder: &Path| Some(std::env::home_dir()?.join(folder.strip_prefix("~").ok()?));
        let in_bin = bin.filter(|_| is_bare).map(|folder| at_home(folder).unwrap_or(folder.into()).join(typed));
        let beside = std::env::current_exe().ok().filter(|_| is_bare).map(|exe| exe.with_file_name(typed));
        let found = |path: &Path| which::which(path).ok();
        let local_copy = in_bin.iter().chain(&beside).map(PathBuf::as_path).chain([typed]).find_map(found);
        let path = in_bin.or(local_copy.clone().filter(|_| is_bare)).unwrap_or(typed.into());
        let (is_here, subcommand) = (found(&path).is_some(), (name == DOCTOR).then(|| DOCTOR.into()));
        let start = [path.into()].into_iter().chain(subcommand).collect();
        Ok(Self { name, start, arguments: arguments.into(), is_ours, is_here, local_copy })
    }

    /// The value that its arguments give to a flag, as `--flag value` or `--flag=value`.
    pub fn flag(&self, flag: &str) -> Option<String> {
        let words = self.arguments.iter().map(|word| word.to_string_lossy()).collect_vec();
        let mut words = words.iter().flat_map(|word| word.splitn(if word.starts_with("--") { 2 } else { 1 }, '='));
        words.find(|word| *word == flag).map(|_| words.next().unwrap_or_default().into())
    }

    /// Whether it is looked for on PATH, which a module may yet add to.
    pub fn is_bare(&self) -> bool {
        !self.is_ours && self.start[0] == self.name.as_str()
    }

    /// Why it cannot be run from here.
    pub fn missing(&self) -> String {
        let path = self.start[0].display();
        match self.is_ours {
            true => {
                format!("{path} is not there: build it (see `shakedown script --build`), or give its folder as --bin")
            }
            false => format!("no program {path} was found ({})", unknown("mini-app", &self.name, PROGRAMS)),
        }
    }

    /// Whether it is most likely a mini-app, and not a program of the user's that is elsewhere.
    pub fn is_misspelt(&self) -> bool {
        self.is_bare() && !self.is_here && nearest(&self.name, PROGRAMS).is_some()
    }

    /// How a mini-app takes each of its flags.
    pub fn shapes(&self, environment: &Environment) -> Result<BTreeMap<String, Shape>> {
        let why = || if self.is_here { format!("{} does not start here", self.name) } else { self.missing() };
        self.describe("shapes", &[], environment)?.ok_or_else(|| Error::input(why()))
    }

    /// A mini-app's own verdict on `flags` and its arguments. `None` if there is no copy here that starts.
    pub fn describe<T: DeserializeOwned>(
        &self,
        detail: &str,
        flags: &[OsString],
        environment: &Environment,
    ) -> Result<Option<T>> {
        const CANNOT_START: [i32; 2] = [126, 127];
        let Some(copy) = self.local_copy.as_ref().filter(|_| self.is_ours) else { return Ok(None) };
        let mut command = environment.command(copy)?;
        command.args(&self.start[1..]).args(["--describe", detail]).args(flags.iter().chain(&self.arguments));
        let Ok(output) = command.stdin(Stdio::null()).output() else { return Ok(None) };
        let (said, complaint) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
        // A site's wrapper may speak first.
        match (output.status.code(), serde_json::from_str(said.lines().last().unwrap_or_default())) {
            (Some(0), Ok(description)) => Ok(Some(description)),
            (Some(0), Err(_)) => {
                Err(Error::input(format!("with these flags {} runs nothing, but prints:\n{said}", self.name)))
            }
            (Some(code), _) if CANNOT_START.contains(&code) => Ok(None),
            _ => Err(Error::input(complaint.trim().replacen(": error: ", " refuses its settings: ", 1))),
        }
    }
}
