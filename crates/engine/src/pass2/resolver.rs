//! From a raw sample to a resolved one: its task, its place and its stack.

use fastreport_format::{CpuMode, field};
use fastreport_hwtrace::Flags as BranchFlags;
use fastreport_image::{Span, Task, View};
use fastreport_unwind::{Arch, Code, End, Unwinder, UserState};

use super::focus::Chooser;
use super::frame_pointers::Inspector;
use super::tally::Tally;
use super::{Query, RawSample, Sink, exit_place};
use crate::catalog::TextId;
use crate::events::EventInfo;
use crate::locator::Locator;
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
    unwinder: Option<Box<Unwinder>>,
    inspector: Inspector,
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
            unwinder: None,
            inspector: Inspector::new(recording),
        }
    }

    /// [`Self::resolve`], for callers off the main loop, which need no copy of it inlined.
    #[inline(never)]
    pub fn resolve_slowly(&mut self, raw: &RawSample<'_>, sink: &mut impl Sink) {
        self.resolve(raw, sink);
    }

    #[inline(always)]
    pub fn resolve(&mut self, raw: &RawSample<'_>, sink: &mut impl Sink) {
        if !self.query.wants(raw.time, raw.cpu) {
            return;
        }
        let event = &self.events[raw.event];
        let reaped = if raw.tid == u32::MAX { self.reaped_task(event, raw) } else { None };
        let (pid, tid, comm) = reaped.unwrap_or((raw.pid, raw.tid, raw.comm));
        let situation = self.locator.situation(pid, tid, raw.moment);
        let (task, comm, kernel) = (situation.task, comm.unwrap_or(situation.comm), situation.kernel);
        let user = if raw.mode == CpuMode::Kernel { situation.user } else { situation.user.in_user_mode() };

        let view = if raw.mode == CpuMode::Kernel { kernel } else { user };
        let mut place = self.locator.place_in(view, Frame::exact(raw.ip, raw.mode));
        if reaped.is_some() && place.bucket == Bucket::Exact {
            place.bucket = Bucket::Recovered(Rule::ReapedTask);
        }
        // The branch that begins a trace comes from nowhere, so no name is missing.
        let is_edge = raw.flags & BranchFlags::TRACE_BEGIN.0 != 0;
        self.tally.count(&if is_edge { Place { bucket: Bucket::Exact, ..place } } else { place }, raw.count);
        if self.reads_stacks {
            self.stack.clear();
            self.stack.push_chain(raw.callchain[0], self.query.max_stack);
            if !raw.callchain[1].is_empty() || event.attr.samples(field::BRANCH_STACK | field::REGS_USER) {
                self.complete_stack(event, raw, user);
            }
            if self.inspector.picks(raw) {
                self.inspect_walk(event, raw, user);
            }
        }
        let &RawSample { time, moment, cpu, count, period, addr, extras, flags, record, origin, .. } = raw;
        let stack = &self.stack;
        let sample = Sample {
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
        };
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
