//! Output in time order, formatted in parallel and streamed in bounded memory.
//!
//! Units are started in order of their earliest item. A worker formats a whole unit into a batch. One writer thread
//! takes the batches in that same order and merges them: all that precedes the next unit's earliest item is final.
//!
//! ```text
//! data.0  [--A--][---C---][--E--]      Once A, B and C are in, all before
//! data.1    [----B----][--D--]         the start of D is written, and A is freed.
//! ```
//!
//! So memory follows the number of units that overlap in time, which is about the number of CPUs recorded.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, binary_heap::PeekMut};
use std::io;

use crossbeam_channel::{Receiver, Sender, bounded, unbounded};
use fastreport_profile::Trust;
use fastreport_units::{TimeRange, Timestamp};
use prefetch_index::prefetch_index;
use rayon::prelude::*;

use super::pass::Pass;
use super::resolver::Resolver;
use super::sink::Sink;
use super::tally::{Tally, summarize};
use super::units::{Job, Queue, Worker};
use crate::model::{Error, Sample, SideBandEvent};
use crate::recording::Recording;
use crate::resolve::Locator;

/// How many units may overlap, beyond a few for each CPU, before time is cut into windows that are read in turn.
const MAX_OVERLAP: usize = 256;

/// One worker's means of turning samples into bytes. It writes nothing for those it leaves out.
pub trait Formatter: Send {
    fn sample(&mut self, sample: &Sample<'_>, locator: &mut Locator<'_>, out: &mut Vec<u8>);
    fn side_band(&mut self, _event: &SideBandEvent<'_>, _locator: &mut Locator<'_>, _out: &mut Vec<u8>) {}
}

/// Items go by time, side-band events before samples, then by file and offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    time: Timestamp,
    is_sample: bool,
    unit: u32,
}

/// The bytes of one sample or side-band event.
#[derive(Clone, Copy)]
struct Item {
    time: Timestamp,
    is_sample: bool,
    start: usize,
    end: usize,
}

#[derive(Default)]
struct Formatted {
    bytes: Vec<u8>,
    items: Vec<Item>,
}

/// The sink that fills batches.
struct FormattingSink<F> {
    formatter: F,
    formatted: Formatted,
    /// Without times, the order is that of the file.
    timed: bool,
    times: TimeRange,
}

impl<F: Formatter> FormattingSink<F> {
    #[inline]
    fn add(&mut self, time: Timestamp, is_sample: bool, format: impl FnOnce(&mut F, &mut Vec<u8>)) {
        let (time, is_sample) = if self.timed { (time, is_sample) } else { (Timestamp::NONE, true) };
        let start = self.formatted.bytes.len();
        if self.times.contains(time) {
            format(&mut self.formatter, &mut self.formatted.bytes);
        }
        if self.formatted.bytes.len() > start {
            self.formatted.items.push(Item { time, is_sample, start, end: self.formatted.bytes.len() });
        }
    }
}

impl<F: Formatter> Sink for FormattingSink<F> {
    #[inline]
    fn sample(&mut self, sample: &Sample<'_>, locator: &mut Locator<'_>) {
        self.add(sample.time, true, |formatter, out| formatter.sample(sample, locator, out));
    }

    fn side_band(&mut self, event: &SideBandEvent<'_>, locator: &mut Locator<'_>) {
        self.add(event.stamp.time, false, |formatter, out| formatter.side_band(event, locator, out));
    }
}

/// Formats the samples of `pass`, and calls `write` with the time and bytes of each, in order of time.
pub fn run_ordered<F: Formatter>(
    recording: &Recording,
    pass: &Pass,
    make: impl Fn() -> F + Sync,
    mut write: impl FnMut(Timestamp, &[u8]) -> io::Result<()> + Send,
) -> Result<Trust, Error> {
    let mut tallies = Vec::new();
    for times in windows(recording, pass) {
        let queue = Queue::new(recording, pass);
        let schedule = schedule(recording, &queue);
        let steps = schedule.len() as u64;
        let window = Window { recording, pass, queue, schedule, times };
        // Every window sees every sample, so the counts of any one are whole.
        tallies = recording.session.progress.phase("samples", steps, || window.run(&make, &mut write))?;
    }
    Ok(summarize(recording, tallies))
}

