//! The stretches of time whose records were lost or damaged. Any thread may have run in one, unseen.

use std::sync::{Mutex, PoisonError};

use fastreport_format::{self as format, Container, Layout, field, kind, shown};
use fastreport_profile::Damage;
use fastreport_units::{Cpu, Span, TimeRange, Timestamp};
use foldhash::HashMap;

use crate::pass1::{Chunk, RecordIndex};

/// What tells a recording's ring buffers apart.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Buffers {
    ByCpu,
    ByFile,
    Unknown,
}

impl Buffers {
    pub fn in_recording(container: &Container) -> Self {
        if container.events.iter().all(|event| event.attr.samples(field::CPU)) {
            Self::ByCpu
        } else if container.layout == Layout::Directory {
            Self::ByFile
        } else {
            Self::Unknown
        }
    }

    #[inline(always)]
    pub fn of(self, cpu: Cpu, file: usize) -> Cpu {
        match self {
            Self::ByCpu => cpu,
            Self::ByFile => Cpu::new(file as u32),
            Self::Unknown => Cpu::NONE,
        }
    }
}

/// Stretches in order, none of which touch.
#[derive(Default)]
struct Stretches(Vec<Span<Timestamp>>);

impl Stretches {
    fn tidy(&mut self) {
        self.0.retain(|gap| !gap.is_empty());
        self.0.sort_unstable_by_key(|gap| gap.start);
        self.0.dedup_by(|next, kept| {
            let touches = next.start <= kept.end;
            if touches {
                kept.end = kept.end.max(next.end);
            }
            touches
        });
    }

    fn first(&self, since: Timestamp, until: Timestamp) -> Option<Timestamp> {
        let gap = self.0.get(self.0.partition_point(|gap| gap.end <= since))?;
        (gap.start < until).then_some(gap.start.max(since))
    }
}

#[derive(Default)]
pub(super) struct Gaps {
    all: Stretches,
    /// Those whose buffer is not known are under [`Cpu::NONE`].
    by_buffer: HashMap<Cpu, Stretches>,
}

/// The records of a chunk, as far as they say where a gap begins.
enum Step {
    /// The last record of a buffer before the next step of another kind, and the first.
    Records {
        buffer: Cpu,
        times: TimeRange,
    },
    Round,
    Lost {
        buffer: Cpu,
        time: Timestamp,
    },
}

impl Gaps {
    pub fn find(index: &RecordIndex, has_lost_records: bool, damage: &[Damage]) -> Result<Self, format::Error> {
        let mut gaps = Self::default();
        if has_lost_records {
            gaps.add_losses(index)?;
        }
        gaps.add_damage(index, damage);
        gaps.all.tidy();
        gaps.by_buffer.values_mut().for_each(Stretches::tidy);
        Ok(gaps)
    }

    /// The first time in `since..until` at which records of `buffer` are missing, or of any if that is [`Cpu::NONE`].
    #[inline(always)]
    pub fn first(&self, since: Timestamp, until: Timestamp, buffer: Cpu) -> Option<Timestamp> {
        if self.all.0.is_empty() { None } else { self.search(since, until, buffer) }
    }

    fn search(&self, since: Timestamp, until: Timestamp, buffer: Cpu) -> Option<Timestamp> {
        if buffer.is_none() {
            return self.all.first(since, until);
        }
        [buffer, Cpu::NONE].iter().filter_map(|buffer| self.by_buffer.get(buffer)?.first(since, until)).min()
    }

    fn add(&mut self, buffer: Cpu, start: Timestamp, end: Timestamp) {
        self.all.0.push(Span { start, end });
        self.by_buffer.entry(buffer).or_default().0.push(Span { start, end });
    }

