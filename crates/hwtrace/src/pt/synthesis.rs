//! From steps to samples.
//!
//! The order and the times are perf's. An instruction's sample precedes that of the branch that it makes, and both have
//! the time of the last packet that has been used up, by that instruction or one before it.

use std::sync::Arc;

use fastreport_units::{Moment, RuntimeAddr};

use super::blocks::{Block, Blocks};
use super::calls::Stint;
use super::period::{Countdown, Meters};
use super::steps::{Happening, Mark, Reading, Run, Runner, Steps};
use crate::event::Kind;
use crate::input::Input;
use crate::loss::Loss;
use crate::options::Itrace;
use crate::sample::{Flags, Ipc, Origin, Receiver, Sample};
use crate::synthesis::{BranchStack, CallStack, Sampler};

const NOWHERE: RuntimeAddr = RuntimeAddr(0);

/// What becomes of calls and returns.
pub(super) enum Calls<'a> {
    /// They are boiled down, to be joined with those of other pieces.
    Gathered(Vec<Stint>),
    /// They are followed from these stacks, one for each stint. With none, they are followed from nothing.
    From(&'a [Arc<CallStack>]),
}

pub(super) struct Synthesizer<'a> {
    options: &'a Itrace,
    pub sampler: Sampler,
    pub calls: Calls<'a>,
    /// Whether every branch has to be looked at.
    follows_branches: bool,
    countdown: Countdown,
    meters: Meters,
    origin: Origin,
    runner: Runner,
    mappings: Option<Moment>,
    /// The clocks at a packet that no instruction has reached yet.
    upcoming: Option<Reading>,
    /// What has run since decoding began.
    counts: Ipc,
    /// Where the hardware counts cycles, the count of instructions that they were last told for.
    counted_at: Option<u64>,
    in_transaction: Flags,
}

impl<'a> Synthesizer<'a> {
    pub fn new(input: &'a Input, countdown: Countdown, meters: Meters, calls: Calls<'a>) -> Self {
        let options = &input.options;
        let sampler = Sampler::new(options, Flags::ASYNCHRONOUS | Flags::TRACE_END, Flags::TRACE_BEGIN);
        Self {
            options,
            follows_branches: options.branches || sampler.follows_calls || options.has_branch_stacks(),
            sampler,
            calls,
            countdown,
            meters,
            origin: Origin::default(),
            runner: Runner::default(),
            mappings: None,
            upcoming: None,
            counts: Ipc::default(),
            counted_at: None,
            in_transaction: Flags::NONE,
        }
    }

    /// The same, for a pass that makes no branch samples and needs no stacks.
    pub fn without_stacks(mut self) -> Self {
        self.sampler.follows_calls = false;
        self.sampler.branches = BranchStack::new(0);
        self.follows_branches = self.options.branches && self.options.ipc;
        self
    }

    pub fn keeping_branches(mut self, depth: usize) -> Self {
        self.sampler.branches = BranchStack::new(depth);
        self.follows_branches = true;
        self
    }

    pub fn runner(&self) -> Runner {
        self.runner
    }

    /// What the piece leaves on the meters.
    pub fn meters(&self) -> Meters {
        self.meters.finish(self.counts)
    }

    /// Takes the steps that follow the marks before number `first_mark`.
    pub fn take(&mut self, blocks: &Blocks, steps: &Steps, first_mark: usize, out: &mut impl Receiver) {
        for (index, mark) in steps.marks.iter().enumerate().skip(first_mark) {
            self.runs(blocks, steps.before(index), mark, out);
            self.mark(mark.what, out);
        }
    }

    /// Takes the runs before a mark.
    #[inline]
    pub fn runs(&mut self, blocks: &Blocks, runs: &[Run], mark: &Mark, out: &mut impl Receiver) {
        let count = mark.instructions - self.counts.instructions;
        if runs.is_empty() {
            return;
        }
        let is_sampled = self.sampler.is_own || matches!(self.countdown, Countdown::Ticks(_));
        let has_samples = is_sampled && self.countdown.left() <= count;
        let is_followed = self.follows_branches && (self.sampler.is_own || self.sampler.branches.is_kept());
        if has_samples || is_followed {
            return self.each_run(blocks, runs, mark.ip, has_samples, is_sampled, out);
        }
        if is_sampled {
            self.countdown.pass(count);
        }
        if self.upcoming.is_some() && runs.iter().any(|run| blocks[run.block()].exit.needs_packet()) {
            self.reach_packet();
        }
        self.counts.instructions = mark.instructions;
        if runs.last().is_some_and(|run| run.ends_trace()) {
            self.countdown.interrupt();
        }
    }