/// For each unit, a rank that none of its items precedes, in the order that the units are to be started.
fn schedule(recording: &Recording, queue: &Queue<'_>) -> Vec<Rank> {
    let mut ranks = Vec::<Rank>::with_capacity(queue.len());
    for (index, unit) in queue.units.iter().enumerate().rev() {
        let earliest = (unit.sample_times.first, true).min((unit.side_band_times.first, false));
        let (time, is_sample) = if recording.machine.has_times() { earliest } else { (Timestamp::NONE, true) };
        let mut rank = Rank { time, is_sample, unit: index as u32 };
        // A compressed unit must start before the rest of its stream, however early they reach.
        if let Some(next) = ranks.last()
            && unit.sequence.is_some()
            && queue.units[index + 1].sequence == unit.sequence
        {
            rank = rank.min(Rank { unit: rank.unit, ..*next });
        }
        ranks.push(rank);
    }
    ranks.sort_unstable();
    ranks
}

/// All of time, unless the records are in such disorder that merging them at once would hold too many.
fn windows(recording: &Recording, pass: &Pass) -> Vec<TimeRange> {
    if !recording.machine.has_times() {
        return vec![TimeRange::ALL];
    }
    let queue = Queue::new(recording, pass);
    let mut open = BinaryHeap::new();
    let mut overlap = 0;
    let mut times = TimeRange::EMPTY;
    for rank in schedule(recording, &queue) {
        let unit = &queue.units[rank.unit as usize];
        let last = unit.sample_times.last.max(unit.side_band_times.last);
        while open.peek().is_some_and(|&Reverse(last)| last <= rank.time) {
            open.pop();
        }
        open.push(Reverse(last));
        overlap = overlap.max(open.len());
        times = times.hull(TimeRange { first: unit.sample_times.first, last });
    }
    let cpus = recording.container().map_or(0, |container| {
        container.streams.len().max(container.features.cpus().map_or(0, |(cpus, _)| cpus.min(4096) as usize))
    });
    let count = overlap.div_ceil(MAX_OVERLAP + 4 * cpus).max(1) as u64;
    let step = (times.nanoseconds() / count).saturating_add(1);
    let edge = |index: u64| times.first.saturating_add(step.saturating_mul(index));
    let window = |index| TimeRange {
        first: if index == 0 { Timestamp::NONE } else { edge(index) },
        last: if index + 1 == count { Timestamp::MAX } else { edge(index + 1).saturating_sub(1) },
    };
    (0..count).map(window).collect()
}

/// One reading, which writes what lies within `times`.
struct Window<'a> {
    recording: &'a Recording,
    pass: &'a Pass,
    queue: Queue<'a>,
    schedule: Vec<Rank>,
    times: TimeRange,
}

type Done = Result<(usize, Formatted), Error>;

