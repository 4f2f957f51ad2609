//! The packets of Intel PT, as in the chapter on it in volume 3 of Intel's Software Developer's Manual.

use fastreport_units::RuntimeAddr;

pub(super) const PSB: [u8; 16] = [2, 0x82, 2, 0x82, 2, 0x82, 2, 0x82, 2, 0x82, 2, 0x82, 2, 0x82, 2, 0x82];

/// The outcomes of conditional branches and compressed returns, the oldest in the highest bit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Outcomes {
    pub bits: u64,
    pub count: u32,
}

impl Outcomes {
    /// From a number whose highest set bit marks where they start.
    #[inline]
    fn after_stop_bit(payload: u64) -> Self {
        let count = payload.checked_ilog2().unwrap_or(0);
        Self { bits: payload.unbounded_shl(64 - count), count }
    }

    /// Takes the short TNT packets that `bytes` start with, as many as fit. Also returns how many that was.
    #[inline]
    pub fn gather(bytes: &[u8]) -> (Self, usize) {
        let mut payload = 1u64;
        let mut length = 0;
        for &byte in bytes.iter().take(10).take_while(|&&byte| is_short_tnt(byte)) {
            let count = byte.ilog2() - 1;
            payload = payload << count | u64::from(byte >> 1) ^ 1 << count;
            length += 1;
        }
        (Self::after_stop_bit(payload), length)
    }
}

#[inline]
pub(super) fn is_short_tnt(byte: u8) -> bool {
    byte & 1 == 0 && byte > 2
}

/// An address, of which the bytes that equal the last one's may be left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct CompressedIp {
    form: u8,
    payload: u64,
}

impl CompressedIp {
    /// Whether it owes nothing to the last address.
    pub fn is_whole(self) -> bool {
        matches!(self.form, 3 | 6)
    }

    /// `None` if the packet withholds the address.
    #[inline]
    pub fn expand(self, last: RuntimeAddr) -> Option<RuntimeAddr> {
        Some(RuntimeAddr(match self.form {
            0 => return None,
            1 => last.0 & !0xffff | self.payload,
            2 => last.0 & !0xffff_ffff | self.payload,
            3 => ((self.payload << 16).cast_signed() >> 16).cast_unsigned(),
            4 => last.0 & 0xffff << 48 | self.payload,
            _ => self.payload,
        }))
    }
}

/// The width of the code that runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Width {
    Bits16,
    Bits32,
    Bits64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Packet {
    /// Padding, or something that bears on neither the flow nor the time.
    Ignored,
    Tnt(Outcomes),
    Tip(CompressedIp),
    Enable(CompressedIp),
    Disable(CompressedIp),
    Fup(CompressedIp),
    ExecutionMode(Width),
    Transaction {
        is_open: bool,
        is_aborted: bool,
    },
    Paging {
        is_guest: bool,
    },
    Tsc(u64),
    /// The crystal clock and the TSC's ticks since that last advanced, at the TSC packet before.
    Tma {
        crystal: u16,
        fast_counter: u16,
    },
    Mtc(u8),
    Cyc(u64),
    Cbr(u8),
    Psb,
    PsbEnd,
    Overflow,
    TraceStop,
    Ptwrite {
        payload: u64,
        has_ip: bool,
    },
    Mwait(u64),
    PowerEntry(u64),
    ExecutionStop {
        has_ip: bool,
    },
    PowerExit(u64),
    /// An event that is not sampled. The FUP that follows gives its address, and is no branch.
    OwnsFup,
}

/// The packet that `bytes` start with and its length, unless it is malformed or cut short.
#[inline]
pub(super) fn parse(bytes: &[u8]) -> Option<(Packet, usize)> {
    let first = *bytes.first()?;
    let with_ip = |packet: fn(CompressedIp) -> Packet| {
        let form = first >> 5;
        let length = [Some(0), Some(2), Some(4), Some(6), Some(6), None, Some(8), None][usize::from(form)]?;
        Some((packet(CompressedIp { form, payload: number(bytes, 1, length)? }), 1 + length))
    };
    match first {
        0 => Some((Packet::Ignored, 1)),
        2 => extended(bytes),
        _ if first & 1 == 0 => Some((Packet::Tnt(Outcomes::after_stop_bit(u64::from(first >> 1))), 1)),
        _ if first & 3 == 3 => cycles(bytes),
        _ if first & 0x1f == 0x0d => with_ip(Packet::Tip),
        0x59 => Some((Packet::Mtc(*bytes.get(1)?), 2)),
        _ if first & 0x1f == 0x11 => with_ip(Packet::Enable),
        _ if first & 0x1f == 0x01 => with_ip(Packet::Disable),
        _ if first & 0x1f == 0x1d => with_ip(Packet::Fup),
        0x19 => Some((Packet::Tsc(number(bytes, 1, 7)?), 8)),
        0x99 => Some((mode(*bytes.get(1)?)?, 2)),
        _ => None,
    }
}

/// The little-endian number of `length` bytes at `start`.
#[inline]
fn number(bytes: &[u8], start: usize, length: usize) -> Option<u64> {
    let rest = bytes.get(start..)?;
    match rest.first_chunk() {
        Some(&word) => Some(u64::from_le_bytes(word) & u64::MAX.unbounded_shr(64 - 8 * length as u32)),
        None => Some(rest.get(..length)?.iter().rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte))),
    }
}

