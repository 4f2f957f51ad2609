//! What can be wrong with a recording: an [`Error`] stops the reading, [`Damage`] costs a stretch of it.

use std::fmt::Write;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", shown(path))]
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
    #[error("{0}")]
    Archive(String),
    #[error(
        "cannot make a temporary copy in {}: {error}; set TMPDIR to a writable place with more room",
        shown(folder)
    )]
    Scratch { folder: PathBuf, error: io::Error },
    #[error("unusable header: {0}")]
    Header(&'static str),
    #[error("{what} is over the limit of {limit}")]
    Limit { what: &'static str, limit: u64 },
    #[error("the file changed while it was being read; run again once nothing writes or replaces it")]
    Changed,
}

/// Why a stretch of a file yielded no records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Defect {
    #[error("the file is cut short")]
    Cut,
    #[error("the file is cut short, by an amount that cannot be known")]
    CutByUnknownAmount,
    #[error("perf record -z did not write the end of its compressed data, so the file's last samples are missing")]
    Unflushed,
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
    #[error("the compression is damaged: what follows is lost, and the last records before it may be wrong")]
    BadCompression,
    #[error("damage in many more places")]
    Scattered,
    #[error("the file is missing")]
    MissingFile,
    #[error("the file is missing, and so are {0} with higher numbers")]
    MissingFiles(usize),
    #[error("the table of events is unreadable, so its copy after the data is used")]
    EventsLost,
    #[error("the recorder was killed before it finished the header, so build ids and the last samples are missing")]
    Unfinished,
    #[error("the sections after the data (build ids, event names) are cut off or garbled")]
    FeaturesLost,
}

impl Defect {
    pub fn is_cut(self) -> bool {
        matches!(self, Self::Cut | Self::CutByUnknownAmount | Self::Unflushed)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Damage {
    pub path: PathBuf,
    pub offset: u64,
    /// The bytes lost, or 0 if the amount is not known.
    pub length: u64,
    pub defect: Defect,
}

/// A path as text, with each byte that is not UTF-8 as `\xNN`.
pub fn shown(path: &Path) -> String {
    let mut text = String::new();
    for chunk in path.as_os_str().as_bytes().utf8_chunks() {
        text += chunk.valid();
        chunk.invalid().iter().for_each(|byte| _ = write!(text, "\\x{byte:02x}"));
    }
    text
}
