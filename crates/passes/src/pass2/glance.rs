//! A quick, rough look at a whole recording: the first records of chunks from all over it, each a *glimpse*.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::chunk::ChunkReader;
use super::pass::Pass;
use super::resolver::Resolver;
use super::sink::Sink;
use super::units::wanted_chunks;
use crate::model::Error;
use crate::pass1::RecordIndex;
use crate::recording::Recording;

/// A glimpse is this part of a chunk.
const GLIMPSED_PART: u32 = 64;
/// A worker claims so many at a time.
const CLAIMED_GLIMPSES: usize = 16;

/// It starts no workers. Any that have come together for a pass may [take part](Self::take_part).
pub struct Glance<'a> {
    recording: &'a Recording,
    records: &'a RecordIndex,
    pass: &'a Pass,
    chunks: Vec<u32>,
    claimed: AtomicUsize,
}

impl<'a> Glance<'a> {
    /// At no more than the `most` chunks of a `pass`. There is none if that has fewer than the `least`, or if its samples
    /// cannot each be read by themselves.
    pub fn new(recording: &'a Recording, pass: &'a Pass, least: usize, most: usize) -> Option<Self> {
        let records = recording.records()?;
        let is_plain = recording.sources.is_empty()
            && !records.stateful
            && records.schedule.entries.is_none()
            && records.streams.iter().all(|stream| stream.compressed.is_none());
        if !is_plain {
            return None;
        }
        let wanted = Vec::from_iter(wanted_chunks(records, pass).map(|(number, _)| number));
        let step = wanted.len().div_ceil(most.max(1)).max(1);
        (wanted.len() >= least).then(|| Self {
            recording,
            records,
            pass,
            chunks: wanted.into_iter().step_by(step).collect(),
            claimed: AtomicUsize::new(0),
        })
    }

    /// Gives glimpses to a sink until all are claimed. It is made only if any are left.
    pub fn take_part<S: Sink>(&self, make: impl FnOnce() -> S) -> Result<(), Error> {
        let claim = || self.chunks.chunks(CLAIMED_GLIMPSES).nth(self.claimed.fetch_add(1, Relaxed));
        let Some(first) = claim() else { return Ok(()) };
        let mut resolver = Resolver::new(self.recording, self.pass);
        let mut sink = make();
        let mut reader = ChunkReader::default();
        let mut buffer = Vec::new();
        for number in [first].into_iter().chain(std::iter::from_fn(claim)).flatten().map(|&number| number as usize) {
            self.pass.cancel.check()?;
            let bytes = self.records.read_start(&self.records.chunks[number], GLIMPSED_PART, &mut buffer)?;
            reader.replay(self.records, number, bytes, None, &mut resolver, &mut sink)?;
        }
        resolver.release_repeats(&mut sink);
        sink.finish();
        Ok(())
    }
}
