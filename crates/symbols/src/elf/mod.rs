//! ELF files of either class and byte order, behind one type.

mod debug;
mod fit;
mod go;
mod layout;
mod plt;
mod sectionless;
mod symbols;
mod unwind_ranges;
pub(crate) mod zip;

use std::io;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use fastreport_units::{ElfAddr, FileOffset};
use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader, Rel, Rela, SectionHeader, Sym};
use object::{Endian, Endianness};

pub(crate) use self::fit::Fit;
pub(crate) use self::go::GoTable;
pub(crate) use self::layout::Layout;
pub(crate) use self::symbols::Recipe;
use crate::build_id::BuildId;
use crate::bytes::{Slice, until_nul};
use crate::compression;

/// The size of the smaller of the two file headers.
pub(crate) const SMALLEST: u64 = 52;
const FIRST_RESERVED_SECTION: u16 = 0xff00;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Table {
    Full,
    Dynamic,
}

pub(crate) struct Section {
    name: u32,
    pub kind: elf::SectionType,
    flags: u64,
    pub address: ElfAddr,
    pub offset: FileOffset,
    pub size: u64,
    pub link: u32,
    pub align: u64,
    pub entry_size: u64,
}

impl Section {
    pub fn is_allocated(&self) -> bool {
        self.flags & elf::SHF_ALLOC.0 != 0
    }

    pub fn is_code(&self) -> bool {
        self.is_allocated() && self.flags & elf::SHF_EXECINSTR.0 != 0
    }

    pub fn has_bytes(&self) -> bool {
        self.kind != elf::SHT_NOBITS && self.size > 0
    }
}

/// A PT_LOAD program header.
pub(crate) struct Segment {
    pub address: ElfAddr,
    pub offset: FileOffset,
    pub file_size: u64,
    pub memory_size: u64,
    pub align: u64,
    pub is_code: bool,
}

pub(crate) struct RawSymbol {
    pub name: u32,
    pub value: ElfAddr,
    pub size: u64,
    pub section: u16,
    pub kind: elf::SymbolType,
    pub binding: elf::SymbolBind,
    pub visibility: elf::SymbolVisibility,
}

pub(crate) struct Relocation {
    pub address: ElfAddr,
    pub symbol: u32,
    pub addend: u64,
}

pub(crate) struct Elf {
    /// Differs between any two values of this type.
    pub serial: u64,
    pub bytes: Slice,
    pub is_64: bool,
    pub endian: Endianness,
    pub machine: elf::Machine,
    pub is_relocatable: bool,
    /// It is a program that is not position-independent.
    pub has_fixed_addresses: bool,
    pub build_id: Option<BuildId>,
    pub segments: Vec<Segment>,
    pub sections: Vec<Section>,
    section_names: Vec<u8>,
    /// The file has no section headers, and `sections` were made from its program headers.
    has_made_up_sections: bool,
    go_table: OnceLock<Option<GoTable>>,
    /// The libraries in it, if it is a zip archive.
    pub zipped: Vec<zip::ZippedLibrary>,
}

impl Elf {
    /// Reads the headers of a file, which may be compressed as a whole.
    pub fn parse(mut bytes: Slice) -> io::Result<Self> {
        if let Some(expanded) = compression::decoder(&bytes[..]).map(compression::expand_elf) {
            bytes = expanded?.into();
        }
        let file = match *bytes {
            [0x7f, b'E', b'L', b'F', 1, ..] => Self::parse_class::<FileHeader32<Endianness>>(&bytes),
            [0x7f, b'E', b'L', b'F', 2, ..] => Self::parse_class::<FileHeader64<Endianness>>(&bytes),
            _ => return Self::parse_zip(&bytes),
        };
        bytes.release();
        file.map_err(|error| io::Error::other(format!("cut or damaged ELF file ({error})")))
    }

