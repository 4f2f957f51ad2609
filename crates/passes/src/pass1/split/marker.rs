//! The marker file of a split recording. `docs/rewrite.md` gives its layout, which is a promise to users: any change
//! needs a new version.

use std::time::{SystemTime, UNIX_EPOCH};

use fastreport_format::write::Writer;
use fastreport_format::{Endian, Event, Reader, Record};
use fastreport_units::{TimeRange, Timestamp};

const MAGIC: &[u8; 16] = b"fastreport split";
const VERSION: u32 = 1;

/// The most that a chunk holds, whatever a marker claims.
pub const MAX_CHUNK_BYTES: u32 = 2 << 20;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Marker {
    /// The time that the files were given, as [`nanoseconds`] counts it.
    pub modified: u64,
    /// What [`layout_checksum`] gives for the events of `data`.
    pub layout: u32,
    /// The number of samples of each event.
    pub samples: Vec<u64>,
    /// The blocks of `data.0`, `data.1` and so on.
    pub files: Vec<Vec<Block>>,
}

/// A stretch of a file that can be read and checked by itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Block {
    /// The CRC-32 of its bytes as they are stored.
    pub checksum: u32,
    /// The length of each COMPRESSED record's body. A plain block has none.
    pub pieces: Vec<u32>,
    pub chunks: Vec<ChunkEntry>,
}

/// A run of whole samples in time order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChunkEntry {
    pub length: u32,
    pub samples: u32,
    pub times: TimeRange,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("it is of version {0}, and this fastreport reads version {VERSION}")]
    Version(u32),
    #[error("it is damaged")]
    Damaged,
}

impl Block {
    pub fn stored_bytes(&self) -> u64 {
        match self.pieces.as_slice() {
            [] => self.chunks.iter().map(|chunk| u64::from(chunk.length)).sum(),
            pieces => pieces.iter().map(|&length| Record::HEADER as u64 + u64::from(length)).sum(),
        }
    }
}

impl Marker {
    /// It does not start with `data`, or perf would read it as records.
    pub const NAME: &str = "fastreport.split";

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Writer::collect(Endian::Little, |to| {
            to.bytes(MAGIC).u32(VERSION).u32(self.layout).u64(self.modified);
            to.u32(self.samples.len() as u32).words(self.samples.iter().copied());
            list(to, &self.files, |to, blocks| {
                list(to, blocks, |to, block| {
                    list(to.u32(block.checksum), &block.pieces, |to, &length| _ = to.u32(length));
                    list(to, &block.chunks, |to, chunk| {
                        to.u32(chunk.length).u32(chunk.samples).u64(chunk.times.first.0).u64(chunk.times.last.0);
                    });
                });
            });
        });
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Unreadable> {
        let (content, checksum) = bytes.split_last_chunk().ok_or(Unreadable::Damaged)?;
        let mut from = Reader::new(content.strip_prefix(MAGIC).ok_or(Unreadable::Damaged)?, Endian::Little);
        match from.u32() {
            Some(VERSION) if crc32fast::hash(content) == u32::from_le_bytes(*checksum) => {
                match Self::fields(&mut from) {
                    Some(marker) if from.rest().is_empty() => Ok(marker),
                    _ => Err(Unreadable::Damaged),
                }
            }
            Some(VERSION) | None => Err(Unreadable::Damaged),
            Some(version) => Err(Unreadable::Version(version)),
        }
    }

    fn fields(from: &mut Reader<'_>) -> Option<Self> {
        let piece = |from: &mut Reader<'_>| from.u32().filter(|&length| length as usize <= Record::MAX_SIZE);
        let chunk = |from: &mut Reader<'_>| {
            let entry = ChunkEntry {
                length: from.u32()?,
                samples: from.u32()?,
                times: TimeRange { first: Timestamp(from.u64()?), last: Timestamp(from.u64()?) },
            };
            (entry.length <= MAX_CHUNK_BYTES && !entry.times.is_empty()).then_some(entry)
        };
        let block = |from: &mut Reader<'_>| {
            Some(Block { checksum: from.u32()?, pieces: from.list(piece)?, chunks: from.list(chunk)? })
        };
        let layout = from.u32()?;
        let modified = from.u64()?;
        let samples = from.list(Reader::u64)?;
        Some(Self { layout, modified, samples, files: from.list(|from| from.list(block))? })
    }
}

fn list<T>(to: &mut Writer<'_>, items: &[T], write: impl Fn(&mut Writer<'_>, &T)) {
    to.u32(items.len() as u32);
    items.iter().for_each(|item| write(to, item));
}

/// Covers what says how to read the samples.
pub fn layout_checksum(events: &[Event]) -> u32 {
    crc32fast::hash(&Writer::collect(Endian::Little, |to| {
        for event in events {
            to.u64(event.attr.sample_type).words(event.ids.iter().copied());
        }
    }))
}

pub fn nanoseconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn marker(length: u32) -> Marker {
        let block = Block {
            checksum: 7,
            pieces: vec![10, 20],
            chunks: vec![ChunkEntry {
                length,
                samples: 2,
                times: TimeRange { first: Timestamp(5), last: Timestamp(6) },
            }],
        };
        Marker { modified: 1, layout: 2, samples: vec![2, 0], files: vec![Vec::new(), vec![block]] }
    }

    #[test]
    fn any_cut_or_changed_byte_is_noticed() {
        let bytes = marker(96).encode();
        assert_eq!(Marker::decode(&bytes), Ok(marker(96)));
        for at in 0..bytes.len() {
            let mut changed = bytes.clone();
            changed[at] ^= 0x10;
            assert!(Marker::decode(&changed).is_err() && Marker::decode(&bytes[..at]).is_err(), "at {at}");
        }
    }

    #[test]
    fn a_chunk_cannot_ask_for_much_memory() {
        assert_eq!(Marker::decode(&marker(u32::MAX).encode()), Err(Unreadable::Damaged));
    }
}
