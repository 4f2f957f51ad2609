//! Where a load's data came from, as a `perf_mem_data_src`.
//!
//! The Data Source packet means something different on each design of processor. Where it is absent or not understood,
//! the architecture's own events say at least which caches were hit or missed.

use super::record::{Operation, Record, event};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Model {
    /// Arm's own cores, and those that number their sources alike.
    Neoverse,
    AmpereOne,
    HiSilicon,
    Unknown,
}

impl Model {
    pub fn of(midr: u64) -> Self {
        match (midr >> 24 & 0xff, midr >> 4 & 0xfff) {
            (0x41, 0xd0c | 0xd40 | 0xd44 | 0xd49 | 0xd4b..=0xd4f | 0xd81 | 0xd82 | 0xd84 | 0xd85 | 0xd87 | 0xd89)
            | (0x4e, 0x010) => Self::Neoverse,
            (0xc0, 0xac4) => Self::AmpereOne,
            (0x48, 0xd06) => Self::HiSilicon,
            _ => Self::Unknown,
        }
    }
}

const fn level(bits: u64, number: u64) -> u64 {
    bits << 5 | number << 33
}

const HIT: u64 = level(0x02, 0);
const MISS: u64 = level(0x04, 0);
const L1: u64 = level(0x08, 1);
const FILL_BUFFER: u64 = level(0x10, 0xc);
const L2: u64 = level(0x20, 2);
const L3: u64 = level(0x40, 3);
const RAM: u64 = level(0x80, 0xd);
const REMOTE_RAM: u64 = level(0x100, 0xd) | REMOTE;
const OTHER_CLUSTER: u64 = level(0x400, 3);
const OTHER_SOCKET: u64 = level(0x800, 0xb) | REMOTE;
const DEVICE: u64 = level(0x1000, 0xa);
const LEVEL_UNKNOWN: u64 = level(0x01, 0xf);
const LEVEL_FIELDS: u64 = level(0x3fff, 0xf);
const REMOTE: u64 = 1 << 37;

const SNOOP_UNKNOWN: u64 = 0x01 << 19;
const NO_SNOOP: u64 = 0x02 << 19;
const SNOOP_HIT: u64 = 0x04 << 19;
const SNOOP_MODIFIED: u64 = 0x10 << 19;
const SNOOP_FIELD: u64 = 0x1f << 19;
const PEER: u64 = 0x02 << 38;

const TLB_WALK_HIT: u64 = 0x22 << 26;
const TLB_WALK_MISS: u64 = 0x24 << 26;

#[inline]
pub(super) fn data_source(record: &Record, model: Model) -> u64 {
    let has = |bits| record.events & bits != 0;
    let mut value = match record.operation {
        Operation::Vector => 1,
        Operation::Load => 2,
        Operation::Store => 4,
        Operation::Other | Operation::Branch(_) => return 0,
    };
    let is_store = record.operation == Operation::Store;
    value |= match (model, record.source) {
        // These cores retire a store before they know where it goes.
        (Model::Neoverse | Model::HiSilicon, _) if is_store => LEVEL_UNKNOWN | SNOOP_UNKNOWN,
        (Model::AmpereOne, Some(source)) if is_store && ampere_one(source) != 0 => LEVEL_UNKNOWN | SNOOP_UNKNOWN,
        (Model::Neoverse, Some(source)) => neoverse(source),
        (Model::AmpereOne, Some(source)) => ampere_one(source),
        (Model::HiSilicon, Some(source)) => hisilicon(source),
        _ => 0,
    };
    if value & LEVEL_FIELDS == 0 {
        value |= match record.operation {
            Operation::Load => load_level(record.events),
            Operation::Store => store_level(record.events),
            _ => LEVEL_UNKNOWN,
        };
    }
    if value & SNOOP_FIELD == 0 {
        value |= match (has(event::SNOOPED), has(event::MODIFIED)) {
            (true, true) => SNOOP_MODIFIED,
            (true, false) => SNOOP_HIT,
            (false, _) => SNOOP_UNKNOWN,
        };
    }
    if has(event::REMOTE) {
        value |= REMOTE;
    }
    if has(event::TLB_ACCESS | event::TLB_MISS) {
        value |= if has(event::TLB_MISS) { TLB_WALK_MISS } else { TLB_WALK_HIT };
    }
    value
}

