//! From a piece's packets to its steps, a stretch at a time.

use fastreport_units::{Moment, TaskIds, Tid};

use super::opencsd::Tree;
use super::packets::{Packet, SYNC, Scanner};
use super::sources::Sources;
use super::step::Step;
use super::survey::PacketRange;
use crate::clock::Clock;
use crate::code::{Code, Fetcher};
use crate::sample::task_with_tid;

/// The packets decoded at once. Their steps stay in the processor's cache.
const STRETCH: usize = 512;
/// An Event packet, which means nothing to us. After an exception's address it keeps OpenCSD's list of elements from
/// running empty, should a misprediction then remove that address.
const GUARD: u8 = 0x71;

/// What takes effect at a place among the packets.
#[derive(Clone, Copy, Debug)]
enum Mark {
    Stamp(Moment),
    TraceOn,
    Time { from: Moment, until: Moment },
    Context { tid: Option<u32>, in_guest: bool },
    Corrupt,
    Handover,
}

/// Where and when a piece ran, for what its packets leave unsaid.
pub(super) struct Setting<'a> {
    pub unit: usize,
    pub clock: Option<Clock>,
    pub time: Moment,
    pub running: &'a dyn Fn(Moment) -> TaskIds,
}

pub(super) struct Flow<'a> {
    sources: &'a Sources,
    setting: Setting<'a>,
    tree: Option<Tree>,
    code: Fetcher<'a>,
    packets: Vec<u8>,
    at: usize,
    marks: std::vec::IntoIter<(usize, Mark)>,
    time: Moment,
    tid: Option<u32>,
    in_guest: bool,
    task: Option<TaskIds>,
}

impl<'a> Flow<'a> {
    pub fn new(
        sources: &'a Sources,
        setting: Setting<'a>,
        range: &PacketRange,
        bytes: &[u8],
        code: &'a dyn Code,
    ) -> Self {
        let scanner = Scanner::new(&sources.units[setting.unit], range.state);
        let (packets, mut marks) = screen(scanner, bytes, range.lead as usize, setting.clock);
        assign_times(&mut marks, setting.time);
        let mut tree = sources.take_tree(setting.unit);
        tree.iter_mut().for_each(Tree::reset);
        let time = setting.time;
        Self {
            sources,
            setting,
            tree,
            code: Fetcher::new(code),
            packets,
            at: 0,
            marks: marks.into_iter(),
            time,
            tid: range.state.tid,
            in_guest: range.state.in_guest,
            task: None,
        }
    }

    /// Adds the next steps, if any. Returns false at the end.
    pub fn fill(&mut self, steps: &mut Vec<Step>) -> bool {
        while let Some(&(_, mark)) = self.marks.as_slice().first().filter(|&&(at, _)| at <= self.at) {
            self.marks.next();
            self.apply(mark, steps);
        }
        let end = self.marks.as_slice().first().map_or(self.packets.len(), |&(at, _)| at).min(self.at + STRETCH);
        if self.at == end {
            return false;
        }
        let packets = &self.packets[self.at..end];
        self.at = end;
        if !self.tree.as_mut().is_some_and(|tree| tree.decode(packets, &mut self.code, steps)) {
            steps.push(Step::Corrupt);
            self.apply(Mark::Corrupt, steps);
            // The decoder must not see the rest of a packet, nor an exception before an address.
            let rest = &self.packets[end..];
            let sync = if self.tree.is_some() { memchr::memmem::find(rest, &SYNC) } else { None };
            self.at += sync.unwrap_or(rest.len());
        }
        true
    }

    fn apply(&mut self, mark: Mark, steps: &mut Vec<Step>) {
        match mark {
            Mark::Time { from, until } => {
                self.time = from;
                steps.push(Step::Time { from, until });
            }
            Mark::Context { tid, in_guest } => {
                self.tid = tid;
                self.in_guest = in_guest;
            }
            Mark::Corrupt => {
                self.tree.iter_mut().for_each(Tree::reset);
                return steps.push(Step::Gap);
            }
            Mark::Handover => return steps.push(Step::Handover),
            Mark::Stamp(_) | Mark::TraceOn => return,
        }
        let running = (self.setting.running)(self.time);
        let task = self.tid.map_or(running, |tid| task_with_tid(running, Tid::new(tid)));
        if self.task.replace(task) != Some(task) {
            steps.push(Step::Task(task));
        }
        self.code.look_at(if self.in_guest { None } else { self.task }, self.time);
    }
}

