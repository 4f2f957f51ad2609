//! How a run can end badly, and the exit status of each way.

use std::io::{self, Write};
use std::process::ExitCode;

use fastreport_passes::model::{Error, Text};

pub enum Failure {
    /// No report could be made. Status 1.
    Error(anyhow::Error),
    /// The command line is wrong. Status 2.
    Usage(String),
    /// `diff` found a change past its threshold. Status 3.
    Regression(String),
    /// The reader of the output has gone, as `head` does when it has seen enough. Status 0.
    ClosedPipe,
}

impl Failure {
    /// For an error in writing to standard output.
    pub fn output(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::ClosedPipe,
            _ => Self::Error(anyhow::Error::new(error).context("standard output")),
        }
    }

    pub fn report(self) -> ExitCode {
        match self {
            Self::Error(error) => say(&format!("{error:#}")),
            Self::Usage(ref message) => {
                say(message);
                return ExitCode::from(2);
            }
            Self::Regression(ref message) => {
                say(message);
                return ExitCode::from(3);
            }
            Self::ClosedPipe => return ExitCode::SUCCESS,
        }
        ExitCode::FAILURE
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Error(error) => write!(f, "{error:#}"),
            Self::Usage(message) | Self::Regression(message) => f.write_str(message),
            Self::ClosedPipe => f.write_str("the output was closed"),
        }
    }
}

/// For what follows an output, which does not depend on whether its reader stayed to the end.
pub fn outlive_reader(written: Result<(), Failure>) -> Result<(), Failure> {
    match written {
        Err(Failure::ClosedPipe) => Ok(()),
        written => written,
    }
}

/// Writes one line to standard error.
pub fn say(message: &str) {
    // If standard error is gone, there is nobody left to tell.
    _ = io::stderr().write_all(&line(message));
}

/// A message as a line for a terminal. Paths in it may hold any bytes.
pub fn line(message: &str) -> Vec<u8> {
    let mut line = b"fastreport: ".to_vec();
    Text::escape(message.as_bytes(), &mut line);
    line.push(b'\n');
    line
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self::Error(error)
    }
}

impl From<fastreport_batch::Error> for Failure {
    fn from(error: fastreport_batch::Error) -> Self {
        Self::Error(error.into())
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Output(error) => Self::output(error),
            error => Self::Error(error.into()),
        }
    }
}
