//! Runs of records as COMPRESSED records.

use std::io;

use zstd::stream::raw::{Encoder, InBuffer, Operation, OutBuffer};

use super::Writer;
use crate::bytes::Endian;
use crate::record::{Record, kind};

/// perf fails on a record that yields no bytes, so each holds a flushed block. This much fits even if it grows.
const BLOCK: usize = 60 << 10;

#[derive(Clone, Copy)]
pub struct Compressor {
    pub level: u8,
    pub endian: Endian,
}

impl Compressor {
    /// Turns `bytes` into one whole zstd frame, which can be decoded without those before it. Returns the length of
    /// each record's body.
    pub fn compress(self, bytes: &mut Vec<u8>) -> io::Result<Vec<u32>> {
        let plain = &bytes[..];
        let mut encoder = Encoder::new(self.level.into())?;
        encoder.set_pledged_src_size(Some(plain.len() as u64))?;
        let mut packed = vec![0; Record::MAX_SIZE];
        let mut records = Vec::new();
        let mut lengths = Vec::new();
        let blocks = plain.len().div_ceil(BLOCK);
        for (index, block) in plain.chunks(BLOCK).enumerate() {
            let mut input = InBuffer::around(block);
            let mut output = OutBuffer::around(&mut packed[..]);
            encoder.run(&mut input, &mut output)?;
            let is_last = index + 1 == blocks;
            let left = if is_last { encoder.finish(&mut output, true)? } else { encoder.flush(&mut output)? };
            let length = output.pos();
            let is_whole = left == 0 && input.pos() == block.len();
            let written = Writer::new(&mut records, self.endian)
                .record(kind::COMPRESSED, 0, |to| _ = to.bytes(&packed[..length]));
            written
                .filter(|()| is_whole)
                .ok_or_else(|| io::Error::other("a compressed block does not fit in a record"))?;
            lengths.push(length as u32);
        }
        bytes.clone_from(&records);
        Ok(lengths)
    }

    /// The feature section that announces the compression.
    pub fn section(self, ratio: u32) -> Vec<u8> {
        const ZSTD: u32 = 1;
        // perf sizes its buffer by this, and puts the start of a straddling record in front of each block.
        let room = (BLOCK + Record::MAX_SIZE).next_power_of_two() as u32;
        Writer::collect(self.endian, |to| _ = to.u32(0).u32(ZSTD).u32(self.level.into()).u32(ratio).u32(room))
    }
}
