//! The options of an allocation or a step: ours, as a machine file then changes them.

use std::sync::LazyLock;

use indexmap::IndexMap;
use regex_lite::Regex;
use shakedown_backend::Result;
use shakedown_launcher::config::{Entry, unknown};

use super::Job;

/// Each option's name, without dashes, and its value if it takes one.
#[derive(Default)]
pub(super) struct Options(IndexMap<String, Option<String>>);

static NAME: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^\w[\w.-]*$").expect("valid"));
static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\{([^{}]*)\}").expect("valid"));

impl Options {
    pub fn with(self, name: &str, value: impl ToString) -> Self {
        self.maybe(name, Some(value))
    }

    /// Leaves the option out if there is no value, or an empty one.
    pub fn maybe(mut self, name: &str, value: Option<impl ToString>) -> Self {
        let value = value.map(|value| value.to_string()).filter(|value| !value.is_empty());
        self.0.extend(value.map(|value| (name.into(), Some(value))));
        self
    }

    /// Applies `[allocation]` or `[step]`. Only some programs have options with `_` in their names.
    pub fn changed_by(mut self, job: &Job, section: &str, keeps_underscores: bool) -> Result<Self> {
        for entry in job.config.section(section) {
            let value = match entry.value()? {
                _ if !NAME.is_match(&entry.key) => {
                    return Err(
                        entry.error(format!("`{}` is not an option's name without dashes", entry.key.escape_debug()))
                    );
                }
                "false" => None,
                "true" => Some(None),
                text => fill_in(text, entry, job)?.map(Some),
            };
            let name = if keeps_underscores { entry.key.clone() } else { entry.key.replace('_', "-") };
            match value {
                Some(value) => _ = self.0.insert(name, value),
                None => _ = self.0.shift_remove(&name),
            }
        }
        Ok(self)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_deref()))
    }
}

/// `None` if a placeholder has no value in this job.
fn fill_in(text: &str, entry: &Entry, job: &Job) -> Result<Option<String>> {
    let Job { layout, node, .. } = job;
    let over_all_nodes = |total: Option<usize>| Some(layout.nodes * node.share(total?, layout.gpus_per_node));
    let numbers = [
        ("nodes", Some(layout.nodes)),
        ("ntasks", Some(layout.ranks())),
        ("ntasks-per-node", Some(layout.ranks_per_node)),
        ("cpus-per-task", layout.cpus_per_rank),
        ("gpus", layout.gpus().map(|gpus| gpus * layout.nodes)),
        ("gpus-per-node", layout.gpus()),
        ("cores", over_all_nodes(node.usable_cores())),
        ("memory-gb", over_all_nodes(node.memory_gb)),
    ];
    let numbers = numbers.into_iter().map(|(name, number)| (name, number.map(|number| number.to_string())));
    let known: IndexMap<_, _> = numbers.chain([("account", job.account.clone())]).collect();
    let (mut filled, mut done) = (String::new(), 0);
    for found in PLACEHOLDER.find_iter(text) {
        let name = found.as_str().trim_matches(['{', '}']);
        let stray = || entry.error(unknown("placeholder", name, known.keys().copied()));
        let Some(value) = known.get(name).ok_or_else(stray)? else { return Ok(None) };
        filled.extend([&text[done..found.start()], value]);
        done = found.end();
    }
    Ok(Some(filled + &text[done..]))
}

/// An option as `getopt_long` takes it: `-n 4` or `--ntasks=4`.
pub(super) fn gnu_words(name: &str, value: Option<&str>) -> Vec<String> {
    match (name.len(), value) {
        (1, _) => spaced_words("-", name, value),
        (_, Some(value)) => vec![format!("--{name}={value}")],
        (_, None) => vec![format!("--{name}")],
    }
}

pub(super) fn spaced_words(dashes: &str, name: &str, value: Option<&str>) -> Vec<String> {
    [format!("{dashes}{name}")].into_iter().chain(value.map(String::from)).collect()
}
