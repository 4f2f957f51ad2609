//! A file as it was when it was opened.
//!
//! A recorder may still be appending to it, and what it adds is not seen. After any other change, reading fails.

use std::fs::{self, File, Metadata};
use std::hash::{BuildHasher, Hasher};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::error::Cause;

/// A recorder fills in its header last, so those bytes may change.
const HEADER_BYTES: u64 = 104;
const FINGERPRINTED_BYTES: u64 = 4096;
/// An append sets the file's time before its length. This is how long it gets to set both.
const APPEND_TIME: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub(crate) struct Source {
    handle: Handle,
    opened: Metadata,
    /// Of the bytes at both ends. It tells a file that grew from a larger one that was copied over it.
    fingerprint: u64,
}

#[derive(Debug)]
enum Handle {
    Held(File),
    /// Opened for each read, so that a recording may have more files than the process may open.
    Reopened(PathBuf),
}

impl Source {
    pub fn new(file: File) -> io::Result<Self> {
        let opened = file.metadata()?;
        let fingerprint = fingerprint(&file, opened.len())?;
        Ok(Self { handle: Handle::Held(file), opened, fingerprint })
    }

    /// Closes the file, which is found at `path` from now on.
    pub fn close(&mut self, path: &Path) {
        self.handle = Handle::Reopened(path.to_owned());
    }

    /// As of when it was opened.
    pub fn metadata(&self) -> &Metadata {
        &self.opened
    }

    /// Whether `path` leads to this file now.
    pub fn is_at(&self, path: &Path) -> bool {
        fs::metadata(path).is_ok_and(|now| self.has_inode_of(&now))
    }

    pub fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let reopened;
        let file = match &self.handle {
            Handle::Held(file) => file,
            Handle::Reopened(path) => {
                reopened = open_regular(path).map_err(|error| changed_if(io::ErrorKind::NotFound, error))?;
                &reopened
            }
        };
        read_exact_at(file, buffer, offset)?;
        // Checking afterwards vouches for the bytes that were just read.
        if self.is_unchanged(file)? { Ok(()) } else { Err(io::Error::other(Cause::Changed)) }
    }

    fn has_inode_of(&self, other: &Metadata) -> bool {
        other.dev() == self.opened.dev() && other.ino() == self.opened.ino()
    }

    fn is_unchanged(&self, file: &File) -> io::Result<bool> {
        let length = self.opened.len();
        let now = file.metadata()?;
        if !self.has_inode_of(&now) || now.len() < length {
            return Ok(false);
        }
        if now.len() == length && change_time(&now) == change_time(&self.opened) {
            return Ok(true);
        }
        // A new name, link or mode moves only the change time.
        if now.len() == length && now.modified()? != self.opened.modified()? {
            std::thread::sleep(APPEND_TIME);
            if file.metadata()?.len() <= length {
                return Ok(false);
            }
        }
        Ok(fingerprint(file, length)? == self.fingerprint)
    }
}

fn change_time(metadata: &Metadata) -> (i64, i64) {
    (metadata.ctime(), metadata.ctime_nsec())
}

fn fingerprint(file: &File, length: u64) -> io::Result<u64> {
    let size = length.saturating_sub(HEADER_BYTES).min(FINGERPRINTED_BYTES);
    let mut bytes = vec![0; size as usize];
    let mut hasher = foldhash::quality::FixedState::default().build_hasher();
    for offset in [HEADER_BYTES, length - size] {
        read_exact_at(file, &mut bytes, offset)?;
        hasher.write(&bytes);
    }
    Ok(hasher.finish())
}

fn read_exact_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<()> {
    file.read_exact_at(buffer, offset).map_err(|error| changed_if(io::ErrorKind::UnexpectedEof, error))
}

fn changed_if(sign: io::ErrorKind, error: io::Error) -> io::Error {
    if error.kind() == sign { io::Error::other(Cause::Changed) } else { error }
}

/// Opening a FIFO can block, and opening a device can act on it.
pub(crate) fn open_regular(path: &Path) -> io::Result<File> {
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)
}
