//! Reading chunks back, and turning their records into raw samples.

use std::sync::{Mutex, PoisonError};

use fastreport_format::{
    self as format, Cause, Container, Extras, Inflater, Layout, Plain, ReadAt, Record, SideBand, Words, field,
    is_timed, kind,
};
use fastreport_image::Clock;
use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use super::counters::{CounterStarts, Periods};
use super::deferred::{DeferredLog, Ticket, ticket};
use super::resolver::Resolver;
use super::{Note, RawSample, Sink, streak};
use crate::pass1::{Chunk, Findings, KeptRecord, Key, Lane};

/// The sample fields that lie after the call chain.
const EXTRAS: u64 = !(field::TRAILER | field::IP | field::ADDR | field::PERIOD | field::READ | field::CALLCHAIN);

pub(crate) struct Records {
    pub container: Container,
    pub lanes: Vec<Lane>,
    /// In order of lane and offset.
    pub chunks: Vec<Chunk>,
    pub kept: Vec<KeptRecord>,
    pub keys: Vec<Key>,
    counter_starts: CounterStarts,
    stray_chains: HashMap<Ticket, Box<[u8]>>,
    /// Whether a chunk must be looked through before its samples can be read.
    stateful: bool,
}

/// A worker's scratch space for the state within a chunk.
#[derive(Default)]
pub(super) struct ChunkState {
    periods: Periods,
    /// Where in the chunk each deferred chain's record lies.
    chains: HashMap<Ticket, usize>,
}

impl Records {
    pub fn new(container: Container, lanes: Vec<Lane>, found: Findings) -> Result<Self, format::Error> {
        let stateful =
            container.events.iter().any(|event| event.attr.samples(field::READ) || DeferredLog::applies(&event.attr));
        let (chunks, counter_starts) = (found.chunks, found.counters.finish());
        let (kept, keys) = (found.kept, found.keys);
        let mut records =
            Self { container, lanes, chunks, kept, keys, counter_starts, stray_chains: HashMap::default(), stateful };
        if !found.deferred.strays.is_empty() {
            records.stray_chains = records.fetch_chains(&found.deferred.strays)?;
        }
        Ok(records)
    }

