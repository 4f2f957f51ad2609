//! The code loads of a `jit-PID.dump`, as mappings.

use fastreport_format::{Endian, kind};
use fastreport_image::{Class, Span};
use fastreport_symbols::JitDump;

use super::KeptRecord;
use super::changes::{Change, What};
use super::mapped::base_name;
use crate::objects::{LISTED_SHIFT, Listed};

/// A runtime maps its dump only to leave the path in the recording.
pub(crate) fn is_dump(path: &[u8]) -> bool {
    let digits = base_name(path).strip_prefix(b"jit-").and_then(|rest| rest.strip_suffix(b".dump"));
    digits.is_some_and(|digits| digits.first().is_some_and(u8::is_ascii_digit))
}

/// Turns CPU ticks into the recording's nanoseconds.
#[derive(Clone, Copy)]
pub(super) struct TickScale {
    shift: u32,
    multiplier: u64,
    zero: u64,
}

impl TickScale {
    pub fn of(kept: &[KeptRecord], endian: Endian) -> Option<Self> {
        let mut from = kept.iter().find(|kept| kept.kind == kind::TIME_CONV)?.record(endian).reader();
        Some(Self { shift: from.u64()?.min(63) as u32, multiplier: from.u64()?, zero: from.u64()? })
    }

    fn nanoseconds(self, ticks: u64) -> u64 {
        self.zero.wrapping_add(((u128::from(ticks) * u128::from(self.multiplier)) >> self.shift) as u64)
    }
}

/// A dump, and the mapping that announced it.
pub(super) struct Announced {
    pub dump: JitDump,
    pub pid: u32,
    pub moment: u64,
}

impl Announced {
    /// The functions, and the changes that map them as the object with this `key`. `None` if the dump's times cannot
    /// be set against the recording's.
    pub fn loads(self, key: u32, ticks: Option<TickScale>, same_clock: bool) -> Option<(Vec<Listed>, Vec<Change>)> {
        let Self { dump, pid, moment } = self;
        let ticks = ticks.filter(|_| dump.times_are_ticks);
        let comparable = if dump.times_are_ticks { ticks.is_some() } else { same_clock };
        let spans = || {
            dump.loads.iter().map(|load| (load.address, load.address.saturating_add(load.size.min(u32::MAX.into()))))
        };
        // Without comparable times the loads can still be used, as long as no address was used twice.
        if !comparable {
            let mut sorted: Vec<_> = spans().collect();
            sorted.sort_unstable();
            if sorted.windows(2).any(|pair| pair[0].1 > pair[1].0) {
                return None;
            }
        }
        let changes = dump.loads.iter().zip(spans()).enumerate().map(|(index, (load, (start, end)))| {
            let time = if comparable { ticks.map_or(load.time, |ticks| ticks.nanoseconds(load.time)) } else { 0 };
            let (span, offset) = (Span { start, end }, (index as u64) << LISTED_SHIFT);
            Change { moment: time.max(moment), what: What::Map { pid, span, offset, key, class: Class::Jitted } }
        });
        let changes = changes.collect();
        Some((
            dump.loads.into_iter().map(|load| Listed { name: load.name.into(), start: load.address }).collect(),
            changes,
        ))
    }
}