    /// A LOST record ends a gap that began after its buffer's record before. Where buffers cannot be told apart, that
    /// one lies in the round before, when the recorder found the buffer full.
    fn add_losses(&mut self, index: &RecordIndex) -> Result<(), format::Error> {
        let buffers = Buffers::in_recording(&index.container);
        let found = Mutex::new(Vec::new());
        index.visit_chunks(
            |_| true,
            |chunk, records| {
                let steps = steps(index, buffers, chunk, records);
                found.lock().unwrap_or_else(PoisonError::into_inner).push((chunk.stream, chunk.offset, steps));
            },
        )?;
        let mut found = found.into_inner().unwrap_or_else(PoisonError::into_inner);
        found.sort_unstable_by_key(|&(stream, offset, _)| (stream, offset));
        let mut latest = HashMap::<Cpu, Timestamp>::default();
        let mut round = TimeRange::EMPTY;
        let mut round_before = TimeRange::EMPTY;
        for step in found.into_iter().flat_map(|(.., steps)| steps) {
            match step {
                Step::Records { buffer, times } => {
                    latest.insert(buffer, times.last);
                    round = round.hull(times);
                }
                Step::Round if round.is_empty() => {}
                Step::Round => round_before = std::mem::replace(&mut round, TimeRange::EMPTY),
                Step::Lost { buffer, time } => {
                    let last = latest.get(&buffer).copied().unwrap_or(Timestamp::NONE);
                    self.add(buffer, if buffer.is_none() { last.min(round_before.first) } else { last }, time);
                }
            }
        }
        Ok(())
    }

    /// Damaged bytes lie between two chunks of a stream, or after its last. A file that is missing has none.
    fn add_damage(&mut self, index: &RecordIndex, damage: &[Damage]) {
        let times = |chunk: &Chunk| [chunk.sample_times, chunk.side_band_times].into_iter().filter(|it| !it.is_empty());
        for chunks in index.chunks.chunk_by(|a, b| a.stream == b.stream) {
            let stream = index.stream_of(&chunks[0]);
            let name = shown(&index.container.streams[stream.file].path);
            for damage in damage.iter().filter(|damage| damage.file == name) {
                // Nothing after damage can be decompressed.
                let is_before = |chunk: &Chunk| stream.compressed.is_some() || chunk.offset < damage.offset;
                let (before, after) = chunks.split_at(chunks.partition_point(is_before));
                let start = before.iter().rev().find_map(|chunk| times(chunk).map(|times| times.last).max());
                let end = after.iter().find_map(|chunk| times(chunk).map(|times| times.first).min());
                if let Some(start) = start.filter(|start| start.is_known()) {
                    let end = end.unwrap_or(Timestamp::MAX);
                    self.add(Cpu::NONE, start.min(end), start.max(end));
                }
            }
        }
    }
}

fn steps(index: &RecordIndex, buffers: Buffers, chunk: &Chunk, records: format::Records<'_>) -> Vec<Step> {
    let decoder = &index.container.decoder;
    let file = index.stream_of(chunk).file;
    let mut steps = Vec::new();
    let mut pending = HashMap::<Cpu, TimeRange>::default();
    let flush = |pending: &mut HashMap<Cpu, TimeRange>, steps: &mut Vec<Step>| {
        steps.extend(pending.drain().map(|(buffer, times)| Step::Records { buffer, times }));
    };
    for (_, record) in records {
        let mut stamp = decoder.trailer(&record);
        if record.kind == kind::SAMPLE {
            let Some((_, _, sample)) = decoder.sample(&record) else { continue };
            stamp.time = sample.time;
            stamp.cpu = sample.cpu;
        }
        let buffer = buffers.of(stamp.cpu, file);
        if record.kind == kind::LOST {
            flush(&mut pending, &mut steps);
            steps.push(Step::Lost { buffer, time: stamp.time });
        } else if record.kind == kind::FINISHED_ROUND && buffers == Buffers::Unknown {
            flush(&mut pending, &mut steps);
            steps.push(Step::Round);
        } else if stamp.time.is_known() {
            let times = pending.entry(buffer).or_insert(TimeRange::EMPTY);
            *times = TimeRange { first: times.first.min(stamp.time), last: stamp.time };
        }
    }
    flush(&mut pending, &mut steps);
    steps.shrink_to_fit();
    steps
}
