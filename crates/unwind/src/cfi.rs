//! Finds the frame description entry (FDE) for an address in one file's `.eh_frame` or `.debug_frame`.

use std::sync::{Arc, OnceLock};

use fastreport_units::ElfAddr;
use gimli::{
    BaseAddresses, CieOrFde, DebugFrame, EhFrame, EndianSlice, FrameDescriptionEntry, LittleEndian, UnwindContext,
    UnwindSection, UnwindTableRow, Vendor,
};
use object::CompressionFormat;

use crate::arch::Arch;
use crate::elf::Layout;

/// The contents of a file.
pub type Bytes = Arc<dyn AsRef<[u8]> + Send + Sync>;

pub(crate) type Row = UnwindTableRow<usize>;
pub(crate) type Slice<'a> = EndianSlice<'a, LittleEndian>;

/// The most that a compressed `.debug_frame` may claim to hold.
const MAX_DECOMPRESSED: u64 = 1 << 30;

/// One ELF file. Its indexes are built when first needed.
pub(crate) struct Source {
    file: Bytes,
    pub layout: Layout,
    eh_index: OnceLock<Index>,
    debug_index: OnceLock<Index>,
    decompressed: OnceLock<Vec<u8>>,
}

/// The first address and the section offset of each FDE, sorted.
type Index = Vec<(ElfAddr, usize)>;

impl Source {
    pub fn new(file: Bytes) -> Option<Self> {
        let layout = Layout::parse((*file).as_ref())?;
        Some(Self::with_layout(file, layout))
    }

    pub fn with_layout(file: Bytes, layout: Layout) -> Self {
        Self { file, layout, eh_index: OnceLock::new(), debug_index: OnceLock::new(), decompressed: OnceLock::new() }
    }

    pub fn bytes(&self) -> &[u8] {
        (*self.file).as_ref()
    }

    pub fn find(&self, address: ElfAddr) -> Option<Fde<'_>> {
        self.in_eh_frame(address).or_else(|| self.debug_frame()?.search(&self.debug_index, address))
    }

    fn in_eh_frame(&self, address: ElfAddr) -> Option<Fde<'_>> {
        let arch = self.layout.arch;
        let Some((base, table)) = self.search_table() else {
            let extent = self.layout.eh_frame?;
            let section = Section { arch, bytes: extent.bytes(self.bytes()), eh_address: Some(extent.address) };
            return section.search(&self.eh_index, address);
        };
        let resolve = |word| ElfAddr(base.0.wrapping_add_signed(i32::from_le_bytes(word).into()));
        let after = table.partition_point(|&[start, _]| resolve(start) <= address);
        let fde = resolve(table.get(after.checked_sub(1)?)?[1]);
        // Pointers in `.eh_frame` are relative, so the whole segment can stand in for the section. That also serves
        // files without section headers, and those in which BOLT left two such sections.
        let (extent, offset) = self.layout.segments.iter().find_map(|extent| Some((extent, extent.position(fde)?)))?;
        Section { arch, bytes: extent.bytes(self.bytes()), eh_address: Some(extent.address) }.fde(offset, address)
    }

    /// The table of `.eh_frame_hdr` and the address that it is relative to, if it has the encoding linkers use.
    fn search_table(&self) -> Option<(ElfAddr, &[[[u8; 4]; 2]])> {
        let extent = self.layout.eh_frame_hdr?;
        let [[1, 0x1b, 0x03, 0x3b], _eh_frame, count, table @ ..] = extent.bytes(self.bytes()).as_chunks().0 else {
            return None;
        };
        let table = table.as_chunks().0.get(..u32::from_le_bytes(*count) as usize)?;
        (!table.is_empty()).then_some((extent.address, table))
    }

    fn debug_frame(&self) -> Option<Section<'_>> {
        let data = self.layout.debug_frame?.data(self.bytes()).ok()?;
        let bytes = match data.format {
            CompressionFormat::None => data.data,
            _ if data.uncompressed_size > MAX_DECOMPRESSED => return None,
            _ => self.decompressed.get_or_init(|| data.decompress().unwrap_or_default().into_owned()),
        };
        Some(Section { arch: self.layout.arch, bytes, eh_address: None })
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Section<'a> {
    arch: Arch,
    pub bytes: &'a [u8],
    /// `None` for `.debug_frame`.
    eh_address: Option<ElfAddr>,
}

