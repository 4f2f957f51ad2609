//! Follows threads through their marks, which come in order of time.
//!
//! ```text
//!  FORK      in      departure, out     wake      in           EXIT
//!   |--------|=================|---------|--------|=============|
//!    runnable      running       sleeping runnable    running
//! ```
//!
//! From where a gap begins until its next mark, nothing is known of a waiting thread, nor of the one that was running on
//! the gap's CPU.

use fastreport_units::{Cpu, Tid, TimeRange, Timestamp};
use foldhash::HashMap;

use super::gaps::Gaps;
use super::marks::{Mark, MarkKind, Order, Position};
use crate::schedule::{Interval, Life, Meaning, ScheduleEntry, Segment, ThreadState, View, Wake};

/// What all threads of a recording are followed by.
#[derive(Clone, Copy)]
pub(super) struct Rules<'a> {
    pub view: View,
    pub gaps: &'a Gaps,
    pub has_ticks: bool,
    pub has_clock: bool,
}

/// A thread has started or stopped running.
#[derive(Clone, Copy)]
pub(super) struct RunChange {
    pub at: Order,
    pub has_started: bool,
}

/// What has been found since it was last taken.
#[derive(Default)]
pub(super) struct Found {
    segments: Vec<Segment>,
    /// Where each chunk's segment is.
    places: HashMap<u32, usize>,
    pub changes: Vec<RunChange>,
}

impl Found {
    #[inline]
    pub fn add(&mut self, record: Position, times: TimeRange, meaning: Meaning) {
        let place = *self.places.entry(record.chunk).or_insert_with(|| {
            self.segments.push(Segment { chunk: record.chunk as usize, bytes: Vec::new(), times });
            self.segments.len() - 1
        });
        let segment = &mut self.segments[place];
        segment.times = segment.times.hull(times);
        ScheduleEntry { offset: record.offset, meaning }.write(&mut segment.bytes);
    }

    pub fn take_segments(&mut self) -> Vec<Segment> {
        self.places.clear();
        std::mem::take(&mut self.segments)
    }
}

/// What a thread has been doing since some time.
#[derive(Clone, Copy)]
struct Phase {
    state: ThreadState,
    since: Timestamp,
    /// The sample that has its stack if `is_located`, or else the record that began it.
    record: Position,
    is_located: bool,
    /// The ring buffer that the next mark must come from. A waiting thread may turn up in any.
    buffer: Cpu,
    awaits_wake: bool,
    wake: Option<Wake>,
}

impl Phase {
    fn begun_by(mark: &Mark, state: ThreadState) -> Self {
        Self {
            state,
            since: mark.at.time,
            record: mark.at.position,
            is_located: false,
            buffer: if state == ThreadState::Running { mark.buffer } else { Cpu::NONE },
            awaits_wake: mark.kind == MarkKind::Fork || !matches!(state, ThreadState::Running | ThreadState::Runnable),
            wake: None,
        }
    }
}

/// What the samples just before a switch say of the wait to come.
#[derive(Clone, Copy, Default)]
struct Departure {
    stack: Option<Position>,
    state: Option<ThreadState>,
}

struct Thread {
    life: Life,
    /// How many lives its id has had before.
    ordinal: u32,
    first_record: Position,
    /// `None` once it has exited.
    phase: Option<Phase>,
    departure: Departure,
}

/// The threads of one shard.
pub(super) struct Threads<'a> {
    rules: Rules<'a>,
    threads: HashMap<Tid, Thread>,
    /// Lives whose ids have been taken again.
    earlier: Vec<Life>,
    pub found: Found,
}

impl<'a> Threads<'a> {
    pub fn new(rules: Rules<'a>) -> Self {
        Self { rules, threads: HashMap::default(), earlier: Vec::new(), found: Found::default() }
    }

    #[inline]
    pub fn follow(&mut self, mark: &Mark) {
        let rules = &self.rules;
        let found = &mut self.found;
        match (self.threads.get_mut(&mark.ids.tid), mark.kind) {
            (Some(Thread { phase: Some(phase), .. }), MarkKind::Wake(waker)) if phase.awaits_wake => {
                phase.awaits_wake = false;
                phase.wake = Some(waker.at(mark.at.time));
            }
            (_, MarkKind::Wake(_)) | (None, MarkKind::Exit) => {}
            (Some(thread), _) if !thread.is_replaced_at(mark, rules.gaps) => thread.follow(mark, rules, found),
            (Some(thread), _) => {
                thread.end(mark.at, rules, found);
                self.earlier.push(thread.life);
                *thread = Thread::begun_by(mark, thread.ordinal.saturating_add(1), rules, found);
            }
            (None, _) => _ = self.threads.insert(mark.ids.tid, Thread::begun_by(mark, 0, rules, found)),
        }
    }

    /// Ends at `time` the threads that have not exited, and returns all lives. Those of one id are in order.
    pub fn finish(&mut self, time: Timestamp) -> Vec<Life> {
        let mut lives = std::mem::take(&mut self.earlier);
        for (_, mut thread) in self.threads.drain() {
            thread.end(Order { time, position: thread.first_record }, &self.rules, &mut self.found);
            lives.push(thread.life);
        }
        lives
    }
}

