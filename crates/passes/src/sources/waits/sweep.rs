//! Pairs the switches of a recording, in rounds that move through time.
//!
//! A thread's switch out and its next switch in may lie in any two files. A round reads the next chunks in order of
//! their earliest record, in parallel, and deals their marks out to shards by thread. Each shard then follows its own
//! threads up to the earliest record that is still unread. Only the marks beyond that, and each thread's state, are
//! carried to the next round.

use std::sync::{Mutex, PoisonError};

use fastreport_format::{self as format, Inflater};
use fastreport_units::{TimeRange, Timestamp};
use rayon::prelude::*;

use super::marks::{Aliases, Mark, MarkReader, Marks, Order};
use super::threads::{Found, Rules, RunChange, Threads};
use crate::model::Error;
use crate::pass1::{Chunk, RecordIndex};
use crate::schedule::{EntryFile, Life, Meaning, Segment};
use crate::session::Session;

/// The chunks that one worker reads at a time, and how many such jobs a round has for each worker.
const JOB_CHUNKS: usize = 4;
const JOBS_PER_WORKER: usize = 4;
const MAX_ROUND_CHUNKS: usize = 512;
const MAX_SHARDS: usize = 64;

pub(super) struct Outcome {
    pub lives: Vec<Life>,
    pub entries: EntryFile,
    pub aliases: Aliases,
}

/// A chunk, and a time that neither its records nor those of any later turn precede.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Turn {
    earliest: Timestamp,
    chunk: usize,
}

/// A worker's scratch space.
#[derive(Default)]
struct Slot {
    marks: Marks,
    bytes: Vec<u8>,
}

struct Shard<'a> {
    threads: Threads<'a>,
    /// Marks that an unread one may precede.
    pending: Vec<Mark>,
}

/// Counts the running threads at each sample.
struct Concurrency {
    running: u32,
    cpus: u32,
    pending: Vec<Order>,
    changes: Vec<RunChange>,
    found: Found,
}

fn times_of(chunk: &Chunk) -> TimeRange {
    chunk.sample_times.hull(chunk.side_band_times)
}

pub(super) fn sweep(session: &Session, reader: &MarkReader<'_>, rules: Rules<'_>) -> Result<Outcome, Error> {
    let index = reader.index;
    let turns = turns(index);
    let workers = rayon::current_num_threads();
    let round_chunks = (workers * JOBS_PER_WORKER * JOB_CHUNKS).min(MAX_ROUND_CHUNKS);
    let shard_count = (2 * workers).next_power_of_two().min(MAX_SHARDS);
    let mut shards: Vec<_> =
        (0..shard_count).map(|_| Shard { threads: Threads::new(rules), pending: Vec::new() }).collect();
    let inflaters: Vec<_> = index.streams.iter().map(|_| Mutex::new(None)).collect();
    let cpus = index.container.features.cpus().map_or(u32::MAX, |(available, _)| available.max(1));
    let mut concurrency =
        Concurrency { running: 0, cpus, pending: Vec::new(), changes: Vec::new(), found: Found::default() };
    let mut entries = EntryFile::new(index.chunks.len())?;
    let mut slots = Vec::new();
    let mut segments = Vec::new();
    let mut buffer = Vec::new();
    for (number, round) in turns.chunks(round_chunks).enumerate() {
        session.cancel.check()?;
        let (read, written) = rayon::join(
            || read_round(reader, round, &inflaters, shard_count, &mut slots),
            || {
                segments.extend(concurrency.count(round[0].earliest));
                entries.append(std::mem::take(&mut segments), &mut buffer)
            },
        );
        read.and(written)?;
        let unread = turns.get((number + 1) * round_chunks).map_or(Timestamp::MAX, |turn| turn.earliest);
        shards.par_iter_mut().enumerate().for_each(|(number, shard)| shard.advance(&slots, number, unread));
        if reader.notes_samples {
            concurrency.gather(&slots, &mut shards);
        }
        segments.extend(shards.iter_mut().flat_map(|shard| shard.threads.found.take_segments()));
        session.progress.advance(round.len() as u64);
    }

    segments.extend(concurrency.count(Timestamp::MAX));
    let end = index.chunks.iter().map(|chunk| times_of(chunk).last).max().unwrap_or(Timestamp::NONE);
    let lives = shards.iter_mut().flat_map(|shard| shard.threads.finish(end)).collect();
    segments.extend(shards.iter_mut().flat_map(|shard| shard.threads.found.take_segments()));
    entries.append(segments, &mut buffer)?;
    let mut aliases = Aliases::default();
    slots.into_iter().for_each(|slot: Slot| aliases.merge(slot.marks.aliases));
    Ok(Outcome { lives, entries, aliases })
}

