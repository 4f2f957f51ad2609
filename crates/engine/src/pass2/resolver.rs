//! From a raw sample to a resolved one: its task, its place and its stack.

use fastreport_format::{CpuMode, Plain, field};
use fastreport_hwtrace::Flags as BranchFlags;
use fastreport_image::{Span, Task, View};
use fastreport_unwind::{Arch, Code, End, Unwinder, UserState};

use super::focus::Chooser;
use super::frame_pointers::Inspector;
use super::tally::Tally;
use super::{Query, RawSample, Sink, Streak, exit_place};
use crate::catalog::TextId;
use crate::events::EventInfo;
use crate::locator::{Locator, Situation};
use crate::recording::Recording;
use crate::sample::{Bucket, Frame, Place, Rule, Sample};
use crate::stack::Stack;

/// perf's number for the AArch64 link register.
const LINK_REGISTER: u32 = 30;

pub(super) struct Resolver<'a> {
    events: &'a [EventInfo],
    pub query: &'a Query,
    pub locator: Locator<'a>,
    pub tally: Tally,
    chooser: Option<Box<Chooser>>,
    reads_stacks: bool,
    stack: Stack,
    /// Those of the streak at hand.
    places: Vec<Place>,
    unwinder: Option<Box<Unwinder>>,
    inspector: Inspector,
}

impl Situation {
    #[inline(always)]
    fn user_view(&self, mode: CpuMode) -> View {
        if mode == CpuMode::Kernel { self.user } else { self.user.in_user_mode() }
    }

    #[inline(always)]
    fn sample<'a>(&self, event: &'a EventInfo, raw: &'a RawSample<'a>, place: Place, stack: &'a Stack) -> Sample<'a> {
        let &RawSample { time, moment, cpu, pid, tid, count, period, addr, extras, flags, record, origin, .. } = raw;
        let (&Self { task, comm, kernel, .. }, user) = (self, self.user_view(raw.mode));
        Sample {
            event,
            time,
            moment,
            cpu,
            pid,
            tid,
            task,
            comm,
            origin,
            count,
            period,
            place,
            addr,
            stack,
            extras,
            flags,
            record,
            raw,
            user,
            kernel,
        }
    }
}

impl<'a> Resolver<'a> {
    pub fn new(recording: &'a Recording, query: &'a Query) -> Self {
        let locator = Locator::new(&recording.machine);
        Self {
            events: &recording.events,
            query,
            locator,
            tally: Tally::default(),
            chooser: (!query.focus.is_empty()).then(|| Chooser::new(&query.focus, &recording.events).into()),
            reads_stacks: query.stacks || query.focus.needs_stacks(),
            stack: Stack::default(),
            places: Vec::new(),
            unwinder: None,
            inspector: Inspector::new(recording),
        }
    }

    /// Resolves `first` and the samples like it, if they are at least two. `alike` starts with `first`, and `room` is
    /// scratch space. Returns the length of their records and the last one's time, or `None` if it took none.
    #[inline(always)]
    pub fn resolve_streak<'b>(
        &mut self,
        first: &RawSample<'_>,
        alike: impl Iterator<Item = Plain<'b>>,
        room: &mut [Plain<'b>],
        sink: &mut impl Sink,
    ) -> Option<(usize, u64)> {
        if first.tid == u32::MAX || self.chooser.is_some() || !self.query.wants_cpu(first.cpu) {
            return None;
        }
        let situation = *self.locator.situation(first.pid, first.tid, first.moment);
        let valid = situation.valid.intersection(self.query.wanted_around(first.time));
        let (mut count, mut length) = (0, 0);
        for (slot, sample) in room.iter_mut().zip(alike.take_while(|sample| valid.contains(sample.time))) {
            (*slot, count, length) = (sample, count + 1, length + sample.size());
        }
        let samples @ [_, .., last] = &room[..count] else { return None };
        self.hand_over(first, &situation, samples, sink);
        Some((length, last.time))
    }

