//! Arm SPE: cutting a slice between records, and making samples of them.

mod record;
mod source;

use std::ops::Range;

use self::record::{Operation, Parsed, Record, event, parse};
use self::source::Model;
use crate::loss::{Loss, Losses};
use crate::plan::{Plan, Survey};
use crate::sample::{Branch, Flags, Kind, Memory, Sample, Thread, mode_of};
use crate::slices::Slice;
use crate::tally::Count;
use crate::trace::{Piece, Trace};

/// Records carry no mark of their start, but parsing falls into step with them, and so many in a row prove it.
const CONFIRMING_RECORDS: usize = 4;
/// How far a cut is searched for. The hardware may pad a record to 2 KB.
const SEARCHES: [u64; 2] = [1 << 10, 16 << 10];

pub(crate) struct Spe {
    models: Vec<(u32, Model)>,
    /// For CPUs that are not listed.
    model: Model,
}

impl Spe {
    pub fn new(models: Vec<(u32, u64)>, cpuid: Option<String>) -> Self {
        let named = cpuid.and_then(|text| u64::from_str_radix(text.trim_start_matches("0x"), 16).ok());
        let models: Vec<_> = models.into_iter().map(|(cpu, midr)| (cpu, Model::of(midr))).collect();
        let model = match models.first() {
            Some(&(_, first)) if models.iter().all(|&(_, model)| model == first) => first,
            Some(_) => Model::Unknown,
            None => named.map_or(Model::Unknown, Model::of),
        };
        Self { models, model }
    }

    /// Reads only around the cuts, so that one huge slice holds up nobody. A CPU writes its records in order of time.
    pub fn survey(plan: &Plan, index: usize, size: usize) -> Survey {
        let (slice, mut buffer) = (&plan.slices[index], Vec::new());
        let Range { start, end } = slice.bytes;
        let mut search = |from: u64, skipped| {
            SEARCHES.iter().find_map(|&length| {
                plan.read(slice, from..end.min(from + length), &mut buffer);
                let (offset, record) = record_after(&buffer, skipped)?;
                Some((from + offset as u64, time_of(plan, slice, &record)))
            })
        };
        let mut cuts = vec![(start, search(start, 0).map_or(1, |(_, time)| time))];
        let mut from = start;
        while end - from > size.max(1) as u64 {
            let cut = search(from + size.max(1) as u64, CONFIRMING_RECORDS);
            from = cut.map_or(from + size.max(1) as u64, |(offset, _)| offset);
            cuts.extend(cut);
        }
        let last = SEARCHES.iter().find_map(|&length| {
            plan.read(slice, end.saturating_sub(length).max(start)..end, &mut buffer);
            let (mut at, mut record, mut last) = (0, Record::default(), None);
            while at < buffer.len() {
                if parse(&buffer, &mut at, &mut record) == Parsed::Record {
                    last = last.max(Some(time_of(plan, slice, &record)));
                }
            }
            last
        });
        cuts.push((end, last.unwrap_or(slice.time)));
        let piece = |&[(start, first), (end, last)]: &[(u64, u64); 2]| Piece {
            times: (first.min(last), first.max(last)),
            size: end - start,
            slice: index,
            source: 0,
            bytes: start..end,
            is_followed: false,
            #[cfg(feature = "coresight")]
            entry: Default::default(),
        };
        Survey { pieces: cuts.array_windows().map(piece).collect(), losses: Losses::default() }
    }

