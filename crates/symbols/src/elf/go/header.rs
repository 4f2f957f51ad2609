//! Finding the head of Go's table, which says where its parts are.

use fastreport_units::ElfAddr;
use gimli::{EndianSlice, Endianity, Reader, RunTimeEndian};
use object::elf;

use crate::bytes::Slice;
use crate::elf::{Elf, Section, Segment};

/// A program may hold other programs, and so their tables. The limits keep a damaged one from taking long.
const MOST_HEADERS: usize = 16;
pub(super) const MOST_SEGMENTS: usize = 16;

/// The first release with each layout.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Version {
    /// Functions and their data are given by address.
    Go116,
    /// They are given by offsets from two addresses that the module has.
    Go118,
    /// Functions have a first line, and inlined calls lose their parents' numbers.
    Go120,
}

impl Version {
    fn of(magic_number: u32) -> Option<Self> {
        match magic_number {
            0xffff_fffa => Some(Self::Go116),
            0xffff_fff0 => Some(Self::Go118),
            0xffff_fff1 => Some(Self::Go120),
            _ => None,
        }
    }
}

/// How the program's machine stores numbers.
#[derive(Clone, Copy)]
pub(super) struct Words {
    pub endian: RunTimeEndian,
    /// Of a pointer, in bytes.
    pub size: u64,
}

impl Words {
    pub fn number_at(self, bytes: &[u8], offset: u64, size: u64) -> Option<u64> {
        EndianSlice::new(bytes.get(usize::try_from(offset).ok()?..)?, self.endian).read_uint(size as usize).ok()
    }

    pub fn u32_at(self, bytes: &[u8], offset: u64) -> Option<u32> {
        self.number_at(bytes, offset, 4).map(|number| number as u32)
    }

    pub fn encode(self, word: u64) -> Vec<u8> {
        let size = self.size as usize;
        if self.endian.is_big_endian() {
            word.to_be_bytes()[8 - size..].to_vec()
        } else {
            word.to_le_bytes()[..size].to_vec()
        }
    }
}

pub(super) struct Header {
    pub address: ElfAddr,
    pub version: Version,
    pub words: Words,
    /// The size of the shortest instruction, which lengths of code are counted in.
    pub instruction_size: u64,
    pub function_count: u64,
    pub names: Slice,
    pub names_address: ElfAddr,
    /// For each compilation unit, the positions of its files in `file_names`.
    pub unit_files: Slice,
    pub file_names: Slice,
    /// The tables that give a value for each address in a function.
    pub tables: Slice,
    /// An index by address, and then each function's fields.
    pub functions: Slice,
    pub functions_address: ElfAddr,
}

impl Header {
    /// What looks like a header. The table has no section of its own if a C linker made a position-independent
    /// file, so it is then searched for in files that may be Go's.
    pub fn all_in(file: &Elf) -> impl Iterator<Item = Self> {
        let own = [".gopclntab", ".data.rel.ro.gopclntab"].into_iter().find_map(|name| file.section(name));
        // The note still tells after llvm-strip, which garbles the names of the sections that Go's linker wrote.
        let is_go_note = |note: &Section| file.contents(note).is_some_and(|bytes| bytes.get(12..15) == Some(b"Go\0"));
        let has_go_note = file.sections.iter().filter(|section| section.kind == elf::SHT_NOTE).any(is_go_note);
        let must_search = has_go_note || file.section(".go.buildinfo").is_some() || file.has_made_up_sections;
        let searched = if must_search { &file.segments[..] } else { &[] };
        let found = searched.iter().take(MOST_SEGMENTS).flat_map(|segment| magic_numbers(file, segment));
        let addresses = own.map(|section| section.address).into_iter().chain(found);
        addresses.filter_map(|address| Self::at(file, address)).take(MOST_HEADERS)
    }

    fn at(file: &Elf, address: ElfAddr) -> Option<Self> {
        let bytes = file.bytes.part(file.offset_of(address)?.0, file.bytes_at(address)?.len() as u64)?;
        let words = Words { endian: file.dwarf_endian(), size: if file.is_64 { 8 } else { 4 } };
        let version = Version::of(words.u32_at(&bytes, 0)?)?;
        let &[0, 0, instruction_size @ (1 | 2 | 4), pointer_size] = bytes.get(4..8)? else { return None };
        let word = |index: u64| words.number_at(&bytes, 8 + index * words.size, words.size);
        let first_offset = if version == Version::Go116 { 2 } else { 3 };
        let offset = |part: u64| word(first_offset + part);
        let part = |part: u64| bytes.part(offset(part)?, offset(part + 1)?.checked_sub(offset(part)?)?);
        let functions = bytes.part(offset(4)?, (bytes.len() as u64).checked_sub(offset(4)?)?)?;
        let function_count = word(0)?;
        if u64::from(pointer_size) != words.size || !(1..functions.len() as u64 / 8).contains(&function_count) {
            return None;
        }
        Some(Self {
            address,
            version,
            words,
            instruction_size: instruction_size.into(),
            function_count,
            names: part(0)?,
            names_address: address.wrapping_add(offset(0)?),
            unit_files: part(1)?,
            file_names: part(2)?,
            tables: part(3)?,
            functions,
            functions_address: address.wrapping_add(offset(4)?),
        })
    }
}

/// The aligned addresses in a segment that hold a magic number.
fn magic_numbers<'a>(file: &'a Elf, segment: &'a Segment) -> impl Iterator<Item = ElfAddr> + 'a {
    let endian = file.dwarf_endian();
    let start = ElfAddr(segment.address.wrapping_add(3).0 & !3);
    let words = file.bytes_at(start).unwrap_or_default().chunks_exact(4);
    let found = words.enumerate().filter(move |(_, word)| Version::of(endian.read_u32(word)).is_some());
    found.map(move |(index, _)| start.wrapping_add(index as u64 * 4))
}
