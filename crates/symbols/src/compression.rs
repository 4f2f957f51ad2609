//! Compressed files, recognised by their first bytes.

use std::io::{self, BufRead, Read};

/// The most that one file or section may expand to in memory.
pub(crate) const LARGEST_EXPANDED: u64 = 2 << 30;
/// Twice what `xz -9` needs.
const XZ_MEMORY_KB: u32 = 128 << 10;

/// A reader of what `input` expands to, or `None` if it is not compressed.
pub(crate) fn decoder<'a>(mut input: impl BufRead + 'a) -> Option<Box<dyn Read + 'a>> {
    Some(match input.fill_buf().ok()? {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(input)),
        [b'B', b'Z', b'h', ..] => Box::new(bzip2::bufread::MultiBzDecoder::new(input)),
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => {
            Box::new(lzma_rust2::XzReader::new_mem_limit(input, true, XZ_MEMORY_KB))
        }
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Box::new(zstd::Decoder::with_buffer(input).ok()?),
        _ => return None,
    })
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
