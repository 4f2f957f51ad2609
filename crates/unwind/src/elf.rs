//! Where an ELF file keeps what unwinding needs. Reading this touches only the headers.

use object::read::elf::{ElfFile, FileHeader, ProgramHeader};
use object::{Architecture, CompressedFileRange, Endianness, Object, ObjectSection, elf};

use crate::Arch;

/// Bytes of the file, and the address that they are linked at.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span {
    pub offset: u64,
    pub size: u64,
    pub address: u64,
}

impl Span {
    /// As much of the span as the file has.
    pub fn bytes(self, file: &[u8]) -> &[u8] {
        let clamp = |offset: u64| offset.min(file.len() as u64) as usize;
        &file[clamp(self.offset)..clamp(self.offset.saturating_add(self.size))]
    }

    /// How far into the span an address is.
    pub fn position(self, address: u64) -> Option<usize> {
        address.checked_sub(self.address).filter(|position| *position < self.size)?.try_into().ok()
    }
}

#[derive(Debug)]
pub(crate) struct Layout {
    pub arch: Arch,
    pub entry_point: u64,
    pub segments: Vec<Span>,
    /// The executable segments, as they lie in the file that was mapped.
    code: Vec<Span>,
    /// False for a separate debug file.
    pub has_code: bool,
    pub plts: Vec<Span>,
    pub eh_frame_hdr: Option<Span>,
    pub eh_frame: Option<Span>,
    pub debug_frame: Option<CompressedFileRange>,
}

impl Layout {
    pub fn parse(file: &[u8]) -> Option<Self> {
        Self::parse_as::<elf::FileHeader64<Endianness>>(file)
            .or_else(|| Self::parse_as::<elf::FileHeader32<Endianness>>(file))
    }

    fn parse_as<Header: FileHeader<Endian = Endianness>>(bytes: &[u8]) -> Option<Self> {
        let file = ElfFile::<Header>::parse(bytes).ok().filter(Object::is_little_endian)?;
        let arch = match file.architecture() {
            Architecture::X86_64 => Arch::X86_64,
            Architecture::Aarch64 => Arch::Aarch64,
            Architecture::I386 => Arch::I386,
            _ => return None,
        };
        let endian = file.endian();
        let segment = |header: &Header::ProgramHeader| {
            let (offset, size) = header.file_range(endian);
            Span { offset, size, address: header.p_vaddr(endian).into() }
        };
        let of_type = |kind| file.elf_program_headers().iter().filter(move |header| header.p_type(endian) == kind);
        let section = |name: &str| {
            let section = file.section_by_name(name)?;
            let (offset, size) = section.file_range()?;
            Some(Span { offset, size, address: section.address() })
        };
        let has_code = file.section_by_name(".text").is_none_or(|text| text.file_range().is_some());
        let mut code = Vec::new();
        let mut end = 0u64;
        for header in of_type(elf::PT_LOAD) {
            let mut span = segment(header);
            let size = header.p_memsz(endian).into();
            if !has_code && span.size != size {
                // objcopy empties the segments of a debug file. Linkers put each at the first offset that is
                // congruent to its address.
                let gap = span.address.wrapping_sub(end).checked_rem(header.p_align(endian).into()).unwrap_or(0);
                span = Span { offset: end.wrapping_add(gap), size, ..span };
            }
            end = span.offset.wrapping_add(span.size);
            if header.p_flags(endian).contains(elf::PF_X) {
                code.push(span);
            }
        }
        let debug_frame = file.section_by_name(".debug_frame").or_else(|| file.section_by_name(".zdebug_frame"));
        Some(Self {
            arch,
            entry_point: file.entry(),
            segments: of_type(elf::PT_LOAD).map(segment).collect(),
            code,
            has_code,
            plts: [".plt", ".plt.got", ".plt.sec", ".iplt"].into_iter().filter_map(section).collect(),
            eh_frame_hdr: of_type(elf::PT_GNU_EH_FRAME).map(segment).next().filter(|_| has_code),
            eh_frame: section(".eh_frame"),
            debug_frame: debug_frame.and_then(|section| section.compressed_file_range().ok()),
        })
    }

    /// The address that the code at a file offset is linked at.
    pub fn address(&self, offset: u64) -> Option<u64> {
        self.code.iter().find_map(|span| {
            span.address.checked_add(offset.checked_sub(span.offset).filter(|position| *position < span.size)?)
        })
    }
}