    pub fn read(&self, trace: &Trace, index: usize, take: &mut impl FnMut(&Sample<'_>)) -> Losses {
        let (plan, mut losses) = (&trace.plan, Losses::default());
        let read = |piece: &Piece| {
            let mut bytes = Vec::new();
            let is_whole = plan.read(&plan.slices[piece.slice], piece.bytes.clone(), &mut bytes);
            (bytes, is_whole)
        };
        let (bytes, is_whole) = read(&trace.pieces[index]);
        if !is_whole {
            losses.add(Loss::MissingData);
        }
        let count = |other| Count {
            restarted: false,
            count: if other == index { count_records(&bytes) } else { count_records(&read(&trace.pieces[other]).0) },
        };
        let period = plan.options.period();
        let mut phase = if period > 1 { trace.tally.before(index, count) % period } else { 0 };
        let synthesizer = Synthesizer::new(plan, self, &plan.slices[trace.pieces[index].slice]);
        let (mut at, mut record, mut in_damage) = (0, Record::default(), false);
        while at < bytes.len() {
            let parsed = parse(&bytes, &mut at, &mut record);
            let is_damage = matches!(parsed, Parsed::Corrupt | Parsed::End { is_cut: true });
            if !std::mem::replace(&mut in_damage, is_damage) && is_damage {
                losses.add(Loss::Corrupt);
            }
            phase += u64::from(parsed == Parsed::Record);
            if phase == period {
                phase = 0;
                synthesizer.synthesize(&record, take);
            }
        }
        losses
    }
}

/// The first record that follows `count` sound ones in a row, and where it starts.
fn record_after(bytes: &[u8], count: usize) -> Option<(usize, Record)> {
    let (mut at, mut run, mut record) = (0, 0, Record::default());
    loop {
        let start = at;
        match parse(bytes, &mut at, &mut record) {
            Parsed::Record if run == count => return Some((start, record)),
            Parsed::Record => run += 1,
            Parsed::Corrupt => run = 0,
            Parsed::End { .. } => return None,
        }
    }
}

/// Parses SPE data and counts its sound records.
pub fn count_records(bytes: &[u8]) -> u64 {
    let (mut at, mut count, mut record) = (0, 0, Record::default());
    while at < bytes.len() {
        count += u64::from(parse(bytes, &mut at, &mut record) == Parsed::Record);
    }
    count
}

#[inline]
fn time_of(plan: &Plan, slice: &Slice, record: &Record) -> u64 {
    plan.clock.and_then(|clock| clock.time(record.ticks)).unwrap_or(slice.time)
}

struct Synthesizer<'a> {
    plan: &'a Plan,
    slice: &'a Slice,
    model: Model,
    /// Each event that is wanted, with the bits of which a record needs one.
    events: Vec<(Kind, u64)>,
}

/// Beside the hardware's event bits, which take the lower half.
const ANY: u64 = 1 << 32;
const IS_BRANCH: u64 = 1 << 33;
const IS_ACCESS: u64 = 1 << 34;

impl<'a> Synthesizer<'a> {
    fn new(plan: &'a Plan, spe: &Spe, slice: &'a Slice) -> Self {
        let model = spe.models.iter().find(|(cpu, _)| *cpu == slice.cpu).map_or(spe.model, |&(_, model)| model);
        let bits = |kind| match kind {
            Kind::L1Miss => event::L1_MISS,
            Kind::L1Access => event::L1_ACCESS,
            Kind::LastLevelMiss => event::LAST_LEVEL_MISS,
            Kind::LastLevelAccess => event::LAST_LEVEL_ACCESS,
            Kind::TlbMiss => event::TLB_MISS,
            Kind::TlbAccess => event::TLB_ACCESS,
            Kind::RemoteAccess => event::REMOTE,
            Kind::SampledBranch | Kind::Branches => IS_BRANCH,
            Kind::Memory => IS_ACCESS,
            Kind::Instructions => ANY,
        };
        let events = plan.events().into_iter().map(|kind| (kind, bits(kind))).collect();
        Self { plan, slice, model, events }
    }

