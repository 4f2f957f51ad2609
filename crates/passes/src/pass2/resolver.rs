//! From a raw sample to a resolved one: its task, its location and its stack.

use fastreport_format::{CpuMode, PlainSample, Words, field};
use fastreport_image::{CpuKey, MapsSnapshot, Task};
use fastreport_profile::CutReason;
use fastreport_units::{Moment, RuntimeAddr, Span, TaskIds, Tid, Timestamp};
use fastreport_unwind::{Arch, Code, End, Unwinder, UserState};

use super::batch::SampleBatch;
use super::frame_pointers::Inspector;
use super::memo::Log;
use super::pass::Pass;
use super::repeats::Repeats;
use super::sink::Sink;
use super::tally::Tally;
use crate::model::{Attribution, BranchFlags, EventInfo, Frame, Location, RawSample, Rule, Sample, Stack, TextId};
use crate::recording::Recording;
use crate::resolve::{Locator, TaskContext};
use crate::schedule::Scheduling;

/// perf's number for the AArch64 link register.
const LINK_REGISTER: u32 = 30;

/// The kernel shortens a stack copy to fit it into a record, but not below this.
const NEARLY_LARGEST_COPY: usize = 60_000;

pub(super) struct Resolver<'a> {
    events: &'a [EventInfo],
    pub pass: &'a Pass,
    pub locator: Locator<'a>,
    pub tally: Tally,
    /// What the switches say of the samples that are resolved next.
    pub scheduling: Scheduling,

    stack: Stack,
    /// Those of the batch at hand.
    locations: Vec<Location>,
    unwinder: Option<Box<Unwinder>>,
    inspector: Inspector,
    /// By event, whether its samples go through `repeats`.
    may_repeat: Vec<bool>,
    repeats: Repeats,
    /// It is given up at the first sample that it cannot hold.
    pub log: Option<Log>,
}

/// The records that went into a batch.
pub(super) struct Taken {
    pub bytes: usize,
    pub last_time: Timestamp,
}

/// A task that the kernel had already taken the ids from.
struct Reaped {
    ids: TaskIds,
    /// Its name, if the sample itself gives one.
    comm: Option<TextId>,
}

#[inline(always)]
fn resolved<'a>(
    context: &TaskContext,
    event: &'a EventInfo,
    raw: &'a RawSample<'a>,
    location: Location,
    stack: &'a Stack,
) -> Sample<'a> {
    Sample {
        event,
        time: raw.time,
        moment: raw.moment,
        cpu: raw.cpu,
        ids: raw.ids,
        task: context.task,
        leader: context.leader,
        comm: context.comm,
        provenance: raw.provenance,
        count: raw.count,
        period: raw.period,
        location,
        addr: raw.addr,
        stack,
        extras: raw.extras,
        flags: raw.flags,
        record: raw.record,
        raw,
        scheduling: &Scheduling::RUNNING,
        spaces: context.spaces.seen_from(raw.mode),
    }
}

impl<'a> Resolver<'a> {
    pub fn new(recording: &'a Recording, pass: &'a Pass) -> Self {
        let locator = Locator::new(&recording.machine);
        let may_repeat = |event: &EventInfo| {
            let has_more_frames = pass.stacks && event.attr.samples(field::BRANCH_STACK | field::REGS_USER);
            pass.sums_repeats && recording.machine.is_live() && !has_more_frames
        };
        Self {
            events: &recording.events,
            pass,
            locator,
            tally: Tally::default(),
            scheduling: Scheduling::RUNNING,

            stack: Stack::default(),
            locations: Vec::new(),
            unwinder: None,
            inspector: Inspector::new(recording),
            may_repeat: recording.events.iter().map(may_repeat).collect(),
            repeats: Repeats::default(),
            log: None,
        }
    }

