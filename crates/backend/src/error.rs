//! The one error type of the workspace.

use std::any::Any;
use std::fmt::{self, Display};
use std::path::Path;

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Whose fault an error is, which decides a program's exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    /// Bad flags, config or input file.
    Input,
    /// The machine or a library failed.
    Runtime,
}

/// A message for the user. It can be sent between ranks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error {
    pub cause: Cause,
    pub message: String,
}

impl Error {
    pub fn input(message: impl Display) -> Self {
        Self { cause: Cause::Input, message: message.to_string() }
    }

    pub fn runtime(message: impl Display) -> Self {
        Self { cause: Cause::Runtime, message: message.to_string() }
    }

    pub fn unwritable(path: impl AsRef<Path>, why: impl Display) -> Self {
        Self::runtime(format!("cannot write {}: {why}", path.as_ref().display()))
    }

    /// The error for a payload caught by `catch_unwind`.
    pub fn from_panic(payload: Box<dyn Any + Send>) -> Self {
        let text = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
        Self::runtime(format!("internal error: {}", text.unwrap_or("a panic")))
    }

    /// Says where the error happened.
    pub fn within(self, place: impl Display) -> Self {
        Self { cause: self.cause, message: format!("{place}: {}", self.message) }
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::runtime(error)
    }
}
