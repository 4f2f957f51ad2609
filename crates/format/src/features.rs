//! The optional sections that describe the machine and the recording.

mod topology;

use std::collections::BTreeMap;

use fastreport_units::{TimeRange, Timestamp};

use crate::attr::{Attr, Event};
use crate::bytes::{Endian, Reader, until_nul};
use crate::limits;
use crate::record::{CpuMode, Record, Records};

/// Feature bits.
pub mod feature {
    pub const TRACING_DATA: u32 = 1;
    pub const BUILD_ID: u32 = 2;
    pub const HOSTNAME: u32 = 3;
    pub const OSRELEASE: u32 = 4;
    pub const VERSION: u32 = 5;
    pub const ARCH: u32 = 6;
    pub const NRCPUS: u32 = 7;
    pub const CPUDESC: u32 = 8;
    pub const CPUID: u32 = 9;
    pub const TOTAL_MEM: u32 = 10;
    pub const CMDLINE: u32 = 11;
    pub const EVENT_DESC: u32 = 12;
    pub const CPU_TOPOLOGY: u32 = 13;
    pub const NUMA_TOPOLOGY: u32 = 14;
    pub const BRANCH_STACK: u32 = 15;
    pub const PMU_MAPPINGS: u32 = 16;
    pub const GROUP_DESC: u32 = 17;
    pub const AUXTRACE: u32 = 18;
    pub const STAT: u32 = 19;
    pub const CACHE: u32 = 20;
    pub const SAMPLE_TIME: u32 = 21;
    pub const MEM_TOPOLOGY: u32 = 22;
    pub const DIR_FORMAT: u32 = 24;
    pub const COMPRESSED: u32 = 27;
    pub const CLOCK_DATA: u32 = 29;
    pub const HYBRID_TOPOLOGY: u32 = 30;

    /// perf's name for a bit that this version knows.
    pub fn name(bit: u32) -> Option<&'static str> {
        const NAMES: &str = "TRACING_DATA BUILD_ID HOSTNAME OSRELEASE VERSION ARCH NRCPUS CPUDESC CPUID TOTAL_MEM \
            CMDLINE EVENT_DESC CPU_TOPOLOGY NUMA_TOPOLOGY BRANCH_STACK PMU_MAPPINGS GROUP_DESC AUXTRACE STAT CACHE \
            SAMPLE_TIME MEM_TOPOLOGY CLOCKID DIR_FORMAT BPF_PROG_INFO BPF_BTF COMPRESSED CPU_PMU_CAPS CLOCK_DATA \
            HYBRID_TOPOLOGY PMU_CAPS CPU_DOMAIN_INFO E_MACHINE CLN_SIZE";
        NAMES.split_whitespace().nth(bit.checked_sub(1)? as usize)
    }
}

/// The sections as recorded, decoded on demand. One that cannot be decoded reads as absent.
#[derive(Clone, Debug, Default)]
pub struct Features {
    pub sections: BTreeMap<u32, Vec<u8>>,
    endian: Endian,
}

#[derive(Clone, Copy, Debug)]
pub struct BuildIdEntry<'a> {
    pub mode: CpuMode,
    pub id: &'a [u8],
    pub path: &'a [u8],
}

impl<'a> BuildIdEntry<'a> {
    /// An entry of the build-id section, or a BUILD_ID record.
    pub fn parse(record: &Record<'a>) -> Option<Self> {
        let (id, path) = record.body.get(4..)?.split_at_checked(24)?;
        let length = if record.misc & 1 << 15 != 0 { usize::from(id[20]).min(20) } else { 20 };
        Some(Self { mode: record.mode(), id: &id[..length], path: until_nul(path) })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    pub name: String,
    /// Indexes of events, the leader first.
    pub members: std::ops::Range<usize>,
}

impl Features {
    pub(crate) fn add(&mut self, bit: u32, bytes: Vec<u8>, endian: Endian) {
        self.endian = endian;
        self.sections.insert(bit, bytes);
    }