impl Window<'_> {
    fn run<F: Formatter>(
        &self,
        make: &(impl Fn() -> F + Sync),
        write: &mut (impl FnMut(Timestamp, &[u8]) -> io::Result<()> + Send),
    ) -> Result<Vec<Tally>, Error> {
        let workers = rayon::current_num_threads().min(self.schedule.len());
        // The writer hands out a job for each batch that it takes in, which bounds the batches under way.
        let ahead = workers + workers.min(8) + 4;
        let (give_job, jobs) = bounded(ahead);
        let (give_back, done) = unbounded();
        std::thread::scope(|scope| {
            let writer = scope.spawn(move || self.merge(ahead, give_job, done, write));
            let work = |give_back: &mut Sender<Done>, _| self.work(make, &jobs, give_back);
            let tallies = (0..workers).into_par_iter().with_max_len(1).map_with(give_back, work).flatten().collect();
            writer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map(|()| tallies)
        })
    }

    fn work<F: Formatter>(
        &self,
        make: &impl Fn() -> F,
        jobs: &Receiver<(Job, Formatted)>,
        done: &Sender<Done>,
    ) -> Option<Tally> {
        let mut state = None;
        for (job, formatted) in jobs {
            let (worker, sink) = state.get_or_insert_with(|| {
                let timed = self.recording.machine.has_times();
                let sink =
                    FormattingSink { formatter: make(), formatted: Formatted::default(), timed, times: self.times };
                (Worker::new(Resolver::new(self.recording, self.pass)), sink)
            });
            sink.formatted = formatted;
            let unit = worker.run(&self.queue, job, sink);
            sink.formatted.items.sort_by_key(|item| (item.time, item.is_sample));
            if done.send(unit.map(|unit| (unit, std::mem::take(&mut sink.formatted)))).is_err() {
                break;
            }
        }
        state.map(|(worker, _)| worker.resolver.tally)
    }

    fn merge(
        &self,
        ahead: usize,
        jobs: Sender<(Job, Formatted)>,
        done: Receiver<Done>,
        write: &mut impl FnMut(Timestamp, &[u8]) -> io::Result<()>,
    ) -> Result<(), Error> {
        let mut to_start = self.schedule.iter().map(|rank| rank.unit as usize);
        let mut start_next = |formatted| {
            if let Some(unit) = to_start.next() {
                _ = jobs.send((self.queue.units[unit].sequence.map_or(Job::Unit(unit), Job::NextOf), formatted));
            }
        };
        (0..ahead).for_each(|_| start_next(Formatted::default()));

        let rank = |unit, item: &Item| Rank { time: item.time, is_sample: item.is_sample, unit };
        let mut arrived = BTreeMap::new();
        let mut spare = Vec::new();
        // The batches being merged, and for each the rank and index of its next item and its slot.
        let mut open = Vec::<Formatted>::new();
        let mut free_slots = Vec::new();
        let mut heads = BinaryHeap::new();
        for (step, &Rank { unit, .. }) in self.schedule.iter().enumerate() {
            let formatted: Formatted = loop {
                if let Some(formatted) = arrived.remove(&(unit as usize)) {
                    break formatted;
                }
                // The workers are gone only if one has panicked, which the caller is about to learn.
                let Ok(result) = done.recv() else { return Ok(()) };
                arrived.extend([result?]);
            };
            start_next(spare.pop().unwrap_or_default());
            if let Some(first) = formatted.items.first() {
                let slot = free_slots.pop().unwrap_or(open.len());
                heads.push(Reverse((rank(unit, first), 0, slot)));
                open.resize_with(open.len().max(slot + 1), Formatted::default);
                open[slot] = formatted;
            }
            let limit = self.schedule.get(step + 1);
            while let Some(mut head) = heads.peek_mut().filter(|head| limit.is_none_or(|limit| head.0.0 < *limit)) {
                let Reverse((Rank { unit, .. }, index, slot)) = *head;
                let formatted = &mut open[slot];
                let item = formatted.items[index];
                // The text is in another core's cache, and the writer is the one part that cannot be shared out.
                (4..10).for_each(|line| prefetch_index(&formatted.bytes, item.end + 64 * line));
                write(item.time, &formatted.bytes[item.start..item.end]).map_err(Error::Output)?;
                if let Some(next) = formatted.items.get(index + 1) {
                    *head = Reverse((rank(unit, next), index + 1, slot));
                } else {
                    PeekMut::pop(head);
                    formatted.bytes.clear();
                    formatted.items.clear();
                    spare.push(std::mem::take(formatted));
                    spare.truncate(ahead);
                    free_slots.push(slot);
                }
            }
        }
        Ok(())
    }
}
