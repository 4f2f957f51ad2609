//! Stand-ins for the section headers that `sstrip` and `--strip-section-headers` remove, made from what the
//! program headers give the loader.

use fastreport_units::{ElfAddr, FileOffset};
use object::Endianness;
use object::elf;
use object::read::elf::{Dyn, FileHeader, GnuHashTable, HashTable, ProgramHeader};

use super::{Elf, Section};

/// Real files have a handful. Each symbol is looked for in each.
const MOST_SEGMENTS: usize = 16;

impl Elf {
    /// Adds a section for each segment, the dynamic symbols and relocations, and the unwind table.
    pub(super) fn make_up_sections<H: FileHeader<Endian = Endianness>>(&mut self, headers: &[H::ProgramHeader]) {
        self.has_made_up_sections = true;
        self.sections.clear();
        self.add_section("", elf::SHT_NULL, ElfAddr(0), 0);
        for index in 0..self.segments.len().min(MOST_SEGMENTS) {
            let segment = &self.segments[index];
            let (name, flags) = if segment.is_code { (".text", elf::SHF_EXECINSTR.0) } else { (".data", 0) };
            let size = if segment.is_code { segment.file_size } else { segment.memory_size };
            if let Some(section) = self.add_section(name, elf::SHT_PROGBITS, segment.address, size) {
                section.flags |= flags;
            }
        }
        self.add_dynamic_sections::<H>(headers);
        self.add_eh_frame::<H>(headers);
    }

    /// The number of the made-up section that stands in for a symbol's own, or 0.
    pub(super) fn made_up_section_at(&self, address: ElfAddr) -> u16 {
        let holds = |section: &Section| address.offset_from(section.address) < section.size;
        self.sections.iter().position(holds).map_or(0, |index| index as u16)
    }

    fn add_dynamic_sections<H: FileHeader<Endian = Endianness>>(&mut self, headers: &[H::ProgramHeader]) -> Option<()> {
        let endian = self.endian;
        let bytes = self.bytes.clone();
        let entries = headers.iter().find_map(|header| header.dynamic(endian, &bytes[..]).ok()?)?;
        let value = |tag| {
            let mut used = entries.iter().take_while(|entry| entry.d_tag(endian) != elf::DT_NULL);
            used.find(|entry| entry.d_tag(endian) == tag).map(|entry| -> u64 { entry.d_val(endian).into() })
        };
        let address = |tag| value(tag).map(ElfAddr);
        if let Some((start, size)) = address(elf::DT_RELA).zip(value(elf::DT_RELASZ)) {
            self.add_section(".rela.dyn", elf::SHT_RELA, start, size);
        }

        // Only the hash tables tell how many symbols there are.
        let by_gnu_hash = || {
            GnuHashTable::<H>::parse(endian, self.bytes_at(address(elf::DT_GNU_HASH)?)?)
                .ok()?
                .symbol_table_length(endian)
        };
        let by_hash =
            || Some(HashTable::<H>::parse(endian, self.bytes_at(address(elf::DT_HASH)?)?).ok()?.symbol_table_length());
        let count = u64::from(by_gnu_hash().or_else(by_hash)?);
        let strings = self.sections.len() as u32;
        self.add_section(".dynstr", elf::SHT_STRTAB, address(elf::DT_STRTAB)?, value(elf::DT_STRSZ)?)?;
        self.add_section(".dynsym", elf::SHT_DYNSYM, address(elf::DT_SYMTAB)?, count * size_of::<H::Sym>() as u64)?
            .link = strings;
        Some(())
    }

    /// `.eh_frame_hdr` gives the table's start. The table marks its own end.
    fn add_eh_frame<H: FileHeader<Endian = Endianness>>(&mut self, headers: &[H::ProgramHeader]) -> Option<()> {
        let header = headers.iter().find(|header| header.p_type(self.endian) == elf::PT_GNU_EH_FRAME)?;
        let address = header.p_vaddr(self.endian).into();
        let bases = gimli::BaseAddresses::default().set_eh_frame_hdr(address);
        let index = gimli::EhFrameHdr::new(self.bytes_at(ElfAddr(address))?, self.dwarf_endian());
        let start = ElfAddr(index.parse(&bases, if self.is_64 { 8 } else { 4 }).ok()?.eh_frame_ptr().direct().ok()?);
        let size = self.bytes_at(start)?.len() as u64;
        self.add_section(".eh_frame", elf::SHT_PROGBITS, start, size).map(drop)
    }

    fn add_section(&mut self, name: &str, kind: elf::SectionType, address: ElfAddr, size: u64) -> Option<&mut Section> {
        let (offset, flags) =
            if kind == elf::SHT_NULL { (FileOffset(0), 0) } else { (self.offset_of(address)?, elf::SHF_ALLOC.0) };
        let position = self.section_names.len() as u32;
        self.section_names.extend(name.bytes().chain([0]));
        self.sections.push(Section {
            name: position,
            kind,
            flags,
            address,
            offset,
            size,
            link: 0,
            align: 1,
            entry_size: 0,
        });
        self.sections.last_mut()
    }
}
