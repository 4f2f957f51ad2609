//! Digests that tell whether anything has changed.

use std::fmt;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;

/// A digest of a sequence of values, which is the same on every machine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp(u64);

impl Stamp {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self::default().with(bytes)
    }

    pub fn with(self, bytes: impl AsRef<[u8]>) -> Self {
        Self(XxHash64::oneshot(self.0, bytes.as_ref()))
    }

    pub fn and(self, other: Self) -> Self {
        self.with(other.0.to_le_bytes())
    }

    /// Adds a version of a file. No write escapes the change time, even if the modification time is put back.
    pub fn with_file(self, file: &Metadata) -> Self {
        let numbers = [file.size().cast_signed(), file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()];
        self.with(numbers.map(i64::to_le_bytes).as_flattened())
    }
}

impl fmt::Display for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}