    /// Resolves `first` and the samples like it, if they are at least two. `alike` starts with `first`, and `room` is
    /// scratch space. Returns `None` if it took none.
    #[inline(always)]
    pub fn resolve_batch<'b>(
        &mut self,
        first: &RawSample<'_>,
        alike: impl Iterator<Item = PlainSample<'b>>,
        room: &mut [PlainSample<'b>],
        sink: &mut impl Sink,
    ) -> Option<Taken> {
        if first.ids.tid.is_none() || !self.pass.wants_cpu(first.cpu) {
            return None;
        }
        let context = *self.locator.task_context(first.ids, first.moment);
        let valid = context.valid.intersection(self.pass.wanted_around(first.time));
        let mut count = 0;
        let mut length = 0;
        for (slot, sample) in room.iter_mut().zip(alike.take_while(|sample| valid.contains(Moment::at(sample.time)))) {
            *slot = sample;
            count += 1;
            length += sample.size();
        }
        let samples @ [_, .., last] = &room[..count] else { return None };
        self.hand_over(first, &context, samples, sink);
        Some(Taken { bytes: length, last_time: last.time })
    }

    #[inline(never)]
    fn hand_over(
        &mut self,
        first: &RawSample<'_>,
        context: &TaskContext,
        samples: &[PlainSample<'_>],
        sink: &mut impl Sink,
    ) {
        self.log = None;
        let event = &self.events[first.event];
        let spaces = [context.spaces.user.in_user_mode(), context.spaces.kernel];
        let leaf = |sample: &PlainSample<'_>| {
            let mode = CpuMode::from_misc(sample.misc);
            (spaces[usize::from(mode == CpuMode::Kernel)], Frame::exact(sample.ip, mode))
        };
        self.locator.locate_all(samples, leaf, &mut self.locations);
        self.tally.count_each(&self.locations);
        let machine = self.locator.machine;
        let max_stack = if self.pass.stacks { self.pass.max_stack } else { 0 };
        for sample in if max_stack > 0 { samples } else { &[] } {
            if self.inspector.picks(Moment::at(sample.time), sample.ip) {
                self.stack.clear();
                self.stack.push_chain(sample.callchain(), max_stack, || machine.interrupt_entries());
                self.inspect_walk(event, first, context.spaces.seen_from(CpuMode::from_misc(sample.misc)).user);
            }
        }
        let no_stack = Stack::default();
        let first = &resolved(context, event, first, self.locations[0], &no_stack);
        let locations = &self.locations[..];
        let stack = (max_stack > 0).then_some((&mut self.stack, machine));
        sink.batch(
            &mut SampleBatch { first, locations, samples, spaces: context.spaces, stack, max_stack },
            &mut self.locator,
        );
    }

    /// Gives a sample to the sink, at the latest in [`Self::release_repeats`].
    #[inline(always)]
    pub fn resolve(&mut self, raw: &RawSample<'_>, sink: &mut impl Sink) {
        if !self.pass.wants(raw.time, raw.cpu) {
            return;
        }
        if !self.may_repeat[raw.event] || !self.hold(raw) {
            self.resolve_now(raw, sink);
        } else if self.repeats.is_full() {
            self.release_repeats(sink);
        }
    }

    /// Adds a sample to the repeats, unless it has to be resolved by itself.
    #[inline(never)]
    fn hold(&mut self, raw: &RawSample<'_>) -> bool {
        let is_inspected = || raw.record.is_some() && self.inspector.picks(raw.moment, raw.ip);
        let needs_own_stack = self.pass.stacks && (!raw.callchain[1].is_empty() || is_inspected());
        if self.repeats.pauses() || raw.ids.tid.is_none() || needs_own_stack {
            return false;
        }
        let valid = self.locator.task_context(raw.ids, raw.moment).valid;
        let chain = if self.pass.stacks { raw.callchain[0] } else { Words::default() };
        valid.contains(raw.moment) && self.repeats.add(raw, chain, &self.scheduling, valid.start)
    }

    #[inline(never)]
    pub fn release_repeats(&mut self, sink: &mut impl Sink) {
        let mut repeats = std::mem::take(&mut self.repeats);
        let current = self.scheduling;
        repeats.drain(|raw, scheduling| {
            self.scheduling = scheduling;
            self.resolve_now(raw, sink);
        });
        self.scheduling = current;
        self.repeats = repeats;
    }

