//! From steps to samples.
//!
//! A branch is known only once the run after it is, so its sample comes just before that run's instructions.

use super::history::{BranchStack, CallStacks};
use super::step::{Isa, Run, Step};
use crate::code::{Code, Fetcher};
use crate::loss::{Loss, Losses};
use crate::options::Itrace;
use crate::sample::{Flags, Kind, Memory, Sample, Thread, mode_of};

/// The speed assumed between timestamps, as in perf. No processor is faster, so no time is estimated too late.
const INSTRUCTIONS_PER_NS: u64 = 10;
const EXCEPTION_CALL: u32 = 2;

/// The last run, whose way out is not yet known.
#[derive(Clone, Copy)]
struct Pending {
    run: Run,
    time: u64,
    thread: Thread,
    /// Where it went, if that code could not be read.
    target: Option<u64>,
}

pub(super) struct Synthesizer<'a> {
    options: &'a Itrace,
    code: Fetcher<'a>,
    cpu: u32,
    thread: Thread,
    /// The times that the trace gives, and the instructions since the first of them.
    from: u64,
    until: u64,
    executed: u64,
    /// `None` at the start and after a gap.
    pending: Option<Pending>,
    period: u64,
    /// The instructions since the last that was sampled.
    phase: u64,
    /// The kinds of branch that are wanted.
    wanted: Flags,
    is_own: bool,
    is_unreadable: bool,
    branches: BranchStack,
    calls: CallStacks,
    pub losses: Losses,
}

impl<'a> Synthesizer<'a> {
    pub fn new(options: &'a Itrace, code: &'a dyn Code, cpu: u32, phase: u64) -> Self {
        let edges = Flags::TRACE_BEGIN | Flags::TRACE_END;
        Self {
            options,
            code: Fetcher::new(code),
            cpu,
            thread: Thread { pid: u32::MAX, tid: u32::MAX },
            from: 0,
            until: 0,
            executed: 0,
            pending: None,
            period: options.period(),
            phase,
            wanted: match (options.calls, options.returns) {
                _ if !options.branches => Flags::NONE,
                (false, false) => Flags::BRANCH,
                (true, false) => edges | Flags::CALL,
                (false, true) => edges | Flags::RETURN,
                (true, true) => edges | Flags::CALL | Flags::RETURN,
            },
            is_own: false,
            is_unreadable: false,
            branches: BranchStack::new(options.branch_stack),
            calls: CallStacks::default(),
            losses: Losses::default(),
        }
    }

