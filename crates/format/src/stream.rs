//! The stretch of one file that holds records.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::source::Source;

/// Bytes by position. Recordings are read, not mapped: it is as fast, and a file that shrinks raises no signal.
pub trait ReadAt {
    /// Fills `buffer`, or as much of it as there is data for, and returns the count.
    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<usize>;
}

#[derive(Clone, Debug)]
pub struct Stream {
    /// The name for messages.
    pub path: PathBuf,
    /// The offsets in the file that hold records.
    pub range: Range<u64>,
    pub(crate) source: Arc<Source>,
    /// Where offset 0 lies in `source`, which may be an archive.
    pub(crate) base: u64,
    /// Of the whole file, with any header and sections.
    pub(crate) length: u64,
    pub(crate) inflated: Arc<AtomicU64>,
}

impl Stream {
    pub(crate) fn whole(path: &Path, file: File) -> io::Result<Self> {
        Ok(Self::of(path, Source::new(file)?))
    }

    pub(crate) fn of(path: &Path, source: Source) -> Self {
        let length = source.metadata().len();
        Self {
            path: path.to_owned(),
            range: 0..length,
            source: source.into(),
            base: 0,
            length,
            inflated: Arc::default(),
        }
    }

    /// The whole file as it was when it was opened, and its length.
    pub fn whole_file(&self) -> (impl io::Read + use<>, u64) {
        (WholeFile(Self { range: 0..self.length, ..self.clone() }), self.length)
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

/// What is appended after the file was opened is not seen, and any other change is an error.
impl ReadAt for &Stream {
    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let room = self.range.end.saturating_sub(offset).min(buffer.len() as u64) as usize;
        if room > 0 {
            self.source.read_exact_at(&mut buffer[..room], self.base + offset)?;
        }
        Ok(room)
    }
}

/// Its range is what is left to read.
struct WholeFile(Stream);

impl io::Read for WholeFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = (&self.0).read_at(self.0.range.start, buffer)?;
        self.0.range.start += count as u64;
        Ok(count)
    }
}