impl Thread {
    fn begun_by(mark: &Mark, ordinal: u32, rules: &Rules<'_>, found: &mut Found) -> Self {
        let times = TimeRange::at(mark.at.time);
        let life = Life { ids: mark.ids, times, running: 0, waiting: 0, unknown: 0, sampled: 0 };
        let mut thread =
            Self { life, ordinal, first_record: mark.at.position, phase: None, departure: Departure::default() };
        let state = if mark.kind == MarkKind::Fork { ThreadState::Runnable } else { ThreadState::Running };
        thread.enter(Some(Phase::begun_by(mark, state)), mark.at, rules, found);
        if mark.kind != MarkKind::Fork {
            thread.follow(mark, rules, found);
        }
        thread
    }

    /// Whether a mark is that of another thread with the same id. A thread goes on running for a moment after its EXIT,
    /// which a recording of whole CPUs sees.
    #[inline]
    fn is_replaced_at(&self, mark: &Mark, gaps: &Gaps) -> bool {
        let may_have_lost_fork = || gaps.first(self.life.times.last, mark.at.time, Cpu::NONE).is_some();
        mark.kind == MarkKind::Fork
            || (mark.ids.pid != self.life.ids.pid && !mark.ids.pid.is_none())
            || (self.phase.is_none() && (mark.kind == MarkKind::Exec || may_have_lost_fork()))
    }

    #[inline]
    fn follow(&mut self, mark: &Mark, rules: &Rules<'_>, found: &mut Found) {
        let Some(phase) = &self.phase else { return };
        let mut is_running = phase.state == ThreadState::Running;
        // A counter's sample can come just after the switch out. A clock's cannot, as interrupts are off.
        let proves_running = matches!(mark.kind, MarkKind::In | MarkKind::Exec)
            || (rules.has_clock && matches!(mark.kind, MarkKind::Tick { .. }));
        if (proves_running && !is_running) || rules.gaps.first(phase.since, mark.at.time, phase.buffer).is_some() {
            self.enter(Some(Phase::begun_by(mark, ThreadState::Running)), mark.at, rules, found);
            is_running = true;
        }
        match mark.kind {
            MarkKind::Exit => self.end(mark.at, rules, found),
            MarkKind::Departure { gives_stack, state } if is_running => {
                self.departure.state = state.or(self.departure.state);
                if gives_stack {
                    self.departure.stack = Some(mark.at.position);
                }
            }
            MarkKind::Out { preempted } if is_running => {
                let Departure { stack, state } = self.departure;
                let state = if preempted { ThreadState::Runnable } else { state.unwrap_or(ThreadState::Sleeping) };
                let record = stack.unwrap_or(mark.at.position);
                let wait = Phase { record, is_located: stack.is_some(), ..Phase::begun_by(mark, state) };
                self.enter(Some(wait), mark.at, rules, found);
            }
            MarkKind::Tick { period } => {
                if rules.view == View::Wall {
                    let tick = Meaning::Tick { life: self.ordinal, before: self.life.sampled };
                    found.add(mark.at.position, TimeRange::at(mark.at.time), tick);
                }
                self.life.sampled = self.life.sampled.saturating_add(period.get());
            }
            MarkKind::In => self.departure = Departure::default(),
            _ => {}
        }
    }

    fn end(&mut self, at: Order, rules: &Rules<'_>, found: &mut Found) {
        if self.phase.is_none() {
            return;
        }
        self.enter(None, at, rules, found);
        let Life { ids, times, running, sampled, .. } = self.life;
        // Cycles are scaled to the whole of the running time.
        let nanoseconds = if rules.has_clock || sampled == 0 { running.saturating_sub(sampled) } else { 0 };
        if rules.view == View::Wall && rules.has_ticks && nanoseconds > 0 {
            let rest = Meaning::Unsampled { ids, start: times.first, end: times.last, nanoseconds };
            found.add(self.first_record, times, rest);
        }
    }

    #[inline]
    fn enter(&mut self, next: Option<Phase>, at: Order, rules: &Rules<'_>, found: &mut Found) {
        let runs = |phase: &Option<Phase>| phase.is_some_and(|phase| phase.state == ThreadState::Running);
        if rules.view == View::Parallelism && runs(&next) != runs(&self.phase) {
            found.changes.push(RunChange { at, has_started: runs(&next) });
        }
        self.departure = Departure::default();
        if let Some(phase) = std::mem::replace(&mut self.phase, next) {
            self.account(&phase, at.time.max(phase.since), rules, found);
        }
    }

    #[inline]
    fn account(&mut self, phase: &Phase, end: Timestamp, rules: &Rules<'_>, found: &mut Found) {
        let known_until = rules.gaps.first(phase.since, end, phase.buffer).unwrap_or(end);
        let life = &mut self.life;
        let ids = life.ids;
        life.times.last = end;
        life.unknown += end.since(known_until);
        let is_wanted = if phase.state == ThreadState::Running {
            life.running += known_until.since(phase.since);
            rules.view == View::Wall && !rules.has_ticks
        } else {
            life.waiting += known_until.since(phase.since);
            matches!(rules.view, View::OffCpu | View::Wall)
        };
        let mut add = |interval: Interval| {
            if interval.start < interval.end {
                let times = TimeRange { first: interval.start, last: interval.end };
                found.add(phase.record, times, Meaning::Interval(interval));
            }
        };
        if is_wanted {
            add(Interval {
                unlocated: (!phase.is_located).then_some(ids),
                state: phase.state,
                start: phase.since,
                end: known_until,
                wake: phase.wake.filter(|wake| wake.time <= known_until),
            });
        }
        if rules.view == View::Wall {
            add(Interval { unlocated: Some(ids), state: ThreadState::Unknown, start: known_until, end, wake: None });
        }
    }
}