    pub fn has(&self, bit: u32) -> bool {
        self.sections.contains_key(&bit)
    }

    pub fn reader(&self, bit: u32) -> Option<Reader<'_>> {
        Some(Reader::new(self.sections.get(&bit)?, self.endian))
    }

    /// A section that is a single string, such as the host's name.
    pub fn text(&self, bit: u32) -> Option<String> {
        self.reader(bit)?.string()
    }

    pub fn build_ids(&self) -> impl Iterator<Item = BuildIdEntry<'_>> {
        let bytes = self.reader(feature::BUILD_ID).map_or(&[][..], |from| from.rest());
        Records::new(bytes, self.endian).filter_map(|(_, record)| BuildIdEntry::parse(&record))
    }

    /// The numbers of CPUs (available, online).
    pub fn cpus(&self) -> Option<(u32, u32)> {
        let mut from = self.reader(feature::NRCPUS)?;
        Some((from.u32()?, from.u32()?))
    }

    pub fn command_line(&self) -> Option<Vec<String>> {
        self.reader(feature::CMDLINE)?.list(Reader::string)
    }

    /// The socket of each CPU.
    pub fn sockets(&self) -> Option<Vec<u32>> {
        let mut from = self.reader(feature::CPU_TOPOLOGY)?;
        from.list(Reader::string)?;
        from.list(Reader::string)?;
        (0..self.cpus()?.0).map(|_| from.u32().and_then(|_| from.u32())).collect()
    }

    /// The name of each attr type.
    pub fn pmus(&self) -> Option<Vec<(u32, String)>> {
        self.reader(feature::PMU_MAPPINGS)?.list(|from| Some((from.u32()?, from.string()?)))
    }

    pub fn groups(&self) -> Option<Vec<Group>> {
        self.reader(feature::GROUP_DESC)?.list(|from| {
            let name = from.string()?;
            let leader = from.u32()? as usize;
            let count = from.u32()? as usize;
            Some(Group { name, members: leader..leader.checked_add(count)? })
        })
    }

    /// The times of the first and the last sample.
    pub fn sample_times(&self) -> Option<TimeRange> {
        let mut from = self.reader(feature::SAMPLE_TIME)?;
        let times = TimeRange { first: Timestamp(from.u64()?), last: Timestamp(from.u64()?) };
        (times.last != Timestamp::NONE).then_some(times)
    }

    /// One moment as (wall-clock time, the recording's time), in nanoseconds.
    pub fn clock_reference(&self) -> Option<(u64, u64)> {
        let mut from = self.reader(feature::CLOCK_DATA)?;
        from.take(8)?;
        Some((from.u64()?, from.u64()?))
    }

    /// Whether the sections that names depend on are absent or sound.
    pub(crate) fn are_decodable(&self) -> bool {
        let build_ids = self.reader(feature::BUILD_ID).is_none_or(|from| {
            let mut records = Records::new(from.rest(), self.endian);
            records.by_ref().for_each(drop);
            records.is_finished()
        });
        let has_events = self.sections.get(&feature::EVENT_DESC).is_some_and(|bytes| !bytes.is_empty());
        build_ids && (!has_events || self.described_events().is_some_and(|events| !events.is_empty()))
    }

    /// The events as described with their names.
    pub(crate) fn described_events(&self) -> Option<Vec<Event>> {
        let mut from = self.reader(feature::EVENT_DESC)?;
        let count = from.u32()?;
        let attr_size = from.u32()?;
        if u64::from(count) > limits::EVENTS {
            return None;
        }
        let event = |_| {
            let attr = Attr::parse(from.take(attr_size.into())?, self.endian);
            let ids = from.u32()?;
            let name = from.string()?;
            Some(Event { attr, name: Some(name), ids: from.words(ids.into())?.iter().collect() })
        };
        (0..count).map(event).collect()
    }
}
