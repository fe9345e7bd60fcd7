//! One machine or run file, read into entries that remember where they came from.

use std::io::Read;
use std::path::Path;

use itertools::Itertools;
use shakedown_backend::{Error, Result};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::{CASE, Condition, Entry, PROGRAMS, unknown};

const LARGEST_FILE: u64 = 1 << 20;

const SECTIONS: [&str; 12] = [
    "machine",
    "node",
    "job",
    "environment",
    "build",
    "run",
    "suite",
    "case",
    "allocation",
    "step",
    "gpu-aware",
    "interactive",
];
/// Sections whose keys are a scheduler's options or the names of variables. In the others, `_` may stand for `-`.
const FOREIGN_KEYS: [&str; 5] = ["allocation", "step", "environment.set", "environment.prepend", "build.set"];

/// A text file of at most `most_bytes`, as any editor has saved it.
pub fn read_text(path: &Path, most_bytes: u64) -> Result<String> {
    let (name, mut bytes) = (path.display(), Vec::new());
    let too_large = || Error::input(format!("{name} is past the limit of {} MiB for such a file", most_bytes >> 20));
    if path.metadata().is_ok_and(|file| file.len() > most_bytes) {
        return Err(too_large());
    }
    let read = std::fs::File::open(path).and_then(|file| file.take(most_bytes + 1).read_to_end(&mut bytes));
    if read.map_err(|error| Error::input(format!("cannot read {name}: {error}")))? as u64 > most_bytes {
        return Err(too_large());
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

pub(super) fn read(path: &Path, program: Option<&str>) -> Result<Vec<Entry>> {
    parse(&path.display().to_string(), &read_text(path, LARGEST_FILE)?, program)
}

/// `program` may have a section too, though it is not one of [`PROGRAMS`].
pub(super) fn parse(name: &str, text: &str, program: Option<&str>) -> Result<Vec<Entry>> {
    let line_ends = text.match_indices('\n').map(|(offset, _)| offset).collect();
    let mut reader = Reader { name, text, line_ends, program, entries: Vec::new() };
    let document = DeTable::parse(text).map_err(|error| {
        let span = error.span().unwrap_or_default();
        // Text from a web page has spaces and quotes that look like the right ones.
        let odd = text.get(span.start..).and_then(|rest| rest.chars().take(span.len() + 1).find(|it| !it.is_ascii()));
        let hint = odd.map(|letter| format!("; `{letter}` is U+{:04X}, not ASCII", u32::from(letter)));
        Error::input(error.message().to_owned() + &hint.unwrap_or_default()).within(reader.place(span.start))
    })?;
    reader.sections(document.get_ref(), None, None)?;
    Ok(reader.entries)
}

struct Reader<'a> {
    name: &'a str,
    text: &'a str,
    line_ends: Vec<usize>,
    program: Option<&'a str>,
    entries: Vec<Entry>,
}

impl Reader<'_> {
    fn place(&self, offset: usize) -> String {
        format!("{}:{}", self.name, 1 + self.line_ends.partition_point(|&end| end < offset))
    }

    /// A table's keys as they were written, each with its place and value.
    fn items<'t, 'i>(&self, table: &'t DeTable<'i>) -> Vec<(&'t str, String, &'t Spanned<DeValue<'i>>)> {
        let in_order = table.iter().sorted_by_key(|(key, _)| key.span().start);
        in_order.map(|(key, value)| (&**key.get_ref(), self.place(key.span().start), value)).collect()
    }

    fn sections(&mut self, table: &DeTable, node_type: Option<&str>, condition: Option<Condition>) -> Result<()> {
        let programs = self.program.into_iter().chain(PROGRAMS).unique();
        let known = match (node_type, condition) {
            (_, Some(_)) => vec!["job", "allocation", "step", "environment"],
            _ => (SECTIONS.into_iter().chain(programs))
                .chain(["node-types"])
                .filter(|&name| node_type.is_none() || !["machine", "node-types", "case"].contains(&name))
                .collect(),
        };
        for (section, place, contents) in self.items(table) {
            let section = section.replace('_', "-");
            let is_list_of_tables =
                |value: &DeValue| value.as_array().is_some_and(|list| list.iter().any(|it| it.get_ref().is_table()));
            if !known.contains(&section.as_str())
                && (contents.get_ref().is_table() || is_list_of_tables(contents.get_ref()))
            {
                return Err(Error::input(unknown("section", &section, known)).within(place));
            } else if section == "case" && known.contains(&"case") {
                let cases = contents
                    .get_ref()
                    .as_array()
                    .ok_or_else(|| Error::input(format!("{place}: each case starts with [[case]]")))?;
                for (number, case) in cases.iter().enumerate() {
                    self.keys(&format!("{CASE}{number}"), self.table("case", &place, case)?, None, None)?;
                }
                continue;
            }
            let contents = self.table(&section, &place, contents)?;
            match section.as_str() {
                "node-types" => {
                    for (name, place, contents) in self.items(contents) {
                        self.sections(self.table(name, &place, contents)?, Some(name), None)?;
                    }
                }
                "gpu-aware" => self.sections(contents, node_type, Some(Condition::GpuAware))?,
                "interactive" => self.sections(contents, node_type, Some(Condition::Interactive))?,
                _ => self.keys(&section, contents, node_type, condition)?,
            }
        }
        Ok(())
    }

    fn table<'t, 'i>(&self, name: &str, place: &str, value: &'t Spanned<DeValue<'i>>) -> Result<&'t DeTable<'i>> {
        let example = match name {
            "extends" | "description" => "[machine]".into(),
            _ => format!("[run] or [{}]", self.program.unwrap_or("job")),
        };
        let stray = || Error::input(format!("{place}: `{name}` must be under a section, such as {example}"));
        value.get_ref().as_table().ok_or_else(stray)
    }

    fn keys(
        &mut self,
        section: &str,
        table: &DeTable,
        node_type: Option<&str>,
        condition: Option<Condition>,
    ) -> Result<()> {
        for (key, place, value) in self.items(table) {
            let subsection = format!("{section}.{key}");
            if let Some(table) = value.get_ref().as_table().filter(|_| FOREIGN_KEYS.contains(&subsection.as_str())) {
                self.keys(&subsection, table, node_type, condition)?;
                continue;
            }
            let key = if FOREIGN_KEYS.contains(&section) { key.to_owned() } else { key.replace('_', "-") };
            let values = self.values(value).map_err(|why| Error::input(format!("{place}: `{key}` {why}")))?;
            let (section, node_type) = (section.to_owned(), node_type.map(str::to_owned));
            self.entries.push(Entry { section, key, values, place, node_type, condition });
        }
        Ok(())
    }

    fn values(&self, value: &Spanned<DeValue>) -> Result<Vec<String>, &'static str> {
        match value.get_ref() {
            DeValue::String(string) => Ok(vec![string.to_string()]),
            DeValue::Integer(number) => {
                let number = i128::from_str_radix(number.as_str(), number.radix()).map_err(|_| "is too large")?;
                Ok(vec![number.to_string()])
            }
            DeValue::Float(_) | DeValue::Boolean(_) | DeValue::Datetime(_) => {
                Ok(vec![self.text[value.span()].replace('_', "")])
            }
            DeValue::Array(items) => items.iter().map(|item| self.values(item)).flatten_ok().collect(),
            DeValue::Table(_) => Err("must be a value, not a table"),
        }
    }
}
