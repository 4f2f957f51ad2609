//! What pass one keeps of one span of records.

use fastreport_format::write::is_hint;
use fastreport_format::{
    Container, Damage, Defect, Endian, Layout, Piece, Record, SideBand, Stamp, Visitor, field, is_timed, kind,
};
use fastreport_image::Clock;

use super::changes::{Change, What};
use super::{Key, Lane, RecordCounts, Registry, clock_of};
use crate::pass2::{CounterLog, DeferredLog, exit_place};
use crate::session::Session;

/// A file can be damaged in more places than anyone wants to hear of. Beyond this, they are reported as one.
const MAX_DAMAGE_REPORTS: usize = 16;
/// About what keeping a record or a chunk takes, beside the record's own bytes.
const OVERHEAD: u64 = 96;

/// A run of whole records that can be resolved without any other.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Chunk {
    pub lane: u32,
    pub offset: u64,
    pub length: u32,
    pub samples: u32,
    /// The least and the greatest time of its samples.
    pub times: (u64, u64),
    /// The least and the greatest time of its other records.
    pub other_times: (u64, u64),
    /// The time of the last timed record before it, which untimed samples take.
    pub time_before: u64,
    /// The time of its own last timed record, or 0.
    last_time: u64,
    starts_untimed: bool,
}

impl Chunk {
    /// One that holds only samples, none of which takes its time from an earlier record.
    pub fn of_samples(lane: u32, offset: u64, length: u32, samples: u32, times: (u64, u64)) -> Self {
        Self { lane, offset, length, samples, times, ..Collector::NO_CHUNK }
    }
}

/// A rare record that is kept whole.
#[derive(Clone, Debug)]
pub(crate) struct KeptRecord {
    pub kind: u32,
    pub misc: u16,
    pub body: Box<[u8]>,
    pub stamp: Stamp,
    /// As [`Lane::position`] gives it.
    pub position: u64,
    /// The time of the last timed record up to it, or its position if there are no times.
    pub moment: u64,
}

impl KeptRecord {
    pub fn record(&self, endian: Endian) -> Record<'_> {
        Record { kind: self.kind, misc: self.misc, body: &self.body, endian }
    }
}

#[derive(Default)]
pub(crate) struct Findings {
    pub changes: Vec<Change>,
    pub chunks: Vec<Chunk>,
    pub kept: Vec<KeptRecord>,
    /// What the image's objects stand for, once that is built.
    pub keys: Vec<Key>,
    pub counts: RecordCounts,
    pub damage: Vec<Damage>,
    pub pieces: Vec<Piece>,
    pub counters: CounterLog,
    pub deferred: DeferredLog,
    pub trace: fastreport_hwtrace::Notes,
}

impl Findings {
    /// Adds what was found next.
    pub fn append(&mut self, mut next: Self) {
        self.counters.append(next.counters, self.chunks.len());
        self.deferred.append(next.deferred);
        self.trace.append(next.trace);
        if self.changes.is_empty() {
            self.changes = next.changes;
        } else {
            self.changes.append(&mut next.changes);
        }
        self.chunks.append(&mut next.chunks);
        self.kept.append(&mut next.kept);
        self.pieces.append(&mut next.pieces);
        next.damage.into_iter().for_each(|damage| self.add_damage(damage));
        for (kind, count) in next.counts.records {
            *self.counts.records.entry(kind).or_default() += count;
        }
        for (event, (samples, lost)) in next.counts.events {
            let sums = self.counts.events.entry(event).or_default();
            *sums = (sums.0 + samples, sums.1.saturating_add(lost));
        }
        self.counts.lost_records = self.counts.lost_records.saturating_add(next.counts.lost_records);
    }

    /// Numbers the chunks of a whole lane, and carries times from each to the next.
    pub fn finish_lane(&mut self, lane: u32) {
        let mut time = 0;
        for chunk in &mut self.chunks {
            (chunk.lane, chunk.time_before) = (lane, time);
            if chunk.starts_untimed {
                widen(&mut chunk.times, time);
            }
            time = if chunk.last_time == 0 { time } else { chunk.last_time };
        }
    }

