//! Why a launch did not give all its results.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use shakedown_launcher::exit::{BAD_INPUT, CHECK_FAILED, RUN_FAILED};

use crate::results::Stored;

const ERROR: &str = ": error: ";

/// What a launch printed beside its records.
#[derive(Default)]
pub struct Complaints(pub Vec<String>);

pub fn has_failed(records: &[Stored]) -> bool {
    records.iter().any(|record| record["status"] == "fail" || record["severity"] == "problem")
}

impl Complaints {
    /// Many ranks can print much, and the error comes last.
    pub fn add(&mut self, line: &str) {
        const MOST_LINES: usize = 200;
        if self.0.len() < MOST_LINES || (line.contains(ERROR) && self.error().is_none()) {
            self.0.push(line.into());
        }
    }

    fn error(&self) -> Option<&str> {
        self.0.iter().find_map(|line| Some(line.split_once(ERROR)?.1))
    }

    /// The status that the suite takes from a launch that has exited, and the reason. `None` if it ran to its end.
    pub fn trouble(&self, exit: ExitStatus, records: &[Stored]) -> Option<(u8, String)> {
        let reason = match (exit.code().map(|code| code as u8), self.error()) {
            (Some(0), _) if !records.is_empty() => return None,
            (Some(CHECK_FAILED), None) if has_failed(records) => return None,
            (Some(BAD_INPUT), Some(why)) => return Some((BAD_INPUT, why.into())),
            (_, Some(why)) => why.into(),
            (Some(code), None) => {
                let last_words = self.0.iter().rfind(|line| line.contains(char::is_alphabetic));
                let telling = self.0.iter().find(|line| line.contains("signal")).or(last_words);
                format!("it ended with status {code}{}", telling.map_or(String::new(), |line| format!(": {line}")))
            }
            (None, None) => format!("it was killed by signal {}", exit.signal().unwrap_or_default()),
        };
        Some((RUN_FAILED, reason))
    }
}
