//! Pass two: resolves chunks in parallel against the image, and hands the samples to sinks.
//!
//! Per sample there is no allocation, no string and no lock. Chunks, not files, are the units of work, so one busy
//! CPU or a single file still uses every core.

mod counters;
mod deferred;
mod focus;
mod frame_pointers;
mod history;
mod ordered;
mod records;
mod resolver;
mod streak;
mod tally;
mod units;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fastreport_format::{CpuMode, Extras, Record, Stamp, Words};
use fastreport_image::Span;
use fastreport_profile::Trust;
use rayon::prelude::*;

pub(crate) use self::counters::CounterLog;
pub(crate) use self::deferred::DeferredLog;
pub use self::focus::Focus;
pub use self::history::{Explanation, Question, Role, Sighting, Source, Step};
pub use self::ordered::Formatter;
pub(crate) use self::records::Records;
use self::resolver::Resolver;
pub use self::streak::Streak;
use self::units::{Queue, Worker};
use crate::catalog::TextId;
use crate::error::Error;
use crate::locator::Locator;
use crate::recording::Recording;
use crate::sample::Sample;

/// Which samples a pass is about, and how much of each.
#[derive(Clone, Debug)]
pub struct Query {
    /// Ranges of time, both ends included. None at all means any time.
    pub times: Vec<(u64, u64)>,
    /// Ranges of CPUs, likewise.
    pub cpus: Vec<(u32, u32)>,
    pub focus: Focus,
    pub stacks: bool,
    /// The frames nearest the leaf are the ones kept.
    pub max_stack: usize,
    /// Whether the kernel's other records are wanted too.
    pub notes: bool,
}

impl Default for Query {
    fn default() -> Self {
        Self {
            times: Vec::new(),
            cpus: Vec::new(),
            focus: Focus::default(),
            stacks: false,
            max_stack: 127,
            notes: false,
        }
    }
}

impl Query {
    /// Whether any time in `first..=last` is wanted. Time 0 stands for none, and always is.
    #[inline]
    fn wants_times(&self, (first, last): (u64, u64)) -> bool {
        self.times.is_empty() || first == 0 || self.times.iter().any(|&(from, to)| from <= last && first <= to)
    }

    /// Times around `time` that are all wanted, and none of which stands for no time. There are none if it is not wanted itself.
    #[inline]
    fn wanted_around(&self, time: u64) -> Span {
        let span = |&(from, to): &(u64, u64)| Span { start: from.max(1), end: to.saturating_add(1) };
        let ranges = if self.times.is_empty() { &[(0, u64::MAX)] } else { &self.times[..] };
        ranges.iter().map(span).find(|span| span.contains(time)).unwrap_or(Span::EMPTY)
    }

    #[inline]
    pub fn wants_cpu(&self, cpu: u32) -> bool {
        self.cpus.is_empty() || self.cpus.iter().any(|&(from, to)| (from..=to).contains(&cpu))
    }

    #[inline]
    fn wants(&self, time: u64, cpu: u32) -> bool {
        self.wants_times((time, time)) && self.wants_cpu(cpu)
    }
}

/// One worker's share of a result. Samples reach it in no particular order.
pub trait Sink: Send {
    fn sample(&mut self, sample: &Sample<'_>, locator: &mut Locator<'_>);
    /// Takes several samples at once. A sink can do here, once, what depends only on their event, task and CPU.
    fn streak(&mut self, streak: &mut Streak<'_>, locator: &mut Locator<'_>) {
        streak.each(|sample| self.sample(sample, locator));
    }
    fn note(&mut self, _note: &Note<'_>, _locator: &mut Locator<'_>) {}
    /// Called once, on the worker's thread, when there are no more samples.
    fn finish(&mut self) {}
}

impl<A: Sink, B: Sink> Sink for (A, B) {
    #[inline]
    fn sample(&mut self, sample: &Sample<'_>, locator: &mut Locator<'_>) {
        self.0.sample(sample, locator);
        self.1.sample(sample, locator);
    }

    fn streak(&mut self, streak: &mut Streak<'_>, locator: &mut Locator<'_>) {
        self.0.streak(streak, locator);
        self.1.streak(streak, locator);
    }

    fn note(&mut self, note: &Note<'_>, locator: &mut Locator<'_>) {
        self.0.note(note, locator);
        self.1.note(note, locator);
    }

    fn finish(&mut self) {
        self.0.finish();
        self.1.finish();
    }
}

impl<S: Sink> Sink for Option<S> {
    #[inline]
    fn sample(&mut self, sample: &Sample<'_>, locator: &mut Locator<'_>) {
        if let Some(sink) = self {
            sink.sample(sample, locator);
        }
    }

