//! The stretch of one file that holds records.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::error::Cause;

/// Bytes by position. Recordings are read, not mapped: it is as fast, and a file that shrinks raises no signal.
pub trait ReadAt {
    /// Fills `buffer`, or as much of it as there is data for, and returns the count.
    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<usize>;
}

#[derive(Clone, Debug)]
pub struct Stream {
    /// The name for messages, and the file to open if none is held.
    pub path: PathBuf,
    /// The offsets in the file that hold records.
    pub range: Range<u64>,
    /// Only so many files are held open, so that a recording may have more than the process may open.
    pub(crate) file: Option<Arc<File>>,
    /// Where offset 0 lies in `file`, which may be an archive.
    pub(crate) base: u64,
    pub(crate) inflated: Arc<AtomicU64>,
}

impl Stream {
    pub(crate) fn whole(path: &Path, file: File) -> io::Result<Self> {
        Ok(Self {
            path: path.to_owned(),
            range: 0..file.metadata()?.len(),
            file: Some(file.into()),
            base: 0,
            inflated: Arc::default(),
        })
    }

    /// How many bytes decompressing this file has yielded so far, over all passes.
    pub fn inflated_bytes(&self) -> u64 {
        self.inflated.load(Relaxed)
    }

    /// The bytes at (offset, size), or `None` if the file does not reach that far. The caller limits the size.
    pub(crate) fn section(&self, (offset, size): (u64, u64)) -> io::Result<Option<Vec<u8>>> {
        if size > 0 && offset.checked_add(size).is_none_or(|end| end > self.range.end) {
            return Ok(None);
        }
        let mut bytes = vec![0; size as usize];
        { self }.read_at(offset, &mut bytes)?;
        Ok(Some(bytes))
    }

    /// Enough of the first bytes to tell what the file is.
    pub(crate) fn start(&self) -> io::Result<Vec<u8>> {
        Ok(self.section((0, self.range.end.min(512)))?.unwrap_or_default())
    }
}

/// What is appended after the file was opened is not seen, and it is an error if the file has become shorter.
impl ReadAt for &Stream {
    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let room = self.range.end.saturating_sub(offset).min(buffer.len() as u64) as usize;
        let read = match &self.file {
            _ if room == 0 => Ok(()),
            Some(file) => file.read_exact_at(&mut buffer[..room], self.base + offset),
            None => open_regular(&self.path)?.read_exact_at(&mut buffer[..room], offset),
        };
        match read {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Err(io::Error::other(Cause::Changed)),
            read => read.map(|()| room),
        }
    }
}

/// Opening a FIFO can block, and opening a device can act on it.
pub(crate) fn open_regular(path: &Path) -> io::Result<File> {
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)
}
