//! How the addresses inside an ELF file relate to the positions that samples are looked up by.

use fastreport_units::{ElfAddr, FileOffset, ObjectAddr};

use super::{Elf, Segment};

pub(crate) struct Piece {
    address: ElfAddr,
    offset: FileOffset,
    size: u64,
    /// How much of it the file holds. The rest is zeroed memory.
    stored: u64,
}

pub(crate) enum Layout {
    /// A program or library: positions are file offsets.
    Segments(Vec<Piece>),
    /// A kernel: positions are its link-time addresses.
    Linked,
    /// A module: positions count from its load address. Holds that of each section, if known.
    Sections(Vec<Option<ObjectAddr>>),
}

impl Layout {
    pub fn of_file(file: &Elf) -> Self {
        let piece = |segment: &Segment| Piece {
            address: segment.address,
            offset: segment.offset,
            size: segment.memory_size.max(segment.file_size),
            stored: segment.file_size,
        };
        let headers_are_original =
            file.has_code() || file.segments.iter().all(|load| !load.is_code || load.file_size == load.memory_size);
        if !headers_are_original {
            return Self::of_debug_file(file);
        }
        // The files of `perf inject --jit` have no segment, or one that is shorter than their code.
        let code = file.sections.iter().filter(|section| section.is_code() && section.has_bytes());
        let by_section = code.map(|section| Piece {
            address: section.address,
            offset: section.offset,
            size: section.size,
            stored: section.size,
        });
        Self::Segments(file.segments.iter().map(piece).chain(by_section).take(MOST_PIECES).collect())
    }

    /// `objcopy --only-keep-debug` rewrites the file offsets. Linkers put each segment at the first
    /// free offset that equals its address modulo its alignment, which recovers them up to the code.
    fn of_debug_file(file: &Elf) -> Self {
        let mut pieces = Vec::new();
        let mut free = 0u64;
        for segment in file.segments.iter().take(MOST_PIECES) {
            let offset = free.wrapping_add(segment.address.0.wrapping_sub(free) % segment.align.max(1));
            let size = segment.memory_size;
            pieces.push(Piece { address: segment.address, offset: FileOffset(offset), size, stored: size });
            free = offset.wrapping_add(size);
            if segment.is_code {
                break;
            }
        }
        Self::Segments(pieces)
    }

    /// The kernel loads a module's code sections one after another, leaving out those for start-up.
    pub fn of_module(file: &Elf) -> Self {
        let mut free = Some(0u64);
        let positions = file.sections.iter().map(|section| {
            let name = file.name_of(section);
            if !section.is_code() || name.starts_with(b".init") {
                return None;
            }
            if name == b".plt" || name == b".text.ftrace_trampoline" {
                // The loader decides how large these are, and so where the rest lies.
                free = None;
            }
            let position = free?.checked_next_multiple_of(section.align.max(1))?;
            free = position.checked_add(section.size);
            Some(ObjectAddr(position))
        });
        Self::Sections(positions.collect())
    }

    /// The position of a symbol's value. Only in a module does its section matter.
    pub fn position(&self, address: ElfAddr, section: usize) -> Option<ObjectAddr> {
        match self {
            Self::Segments(pieces) => pieces.iter().find_map(|piece| {
                let within = address.0.checked_sub(piece.address.0).filter(|&at| at < piece.size)?;
                piece.offset.0.checked_add(within).map(ObjectAddr)
            }),
            Self::Linked => Some(ObjectAddr(address.0)),
            Self::Sections(positions) => (*positions.get(section)?)?.0.checked_add(address.0).map(ObjectAddr),
        }
    }

    /// The address that debug information uses for `position`.
    pub fn address(&self, position: ObjectAddr) -> Option<ElfAddr> {
        match self {
            Self::Segments(pieces) => pieces.iter().find_map(|piece| {
                let within = position.0.checked_sub(piece.offset.0).filter(|&at| at < piece.stored)?;
                piece.address.0.checked_add(within).map(ElfAddr)
            }),
            Self::Linked => Some(ElfAddr(position.0)),
            Self::Sections(_) => None,
        }
    }
}

/// Real files have a handful. The limit keeps a damaged one from making each lookup slow.
const MOST_PIECES: usize = 256;

impl Elf {
    pub(super) fn offset_of(&self, address: ElfAddr) -> Option<FileOffset> {
        self.segments.iter().take(MOST_PIECES).find_map(|segment| {
            let within = address.0.checked_sub(segment.address.0).filter(|&at| at < segment.file_size)?;
            Some(segment.offset.wrapping_add(within))
        })
    }

    /// The bytes from a link-time address to the end of its segment.
    pub fn bytes_at(&self, address: ElfAddr) -> Option<&[u8]> {
        self.segments.iter().take(MOST_PIECES).find_map(|segment| {
            let within = address.0.checked_sub(segment.address.0).filter(|&at| at < segment.file_size)?;
            let start = usize::try_from(segment.offset.0.checked_add(within)?).ok()?;
            let end = usize::try_from(segment.offset.0.checked_add(segment.file_size)?).ok()?;
            self.bytes.get(start..end)
        })
    }
}