    fn without_contents(bytes: &Slice, is_64: bool, endian: Endianness, machine: elf::Machine) -> Self {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        Self {
            serial: SERIAL.fetch_add(1, Ordering::Relaxed),
            bytes: bytes.clone(),
            is_64,
            endian,
            machine,
            is_relocatable: false,
            has_fixed_addresses: false,
            build_id: None,
            segments: Vec::new(),
            sections: Vec::new(),
            section_names: Vec::new(),
            has_made_up_sections: false,
            go_table: OnceLock::new(),
            zipped: Vec::new(),
        }
    }

    fn parse_class<H: FileHeader<Endian = Endianness>>(bytes: &Slice) -> object::Result<Self> {
        let data: &[u8] = bytes;
        let header = H::parse(data)?;
        let endian = header.endian()?;
        let program_headers = header.program_headers(endian, data)?;
        let section_headers = header.section_headers(endian, data)?;

        let loads = program_headers.iter().filter(|segment| segment.p_type(endian) == elf::PT_LOAD);
        let segments = loads.map(|segment| Segment {
            address: ElfAddr(segment.p_vaddr(endian).into()),
            offset: FileOffset(segment.p_offset(endian).into()),
            file_size: segment.p_filesz(endian).into(),
            memory_size: segment.p_memsz(endian).into(),
            align: segment.p_align(endian).into(),
            is_code: segment.p_flags(endian).0 & elf::PF_X.0 != 0,
        });
        let sections = section_headers.iter().map(|section| Section {
            name: section.sh_name(endian),
            kind: section.sh_type(endian),
            flags: section.sh_flags(endian).0,
            address: ElfAddr(section.sh_addr(endian).into()),
            offset: FileOffset(section.sh_offset(endian).into()),
            size: section.sh_size(endian).into(),
            link: section.sh_link(endian),
            align: section.sh_addralign(endian).into(),
            entry_size: section.sh_entsize(endian).into(),
        });
        let names = header
            .shstrndx(endian, data)
            .ok()
            .and_then(|index| section_headers.get(index as usize)?.data(endian, data).ok());

        let id_in = |notes: &[u8], align: u64| {
            let notes = &notes[..notes.len().min(1 << 16)];
            BuildId::in_notes(notes, endian.is_big_endian(), if align == 8 { 8 } else { 4 })
        };
        let in_sections = section_headers
            .iter()
            .filter(|section| section.sh_type(endian) == elf::SHT_NOTE)
            .find_map(|note| id_in(note.data(endian, data).ok()?, note.sh_addralign(endian).into()));
        let build_id = in_sections.or_else(|| {
            program_headers
                .iter()
                .filter(|segment| segment.p_type(endian) == elf::PT_NOTE)
                .find_map(|note| id_in(note.data(endian, data).ok()?, note.p_align(endian).into()))
        });

        let mut file = Self {
            is_relocatable: header.e_type(endian) == elf::ET_REL,
            has_fixed_addresses: header.e_type(endian) == elf::ET_EXEC,
            build_id,
            segments: segments.collect(),
            sections: sections.collect(),
            section_names: names.unwrap_or_default().to_vec(),
            ..Self::without_contents(bytes, header.is_type_64(), endian, header.e_machine(endian))
        };
        if section_headers.len() <= 1 && matches!(header.e_type(endian), elf::ET_EXEC | elf::ET_DYN) {
            file.make_up_sections::<H>(program_headers);
        }
        Ok(file)
    }

    pub fn name_of(&self, section: &Section) -> &[u8] {
        let rest = self.section_names.get(section.name as usize..).unwrap_or_default();
        until_nul(&rest[..rest.len().min(256)])
    }

    /// The section called `name`, if this file holds its contents.
    pub fn section(&self, name: &str) -> Option<&Section> {
        self.sections.iter().find(|section| section.has_bytes() && self.name_of(section) == name.as_bytes())
    }

    pub fn contents(&self, section: &Section) -> Option<Slice> {
        if section.has_bytes() { self.bytes.part(section.offset.0, section.size) } else { None }
    }

    /// False for a separate debug file, which keeps the headers of the code but not its bytes.
    pub fn has_code(&self) -> bool {
        let mut code = self.sections.iter().filter(|section| section.is_code()).peekable();
        code.peek().is_none() || code.any(Section::has_bytes)
    }

