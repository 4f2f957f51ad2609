//! The units of one file, each read on first use, and the addresses that they cover.

use std::iter;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use gimli::{Abbreviations, DebugAbbrevOffset, DebugInfoOffset, Dwarf, UnitOffset};

use super::functions::Functions;
use super::lines::Lines;
use super::split::SplitHalf;
use super::{Code, RELEASE_EVERY, RangeMap, Reader};

pub(super) struct Unit<'a> {
    pub plain: gimli::Unit<Reader<'a>>,
    pub lines: OnceLock<Lines<'a>>,
    pub functions: OnceLock<Functions<'a>>,
    pub split: OnceLock<Option<Box<SplitHalf<'a>>>>,
}

struct Slot<'a> {
    offset: DebugInfoOffset,
    is_listed: OnceLock<()>,
    unit: OnceLock<Option<Box<Unit<'a>>>>,
}

pub(super) struct Units<'a> {
    pub dwarf: Arc<Dwarf<Reader<'a>>>,
    slots: Vec<Slot<'a>>,
    /// `dwz` and link-time optimisation give many units in a row one large table.
    last_abbreviations: Mutex<Option<(DebugAbbrevOffset, Arc<Abbreviations>)>>,
}

impl<'a> Units<'a> {
    /// Walking the headers touches pages all over the file, so `release` is called on the way.
    pub fn new(dwarf: Arc<Dwarf<Reader<'a>>>, release: impl Fn()) -> Self {
        let mut headers = dwarf.units();
        let mut released_at = 0;
        let slots = iter::from_fn(|| {
            let offset = headers.next().ok()??.debug_info_offset()?;
            if offset.0 - released_at > 4 * RELEASE_EVERY {
                released_at = offset.0;
                release();
            }
            Some(Slot { offset, is_listed: OnceLock::new(), unit: OnceLock::new() })
        });
        Self { slots: slots.collect(), dwarf, last_abbreviations: Mutex::default() }
    }

    fn read(&self, offset: DebugInfoOffset) -> Option<gimli::Unit<Reader<'a>>> {
        let header = self.dwarf.unit_header(offset).ok()?;
        let last = || self.last_abbreviations.lock().unwrap_or_else(PoisonError::into_inner);
        let known = last().clone().filter(|(offset, _)| *offset == header.debug_abbrev_offset());
        let abbreviations = known.map(|(_, table)| table).or_else(|| self.dwarf.abbreviations(&header).ok())?;
        *last() = Some((header.debug_abbrev_offset(), abbreviations.clone()));
        gimli::Unit::new_with_abbreviations(&self.dwarf, header, abbreviations).ok()
    }

    /// Every unit, without keeping any.
    pub fn read_each(&self) -> impl Iterator<Item = gimli::Unit<Reader<'a>>> {
        self.slots.iter().filter_map(|slot| self.read(slot.offset))
    }

    pub fn get(&self, index: usize) -> Option<&Unit<'a>> {
        let slot = &self.slots[index];
        let read = || {
            let plain = self.read(slot.offset)?;
            Some(Box::new(Unit { plain, lines: OnceLock::new(), functions: OnceLock::new(), split: OnceLock::new() }))
        };
        slot.unit.get_or_init(read).as_deref()
    }

    /// The unit that holds an entry, and the entry's offset within it.
    pub fn holding(&self, entry: DebugInfoOffset) -> Option<(&gimli::Unit<Reader<'a>>, UnitOffset)> {
        let unit = &self.get(self.slots.partition_point(|slot| slot.offset <= entry).checked_sub(1)?)?.plain;
        Some((unit, entry.to_unit_offset(&unit.header)?))
    }

    pub fn listed(&self, code: &Code) -> RangeMap {
        let mut ranges = Vec::new();
        let mut headers = self.dwarf.debug_aranges.headers();
        while let Ok(Some(header)) = headers.next() {
            let Ok(index) = self.slots.binary_search_by_key(&header.debug_info_offset(), |slot| slot.offset) else {
                continue;
            };
            let mut entries = header.entries();
            while let Ok(Some(entry)) = entries.next_raw() {
                if let Some(range) = code.range(entry.address(), entry.address().wrapping_add(entry.length())) {
                    self.slots[index].is_listed.get_or_init(|| ());
                    ranges.push((range, index));
                }
            }
        }
        // Of several copies of an inline function, the linker keeps the first.
        ranges.reverse();
        RangeMap::new(&ranges)
    }

    pub fn unlisted(&self, code: &Code, count_read: impl Fn(usize)) -> RangeMap {
        let mut ranges = Vec::new();
        for (index, slot) in self.slots.iter().enumerate().rev().filter(|(_, slot)| slot.is_listed.get().is_none()) {
            let Some(unit) = self.read(slot.offset) else { continue };
            if let Ok(mut own) = self.dwarf.unit_ranges(&unit) {
                while let Ok(Some(range)) = own.next() {
                    ranges.extend(code.range(range.begin, range.end).map(|range| (range, index)));
                }
            }
            // The units that `perf inject --jit` writes hold nothing but a pointer to their lines.
            if unit.name.is_none()
                && unit
                    .entry(unit.header.root_offset())
                    .is_ok_and(|root| root.attrs().len() == 1 && root.tag() == gimli::DW_TAG_compile_unit)
            {
                ranges.extend(Lines::read(unit.unit_ref(&self.dwarf), code).into_ranges().map(|range| (range, index)));
            }
            // The kernel maps the pages around the one that was read.
            count_read(unit.header.length_including_self().min(128 << 10));
        }
        RangeMap::new(&ranges)
    }
}