fn turns(index: &RecordIndex) -> Vec<Turn> {
    let mut turns = Vec::<Turn>::with_capacity(index.chunks.len());
    for (number, chunk) in index.chunks.iter().enumerate().rev().filter(|(_, chunk)| !times_of(chunk).is_empty()) {
        let mut earliest = times_of(chunk).first;
        // A compressed chunk must be read before the rest of its stream, however early that reaches.
        if let Some(next) = turns.last()
            && index.chunks[next.chunk].stream == chunk.stream
            && index.stream_of(chunk).compressed.is_some()
        {
            earliest = earliest.min(next.earliest);
        }
        turns.push(Turn { earliest, chunk: number });
    }
    turns.sort_unstable();
    turns
}

/// Replaces the marks in `slots` with those of a round, in the order of their files.
fn read_round<'a>(
    reader: &MarkReader<'a>,
    round: &[Turn],
    inflaters: &[Mutex<Option<Inflater<'a>>>],
    shards: usize,
    slots: &mut Vec<Slot>,
) -> Result<(), format::Error> {
    let index = reader.index;
    let mut chunks: Vec<_> = round.iter().map(|turn| turn.chunk).collect();
    chunks.sort_unstable();
    let stream = |chunk: usize| index.chunks[chunk].stream as usize;
    let is_compressed = |chunk: usize| index.streams[stream(chunk)].compressed.is_some();
    let jobs: Vec<_> = (chunks.chunk_by(|&a, &b| stream(a) == stream(b) || !(is_compressed(a) || is_compressed(b))))
        .flat_map(|run| run.chunks(if is_compressed(run[0]) { run.len() } else { JOB_CHUNKS }))
        .collect();
    slots.resize_with(slots.len().max(jobs.len()), Slot::default);
    slots.par_iter_mut().enumerate().with_max_len(1).try_for_each(|(number, Slot { marks, bytes })| {
        marks.by_shard.resize_with(shards, Vec::new);
        marks.by_shard.iter_mut().for_each(Vec::clear);
        marks.samples.clear();
        for &chunk in jobs.get(number).copied().unwrap_or_default() {
            let read = if is_compressed(chunk) {
                let mut inflater = inflaters[stream(chunk)].lock().unwrap_or_else(PoisonError::into_inner);
                index.read(&index.chunks[chunk], &mut inflater, bytes)?
            } else {
                index.read(&index.chunks[chunk], &mut None, bytes)?
            };
            reader.read(chunk, read, marks);
        }
        Ok(())
    })
}

impl Shard<'_> {
    #[inline(never)]
    fn advance(&mut self, slots: &[Slot], number: usize, until: Timestamp) {
        slots.iter().for_each(|slot| self.pending.extend_from_slice(&slot.marks.by_shard[number]));
        // Each CPU's marks are in order already, and this sort merges such runs.
        self.pending.sort_by_key(|mark| mark.at.as_number());
        let ready = self.pending.partition_point(|mark| mark.at.time < until);
        self.pending[..ready].iter().for_each(|mark| self.threads.follow(mark));
        self.pending.drain(..ready);
    }
}

impl Concurrency {
    fn gather(&mut self, slots: &[Slot], shards: &mut [Shard<'_>]) {
        slots.iter().for_each(|slot| self.pending.extend_from_slice(&slot.marks.samples));
        shards.iter_mut().for_each(|shard| self.changes.append(&mut shard.threads.found.changes));
    }

    /// It goes in order, so it runs while the next round is read.
    fn count(&mut self, until: Timestamp) -> Vec<Segment> {
        rayon::join(
            || self.pending.par_sort_by_key(|sample| sample.as_number()),
            || self.changes.par_sort_by_key(|change| change.at.as_number()),
        );
        let ready = self.pending.partition_point(|sample| sample.time < until);
        let mut changes = self.changes.drain(..).peekable();
        let apply =
            |running: u32, change: RunChange| running.saturating_add_signed(if change.has_started { 1 } else { -1 });
        for sample in self.pending.drain(..ready) {
            while let Some(change) = changes.next_if(|change| change.at <= sample) {
                self.running = apply(self.running, change);
            }
            let parallelism = Meaning::Parallelism(self.running.clamp(1, self.cpus));
            self.found.add(sample.position, TimeRange::at(sample.time), parallelism);
        }
        self.running = changes.fold(self.running, apply);
        self.found.take_segments()
    }
}