    #[inline(never)]
    fn each_run(
        &mut self,
        blocks: &Blocks,
        runs: &[Run],
        last_target: RuntimeAddr,
        has_samples: bool,
        is_sampled: bool,
        out: &mut impl Receiver,
    ) {
        let first = self.counts.instructions;
        for (index, run) in runs.iter().enumerate() {
            let block = &blocks[run.block()];
            let target = || match runs.get(index + 1) {
                _ if !run.is_taken() => NOWHERE,
                Some(next) => blocks[next.block()].start,
                None => last_target,
            };
            let flags =
                block.flags | self.in_transaction | if run.ends_trace() { Flags::TRACE_END } else { Flags::NONE };
            let count = u64::from(block.count);
            if has_samples && self.countdown.left() <= count {
                self.sample_block(blocks, block, flags, target(), out);
            } else {
                if has_samples {
                    self.countdown.pass(count);
                }
                self.counts.instructions += count;
                if self.upcoming.is_some() && block.exit.needs_packet() {
                    self.reach_packet();
                }
            }
            if run.is_taken() && self.follows_branches {
                self.branch(block.last(), block.end(), target(), flags, out);
            }
        }
        if is_sampled && !has_samples {
            self.countdown.pass(self.counts.instructions - first);
        }
        if runs.last().is_some_and(|run| run.ends_trace()) {
            self.countdown.interrupt();
        }
    }

    /// Takes a block of which at least one instruction is sampled.
    #[inline]
    fn sample_block(
        &mut self,
        blocks: &Blocks,
        block: &Block,
        flags: Flags,
        target: RuntimeAddr,
        out: &mut impl Receiver,
    ) {
        let mut rest = blocks.offsets(block);
        while !rest.is_empty() {
            let left = self.countdown.left();
            let count = left.min(rest.len() as u64);
            let offset = rest[count as usize - 1];
            rest = &rest[count as usize..];
            self.counts.instructions += count;
            if rest.is_empty() && block.exit.needs_packet() {
                self.reach_packet();
            }
            if count < left {
                return self.countdown.pass(count);
            }
            self.countdown.sample(count);
            let ip = block.start.wrapping_add(offset.into());
            if rest.is_empty() {
                self.instruction(ip, target, flags, out);
            } else {
                self.instruction(ip, NOWHERE, self.in_transaction, out);
            }
        }
    }

    /// The last instruction is the one that the packet at hand tells of.
    #[inline]
    fn reach_packet(&mut self) {
        if let Some(reading) = self.upcoming.take() {
            self.origin.time = reading.time;
            self.origin.moment = self.mappings.unwrap_or(Moment::at(reading.time));
            self.counts.cycles = reading.cycles;
            self.counted_at = reading.is_counted.then_some(self.counts.instructions);
        }
    }

    /// Whether the counts of instructions and cycles are for the same point.
    #[inline]
    fn has_ipc(&self) -> bool {
        self.options.ipc
            && (self.options.approximates_ipc || self.counted_at.is_none_or(|count| count == self.counts.instructions))
    }

    #[inline]
    fn instruction(&mut self, ip: RuntimeAddr, addr: RuntimeAddr, flags: Flags, out: &mut impl Receiver) {
        if !self.sampler.is_own {
            return;
        }
        let sample = Sample { addr, flags, ..Sample::new(Kind::Instructions, self.origin, ip) };
        if self.options.instructions {
            let period = match self.countdown {
                Countdown::Instructions { period, .. } => period,
                Countdown::Ticks(_) => self.meters.instructions.take(self.counts).instructions,
                Countdown::Never => 1,
            };
            let ipc =
                if self.has_ipc() { self.meters.instruction_ipc.take_cycles(self.counts) } else { Ipc::default() };
            self.sampler.emit(Sample { period, ipc, ..sample }, out);
        }
        if self.options.cycles {
            let ipc = self.meters.cycles.take_cycles(self.counts);
            if ipc.cycles != 0 {
                self.sampler.emit(Sample { kind: Kind::Cycles, period: ipc.cycles, ipc, ..sample }, out);
            }
        }
    }

    #[inline]
    fn branch(
        &mut self,
        from: RuntimeAddr,
        after: RuntimeAddr,
        to: RuntimeAddr,
        flags: Flags,
        out: &mut impl Receiver,
    ) {
        if let Calls::Gathered(stints) = &mut self.calls {
            return stints.last_mut().into_iter().for_each(|stint| stint.follow(flags, after, to));
        }
        let depth = self.sampler.follow(flags, from, after, to);
        if self.sampler.wants(flags) {
            let ipc = if self.has_ipc() { self.meters.branch_ipc.take_cycles(self.counts) } else { Ipc::default() };
            out.sample(&Sample { addr: to, flags, depth, ipc, ..Sample::new(Kind::Branches, self.origin, from) });
        }
    }