    fn streak(&mut self, streak: &mut Streak<'_>, locator: &mut Locator<'_>) {
        self.iter_mut().for_each(|sink| sink.streak(streak, locator));
    }

    fn note(&mut self, note: &Note<'_>, locator: &mut Locator<'_>) {
        self.iter_mut().for_each(|sink| sink.note(note, locator));
    }

    fn finish(&mut self) {
        self.iter_mut().for_each(Sink::finish);
    }
}

impl<S: Sink> Sink for Vec<S> {
    #[inline]
    fn sample(&mut self, sample: &Sample<'_>, locator: &mut Locator<'_>) {
        for sink in self {
            sink.sample(sample, locator);
        }
    }

    fn streak(&mut self, streak: &mut Streak<'_>, locator: &mut Locator<'_>) {
        self.iter_mut().for_each(|sink| sink.streak(streak, locator));
    }

    fn note(&mut self, note: &Note<'_>, locator: &mut Locator<'_>) {
        self.iter_mut().for_each(|sink| sink.note(note, locator));
    }

    fn finish(&mut self) {
        self.iter_mut().for_each(Sink::finish);
    }
}

/// For passes that are made only for the trust summary.
impl Sink for () {
    fn sample(&mut self, _: &Sample<'_>, _: &mut Locator<'_>) {}
    fn streak(&mut self, _: &mut Streak<'_>, _: &mut Locator<'_>) {}
}

/// A record of the kernel's that is not a sample.
pub struct Note<'a> {
    pub record: &'a Record<'a>,
    /// Its time is 0 if it has none.
    pub stamp: Stamp,
    pub moment: u64,
}

/// A sample before anything has been looked up. An absent pid, tid or cpu is `u32::MAX`.
#[derive(Clone, Copy)]
pub struct RawSample<'a> {
    /// An index into the recording's events.
    pub event: usize,
    pub time: u64,
    pub moment: u64,
    pub cpu: u32,
    pub pid: u32,
    pub tid: u32,
    /// The task's name, if the image is not to be asked.
    pub comm: Option<TextId>,
    /// See [`Sample::origin`].
    pub origin: Option<(TextId, TextId)>,
    pub mode: CpuMode,
    pub ip: u64,
    pub addr: u64,
    pub count: u64,
    pub period: u64,
    /// As the kernel writes it: leaf first, with context markers. Then the user part, if that was deferred.
    pub callchain: [Words<'a>; 2],
    pub extras: &'a Extras<'a>,
    pub flags: u32,
    pub record: Option<&'a Record<'a>>,
    /// The index of its file, in a directory recording.
    pub buffer: Option<usize>,
}

/// A source of samples other than SAMPLE records, cut into units that can be produced in parallel.
pub trait Feed: Send + Sync {
    fn units(&self) -> usize;
    /// Bounds on the times of a unit's samples.
    fn times(&self, unit: usize) -> (u64, u64);
    /// Produces a unit's samples, and counts in `losses` whatever could not be produced.
    fn produce(
        &self,
        recording: &Recording,
        unit: usize,
        losses: &mut Trust,
        emit: &mut dyn FnMut(&RawSample<'_>),
    ) -> Result<(), Error>;
}

/// What identifies the CPU that a task exited on: its number, or else its ring buffer's file.
pub(crate) fn exit_place(cpu: u32, buffer: Option<usize>) -> Option<u32> {
    Some(cpu).filter(|&cpu| cpu != u32::MAX).or(buffer.map(|buffer| 1 << 31 | buffer as u32))
}

impl Recording {
    /// Gives every sample that `query` selects to one of the sinks that `make` makes, at most one for each thread.
    pub fn run<S: Sink>(&self, query: &Query, make: impl Fn() -> S + Sync) -> Result<(Vec<S>, Trust), Error> {
        let (queue, failed) = (Queue::new(self, query), AtomicBool::new(false));
        let work = |index| {
            let mut state = None;
            while let Some(job) = queue.next(index).filter(|_| !failed.load(Relaxed)) {
                let (worker, sink) = state.get_or_insert_with(|| (Worker::new(Resolver::new(self, query)), make()));
                worker.run(&queue, job, sink).inspect_err(|_| failed.store(true, Relaxed))?;
            }
            Ok(state.map(|(worker, mut sink)| {
                sink.finish();
                (sink, worker.resolver.tally)
            }))
        };
        let workers = (0..rayon::current_num_threads()).into_par_iter().with_max_len(1);
        let done = self
            .session
            .progress
            .phase("samples", queue.len() as u64, || workers.map(work).collect::<Result<Vec<_>, Error>>())?;
        let (sinks, tallies): (_, Vec<_>) = done.into_iter().flatten().unzip();
        Ok((sinks, tally::summarize(self, tallies)))
    }
}