fn mode(payload: u8) -> Option<Packet> {
    match (payload >> 5, payload & 3) {
        (0, 0) => Some(Packet::ExecutionMode(Width::Bits16)),
        (0, 1) => Some(Packet::ExecutionMode(Width::Bits64)),
        (0, 2) => Some(Packet::ExecutionMode(Width::Bits32)),
        (1, state @ 0..=2) => Some(Packet::Transaction { is_open: state == 1, is_aborted: state == 2 }),
        _ => None,
    }
}

#[inline]
fn cycles(bytes: &[u8]) -> Option<(Packet, usize)> {
    let mut count = u64::from(bytes[0] >> 3);
    let mut continues = bytes[0] & 4 != 0;
    let mut length = 1;
    while continues {
        let byte = *bytes.get(length)?;
        count |= u64::from(byte >> 1).checked_shl(7 * length as u32 - 2)?;
        continues = byte & 1 != 0;
        length += 1;
    }
    Some((Packet::Cyc(count), length))
}

fn extended(bytes: &[u8]) -> Option<(Packet, usize)> {
    let second = *bytes.get(1)?;
    let has_ip = second & 0x80 != 0;
    let payload = |length| number(bytes, 2, length);
    let (packet, length) = match second {
        0x82 if bytes.starts_with(&PSB) => (Packet::Psb, PSB.len()),
        0x23 => (Packet::PsbEnd, 2),
        0xa3 => (Packet::Tnt(Outcomes::after_stop_bit(payload(6)?)), 8),
        0x43 => (Packet::Paging { is_guest: payload(6)? & 1 != 0 }, 8),
        0x03 => (Packet::Cbr(payload(2)? as u8), 4),
        0x73 => (Packet::Tma { crystal: payload(2)? as u16, fast_counter: number(bytes, 5, 2)? as u16 & 0x1ff }, 7),
        0xf3 => (Packet::Overflow, 2),
        0x83 => (Packet::TraceStop, 2),
        0x12 | 0x92 => (Packet::Ptwrite { payload: payload(4)?, has_ip }, 6),
        0x32 | 0xb2 => (Packet::Ptwrite { payload: payload(8)?, has_ip }, 10),
        0x62 | 0xe2 => (Packet::ExecutionStop { has_ip }, 2),
        0xc2 => (Packet::Mwait(payload(8)?), 10),
        0x22 => (Packet::PowerEntry(payload(2)?), 4),
        0xa2 => (Packet::PowerExit(payload(5)?), 7),
        // VMCS, maintenance, event data, and the end of a block of PEBS data.
        0xc8 => (Packet::Ignored, 7),
        0xc3 if bytes.get(2) == Some(&0x88) => (Packet::Ignored, 11),
        0x53 => (Packet::Ignored, 11),
        0x33 => (Packet::Ignored, 2),
        0xb3 => (Packet::OwnsFup, 2),
        // A control-flow event.
        0x13 => (if payload(1)? & 0x80 != 0 { Packet::OwnsFup } else { Packet::Ignored }, 4),
        0x63 => (Packet::Ignored, block_length(bytes)?),
        _ => return None,
    };
    (length <= bytes.len()).then_some((packet, length))
}

/// The length of the start of a block of PEBS data together with its items, which would otherwise pass for TNT
/// packets. Padding and timing packets among the items go with them.
fn block_length(bytes: &[u8]) -> Option<usize> {
    let item_length = if bytes.get(2)? & 0x80 != 0 { 5 } else { 9 };
    let mut length = 3;
    loop {
        length += match *bytes.get(length..)? {
            [first, ..] if first & 7 == 4 => item_length,
            [0, ..] => 1,
            [0x59, ..] => 2,
            [first, ..] if first & 3 == 3 => cycles(&bytes[length..])?.1,
            _ => return Some(length),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_expand_in_each_form() {
        let last = RuntimeAddr(0x1122_3344_5566_7788);
        let expand = |first: u8| match parse(&[first, 1, 2, 3, 4, 5, 0x86, 7, 8]) {
            Some((Packet::Tip(ip), length)) => Some((ip.expand(last).map(|ip| ip.0), length)),
            _ => None,
        };
        assert_eq!(expand(0x0d), Some((None, 1)));
        assert_eq!(expand(0x2d), Some((Some(0x1122_3344_5566_0201), 3)));
        assert_eq!(expand(0x4d), Some((Some(0x1122_3344_0403_0201), 5)));
        assert_eq!(expand(0x6d), Some((Some(0xffff_8605_0403_0201), 7)));
        assert_eq!(expand(0x8d), Some((Some(0x1122_8605_0403_0201), 7)));
        assert_eq!(expand(0xcd), Some((Some(0x0807_8605_0403_0201), 9)));
        assert_eq!(expand(0xad), None);
    }

    #[test]
    fn outcomes_are_the_same_gathered_or_long() {
        let wanted = Outcomes { bits: 0b1011_0010 << 56, count: 8 };
        assert_eq!(Outcomes::gather(&[0b1100, 0b1110_0100, 0x59]), (wanted, 2));
        assert_eq!(parse(&[2, 0xa3, 0b1011_0010, 1, 0, 0, 0, 0]), Some((Packet::Tnt(wanted), 8)));
    }

    #[test]
    fn packets_of_varying_length() {
        assert_eq!(parse(&[0x0f, 0x03, 0x04]), Some((Packet::Cyc(1 | 1 << 5 | 2 << 12), 3)));
        assert_eq!(parse(&[0xff; 20]), None);
        let block = [2, 0x63, 0x81, 0x0c, 1, 2, 3, 4, 0, 0x14, 1, 2, 3, 4, 2, 0xb3];
        assert_eq!(parse(&block), Some((Packet::Ignored, 14)));
        assert_eq!(parse(&[0x19, 1, 2, 3]), None);
    }
}