    /// Reads a chunk. The chunks of a compressed lane must be read in order, through one `inflater`.
    pub(super) fn read<'a, 'b>(
        &'a self,
        chunk: &Chunk,
        inflater: &mut Option<Inflater<'a>>,
        buffer: &'b mut Vec<u8>,
    ) -> Result<&'b [u8], format::Error> {
        let (lane, length) = (&self.lanes[chunk.lane as usize], chunk.length as usize);
        let mut stream = &self.container.streams[lane.stream];
        let fail = |cause| format::Error::new(&self.container.streams[lane.stream].path, cause);
        // Skipping in compressed data decodes into this buffer, so it is never left small.
        buffer.resize(buffer.len().max(length).max(1 << 16), 0);
        let count = match (&lane.compressed, inflater) {
            (None, _) => stream.read_at(chunk.offset, &mut buffer[..length]),
            (_, Some(inflater)) => inflater.read_at(chunk.offset, &mut buffer[..length]),
            (Some(pieces), inflater) => Inflater::new(stream, pieces.clone())
                .and_then(|new| inflater.insert(new).read_at(chunk.offset, &mut buffer[..length])),
        };
        if count.map_err(|cause| fail(Cause::Io(cause)))? < length {
            return Err(fail(Cause::Changed));
        }
        Ok(&buffer[..length])
    }

    /// Resolves the samples in `bytes`, which are those of chunk number `index`.
    #[inline]
    pub(super) fn replay(
        &self,
        index: usize,
        bytes: &[u8],
        state: &mut ChunkState,
        resolver: &mut Resolver<'_>,
        sink: &mut impl Sink,
    ) -> Result<(), format::Error> {
        let (chunk, decoder, machine) = (&self.chunks[index], &self.container.decoder, resolver.locator.machine);
        let (lane, endian, no_extras) = (&self.lanes[chunk.lane as usize], decoder.endian, Extras::default());
        let changed = || format::Error::new(&self.container.streams[lane.stream].path, Cause::Changed);
        let buffer = (self.container.layout == Layout::Directory).then_some(lane.stream);
        let moment = |time: u64, at: usize, pid: u32| match machine.clock {
            Clock::Nanoseconds => time,
            Clock::Unordered if !machine.anchored.contains(&(lane.stream as u32, pid)) => u64::MAX - 1,
            _ => lane.position(chunk.offset + at as u64),
        };
        if self.stateful {
            self.look_ahead(index, bytes, state);
        }

        let (mut records, mut time) = (format::Records::new(bytes, endian), chunk.time_before);
        let has_streaks = machine.clock == Clock::Nanoseconds && !self.stateful;
        let mut alike = [Plain::default(); streak::LONGEST];
        while let Some((at, record)) = records.next() {
            if record.kind != kind::SAMPLE {
                let mut stamp = decoder.trailer(&record);
                stamp.time = if stamp.time == u64::MAX { time } else { stamp.time };
                time = if stamp.time == 0 { time } else { stamp.time };
                if resolver.query.notes
                    && record.kind < kind::FIRST_USER
                    && !format::write::is_hint(&record)
                    && resolver.query.wants_times((stamp.time, stamp.time))
                {
                    sink.note(
                        &Note { record: &record, stamp, moment: moment(stamp.time, at, stamp.pid) },
                        &mut resolver.locator,
                    );
                }
                continue;
            }
            let (event, attr, sample) = decoder.sample(&record).ok_or_else(changed)?;
            time = if is_timed(sample.time) { sample.time } else { time };
            let parsed;
            let extras = if attr.samples(EXTRAS) {
                parsed = sample.extras(attr, endian).ok_or_else(changed)?;
                &parsed
            } else {
                &no_extras
            };
            let mut raw = RawSample {
                event,
                time,
                moment: moment(time, at, sample.pid),
                cpu: sample.cpu,
                pid: sample.pid,
                tid: sample.tid,
                comm: None,
                origin: None,
                mode: record.mode(),
                ip: sample.ip,
                addr: sample.addr,
                count: 1,
                period: sample.period,
                callchain: [sample.callchain, Words::default()],
                extras,
                flags: 0,
                record: Some(&record),
                buffer,
            };
            if self.stateful {
                if let Some(ticket) = ticket(attr, &sample) {
                    raw.callchain[1] = self.deferred_chain(ticket, bytes, state).unwrap_or_default();
                }
                if attr.samples(field::READ) {
                    for counter in sample.counters(attr) {
                        if let (period @ 1.., Some(event)) = (state.periods.next(), decoder.event_of(counter.id)) {
                            resolver.resolve(&RawSample { event, period, ..raw }, sink);
                        }
                    }
                    continue;
                }
            }
            let shape = decoder.shape(event).filter(|_| has_streaks);
            match shape.and_then(|shape| resolver.resolve_streak(&raw, shape.alike(&bytes[at..]), &mut alike, sink)) {
                Some((length, last_time)) => {
                    records.seek(at + length);
                    time = last_time;
                }
                None => resolver.resolve(&raw, sink),
            }
        }
        if records.is_finished() { Ok(()) } else { Err(changed()) }
    }

    fn look_ahead(&self, index: usize, bytes: &[u8], state: &mut ChunkState) {
        let decoder = &self.container.decoder;
        state.chains.clear();
        for (at, record) in format::Records::new(bytes, decoder.endian) {
            if record.kind == kind::SAMPLE {
                decoder.sample(&record).inspect(|(_, attr, sample)| state.periods.note(attr, sample));
            } else if let Some((ticket, _)) = self.as_deferred_chain(&record) {
                state.chains.insert(ticket, at);
            }
        }
        state.periods.settle(index, &self.counter_starts);
    }

    fn deferred_chain<'a>(&'a self, ticket: Ticket, bytes: &'a [u8], state: &ChunkState) -> Option<Words<'a>> {
        let endian = self.container.decoder.endian;
        match state.chains.get(&ticket) {
            Some(&at) => Some(self.as_deferred_chain(&Record::parse(&bytes[at..], endian)?)?.1),
            None => Some(Words::new(self.stray_chains.get(&ticket)?, endian)),
        }
    }

    fn as_deferred_chain<'a>(&self, record: &Record<'a>) -> Option<(Ticket, Words<'a>)> {
        let parsed = (record.kind == kind::CALLCHAIN_DEFERRED).then(|| SideBand::parse(record))??;
        let SideBand::DeferredCallchain { cookie, callchain } = parsed else { return None };
        Some(((self.container.decoder.trailer(record).tid, cookie), callchain))
    }

    fn fetch_chains(&self, wanted: &HashSet<Ticket>) -> Result<HashMap<Ticket, Box<[u8]>>, format::Error> {
        let together = |a: &Chunk, b: &Chunk| a.lane == b.lane && self.lanes[a.lane as usize].compressed.is_some();
        let found = Mutex::new(HashMap::default());
        self.chunks.par_chunk_by(together).try_for_each_init(Vec::new, |buffer, chunks| {
            let mut inflater = None;
            for chunk in chunks {
                let records =
                    format::Records::new(self.read(chunk, &mut inflater, buffer)?, self.container.decoder.endian);
                let chains = records.filter_map(|(_, record)| self.as_deferred_chain(&record));
                for (ticket, chain) in chains.filter(|(ticket, _)| wanted.contains(ticket)) {
                    found.lock().unwrap_or_else(PoisonError::into_inner).insert(ticket, chain.bytes().into());
                }
            }
            Ok(())
        })?;
        Ok(found.into_inner().unwrap_or_else(PoisonError::into_inner))
    }
}
