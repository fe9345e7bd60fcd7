//! Machine and run files: finding them, and stacking each on the one that it extends.

mod file;
mod merge;

use std::path::{Path, PathBuf};

use clap::Args;
pub use file::read_text;
use include_dir::{Dir, include_dir};
use itertools::Itertools;
pub use merge::{COMMAND_LINE, Merged, Setting, Shape};
pub(crate) use merge::{bad_flags, shapes};
use shakedown_backend::{Error, Result};

static BUILT_IN: Dir = include_dir!("$CARGO_MANIFEST_DIR/configs");

/// The programs whose sections may share a file.
pub const PROGRAMS: [&str; 4] = ["vecadd", "spmv-brute", "dense-tester", "doctor"];
pub const DEFAULT_MACHINE: &str = "local";
/// With a number after it, the section of one `[[case]]`.
pub const CASE: &str = "case.";
const MACHINE_KEYS: [&str; 6] = ["description", "source", "checked", "retired", "extends", "node-type"];
const MOST_FILES: usize = 16;

// The flags that choose the files. A doc comment here would replace the summary in every `--help`.
#[derive(Clone, Debug, Args)]
pub struct Files {
    /// A built-in machine (see `shakedown machines`), or the path of a machine file
    #[arg(long, value_name = "NAME", default_value = DEFAULT_MACHINE)]
    pub machine: String,
    /// A machine or run file of your own, or a built-in suite: smoke, acceptance or scaling
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// One of the machine's kinds of node
    #[arg(long, value_name = "NAME")]
    pub node_type: Option<String>,
}

/// One `key = value` line. The values are as a flag would be given them.
#[derive(Clone, Debug)]
pub struct Entry {
    /// Such as `run` or `environment.set`.
    pub section: String,
    pub key: String,
    pub values: Vec<String>,
    /// `file:line`.
    pub place: String,
    node_type: Option<String>,
    condition: Option<Condition>,
}

impl Entry {
    pub fn new(section: &str, key: &str, values: Vec<String>, place: &str) -> Self {
        let (section, key, place) = (section.into(), key.into(), place.into());
        Self { section, key, values, place, node_type: None, condition: None }
    }

    pub fn error(&self, why: impl std::fmt::Display) -> Error {
        Error::input(why).within(&self.place)
    }

    pub fn value(&self) -> Result<&str> {
        let value = self.values.iter().exactly_one().map(String::as_str);
        value.map_err(|_| self.error(format!("`{}` takes one value", self.key)))
    }
}

/// A kind of job for which a file may say more.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Condition {
    GpuAware,
    Interactive,
}

/// A stack of files, the strongest first.
#[derive(Clone, Debug, Default)]
pub struct Config {
    files: Vec<Vec<Entry>>,
    /// The name of the first file that describes a machine, without its extension.
    pub name: String,
    /// The files that were read, which no output may replace.
    pub paths: Vec<PathBuf>,
    pub node_type: Option<String>,
    pub conditions: Vec<Condition>,
}

fn stem(path: &Path) -> &str {
    path.file_stem().and_then(|stem| stem.to_str()).unwrap_or_default()
}

pub fn built_in_machines() -> impl Iterator<Item = &'static str> {
    BUILT_IN.files().map(|file| stem(file.path())).sorted()
}

fn built_in_run_files() -> impl Iterator<Item = &'static str> {
    BUILT_IN.get_dir("runs").into_iter().flat_map(Dir::files).map(|file| stem(file.path()))
}

/// Whether a machine is given as a file, and not as the name of a built-in one.
pub fn is_path(machine: &str) -> bool {
    machine.contains('/') || machine.ends_with(".toml")
}

/// The text of the built-in run file that `--config` names, unless there is a file of that name.
pub fn built_in_run_file(path: &Path) -> Option<&'static str> {
    BUILT_IN.get_file(format!("runs/{}.toml", path.display())).filter(|_| !path.is_file())?.contents_utf8()
}

impl Config {
    /// `program` is the one that is running, whose section is then known.
    pub fn load(files: &Files, program: Option<&str>) -> Result<Self> {
        let mut config = Self::default();
        let extended = files.config.as_ref().map(|path| config.stack_file(path, program)).transpose()?;
        let is_cluster = config.get("job", "scheduler").is_some_and(|entry| entry.values != ["none"]);
        // A run file may extend another, and leave the machine open.
        match extended.filter(|_| config.files.len() > 1 && !config.name.is_empty()) {
            None if is_cluster && files.machine == DEFAULT_MACHINE => {}
            None => _ = config.stack(&files.machine, Path::new(""), program)?,
            Some(names) if files.machine == DEFAULT_MACHINE || names.contains(&files.machine) => {}
            Some(names) => {
                let (machine, file, parent) = (&files.machine, &names[0], &names[1]);
                return Err(Error::input(format!(
                    "--machine is {machine}, but {file} extends {parent}: give only one"
                )));
            }
        }
        if config.name.is_empty() {
            config.name = config.paths.last().map_or("", |path| stem(path)).into();
        }
        if let Some(entry) = config.section("machine").find(|entry| !MACHINE_KEYS.contains(&entry.key.as_str())) {
            return Err(entry.error(unknown("key", &entry.key, MACHINE_KEYS)));
        }
        config.node_type = config.choose_node_type(files.node_type.as_deref())?;
        Ok(config)
    }

