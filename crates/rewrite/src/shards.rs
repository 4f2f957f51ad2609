//! The `data.N` files of a split recording, and their marker.
//!
//! A sample stays in the file that it was recorded in. That keeps the order of samples that share a time, and keeps a
//! task's samples together, which is what makes them compress well and resolve quickly.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use fastreport_format::write::{Compressor, Writer};
use fastreport_format::{Layout, Record, feature, limits};
use fastreport_passes::pass1::highest_buffer;
use fastreport_passes::pass1::split::{Block, ChunkEntry, MAX_CHUNK_BYTES, Marker, layout_checksum, nanoseconds};
use fastreport_units::{TimeRange, Timestamp};

use crate::files::{create, seal};
use crate::plan::Plan;

/// A block is this many chunks long, unless the open blocks of all files would then take more than [`BUFFER_BYTES`].
const BLOCK_CHUNKS: usize = 32;
const BUFFER_BYTES: usize = 64 << 20;

pub(crate) struct Shards<'a> {
    plan: &'a Plan<'a>,
    directory: &'a Path,
    /// For each file of the original, the N that its samples go to.
    numbers: Vec<usize>,
    open: Vec<OpenBlock>,
    marker: Marker,
    compressor: Option<Compressor>,
    packed: Vec<u8>,
    chunk_bytes: u32,
    block_bytes: usize,
}

#[derive(Clone, Default)]
struct OpenBlock {
    bytes: Vec<u8>,
    chunks: Vec<ChunkEntry>,
}

impl<'a> Shards<'a> {
    /// Whether there is a file for each ring buffer, as a reader expects once it has seen the index of ids.
    pub fn follow_buffers(plan: &Plan<'_>) -> bool {
        plan.container.layout == Layout::Directory || plan.keeps_trace
    }

    pub fn new(plan: &'a Plan<'a>, directory: &'a Path, level: Option<u8>) -> io::Result<Self> {
        let number = |path: &Path| path.extension()?.to_str()?.parse().ok();
        let buffers = plan.container.streams.iter().skip(1).map(|stream| number(&stream.path).unwrap_or(0));
        let numbers: Vec<usize> = std::iter::once(0).chain(buffers).collect();
        let highest = highest_buffer(plan.container, &plan.records.kept)
            .filter(|&n| Self::follow_buffers(plan) && n < limits::DATA_FILES.into());
        let count = 1 + numbers.iter().copied().fold(highest.unwrap_or(0) as usize, usize::max);
        let most = u64::from(MAX_CHUNK_BYTES) - Record::MAX_SIZE as u64;
        let chunk_bytes = plan.recording.session.options.chunk_bytes.clamp(1, most) as u32;
        let shards = Self {
            plan,
            directory,
            open: vec![OpenBlock::default(); count],
            marker: Marker { samples: vec![0; plan.events.len()], files: vec![Vec::new(); count], ..Marker::default() },
            compressor: level.map(|level| Compressor::new(level, plan.endian)).transpose()?,
            packed: Vec::new(),
            chunk_bytes,
            block_bytes: (BLOCK_CHUNKS * chunk_bytes as usize).min(BUFFER_BYTES / numbers.len()),
            numbers,
        };
        (0..count).try_for_each(|number| create(&shards.path(number)).map(drop))?;
        Ok(shards)
    }

    /// Times must not go back.
    #[inline]
    pub fn add(&mut self, stream: usize, event: usize, time: Timestamp, record: &[u8]) -> io::Result<()> {
        let number = self.numbers[stream];
        let block = &mut self.open[number];
        let length = record.len() as u32;
        match block.chunks.last_mut().filter(|chunk| chunk.length < self.chunk_bytes) {
            Some(chunk) => {
                *chunk = ChunkEntry {
                    length: chunk.length + length,
                    samples: chunk.samples + 1,
                    times: TimeRange { last: time, ..chunk.times },
                }
            }
            None => block.chunks.push(ChunkEntry { length, samples: 1, times: TimeRange::at(time) }),
        }
        block.bytes.extend_from_slice(record);
        self.marker.samples[event] += 1;
        if block.bytes.len() >= self.block_bytes { self.write_block(number) } else { Ok(()) }
    }

    /// Writes what is left, and the marker. Returns the feature sections that `data` must have.
    pub fn finish(mut self) -> io::Result<Vec<(u32, Vec<u8>)>> {
        let modified = self.plan.container.modified;
        for number in 0..self.open.len() {
            self.write_block(number)?;
            seal(&self.append_to(number)?, modified)?;
        }
        // The file system may keep coarser times than it is given.
        self.marker.modified = self.path(0).metadata()?.modified().map_or(0, nanoseconds);
        self.marker.layout = layout_checksum(&self.plan.events);
        let mut file = create(&self.directory.join(Marker::NAME))?;
        file.write_all(&self.marker.encode())?;
        seal(&file, modified)?;

        let blocks = || self.marker.files.iter().flatten();
        let plain: u64 = blocks().flat_map(|block| &block.chunks).map(|chunk| u64::from(chunk.length)).sum();
        let ratio = plain / blocks().map(Block::stored_bytes).sum::<u64>().max(1);
        let mut sections = vec![(feature::DIR_FORMAT, Writer::collect(self.plan.endian, |to| _ = to.u64(1)))];
        sections.extend(self.compressor.map(|compressor| (feature::COMPRESSED, compressor.section(ratio as u32))));
        Ok(sections)
    }

    fn write_block(&mut self, number: usize) -> io::Result<()> {
        if self.open[number].bytes.is_empty() {
            return Ok(());
        }
        let mut file = self.append_to(number)?;
        let open = &mut self.open[number];
        self.packed.clear();
        let pieces = self.compressor.as_mut().map(|to| to.frame(&open.bytes, &mut self.packed)).transpose()?;
        let stored = if pieces.is_some() { &self.packed } else { &open.bytes };
        file.write_all(stored)?;
        let checksum = crc32fast::hash(stored);
        let chunks = std::mem::take(&mut open.chunks);
        self.marker.files[number].push(Block { checksum, pieces: pieces.unwrap_or_default(), chunks });
        open.bytes.clear();
        Ok(())
    }

    /// Files are opened for each block, so that there may be more than the process may hold open.
    fn append_to(&self, number: usize) -> io::Result<File> {
        File::options().append(true).open(self.path(number))
    }

    fn path(&self, number: usize) -> PathBuf {
        self.directory.join(format!("data.{number}"))
    }
}