    /// A record gives a sample in each event that it matches.
    #[inline]
    fn synthesize(&self, record: &Record, take: &mut impl FnMut(&Sample<'_>)) {
        let (time, flags) = (time_of(self.plan, self.slice, record), flags(record));
        let mut stack = [Branch::default(); 2];
        let depth = if self.plan.options.has_branch_stacks() { branch_stack(record, flags, &mut stack) } else { 0 };
        let mut sample = Sample {
            kind: Kind::Instructions,
            time,
            cpu: self.slice.cpu,
            thread: self.thread(record, time),
            mode: mode_of(record.pc),
            ip: record.pc,
            addr: 0,
            period: self.plan.options.period(),
            flags,
            callchain: &[],
            branches: &stack[..depth.min(self.plan.options.branch_stack)],
            memory: Memory {
                source: source::data_source(record, self.model),
                physical_address: record.physical_address,
                latency: record.latency.into(),
            },
        };
        let class = match record.operation {
            Operation::Other => 0,
            Operation::Load | Operation::Store | Operation::Vector => IS_ACCESS,
            Operation::Branch(_) => IS_BRANCH,
        };
        let bits = record.events & (ANY - 1) | ANY | class;
        for &(kind, _) in self.events.iter().filter(|(_, needed)| bits & needed != 0) {
            let is_flow = matches!(kind, Kind::SampledBranch | Kind::Instructions);
            (sample.kind, sample.addr) = (kind, if is_flow { record.target } else { record.address });
            take(&sample);
        }
    }

    #[inline]
    fn thread(&self, record: &Record, time: u64) -> Thread {
        match record.tid {
            Some(tid) => self.slice.thread.or_other(tid),
            None => self.plan.running(self.slice, self.slice.cpu, time),
        }
    }
}

#[inline]
fn flags(record: &Record) -> Flags {
    let Operation::Branch(kind) = record.operation else { return Flags::NONE };
    let when = |is_set: bool, flag| if is_set { flag } else { Flags::NONE };
    Flags::BRANCH
        | when(kind & 1 != 0, Flags::CONDITIONAL)
        | when(kind >> 3 & 3 == 1, Flags::CALL)
        // An indirect branch that the hardware says no more about may be a return, and perf calls it one.
        | when(kind >> 3 & 3 == 2 || kind & 0x1a == 0x02, Flags::RETURN)
        | when(record.events & event::MISPREDICTED != 0, Flags::MISPREDICTED)
        | when(record.events & event::NOT_TAKEN != 0, Flags::NOT_TAKEN)
        | when(record.events & event::TRANSACTIONAL != 0, Flags::IN_TRANSACTION)
}

/// The sampled branch and the target of the one before it, where the record has them. Returns how many.
fn branch_stack(record: &Record, flags: Flags, stack: &mut [Branch; 2]) -> usize {
    let mut depth = 0;
    if let Operation::Branch(kind) = record.operation {
        let (is_conditional, is_indirect) = (flags.has(Flags::CONDITIONAL), kind & 2 != 0);
        // The PERF_BR_* numbers.
        let class: u64 = match (flags.has(Flags::CALL), flags.has(Flags::RETURN)) {
            (true, _) if is_conditional => 9,
            (true, _) => 4,
            (_, true) if is_conditional => 10,
            (_, true) => 6,
            _ if is_conditional => 1,
            _ if kind >> 3 & 3 == 0 => 0,
            _ if is_indirect => 3,
            _ => 2,
        };
        let outcome = if flags.has(Flags::MISPREDICTED) { 1 } else { 2 };
        let (in_transaction, not_taken) = (flags.has(Flags::IN_TRANSACTION), flags.has(Flags::NOT_TAKEN));
        let bits = outcome | u64::from(in_transaction) << 2 | u64::from(record.latency) << 4 | class << 20;
        stack[0] = Branch { from: record.pc, to: record.target, flags: bits | u64::from(not_taken) << 33 };
        depth = 1;
    }
    if record.previous_target != 0 {
        stack[depth] = Branch { from: 0, to: record.previous_target, flags: 0 };
        depth += 1;
    }
    depth
}
