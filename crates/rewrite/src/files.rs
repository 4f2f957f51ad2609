//! The files of a copy.

use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::SystemTime;

/// Where a copy goes. Making it appear whole or not at all is up to the caller.
#[derive(Clone, Copy)]
pub enum Target<'a> {
    /// An empty file, and the path that it is going to have.
    File(&'a File, &'a Path),
    /// An empty directory, and the zstd level of the samples in it.
    Split(&'a Path, Option<u8>),
}

/// A new file that only its owner may read, as perf makes them.
pub(crate) fn create(path: &Path) -> io::Result<File> {
    File::options().write(true).create_new(true).mode(0o600).open(path)
}

/// Gives a finished file its time, and waits until it is on disk, since a full disk may show only then.
pub(crate) fn seal(file: &File, modified: Option<SystemTime>) -> io::Result<()> {
    modified.map_or(Ok(()), |modified| file.set_modified(modified))?;
    file.sync_all()
}