    #[inline(never)]
    pub fn resolve_now(&mut self, raw: &RawSample<'_>, sink: &mut impl Sink) {
        let event = &self.events[raw.event];
        let reaped = if raw.ids.tid.is_none() { self.reaped_task(event, raw) } else { None };
        let ids = reaped.as_ref().map_or(raw.ids, |task| task.ids);
        let comm = reaped.as_ref().map_or(raw.comm, |task| task.comm);
        if let Some(log) = &mut self.log
            && !(self.may_repeat[raw.event] && log.add(&RawSample { ids, comm, ..*raw }, self.scheduling))
        {
            self.log = None;
        }
        let context = *self.locator.task_context(ids, raw.moment);
        let user = context.spaces.seen_from(raw.mode).user;

        let maps = if raw.mode == CpuMode::Kernel { context.spaces.kernel } else { user };
        let mut location = self.locator.locate_in(maps, Frame::exact(raw.ip, raw.mode));
        if reaped.is_some() && location.attribution == Attribution::Exact {
            location.attribution = Attribution::Recovered(Rule::ReapedTask);
        }
        // The branch that begins a trace comes from nowhere, so no name is missing. A recorded one has no flags.
        // Nor has a wait an address, unless a sample was taken as it began.
        let is_edge = raw.flags & BranchFlags::TRACE_BEGIN.0 != 0
            || !self.scheduling.is_located
            || (raw.ip == RuntimeAddr(0) && event.synthesized.is_some_and(|kind| kind.has_payload()))
            || (raw.ip == RuntimeAddr(0) && event.attr.samples(field::ADDR) && event.attr.is_each_branch());
        self.tally.count(
            &if is_edge { Location { attribution: Attribution::Exact, ..location } } else { location },
            raw.count,
        );
        if self.pass.stacks {
            self.stack.clear();
            self.stack.push_chain(raw.callchain[0], self.pass.max_stack, || self.locator.machine.interrupt_entries());
            if !raw.callchain[1].is_empty() || event.attr.samples(field::BRANCH_STACK | field::REGS_USER) {
                self.complete_stack(event, raw, user);
            }
            if self.inspector.picks(raw.moment, raw.ip) {
                self.inspect_walk(event, raw, user);
            }
        }
        let comm = comm.unwrap_or(context.comm);
        let sample =
            Sample { ids, comm, scheduling: &self.scheduling, ..resolved(&context, event, raw, location, &self.stack) };
        sink.sample(&sample, &mut self.locator);
    }

    #[cold]
    fn reaped_task(&self, event: &EventInfo, raw: &RawSample<'_>) -> Option<Reaped> {
        let tasks = &self.locator.machine.image.tasks;
        let cpu = if event.attr.samples(field::TID) { CpuKey::of(raw.cpu, raw.buffer) } else { None };
        let exited = cpu.and_then(|cpu| tasks.reaped(cpu, raw.ids.pid, raw.moment));
        let switch = event.tracepoint.as_ref().filter(|format| format.name() == "sched_switch");
        let previous = switch.and_then(|format| format.field("prev_pid")?.integer(raw.extras.raw));
        let Some((format, tid)) = switch.zip(previous) else {
            return exited.map(|task| Reaped { ids: task.ids, comm: None });
        };
        let comm = format.field("prev_comm").map(|field| {
            let mut name = Vec::new();
            field.print(raw.extras.raw, &mut name);
            self.locator.catalog().add_text(&name)
        });
        // `prev_pid` is the id in the machine's first pid namespace, which the recorder may not have been in.
        let named = TaskIds { pid: raw.ids.pid, tid: Tid::new(tid as u32) };
        let switched = tasks.at(named, raw.moment, &mut { Span::ALL }).task.map(|task| tasks.get(task));
        let fits = |task: &&Task| comm.is_none() || task.last_name().map(|own| TextId(own.0)) == comm;
        let ids = switched.into_iter().chain(exited).find(fits).map_or(named, |task| task.ids);
        Some(Reaped { ids, comm })
    }

