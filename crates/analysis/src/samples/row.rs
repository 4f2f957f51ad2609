//! A sample as bytes: its cells in the order of the columns.
//!
//! An optional cell starts with a byte that counts its items, and a list with four. A number has eight bytes and a name
//! four. A text has four for its length, and then its own.

use std::io::Write;

use fastreport_format::{Branch, CpuMode, field};
use fastreport_passes::model::{BranchFlags, EventInfo, ModuleId, Sample, TextId, TraceEvent};
use fastreport_passes::pass2::Formatter;
use fastreport_passes::recording::Recording;
use fastreport_passes::resolve::{FrameCache, Locator};
use fastreport_passes::schedule::{ThreadState, Waker};
use fastreport_tracepoint::{Field, ValueType};
use fastreport_units::RuntimeAddr;

use super::column::{Column, Content, ItemType, Shape};
use super::names::{Levels, Names};
use crate::labels::{Traced, trace, valid_text};
use crate::query::Query;
use crate::selection::SampleFilter;
use crate::table::End;

pub(super) struct RowWriter<'a> {
    columns: &'a [Column],
    filter: SampleFilter<'a>,
    names: Names<'a>,
    frames: FrameCache<Levels>,
    events: Vec<TextId>,
    host: TextId,
    recording: TextId,
    /// By [`CpuMode`].
    modes: [TextId; 6],
    states: [TextId; ThreadState::ALL.len()],
    /// Added to a time, it gives the time of day.
    wall_clock: Option<u64>,
    scratch: Vec<u8>,
}

#[inline(always)]
fn name(out: &mut Vec<u8>, name: TextId) {
    out.extend_from_slice(&name.0.to_ne_bytes());
}

#[inline(always)]
fn number(out: &mut Vec<u8>, number: u64) {
    out.extend_from_slice(&number.to_ne_bytes());
}

fn text(out: &mut Vec<u8>, text: &[u8]) {
    let mended = str::from_utf8(text).is_err().then(|| valid_text(text));
    let text = mended.as_ref().map_or(text, String::as_bytes);
    out.extend_from_slice(&(text.len() as u32).to_ne_bytes());
    out.extend_from_slice(text);
}

#[inline(always)]
fn optional<T>(out: &mut Vec<u8>, value: Option<T>, item: impl FnOnce(&mut Vec<u8>, T)) {
    out.push(value.is_some().into());
    if let Some(value) = value {
        item(out, value);
    }
}

fn list<T>(out: &mut Vec<u8>, values: impl Iterator<Item = T>, mut item: impl FnMut(&mut Vec<u8>, T)) {
    let start = out.len();
    out.extend_from_slice(&[0; 4]);
    let count = values.map(|value| item(out, value)).count() as u32;
    out[start..start + 4].copy_from_slice(&count.to_ne_bytes());
}

fn address(branch: &Branch, end: End) -> RuntimeAddr {
    if end == End::From { branch.from } else { branch.to }
}

impl<'a> RowWriter<'a> {
    pub fn new(query: &'a Query, columns: &'a [Column], recording: &'a Recording) -> Self {
        let catalog = &*recording.machine.catalog;
        let add = |text: &str| catalog.add_text(text.as_bytes());
        let reference = recording.container().and_then(|container| container.features.clock_reference());
        Self {
            columns,
            filter: SampleFilter::new(&query.selection, recording),
            names: Names::new(catalog, query.no_inline),
            frames: FrameCache::for_worker(),
            events: EventInfo::distinct_names(&recording.events).iter().map(|name| add(name)).collect(),
            host: add(&recording.host),
            recording: add(&recording.name),
            modes: ["unknown", "kernel", "user", "hypervisor", "guest_kernel", "guest_user"].map(add),
            states: ThreadState::ALL.map(|state| add(state.name())),
            wall_clock: reference.map(|(wall, own)| wall.wrapping_sub(own)),
            scratch: Vec::new(),
        }
    }

    /// From the root to the sampled function.
    #[inline(always)]
    fn stack(&mut self, out: &mut Vec<u8>, sample: &Sample<'_>, locator: &mut Locator<'_>) {
        let start = out.len();
        out.extend_from_slice(&[0; 4]);
        // A chain mostly starts where the sample was taken. A precise event's may start a little further on, and one
        // that was recorded for a single mode starts elsewhere altogether.
        let own = &sample.location;
        let first = sample.stack.frames().next();
        if first != Some(own.frame) {
            let host = self.names.host(own, locator);
            let first = first.map(|first| locator.locate(sample, first));
            if first.is_none_or(|first| first.module != own.module || self.names.host(&first, locator) != host) {
                name(out, host);
            }
        }
        let resolve = |names: &mut Names<'_>, frame| names.levels(&locator.locate(sample, frame), locator);
        self.frames.for_each_frame(sample, 0, &mut self.names, resolve, |names, levels| {
            names.inlined(levels).iter().for_each(|&inlined| name(out, inlined));
            name(out, levels.host);
        });
        let (count, names) = out[start..].as_chunks_mut::<4>().0.split_at_mut(1);
        names.reverse();
        count[0] = (names.len() as u32).to_ne_bytes();
    }

