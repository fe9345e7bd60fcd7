//! Appending records as JSON Lines.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::Record;

/// Each record goes out in one write as soon as it is known, so a killed job keeps what it finished, and jobs that
/// share a local file do not mix their lines.
pub struct ResultsFile {
    sink: Box<dyn Write>,
    name: String,
}

impl ResultsFile {
    pub fn standard_output() -> Self {
        Self { sink: Box::new(io::stdout()), name: "standard output".into() }
    }

    pub fn append_to(path: &Path) -> io::Result<Self> {
        let name = path.display().to_string();
        let file = File::options().append(true).create(true).open(path).map_err(|error| explain(&name, error))?;
        let mut results = Self { sink: Box::new(file), name };
        if path.is_file() && has_torn_last_line(path).unwrap_or(false) {
            results.put(b"\n")?;
        }
        Ok(results)
    }

    pub fn write(&mut self, record: &Record) -> io::Result<()> {
        let mut line = serde_json::to_vec(record)?;
        line.push(b'\n');
        self.put(&line)
    }

    fn put(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.sink.write_all(bytes).and_then(|()| self.sink.flush()).map_err(|error| explain(&self.name, error))
    }
}

fn explain(name: &str, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot write results to {name}: {error}"))
}

fn has_torn_last_line(path: &Path) -> io::Result<bool> {
    let (file, mut last) = (File::open(path)?, [b'\n']);
    file.read_at(&mut last, file.metadata()?.len().saturating_sub(1))?;
    Ok(last != [b'\n'])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_are_appended_on_lines_of_their_own_even_after_a_torn_one() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("results.jsonl");
        std::fs::write(&path, "{\"torn").unwrap();
        for error in [0.5, f64::NAN] {
            ResultsFile::append_to(&path).unwrap().write(&Record::new("result").with("error", error)).unwrap();
        }
        let expected = "{\"torn\n{\"record\":\"result\",\"error\":0.5}\n{\"record\":\"result\",\"error\":null}\n";
        assert_eq!(std::fs::read_to_string(path).unwrap(), expected);
    }
}
