//! Output in time order, formatted in parallel and streamed in bounded memory.
//!
//! Units are started in order of their earliest entry. A worker formats a whole unit into a batch. One writer thread
//! takes the batches in that same order and merges them: all that precedes the next unit's earliest entry is final.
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
use fastreport_image::Clock;
use fastreport_profile::Trust;
use prefetch_index::prefetch_index;
use rayon::prelude::*;

use super::resolver::Resolver;
use super::tally::{Tally, summarize};
use super::units::{Job, Queue, Worker};
use super::{Note, Query, Sink};
use crate::error::Error;
use crate::locator::Locator;
use crate::recording::Recording;
use crate::sample::Sample;

/// How many units may overlap, beyond a few for each CPU, before time is cut into windows that are read in turn.
const MAX_OVERLAP: usize = 256;

/// One worker's means of turning samples into bytes. It writes nothing for those it leaves out.
pub trait Formatter: Send {
    fn sample(&mut self, sample: &Sample<'_>, locator: &mut Locator<'_>, out: &mut Vec<u8>);
    fn note(&mut self, _note: &Note<'_>, _locator: &mut Locator<'_>, _out: &mut Vec<u8>) {}
}

/// Entries go by time, notes before samples, then by file and offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    time: u64,
    is_sample: bool,
    unit: u32,
}

#[derive(Clone, Copy)]
struct Entry {
    time: u64,
    is_sample: bool,
    start: usize,
    end: usize,
}

#[derive(Default)]
struct Batch {
    bytes: Vec<u8>,
    entries: Vec<Entry>,
}

/// The sink that fills batches.
struct Filler<F> {
    formatter: F,
    batch: Batch,
    /// Without times, the order is that of the file.
    timed: bool,
    window: (u64, u64),
}

impl<F: Formatter> Filler<F> {
    #[inline]
    fn add(&mut self, time: u64, is_sample: bool, format: impl FnOnce(&mut F, &mut Vec<u8>)) {
        let (time, is_sample) = if self.timed { (time, is_sample) } else { (0, true) };
        let start = self.batch.bytes.len();
        if (self.window.0..=self.window.1).contains(&time) {
            format(&mut self.formatter, &mut self.batch.bytes);
        }
        if self.batch.bytes.len() > start {
            self.batch.entries.push(Entry { time, is_sample, start, end: self.batch.bytes.len() });
        }
    }
}

impl<F: Formatter> Sink for Filler<F> {
    #[inline]
    fn sample(&mut self, sample: &Sample<'_>, locator: &mut Locator<'_>) {
        self.add(sample.time, true, |formatter, out| formatter.sample(sample, locator, out));
    }

    fn note(&mut self, note: &Note<'_>, locator: &mut Locator<'_>) {
        self.add(note.stamp.time, false, |formatter, out| formatter.note(note, locator, out));
    }
}

impl Recording {
    /// Formats what `query` selects, and calls `write` with the time and bytes of each entry, in order of time.
    pub fn run_ordered<F: Formatter>(
        &self,
        query: &Query,
        make: impl Fn() -> F + Sync,
        mut write: impl FnMut(u64, &[u8]) -> io::Result<()> + Send,
    ) -> Result<Trust, Error> {
        let windows = self.windows(query);
        let mut tallies = Vec::new();
        for &window in &windows {
            let queue = Queue::new(self, query);
            let schedule = self.schedule(&queue);
            let (steps, pass) = (schedule.len() as u64, Pass { recording: self, query, queue, schedule, window });
            // Every window sees every sample, so the counts of any one are whole.
            tallies = self.session.progress.phase("samples", steps, || pass.run(&make, &mut write))?;
        }
        Ok(summarize(self, tallies))
    }

    /// For each unit, a rank that none of its entries precedes, in the order that the units are to be started.
    fn schedule(&self, queue: &Queue<'_>) -> Vec<Rank> {
        let mut ranks = Vec::<Rank>::with_capacity(queue.len());
        for (index, unit) in queue.units.iter().enumerate().rev() {
            let earliest = (unit.sample_times.0, true).min((unit.note_times.0, false));
            let (time, is_sample) = if self.machine.clock == Clock::Nanoseconds { earliest } else { (0, true) };
            let mut rank = Rank { time, is_sample, unit: index as u32 };
            // A compressed unit must start before the rest of its lane, however early they reach.
            if let Some(next) =
                ranks.last().filter(|_| unit.sequence.is_some() && queue.units[index + 1].sequence == unit.sequence)
            {
                rank = rank.min(Rank { unit: rank.unit, ..*next });
            }
            ranks.push(rank);
        }
        ranks.sort_unstable();
        ranks
    }

