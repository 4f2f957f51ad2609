//! From steps to samples.
//!
//! A branch is known only once the run after it is, so its sample comes just before that run's instructions.

use std::collections::BTreeMap;

use fastreport_units::{Cpu, Moment, RuntimeAddr, TaskIds, Tid};

use super::step::{Isa, Run, Step};
use crate::code::{Code, Fetcher};
use crate::event::Kind;
use crate::loss::Loss;
use crate::options::Itrace;
use crate::sample::{Flags, Origin, Receiver, Sample};
use crate::synthesis::{CallStack, Sampler};

/// The speed assumed between timestamps, as in perf. No processor is faster, so no time is estimated too late.
const INSTRUCTIONS_PER_NS: u64 = 10;
const EXCEPTION_CALL: u32 = 2;

/// The last run, whose way out is not yet known.
#[derive(Clone, Copy)]
struct Pending {
    run: Run,
    origin: Origin,
    /// Where it went, if that code could not be read.
    target: Option<RuntimeAddr>,
}

pub(super) struct Synthesizer<'a> {
    options: &'a Itrace,
    code: Fetcher<'a>,
    cpu: Cpu,
    task: TaskIds,
    /// The times that the trace gives, and the instructions since the first of them.
    from: Moment,
    until: Moment,
    executed: u64,
    /// `None` at the start and after a gap.
    pending: Option<Pending>,
    period: u64,
    /// The instructions since the last that was sampled.
    phase: u64,
    is_unreadable: bool,
    pub sampler: Sampler,
    /// The call stacks of the threads that are not running.
    parked: BTreeMap<Tid, CallStack>,
}

impl<'a> Synthesizer<'a> {
    pub fn new(options: &'a Itrace, code: &'a dyn Code, cpu: Cpu, phase: u64) -> Self {
        let edges = Flags::TRACE_BEGIN | Flags::TRACE_END;
        Self {
            options,
            code: Fetcher::new(code),
            cpu,
            task: TaskIds::NONE,
            from: Moment::START,
            until: Moment::START,
            executed: 0,
            pending: None,
            period: options.period(),
            phase,
            is_unreadable: false,
            sampler: Sampler::new(options, edges, edges),
            parked: BTreeMap::new(),
        }
    }

