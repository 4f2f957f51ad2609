//! Where an ELF file keeps what unwinding needs. Reading this touches only the headers.

use fastreport_units::{ElfAddr, FileOffset};
use object::read::elf::{ElfFile, FileHeader, ProgramHeader};
use object::{Architecture, CompressedFileRange, Endianness, Object, ObjectSection, elf};

use crate::arch::Arch;

/// Where a jitted function is taken to be linked.
pub(crate) const JIT_FUNCTION: ElfAddr = ElfAddr(1 << 20);

/// Bytes of the file, and the address that they are linked at.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Extent {
    pub offset: FileOffset,
    pub size: u64,
    pub address: ElfAddr,
}

impl Extent {
    /// As much of the extent as the file has.
    pub fn bytes(self, file: &[u8]) -> &[u8] {
        let clamp = |offset: FileOffset| offset.0.min(file.len() as u64) as usize;
        &file[clamp(self.offset)..clamp(self.offset.saturating_add(self.size))]
    }

    /// How far into the extent an address is.
    pub fn position(self, address: ElfAddr) -> Option<usize> {
        address.0.checked_sub(self.address.0).filter(|position| *position < self.size)?.try_into().ok()
    }
}

#[derive(Debug)]
pub(crate) struct Layout {
    pub arch: Arch,
    pub entry_point: ElfAddr,
    pub segments: Vec<Extent>,
    /// The executable segments, as they lie in the file that was mapped.
    code: Vec<Extent>,
    /// False for a separate debug file.
    pub has_code: bool,
    pub is_go: bool,
    pub plts: Vec<Extent>,
    pub eh_frame_hdr: Option<Extent>,
    pub eh_frame: Option<Extent>,
    pub debug_frame: Option<CompressedFileRange>,
}

impl Layout {
    pub fn parse(file: &[u8]) -> Option<Self> {
        Self::parse_as::<elf::FileHeader64<Endianness>>(file)
            .or_else(|| Self::parse_as::<elf::FileHeader32<Endianness>>(file))
    }

    /// For the `.eh_frame` of one function in a jitdump, which is all that the "file" holds. Its pointers take it to
    /// follow the code, at the next multiple of eight. Offsets count from the start of the code.
    pub fn of_jit_function(arch: Arch, code_size: u32, eh_frame_size: u64) -> Self {
        let code = Extent { offset: FileOffset(0), size: code_size.into(), address: JIT_FUNCTION };
        let eh_frame =
            Extent { size: eh_frame_size, address: JIT_FUNCTION.wrapping_add(code.size.next_multiple_of(8)), ..code };
        Self {
            arch,
            entry_point: ElfAddr(0),
            segments: Vec::new(),
            code: vec![code],
            has_code: false,
            is_go: false,
            plts: Vec::new(),
            eh_frame_hdr: None,
            eh_frame: Some(eh_frame),
            debug_frame: None,
        }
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
            Extent { offset: FileOffset(offset), size, address: ElfAddr(header.p_vaddr(endian).into()) }
        };
        let of_type = |kind| file.elf_program_headers().iter().filter(move |header| header.p_type(endian) == kind);
        let section = |name: &str| {
            let section = file.section_by_name(name)?;
            let (offset, size) = section.file_range()?;
            Some(Extent { offset: FileOffset(offset), size, address: ElfAddr(section.address()) })
        };
        let has_code = file.section_by_name(".text").is_none_or(|text| text.file_range().is_some());
        let mut code = Vec::new();
        let mut end = FileOffset(0);
        for header in of_type(elf::PT_LOAD) {
            let mut extent = segment(header);
            let size = header.p_memsz(endian).into();
            if !has_code && extent.size != size {
                // objcopy empties the segments of a debug file. Linkers put each at the first offset that is
                // congruent to its address.
                let gap = extent.address.0.wrapping_sub(end.0).checked_rem(header.p_align(endian).into()).unwrap_or(0);
                extent = Extent { offset: end.wrapping_add(gap), size, ..extent };
            }
            end = extent.offset.wrapping_add(extent.size);
            if header.p_flags(endian).contains(elf::PF_X) {
                code.push(extent);
            }
        }
        let debug_frame = file.section_by_name(".debug_frame").or_else(|| file.section_by_name(".zdebug_frame"));
        Some(Self {
            arch,
            entry_point: ElfAddr(file.entry()),
            segments: of_type(elf::PT_LOAD).map(segment).collect(),
            code,
            has_code,
            is_go: file.section_by_name(".go.buildinfo").or_else(|| file.section_by_name(".gopclntab")).is_some(),
            plts: [".plt", ".plt.got", ".plt.sec", ".iplt"].into_iter().filter_map(section).collect(),
            eh_frame_hdr: if has_code { of_type(elf::PT_GNU_EH_FRAME).map(segment).next() } else { None },
            eh_frame: section(".eh_frame"),
            debug_frame: debug_frame.and_then(|section| section.compressed_file_range().ok()),
        })
    }

    /// The address that the code at a file offset is linked at.
    pub fn address(&self, offset: FileOffset) -> Option<ElfAddr> {
        self.code.iter().find_map(|extent| {
            let position = offset.0.checked_sub(extent.offset.0).filter(|position| *position < extent.size)?;
            extent.address.0.checked_add(position).map(ElfAddr)
        })
    }
}
