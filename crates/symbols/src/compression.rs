//! Compressed files and sections.

use std::io::{self, BufRead, Read};

use fastreport_format::Codec;

/// The most that one file or section may expand to in memory.
pub(crate) const LARGEST_EXPANDED: u64 = 2 << 30;

/// A reader of what `input` expands to, or `None` if it is not compressed.
pub(crate) fn decoder<'a>(mut input: impl BufRead + 'a) -> Option<Box<dyn Read + 'a>> {
    Codec::of(input.fill_buf().ok()?)?.decoder(input).ok()
}

/// Expands a section that claims to hold `size` bytes. Memory follows what it really holds.
pub(crate) fn expand_section(decoder: impl Read, size: u64) -> Option<Vec<u8>> {
    let mut bytes = Vec::with_capacity(size.min(64 << 20) as usize);
    let expanded = decoder.take(size.min(LARGEST_EXPANDED)).read_to_end(&mut bytes).ok()?;
    (expanded as u64 == size).then_some(bytes)
}

/// Expands a compressed ELF file, giving up at once if it holds something else.
pub(crate) fn expand_elf(mut decoder: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; 4];
    decoder.read_exact(&mut bytes)?;
    if bytes != b"\x7fELF" {
        return Err(io::Error::other("not an ELF file"));
    }
    if decoder.take(LARGEST_EXPANDED).read_to_end(&mut bytes)? as u64 == LARGEST_EXPANDED {
        return Err(io::Error::other("expands to more than 2 GiB"));
    }
    Ok(bytes)
}
