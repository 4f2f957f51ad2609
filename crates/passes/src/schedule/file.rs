//! The entries of each chunk. They grow with the switches, so they lie in a temporary file without a name.
//!
//! A wait is known only once it has ended, which may be long after the rest of its chunk was. So a chunk's entries are
//! a chain of blocks, each of which starts with the place of the one before. Memory holds the place of the last.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use fastreport_format::{self as format, Cause};
use fastreport_units::TimeRange;

use super::ScheduleEntry;

/// Some entries of one chunk, as bytes.
pub(crate) struct Segment {
    pub chunk: usize,
    pub bytes: Vec<u8>,
    /// Bounds on the times that they cover.
    pub times: TimeRange,
}

#[derive(Clone, Copy, Default)]
struct Block {
    offset: u64,
    /// Zero where a chain ends.
    length: u64,
}

const BLOCK_HEADER: usize = 16;

pub(crate) struct EntryFile {
    file: File,
    length: u64,
    /// By chunk.
    last_blocks: Vec<Block>,
    times: Vec<TimeRange>,
}

fn failure(error: io::Error) -> format::Error {
    let folder = std::env::temp_dir();
    format::Error::new(&folder.clone(), Cause::Scratch { folder, error })
}

impl EntryFile {
    pub fn new(chunks: usize) -> Result<Self, format::Error> {
        Ok(Self {
            file: tempfile::tempfile().map_err(failure)?,
            length: 0,
            last_blocks: vec![Block::default(); chunks],
            times: vec![TimeRange::EMPTY; chunks],
        })
    }

    /// `buffer` is scratch space.
    pub fn append(&mut self, mut segments: Vec<Segment>, buffer: &mut Vec<u8>) -> Result<(), format::Error> {
        segments.sort_by_key(|segment| segment.chunk);
        buffer.clear();
        for parts in segments.chunk_by(|a, b| a.chunk == b.chunk) {
            let chunk = parts[0].chunk;
            let start = buffer.len();
            let before = self.last_blocks[chunk];
            buffer.extend_from_slice([before.offset, before.length].map(u64::to_le_bytes).as_flattened());
            for part in parts {
                buffer.extend_from_slice(&part.bytes);
                self.times[chunk] = self.times[chunk].hull(part.times);
            }
            self.last_blocks[chunk] =
                Block { offset: self.length + start as u64, length: (buffer.len() - start) as u64 };
        }
        self.file.write_all_at(buffer, self.length).map_err(failure)?;
        self.length += buffer.len() as u64;
        Ok(())
    }

    /// Bounds on the times that each chunk's entries cover.
    pub fn times(&self) -> &[TimeRange] {
        &self.times
    }

    /// Replaces `entries` with those of a chunk, in no particular order. `buffer` is scratch space.
    pub fn read(
        &self,
        chunk: usize,
        buffer: &mut Vec<u8>,
        entries: &mut Vec<ScheduleEntry>,
    ) -> Result<(), format::Error> {
        entries.clear();
        let mut block = self.last_blocks[chunk];
        while block.length >= BLOCK_HEADER as u64 {
            buffer.resize(block.length as usize, 0);
            self.file.read_exact_at(buffer, block.offset).map_err(failure)?;
            let mut words = buffer.as_chunks().0.iter().copied().map(u64::from_le_bytes);
            block = Block { offset: words.next().unwrap_or(0), length: words.next().unwrap_or(0) };
            while let Some(entry) = ScheduleEntry::read(&mut words) {
                entries.push(entry);
            }
        }
        Ok(())
    }
}
