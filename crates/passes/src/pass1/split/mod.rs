//! Split recordings, which keep all side-band records in `data` and only samples in `data.N`.
//!
//! A marker file lists the chunks of each `data.N`, which is all that pass one would learn from them. If it still fits
//! the files, pass one walks only `data`, and the samples are read once.

mod marker;

use std::fs::{self, File};
use std::io::{self, Read};

use fastreport_format::{Container, Damage, Defect, Layout, Piece, ReadAt, Record, Stream, kind};
use rayon::prelude::*;

use super::chunk::{Chunk, RecordStream};
use super::findings::Findings;

pub use self::marker::{Block, ChunkEntry, MAX_CHUNK_BYTES, Marker, layout_checksum, nanoseconds};
/// What a marker may take, beyond the size of the files that it describes.
const MARKER_ALLOWANCE: u64 = 2 << 20;

pub(crate) enum Verdict {
    NoMarker,
    Fits(Marker),
    Stale(Marker),
}

impl Verdict {
    /// Why a marker cannot be used is added to `notes`.
    pub fn on(container: &Container, notes: &mut Vec<String>) -> Self {
        let path = container.path.join(Marker::NAME);
        if container.layout != Layout::Directory || !path.is_file() {
            return Self::NoMarker;
        }
        let mut note =
            |why| notes.push(format!("{} is not used, so the samples are read twice: {why}", path.display()));
        let limit = container.streams.iter().map(|stream| stream.range.end).fold(MARKER_ALLOWANCE, u64::saturating_add);
        let mut bytes = Vec::new();
        let read = File::open(&path).and_then(|file| file.take(limit).read_to_end(&mut bytes));
        let decoded =
            read.map_err(|error| error.to_string()).and_then(|_| Marker::decode(&bytes).map_err(|why| why.to_string()));
        let Ok(marker) = decoded.map_err(&mut note) else { return Self::NoMarker };
        match misfit(&marker, container).map(note) {
            Some(()) => Self::Stale(marker),
            None => Self::Fits(marker),
        }
    }

    pub fn files_to_walk(&self, container: &Container) -> usize {
        if matches!(self, Self::Fits(_)) { 1 } else { container.streams.len() }
    }

    /// The N of the last `data.N` that was written.
    pub fn highest_buffer(&self) -> Option<u64> {
        let (Self::Fits(marker) | Self::Stale(marker)) = self else { return None };
        (marker.files.len() as u64).checked_sub(1)
    }

    /// Adds what the marker knows to what the walk has found.
    pub fn complete(&self, container: &Container, streams: &mut Vec<RecordStream>, found: &mut Findings) {
        match self {
            Self::NoMarker => {}
            Self::Fits(marker) => add_samples(marker, streams, found),
            // A file that is cut cannot tell how much is missing, or even that anything is.
            Self::Stale(marker) => {
                for stream in &container.streams[1..] {
                    let written = number_of(stream)
                        .and_then(|number| marker.files.get(number))
                        .map_or(0, |blocks| size_of(blocks));
                    let path = stream.path.clone();
                    let offset = stream.range.end;
                    if offset < written {
                        let cuts = found.damage.extract_if(.., |known| known.path == path && known.defect.is_cut());
                        let offset = cuts.fold(offset, |at, cut| at.min(cut.offset));
                        found.damage.push(Damage { path, offset, length: written - offset, defect: Defect::Cut });
                    }
                }
            }
        }
    }
}

fn number_of(stream: &Stream) -> Option<usize> {
    stream.path.extension()?.to_str()?.parse().ok()
}

fn size_of(blocks: &[Block]) -> u64 {
    blocks.iter().map(Block::stored_bytes).sum()
}

/// Each block with its offset.
fn placed(blocks: &[Block]) -> impl Iterator<Item = (u64, &Block)> {
    blocks.iter().scan(0, |next, block| Some((std::mem::replace(next, *next + block.stored_bytes()), block)))
}

/// The first way in which the files are not those that the marker describes.
fn misfit(marker: &Marker, container: &Container) -> Option<String> {
    if marker.samples.len() != container.events.len() || marker.layout != layout_checksum(&container.events) {
        return Some("the events in `data` have changed".into());
    }
    let streams = &container.streams[1..];
    if streams.len() != marker.files.len() || streams.iter().enumerate().any(|(n, stream)| number_of(stream) != Some(n))
    {
        return Some("a `data.N` has been added or removed".into());
    }
    let changed = streams.par_iter().zip(&marker.files).position_first(|(stream, blocks)| {
        // Checking plain samples means reading them twice, so they are trusted while their time is the one they were
        // given. Checking compressed ones costs little beside decompressing them.
        let modified = || fs::metadata(&stream.path).and_then(|metadata| metadata.modified()).map(nanoseconds);
        let is_trusted =
            || blocks.iter().all(|block| block.pieces.is_empty()) && modified().ok() == Some(marker.modified);
        let is_intact = |buffer: &mut Vec<u8>, (offset, block): (u64, &Block)| {
            checksum(stream, offset, block.stored_bytes(), buffer).is_ok_and(|sum| sum == block.checksum)
        };
        let all_intact =
            || placed(blocks).collect::<Vec<_>>().into_par_iter().map_init(Vec::new, is_intact).all(|is| is);
        stream.range.end != size_of(blocks) || !(is_trusted() || all_intact())
    });
    changed.map(|number| format!("`data.{number}` has changed"))
}

fn checksum(mut stream: &Stream, start: u64, length: u64, buffer: &mut Vec<u8>) -> io::Result<u32> {
    const STEP: usize = 128 << 10;
    let mut sum = crc32fast::Hasher::new();
    buffer.resize(STEP, 0);
    for done in (0..length).step_by(STEP) {
        let count = stream.read_at(start + done, &mut buffer[..(length - done).min(STEP as u64) as usize])?;
        sum.update(&buffer[..count]);
    }
    Ok(sum.finalize())
}

/// Each block becomes a record stream, so that even one compressed file is decompressed by many threads.
fn add_samples(marker: &Marker, streams: &mut Vec<RecordStream>, found: &mut Findings) {
    for (number, blocks) in marker.files.iter().enumerate() {
        for (start, block) in placed(blocks) {
            let pieces = block.pieces.iter().scan(start, |next, &length| {
                let offset = *next + Record::HEADER as u64;
                *next = offset + u64::from(length);
                Some(Piece { offset, length })
            });
            let compressed = (!block.pieces.is_empty()).then(|| pieces.collect());
            let mut offset = if compressed.is_some() { 0 } else { start };
            for &ChunkEntry { length, samples, times } in &block.chunks {
                found.chunks.push(Chunk {
                    stream: streams.len() as u32,
                    offset,
                    length,
                    samples,
                    sample_times: times,
                    ..Chunk::EMPTY
                });
                offset += u64::from(length);
            }
            if compressed.is_some() {
                *found.counts.records.entry(kind::COMPRESSED).or_default() += block.pieces.len() as u64;
            }
            streams.push(RecordStream { file: number + 1, compressed });
        }
    }
    for (event, &samples) in marker.samples.iter().enumerate().filter(|(_, samples)| **samples > 0) {
        let counts = &mut found.counts;
        for sum in
            [&mut counts.events.entry(event).or_default().samples, counts.records.entry(kind::SAMPLE).or_default()]
        {
            *sum = sum.saturating_add(samples);
        }
    }
}