    fn add_damage(&mut self, damage: Damage) {
        let known = self.damage.iter().rev().take_while(|known| known.path == damage.path).count();
        match self.damage.last_mut().filter(|_| known > MAX_DAMAGE_REPORTS) {
            Some(last) => (last.length, last.defect) = (last.length.saturating_add(damage.length), Defect::Scattered),
            None => self.damage.push(damage),
        }
    }
}

#[inline(always)]
fn widen(range: &mut (u64, u64), time: u64) {
    *range = (range.0.min(time), range.1.max(time));
}

pub(super) struct Collector<'a> {
    session: &'a Session,
    container: &'a Container,
    registry: &'a Registry<'a>,
    lane: &'a Lane,
    timed: bool,
    /// Whether any event's samples depend on earlier or later records.
    stateful: bool,
    may_have_trace: bool,
    chunk_bytes: u32,
    chunk: Chunk,
    /// The time of the last timed record in the span.
    last_time: u64,
    samples: Vec<u64>,
    /// What has been kept since the registry was last told.
    kept_bytes: u64,
    found: Findings,
}

impl<'a> Collector<'a> {
    const NO_CHUNK: Chunk = Chunk {
        lane: 0,
        offset: 0,
        length: 0,
        samples: 0,
        times: (u64::MAX, 0),
        other_times: (u64::MAX, 0),
        time_before: 0,
        last_time: 0,
        starts_untimed: false,
    };

    pub fn new(session: &'a Session, container: &'a Container, registry: &'a Registry<'a>, lane: &'a Lane) -> Self {
        let stateful =
            |event: &fastreport_format::Event| event.attr.samples(field::READ) || DeferredLog::applies(&event.attr);
        Self {
            session,
            container,
            registry,
            lane,
            timed: clock_of(container) == Clock::Nanoseconds,
            stateful: container.events.iter().any(stateful),
            may_have_trace: crate::trace::is_possible(container),
            chunk_bytes: session.options.chunk_bytes.min(1 << 30) as u32,
            chunk: Self::NO_CHUNK,
            last_time: 0,
            samples: vec![0; container.events.len()],
            kept_bytes: 0,
            found: Findings::default(),
        }
    }

    pub fn finish(mut self) -> Findings {
        self.end_chunk();
        for (event, &samples) in self.samples.iter().enumerate().filter(|(_, samples)| **samples > 0) {
            self.found.counts.events.entry(event).or_default().0 += samples;
            *self.found.counts.records.entry(kind::SAMPLE).or_default() += samples;
        }
        self.found
    }

    #[inline(always)]
    fn add_to_chunk(&mut self, offset: u64, record: &Record<'_>, time: u64) {
        if self.chunk.offset + u64::from(self.chunk.length) != offset || self.chunk.length >= self.chunk_bytes {
            self.end_chunk();
            self.chunk.offset = offset;
        }
        self.chunk.length += record.size() as u32;
        if is_timed(time) {
            (self.chunk.last_time, self.last_time) = (time, time);
        }
    }

    #[inline(never)]
    fn note_state(&mut self, record: Record<'_>) {
        if let Some((_, attr, sample)) = self.container.decoder.sample(&record) {
            self.found.counters.note(attr, &sample);
            self.found.deferred.note(attr, &sample);
        }
    }

    #[cold]
    fn end_chunk(&mut self) {
        if self.chunk.length > 0 {
            self.kept_bytes += OVERHEAD;
            self.found.counters.end_chunk(self.found.chunks.len());
            self.found.deferred.end_chunk();
            self.found.chunks.push(std::mem::replace(&mut self.chunk, Self::NO_CHUNK));
        }
    }

