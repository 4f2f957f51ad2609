//! What can be wrong with a recording: an [`Error`] stops the reading, [`Damage`] costs a stretch of it.

use std::fmt;
use std::io;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct Error {
    pub path: PathBuf,
    pub cause: Cause,
}

impl Error {
    pub fn new(path: &Path, cause: impl Into<Cause>) -> Self {
        Self { path: path.to_owned(), cause: cause.into() }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Cause {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("not a perf recording: {0}")]
    NotARecording(&'static str),
    #[error("unusable header: {0}")]
    Header(&'static str),
    #[error("{what} is over the limit of {limit}")]
    Limit { what: &'static str, limit: u64 },
    #[error("the file changed while it was being read; run again once the recorder has finished")]
    Changed,
}

/// Why a stretch of a file yielded no records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Defect {
    #[error("the file is cut short")]
    Cut,
    #[error("zeroed bytes")]
    Zeroed,
    #[error("garbled bytes")]
    Garbled,
    #[error("a record does not hold the fields of its event")]
    Malformed,
    #[error("perf's own messages are mixed into the stream")]
    Text,
    #[error("compressed data cannot be decoded past damage")]
    Undecodable,
    #[error("the file is missing")]
    MissingFile,
    #[error("the recorder was killed before it finished the header, so build ids and the last samples are missing")]
    Unfinished,
    #[error("the sections after the data (build ids, event names) are cut off or garbled")]
    FeaturesLost,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Damage {
    pub path: PathBuf,
    pub offset: u64,
    /// The bytes known to be lost. More may have followed the end of a cut file.
    pub length: u64,
    pub defect: Defect,
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.path.display(), self.defect)?;
        if self.length > 0 {
            write!(f, " ({} bytes lost at offset {:#x})", self.length, self.offset)?;
        }
        Ok(())
    }
}