    pub fn symbol_table(&self, table: Table) -> Option<SymbolSection<'_>> {
        let kind = if table == Table::Full { elf::SHT_SYMTAB } else { elf::SHT_DYNSYM };
        self.symbols_in(self.sections.iter().find(|section| section.kind == kind)?)
    }

    /// The number of entries of `.symtab`, not counting the empty first one.
    pub fn symbol_count(&self) -> usize {
        self.symbol_table(Table::Full).map_or(0, |table| table.len().saturating_sub(1))
    }

    pub fn symbols_in(&self, section: &Section) -> Option<SymbolSection<'_>> {
        let strings = self.contents(self.sections.get(section.link as usize)?)?;
        Some(SymbolSection { file: self, entries: self.contents(section)?, strings })
    }

    pub fn relocations(&self, section: &Section) -> Vec<Relocation> {
        let Some(bytes) = self.contents(section) else { return Vec::new() };
        if self.is_64 {
            self.relocations_of_class::<FileHeader64<Endianness>>(section, &bytes)
        } else {
            self.relocations_of_class::<FileHeader32<Endianness>>(section, &bytes)
        }
    }

    fn relocations_of_class<H: FileHeader<Endian = Endianness>>(
        &self,
        section: &Section,
        bytes: &[u8],
    ) -> Vec<Relocation> {
        let endian = self.endian;
        if section.kind == elf::SHT_RELA {
            let convert = |entry: &H::Rela| Relocation {
                address: ElfAddr(entry.r_offset(endian).into()),
                symbol: entry.r_sym(endian, false),
                addend: entry.r_addend(endian).into().cast_unsigned(),
            };
            array(bytes).iter().map(convert).collect()
        } else {
            let convert = |entry: &H::Rel| Relocation {
                address: ElfAddr(entry.r_offset(endian).into()),
                symbol: entry.r_sym(endian),
                addend: 0,
            };
            array(bytes).iter().map(convert).collect()
        }
    }
}

fn array<T: object::Pod>(bytes: &[u8]) -> &[T] {
    object::slice_from_bytes(bytes, bytes.len() / size_of::<T>()).map_or(&[], |(items, _)| items)
}

/// A symbol table and its strings.
pub(crate) struct SymbolSection<'a> {
    file: &'a Elf,
    entries: Slice,
    pub strings: Slice,
}

impl SymbolSection<'_> {
    pub fn len(&self) -> usize {
        self.entries.len() / if self.file.is_64 { 24 } else { 16 }
    }

    pub fn get(&self, index: usize) -> Option<RawSymbol> {
        let mut symbol = if self.file.is_64 {
            self.get_of_class::<elf::Sym64<Endianness>>(index)
        } else {
            self.get_of_class::<elf::Sym32<Endianness>>(index)
        }?;
        if self.file.has_made_up_sections && (1..FIRST_RESERVED_SECTION).contains(&symbol.section) {
            symbol.section = self.file.made_up_section_at(symbol.value);
        }
        Some(symbol)
    }

    fn get_of_class<S: Sym<Endian = Endianness>>(&self, index: usize) -> Option<RawSymbol> {
        let endian = self.file.endian;
        let symbol: &S = array(&self.entries).get(index)?;
        Some(RawSymbol {
            name: symbol.st_name(endian),
            value: ElfAddr(symbol.st_value(endian).into()),
            size: symbol.st_size(endian).into(),
            section: symbol.st_shndx(endian).0,
            kind: symbol.st_type(),
            binding: symbol.st_bind(),
            visibility: symbol.st_visibility(),
        })
    }

    pub fn iter(&self) -> impl Iterator<Item = RawSymbol> {
        (0..self.len()).map_while(|index| self.get(index))
    }

    pub fn name(&self, symbol: &RawSymbol) -> &[u8] {
        until_nul(self.strings.get(symbol.name as usize..).unwrap_or_default())
    }
}
