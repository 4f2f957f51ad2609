//! The units of work of a pass, and handing them out.
//!
//! A plain chunk can be read at any time. The chunks of a compressed stream come only in order, so a job there is "the
//! stream's next chunk": a worker holds the stream just long enough to decompress one, and resolves it while the next
//! worker decompresses.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use fastreport_format::Inflater;
use fastreport_units::TimeRange;

use super::chunk::{AddedStacks, ChunkReader};
use super::pass::Pass;
use super::resolver::Resolver;
use super::sink::Sink;
use crate::model::Error;
use crate::recording::Recording;
use crate::resolve::ImageCode;

/// A glimpse is this part of a chunk.
const GLIMPSED_PART: u32 = 64;

/// How many [glimpses](Pass::glimpses) a pass could take. There are none unless each sample can be read by itself.
pub fn possible_glimpses(recording: &Recording, pass: &Pass) -> usize {
    let Some(records) = recording.records() else { return 0 };
    let is_plain = recording.sources.is_empty()
        && !records.stateful
        && records.schedule.entries.is_none()
        && records.streams.iter().all(|stream| stream.compressed.is_none());
    if is_plain { Queue::new(recording, pass).len() } else { 0 }
}

#[derive(Clone, Copy)]
enum Work {
    Chunk(usize),
    Source { source: usize, unit: usize },
}

#[derive(Clone, Copy)]
pub(super) struct Unit {
    work: Work,
    /// Bounds on the times of its samples, and of its side-band events if they are wanted. Either may be empty.
    pub sample_times: TimeRange,
    pub side_band_times: TimeRange,
    /// The compressed stream that it is part of.
    pub sequence: Option<usize>,
}

#[derive(Clone, Copy)]
pub(super) enum Job {
    Unit(usize),
    NextOf(usize),
}

/// The units of one compressed stream.
struct Sequence<'a> {
    unclaimed: AtomicUsize,
    /// The units not yet read, and the decoder's place.
    cursor: Mutex<(std::ops::Range<usize>, Option<Inflater<'a>>)>,
}

pub(super) struct Queue<'a> {
    recording: &'a Recording,
    /// In order of file and offset, then those of other sources.
    pub units: Vec<Unit>,
    sequences: Vec<Sequence<'a>>,
    independent: Vec<usize>,
    next_independent: AtomicUsize,
}

impl<'a> Queue<'a> {
    pub fn new(recording: &'a Recording, pass: &Pass) -> Self {
        let wanted = |times: TimeRange| !times.is_empty() && pass.wants_times(times);
        let mut units = Vec::new();
        let mut ranges = Vec::<std::ops::Range<usize>>::new();
        let mut last_stream = None;
        if let Some(records) = recording.records() {
            for (index, chunk) in records.chunks.iter().enumerate() {
                let side_band_times = if pass.side_band { chunk.side_band_times } else { TimeRange::EMPTY };
                if !wanted(chunk.sample_times) && !wanted(side_band_times) {
                    continue;
                }
                let sequence = records.stream_of(chunk).compressed.as_ref().map(|_| {
                    if last_stream.replace(chunk.stream) != Some(chunk.stream) {
                        ranges.push(units.len()..units.len());
                    }
                    let last = ranges.len() - 1;
                    ranges[last].end += 1;
                    last
                });
                units.push(Unit {
                    work: Work::Chunk(index),
                    sample_times: chunk.sample_times,
                    side_band_times,
                    sequence,
                });
            }
        }
        for (number, source) in recording.sources.iter().enumerate() {
            let unit = |unit| Unit {
                work: Work::Source { source: number, unit },
                sample_times: source.times(unit),
                side_band_times: TimeRange::EMPTY,
                sequence: None,
            };
            units.extend((0..source.units()).map(unit).filter(|unit| wanted(unit.sample_times)));
        }
        if let Some(most) = pass.glimpses {
            let step = units.len().div_ceil(most.max(1)).max(1);
            units = units.into_iter().step_by(step).collect();
        }
        let sequence = |range: std::ops::Range<usize>| Sequence {
            unclaimed: range.len().into(),
            cursor: Mutex::new((range, None)),
        };
        let independent = (0..units.len()).filter(|&index| units[index].sequence.is_none()).collect();
        let sequences = ranges.into_iter().map(sequence).collect();
        Self { recording, units, sequences, independent, next_independent: AtomicUsize::new(0) }
    }

    pub fn len(&self) -> usize {
        self.units.len()
    }

    /// The next job for one of the `workers`, in whatever order is cheapest. Each worker starts at a compressed stream
    /// of its own and stays with it, so that few decoders are open at once.
    pub fn next(&self, worker: usize, workers: usize) -> Option<Job> {
        let count = self.sequences.len();
        let first = worker * count / workers;
        let claim = |&index: &usize| {
            self.sequences[index].unclaimed.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok()
        };
        let compressed = (first..count).chain(0..first).find(claim).map(Job::NextOf);
        compressed.or_else(|| self.independent.get(self.next_independent.fetch_add(1, Relaxed)).copied().map(Job::Unit))
    }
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
                let mut cursor = queue.sequences[sequence].cursor.lock().unwrap_or_else(PoisonError::into_inner);
                cursor.0.start += 1;
                (cursor.0.start - 1, Some(cursor))
            }
        };
        match (queue.units[unit].work, recording.records()) {
            (Work::Chunk(index), Some(records)) => {
                let mut unused = None;
                let inflater = cursor.as_mut().map_or(&mut unused, |cursor| &mut cursor.1);
                let chunk = &records.chunks[index];
                let bytes = match self.resolver.pass.glimpses {
                    Some(_) => records.read_start(chunk, GLIMPSED_PART, &mut self.buffer)?,
                    None => records.read(chunk, inflater, &mut self.buffer)?,
                };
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
                recording.sources[source]
                    .produce(&recording.machine, unit, &mut losses, &mut |raw| self.resolver.resolve(raw, sink))?;
                self.resolver.tally.losses.merge(&losses);
            }
        }
        recording.session.progress.advance(1);
        Ok(unit)
    }
}
