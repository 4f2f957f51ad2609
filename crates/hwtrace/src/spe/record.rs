//! The packets of Arm's Statistical Profiling Extension, as the Arm Architecture Reference Manual lays
//! them out. A record is a run of packets that an End or a Timestamp packet closes.

/// Bits of the Events packet.
pub(crate) mod event {
    pub const L1_ACCESS: u64 = 1 << 2;
    pub const L1_MISS: u64 = 1 << 3;
    pub const TLB_ACCESS: u64 = 1 << 4;
    pub const TLB_MISS: u64 = 1 << 5;
    pub const NOT_TAKEN: u64 = 1 << 6;
    pub const MISPREDICTED: u64 = 1 << 7;
    pub const LAST_LEVEL_ACCESS: u64 = 1 << 8;
    pub const LAST_LEVEL_MISS: u64 = 1 << 9;
    pub const REMOTE: u64 = 1 << 10;
    pub const TRANSACTIONAL: u64 = 1 << 16;
    pub const L2_ACCESS: u64 = 1 << 19;
    pub const L2_MISS: u64 = 1 << 20;
    pub const MODIFIED: u64 = 1 << 21;
    pub const RECENTLY_FETCHED: u64 = 1 << 22;
    pub const SNOOPED: u64 = 1 << 23;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Operation {
    #[default]
    Other,
    /// An SVE or SME operation on registers, which perf counts among memory operations.
    Vector,
    Load,
    Store,
    /// With the packet's payload, which says what kind of branch.
    Branch(u8),
}

/// One sampled operation. What the record lacks is zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Record {
    pub pc: u64,
    pub target: u64,
    pub previous_target: u64,
    pub address: u64,
    pub physical_address: u64,
    pub events: u64,
    pub ticks: u64,
    pub tid: Option<u32>,
    pub source: Option<u16>,
    pub latency: u16,
    pub operation: Operation,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Parsed {
    Record,
    /// Bytes that are no record, up to where the next one may start.
    Corrupt,
    /// The bytes ended, within a record or not.
    End {
        is_cut: bool,
    },
}

const ADDRESS_BITS: u64 = (1 << 56) - 1;

/// Code addresses carry the exception level in their top byte and data addresses a tag; bit 55 tells the halves apart.
fn virtual_address(payload: u64) -> u64 {
    ((payload << 8) as i64 >> 8) as u64
}

/// Reads from `at`, and moves it on.
#[inline]
pub(crate) fn parse(bytes: &[u8], at: &mut usize, record: &mut Record) -> Parsed {
    *record = Record::default();
    let mut has_pc = false;
    let mut is_sound = true;
    let mut is_empty = true;
    while let Some(&first) = bytes.get(*at) {
        *at += 1;
        let (header, high_index) = match first {
            0x00 => continue,
            0x01 if is_empty => continue,
            0x01 => return if has_pc && is_sound { Parsed::Record } else { Parsed::Corrupt },
            0x20..=0x2f => {
                let Some(&second) = bytes.get(*at) else { return Parsed::End { is_cut: true } };
                *at += 1;
                if second == 0 {
                    // An Alignment packet, which only padding follows.
                    continue;
                }
                is_sound &= first < 0x24;
                (second, (first & 3) << 3)
            }
            _ => (first, 0),
        };
        is_empty = false;
        if !matches!(header, 0x71 | 0xb0..=0xb7 | 0x98..=0x9f | 0x64..=0x67 | 0x48..=0x4b) && header & 0xce != 0x42 {
            is_sound = false;
            continue;
        }
        let Some(payload) = payload(bytes, at, 1 << (header >> 4 & 3)) else { break };
        match header {
            0x71 => {
                record.ticks = payload;
                return if has_pc && is_sound { Parsed::Record } else { Parsed::Corrupt };
            }
            0xb0..=0xb7 => match high_index | header & 7 {
                // A record has one PC, so the end of the one before it was lost.
                0 if has_pc => {
                    *at -= 9;
                    return Parsed::Corrupt;
                }
                0 => (record.pc, has_pc) = (virtual_address(payload), true),
                1 => record.target = virtual_address(payload),
                2 => record.address = virtual_address(payload),
                3 => record.physical_address = payload & ADDRESS_BITS,
                4 => record.previous_target = virtual_address(payload),
                _ => {}
            },
            0x98 if high_index == 0 => record.latency = payload as u16,
            0x98..=0x9f | 0x4b => {}
            0x64..=0x67 => record.tid = Some(payload as u32),
            0x48 if payload & 0x09 == 0x08 => record.operation = Operation::Vector,
            0x48 => record.operation = Operation::Other,
            0x49 => record.operation = if payload & 1 == 0 { Operation::Load } else { Operation::Store },
            0x4a => record.operation = Operation::Branch(payload as u8),
            _ if header & 1 == 0 => record.events = payload,
            _ => record.source = Some(payload as u16),
        }
    }
    *at = bytes.len();
    Parsed::End { is_cut: !is_empty }
}

#[inline]
fn payload(bytes: &[u8], at: &mut usize, size: usize) -> Option<u64> {
    let rest = bytes.get(*at..)?;
    let value = match rest.first_chunk() {
        Some(word) => u64::from_le_bytes(*word) & u64::MAX >> (64 - 8 * size),
        None => rest.get(..size)?.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)),
    };
    *at += size;
    Some(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    const PC: [u8; 9] = [0xb0, 0x10, 0, 0, 0, 0, 0x80, 0xff, 0xa0];

    fn all(parts: &[&[u8]]) -> Vec<(Parsed, Record)> {
        let bytes = parts.concat();
        let mut at = 0;
        let mut found = Vec::new();
        while at < bytes.len() {
            let mut record = Record::default();
            found.push((parse(&bytes, &mut at, &mut record), record));
        }
        found
    }

    #[test]
    fn tags_and_levels_are_not_part_of_addresses() {
        let data = [0xb2, 8, 0, 0, 0, 0, 0, 0, 0x0b];
        let found = all(&[&[0, 0], &PC, &data, &[0x49, 1, 0x98, 7, 1, 0x21, 0x98, 9, 9, 0x53, 14, 0, 0x42, 12, 0x01]]);
        let expected = Record {
            pc: 0xffff_8000_0000_0010,
            address: 8,
            operation: Operation::Store,
            latency: 263,
            source: Some(14),
            events: event::L1_ACCESS | event::L1_MISS,
            ..Record::default()
        };
        assert_eq!(found, [(Parsed::Record, expected)]);
    }

    #[test]
    fn damage_costs_only_its_own_record() {
        let kinds = |parts: &[&[u8]]| all(parts).into_iter().map(|(parsed, _)| parsed).collect::<Vec<_>>();
        assert_eq!(kinds(&[&PC, &[0xff, 1], &PC, &[1]]), [Parsed::Corrupt, Parsed::Record]);
        assert_eq!(kinds(&[&PC, &PC, &[1]]), [Parsed::Corrupt, Parsed::Record]);
        assert_eq!(kinds(&[&[0x48, 0, 1], &PC, &[0x71, 5]]), [Parsed::Corrupt, Parsed::End { is_cut: true }]);
    }
}
