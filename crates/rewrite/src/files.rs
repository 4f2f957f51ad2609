//! The files of a copy.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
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

/// The files of a directory are opened for each block, so that there may be more than the process may hold open.
pub(crate) fn reopen(path: &Path) -> io::Result<File> {
    File::options().write(true).open(path)
}

/// Writes a block and starts it on its way to the disk, so that [`seal`] has little to wait for. Returns it empty.
#[expect(unsafe_code, reason = "the edge to a system call that no library wraps")]
pub(crate) fn write_at(file: &File, offset: u64, mut block: Vec<u8>) -> io::Result<Vec<u8>> {
    file.write_all_at(&block, offset)?;
    // SAFETY: it takes only numbers, and the file is open. As it does not wait, any error is left for `seal` to find.
    unsafe { libc::sync_file_range(file.as_raw_fd(), offset as _, block.len() as _, libc::SYNC_FILE_RANGE_WRITE) };
    block.clear();
    Ok(block)
}

/// Gives a finished file its time, and waits until it is on disk, since a full disk may show only then.
pub(crate) fn seal(file: &File, modified: Option<SystemTime>) -> io::Result<()> {
    modified.map_or(Ok(()), |modified| file.set_modified(modified))?;
    file.sync_all()
}
