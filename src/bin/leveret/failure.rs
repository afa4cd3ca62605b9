//! Why a command did not succeed.

use std::fmt::Display;
use std::io;
use std::process::ExitCode;

use leveret::ErrorKind;

use crate::console;

const FAILED: u8 = 1;
pub const WRONG_USAGE: u8 = 2;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
#[error("{text}")]
pub struct Failure {
    text: String,
    status: u8,
}

impl Failure {
    pub fn usage(text: impl Display) -> Self {
        Self { text: text.to_string(), status: WRONG_USAGE }
    }

    pub fn report(self) -> ExitCode {
        console::say(&self);
        ExitCode::from(self.status)
    }
}

impl From<String> for Failure {
    fn from(text: String) -> Self {
        Self { text, status: FAILED }
    }
}

impl From<&str> for Failure {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        error.to_string().into()
    }
}

impl From<leveret::Error> for Failure {
    fn from(error: leveret::Error) -> Self {
        match error.kind() {
            ErrorKind::Invalid => Self::usage(error),
            _ => error.to_string().into(),
        }
    }
}

/// Items are parsed one at a time, so the line that serde names is always 1.
impl From<serde_json::Error> for Failure {
    fn from(error: serde_json::Error) -> Self {
        error.to_string().replace(" at line 1 column ", " at column ").into()
    }
}
