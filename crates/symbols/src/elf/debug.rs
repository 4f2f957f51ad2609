//! The sections of an ELF file that hold debug information, or point to it.

use flate2::bufread::ZlibDecoder;
use object::elf::{self, CompressionHeader32, CompressionHeader64};
use object::read::elf::CompressionHeader;
use object::{Endian, Endianness};

use super::Elf;
use crate::build_id::BuildId;
use crate::bytes::{Slice, until_nul};
use crate::compression::expand_section;

impl Elf {
    pub fn dwarf_endian(&self) -> gimli::RunTimeEndian {
        match self.endian {
            object::Endianness::Little => gimli::RunTimeEndian::Little,
            object::Endianness::Big => gimli::RunTimeEndian::Big,
        }
    }

    pub fn is_compressed(&self, name: &str) -> bool {
        self.section(name).is_some_and(|section| section.flags & elf::SHF_COMPRESSED.0 != 0)
    }

    pub fn has_dwarf(&self) -> bool {
        self.section(".debug_info").or_else(|| self.section(".zdebug_info")).is_some()
    }

    /// The contents of a section such as `.debug_info`, expanded if they are compressed.
    pub fn debug_section(&self, name: &str) -> Option<Slice> {
        let Some(section) = self.section(name) else {
            let bytes = self.contents(self.section(&name.replacen('.', ".z", 1))?)?;
            let (size, stream) = bytes.strip_prefix(b"ZLIB")?.split_first_chunk()?;
            return expand_section(ZlibDecoder::new(stream), u64::from_be_bytes(*size)).map(Slice::from);
        };
        let bytes = self.contents(section)?;
        if section.flags & elf::SHF_COMPRESSED.0 == 0 {
            return Some(bytes);
        }
        let expanded = if self.is_64 {
            self.expand::<CompressionHeader64<Endianness>>(&bytes)
        } else {
            self.expand::<CompressionHeader32<Endianness>>(&bytes)
        };
        bytes.release();
        expanded.map(Slice::from)
    }

    fn expand<H: CompressionHeader<Endian = Endianness>>(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        let (header, stream) = object::from_bytes::<H>(bytes).ok()?;
        let size = header.ch_size(self.endian).into();
        match header.ch_type(self.endian) {
            elf::ELFCOMPRESS_ZLIB => expand_section(ZlibDecoder::new(stream), size),
            elf::ELFCOMPRESS_ZSTD => expand_section(zstd::Decoder::with_buffer(stream).ok()?, size),
            _ => None,
        }
    }

    /// The path and id of the file that `dwz` moved shared debug information to.
    pub fn supplement_link(&self) -> Option<(Vec<u8>, BuildId)> {
        if let Some(bytes) = self.debug_section(".gnu_debugaltlink") {
            let path = until_nul(&bytes);
            return Some((path.to_vec(), BuildId::new(bytes.get(path.len() + 1..)?)?));
        }
        self.debug_sup(false)
    }

    /// The id by which other files know this one as their supplement.
    pub fn supplement_id(&self) -> Option<BuildId> {
        self.debug_sup(true).map(|(_, id)| id).or(self.build_id)
    }

    /// DWARF 5's form of the link: a version, which end this is, a path, and a checksum after its length.
    fn debug_sup(&self, is_supplement: bool) -> Option<(Vec<u8>, BuildId)> {
        let bytes = self.debug_section(".debug_sup")?;
        let [_, _, end, rest @ ..] = &bytes[..] else { return None };
        let path = until_nul(rest);
        let checksum = BuildId::new(rest.get(path.len() + 2..)?)?;
        (*end == u8::from(is_supplement)).then(|| (path.to_vec(), checksum))
    }

    /// The name and CRC-32 of the separate debug file.
    pub fn debug_link(&self) -> Option<(Vec<u8>, u32)> {
        let bytes = self.contents(self.section(".gnu_debuglink")?)?;
        let name = until_nul(&bytes);
        let crc = *bytes.get((name.len() + 1).next_multiple_of(4)..)?.first_chunk()?;
        let read = if self.endian.is_big_endian() { u32::from_be_bytes } else { u32::from_le_bytes };
        Some((name.to_vec(), read(crc)))
    }

    /// MiniDebugInfo: a compressed ELF file with the symbols that `.dynsym` lacks.
    pub fn mini_debug_info(&self) -> Option<Self> {
        Self::parse(self.contents(self.section(".gnu_debugdata")?)?).ok()
    }
}