    /// A cell that a saved profile does not have.
    #[inline(never)]
    fn further_cell(&mut self, out: &mut Vec<u8>, column: &Column, sample: &Sample<'_>, locator: &mut Locator<'_>) {
        let at = &sample.location;
        let extras = sample.extras;
        let branches = || extras.branches.iter();
        let value = match &column.content {
            Content::Ip => Some(at.frame.address.0),
            Content::SymbolOffset => at.function.map(|_| at.symbol_offset.into()),
            Content::DsoOffset => {
                (at.module != ModuleId::UNKNOWN && at.frame.mode == CpuMode::User).then_some(at.offset.0)
            }
            Content::TimeOfDay => self.wall_clock.map(|lead| sample.time.0.wrapping_add(lead)),
            Content::Addr => Some(sample.addr.0),
            Content::PhysicalAddress => Some(extras.physical_address),
            Content::DataSource => Some(extras.data_source),
            Content::Weight => Some(extras.weight.total),
            Content::InstructionLatency => Some(extras.weight.instruction_latency.into()),
            Content::RetireLatency => Some(extras.weight.stage_cycles.into()),
            Content::DataPageSize => Some(extras.data_page_size),
            Content::CodePageSize => Some(extras.code_page_size),
            Content::SourceLine => return optional(out, self.names.source_line(at, locator), name),
            Content::Mode => return name(out, self.modes[at.frame.mode as usize]),
            Content::State => return name(out, self.states[sample.scheduling.state as usize]),
            Content::Waker => match sample.scheduling.waker {
                Waker::Task { ids, .. } => Some(i64::from(ids.tid.signed()).cast_unsigned()),
                Waker::Unknown | Waker::Interrupt => None,
            },
            Content::Cgroup => {
                let path = if column.is_in(sample.event) { locator.machine.cgroup(extras.cgroup) } else { None };
                return optional(out, path.map(|path| self.names.text(path)), name);
            }
            Content::BranchFlags => {
                self.scratch.clear();
                // Writing to a vector cannot fail.
                _ = write!(self.scratch, "{}", BranchFlags(sample.flags));
                return optional(out, (sample.flags != 0).then_some(self.scratch.trim_ascii()), text);
            }
            Content::InterruptRegisters => return list(out, extras.interrupt_registers.values.iter(), number),
            Content::UserRegisters => return list(out, extras.user_registers.values.iter(), number),
            Content::BranchAddress(end) => return list(out, branches().map(|branch| address(&branch, *end).0), number),
            Content::BranchMispredicted => {
                return list(out, branches().map(|branch| branch.mispredicted.into()), number);
            }
            Content::BranchCycles => return list(out, branches().map(|branch| branch.cycles.into()), number),
            Content::BranchOffset(end) => {
                let offset = |branch| locator.locate_in_either_mode(sample, address(&branch, *end)).offset.0;
                return list(out, branches().map(offset), number);
            }
            Content::BranchSymbol(end) => {
                let symbol =
                    |branch| self.names.host(&locator.locate_in_either_mode(sample, address(&branch, *end)), locator);
                return list(out, branches().map(symbol), name);
            }
            Content::TraceText => {
                self.scratch.clear();
                trace(&mut self.scratch, sample, locator, Traced::Text);
                return optional(out, sample.event.tracepoint.as_ref().map(|_| self.scratch.trim_ascii_end()), text);
            }
            Content::TraceField(fields) => {
                return self.trace_field(out, column, fields[sample.event.index].as_ref(), extras.raw);
            }
            _ => None,
        };
        optional(out, if column.is_in(sample.event) { value } else { None }, number);
    }

    fn trace_field(&mut self, out: &mut Vec<u8>, column: &Column, field: Option<&Field>, raw: &[u8]) {
        let signed = |out: &mut Vec<u8>, value: i64| number(out, value.cast_unsigned());
        match (column.item_type, column.shape) {
            (ItemType::Text, _) => optional(out, field, |out, field| {
                if field.value_type() == ValueType::Text {
                    return text(out, field.text(raw));
                }
                self.scratch.clear();
                field.print(raw, &mut self.scratch);
                text(out, &self.scratch);
            }),
            (_, Shape::List) => list(out, field.into_iter().flat_map(|field| field.integers(raw)), signed),
            _ => optional(out, field.and_then(|field| field.integer(raw)), signed),
        }
    }
}

impl Formatter for RowWriter<'_> {
    fn sample(&mut self, sample: &Sample<'_>, locator: &mut Locator<'_>, out: &mut Vec<u8>) {
        // A decoder's error is no sample. The trust summary counts it.
        if sample.event.synthesized == Some(TraceEvent::Error) || !self.filter.shows(sample, locator) {
            return;
        }
        // A recorded -1 is kept; a field that was not recorded is null.
        let id = |id: i32| (id != -1 || sample.event.attr.samples(field::TID)).then_some(i64::from(id).cast_unsigned());
        for column in self.columns {
            match column.content {
                Content::Event => name(out, self.events[sample.event.index]),
                Content::Host => name(out, self.host),
                Content::Recording => name(out, self.recording),
                Content::Comm => name(out, self.names.text(sample.comm)),
                Content::ProcessName => name(out, self.names.task(sample, locator).process),
                Content::ThreadName => name(out, self.names.task(sample, locator).thread),
                Content::Pid => optional(out, id(sample.ids.pid.signed()), number),
                Content::Tid => optional(out, id(sample.ids.tid.signed()), number),
                Content::Cpu => optional(out, sample.cpu.known().map(u64::from), number),
                Content::Time => optional(out, sample.time.is_known().then_some(sample.time.0), number),
                Content::Samples => number(out, sample.count),
                Content::Period => number(out, sample.period),
                Content::Dso => name(out, self.names.text(sample.location.module_name)),
                Content::Symbol => name(out, self.names.host(&sample.location, locator)),
                Content::Stack => self.stack(out, sample, locator),
                _ => self.further_cell(out, column, sample, locator),
            }
        }
    }
}