    #[inline]
    pub fn step(&mut self, step: &Step, take: &mut impl FnMut(&Sample<'_>)) {
        match *step {
            Step::Run(ref run) => self.run(run, take),
            Step::Gap => self.gap(take),
            Step::Corrupt => {
                self.lose(Loss::Corrupt);
                self.gap(take);
            }
            Step::Unreadable(address) => {
                if !std::mem::replace(&mut self.is_unreadable, true) {
                    self.lose(Loss::MissingCode);
                    self.pending.iter_mut().for_each(|pending| pending.target = Some(address));
                }
            }
            Step::Exception(number) => self.divert(|this, pending| {
                let kind = match number {
                    EXCEPTION_CALL if this.follows_syscall(pending, pending.run.end()) => Flags::SYSCALL,
                    // Reset, debug halt, system error, breakpoint, watchpoint, IRQ and FIQ.
                    0 | 1 | 4 | 6 | 7 | 14 | 15 => Flags::ASYNCHRONOUS | Flags::INTERRUPT,
                    _ => Flags::INTERRUPT,
                };
                Flags::BRANCH | Flags::CALL | kind
            }),
            Step::ExceptionReturn => self.divert(|_, _| Flags::BRANCH | Flags::RETURN | Flags::INTERRUPT),
            Step::Thread(thread) => {
                self.calls.switch(self.thread.tid, thread.tid);
                self.thread = thread;
            }
            Step::Time { from, until } => {
                // The estimate runs on while the trace has nothing newer to say.
                if from != self.from {
                    self.executed = 0;
                }
                (self.from, self.until) = (from, until);
            }
            Step::Handover => self.is_own = true,
        }
    }

    /// The trace stops here. Only a later resumption shows that the last run ended it, which is perf's rule too.
    pub fn finish(&mut self, is_followed: bool, take: &mut impl FnMut(&Sample<'_>)) {
        if !is_followed {
            self.wanted = Flags::NONE;
        }
        self.gap(take);
    }

    fn lose(&mut self, loss: Loss) {
        if self.is_own {
            self.losses.add(loss);
        }
    }

    /// An exception, or the return from one, leads out of the last run.
    fn divert(&mut self, flags: impl FnOnce(&mut Self, &Pending) -> Flags) {
        // In unreadable code it is not the last run that it leads out of.
        if let Some(mut pending) = self.pending.filter(|pending| pending.target.is_none() || !pending.run.is_taken) {
            (pending.run.flags, pending.run.is_taken) = (flags(self, &pending), true);
            self.pending = Some(pending);
        }
    }

    /// Deals with the taken branch from one run to the next.
    #[inline]
    fn leave(&mut self, pending: Pending, next: &Run, take: &mut impl FnMut(&Sample<'_>)) {
        let (target, mut flags) = (pending.target.unwrap_or(next.start), pending.run.flags);
        if flags == Flags::BRANCH | Flags::RETURN | Flags::INTERRUPT
            && self.follows_syscall(&Pending { run: *next, thread: self.thread, ..pending }, target)
        {
            flags = Flags::BRANCH | Flags::RETURN | Flags::SYSCALL;
        }
        self.branch(pending.run.last(), target, flags, pending.time, pending.thread, take);
        self.branches.push(pending.run.last(), target);
        if self.options.has_callchains() {
            self.calls.follow(flags, pending.run.end(), target);
            if pending.target.is_some() {
                // The unreadable code may have returned.
                self.calls.follow(Flags::RETURN, target, next.start);
            }
        }
    }

    #[inline]
    fn run(&mut self, run: &Run, take: &mut impl FnMut(&Sample<'_>)) {
        let time = self.until.min(self.from.saturating_add(self.executed / INSTRUCTIONS_PER_NS));
        match self.pending {
            None => self.branch(0, run.start, Flags::BRANCH | Flags::TRACE_BEGIN, time, self.thread, take),
            Some(pending) if pending.run.is_taken => self.leave(pending, run, take),
            Some(_) => {}
        }
        let pending = Pending { run: *run, time, thread: self.thread, target: None };
        if self.is_own && self.options.instructions {
            let count = u64::from(run.count);
            if count >= self.period - self.phase {
                self.sample_run(&pending, take);
            } else {
                self.phase += count;
            }
        }
        self.executed += u64::from(run.count);
        (self.pending, self.is_unreadable) = (Some(pending), false);
    }

    fn sample_run(&mut self, at: &Pending, take: &mut impl FnMut(&Sample<'_>)) {
        let (count, mut next) = (u64::from(at.run.count), self.period - self.phase - 1);
        let (mut walked, mut address) = (0, at.run.start);
        while next < count {
            if at.run.isa == Isa::Thumb {
                self.code.look_at(Some(at.thread), at.time);
                for _ in walked..next {
                    let is_wide = self.code.read(address).is_some_and(|[_, high]| high >= 0xe8);
                    address = address.wrapping_add(if is_wide { 4 } else { 2 });
                }
                walked = next;
            } else {
                address = at.run.start.wrapping_add(4 * next);
            }
            let flags = if next == count - 1 { at.run.flags } else { Flags::NONE };
            self.instruction(at, address, self.period, flags, take);
            self.phase = count - 1 - next;
            next = next.saturating_add(self.period);
        }
    }

    fn gap(&mut self, take: &mut impl FnMut(&Sample<'_>)) {
        if let Some(pending) = self.pending.take() {
            let (last, flags) = (pending.run.last(), pending.run.flags | Flags::BRANCH | Flags::TRACE_END);
            // The branches since the last sample would otherwise be seen in none.
            if self.is_own && self.options.instructions && self.options.has_branch_stacks() {
                self.instruction(&pending, last, self.phase, flags, take);
            }
            self.branch(last, 0, flags, pending.time, pending.thread, take);
        }
        if self.is_own && self.options.has_branch_stacks() {
            self.phase = 0;
        }
        self.branches.clear();
        self.calls.clear();
    }

    /// Whether the instruction before `address` is a supervisor call.
    fn follows_syscall(&mut self, at: &Pending, address: u64) -> bool {
        self.code.look_at(Some(at.thread), at.time);
        let mut word = || self.code.read(address.wrapping_sub(4)).map_or(0, u32::from_le_bytes);
        match at.run.isa {
            Isa::A64 => word() & 0xffe0_001f == 0xd400_0001,
            Isa::Arm => (0x0f..0xff).contains(&(word() >> 24)) && word() >> 24 & 0xf == 0xf,
            Isa::Thumb => self.code.read(address.wrapping_sub(2)).is_some_and(|[_, high]| high == 0xdf),
        }
    }

    #[inline]
    fn instruction(&mut self, at: &Pending, ip: u64, period: u64, flags: Flags, take: &mut impl FnMut(&Sample<'_>)) {
        take(&Sample {
            kind: Kind::Instructions,
            time: at.time,
            cpu: self.cpu,
            thread: at.thread,
            mode: mode_of(ip),
            ip,
            addr: 0,
            period,
            flags,
            callchain: if self.options.has_callchains() { self.calls.chain(ip, self.options.callchain) } else { &[] },
            branches: self.branches.entries(),
            memory: Memory::default(),
        });
    }

    #[inline]
    fn branch(
        &mut self,
        ip: u64,
        addr: u64,
        flags: Flags,
        time: u64,
        thread: Thread,
        take: &mut impl FnMut(&Sample<'_>),
    ) {
        if self.is_own && flags.has(self.wanted) {
            take(&Sample {
                kind: Kind::Branches,
                time,
                cpu: self.cpu,
                thread,
                mode: mode_of(ip),
                ip,
                addr,
                period: 1,
                flags,
                callchain: &[],
                branches: &[],
                memory: Memory::default(),
            });
        }
    }
}
