//! What pass one keeps, of one span of records or of many.

use std::collections::{BTreeMap, BTreeSet};

use fastreport_format::{Damage, Defect, Endian, Piece, Record, Stamp};
use fastreport_units::{Moment, Pid, Timestamp};

use super::changes::Change;
use super::chunk::{Chunk, RecordPosition};
use super::counters::CounterLog;
use super::deferred::DeferredLog;
use super::object_key::ObjectKeys;
use super::runs::Runs;

/// A file can be damaged in more places than anyone wants to hear of. Beyond this, they are reported as one.
const MAX_DAMAGE_REPORTS: usize = 16;

#[derive(Clone, Debug, Default)]
pub struct RecordCounts {
    /// By record type.
    pub records: BTreeMap<u32, u64>,
    /// By the event's index.
    pub events: BTreeMap<usize, EventCounts>,
    pub lost_records: u64,
    /// The processes that were running already, and whose mappings the recorder ran out of time to read.
    pub unfinished_scans: BTreeSet<Pid>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct EventCounts {
    pub samples: u64,
    pub lost_samples: u64,
}

impl RecordCounts {
    pub fn samples(&self) -> u64 {
        self.events.values().fold(0, |sum, event| event.samples.saturating_add(sum))
    }

    pub fn lost_samples(&self) -> u64 {
        self.events.values().fold(0, |sum, event| event.lost_samples.saturating_add(sum))
    }
}

/// A rare record that is kept whole.
#[derive(Clone, Debug)]
pub struct KeptRecord {
    pub kind: u32,
    pub misc: u16,
    pub body: Box<[u8]>,
    pub stamp: Stamp,
    pub position: RecordPosition,
    /// The time of the last timed record up to it, or its position if there are no times.
    pub moment: Moment,
}

impl KeptRecord {
    pub fn record(&self, endian: Endian) -> Record<'_> {
        Record { kind: self.kind, misc: self.misc, body: &self.body, endian }
    }
}

#[derive(Default)]
pub(crate) struct Findings {
    pub changes: Runs<Change>,
    pub chunks: Vec<Chunk>,
    pub kept: Vec<KeptRecord>,
    /// What the image's objects stand for, once that is built.
    pub keys: ObjectKeys,
    pub counts: RecordCounts,
    pub damage: Vec<Damage>,
    pub pieces: Vec<Piece>,
    pub counters: CounterLog,
    pub deferred: DeferredLog,
    pub trace: fastreport_hwtrace::TraceRecords,
}

impl Findings {
    /// Adds what was found next.
    pub fn append(&mut self, mut next: Self) {
        self.counters.append(next.counters, self.chunks.len());
        self.deferred.append(next.deferred);
        self.trace.append(next.trace);
        self.changes.append(next.changes);
        self.chunks.append(&mut next.chunks);
        self.kept.append(&mut next.kept);
        self.pieces.append(&mut next.pieces);
        next.damage.into_iter().for_each(|damage| self.add_damage(damage));
        for (kind, count) in next.counts.records {
            *self.counts.records.entry(kind).or_default() += count;
        }
        for (event, counts) in next.counts.events {
            let sums = self.counts.events.entry(event).or_default();
            sums.samples += counts.samples;
            sums.lost_samples = sums.lost_samples.saturating_add(counts.lost_samples);
        }
        self.counts.unfinished_scans.append(&mut next.counts.unfinished_scans);
        self.counts.lost_records = self.counts.lost_records.saturating_add(next.counts.lost_records);
    }

    /// Numbers the chunks of a whole stream, and carries times from each to the next.
    pub fn finish_stream(&mut self, stream: u32) {
        let mut time = Timestamp::NONE;
        for chunk in &mut self.chunks {
            chunk.stream = stream;
            chunk.time_before = time;
            if chunk.starts_untimed {
                chunk.sample_times.include(time);
            }
            if chunk.last_time != Timestamp::NONE {
                time = chunk.last_time;
            }
        }
    }

    pub fn add_damage(&mut self, damage: Damage) {
        let known = self.damage.iter().rev().take_while(|known| known.path == damage.path).count();
        match self.damage.last_mut() {
            Some(last) if known > MAX_DAMAGE_REPORTS => {
                last.length = last.length.saturating_add(damage.length);
                last.defect = Defect::Scattered;
            }
            _ => self.damage.push(damage),
        }
    }
}