    /// All of time, unless the records are in such disorder that merging them at once would hold too many.
    fn windows(&self, query: &Query) -> Vec<(u64, u64)> {
        let queue = Queue::new(self, query);
        let (mut open, mut overlap, mut times) = (BinaryHeap::new(), 0, (u64::MAX, 0));
        for rank in self.schedule(&queue).into_iter().filter(|_| self.machine.clock == Clock::Nanoseconds) {
            let unit = &queue.units[rank.unit as usize];
            let last = unit.sample_times.1.max(unit.note_times.1);
            while open.peek().is_some_and(|&Reverse(last)| last <= rank.time) {
                open.pop();
            }
            open.push(Reverse(last));
            overlap = overlap.max(open.len());
            times = (times.0.min(unit.sample_times.0), times.1.max(last));
        }
        let cpus = self.container().map_or(0, |container| {
            container.streams.len().max(container.features.cpus().map_or(0, |(cpus, _)| cpus.min(4096) as usize))
        });
        let count = overlap.div_ceil(MAX_OVERLAP + 4 * cpus).max(1) as u64;
        let step = times.1.saturating_sub(times.0) / count + 1;
        let edge = |index: u64| times.0.saturating_add(step.saturating_mul(index));
        let window = |index| {
            (if index == 0 { 0 } else { edge(index) }, if index + 1 == count { u64::MAX } else { edge(index + 1) - 1 })
        };
        (0..count).map(window).collect()
    }
}

struct Pass<'a> {
    recording: &'a Recording,
    query: &'a Query,
    queue: Queue<'a>,
    schedule: Vec<Rank>,
    window: (u64, u64),
}

type Done = Result<(usize, Batch), Error>;

impl Pass<'_> {
    fn run<F: Formatter>(
        &self,
        make: &(impl Fn() -> F + Sync),
        write: &mut (impl FnMut(u64, &[u8]) -> io::Result<()> + Send),
    ) -> Result<Vec<Tally>, Error> {
        let workers = rayon::current_num_threads().min(self.schedule.len());
        // The writer hands out a job for each batch that it takes in, which bounds the batches under way.
        let ahead = workers + workers.min(8) + 4;
        let ((give_job, jobs), (give_back, done)) = (bounded(ahead), unbounded());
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
        jobs: &Receiver<(Job, Batch)>,
        done: &Sender<Done>,
    ) -> Option<Tally> {
        let mut state = None;
        for (job, batch) in jobs {
            let (worker, filler) = state.get_or_insert_with(|| {
                let timed = self.recording.machine.clock == Clock::Nanoseconds;
                let filler = Filler { formatter: make(), batch: Batch::default(), timed, window: self.window };
                (Worker::new(Resolver::new(self.recording, self.query)), filler)
            });
            filler.batch = batch;
            let unit = worker.run(&self.queue, job, filler);
            filler.batch.entries.sort_by_key(|entry| (entry.time, entry.is_sample));
            if done.send(unit.map(|unit| (unit, std::mem::take(&mut filler.batch)))).is_err() {
                break;
            }
        }
        state.map(|(worker, _)| worker.resolver.tally)
    }

    fn merge(
        &self,
        ahead: usize,
        jobs: Sender<(Job, Batch)>,
        done: Receiver<Done>,
        write: &mut impl FnMut(u64, &[u8]) -> io::Result<()>,
    ) -> Result<(), Error> {
        let mut to_start = self.schedule.iter().map(|rank| rank.unit as usize);
        let mut start_next = |batch| {
            if let Some(unit) = to_start.next() {
                _ = jobs.send((self.queue.units[unit].sequence.map_or(Job::Unit(unit), Job::NextOf), batch));
            }
        };
        (0..ahead).for_each(|_| start_next(Batch::default()));

        let rank = |unit, entry: &Entry| Rank { time: entry.time, is_sample: entry.is_sample, unit };
        let (mut arrived, mut spare) = (BTreeMap::new(), Vec::new());
        // The batches being merged, and for each the rank and index of its next entry and its slot.
        let (mut open, mut free_slots, mut heads) = (Vec::<Batch>::new(), Vec::new(), BinaryHeap::new());
        for (step, &Rank { unit, .. }) in self.schedule.iter().enumerate() {
            let batch: Batch = loop {
                if let Some(batch) = arrived.remove(&(unit as usize)) {
                    break batch;
                }
                // The workers are gone only if one has panicked, which the caller is about to learn.
                let Ok(result) = done.recv() else { return Ok(()) };
                arrived.extend([result?]);
            };
            start_next(spare.pop().unwrap_or_default());
            if let Some(first) = batch.entries.first() {
                let slot = free_slots.pop().unwrap_or(open.len());
                heads.push(Reverse((rank(unit, first), 0, slot)));
                open.resize_with(open.len().max(slot + 1), Batch::default);
                open[slot] = batch;
            }
            let limit = self.schedule.get(step + 1);
            while let Some(mut head) = heads.peek_mut().filter(|head| limit.is_none_or(|limit| head.0.0 < *limit)) {
                let Reverse((Rank { unit, .. }, index, slot)) = *head;
                let batch = &mut open[slot];
                let entry = batch.entries[index];
                // The text is in another core's cache, and the writer is the one part that cannot be shared out.
                (4..10).for_each(|line| prefetch_index(&batch.bytes, entry.end + 64 * line));
                write(entry.time, &batch.bytes[entry.start..entry.end]).map_err(Error::Output)?;
                if let Some(next) = batch.entries.get(index + 1) {
                    *head = Reverse((rank(unit, next), index + 1, slot));
                } else {
                    PeekMut::pop(head);
                    batch.bytes.clear();
                    batch.entries.clear();
                    spare.push(std::mem::take(batch));
                    spare.truncate(ahead);
                    free_slots.push(slot);
                }
            }
        }
        Ok(())
    }
}
