//! The units of work of a pass, and handing them out.
//!
//! A plain chunk can be read at any time. The chunks of a compressed stream come only in order, so a job there is "the
//! stream's next chunk": a worker holds the stream just long enough to decompress one, and resolves it while the next
//! worker decompresses.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use fastreport_format::Inflater;
use fastreport_units::TimeRange;

use super::chunk::{AddedStacks, ChunkReader};
use super::pass::Pass;
use super::resolver::Resolver;
use super::sink::Sink;
use crate::model::Error;
use crate::pass1::{Chunk, RecordIndex};
use crate::recording::Recording;
use crate::resolve::ImageCode;

/// A worker that reads stacks fills some megabytes with caches and sums of its own. So many are started in any case.
const SURE_WORKERS: usize = 64;
/// More are started only if each has this many chunks to read.
const WORKER_CHUNKS: usize = 64;

/// With their numbers.
pub(super) fn wanted_chunks<'a>(records: &'a RecordIndex, pass: &Pass) -> impl Iterator<Item = (u32, &'a Chunk)> {
    (0..).zip(&records.chunks).filter(|(_, chunk)| UnitTimes::of_chunk(chunk, pass).are_wanted(pass))
}

#[derive(Clone, Copy)]
enum Work {
    Chunk(u32),
    Source { source: u32, unit: u32 },
}

#[derive(Clone, Copy)]
pub(super) struct Unit {
    work: Work,
    /// The compressed stream that it is part of.
    pub sequence: Option<u32>,
}

/// Bounds on the times of a unit's samples, and of its side-band events if they are wanted. Either may be empty.
#[derive(Clone, Copy)]
pub(super) struct UnitTimes {
    pub samples: TimeRange,
    pub side_band: TimeRange,
}

impl UnitTimes {
    fn of_chunk(chunk: &Chunk, pass: &Pass) -> Self {
        let side_band = if pass.side_band { chunk.side_band_times } else { TimeRange::EMPTY };
        Self { samples: chunk.sample_times, side_band }
    }

    fn of_samples(samples: TimeRange) -> Self {
        Self { samples, side_band: TimeRange::EMPTY }
    }

    fn are_wanted(self, pass: &Pass) -> bool {
        [self.samples, self.side_band].into_iter().any(|times| !times.is_empty() && pass.wants_times(times))
    }
}

#[derive(Clone, Copy)]
pub(super) enum Job {
    Unit(usize),
    NextOf(u32),
}

/// The units of one compressed stream.
struct Sequence<'a> {
    unclaimed: AtomicUsize,
    /// The units not yet read, and the decoder's place.
    cursor: Mutex<(Range<usize>, Option<Inflater<'a>>)>,
}

pub(super) struct Queue<'a> {
    recording: &'a Recording,
    pass: &'a Pass,
    /// In order of file and offset, then those of other sources.
    pub units: Vec<Unit>,
    sequences: Vec<Sequence<'a>>,
    independent: Vec<u32>,
    /// How many of those have been claimed.
    claimed: AtomicUsize,
}

impl<'a> Queue<'a> {
    pub fn new(recording: &'a Recording, pass: &'a Pass) -> Self {
        let mut units = Vec::new();
        let mut ranges = Vec::<Range<usize>>::new();
        let mut last_stream = None;
        if let Some(records) = recording.records() {
            units.reserve(records.chunks.len());
            for (index, chunk) in wanted_chunks(records, pass) {
                let sequence = records.stream_of(chunk).compressed.as_ref().map(|_| {
                    if last_stream.replace(chunk.stream) != Some(chunk.stream) {
                        ranges.push(units.len()..units.len());
                    }
                    let last = ranges.len() - 1;
                    ranges[last].end += 1;
                    last as u32
                });
                units.push(Unit { work: Work::Chunk(index), sequence });
            }
        }
        for (number, source) in (0..).zip(&recording.sources) {
            let wanted = (0..source.units()).filter(|&unit| UnitTimes::of_samples(source.times(unit)).are_wanted(pass));
            let work = wanted.map(|unit| Work::Source { source: number, unit: unit as u32 });
            units.extend(work.map(|work| Unit { work, sequence: None }));
        }
        let sequence =
            |range: Range<usize>| Sequence { unclaimed: range.len().into(), cursor: Mutex::new((range, None)) };
        let independent =
            (0..).zip(&units).filter(|(_, unit)| unit.sequence.is_none()).map(|(index, _)| index).collect();
        let sequences = ranges.into_iter().map(sequence).collect();
        Self { recording, pass, units, sequences, independent, claimed: AtomicUsize::new(0) }
    }

    pub fn len(&self) -> usize {
        self.units.len()
    }

