//! The code loads of a `jit-PID.dump`, as mappings.

use std::iter;

use fastreport_format::{Endian, kind};
use fastreport_image::{MappingClass, ObjectId};
use fastreport_symbols::{JitDump, JitLoad, JitTime};
use fastreport_units::{FileOffset, Moment, ObjectAddr, Pid, RuntimeAddr, Span, Timestamp};
use foldhash::HashMap;

use super::changes::{Change, ChangeKind, NewMapping};
use super::findings::KeptRecord;
use super::object_key::base_name;
use super::runs::Runs;
use crate::resolve::{JitUnwindData, LISTED_SHIFT, Listed};

/// A runtime maps its dump only to leave the path in the recording.
pub fn is_dump(path: &[u8]) -> bool {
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

    fn nanoseconds(self, ticks: u64) -> Timestamp {
        Timestamp(self.zero.wrapping_add(((u128::from(ticks) * u128::from(self.multiplier)) >> self.shift) as u64))
    }
}

/// A dump, and the mapping that announced it.
pub(super) struct Announced {
    pub dump: JitDump,
    pub pid: Pid,
    pub moment: Moment,
}

/// For each process that was forked during the recording, its parent and the moment.
#[derive(Default)]
pub(super) struct Forks(HashMap<Pid, (Pid, Moment)>);

impl Forks {
    const MOST_GENERATIONS: usize = 16;

    pub fn of(changes: &Runs<Change>) -> Self {
        let fork = |change: &Change| match change.kind {
            ChangeKind::Fork(task) if task.ids.pid != task.parent.pid => {
                Some((task.ids.pid, (task.parent.pid, change.moment)))
            }
            _ => None,
        };
        Self(changes.iter().filter_map(fork).collect())
    }

    /// When `pid` was forked, if it descends from `forebear`.
    fn birth(&self, pid: Pid, forebear: Pid) -> Option<Moment> {
        let own = self.0.get(&pid)?;
        let mut line = iter::successors(Some(own), |(parent, _)| self.0.get(parent)).take(Self::MOST_GENERATIONS);
        line.any(|&(parent, _)| parent == forebear).then_some(own.1)
    }
}

impl Announced {
    /// The functions, and the changes that map them as `object`. If the dump's times cannot be set
    /// against the recording's, functions that share an address get no change.
    pub fn loads(
        self,
        object: ObjectId,
        ticks: Option<TickScale>,
        same_clock: bool,
        forks: &Forks,
    ) -> (Vec<Listed>, Vec<Change>) {
        let Self { dump, pid, moment } = self;
        let time_of = |load: &JitLoad| match load.time {
            JitTime::Monotonic(time) => same_clock.then_some(time),
            JitTime::Ticks(count) => Some(ticks?.nanoseconds(count)),
        };
        let comparable = dump.loads.iter().all(|load| time_of(load).is_some());
        let contested = if comparable { vec![false; dump.loads.len()] } else { overlapping(&dump.loads) };
        let changes = dump.loads.iter().enumerate().filter(|&(index, _)| !contested[index]).map(|(index, load)| {
            let time = time_of(load).unwrap_or(Timestamp::NONE);
            // A forked child may go on writing to the dump that it inherited. Any other pid is that of a namespace.
            let writer = load.pid;
            let (pid, since) = forks.birth(writer, pid).map_or((pid, moment), |birth| (writer, birth));
            let span = span_of(load);
            let offset = FileOffset((index as u64) << LISTED_SHIFT);
            let mapping = NewMapping {
                pid,
                span,
                offset,
                object,
                class: MappingClass::Jitted,
                is_executable: true,
                is_inferred: false,
            };
            Change { moment: Moment::at(time).max(since), kind: ChangeKind::Map(mapping) }
        });
        let changes = changes.collect();
        // Code that moved is still one function.
        let mut first_addresses = HashMap::default();
        let listed = |load: JitLoad| {
            let start = *first_addresses.entry(load.index).or_insert(ObjectAddr::absolute(load.address));
            let unwind_data = load.eh_frame.and_then(|eh_frame| JitUnwindData::new(eh_frame, load.size));
            Listed { name: load.name.into(), start, unwind_data, lines: load.lines, code: load.code }
        };
        (dump.loads.into_iter().map(listed).collect(), changes)
    }
}

fn span_of(load: &JitLoad) -> Span<RuntimeAddr> {
    Span::with_length(load.address, load.size.min((1 << LISTED_SHIFT) - 1))
}

/// For each load, whether it shares an address with another.
fn overlapping(loads: &[JitLoad]) -> Vec<bool> {
    let mut spans: Vec<_> = loads.iter().map(span_of).enumerate().filter(|(_, span)| !span.is_empty()).collect();
    spans.sort_unstable_by_key(|(_, span)| span.start);
    let mut overlaps = vec![false; loads.len()];
    let mut reached = RuntimeAddr(0);
    for (rank, &(index, span)) in spans.iter().enumerate() {
        overlaps[index] = span.start < reached || spans.get(rank + 1).is_some_and(|(_, next)| next.start < span.end);
        reached = span.end.max(reached);
    }
    overlaps
}
