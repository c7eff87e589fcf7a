//! How a command fails, and the exit status that says so.

use std::fmt;
use std::process::ExitCode;

/// The command line or the configuration is wrong, so trying again would not help. Any other error is a failure.
#[derive(Debug)]
pub struct Mistake(pub String);

/// An error that ends the command with status 2.
pub fn mistake(message: impl fmt::Display) -> anyhow::Error {
    Mistake(message.to_string()).into()
}

pub(crate) fn exit_code(error: &anyhow::Error) -> ExitCode {
    ExitCode::from(if error.is::<Mistake>() { 2 } else { 1 })
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Mistake {}
