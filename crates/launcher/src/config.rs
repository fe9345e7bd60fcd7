//! Reading machine and run files into settings that remember where they came from.

use std::io::Read;
use std::path::Path;

use include_dir::{Dir, include_dir};
use itertools::Itertools;
use shakedown_backend::{Error, Result};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

static BUILT_IN: Dir = include_dir!("$CARGO_MANIFEST_DIR/configs");

/// The programs whose sections may share a file.
const PROGRAMS: [&str; 4] = ["vecadd", "spmv-brute", "dense-tester", "doctor"];
const LARGEST_FILE: u64 = 1 << 20;

/// One `key = value` line. The key is a flag's name, and the values are as that flag would be given them.
pub(crate) struct Entry {
    pub key: String,
    pub values: Vec<String>,
    /// `file:line`.
    pub place: String,
}

/// What one file says to one program.
#[derive(Default)]
pub(crate) struct ConfigFile {
    pub own_section: Vec<Entry>,
    pub run_section: Vec<Entry>,
}

impl ConfigFile {
    pub fn built_in(machine: &str, program: &str) -> Result<Self> {
        let name = |file: &include_dir::File<'static>| {
            file.path().file_stem().and_then(|stem| stem.to_str()).unwrap_or_default()
        };
        let Some(file) = BUILT_IN.files().find(|file| name(file) == machine) else {
            return Err(Error::input(unknown("machine", machine, BUILT_IN.files().map(name))));
        };
        Self::parse(&format!("the built-in {machine}.toml"), file.contents(), program)
    }

    pub fn read(path: &Path, program: &str) -> Result<Self> {
        let (name, mut bytes) = (path.display().to_string(), Vec::new());
        let read = std::fs::File::open(path).and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes));
        if read.map_err(|error| Error::input(format!("cannot read {name}: {error}")))? as u64 > LARGEST_FILE {
            return Err(Error::input(format!("{name} is past the limit of 1 MiB for a config file")));
        }
        Self::parse(&name, &bytes, program)
    }

    fn parse(name: &str, bytes: &[u8], program: &str) -> Result<Self> {
        let (text, ..) = encoding_rs::UTF_8.decode(bytes);
        let place =
            |offset: usize| format!("{name}:{}", 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count());
        let document = DeTable::parse(&text)
            .map_err(|error| Error::input(error.message()).within(place(error.span().map_or(0, |span| span.start))))?;
        let mut file = Self::default();
        for (section, contents) in document.get_ref() {
            let (here, section) = (place(section.span().start), section.get_ref().replace('_', "-"));
            let DeValue::Table(table) = contents.get_ref() else {
                return Err(Error::input(format!(
                    "{here}: `{section}` must be under a section, such as [run] or [{program}]"
                )));
            };
            let entries = table.iter().sorted_by_key(|(key, _)| key.span().start).map(|(key, value)| {
                let (place, key) = (place(key.span().start), key.get_ref().replace('_', "-"));
                let values =
                    flag_values(value, &text).map_err(|why| Error::input(format!("{place}: `{key}` {why}")))?;
                Ok(Entry { key, values, place })
            });
            let entries = entries.collect::<Result<Vec<_>>>()?;
            match section.as_str() {
                "run" => file.run_section = entries,
                own if own == program => file.own_section = entries,
                "machine" => {
                    if let Some(Entry { key, place, .. }) = entries.iter().find(|entry| entry.key != "description") {
                        return Err(Error::input(unknown("key", key, ["description"])).within(place));
                    }
                }
                other if PROGRAMS.contains(&other) => {}
                other => {
                    let known = ["machine", "run", program].into_iter().chain(PROGRAMS).unique();
                    return Err(Error::input(unknown("section", other, known)).within(here));
                }
            }
        }
        Ok(file)
    }
}

fn flag_values(value: &Spanned<DeValue>, text: &str) -> Result<Vec<String>, &'static str> {
    match value.get_ref() {
        DeValue::String(string) => Ok(vec![string.to_string()]),
        DeValue::Integer(number) => {
            let number = i128::from_str_radix(number.as_str(), number.radix()).map_err(|_| "is too large")?;
            Ok(vec![number.to_string()])
        }
        DeValue::Float(_) | DeValue::Boolean(_) | DeValue::Datetime(_) => Ok(vec![text[value.span()].replace('_', "")]),
        DeValue::Array(items) => items.iter().map(|item| flag_values(item, text)).flatten_ok().collect(),
        DeValue::Table(_) => Err("must be a value, not a table"),
    }
}

/// The message for a name that is not among the `known`, with the one that was likely meant.
pub(crate) fn unknown<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known = known.into_iter().collect_vec();
    let likeness = |candidate: &str| strsim::jaro_winkler(&name.to_lowercase(), candidate);
    match known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).filter(|best| likeness(best) > 0.75) {
        Some(best) => format!("unknown {what} `{name}`; did you mean `{best}`?"),
        None => format!("unknown {what} `{name}`; expected one of {}", known.join(", ")),
    }
}
