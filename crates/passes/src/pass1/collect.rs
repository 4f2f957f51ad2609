//! Takes the records of one span, and keeps what pass one needs of them.

use fastreport_format::write::is_hint;
use fastreport_format::{
    Attr, Container, Damage, Defect, Layout, Piece, Record, SideBand, Stamp, Visitor, feature, field, kind,
};
use fastreport_image::{Clock, CpuKey};
use fastreport_units::{Moment, Timestamp};

use super::changes::{Change, ChangeKind};
use super::chunk::{Chunk, RecordStream, clock_of};
use super::deferred::DeferredLog;
use super::findings::{Findings, KeptRecord};
use super::registry::{KnownTexts, Registry, SPAN_SIGHTINGS, Sighting};
use crate::session::Session;

/// About what keeping a record or a chunk takes, beside the record's own bytes.
const OVERHEAD: u64 = 96;
/// Set in `misc` of the last mapping that the recorder read from `/proc/PID/maps` before it gave up.
const PROC_MAP_PARSE_TIMEOUT: u16 = 1 << 12;
/// An ordered pass holds the text of one chunk of each file, so chunks shrink as files become many.
const ALL_FILES_CHUNK_BYTES: u64 = 12 << 20;

pub(super) struct Collector<'a> {
    session: &'a Session,
    container: &'a Container,
    registry: &'a Registry<'a>,
    known: KnownTexts,
    stream: &'a RecordStream,
    timed: bool,
    /// Whether any event's samples depend on earlier or later records.
    stateful: bool,
    may_have_trace: bool,
    chunk_bytes: u32,
    chunk: Chunk,
    /// The time of the last timed record in the span.
    last_time: Timestamp,
    samples: Vec<u64>,
    /// By type, the kernel's other records.
    records: [u64; kind::FIRST_USER as usize],
    /// What has been kept since the registry was last told.
    kept_bytes: u64,
    sightings: Vec<Sighting>,
    found: Findings,
}

impl<'a> Collector<'a> {
    pub fn new(
        session: &'a Session,
        container: &'a Container,
        registry: &'a Registry<'a>,
        stream: &'a RecordStream,
    ) -> Self {
        let stateful =
            |event: &fastreport_format::Event| event.attr.samples(field::READ) || DeferredLog::applies(&event.attr);
        Self {
            session,
            container,
            registry,
            known: KnownTexts::default(),
            stream,
            timed: clock_of(container) == Clock::Nanoseconds,
            stateful: container.events.iter().any(stateful),
            may_have_trace: may_have_trace(container),
            chunk_bytes: session
                .options
                .chunk_bytes
                .min(ALL_FILES_CHUNK_BYTES / container.streams.len().clamp(1, 1024) as u64)
                as u32,
            chunk: Chunk::EMPTY,
            last_time: Timestamp::NONE,
            samples: vec![0; container.events.len()],
            records: [0; _],
            kept_bytes: 0,
            sightings: Vec::new(),
            found: Findings::default(),
        }
    }

    pub fn finish(mut self) -> Findings {
        self.end_chunk();
        for (event, &samples) in self.samples.iter().enumerate().filter(|(_, samples)| **samples > 0) {
            self.found.counts.events.entry(event).or_default().samples += samples;
            *self.found.counts.records.entry(kind::SAMPLE).or_default() += samples;
        }
        for (kind, count) in (0..).zip(self.records).filter(|&(_, count)| count > 0) {
            *self.found.counts.records.entry(kind).or_default() += count;
        }
        self.found.changes.shrink_to_fit();
        self.registry.read_ahead(&self.found.changes, self.sightings);
        self.found
    }

    #[inline(always)]
    fn add_to_chunk(&mut self, offset: u64, record: &Record<'_>, time: Timestamp) {
        if self.chunk.offset + u64::from(self.chunk.length) != offset || self.chunk.length >= self.chunk_bytes {
            self.start_chunk(offset, *record);
        }
        self.chunk.length += record.size() as u32;
        if time.is_known() {
            self.chunk.last_time = time;
            self.last_time = time;
        }
    }

