//! The bounds of functions that lost their symbols, from the unwind table that stripping leaves.

use fastreport_units::ElfAddr;
use gimli::{BaseAddresses, CieOrFde, EhFrame, UnwindSection};

use super::{Elf, Layout};
use crate::table::{Names, SymbolEntry};

/// Adds a `function@0xPOSITION` for each range that starts outside the sorted `entries`.
/// They go first, so that a real symbol wins wherever there is one.
pub(super) fn add_unnamed(file: &Elf, layout: &Layout, entries: &mut Vec<SymbolEntry>, names: &mut Names) {
    let Some(section) = file.section(".eh_frame") else { return };
    let Some(bytes) = file.contents(section) else { return };
    let mut frames = EhFrame::new(&bytes, file.dwarf_endian());
    frames.set_address_size(if file.is_64 { 8 } else { 4 });
    let bases = BaseAddresses::default().set_eh_frame(section.address.0);

    let mut unnamed = Vec::new();
    let mut records = frames.entries(&bases);
    while let Ok(Some(record)) = records.next() {
        let CieOrFde::Fde(partial) = record else { continue };
        let Ok(range) = partial.parse(EhFrame::cie_from_offset) else { continue };
        let Some(start) = layout.position(ElfAddr(range.initial_address()), 0) else { continue };
        let before = entries[..entries.partition_point(|entry| entry.start <= start)].last();
        if range.len() > 0 && before.is_none_or(|entry| entry.end() <= start) {
            let name = names.push(format!("function@{start:#x}").as_bytes());
            unnamed.extend(name.map(|name| SymbolEntry::new(start, range.len(), name)));
        }
    }
    unnamed.sort_by_key(|entry| entry.start);
    entries.splice(..0, unnamed);
}
