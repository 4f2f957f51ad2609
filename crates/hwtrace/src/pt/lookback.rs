//! `--itrace=G` and `L`: the stacks of ordinary samples, from the trace that led up to them.

use fastreport_units::{Cpu, Moment, RuntimeAddr, Tid, Timestamp};

use super::decoder::{Decoding, PtTrace};
use super::period::{Countdown, Meters};
use super::steps::Happening;
use super::synthesis::Synthesizer;
use crate::code::Code;
use crate::input::Input;
use crate::records::Queue;
use crate::sample::{Branch, Sample};
use crate::synthesis::mode_chain;

/// The branches that the kernel may take between the interrupt for a sample and reading its time.
const HANDLER_BRANCHES: usize = 1024;
/// How many pieces are held open, for samples that alternate between CPUs.
const CURSORS: usize = 4;

/// Either is empty if it was not asked for.
pub struct Stacks<'a> {
    /// As the kernel writes it: leaf first, with context markers.
    pub callchain: &'a [u64],
    /// Newest first.
    pub branches: &'a [Branch],
}

/// A piece that has been followed up to some time.
struct Cursor<'a> {
    piece: usize,
    time: Timestamp,
    decoding: Decoding<'a>,
    synthesizer: Synthesizer<'a>,
    /// The next mark of the batch at hand, and whether the runs before it have been taken.
    mark: usize,
    has_run: bool,
    has_more: bool,
}

impl Cursor<'_> {
    fn advance(&mut self, time: Timestamp) {
        let Some(flow) = &mut self.decoding.flow else { return };
        let out = &mut |_: &Sample<'_>| {};
        self.time = time;
        loop {
            let Some(mark) = flow.walker.steps.marks.get(self.mark) else {
                if !self.has_more {
                    return;
                }
                flow.walker.steps.clear();
                self.has_more = flow.fill();
                self.mark = 0;
                continue;
            };
            if !std::mem::replace(&mut self.has_run, true) {
                self.synthesizer.runs(&flow.walker.blocks, flow.walker.steps.before(self.mark), mark, out);
            }
            if matches!(mark.what, Happening::Clocks(reading) if reading.time > time) {
                return;
            }
            self.synthesizer.mark(mark.what, out);
            self.mark += 1;
            self.has_run = false;
        }
    }
}

/// One worker's way of looking back. It is fastest where each CPU's samples come in order of time.
pub struct Lookback<'a> {
    trace: &'a PtTrace,
    input: &'a Input,
    code: &'a dyn Code,
    /// The one that was used last comes last.
    cursors: Vec<Cursor<'a>>,
    chain: Vec<u64>,
}

impl<'a> Lookback<'a> {
    pub(crate) fn new(trace: &'a PtTrace, input: &'a Input, code: &'a dyn Code) -> Self {
        Self { trace, input, code, cursors: Vec::new(), chain: Vec::new() }
    }

    /// The stacks of a sample at `ip`. If the trace was not following that thread then, they hold nothing before it.
    pub fn at(&mut self, cpu: Cpu, tid: Tid, time: Timestamp, ip: RuntimeAddr) -> Stacks<'_> {
        let options = &self.input.options;
        self.advance(cpu, tid, time);
        let cursor =
            self.cursors.last().filter(|cursor| cursor.time == time && cursor.synthesizer.runner().task.tid == tid);
        let sampler = cursor.map(|cursor| &cursor.synthesizer.sampler);
        let mut callers = sampler.map_or(&[][..], |sampler| sampler.calls.addresses());
        let mut branches = sampler.map_or(&[][..], |sampler| sampler.branches.entries());
        // The trace has gone on to the interrupt for the sample and, where the kernel is traced, into its handler.
        if self.trace.setup.traces_kernel || callers.last() == Some(&ip) {
            callers = &callers[..callers.iter().rposition(|&address| address == ip).unwrap_or(callers.len())];
        }
        if !ip.is_in_upper_half() {
            callers =
                &callers[..callers.iter().position(|address| address.is_in_upper_half()).unwrap_or(callers.len())];
        }
        if let Some(interrupt) =
            branches.iter().position(|branch| branch.from == ip && (branch.to.0 == 0 || branch.to.is_in_upper_half()))
        {
            branches = &branches[interrupt..];
        }
        mode_chain(ip, callers, options.added_callchain, &mut self.chain);
        Stacks { callchain: &self.chain, branches: &branches[..branches.len().min(options.added_branch_stack)] }
    }

    /// Makes the last cursor one that has reached `time` in the piece of a thread, if there is such a piece.
    fn advance(&mut self, cpu: Cpu, tid: Tid, time: Timestamp) {
        let Some(piece) = self.piece_at(cpu, tid, time) else { return };
        let open = self.cursors.iter().position(|cursor| cursor.piece == piece && cursor.time <= time);
        let mut cursor = match open {
            Some(index) => self.cursors.remove(index),
            None => self.open(piece),
        };
        cursor.advance(time);
        if self.cursors.len() == CURSORS {
            self.cursors.remove(0);
        }
        self.cursors.push(cursor);
    }

    /// The piece that was being written for a thread at some time.
    fn piece_at(&self, cpu: Cpu, tid: Tid, time: Timestamp) -> Option<usize> {
        let queues = &self.trace.queues;
        let own = queues.get(&Queue::Thread(tid)).or_else(|| queues.get(&Queue::Cpu(cpu)));
        let pieces = own.or_else(|| queues.get(&self.last_queue_of(tid, time)?))?;
        let started = pieces.partition_point(|&piece| self.trace.pieces[piece].times.first <= time);
        pieces[..started].last().copied().filter(|&piece| time <= self.trace.pieces[piece].times.last)
    }

    /// For a sample that does not say its CPU: the one that the thread was last switched to.
    fn last_queue_of(&self, tid: Tid, time: Timestamp) -> Option<Queue> {
        let arrival = |&queue: &Queue| {
            let Queue::Cpu(cpu) = queue else { return None };
            let switches = self.input.switches_on(cpu);
            let last = switches[..switches.partition_point(|switch| switch.moment <= Moment::at(time))].last()?;
            (last.task.tid == tid).then_some((last.moment, queue))
        };
        self.trace.queues.keys().filter_map(arrival).max().map(|(_, queue)| queue)
    }

    fn open(&self, piece: usize) -> Cursor<'a> {
        let synthesizer = Synthesizer::new(self.input, Countdown::Never, Meters::default(), self.trace.calls_of(piece));
        let depth = if self.input.options.adds_branch_stacks() {
            self.input.options.added_branch_stack + HANDLER_BRANCHES
        } else {
            0
        };
        Cursor {
            piece,
            time: Timestamp::NONE,
            decoding: self.trace.decode(self.input, piece, self.code),
            synthesizer: synthesizer.keeping_branches(depth),
            mark: 0,
            has_run: false,
            has_more: true,
        }
    }
}