/// Each cache with its events, innermost first.
const CACHES: [(u64, u64, u64); 3] = [
    (L1, event::L1_ACCESS, event::L1_MISS),
    (L2, event::L2_ACCESS, event::L2_MISS),
    (L3, event::LAST_LEVEL_ACCESS, event::LAST_LEVEL_MISS),
];

/// The innermost cache that was hit, or else the outermost that was missed.
fn load_level(events: u64) -> u64 {
    let hit = CACHES.iter().find(|(_, access, miss)| events & (access | miss) == *access).map(|(cache, ..)| *cache);
    match hit {
        Some(L1) => L1 | HIT,
        _ if events & event::RECENTLY_FETCHED != 0 => FILL_BUFFER | HIT,
        Some(cache) => cache | HIT,
        None => store_level(events),
    }
}

/// The outermost cache that was reached.
fn store_level(events: u64) -> u64 {
    let reached = CACHES.iter().rfind(|(_, access, miss)| events & (access | miss) != 0);
    reached.map_or(LEVEL_UNKNOWN, |(cache, _, miss)| cache | if events & miss != 0 { MISS } else { HIT })
}

fn neoverse(source: u16) -> u64 {
    match source {
        0 => L1 | HIT | NO_SNOOP,
        8 => L2 | HIT | NO_SNOOP,
        9 => L2 | HIT | PEER,
        10 | 12 => L3 | HIT | PEER,
        11 => L3 | HIT | SNOOP_HIT,
        13 => LEVEL_UNKNOWN | REMOTE | PEER,
        14 => RAM | HIT | NO_SNOOP,
        _ => 0,
    }
}

fn ampere_one(source: u16) -> u64 {
    match source {
        0 => neoverse(9),
        3 => neoverse(11),
        5 => neoverse(13),
        7 => neoverse(14),
        8 => neoverse(0),
        9 => neoverse(8),
        _ => 0,
    }
}

fn hisilicon(source: u16) -> u64 {
    match source {
        0 => L2 | HIT | PEER,
        1 => L2 | HIT | PEER | SNOOP_MODIFIED,
        2 => L3 | HIT | SNOOP_HIT,
        3 => L3 | HIT | SNOOP_MODIFIED,
        4 => OTHER_CLUSTER | HIT | PEER,
        5 => OTHER_CLUSTER | HIT | PEER | SNOOP_MODIFIED,
        6 => OTHER_SOCKET | PEER,
        7 => OTHER_SOCKET | PEER | SNOOP_MODIFIED,
        8 => RAM | HIT | NO_SNOOP,
        9 => REMOTE_RAM | HIT,
        13 => DEVICE | HIT | NO_SNOOP,
        16 => L2 | HIT | NO_SNOOP,
        17 => L2 | HIT | SNOOP_MODIFIED,
        18 => L1 | HIT | NO_SNOOP,
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The expected words are what `perf script -F data_src` prints for such records.
    #[test]
    fn the_same_packet_means_different_things_by_model() {
        let word = |midr, operation, source, events| {
            data_source(&Record { operation, source, events, ..Record::default() }, Model::of(midr))
        };
        assert_eq!(word(0x410f_d0c0, Operation::Load, Some(0), 0x73e), 0x22_9010_0142);
        assert_eq!(word(0x410f_d0c0, Operation::Store, Some(0), 0xc), 0x1e_0008_0024);
        assert_eq!(word(0x410f_d0c0, Operation::Load, Some(8), 0), 0x4_0010_0442);
        assert_eq!(word(0x480f_d060, Operation::Load, Some(8), 0), 0x1a_0010_1042);
        assert_eq!(word(0xc00f_ac40, Operation::Load, Some(8), 0), 0x2_0010_0142);
        assert_eq!(word(0, Operation::Load, Some(8), 0x304), 0x2_0008_0142);
        assert_eq!(word(0, Operation::Store, None, 0x304), 0x6_0008_0884);
        assert_eq!(word(0, Operation::Branch(0), None, 0x304), 0);
    }
}
