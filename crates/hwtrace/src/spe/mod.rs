//! Arm SPE: cutting a slice between records, and making samples of them.

mod record;
mod source;

use std::ops::Range;

use fastreport_format::field;
use fastreport_units::{Cpu, Moment, RuntimeAddr, TaskIds, Tid, TimeRange};

use self::record::{Operation, Parsed, Record, event, parse};
use self::source::Model;
use crate::event::{Event, Kind, fields_if};
use crate::info::SpeCpu;
use crate::input::Input;
use crate::loss::{Loss, Losses};
use crate::options::Itrace;
use crate::pieces::{Piece, Pieces, Survey, Workers};
use crate::sample::{Branch, Flags, Memory, Origin, Receiver, Sample, task_with_tid};
use crate::slices::Slice;
use crate::tally::Count;

/// Records carry no mark of their start, but parsing falls into step with them, and so many in a row prove it.
const CONFIRMING_RECORDS: usize = 4;
/// How far a cut is searched for. The hardware may pad a record to 2 KB.
const SEARCHES: [u64; 2] = [1 << 10, 16 << 10];

pub(crate) struct SpeTrace {
    pub pieces: Pieces<()>,
    models: Vec<(Cpu, Model)>,
    /// For CPUs that are not listed.
    model: Model,
}

impl SpeTrace {
    pub fn open(
        input: &Input,
        cpus: Vec<SpeCpu>,
        cpuid: Option<String>,
        slices: Vec<Slice>,
        piece_size: usize,
        workers: &impl Workers,
    ) -> Self {
        let named = cpuid.and_then(|text| u64::from_str_radix(text.trim_start_matches("0x"), 16).ok());
        let models: Vec<_> = cpus.into_iter().map(|listed| (listed.cpu, Model::of(listed.midr))).collect();
        let model = match models.first() {
            Some(&(_, first)) if models.iter().all(|&(_, model)| model == first) => first,
            Some(_) => Model::Unknown,
            None => named.map_or(Model::Unknown, Model::of),
        };
        let surveys = workers.map(slices.len(), |index| Self::survey(input, &slices[index], index, piece_size));
        Self { pieces: Pieces::new(slices, surveys, &mut Losses::default()), models, model }
    }

    pub fn events(options: &Itrace) -> Vec<Event> {
        let kinds = [
            (Kind::L1Miss, options.first_level),
            (Kind::L1Access, options.first_level),
            (Kind::LastLevelMiss, options.last_level),
            (Kind::LastLevelAccess, options.last_level),
            (Kind::TlbMiss, options.tlb),
            (Kind::TlbAccess, options.tlb),
            (Kind::SampledBranch, options.branches),
            (Kind::RemoteAccess, options.remote),
            (Kind::Memory, options.memory),
            (Kind::Instructions, options.instructions),
        ];
        let fields = field::TIME
            | field::ADDR
            | field::DATA_SRC
            | field::WEIGHT
            | fields_if(options.has_branch_stacks(), field::BRANCH_STACK);
        let event = |kind| Event { kind, period: options.period(), fields, shows_modifiers: false };
        kinds.into_iter().filter(|&(_, is_wanted)| is_wanted).map(|(kind, _)| event(kind)).collect()
    }

    /// Reads only around the cuts, so that one huge slice holds up nobody. A CPU writes its records in order of time.
    fn survey(input: &Input, slice: &Slice, index: usize, size: usize) -> Survey<()> {
        let mut buffer = Vec::new();
        let Range { start, end } = slice.bytes;
        let mut search = |from: u64, skipped| {
            SEARCHES.iter().find_map(|&length| {
                input.read(slice, from..end.min(from + length), &mut buffer);
                let (offset, record) = record_after(&buffer, skipped)?;
                Some((from + offset as u64, time_of(input, slice, &record)))
            })
        };
        let mut cuts = vec![(start, search(start, 0).map_or(Moment(1), |(_, time)| time))];
        let mut from = start;
        while end - from > size.max(1) as u64 {
            let cut = search(from + size.max(1) as u64, CONFIRMING_RECORDS);
            from = cut.map_or(from + size.max(1) as u64, |(offset, _)| offset);
            cuts.extend(cut);
        }
        let last = SEARCHES.iter().find_map(|&length| {
            input.read(slice, end.saturating_sub(length).max(start)..end, &mut buffer);
            let mut at = 0;
            let mut record = Record::default();
            let mut last = None;
            while at < buffer.len() {
                if parse(&buffer, &mut at, &mut record) == Parsed::Record {
                    last = last.max(Some(time_of(input, slice, &record)));
                }
            }
            last
        });
        cuts.push((end, last.unwrap_or(slice.moment)));
        let piece = |&[(start, first), (end, last)]: &[(u64, Moment); 2]| Piece {
            times: TimeRange::at(first.time()).hull(TimeRange::at(last.time())),
            slice: index,
            source: 0,
            bytes: start..end,
            is_followed: false,
            packets: (),
        };
        Survey { pieces: cuts.array_windows().map(piece).collect(), losses: Losses::default() }
    }