    fn side_band(&mut self, record: &Record<'_>, stamp: Stamp, moment: u64) -> Option<()> {
        let what = match SideBand::parse(record)? {
            SideBand::Mmap(mmap) => self.registry.mapping(&mmap, record.mode())?,
            SideBand::Ksymbol(symbol) => self.registry.kernel_symbol(&symbol),
            SideBand::Fork(change) => What::Fork(change),
            SideBand::Comm(comm) => What::Comm {
                pid: comm.pid,
                tid: comm.tid,
                name: self.session.catalog.add_text(comm.name),
                exec: comm.exec,
            },
            SideBand::Exit(task) => {
                let buffer = (self.container.layout == Layout::Directory).then_some(self.lane.stream);
                What::Exit { pid: task.pid, tid: task.tid, place: exit_place(stamp.cpu, buffer) }
            }
            SideBand::Lost { records, .. } => {
                self.found.counts.lost_records = self.found.counts.lost_records.saturating_add(records);
                return None;
            }
            // These were dropped on purpose, by the recorder's BPF filter.
            SideBand::LostSamples(_) if record.misc & 1 << 15 != 0 => return None,
            SideBand::LostSamples(count) => {
                let lost = &mut self.found.counts.events.entry(stamp.event).or_default().1;
                *lost = lost.saturating_add(count);
                return None;
            }
            SideBand::DeferredCallchain { cookie, .. } => {
                self.found.deferred.supply(stamp.tid, cookie);
                return None;
            }
            SideBand::Cgroup { .. } | SideBand::Namespaces { .. } | SideBand::Switch { .. } => return None,
        };
        self.found.changes.push(Change { moment, what });
        Some(())
    }
}

impl Visitor for Collector<'_> {
    #[inline(always)]
    fn sample(&mut self, offset: u64, record: &Record<'_>, event: usize, time: u64) {
        self.add_to_chunk(offset, record, time);
        self.samples[event] += 1;
        self.chunk.samples += 1;
        match self.chunk.last_time {
            0 => self.chunk.starts_untimed = true,
            time => widen(&mut self.chunk.times, time),
        }
        if self.stateful {
            self.note_state(*record);
        }
    }

    fn record(&mut self, offset: u64, record: &Record<'_>, stamp: Stamp) {
        *self.found.counts.records.entry(record.kind).or_default() += 1;
        self.kept_bytes += match record.kind {
            kind::SWITCH | kind::SWITCH_CPU_WIDE if !self.may_have_trace => 0,
            kind::FINISHED_ROUND | kind::THROTTLE | kind::UNTHROTTLE | kind::CALLCHAIN_DEFERRED => 0,
            kind::COMPRESSED | kind::COMPRESSED2 => size_of::<Piece>() as u64,
            _ => record.size() as u64 + OVERHEAD,
        };
        if let Some(piece) = Piece::of(offset, record) {
            return self.found.pieces.push(piece);
        }
        self.add_to_chunk(offset, record, stamp.time);
        if is_hint(record) && record.kind < kind::FIRST_USER {
            return;
        }
        let time = if is_timed(stamp.time) { stamp.time } else { 0 };
        if record.kind < kind::FIRST_USER {
            widen(&mut self.chunk.other_times, time);
        }
        let position = self.lane.position(offset);
        let time = if stamp.time == u64::MAX { self.last_time } else { time };
        self.side_band(record, stamp, if self.timed { time } else { position });
        if self.may_have_trace || !matches!(record.kind, kind::SWITCH | kind::SWITCH_CPU_WIDE) {
            let time = if self.timed { self.last_time } else { position };
            self.found.trace.note(self.lane.stream, offset, record, Stamp { time, ..stamp });
        }
        if matches!(
            record.kind,
            kind::CGROUP | kind::NAMESPACES | kind::BUILD_ID | kind::ID_INDEX | kind::TIME_CONV | kind::AUXTRACE_INFO
                ..=kind::CPU_MAP | kind::EVENT_UPDATE
        ) {
            self.found.kept.push(KeptRecord {
                kind: record.kind,
                misc: record.misc,
                body: record.body.into(),
                stamp,
                position,
                moment: if self.timed { self.last_time } else { position },
            });
        }
    }

    fn damage(&mut self, offset: u64, length: u64, defect: Defect) {
        let path = self.container.streams[self.lane.stream].path.clone();
        self.found.add_damage(Damage { path, offset, length, defect });
    }

    fn has_had_enough(&mut self) -> bool {
        self.registry.reserve(std::mem::take(&mut self.kept_bytes)).is_err()
    }

    fn cut_record(&mut self, offset: u64, record: &Record<'_>) {
        self.found.pieces.extend(Piece::of(offset, record));
    }
}
