//! Finds the frame description entry (FDE) for an address in one file's `.eh_frame` or `.debug_frame`.

use std::sync::OnceLock;

use gimli::{
    BaseAddresses, CieOrFde, DebugFrame, EhFrame, EndianSlice, FrameDescriptionEntry, LittleEndian, UnwindContext,
    UnwindSection, Vendor,
};
use object::CompressionFormat;

use crate::elf::Layout;
use crate::rule::Row;
use crate::{Arch, Bytes};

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
type Index = Vec<(u64, usize)>;

impl Source {
    pub fn new(file: Bytes) -> Option<Self> {
        let layout = Layout::parse((*file).as_ref())?;
        let (eh_index, debug_index, decompressed) = Default::default();
        Some(Self { file, layout, eh_index, debug_index, decompressed })
    }

    pub fn bytes(&self) -> &[u8] {
        (*self.file).as_ref()
    }

    pub fn find(&self, address: u64) -> Option<Entry<'_>> {
        self.in_eh_frame(address).or_else(|| self.debug_frame()?.search(&self.debug_index, address))
    }

    fn in_eh_frame(&self, address: u64) -> Option<Entry<'_>> {
        let arch = self.layout.arch;
        let Some((base, table)) = self.search_table() else {
            let span = self.layout.eh_frame?;
            let section = Section { arch, bytes: span.bytes(self.bytes()), eh_address: Some(span.address) };
            return section.search(&self.eh_index, address);
        };
        let resolve = |word| base.wrapping_add_signed(i32::from_le_bytes(word).into());
        let after = table.partition_point(|&[start, _]| resolve(start) <= address);
        let fde = resolve(table.get(after.checked_sub(1)?)?[1]);
        // Pointers in `.eh_frame` are relative, so the whole segment can stand in for the section. That also serves
        // files without section headers, and those in which BOLT left two such sections.
        let (span, offset) = self.layout.segments.iter().find_map(|span| Some((span, span.position(fde)?)))?;
        Section { arch, bytes: span.bytes(self.bytes()), eh_address: Some(span.address) }.entry(offset, address)
    }

    /// The table of `.eh_frame_hdr` and the address that it is relative to, if it has the encoding linkers use.
    fn search_table(&self) -> Option<(u64, &[[[u8; 4]; 2]])> {
        let span = self.layout.eh_frame_hdr?;
        let [[1, 0x1b, 0x03, 0x3b], _eh_frame, count, table @ ..] = span.bytes(self.bytes()).as_chunks().0 else {
            return None;
        };
        let table = table.as_chunks().0.get(..u32::from_le_bytes(*count) as usize)?;
        (!table.is_empty()).then_some((span.address, table))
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
    eh_address: Option<u64>,
}

/// Evaluates `$body` with gimli's reader for either kind of section, which differ in type.
macro_rules! with_reader {
    ($section:expr, |$reader:ident, $bases:ident| $body:expr) => {{
        let Section { arch, bytes, eh_address } = $section;
        let vendor = if arch == Arch::Aarch64 { Vendor::AArch64 } else { Vendor::Default };
        let $bases = BaseAddresses::default().set_eh_frame(eh_address.unwrap_or(0));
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
    fn search(self, index: &OnceLock<Index>, address: u64) -> Option<Entry<'a>> {
        let index = index.get_or_init(|| with_reader!(self, |reader, bases| build_index(&reader, &bases)));
        let after = index.partition_point(|&(start, _)| start <= address);
        self.entry(index[after.checked_sub(1)?].1, address)
    }

    /// The FDE at `offset`, if it covers `address`.
    fn entry(self, offset: usize, address: u64) -> Option<Entry<'a>> {
        let fde = with_reader!(self, |reader, bases| {
            reader.fde_from_offset(&bases, offset.into(), UnwindSection::cie_from_offset)
        });
        fde.ok().filter(|fde| fde.contains(address)).map(|fde| Entry { section: self, fde })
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
            index.push((fde.initial_address(), fde.offset()));
        }
    }
    index.sort_unstable();
    index
}

pub(crate) struct Entry<'a> {
    pub section: Section<'a>,
    pub fde: FrameDescriptionEntry<Slice<'a>>,
}

impl Entry<'_> {
    pub fn row<'c>(&self, context: &'c mut UnwindContext<usize>, address: u64) -> Option<&'c Row> {
        with_reader!(self.section, |reader, bases| self.fde.unwind_info_for_address(&reader, &bases, context, address))
            .ok()
    }

    pub fn any_row(&self, context: &mut UnwindContext<usize>, test: impl Fn(&Row) -> bool) -> Option<bool> {
        with_reader!(self.section, |reader, bases| {
            let mut rows = self.fde.rows(&reader, &bases, context).ok()?;
            while let Some(row) = rows.next_row().ok()? {
                if test(row) {
                    return Some(true);
                }
            }
        });
        Some(false)
    }
}
