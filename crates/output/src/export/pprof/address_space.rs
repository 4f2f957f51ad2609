//! One address space for the code of all processes.
//!
//! pprof finds instructions by address alone, so no two files may share one. A file keeps the addresses that it was
//! first mapped at, unless another has them.

use std::collections::BTreeMap;

use fastreport_analysis::profile::FileMapping;
use fastreport_profile::{Address, Frame, ObjectId, Profile};
use foldhash::HashMap;

/// Above the addresses that processes get, and below the kernel's.
const SPARE_ADDRESSES: u64 = 1 << 57;
const PAGE_BYTES: u64 = 4096;

pub(super) struct Mapping {
    pub object: ObjectId,
    pub start: u64,
    pub limit: u64,
    pub file_offset: u64,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Position {
    /// An index into [`AddressSpace::mappings`].
    pub mapping: usize,
    /// Zero if it is not known.
    pub address: u64,
}

pub(super) struct AddressSpace {
    /// pprof takes the first for the program.
    pub mappings: Vec<Mapping>,
    /// By frame. Those of inlined calls mean nothing.
    pub positions: Vec<Position>,
}

/// The frames that lie in one of the recorded mappings, or in none.
struct Group<'a> {
    object: ObjectId,
    recorded: Option<&'a FileMapping>,
    frames: Vec<usize>,
}

impl AddressSpace {
    pub fn new(profile: &Profile, recorded: &[FileMapping]) -> Self {
        let mut groups = groups(profile, recorded);
        let is_program = |group: &Group<'_>| group.recorded.is_some_and(|mapping| mapping.is_program);
        groups.sort_by_key(|group| std::cmp::Reverse((is_program(group), group.frames.len())));

        let mut space = Self { mappings: Vec::new(), positions: vec![Position::default(); profile.frames().len()] };
        let mut taken = BTreeMap::<u64, u64>::new();
        let mut spare = SPARE_ADDRESSES;
        for Group { object, recorded, frames } in groups {
            let address_of = |&frame: &usize| profile.frames()[frame].site.address;
            let mut mapping = Mapping { object, start: 0, limit: 0, file_offset: 0 };
            if let Some(FileMapping { span, offset, .. }) = recorded {
                let length = span.end.0 - span.start.0;
                mapping.start = span.start.0;
                if taken.range(..span.end.0).next_back().is_some_and(|(_, &limit)| limit > span.start.0) {
                    mapping.start = spare;
                    spare = spare.saturating_add(length).saturating_add(PAGE_BYTES) & !(PAGE_BYTES - 1);
                }
                mapping.limit = mapping.start.saturating_add(length);
                mapping.file_offset = offset.0;
                taken.insert(mapping.start, mapping.limit);
            }
            let placed = |address| match address {
                Some(Address::InFile(offset)) if recorded.is_some() => {
                    mapping.start.saturating_add(offset - mapping.file_offset)
                }
                Some(Address::AtRunTime(address)) => address,
                _ => 0,
            };
            let addresses: Vec<_> = frames.iter().map(address_of).map(placed).collect();
            if recorded.is_none() {
                mapping.start = addresses.iter().copied().filter(|&address| address > 0).min().unwrap_or(0);
                mapping.limit =
                    addresses.iter().max().filter(|&&last| last > 0).map_or(0, |last| last.saturating_add(1));
            }
            for (frame, address) in frames.into_iter().zip(addresses) {
                space.positions[frame] = Position { mapping: space.mappings.len(), address };
            }
            space.mappings.push(mapping);
        }
        space
    }
}

fn groups<'a>(profile: &Profile, recorded: &'a [FileMapping]) -> Vec<Group<'a>> {
    let mut by_file = HashMap::<&str, Vec<usize>>::default();
    for (index, mapping) in recorded.iter().enumerate() {
        by_file.entry(mapping.build_id.as_ref().unwrap_or(&mapping.path)).or_default().push(index);
    }
    let length = |&index: &usize| recorded[index].span.end.0.saturating_sub(recorded[index].span.start.0);
    // A loader maps all of a file before it maps the code over that.
    let smallest_around = |frame: &Frame| {
        let Some(Address::InFile(offset)) = frame.site.address else { return None };
        let object = profile.object(frame.object);
        let holds = |index: &usize| offset.checked_sub(recorded[*index].offset.0).is_some_and(|at| at < length(index));
        let of_file = by_file.get(object.build_id.as_ref().unwrap_or(&object.path).as_str())?;
        of_file.iter().copied().filter(holds).min_by_key(length)
    };
    let mut groups = BTreeMap::<_, Vec<usize>>::new();
    for (index, frame) in profile.frames().iter().enumerate().filter(|(_, frame)| !frame.inlined) {
        groups.entry((frame.object, smallest_around(frame))).or_default().push(index);
    }
    let group = |((object, index), frames): ((_, Option<usize>), _)| Group {
        object,
        recorded: index.map(|index| &recorded[index]),
        frames,
    };
    groups.into_iter().map(group).collect()
}
