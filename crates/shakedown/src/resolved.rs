//! A stack of config files as one file, with the origin of each value.

use indexmap::IndexMap;
use itertools::Itertools;
use shakedown_launcher::config::{CASE, Entry};
use shakedown_report::printable;
use toml::{Table, Value};

/// Later entries overrule earlier ones. The text loads as a machine file.
pub fn render<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> String {
    let mut sections = IndexMap::<_, IndexMap<_, _>>::new();
    // What these two keys chose has been applied.
    let is_spent = |entry: &Entry| entry.section == "machine" && ["extends", "node-type"].contains(&entry.key.as_str());
    for entry in entries.into_iter().filter(|entry| !is_spent(entry)) {
        sections.entry(&entry.section).or_default().insert(&entry.key, entry);
    }
    let line = |entry: &Entry| {
        let value = match &entry.values[..] {
            [only] => typed(only),
            several => Value::Array(several.iter().map(|value| typed(value)).collect()),
        };
        let assignment = Table::from_iter([(entry.key.clone(), value)]).to_string();
        format!("{:44}  # {}\n", assignment.trim_end(), printable(&entry.place))
    };
    let heading = |name: &str| if name.starts_with(CASE) { "[[case]]".into() } else { format!("[{name}]") };
    sections
        .iter()
        .map(|(name, entries)| format!("{}\n{}", heading(name), entries.values().copied().map(line).join("")))
        .join("\n")
}

fn typed(text: &str) -> Value {
    let plain = text.parse().map(Value::Integer).or(text.parse().map(Value::Boolean)).ok();
    plain.filter(|value| value.to_string().as_str() == text).unwrap_or_else(|| text.into())
}
