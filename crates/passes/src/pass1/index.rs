//! The index of a recording's records, and reading its chunks back.

use std::sync::{Mutex, PoisonError};

use fastreport_format::{self as format, Cause, Container, Inflater, ReadAt, Record, SideBand, Words, field, kind};
use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use super::chunk::{Chunk, RecordStream};
use super::counters::CounterStarts;
use super::deferred::{CookieKey, DeferredLog};
use super::findings::{Findings, KeptRecord};
use super::object_key::ObjectKeys;
use crate::schedule::Schedule;

pub struct RecordIndex {
    pub container: Container,
    pub streams: Vec<RecordStream>,
    /// In order of stream and offset.
    pub chunks: Vec<Chunk>,
    pub kept: Vec<KeptRecord>,
    pub keys: ObjectKeys,
    pub schedule: Schedule,
    pub(crate) counter_starts: CounterStarts,
    /// The deferred call chains that lie in another chunk than their samples.
    pub(crate) stray_chains: HashMap<CookieKey, Box<[u8]>>,
    /// Whether a chunk must be looked through before its samples can be read.
    pub(crate) stateful: bool,
}

impl RecordIndex {
    pub(crate) fn new(
        container: Container,
        streams: Vec<RecordStream>,
        found: Findings,
    ) -> Result<Self, format::Error> {
        let stateful =
            container.events.iter().any(|event| event.attr.samples(field::READ) || DeferredLog::applies(&event.attr));
        let mut index = Self {
            container,
            streams,
            chunks: found.chunks,
            kept: found.kept,
            keys: found.keys,
            schedule: Schedule::default(),
            counter_starts: found.counters.finish(),
            stray_chains: HashMap::default(),
            stateful,
        };
        if !found.deferred.strays.is_empty() {
            index.stray_chains = index.fetch_chains(&found.deferred.strays)?;
        }
        Ok(index)
    }

    pub fn stream_of(&self, chunk: &Chunk) -> &RecordStream {
        &self.streams[chunk.stream as usize]
    }

    /// Reads a chunk. The chunks of a compressed stream must be read in order, through one `inflater`.
    pub(crate) fn read<'a, 'b>(
        &'a self,
        chunk: &Chunk,
        inflater: &mut Option<Inflater<'a>>,
        buffer: &'b mut Vec<u8>,
    ) -> Result<&'b [u8], format::Error> {
        let stream = self.stream_of(chunk);
        let length = chunk.length as usize;
        let mut file = &self.container.streams[stream.file];
        let fail = |cause| format::Error::new(&self.container.streams[stream.file].path, cause);
        // Chunks differ a little, and the buffer is not to double for that.
        if buffer.len() < length {
            *buffer = vec![0; length + length / 16];
        }
        let count = match (&stream.compressed, inflater) {
            (None, _) => file.read_at(chunk.offset, &mut buffer[..length]),
            (_, Some(inflater)) => inflater.read_at(chunk.offset, &mut buffer[..length]),
            (Some(pieces), inflater) => Inflater::new(file, pieces.clone())
                .and_then(|new| inflater.insert(new).read_at(chunk.offset, &mut buffer[..length])),
        };
        if count.map_err(|cause| fail(Cause::Io(cause)))? < length {
            return Err(fail(Cause::Changed));
        }
        Ok(&buffer[..length])
    }

    /// Reads the records that start in the first of so many `parts` of a plain chunk. An unusually long one is left out.
    pub(crate) fn read_start<'b>(
        &self,
        chunk: &Chunk,
        parts: u32,
        buffer: &'b mut Vec<u8>,
    ) -> Result<&'b [u8], format::Error> {
        let wanted = chunk.length.div_ceil(parts);
        let usual_record = chunk.length / chunk.samples.max(1);
        let length = wanted.saturating_add(usual_record.saturating_mul(4)).min(chunk.length);
        let bytes = self.read(&Chunk { length, ..*chunk }, &mut None, buffer)?;
        let records = format::Records::new(bytes, self.container.decoder.endian);
        let last = records.take_while(|&(at, _)| at < wanted as usize).last();
        Ok(&bytes[..last.map_or(0, |(at, record)| at + record.size())])
    }

    /// Reads the chunks that are `wanted` once more, in parallel, and calls `visit` with each and its records.
    pub fn visit_chunks(
        &self,
        wanted: impl Fn(&Chunk) -> bool + Sync,
        visit: impl Fn(&Chunk, format::Records<'_>) + Sync,
    ) -> Result<(), format::Error> {
        let together = |a: &Chunk, b: &Chunk| a.stream == b.stream && self.stream_of(a).compressed.is_some();
        self.chunks.par_chunk_by(together).try_for_each_init(Vec::new, |buffer, chunks| {
            let mut inflater = None;
            for chunk in chunks.iter().filter(|chunk| wanted(chunk)) {
                let bytes = self.read(chunk, &mut inflater, buffer)?;
                visit(chunk, format::Records::new(bytes, self.container.decoder.endian));
            }
            Ok(())
        })
    }

    /// Reads all chunks once more, in order of file and offset, and calls `visit` with each and its records.
    pub fn visit_chunks_in_order<E: From<format::Error>>(
        &self,
        mut visit: impl FnMut(&Chunk, format::Records<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut buffer = Vec::new();
        for chunks in self.chunks.chunk_by(|a, b| a.stream == b.stream) {
            let mut inflater = None;
            for chunk in chunks {
                let bytes = self.read(chunk, &mut inflater, &mut buffer)?;
                visit(chunk, format::Records::new(bytes, self.container.decoder.endian))?;
            }
        }
        Ok(())
    }

    pub(crate) fn as_deferred_chain<'a>(&self, record: &Record<'a>) -> Option<(CookieKey, Words<'a>)> {
        if record.kind != kind::CALLCHAIN_DEFERRED {
            return None;
        }
        let SideBand::DeferredCallchain { cookie, callchain } = SideBand::parse(record)? else { return None };
        Some((CookieKey { tid: self.container.decoder.trailer(record).ids.tid, cookie }, callchain))
    }

    fn fetch_chains(&self, wanted: &HashSet<CookieKey>) -> Result<HashMap<CookieKey, Box<[u8]>>, format::Error> {
        let found = Mutex::new(HashMap::default());
        self.visit_chunks(
            |_| true,
            |_, records| {
                let chains = records.filter_map(|(_, record)| self.as_deferred_chain(&record));
                for (key, chain) in chains.filter(|(key, _)| wanted.contains(key)) {
                    found.lock().unwrap_or_else(PoisonError::into_inner).insert(key, chain.bytes().into());
                }
            },
        )?;
        Ok(found.into_inner().unwrap_or_else(PoisonError::into_inner))
    }
}

/// The highest ring buffer that the recorder opened.
pub fn highest_buffer(container: &Container, kept: &[KeptRecord]) -> Option<u64> {
    let indexes = kept.iter().filter(|kept| kept.kind == kind::ID_INDEX).filter_map(|kept| {
        let mut from = kept.record(container.decoder.endian).reader();
        let count = from.u64()?;
        // An event without a buffer has -1 there.
        from.words(count.checked_mul(4)?)?.iter().skip(1).step_by(4).filter(|&index| index < 0xffff_ffff).max()
    });
    indexes.max()
}
