//! The units of work of a pass, and handing them out.
//!
//! A plain chunk can be read at any time. The chunks of a compressed lane come only in order, so a job there is "the
//! lane's next chunk": a worker holds the lane just long enough to decompress one, and resolves it while the next
//! worker decompresses.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use fastreport_format::Inflater;

use super::records::ChunkState;
use super::resolver::Resolver;
use super::{Query, Sink};
use crate::error::Error;
use crate::recording::Recording;

#[derive(Clone, Copy)]
enum Source {
    Chunk(usize),
    Feed(usize, usize),
}

#[derive(Clone, Copy)]
pub(super) struct Unit {
    source: Source,
    /// Bounds on the times of its samples, and of its notes if they are wanted. Either may be empty.
    pub sample_times: (u64, u64),
    pub note_times: (u64, u64),
    /// The compressed lane that it is part of.
    pub sequence: Option<usize>,
}

#[derive(Clone, Copy)]
pub(super) enum Job {
    Unit(usize),
    NextOf(usize),
}

/// The units of one compressed lane.
struct Sequence<'a> {
    unclaimed: AtomicUsize,
    /// The units not yet read, and the decoder's place.
    cursor: Mutex<(std::ops::Range<usize>, Option<Inflater<'a>>)>,
}

pub(super) struct Queue<'a> {
    recording: &'a Recording,
    /// In order of file and offset, then those of feeds.
    pub units: Vec<Unit>,
    sequences: Vec<Sequence<'a>>,
    independent: Vec<usize>,
    next_independent: AtomicUsize,
}

impl<'a> Queue<'a> {
    pub const NO_TIMES: (u64, u64) = (u64::MAX, 0);

    pub fn new(recording: &'a Recording, query: &Query) -> Self {
        let wanted = |times: (u64, u64)| times.0 <= times.1 && query.wants_times(times);
        let (mut units, mut ranges, mut last_lane) = (Vec::new(), Vec::<std::ops::Range<usize>>::new(), None);
        if let Some(records) = &recording.records {
            for (index, chunk) in records.chunks.iter().enumerate() {
                let note_times = if query.notes { chunk.other_times } else { Self::NO_TIMES };
                if !wanted(chunk.times) && !wanted(note_times) {
                    continue;
                }
                let sequence = records.lanes[chunk.lane as usize].compressed.as_ref().map(|_| {
                    if last_lane.replace(chunk.lane) != Some(chunk.lane) {
                        ranges.push(units.len()..units.len());
                    }
                    let last = ranges.len() - 1;
                    ranges[last].end += 1;
                    last
                });
                units.push(Unit { source: Source::Chunk(index), sample_times: chunk.times, note_times, sequence });
            }
        }
        for (number, feed) in recording.feeds.iter().enumerate() {
            let unit = |unit| Unit {
                source: Source::Feed(number, unit),
                sample_times: feed.times(unit),
                note_times: Self::NO_TIMES,
                sequence: None,
            };
            units.extend((0..feed.units()).map(unit).filter(|unit| wanted(unit.sample_times)));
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

    /// The next job for a worker, in whatever order is cheapest. Each worker starts at a compressed lane of its own and
    /// stays with it, so that few decoders are open at once.
    pub fn next(&self, worker: usize) -> Option<Job> {
        let count = self.sequences.len();
        let first = worker * count / rayon::current_num_threads().max(worker + 1);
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
    state: ChunkState,
}

impl<'a> Worker<'a> {
    pub fn new(resolver: Resolver<'a>) -> Self {
        Self { resolver, buffer: Vec::new(), state: ChunkState::default() }
    }

    /// Does a job, and returns the unit that it turned out to be.
    pub fn run(&mut self, queue: &Queue<'a>, job: Job, sink: &mut impl Sink) -> Result<usize, Error> {
        let recording = queue.recording;
        let (unit, mut cursor) = match job {
            Job::Unit(unit) => (unit, None),
            Job::NextOf(sequence) => {
                let mut cursor = queue.sequences[sequence].cursor.lock().unwrap_or_else(PoisonError::into_inner);
                cursor.0.start += 1;
                (cursor.0.start - 1, Some(cursor))
            }
        };
        match (queue.units[unit].source, &recording.records) {
            (Source::Chunk(index), Some(records)) => {
                let mut unused = None;
                let inflater = cursor.as_mut().map_or(&mut unused, |cursor| &mut cursor.1);
                let bytes = records.read(&records.chunks[index], inflater, &mut self.buffer)?;
                if let Some(mut finished) = cursor.filter(|cursor| cursor.0.is_empty()) {
                    finished.1 = None;
                }
                records.replay(index, bytes, &mut self.state, &mut self.resolver, sink)?;
            }
            (Source::Chunk(_), None) => {}
            (Source::Feed(feed, unit), _) => {
                let mut losses = fastreport_profile::Trust::default();
                recording.feeds[feed]
                    .produce(recording, unit, &mut losses, &mut |raw| self.resolver.resolve(raw, sink))?;
                self.resolver.tally.losses.merge(&losses);
            }
        }
        recording.session.progress.advance(1);
        Ok(unit)
    }
}
