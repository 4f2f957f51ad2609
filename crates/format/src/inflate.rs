//! The records inside COMPRESSED records.
//!
//! The payloads of one file, joined, are a single zstd frame that is flushed but never ended, and inner records
//! straddle them. So they form a second stream beside the file's plain records, which can be read only forwards.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use zstd::stream::raw::{DParameter, Decoder, InBuffer, Operation, OutBuffer};

use crate::limits;
use crate::record::{Record, kind};
use crate::stream::{ReadAt, Stream};

/// Where one record's compressed bytes lie in its file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Piece {
    pub offset: u64,
    pub length: u32,
}

impl Piece {
    /// The payload of the record at `offset`, if that is a compressed one. The record may be cut short.
    pub fn of(offset: u64, record: &Record<'_>) -> Option<Self> {
        let body = offset + Record::HEADER as u64;
        let room = record.body.len() as u64;
        match record.kind {
            kind::COMPRESSED => Some(Self { offset: body, length: room as u32 }),
            kind::COMPRESSED2 => Some(Self { offset: body + 8, length: record.reader().u64()?.min(room - 8) as u32 }),
            _ => None,
        }
    }

    /// Whether its record is as long as one can be, but for padding.
    pub fn is_full(&self) -> bool {
        self.length > u32::from(u16::MAX) - 32
    }
}

/// Reads the decompressed stream. Offsets count decompressed bytes, and must not go back.
pub struct Inflater<'a> {
    stream: &'a Stream,
    pieces: Arc<[Piece]>,
    /// For each piece loaded so far, how much had been decompressed before it.
    starts: Vec<u64>,
    decoder: Decoder<'static>,
    input: Vec<u8>,
    consumed: usize,
    position: u64,
    /// The compressed bytes read so far.
    loaded: u64,
    end: u64,
    failed: bool,
}

impl<'a> Inflater<'a> {
    pub fn new(stream: &'a Stream, pieces: Arc<[Piece]>) -> io::Result<Self> {
        let mut decoder = Decoder::new()?;
        decoder.set_parameter(DParameter::WindowLogMax(limits::WINDOW_LOG))?;
        Ok(Self {
            stream,
            pieces,
            starts: Vec::new(),
            decoder,
            input: Vec::new(),
            consumed: 0,
            position: 0,
            loaded: 0,
            end: u64::MAX,
            failed: false,
        })
    }

    /// Whether the stream ended early, at bytes that zstd refused.
    pub fn failed(&self) -> bool {
        self.failed
    }

    /// How much has been decompressed.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Ends the stream at this offset.
    pub fn until(self, end: u64) -> Self {
        Self { end, ..self }
    }

    /// For an offset that has been read: the offset in the file of the piece that completed its zstd block, and the
    /// earliest offset at which that block can have begun.
    pub fn origin(&self, offset: u64) -> (u64, u64) {
        const BLOCK: u64 = 128 << 10;
        let index = self.starts.partition_point(|&start| start <= offset).saturating_sub(1);
        let piece = self.pieces.get(index).zip(self.starts.get(index));
        piece.map_or((0, 0), |(piece, &start)| (piece.offset, start.max(offset.saturating_sub(BLOCK))))
    }

    fn fill(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let room = self.end.saturating_sub(self.position).min(buffer.len() as u64) as usize;
        let mut output = OutBuffer::around(&mut buffer[..room]);
        while output.pos() < output.capacity() && !self.failed {
            let mut input = InBuffer::around(&self.input[self.consumed..]);
            let before = output.pos();
            let drained = input.src.is_empty();
            self.failed = self.decoder.run(&mut input, &mut output).is_err();
            self.consumed += input.pos();
            if drained && output.pos() == before && !self.load_piece(self.position + before as u64)? {
                break;
            }
        }
        self.position += output.pos() as u64;
        self.stream.inflated.fetch_add(output.pos() as u64, Relaxed);
        limits::check_expansion(self.position, self.loaded).map_err(io::Error::other)?;
        Ok(output.pos())
    }

    /// Loads the next piece that has any bytes, and says whether there was one.
    fn load_piece(&mut self, start: u64) -> io::Result<bool> {
        while let Some(piece) = self.pieces.get(self.starts.len()) {
            self.starts.push(start);
            self.input.resize(piece.length as usize, 0);
            let count = self.stream.read_at(piece.offset, &mut self.input)?;
            self.input.truncate(count);
            self.consumed = 0;
            self.loaded += count as u64;
            if count > 0 {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// What lies before the wanted bytes is decoded in steps of this.
const SKIPPED_BYTES: u64 = 64 << 10;

impl ReadAt for Inflater<'_> {
    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        if offset < self.position {
            return Err(io::Error::other("compressed data cannot be read backwards"));
        }
        let mut skipped = Vec::new();
        while self.position < offset {
            skipped.resize((offset - self.position).min(SKIPPED_BYTES) as usize, 0);
            if self.fill(&mut skipped)? == 0 {
                return Ok(0);
            }
        }
        self.fill(buffer)
    }
}