    #[inline(always)]
    fn count(&mut self, record: &Record<'_>) {
        match self.records.get_mut(record.kind as usize) {
            Some(count) => *count += 1,
            None => *self.found.counts.records.entry(record.kind).or_default() += 1,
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
    fn start_chunk(&mut self, offset: u64, first: Record<'_>) {
        self.end_chunk();
        self.chunk.offset = offset;
        if first.kind == kind::SAMPLE
            && self.sightings.len() < SPAN_SIGHTINGS
            && let Some((_, _, sample)) = self.container.decoder.sample(&first)
        {
            self.sightings.push(Sighting { pid: sample.ids.pid, ip: sample.ip });
        }
    }

    #[cold]
    fn end_chunk(&mut self) {
        if self.chunk.length > 0 {
            self.kept_bytes += OVERHEAD;
            self.found.counters.end_chunk(self.found.chunks.len());
            self.found.deferred.end_chunk();
            self.found.chunks.push(std::mem::replace(&mut self.chunk, Chunk::EMPTY));
        }
    }

    #[inline(always)]
    fn side_band(&mut self, record: &Record<'_>, stamp: Stamp, moment: Moment) -> Option<()> {
        let kind = match SideBand::parse(record)? {
            SideBand::Mmap(mmap) => {
                if record.misc & PROC_MAP_PARSE_TIMEOUT != 0 {
                    self.found.counts.unfinished_scans.insert(mmap.ids.pid);
                }
                self.registry.mapping(&mmap, record.mode(), &mut self.known)?
            }
            SideBand::Ksymbol(symbol) => self.registry.kernel_symbol(&symbol),
            SideBand::Fork(change) => ChangeKind::Fork(change),
            SideBand::Comm(comm) => ChangeKind::Comm {
                ids: comm.ids,
                name: self.known.get(comm.name, &self.session.catalog).id,
                exec: comm.exec,
            },
            SideBand::Exit(task) => {
                let buffer = (self.container.layout == Layout::Directory).then_some(self.stream.file);
                ChangeKind::Exit { ids: task.ids, cpu: CpuKey::of(stamp.cpu, buffer) }
            }
            SideBand::Lost { records, .. } => {
                self.found.counts.lost_records = self.found.counts.lost_records.saturating_add(records);
                return None;
            }
            // These were dropped on purpose, by the recorder's BPF filter.
            SideBand::LostSamples(_) if record.misc & 1 << 15 != 0 => return None,
            SideBand::LostSamples(count) => {
                let lost = &mut self.found.counts.events.entry(stamp.event).or_default().lost_samples;
                *lost = lost.saturating_add(count);
                return None;
            }
            SideBand::DeferredCallchain { cookie, .. } => {
                self.found.deferred.supply(stamp.ids.tid, cookie);
                return None;
            }
            SideBand::Cgroup { .. } | SideBand::Namespaces { .. } | SideBand::Switch { .. } => return None,
        };
        self.found.changes.push(Change { moment, kind });
        Some(())
    }
}

impl Visitor for Collector<'_> {
    #[inline(always)]
    fn sample(&mut self, offset: u64, record: &Record<'_>, event: usize, time: Timestamp) {
        self.add_to_chunk(offset, record, time);
        self.samples[event] += 1;
        self.chunk.samples += 1;
        if !time.is_known() {
            self.chunk.has_untimed_samples = true;
        }
        match self.chunk.last_time {
            Timestamp::NONE => self.chunk.starts_untimed = true,
            time => self.chunk.sample_times.include(time),
        }
        if self.stateful {
            self.note_state(*record);
        }
    }

    /// Only a trace needs more of a switch than its time.
    #[inline(always)]
    fn switch(&mut self, offset: u64, record: &Record<'_>, stamp: Stamp) {
        if self.may_have_trace {
            return self.record(offset, record, stamp);
        }
        self.count(record);
        self.add_to_chunk(offset, record, stamp.time);
        self.chunk.side_band_times.include(if stamp.time.is_known() { stamp.time } else { Timestamp::NONE });
    }

    #[inline(never)]
    fn record(&mut self, offset: u64, record: &Record<'_>, stamp: Stamp) {
        self.count(record);
        self.kept_bytes += match record.kind {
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
        let time = if stamp.time.is_known() { stamp.time } else { Timestamp::NONE };
        if record.kind < kind::FIRST_USER {
            self.chunk.side_band_times.include(time);
        }
        let position = self.stream.position(offset);
        let time = if stamp.time == Timestamp::MAX { self.last_time } else { time };
        self.side_band(record, stamp, if self.timed { Moment::at(time) } else { position.moment() });
        let moment = if self.timed { Moment::at(self.last_time) } else { position.moment() };
        self.found.trace.note(self.stream.file, offset, record, Stamp { time: moment.time(), ..stamp });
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
                moment,
            });
        }
    }

    fn damage(&mut self, offset: u64, length: u64, defect: Defect) {
        let path = self.container.streams[self.stream.file].path.clone();
        self.found.add_damage(Damage { path, offset, length, defect });
    }

    fn has_had_enough(&mut self) -> bool {
        self.registry.reserve(std::mem::take(&mut self.kept_bytes)).is_err() || self.session.cancel.is_cancelled()
    }

    fn cut_record(&mut self, offset: u64, record: &Record<'_>) {
        self.found.pieces.extend(Piece::of(offset, record));
    }
}

/// Whether a recording could have AUX data, which only a PMU with a dynamic type writes. One that was streamed or cut
/// short has no header to say so.
fn may_have_trace(container: &Container) -> bool {
    let has_header = container.layout != Layout::Pipe && !container.features.sections.is_empty();
    let is_dynamic = || container.events.iter().any(|event| event.attr.kind > Attr::BREAKPOINT);
    container.features.has(feature::AUXTRACE) || (!has_header && is_dynamic())
}