impl Drop for Flow<'_> {
    fn drop(&mut self) {
        if let Some(tree) = self.tree.take() {
            self.sources.return_tree(self.setting.unit, tree);
        }
    }
}

/// The packets that OpenCSD should see, and the marks among them.
fn screen(mut scanner: Scanner, bytes: &[u8], lead: usize, clock: Option<Clock>) -> (Vec<u8>, Vec<(usize, Mark)>) {
    let mut packets = Vec::with_capacity(bytes.len());
    let mut marks = vec![(0, Mark::TraceOn)];
    let mut at = 0;
    if let Some(time) = clock.and_then(|clock| clock.time(scanner.state.ticks)) {
        marks.push((0, Mark::Stamp(Moment::at(time))));
    }
    // The handover lies between two packets.
    for (end, mark) in [(lead.min(bytes.len()), Some(Mark::Handover)), (bytes.len(), None)] {
        while at < end {
            let before = scanner.state;
            let Some((packet, length)) = scanner.next(&bytes[at..]) else { break };
            // A run of atoms is many packets, and may be parted anywhere.
            let length = if bytes[at] >= 0xc0 && packet == Packet::Flow { length.min(end - at) } else { length };
            let state = scanner.state;
            let place = packets.len();
            if (state.tid, state.in_guest) != (before.tid, before.in_guest) {
                // The instructions before an exception are the old context's, and are walked when its address comes.
                let place = if packet == Packet::ExceptionAddress { place + length } else { place };
                marks.push((place, Mark::Context { tid: state.tid, in_guest: state.in_guest }));
            }
            match packet {
                Packet::Timestamp => marks
                    .extend(clock.and_then(|clock| Some((place, Mark::Stamp(Moment::at(clock.time(state.ticks)?)))))),
                Packet::TraceOn if clock.is_some() => marks.push((place, Mark::TraceOn)),
                Packet::Corrupt => marks.push((place, Mark::Corrupt)),
                _ => {}
            }
            if !matches!(packet, Packet::Timestamp | Packet::Idle | Packet::Corrupt | Packet::Skipped) {
                packets.extend_from_slice(&bytes[at..at + length]);
            }
            if packet == Packet::ExceptionAddress {
                packets.push(GUARD);
            }
            at += length;
        }
        marks.extend(mark.map(|mark| (packets.len(), mark)));
    }
    (packets, marks)
}

/// Turns each timestamp and each resumption of the trace into the times of what follows it.
///
/// A timestamp comes after the instructions that it dates. Those that follow it ran between it and the next one. But
/// where the trace was off, any time may have passed, so what comes then takes the next timestamp.
fn assign_times(marks: &mut [(usize, Mark)], fallback: Moment) {
    let mut upcoming = Vec::with_capacity(marks.len());
    let mut next = None;
    let mut is_adjacent = false;
    for (_, mark) in marks.iter().rev() {
        upcoming.push((next, is_adjacent));
        match *mark {
            Mark::Stamp(time) => {
                next = Some(time);
                is_adjacent = true;
            }
            Mark::TraceOn | Mark::Corrupt => is_adjacent = false,
            _ => {}
        }
    }
    let mut last = None;
    for ((_, mark), (next, is_adjacent)) in marks.iter_mut().zip(upcoming.into_iter().rev()) {
        let from = match *mark {
            Mark::Stamp(time) => *last.insert(time),
            Mark::TraceOn if is_adjacent => next.unwrap_or(fallback),
            Mark::TraceOn => last.or(next).unwrap_or(fallback),
            _ => continue,
        };
        *mark = Mark::Time { from, until: next.unwrap_or(from).max(from) };
    }
}
