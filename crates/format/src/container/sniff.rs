//! A quick look at a file, for those who search a folder.

use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use super::codec::Codec;
use super::content::Content;
use super::spool::{decoder, fill};
use crate::source::open_regular;

/// Enough for the first block of any compressor.
const MOST_READ: u64 = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sniffed {
    Recording,
    /// It may or may not hold a recording.
    Tar,
    Parquet,
    Other,
}

/// What a regular file starts like, once any compression is undone.
pub fn sniff(path: &Path) -> io::Result<Sniffed> {
    let mut input = BufReader::with_capacity(4096, open_regular(path)?.take(MOST_READ));
    if input.fill_buf()?.starts_with(b"PAR1") {
        return Ok(Sniffed::Parquet);
    }
    let codec = Codec::of(input.buffer());
    let mut start = [0; 512];
    let (filled, _) = fill(&mut decoder(codec, input)?, &mut start);
    Ok(match Content::of(&start[..filled]) {
        Ok(Content::Recording) => Sniffed::Recording,
        Ok(Content::Tar) => Sniffed::Tar,
        Err(_) => Sniffed::Other,
    })
}