    #[cold]
    fn inspect_walk(&mut self, event: &EventInfo, raw: &RawSample<'_>, user: MapsSnapshot) {
        if raw.record.is_some() && !event.attr.copies_stacks() && !event.attr.branches_are_calls() {
            let is_whole = self.stack.len() < self.pass.max_stack;
            if let Some(object) = self.inspector.culprit(&self.stack, is_whole, user, &mut self.locator) {
                self.tally.walk_astray(object, self.inspector.stride);
            }
        }
    }

    /// Adds the user frames that the call chain does not hold.
    #[inline(never)]
    fn complete_stack(&mut self, event: &EventInfo, raw: &RawSample<'_>, user: MapsSnapshot) {
        let attr = &event.attr;
        let extras = raw.extras;
        let limit = self.pass.max_stack;
        self.stack.push_chain(raw.callchain[1], limit, || self.locator.machine.interrupt_entries());
        if attr.branches_are_calls() {
            return self.stack.replace_user_part(extras.branches, Frame::exact(raw.ip, raw.mode), limit);
        }
        let registers = extras.user_registers;
        if registers.abi == 0 {
            return;
        }
        let Some(arch) = Arch::of(&self.locator.machine.arch, registers.abi) else {
            if !extras.stack.is_empty() {
                self.tally.cut_stack(CutReason::UnknownArchitecture);
            }
            return;
        };
        let locator = &mut self.locator;
        let stack = &mut self.stack;
        let unwinder = self.unwinder.get_or_insert_default();
        if attr.copies_stacks() {
            // A kernel thread, or a task whose memory is gone, has no stack to copy.
            if extras.stack.is_empty() {
                return;
            }
            stack.drop_user_part();
            stack.unwound_from = Some(stack.len());
            let state = UserState {
                arch,
                mask: attr.sample_regs_user,
                registers: registers.values.bytes(),
                stack: extras.stack,
            };
            let emit = |frame: fastreport_unwind::Frame| {
                stack.push(Frame { address: frame.address, mode: CpuMode::User, kind: frame.kind });
            };
            let end = unwinder.unwind(&state, limit, |address| locator.code(arch, user, address), emit).end;
            if let Some(reason) = cut_reason(end, extras.stack.len(), attr.sample_stack_user as usize) {
                self.tally.cut_stack(reason);
            }
        } else if let (Arch::Aarch64, Some((leaf, caller))) = (arch, stack.user_leaf()) {
            // A function that has not saved its link register is missing its caller from a frame-pointer chain.
            let link = registers
                .get(attr.sample_regs_user, LINK_REGISTER)
                .map(RuntimeAddr)
                .filter(|&link| Some(link) != caller);
            if let (Some(link), Code::Object { table, offset }) = (link, locator.code(arch, user, leaf))
                && unwinder.leaf_caller_is_in_link_register(table, offset)
            {
                stack.insert_user_caller(link);
            }
        }
    }
}

/// `copied` is the size of the stack copy, and `wanted` the size that was asked for. `None` if the stack is whole.
fn cut_reason(end: End, copied: usize, wanted: usize) -> Option<CutReason> {
    Some(match end {
        End::Root => return None,
        End::CopyRanOut if copied >= NEARLY_LARGEST_COPY => CutReason::BeyondAnyCopy,
        End::CopyRanOut if copied < wanted => CutReason::CopyIncomplete,
        End::CopyRanOut => CutReason::CopyTooSmall,
        End::BeyondAnyCopy => CutReason::BeyondAnyCopy,
        End::OtherStack => CutReason::OtherStack,
        End::NoUnwindData => CutReason::NoUnwindData,
        End::Unmapped => CutReason::Unmapped,
        End::NotCode => CutReason::NotCode,
        End::TooDeep => CutReason::TooDeep,
        End::BadRule => CutReason::BadUnwindData,
        End::MissingRegister => CutReason::MissingRegister,
    })
}
