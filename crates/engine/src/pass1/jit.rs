//! The code loads of a `jit-PID.dump`, as mappings.

use std::iter;

use fastreport_format::{Endian, kind};
use fastreport_image::{Class, Span};
use fastreport_symbols::{JitDump, JitLoad};
use foldhash::HashMap;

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

/// For each process that was forked during the recording, its parent and the moment.
#[derive(Default)]
pub(super) struct Forks(HashMap<u32, (u32, u64)>);

impl Forks {
    const MOST_GENERATIONS: usize = 16;

    pub fn of(changes: &[Change]) -> Self {
        let fork = |change: &Change| match change.what {
            What::Fork(task) if task.pid != task.parent_pid => Some((task.pid, (task.parent_pid, change.moment))),
            _ => None,
        };
        Self(changes.iter().filter_map(fork).collect())
    }

    /// When `pid` was forked, if it descends from `forebear`.
    fn birth(&self, pid: u32, forebear: u32) -> Option<u64> {
        let own = self.0.get(&pid)?;
        let mut line = iter::successors(Some(own), |(parent, _)| self.0.get(parent)).take(Self::MOST_GENERATIONS);
        line.any(|&(parent, _)| parent == forebear).then_some(own.1)
    }
}

impl Announced {
    /// The functions, and the changes that map them as the object with this `key`. If the dump's times cannot be set
    /// against the recording's, functions that share an address get no change.
    pub fn loads(
        self,
        key: u32,
        ticks: Option<TickScale>,
        same_clock: bool,
        forks: &Forks,
    ) -> (Vec<Listed>, Vec<Change>) {
        let Self { dump, pid, moment } = self;
        let ticks = ticks.filter(|_| dump.times_are_ticks);
        let comparable = if dump.times_are_ticks { ticks.is_some() } else { same_clock };
        let contested = if comparable { vec![false; dump.loads.len()] } else { overlapping(&dump.loads) };
        let changes = dump.loads.iter().enumerate().filter(|&(index, _)| !contested[index]).map(|(index, load)| {
            let time = if comparable { ticks.map_or(load.time, |ticks| ticks.nanoseconds(load.time)) } else { 0 };
            // A forked child may go on writing to the dump that it inherited. Any other pid is that of a namespace.
            let (pid, since) = forks.birth(load.pid, pid).map_or((pid, moment), |birth| (load.pid, birth));
            let (span, offset) = (span_of(load), (index as u64) << LISTED_SHIFT);
            Change { moment: time.max(since), what: What::Map { pid, span, offset, key, class: Class::Jitted } }
        });
        let changes = changes.collect();
        // Code that moved is still one function.
        let mut first_addresses = HashMap::default();
        let listed = |load: JitLoad| {
            let start = *first_addresses.entry(load.index).or_insert(load.address);
            Listed { name: load.name.into(), start, lines: load.lines }
        };
        (dump.loads.into_iter().map(listed).collect(), changes)
    }
}

fn span_of(load: &JitLoad) -> Span {
    Span { start: load.address, end: load.address.saturating_add(load.size.min(u32::MAX.into())) }
}

/// For each load, whether it shares an address with another.
fn overlapping(loads: &[JitLoad]) -> Vec<bool> {
    let mut spans: Vec<_> = loads.iter().map(span_of).enumerate().filter(|(_, span)| span.start < span.end).collect();
    spans.sort_unstable_by_key(|(_, span)| span.start);
    let (mut overlaps, mut reached) = (vec![false; loads.len()], 0);
    for (rank, &(index, span)) in spans.iter().enumerate() {
        overlaps[index] = span.start < reached || spans.get(rank + 1).is_some_and(|(_, next)| next.start < span.end);
        reached = span.end.max(reached);
    }
    overlaps
}