    /// Adds a machine below the files so far, and then those that it extends. Returns their names.
    fn stack(&mut self, machine: &str, folder: &Path, program: Option<&str>) -> Result<Vec<String>> {
        if is_path(machine) {
            return self.stack_file(&folder.join(machine), program);
        }
        let name = machine.trim().to_lowercase();
        let run_file = || BUILT_IN.get_file(format!("runs/{name}.toml")).filter(|_| !self.files.is_empty());
        let Some(file) = BUILT_IN.get_file(format!("{name}.toml")).or_else(run_file) else {
            return Err(Error::input(match folder.join(format!("{machine}.toml")).is_file() {
                true => format!("unknown machine `{machine}`; did you mean the file `{machine}.toml`?"),
                false => unknown("machine", machine, built_in_machines()),
            }));
        };
        let entries =
            file::parse(&format!("the built-in {name}.toml"), file.contents_utf8().unwrap_or_default(), program)?;
        self.push(Path::new(&name), entries, program)
    }

    fn stack_file(&mut self, path: &Path, program: Option<&str>) -> Result<Vec<String>> {
        let entries = match built_in_run_file(path) {
            Some(text) => file::parse(&format!("the built-in {}.toml", path.display()), text, program),
            None if !path.exists() && built_in_machines().any(|machine| path == machine) => {
                Err(Error::input(format!("{0} is a built-in machine: pass --machine {0}", path.display())))
            }
            None => match nearest(&path.to_string_lossy(), built_in_run_files()).filter(|_| !path.exists()) {
                Some(meant) => Err(Error::input(format!(
                    "cannot read {}: there is no such file; did you mean the built-in `{meant}`?",
                    path.display()
                ))),
                None => file::read(path, program),
            },
        };
        self.paths.push(path.into());
        self.push(path, entries?, program)
    }

    fn push(&mut self, path: &Path, mut entries: Vec<Entry>, program: Option<&str>) -> Result<Vec<String>> {
        if !self.cases().is_empty() {
            entries.retain(|entry| !entry.section.starts_with(CASE));
        }
        let of_machine = |key| entries.iter().find(|entry| entry.section == "machine" && entry.key == key).cloned();
        if self.name.is_empty() && (of_machine("description").is_some() || entries.iter().any(|e| e.section == "node"))
        {
            self.name = stem(path).into();
        }
        let (extends, mut names) = (of_machine("extends"), vec![path.display().to_string()]);
        self.files.push(entries);
        if let Some(entry) = extends {
            if self.files.len() >= MOST_FILES {
                return Err(entry.error(format!("`extends` goes round in a circle, or past {MOST_FILES} files")));
            }
            let (before, folder) = (self.files.len(), path.parent().unwrap_or(path));
            // An error in a later file has its own place.
            let blame = |error, after| if after == before { entry.error(error) } else { error };
            names.extend(self.stack(entry.value()?, folder, program).map_err(|error| blame(error, self.files.len()))?);
        }
        Ok(names)
    }

    fn choose_node_type(&self, typed: Option<&str>) -> Result<Option<String>> {
        let in_file = self.get("machine", "node-type").filter(|_| typed.is_none());
        let Some(wanted) = typed.or(in_file.map(Entry::value).transpose()?) else { return Ok(None) };
        let known = self.node_types();
        if let Some(found) = known.iter().find(|name| name.eq_ignore_ascii_case(wanted)) {
            return Ok(Some(found.to_string()));
        }
        let why = match known.is_empty() {
            true => format!("there is no node type `{wanted}`: {} has one kind of node", self.name),
            false => format!("unknown node type `{wanted}`; {} has {}", self.name, known.join(", ")),
        };
        Err(in_file.map_or(Error::input(&why), |entry| entry.error(&why)))
    }

    pub fn node_types(&self) -> Vec<&str> {
        self.files.iter().flatten().filter_map(|entry| entry.node_type.as_deref()).unique().collect()
    }

    /// Puts entries above those of every file.
    pub fn overlay(&mut self, entries: Vec<Entry>) {
        self.files.insert(0, entries);
    }

    /// The entries that apply, in groups of equal strength, the strongest first. Within a file, those for a node type
    /// or for a condition beat the rest.
    pub fn layers(&self) -> impl DoubleEndedIterator<Item = Vec<&Entry>> {
        let node_types = self.node_type.iter().map(Some).chain([None]);
        let scopes =
            node_types.cartesian_product(self.conditions.iter().copied().map(Some).chain([None])).collect_vec();
        let layers = self.files.iter().cartesian_product(scopes).map(|(file, scope)| {
            file.iter().filter(|entry| (entry.node_type.as_ref(), entry.condition) == scope).collect()
        });
        layers.collect_vec().into_iter()
    }

    /// A section's entries, each after those that it overrules.
    pub fn section(&self, name: &str) -> impl DoubleEndedIterator<Item = &Entry> {
        self.layers().rev().flatten().filter(move |entry| entry.section == name)
    }

    /// The entries of each `[[case]]`, from the strongest file that has any.
    pub fn cases(&self) -> Vec<Vec<&Entry>> {
        let entries = self.files.iter().flatten().filter(|entry| entry.section.starts_with(CASE)).collect_vec();
        entries.chunk_by(|a, b| a.section == b.section).map(Vec::from).collect()
    }

    pub fn get<'a>(&'a self, section: &'a str, key: &str) -> Option<&'a Entry> {
        self.section(section).rfind(|entry| entry.key == key)
    }
}

/// The one of the `known` names that was likely meant.
pub fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let likeness = |candidate: &str| strsim::jaro_winkler(&name.to_lowercase(), candidate);
    known.into_iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).filter(|best| likeness(best) > 0.75)
}

/// The message for a name that is not among the `known`.
pub fn unknown<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known = known.into_iter().collect_vec();
    match nearest(name, known.iter().copied()) {
        Some(best) => format!("unknown {what} `{name}`; did you mean `{best}`?"),
        None => format!("unknown {what} `{name}`; expected one of {}", known.join(", ")),
    }
}
