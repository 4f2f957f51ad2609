//! Compressing on all cores. Each piece becomes a stream of its own, and every decoder reads on through joined streams.

use std::io::{self, Write};

use fastreport_format::Codec;
use rayon::prelude::*;

const PIECE_BYTES: usize = 4 << 20;
/// The indexes at a bundle's start are read by every report, so little else is packed with them.
const FIRST_PIECE_BYTES: usize = 64 << 10;
const MOST_PIECES_AT_ONCE: usize = 32;

struct Compressor<'a> {
    codec: Codec,
    out: &'a mut dyn Write,
    waiting: Vec<u8>,
    room: usize,
}

/// Lets `write` fill `out` through `codec`, if there is one.
pub(super) fn through(
    codec: Option<Codec>,
    out: &mut dyn Write,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let Some(codec) = codec else { return write(out) };
    let mut compressor = Compressor { codec, out, waiting: Vec::new(), room: FIRST_PIECE_BYTES };
    write(&mut compressor)?;
    compressor.flush()
}

impl Write for Compressor<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.waiting.len() == self.room {
            self.flush()?;
        }
        let count = bytes.len().min(self.room - self.waiting.len());
        self.waiting.extend_from_slice(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        let codec = self.codec;
        let pieces: io::Result<Vec<_>> =
            self.waiting.par_chunks(PIECE_BYTES).map(|piece| codec.compress(piece)).collect();
        self.waiting.clear();
        self.room = PIECE_BYTES * rayon::current_num_threads().min(MOST_PIECES_AT_ONCE);
        pieces?.iter().try_for_each(|piece| self.out.write_all(piece))?;
        self.out.flush()
    }
}
