//! Writing Arm SPE records.

use super::program::{Exit, Stride};
use crate::Dice;

const NON_SECURE: u64 = 1 << 63;
/// The address of the data that loads read.
const DATA: u64 = 0x6000_0000_0000;

/// What a record says beside its pc.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sampled {
    Branch {
        target: u64,
    },
    /// `events` has the bits of the Events packet, and `source` is a Neoverse data source.
    Load {
        address: u64,
        events: u16,
        source: u8,
        latency: u16,
    },
}

/// Samples a block's first instruction, which is a load, or its branch. Returns the pc too.
pub(super) fn sample(
    out: &mut Vec<u8>,
    stride: &Stride,
    tid: Option<u32>,
    ticks: Option<u64>,
    dice: &mut Dice,
) -> (u64, Sampled) {
    let is_load = stride.exit == Exit::Syscall || dice.below(3) != 0;
    let pc = if is_load { stride.start } else { stride.last() };
    let mut packet = |header: u8, payload: u64| {
        out.push(header);
        out.extend(&payload.to_le_bytes()[..1 << (header >> 4 & 3)]);
    };
    packet(0xb0, pc | NON_SECURE);
    if let Some(tid) = tid {
        packet(0x64, tid.into());
    }
    let sampled = if is_load {
        let (events, source, latency) = match dice.below(16) {
            0 => (0x33e, 14, 300),
            1 => (0x11e, 11, 60),
            2 | 3 => (0x1e, 8, 12),
            _ => (0x16, 0, 4),
        };
        let address = DATA + 8 * dice.below(1 << 12);
        for (header, payload) in [(0x49, 0), (0x52, events.into()), (0x98, latency.into()), (0xb2, address)] {
            packet(header, payload);
        }
        packet(0xb3, (address - DATA) | NON_SECURE);
        packet(0x43, source.into());
        Sampled::Load { address, events, source, latency }
    } else {
        packet(0x4a, matches!(stride.exit, Exit::Conditional(..)).into());
        packet(0x52, if stride.is_taken { 0x02 } else { 0x42 });
        packet(0x98, 2);
        packet(0xb1, stride.next | NON_SECURE);
        Sampled::Branch { target: stride.next }
    };
    match ticks {
        Some(ticks) => packet(0x71, ticks),
        None => out.push(0x01),
    }
    (pc, sampled)
}