    /// How many are worth starting, in a pass whose sinks take samples in any order.
    pub fn workers(&self) -> usize {
        let chunks = self.units.partition_point(|unit| matches!(unit.work, Work::Chunk(_)));
        let most = if self.pass.stacks { stack_readers(chunks, self.len() - chunks) } else { self.len() };
        most.min(rayon::current_num_threads())
    }

    pub fn times(&self, unit: usize) -> UnitTimes {
        match (self.units[unit].work, self.recording.records()) {
            (Work::Chunk(index), Some(records)) => UnitTimes::of_chunk(&records.chunks[index as usize], self.pass),
            (Work::Chunk(_), None) => UnitTimes::of_samples(TimeRange::EMPTY),
            (Work::Source { source, unit }, _) => {
                UnitTimes::of_samples(self.recording.sources[source as usize].times(unit as usize))
            }
        }
    }

    /// The jobs of one of the `workers`, claimed as it asks for them, in whatever order is cheapest. Each worker starts at
    /// a compressed stream of its own and stays with it, so that few decoders are open at once.
    pub fn jobs(&self, worker: usize, workers: usize) -> impl Iterator<Item = Job> {
        let count = self.sequences.len();
        let first = worker * count / workers;
        let rest_of = move |index: usize| {
            let claim =
                move || self.sequences[index].unclaimed.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1));
            std::iter::repeat_with(claim).map_while(move |claimed| claimed.ok().map(|_| Job::NextOf(index as u32)))
        };
        let independent = std::iter::from_fn(|| self.independent.get(self.claimed.fetch_add(1, Relaxed)));
        (first..count).chain(0..first).flat_map(rest_of).chain(independent.map(|&unit| Job::Unit(unit as usize)))
    }
}

/// The most workers for so many `chunks`, and units of `other` sources.
fn stack_readers(chunks: usize, other: usize) -> usize {
    (chunks / WORKER_CHUNKS + other).max(SURE_WORKERS).min(chunks + other)
}

pub(super) struct Worker<'a> {
    pub resolver: Resolver<'a>,
    buffer: Vec<u8>,
    reader: ChunkReader,
}

impl<'a> Worker<'a> {
    pub fn new(resolver: Resolver<'a>) -> Self {
        Self { resolver, buffer: Vec::new(), reader: ChunkReader::default() }
    }

    /// Does a job, and returns the unit that it turned out to be.
    pub fn run(&mut self, queue: &Queue<'a>, job: Job, sink: &mut impl Sink) -> Result<usize, Error> {
        self.resolver.pass.cancel.check()?;
        let recording = queue.recording;
        let (unit, mut cursor) = match job {
            Job::Unit(unit) => (unit, None),
            Job::NextOf(sequence) => {
                let sequence = &queue.sequences[sequence as usize];
                let mut cursor = sequence.cursor.lock().unwrap_or_else(PoisonError::into_inner);
                cursor.0.start += 1;
                (cursor.0.start - 1, Some(cursor))
            }
        };
        match (queue.units[unit].work, recording.records()) {
            (Work::Chunk(index), Some(records)) => {
                let index = index as usize;
                let mut unused = None;
                let inflater = cursor.as_mut().map_or(&mut unused, |cursor| &mut cursor.1);
                let chunk = &records.chunks[index];
                let bytes = records.read(chunk, inflater, &mut self.buffer)?;
                if let Some(mut finished) = cursor.filter(|cursor| cursor.0.is_empty()) {
                    finished.1 = None;
                }
                let code = ImageCode::new(&recording.machine);
                let traced = recording.trace().map(|trace| (trace, trace.patched(&code)));
                let added = traced.as_ref().and_then(|(trace, code)| trace.lookback(code)).map(AddedStacks::new);
                self.reader.replay(records, index, bytes, added, &mut self.resolver, sink)?;
            }
            (Work::Chunk(_), None) => {}
            (Work::Source { source, unit }, _) => {
                let mut losses = fastreport_profile::Trust::default();
                recording.sources[source as usize].produce(
                    &recording.machine,
                    unit as usize,
                    &mut losses,
                    &mut |raw| self.resolver.resolve(raw, sink),
                )?;
                self.resolver.tally.losses.merge(&losses);
            }
        }
        recording.session.progress.advance(1);
        Ok(unit)
    }
}

#[test]
fn very_many_workers_read_stacks_only_if_each_has_much_to_read() {
    let workers = [(0, 0), (10, 0), (100, 0), (3_500, 0), (16_384, 0), (10, 300)];
    assert_eq!(workers.map(|(chunks, other)| stack_readers(chunks, other)), [0, 10, 64, 64, 256, 300]);
}