    #[inline(never)]
    fn hand_over(&mut self, first: &RawSample<'_>, situation: &Situation, samples: &[Plain<'_>], sink: &mut impl Sink) {
        let (event, views) = (&self.events[first.event], [situation.user.in_user_mode(), situation.kernel]);
        let leaf = |sample: &Plain<'_>| {
            let mode = CpuMode::from_misc(sample.misc);
            (views[usize::from(mode == CpuMode::Kernel)], Frame::exact(sample.ip, mode))
        };
        self.locator.places_in(samples.iter().map(leaf), &mut self.places);
        self.tally.count_each(&self.places);
        let max_stack = if self.reads_stacks { self.query.max_stack } else { 0 };
        for sample in samples.iter().filter(|_| max_stack > 0) {
            if self.inspector.picks(sample.time, sample.ip) {
                self.stack.clear();
                self.stack.push_chain(sample.callchain(), max_stack);
                self.inspect_walk(event, first, situation.user_view(CpuMode::from_misc(sample.misc)));
            }
        }
        let no_stack = Stack::default();
        let first = &situation.sample(event, first, self.places[0], &no_stack);
        let (places, stack) = (&self.places[..], (max_stack > 0).then_some(&mut self.stack));
        sink.streak(&mut Streak { first, places, samples, user: situation.user, stack, max_stack }, &mut self.locator);
    }

    #[inline(never)]
    pub fn resolve(&mut self, raw: &RawSample<'_>, sink: &mut impl Sink) {
        if !self.query.wants(raw.time, raw.cpu) {
            return;
        }
        let event = &self.events[raw.event];
        let reaped = if raw.tid == u32::MAX { self.reaped_task(event, raw) } else { None };
        let (pid, tid, comm) = reaped.unwrap_or((raw.pid, raw.tid, raw.comm));
        let situation = *self.locator.situation(pid, tid, raw.moment);
        let user = situation.user_view(raw.mode);

        let view = if raw.mode == CpuMode::Kernel { situation.kernel } else { user };
        let mut place = self.locator.place_in(view, Frame::exact(raw.ip, raw.mode));
        if reaped.is_some() && place.bucket == Bucket::Exact {
            place.bucket = Bucket::Recovered(Rule::ReapedTask);
        }
        // The branch that begins a trace comes from nowhere, so no name is missing. A recorded one has no flags.
        let is_edge = raw.flags & BranchFlags::TRACE_BEGIN.0 != 0
            || (raw.ip == 0 && event.attr.samples(field::ADDR) && event.attr.is_each_branch());
        self.tally.count(&if is_edge { Place { bucket: Bucket::Exact, ..place } } else { place }, raw.count);
        if self.reads_stacks {
            self.stack.clear();
            self.stack.push_chain(raw.callchain[0], self.query.max_stack);
            if !raw.callchain[1].is_empty() || event.attr.samples(field::BRANCH_STACK | field::REGS_USER) {
                self.complete_stack(event, raw, user);
            }
            if self.inspector.picks(raw.moment, raw.ip) {
                self.inspect_walk(event, raw, user);
            }
        }
        let comm = comm.unwrap_or(situation.comm);
        let sample = Sample { pid, tid, comm, ..situation.sample(event, raw, place, &self.stack) };
        if self.chooser.as_mut().is_none_or(|chooser| chooser.keeps(&sample, &mut self.locator)) {
            sink.sample(&sample, &mut self.locator);
        }
    }

    /// The pid, tid and name of a task that the kernel had already taken the ids from.
    #[cold]
    fn reaped_task(&self, event: &EventInfo, raw: &RawSample<'_>) -> Option<(u32, u32, Option<TextId>)> {
        let tasks = &self.locator.machine.image.tasks;
        let place = exit_place(raw.cpu, raw.buffer).filter(|_| event.attr.samples(field::TID));
        let exited = place.and_then(|place| tasks.reaped(place, raw.pid, raw.moment));
        let switch = event.tracepoint.as_ref().filter(|format| format.name() == "sched_switch");
        let Some((format, tid)) =
            switch.and_then(|format| Some((format, format.field("prev_pid")?.integer(raw.extras.raw)? as u32)))
        else {
            return exited.map(|task| (task.pid, task.tid, None));
        };
        let name = format.field("prev_comm").map(|field| {
            let mut name = Vec::new();
            field.print(raw.extras.raw, &mut name);
            self.locator.catalog().add_text(&name)
        });
        // `prev_pid` is the id in the machine's first pid namespace, which the recorder may not have been in.
        let switched = tasks.at(raw.pid, tid, raw.moment, &mut { Span::ALL }).task.map(|task| tasks.get(task));
        let fits = |task: &&Task| name.is_none() || task.last_name().map(|own| TextId(own.0)) == name;
        Some(
            switched
                .into_iter()
                .chain(exited)
                .find(fits)
                .map_or((raw.pid, tid, name), |task| (task.pid, task.tid, name)),
        )
    }

    #[cold]
    fn inspect_walk(&mut self, event: &EventInfo, raw: &RawSample<'_>, user: View) {
        if raw.record.is_some() && !event.attr.copies_stacks() && !event.attr.branches_are_calls() {
            let is_whole = self.stack.len() < self.query.max_stack;
            if let Some(object) = self.inspector.culprit(&self.stack, is_whole, user, &mut self.locator) {
                self.tally.walk_astray(object, self.inspector.stride);
            }
        }
    }

    /// Adds the user frames that the call chain does not hold.
    #[inline(never)]
    fn complete_stack(&mut self, event: &EventInfo, raw: &RawSample<'_>, user: View) {
        let (attr, extras, limit) = (&event.attr, raw.extras, self.query.max_stack);
        self.stack.push_chain(raw.callchain[1], limit);
        if attr.branches_are_calls() {
            return self.stack.replace_user_part(extras.branches, Frame::exact(raw.ip, raw.mode), limit);
        }
        let registers = extras.user_registers;
        let Some(arch) = Arch::of(&self.locator.machine.arch, registers.abi).filter(|_| registers.abi != 0) else {
            return;
        };
        let (locator, stack) = (&mut self.locator, &mut self.stack);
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
                stack.push(Frame { address: frame.address, mode: CpuMode::User, is_return: frame.is_return });
            };
            let end = unwinder.unwind(&state, limit, |address| locator.code(user, address), emit).end;
            if end != End::Root {
                self.tally.cut_stack(end);
            }
        } else if let (Arch::Aarch64, Some((leaf, caller))) = (arch, stack.user_leaf()) {
            // A function that has not saved its link register is missing its caller from a frame-pointer chain.
            let link = registers.get(attr.sample_regs_user, LINK_REGISTER).filter(|&link| Some(link) != caller);
            if let (Some(link), Code::Object { table, offset }) = (link, locator.code(user, leaf))
                && unwinder.leaf_caller_is_in_link_register(table, offset)
            {
                stack.insert_user_caller(link);
            }
        }
    }
}
