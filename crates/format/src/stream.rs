//! The stretch of one file that holds records.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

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
}

impl ReadAt for &Stream {
    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let room = self.range.end.saturating_sub(offset).min(buffer.len() as u64) as usize;
        match &self.file {
            _ if room == 0 => Ok(0),
            Some(file) => read_fully(file, offset, &mut buffer[..room]),
            None => read_fully(&File::open(&self.path)?, offset, &mut buffer[..room]),
        }
    }
}

pub(crate) fn read_fully(file: &File, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
    let mut done = 0;
    while done < buffer.len() {
        match file.read_at(&mut buffer[done..], offset + done as u64) {
            Ok(0) => break,
            Ok(count) => done += count,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(done)
}