    /// Takes what a mark says.
    #[inline]
    pub fn mark(&mut self, what: Happening, out: &mut impl Receiver) {
        match what {
            Happening::Pause => {}
            Happening::Clocks(reading) => {
                self.upcoming = Some(reading);
                self.countdown.set_ticks(reading.ticks);
            }
            _ => self.rare_mark(what, out),
        }
    }

    #[inline(never)]
    fn rare_mark(&mut self, what: Happening, out: &mut impl Receiver) {
        match what {
            Happening::Pause | Happening::Clocks(_) => {}
            Happening::Handover => {
                self.sampler.is_own = true;
                self.meters.start(self.counts);
                self.start_stint();
            }
            Happening::Runner(runner) => {
                if runner.task != self.runner.task || runner.turn != self.runner.turn {
                    self.sampler.branches.clear();
                }
                self.runner = runner;
                self.origin.task = runner.task;
                self.origin.cpu = runner.cpu;
                self.start_stint();
            }
            Happening::Mappings(mappings) => {
                self.mappings = mappings;
                self.origin.moment = mappings.unwrap_or(Moment::at(self.origin.time));
            }
            Happening::InTransaction(is_open) => {
                self.in_transaction = if is_open { Flags::IN_TRANSACTION } else { Flags::NONE }
            }
            Happening::Branch { from, to, flags } => {
                self.reach_packet();
                if flags.has(Flags::TRACE_END) {
                    self.countdown.interrupt();
                }
                self.branch(from, from, to, flags, out);
            }
            Happening::Sighting(ip) => {
                self.reach_packet();
                self.instruction(ip, NOWHERE, Flags::NONE, out);
            }
            Happening::Event { kind, ip, head, value } => {
                self.reach_packet();
                self.event(kind, ip, head, value, out);
            }
            Happening::Error { loss, ip, is_counted } => {
                self.reach_packet();
                self.error(loss, ip, is_counted, out);
            }
        }
    }

    fn start_stint(&mut self) {
        if !self.sampler.is_own {
            return;
        }
        match &mut self.calls {
            Calls::Gathered(stints) => {
                stints.push(Stint::new(self.runner, self.upcoming.map_or(self.origin.time, |reading| reading.time)))
            }
            Calls::From(stacks) => {
                self.sampler.calls = stacks.split_off_first().map_or_else(CallStack::default, |stack| (**stack).clone())
            }
        }
    }

    fn event(&mut self, kind: Kind, ip: RuntimeAddr, head: u32, value: u64, out: &mut impl Receiver) {
        let is_wanted = match kind {
            Kind::Transactions => self.options.transactions,
            Kind::Ptwrite => self.options.ptwrites,
            _ => self.options.power,
        };
        if !is_wanted || !self.sampler.is_own {
            return;
        }
        let mut sample = Sample::new(kind, self.origin, ip);
        let mut payload = [0; 12];
        payload[..4].copy_from_slice(&head.to_le_bytes());
        payload[4..].copy_from_slice(&value.to_le_bytes());
        match kind {
            Kind::Transactions if head != 0 => sample.flags = Flags::BRANCH | Flags::ABORT,
            Kind::Transactions => sample.flags = self.in_transaction,
            Kind::ExecutionStop => sample.payload = &payload[..4],
            _ => sample.payload = &payload,
        }
        self.sampler.emit(sample, out);
    }

    fn error(&mut self, loss: Loss, ip: RuntimeAddr, is_counted: bool, out: &mut impl Receiver) {
        self.countdown.interrupt();
        // Missing code mostly returns to where it was called from. After anything else the stack is not to be trusted.
        if loss != Loss::MissingCode {
            self.sampler.forget();
            if let Calls::Gathered(stints) = &mut self.calls {
                stints.last_mut().into_iter().for_each(Stint::forget);
            }
        }
        if is_counted {
            self.sampler.lose(loss);
        }
        let is_hidden = match loss {
            Loss::Overflow => self.options.hides_overflows,
            Loss::BufferFull | Loss::MissingData => self.options.hides_lost_data,
            _ => false,
        };
        if self.sampler.is_own && self.options.errors && !is_hidden {
            out.sample(&Sample { payload: &[loss as u8], ..Sample::new(Kind::Error, self.origin, ip) });
        }
    }
}
