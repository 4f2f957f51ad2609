//! The `data.N` files of a split recording, and their marker.
//!
//! A sample stays in the file that it was recorded in. That keeps the order of samples that share a time, and keeps a
//! task's samples together, which is what makes them compress well and resolve quickly.

use std::io::{self, Write};
use std::path::Path;

use fastreport_format::write::{Compressor, Writer};
use fastreport_format::{Layout, Record, feature, limits};
use fastreport_passes::pass1::highest_buffer;
use fastreport_passes::pass1::split::{Block, ChunkEntry, MAX_CHUNK_BYTES, Marker, layout_checksum, nanoseconds};
use fastreport_passes::pass2::Chores;
use fastreport_units::TimeRange;
use rayon::prelude::*;

use crate::batch::{Batch, Stretch};
use crate::blocks::{BlockWriter, OpenBlock};
use crate::files::{create, reopen, seal};
use crate::plan::Plan;

/// A block is this many chunks long, unless the open blocks of all files would then take more than [`BUFFER_BYTES`].
const BLOCK_CHUNKS: usize = 32;
const BUFFER_BYTES: usize = 64 << 20;

pub(crate) struct Shards<'a> {
    plan: &'a Plan<'a>,
    directory: &'a Path,
    open: Vec<OpenBlock>,
    marker: Marker,
    writer: BlockWriter,
    chunk_bytes: u32,
    block_bytes: usize,
}

impl<'a> Shards<'a> {
    /// Whether there is a file for each ring buffer, as a reader expects once it has seen the index of ids.
    pub fn follow_buffers(plan: &Plan<'_>) -> bool {
        plan.container.layout == Layout::Directory || plan.keeps_trace
    }

    /// For each file of the original, the N that its samples go to.
    pub fn numbers(plan: &Plan<'_>) -> Vec<u32> {
        let number = |path: &Path| path.extension()?.to_str()?.parse().ok();
        let buffers = plan.container.streams.iter().skip(1).map(|stream| number(&stream.path).unwrap_or(0));
        std::iter::once(0).chain(buffers).collect()
    }

    pub fn new(
        plan: &'a Plan<'a>,
        numbers: &[u32],
        directory: &'a Path,
        level: Option<u8>,
        chores: &Chores,
    ) -> io::Result<Self> {
        let highest = highest_buffer(plan.container, &plan.records.kept)
            .filter(|&n| Self::follow_buffers(plan) && n < limits::DATA_FILES.into());
        let count = 1 + numbers.iter().copied().fold(highest.unwrap_or(0) as u32, u32::max) as usize;
        let most = u64::from(MAX_CHUNK_BYTES) - Record::MAX_SIZE as u64;
        let chunk_bytes = plan.recording.session.options.chunk_bytes.clamp(1, most) as u32;
        let block_bytes = (BLOCK_CHUNKS * chunk_bytes as usize).min(BUFFER_BYTES / numbers.len());
        let compressor = level.map(|level| Compressor { level, endian: plan.endian });
        Ok(Self {
            plan,
            directory,
            open: vec![OpenBlock::default(); count],
            marker: Marker { samples: vec![0; plan.events.len()], ..Marker::default() },
            writer: BlockWriter::new(directory, count, block_bytes, compressor, chores)?,
            chunk_bytes,
            block_bytes,
        })
    }

    /// Times must not go back.
    pub fn add(&mut self, batch: &Batch) -> io::Result<()> {
        self.marker.samples.iter_mut().zip(&batch.samples).for_each(|(sum, count)| *sum += count);
        for (number, mut samples) in batch.rest() {
            let block = &mut self.open[number];
            loop {
                let begun = block.chunks.last_mut().filter(|chunk| chunk.length < self.chunk_bytes);
                let room = (self.chunk_bytes - begun.as_ref().map_or(0, |chunk| chunk.length)) as usize;
                let room = room.min(self.block_bytes - block.bytes.len());
                let Some(Stretch { records, count, times }) = samples.take(room) else { break };
                let new = ChunkEntry { length: records.len() as u32, samples: count as u32, times };
                match begun {
                    Some(chunk) => {
                        let times = TimeRange { last: times.last, ..chunk.times };
                        *chunk = ChunkEntry {
                            length: chunk.length + new.length,
                            samples: chunk.samples + new.samples,
                            times,
                        };
                    }
                    None => block.chunks.push(new),
                }
                block.bytes.extend_from_slice(records);
                if block.bytes.len() >= self.block_bytes {
                    self.writer.write(number, block)?;
                }
            }
        }
        Ok(())
    }

    /// Writes what is left, and the marker. Returns the feature sections that `data` must have.
    pub fn finish(mut self) -> io::Result<Vec<(u32, Vec<u8>)>> {
        let modified = self.plan.container.modified;
        let compressor = self.writer.compressor;
        let files = self.writer.finish(self.open)?;
        files.par_iter().try_for_each(|file| seal(&reopen(&file.path)?, modified))?;
        // The file system may keep coarser times than it is given.
        self.marker.modified = files[0].path.metadata()?.modified().map_or(0, nanoseconds);
        self.marker.files = files.into_iter().map(|file| file.blocks).collect();
        self.marker.layout = layout_checksum(&self.plan.events);
        let mut file = create(&self.directory.join(Marker::NAME))?;
        file.write_all(&self.marker.encode())?;
        seal(&file, modified)?;

        let blocks = || self.marker.files.iter().flatten();
        let plain: u64 = blocks().flat_map(|block| &block.chunks).map(|chunk| u64::from(chunk.length)).sum();
        let ratio = plain / blocks().map(Block::stored_bytes).sum::<u64>().max(1);
        let mut sections = vec![(feature::DIR_FORMAT, Writer::collect(self.plan.endian, |to| _ = to.u64(1)))];
        sections.extend(compressor.map(|compressor| (feature::COMPRESSED, compressor.section(ratio as u32))));
        Ok(sections)
    }
}
