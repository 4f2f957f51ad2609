//! Whether a file's layout is that of the file that a recording mapped.
//!
//! A build id does not settle this. patchelf, and some ways of stripping, move code within a file and keep the id.

use fastreport_units::{ElfAddr, FileOffset};

use super::{Elf, Layout};
use crate::request::Mapping;
use crate::table::Shift;

const PAGE_SIZES: [u64; 3] = [4 << 10, 16 << 10, 64 << 10];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fit {
    /// Nothing shows a difference.
    Fits,
    /// The code is at the same addresses, but at other offsets in the mapped file.
    Moved(Shift),
    Differs,
}

/// A segment of code.
struct Code {
    address: ElfAddr,
    offset: FileOffset,
    size: u64,
}

impl Code {
    fn starts_like(&self, mapping: &Mapping) -> bool {
        PAGE_SIZES.iter().any(|page| mapping.offset.0 == self.offset.0 / page * page)
    }

    fn is_as_long_as(&self, mapping: &Mapping) -> bool {
        let extent = |page: u64| (self.address.0 % page).checked_add(self.size)?.checked_next_multiple_of(page);
        PAGE_SIZES.iter().any(|&page| extent(page) == Some(mapping.span.length()))
    }

    /// For a program with fixed addresses, which are its run-time ones too.
    fn shift_in(&self, mapping: &Mapping) -> Option<Shift> {
        let start = ElfAddr(mapping.span.start.0);
        let end = ElfAddr(mapping.span.end.0);
        let recorded_offset = mapping.offset.wrapping_add(self.address.offset_from(start));
        let overlaps = start < self.address.saturating_add(self.size) && self.address < end;
        overlaps.then_some(Shift(recorded_offset.offset_from(self.offset)))
    }
}

impl Elf {
    fn code_segments(&self) -> Vec<Code> {
        let layout = Layout::of_file(self);
        let code = self.segments.iter().filter(|segment| segment.is_code).take(16).filter_map(|segment| {
            let offset = layout.position(segment.address, 0)?.file_offset();
            Some(Code { address: segment.address, offset, size: segment.memory_size })
        });
        code.collect()
    }

    /// `is_same_build` says that the build id is the recorded one, and so that the code has the same size.
    pub fn fit(&self, mappings: &[Mapping], is_same_build: bool) -> Fit {
        let segments = self.code_segments();
        let any_pair = |holds: fn(&Code, &Mapping) -> bool| {
            mappings.iter().any(|mapping| segments.iter().any(|code| holds(code, mapping)))
        };
        if !self.has_fixed_addresses {
            let has_moved = is_same_build && !any_pair(Code::starts_like) && any_pair(Code::is_as_long_as);
            return if has_moved { Fit::Differs } else { Fit::Fits };
        }
        let mut shifts = mappings.iter().filter_map(|mapping| segments.iter().find_map(|code| code.shift_in(mapping)));
        let first = shifts.next().unwrap_or(Shift::NONE);
        match first {
            _ if shifts.any(|other| other != first) => Fit::Differs,
            Shift::NONE => Fit::Fits,
            _ if is_same_build => Fit::Moved(first),
            _ => Fit::Differs,
        }
    }
}
