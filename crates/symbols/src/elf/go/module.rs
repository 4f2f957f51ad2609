//! Finding the runtime's description of a Go module (`moduledata`), which has the addresses that the table's
//! offsets count from. No section or symbol marks it in most releases, but it starts with the table's address.

use std::ops::Range;

use fastreport_units::ElfAddr;
use memchr::memmem;
use object::elf;

use super::header::{Header, MOST_SEGMENTS, Version, Words};
use crate::elf::{Elf, Relocation};

/// The places of the module's fields, in words.
const NAMES: u64 = 1;
const CODE_END: u64 = 21;
const TEXT: u64 = 22;
/// `gofunc` is word 38 in Go 1.18 and 40 in Go 1.20. Fields can be added before it with no new magic number.
const DATA: Range<u64> = 38..48;
const MOST_RELOCATION_SECTIONS: usize = 4;

pub(super) struct Module {
    pub text: ElfAddr,
    /// The end of the last function.
    pub end: ElfAddr,
    /// One of these is the address that functions' data counts from.
    pub possible_data: Vec<ElfAddr>,
}

/// Reads pointers. Some linkers leave those of a position-independent file zero, for relocations to fill in.
pub(super) struct Pointers {
    words: Words,
    /// Sorted by address.
    relocations: Vec<Relocation>,
}

impl Pointers {
    pub fn new(file: &Elf, words: Words) -> Self {
        let sections = file.sections.iter().filter(|section| section.kind == elf::SHT_RELA && section.is_allocated());
        let all = sections.take(MOST_RELOCATION_SECTIONS).flat_map(|section| file.relocations(section));
        let is_needed =
            |relocation: &Relocation| relocation.symbol == 0 && stored(file, words, relocation.address) == Some(0);
        let mut relocations: Vec<Relocation> = all.filter(is_needed).collect();
        relocations.sort_unstable_by_key(|relocation| relocation.address);
        Self { words, relocations }
    }

    pub fn at(&self, file: &Elf, address: ElfAddr) -> Option<ElfAddr> {
        match self.relocations.binary_search_by_key(&address, |relocation| relocation.address) {
            Ok(index) => Some(ElfAddr(self.relocations[index].addend)),
            Err(_) => stored(file, self.words, address).map(ElfAddr),
        }
    }
}

fn stored(file: &Elf, words: Words, address: ElfAddr) -> Option<u64> {
    words.number_at(file.bytes_at(address)?, 0, words.size)
}

pub(super) fn find(file: &Elf, header: &Header, pointers: &Pointers) -> Option<Module> {
    let pointer = header.words.encode(header.address.0);
    // The module is in writable data, which comes last.
    let in_place = file.segments.iter().rev().take(MOST_SEGMENTS).flat_map(|segment| {
        let found = memmem::find_iter(file.bytes_at(segment.address).unwrap_or_default(), &pointer);
        found.map(|at| segment.address.wrapping_add(at as u64))
    });
    let relocated = pointers.relocations.iter().filter(|relocation| relocation.addend == header.address.0);
    relocated.map(|relocation| relocation.address).chain(in_place).find_map(|start| {
        let field = |index: u64| pointers.at(file, start.wrapping_add(index * header.words.size));
        if field(NAMES)? != header.names_address {
            return None;
        }
        let possible_data =
            if header.version == Version::Go116 { Vec::new() } else { DATA.filter_map(field).collect() };
        Some(Module { text: field(TEXT)?, end: field(CODE_END)?, possible_data })
    })
}