    pub fn read(&self, input: &Input, index: usize, out: &mut impl Receiver) -> Losses {
        let mut losses = Losses::default();
        let read = |piece: &Piece<()>| {
            let mut bytes = Vec::new();
            let is_whole = input.read(self.pieces.slice_of(piece), piece.bytes.clone(), &mut bytes);
            (bytes, is_whole)
        };
        let (bytes, is_whole) = read(&self.pieces.all[index]);
        if !is_whole {
            losses.add(Loss::MissingData);
        }
        let count = |other| Count {
            restarted: false,
            count: if other == index { count_records(&bytes) } else { count_records(&read(&self.pieces.all[other]).0) },
        };
        let period = input.options.period();
        let mut phase = if period > 1 { self.pieces.tally.before(index, count).count % period } else { 0 };
        let synthesizer = Synthesizer::new(input, self, self.pieces.slice_of(&self.pieces.all[index]));
        let mut at = 0;
        let mut record = Record::default();
        let mut in_damage = false;
        while at < bytes.len() {
            let parsed = parse(&bytes, &mut at, &mut record);
            let is_damage = matches!(parsed, Parsed::Corrupt | Parsed::End { is_cut: true });
            if !std::mem::replace(&mut in_damage, is_damage) && is_damage {
                losses.add(Loss::Corrupt);
            }
            phase += u64::from(parsed == Parsed::Record);
            if phase == period {
                phase = 0;
                synthesizer.synthesize(&record, out);
            }
        }
        losses
    }
}

/// The first record that follows `count` sound ones in a row, and where it starts.
fn record_after(bytes: &[u8], count: usize) -> Option<(usize, Record)> {
    let mut at = 0;
    let mut run = 0;
    let mut record = Record::default();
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
    let mut at = 0;
    let mut count = 0;
    let mut record = Record::default();
    while at < bytes.len() {
        count += u64::from(parse(bytes, &mut at, &mut record) == Parsed::Record);
    }
    count
}

#[inline]
fn time_of(input: &Input, slice: &Slice, record: &Record) -> Moment {
    input.clock.and_then(|clock| clock.time(record.ticks)).map_or(slice.moment, Moment::at)
}

struct Synthesizer<'a> {
    input: &'a Input,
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
    fn new(input: &'a Input, spe: &SpeTrace, slice: &'a Slice) -> Self {
        let model = spe.models.iter().find(|(cpu, _)| *cpu == slice.cpu).map_or(spe.model, |&(_, model)| model);
        let bits = |kind| match kind {
            Kind::L1Miss => event::L1_MISS,
            Kind::L1Access => event::L1_ACCESS,
            Kind::LastLevelMiss => event::LAST_LEVEL_MISS,
            Kind::LastLevelAccess => event::LAST_LEVEL_ACCESS,
            Kind::TlbMiss => event::TLB_MISS,
            Kind::TlbAccess => event::TLB_ACCESS,
            Kind::RemoteAccess => event::REMOTE,
            Kind::SampledBranch => IS_BRANCH,
            Kind::Memory => IS_ACCESS,
            _ => ANY,
        };
        let events = SpeTrace::events(&input.options).into_iter().map(|event| (event.kind, bits(event.kind))).collect();
        Self { input, slice, model, events }
    }

    /// A record gives a sample in each event that it matches.
    #[inline]
    fn synthesize(&self, record: &Record, out: &mut impl Receiver) {
        let moment = time_of(self.input, self.slice, record);
        let flags = flags(record);
        let origin = Origin::at(moment, self.slice.cpu, self.task(record, moment));
        let mut stack = [Branch::default(); 2];
        let depth = if self.input.options.has_branch_stacks() { branch_stack(record, flags, &mut stack) } else { 0 };
        let mut sample = Sample {
            period: self.input.options.period(),
            flags,
            branches: &stack[..depth.min(self.input.options.branch_stack)],
            memory: Memory {
                source: source::data_source(record, self.model),
                physical_address: record.physical_address,
                latency: record.latency.into(),
            },
            ..Sample::new(Kind::Instructions, origin, RuntimeAddr(record.pc))
        };
        let class = match record.operation {
            Operation::Other => 0,
            Operation::Load | Operation::Store | Operation::Vector => IS_ACCESS,
            Operation::Branch(_) => IS_BRANCH,
        };
        let bits = record.events & (ANY - 1) | ANY | class;
        for &(kind, _) in self.events.iter().filter(|(_, needed)| bits & needed != 0) {
            let is_flow = matches!(kind, Kind::SampledBranch | Kind::Instructions);
            sample.kind = kind;
            sample.addr = RuntimeAddr(if is_flow { record.target } else { record.address });
            out.sample(&sample);
        }
    }

    #[inline]
    fn task(&self, record: &Record, moment: Moment) -> TaskIds {
        match record.tid {
            Some(tid) => task_with_tid(self.slice.task, Tid::new(tid)),
            None => self.input.running(self.slice, self.slice.cpu, moment),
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
        let is_conditional = flags.has(Flags::CONDITIONAL);
        let is_indirect = kind & 2 != 0;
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
        let in_transaction = flags.has(Flags::IN_TRANSACTION);
        let not_taken = flags.has(Flags::NOT_TAKEN);
        let bits = outcome | u64::from(in_transaction) << 2 | u64::from(record.latency) << 4 | class << 20;
        stack[0] = Branch {
            from: RuntimeAddr(record.pc),
            to: RuntimeAddr(record.target),
            flags: bits | u64::from(not_taken) << 33,
        };
        depth = 1;
    }
    if record.previous_target != 0 {
        stack[depth] = Branch { from: RuntimeAddr(0), to: RuntimeAddr(record.previous_target), flags: 0 };
        depth += 1;
    }
    depth
}