/// Evaluates `$body` with gimli's reader for either kind of section, which differ in type.
macro_rules! with_reader {
    ($section:expr, |$reader:ident, $bases:ident| $body:expr) => {{
        let Section { arch, bytes, eh_address } = $section;
        let vendor = if arch == Arch::Aarch64 { Vendor::AArch64 } else { Vendor::Default };
        let $bases = BaseAddresses::default().set_eh_frame(eh_address.unwrap_or_default().0);
        if eh_address.is_some() {
            let mut $reader = EhFrame::new(bytes, LittleEndian);
            $reader.set_address_size(arch.word_size());
            $reader.set_vendor(vendor);
            $body
        } else {
            let mut $reader = DebugFrame::new(bytes, LittleEndian);
            $reader.set_address_size(arch.word_size());
            $reader.set_vendor(vendor);
            $body
        }
    }};
}

impl<'a> Section<'a> {
    pub fn is_debug_frame(self) -> bool {
        self.eh_address.is_none()
    }

    fn search(self, index: &OnceLock<Index>, address: ElfAddr) -> Option<Fde<'a>> {
        let index = index.get_or_init(|| with_reader!(self, |reader, bases| build_index(&reader, &bases)));
        let after = index.partition_point(|&(start, _)| start <= address);
        self.fde(index[after.checked_sub(1)?].1, address)
    }

    /// The FDE at `offset`, if it covers `address`.
    fn fde(self, offset: usize, address: ElfAddr) -> Option<Fde<'a>> {
        let parsed = with_reader!(self, |reader, bases| {
            reader.fde_from_offset(&bases, offset.into(), UnwindSection::cie_from_offset)
        });
        parsed.ok().filter(|parsed| parsed.contains(address.0)).map(|parsed| Fde { section: self, parsed })
    }
}

fn build_index<'a>(reader: &impl UnwindSection<Slice<'a>>, bases: &BaseAddresses) -> Index {
    let mut index = Index::new();
    let mut entries = reader.entries(bases);
    while let Ok(Some(entry)) = entries.next() {
        // The entries of functions that the linker dropped start at 0.
        if let CieOrFde::Fde(partial) = entry
            && let Ok(fde) = partial.parse(UnwindSection::cie_from_offset)
            && fde.initial_address() != 0
            && fde.len() != 0
        {
            index.push((ElfAddr(fde.initial_address()), fde.offset()));
        }
    }
    index.sort_unstable();
    index
}

/// A frame description entry: the rules of one function.
pub(crate) struct Fde<'a> {
    pub section: Section<'a>,
    pub parsed: FrameDescriptionEntry<Slice<'a>>,
}

impl Fde<'_> {
    pub fn row<'c>(&self, context: &'c mut UnwindContext<usize>, address: ElfAddr) -> Option<&'c Row> {
        with_reader!(self.section, |reader, bases| self
            .parsed
            .unwind_info_for_address(&reader, &bases, context, address.0))
        .ok()
    }

    pub fn any_row(&self, context: &mut UnwindContext<usize>, test: impl Fn(&Row) -> bool) -> Option<bool> {
        with_reader!(self.section, |reader, bases| {
            let mut rows = self.parsed.rows(&reader, &bases, context).ok()?;
            while let Some(row) = rows.next_row().ok()? {
                if test(row) {
                    return Some(true);
                }
            }
        });
        Some(false)
    }
}