    #[inline]
    pub fn step(&mut self, step: &Step, out: &mut impl Receiver) {
        match *step {
            Step::Run(ref run) => self.run(run, out),
            Step::Gap => self.gap(out),
            Step::Corrupt => {
                self.sampler.lose(Loss::Corrupt);
                self.gap(out);
            }
            Step::Unreadable(address) => {
                if !std::mem::replace(&mut self.is_unreadable, true) {
                    self.sampler.lose(Loss::MissingCode);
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
            Step::Task(task) => self.switch_to(task),
            Step::Time { from, until } => {
                // The estimate runs on while the trace has nothing newer to say.
                if from != self.from {
                    self.executed = 0;
                }
                self.from = from;
                self.until = until;
            }
            Step::Handover => self.sampler.is_own = true,
        }
    }

    /// The trace stops here. Only a later resumption shows that the last run ended it, which is perf's rule too.
    pub fn finish(&mut self, is_followed: bool, out: &mut impl Receiver) {
        if !is_followed {
            self.sampler.wanted = Flags::NONE;
        }
        self.gap(out);
    }

    fn switch_to(&mut self, task: TaskIds) {
        let left = std::mem::replace(&mut self.task, task);
        if left.tid != task.tid {
            let calls = std::mem::replace(&mut self.sampler.calls, self.parked.remove(&task.tid).unwrap_or_default());
            if !calls.addresses().is_empty() {
                self.parked.insert(left.tid, calls);
            }
        }
    }

    /// An exception, or the return from one, leads out of the last run.
    fn divert(&mut self, flags: impl FnOnce(&mut Self, &Pending) -> Flags) {
        // In unreadable code it is not the last run that it leads out of.
        if let Some(mut pending) = self.pending.filter(|pending| pending.target.is_none() || !pending.run.is_taken) {
            pending.run.flags = flags(self, &pending);
            pending.run.is_taken = true;
            self.pending = Some(pending);
        }
    }

    /// Deals with the taken branch from one run to the next.
    #[inline]
    fn leave(&mut self, pending: Pending, next: &Run, out: &mut impl Receiver) {
        let target = pending.target.unwrap_or(next.start);
        let mut flags = pending.run.flags;
        if flags == Flags::BRANCH | Flags::RETURN | Flags::INTERRUPT
            && self.follows_syscall(
                &Pending { run: *next, origin: Origin { task: self.task, ..pending.origin }, ..pending },
                target,
            )
        {
            flags = Flags::BRANCH | Flags::RETURN | Flags::SYSCALL;
        }
        let depth = self.sampler.follow(flags, pending.run.last(), pending.run.end(), target);
        self.branch(pending.origin, pending.run.last(), target, flags, depth, out);
        if pending.target.is_some() {
            // The unreadable code may have returned.
            self.sampler.calls.come_back(target, next.start);
        }
    }

    #[inline]
    fn run(&mut self, run: &Run, out: &mut impl Receiver) {
        let time = self.until.min(self.from.saturating_add(self.executed / INSTRUCTIONS_PER_NS));
        let origin = Origin::at(time, self.cpu, self.task);
        match self.pending {
            None => self.branch(origin, RuntimeAddr(0), run.start, Flags::BRANCH | Flags::TRACE_BEGIN, 0, out),
            Some(pending) if pending.run.is_taken => self.leave(pending, run, out),
            Some(_) => {}
        }
        let pending = Pending { run: *run, origin, target: None };
        if self.sampler.is_own && self.options.instructions {
            let count = u64::from(run.count);
            if count >= self.period - self.phase {
                self.sample_run(&pending, out);
            } else {
                self.phase += count;
            }
        }
        self.executed += u64::from(run.count);
        self.pending = Some(pending);
        self.is_unreadable = false;
    }

    fn sample_run(&mut self, at: &Pending, out: &mut impl Receiver) {
        let count = u64::from(at.run.count);
        let mut next = self.period - self.phase - 1;
        let mut walked = 0;
        let mut address = at.run.start;
        while next < count {
            if at.run.isa == Isa::Thumb {
                self.code.look_at(Some(at.origin.task), at.origin.moment);
                for _ in walked..next {
                    let is_wide = self.code.read(address).is_some_and(|[_, high]| high >= 0xe8);
                    address = address.wrapping_add(if is_wide { 4 } else { 2 });
                }
                walked = next;
            } else {
                address = at.run.start.wrapping_add(4 * next);
            }
            let flags = if next == count - 1 { at.run.flags } else { Flags::NONE };
            self.instruction(at, address, self.period, flags, out);
            self.phase = count - 1 - next;
            next = next.saturating_add(self.period);
        }
    }

    fn gap(&mut self, out: &mut impl Receiver) {
        if let Some(pending) = self.pending.take() {
            let last = pending.run.last();
            let flags = pending.run.flags | Flags::BRANCH | Flags::TRACE_END;
            // The branches since the last sample would otherwise be seen in none.
            if self.sampler.is_own && self.options.instructions && self.options.has_branch_stacks() {
                self.instruction(&pending, last, self.phase, flags, out);
            }
            self.branch(pending.origin, last, RuntimeAddr(0), flags, self.sampler.calls.addresses().len() as u32, out);
        }
        if self.sampler.is_own && self.options.has_branch_stacks() {
            self.phase = 0;
        }
        self.sampler.forget();
        self.parked.clear();
    }

    /// Whether the instruction before `address` is a supervisor call.
    fn follows_syscall(&mut self, at: &Pending, address: RuntimeAddr) -> bool {
        self.code.look_at(Some(at.origin.task), at.origin.moment);
        let mut word = || self.code.read(address.saturating_sub(4)).map_or(0, u32::from_le_bytes);
        match at.run.isa {
            Isa::A64 => word() & 0xffe0_001f == 0xd400_0001,
            Isa::Arm => (0x0f..0xff).contains(&(word() >> 24)) && word() >> 24 & 0xf == 0xf,
            Isa::Thumb => self.code.read(address.saturating_sub(2)).is_some_and(|[_, high]| high == 0xdf),
        }
    }

    #[inline]
    fn instruction(&mut self, at: &Pending, ip: RuntimeAddr, period: u64, flags: Flags, out: &mut impl Receiver) {
        self.sampler.emit(Sample { period, flags, ..Sample::new(Kind::Instructions, at.origin, ip) }, out);
    }

    #[inline]
    fn branch(
        &self,
        origin: Origin,
        ip: RuntimeAddr,
        addr: RuntimeAddr,
        flags: Flags,
        depth: u32,
        out: &mut impl Receiver,
    ) {
        if self.sampler.wants(flags) {
            out.sample(&Sample { addr, flags, depth, ..Sample::new(Kind::Branches, origin, ip) });
        }
    }
}
