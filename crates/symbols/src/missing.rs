//! Why an object has no names, and what the user can do about it.

use std::fmt::Display;
use std::io;
use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reason {
    /// Nothing was found to read names from.
    NoFile,
    /// A file was found, but it is not the one that was recorded.
    Mismatch,
    /// The right file was found, but its symbols were removed.
    Stripped,
    /// A file was found, but cannot be read or understood.
    Unreadable,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{detail}; {remedy}")]
pub struct Missing {
    pub reason: Reason,
    /// The file and the cause, on one line and free of control characters.
    pub detail: String,
    /// What to supply, by flag.
    pub remedy: String,
}

impl Missing {
    pub(crate) fn new(reason: Reason, path: &Path, cause: impl Display, remedy: &str) -> Self {
        let mut detail = String::new();
        for character in format!("{}: {cause}", path.display()).chars() {
            if character.is_control() {
                detail.extend(character.escape_default());
            } else {
                detail.push(character);
            }
        }
        Self { reason, detail, remedy: remedy.to_owned() }
    }

    pub(crate) fn from_io(path: &Path, error: &io::Error, remedy: &str) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => {
                Self::new(Reason::NoFile, path, "no such file", remedy)
            }
            _ => Self::new(Reason::Unreadable, path, error, remedy),
        }
    }

    pub(crate) fn changed(path: &Path) -> Self {
        Self::new(Reason::Mismatch, path, "changed during this run", "run again, with the recorded file in place")
    }

    /// Of two failed attempts, the one to report: the first that found a file.
    pub(crate) fn or(self, later: Self) -> Self {
        if self.reason == Reason::NoFile && later.reason != Reason::NoFile { later } else { self }
    }
}
