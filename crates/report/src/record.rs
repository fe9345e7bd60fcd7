//! One line of a result file. `docs/results.md` describes the fields.

use std::fmt::{self, Display};
use std::hash::{BuildHasher, RandomState};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::Timing;

/// The version of the result format.
pub const FORMAT: u32 = 1;

/// Refuses a record's `format` if it is a later one.
pub fn check_format(format: &Value) -> Result<(), String> {
    let newer = format.as_u64().filter(|&format| format > FORMAT.into());
    newer.map_or(Ok(()), |format| Err(format!("it has format {format}, and this version reads up to {FORMAT}")))
}

/// It ties records to their run, where several jobs write to one file.
pub fn new_run_id() -> String {
    format!("{:016x}", RandomState::new().hash_one(std::process::id()))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Pass,
    Fail,
    Skipped,
    Unchecked,
}

impl Status {
    /// NaN fails.
    pub fn of_error(error: f64, tolerance: f64) -> Self {
        Self::of(error <= tolerance)
    }

    pub fn of(passed: bool) -> Self {
        if passed { Self::Pass } else { Self::Fail }
    }
}

impl Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["pass", "FAILED", "skipped", "no check"][*self as usize])
    }
}

/// A flat JSON object, whose fields keep their order. A number that is not finite is written as `null`.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Record(Map<String, Value>);

impl Record {
    pub fn new(kind: &str) -> Self {
        Self::default().with("record", kind)
    }

    pub fn with(mut self, field: &str, value: impl Serialize) -> Self {
        self.0.insert(field.into(), serde_json::to_value(value).unwrap_or_default());
        self
    }

    /// Adds every field of a struct, or of another record.
    pub fn with_fields(mut self, fields: impl Serialize) -> Self {
        if let Ok(Value::Object(fields)) = serde_json::to_value(fields) {
            self.0.extend(fields);
        }
        self
    }

    /// Adds the vendor's time, if it was taken.
    pub fn with_reference(self, reference: Option<&(String, Timing)>) -> Self {
        match reference {
            Some((name, timing)) => self.with("ref_name", name).with("ref_seconds", timing.seconds),
            None => self,
        }
    }
}
