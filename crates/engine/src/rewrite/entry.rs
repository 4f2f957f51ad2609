//! What the workers hand to the writer: a record, and what the writer must know about it.

use std::io;

use fastreport_format::write::{NewSample, Tail, Writer, has_same_tail};
use fastreport_format::{CpuMode, Endian, Reader, Record, field};

use super::needs::{Finder, Need};
use super::plan::{Plan, has_same_layout};
use crate::catalog::TextId;
use crate::locator::Locator;
use crate::pass2::{Formatter, Note};
use crate::sample::Sample;
use crate::stack::deferred_cookie;

const USER_MARKER: u64 = -512i64 as u64;
const FIRST_MARKER: u64 = -4095i64 as u64;
/// In place of an event.
const NOT_A_SAMPLE: u32 = u32::MAX;

pub(super) enum Entry<'a> {
    Sample(SampleEntry<'a>),
    /// A kernel record as it was recorded, and its moment.
    Note(Record<'a>, u64),
}

pub(super) struct SampleEntry<'a> {
    pub event: usize,
    pub moment: u64,
    pub pid: u32,
    pub tid: u32,
    pub cpu: u32,
    pub comm: TextId,
    /// The index of the file that it came from.
    pub stream: usize,
    needs: &'a [[u8; Need::SIZE]],
    /// In the layout of the copy.
    pub record: &'a [u8],
}

impl SampleEntry<'_> {
    pub fn needs(&self) -> impl Iterator<Item = Need> {
        self.needs.iter().filter_map(|bytes| Need::decode(bytes))
    }
}

impl<'a> Entry<'a> {
    #[inline]
    pub fn decode(bytes: &'a [u8], plan: &Plan<'_>) -> io::Result<Self> {
        let mut from = Reader::new(bytes, Endian::Little);
        let mut read = || {
            let (event, moment) = (from.u32()?, from.u64()?);
            if event == NOT_A_SAMPLE {
                return Some(Self::Note(Record::parse(from.rest(), plan.endian)?, moment));
            }
            let (pid, tid, cpu, comm) = (from.u32()?, from.u32()?, from.u32()?, TextId(from.u32()?));
            let (event, stream, count) = (event as usize, from.u32()? as usize, u64::from(from.u32()?));
            let needs = from.take(count * Need::SIZE as u64)?.as_chunks().0;
            let record = Some(from.rest()).filter(|record| !record.is_empty())?;
            Some(Self::Sample(SampleEntry { event, moment, pid, tid, cpu, comm, stream, needs, record }))
        };
        read().ok_or_else(|| io::Error::other("a sample is too long for a record once it has its time and id"))
    }
}

pub(super) struct Encoder<'a> {
    plan: &'a Plan<'a>,
    finder: Finder<'a>,
    /// For each event, whether its records can be copied.
    is_unchanged: Vec<bool>,
    callchain: Vec<u64>,
}

impl<'a> Encoder<'a> {
    pub fn new(plan: &'a Plan<'a>) -> Self {
        let events = plan.recording.events.iter().zip(&plan.events);
        let reads = plan.container.events.iter().any(|event| event.attr.samples(field::READ));
        let is_unchanged = events.map(|(old, new)| !reads && has_same_layout(&old.attr, &new.attr)).collect();
        Self { plan, finder: Finder::new(plan), is_unchanged, callchain: Vec::new() }
    }

    /// Writes a sample field by field, with a deferred call chain joined to it.
    fn lay_out(&mut self, sample: &Sample<'_>, to: &mut Writer<'_>) {
        let (decoder, event) = (&self.plan.container.decoder, sample.event.index);
        let (attr, [chain, deferred]) = (&self.plan.events[event].attr, sample.raw.callchain);
        let own = chain.len() - if deferred_cookie(chain).is_some() { 2 } else { 0 };
        self.callchain.clear();
        self.callchain.extend(chain.iter().take(own));
        self.callchain.extend(deferred.get(0).filter(|&first| first < FIRST_MARKER).map(|_| USER_MARKER));
        self.callchain.extend(deferred.iter());

        let recorded = sample.record.and_then(|record| decoder.sample(record));
        let id = recorded
            .filter(|(of, _, recorded)| *of == event && recorded.id != 0 && self.plan.container.events.len() > 1);
        let &Sample { pid, tid, time, addr, cpu, period, extras, .. } = sample;
        let new = NewSample {
            misc: sample.record.map_or_else(|| misc_of(sample.raw.mode), |record| record.misc),
            id: id.map_or(self.plan.first_id(event), |(.., recorded)| recorded.id),
            ip: sample.raw.ip,
            callchain: &self.callchain,
            tail: recorded.filter(|(_, old, _)| has_same_tail(old, attr)).map(|(.., recorded)| Tail::of(&recorded)),
            pid,
            tid,
            time,
            addr,
            cpu,
            period,
            extras,
        };
        // The writer refuses an entry that has no record.
        _ = to.sample(attr, &new);
    }
}

impl Formatter for Encoder<'_> {
    fn sample(&mut self, sample: &Sample<'_>, locator: &mut Locator<'_>, out: &mut Vec<u8>) {
        let (event, tasks) = (sample.event.index, &locator.machine.image.tasks);
        let process = sample.task.filter(|_| sample.pid == u32::MAX).map_or(sample.pid, |task| tasks.get(task).pid);
        let needs = self.finder.needs(sample, process, locator);
        let mut head = Writer::new(out, Endian::Little);
        head.u32(event as u32).u64(sample.moment).u32(process).u32(sample.tid).u32(sample.cpu).u32(sample.comm.0);
        head.u32(sample.raw.buffer.unwrap_or(0) as u32).u32(needs.len() as u32);
        needs.iter().for_each(|need| need.encode(&mut head));

        let (start, attr) = (out.len(), &self.plan.events[event].attr);
        let mut to = Writer::new(out, self.plan.endian);
        match sample.record.filter(|_| self.is_unchanged[event] && deferred_cookie(sample.raw.callchain[0]).is_none()) {
            Some(record) => {
                to.copy(record).set_sample_time(start, attr, sample.time);
                if sample.tid != sample.raw.tid {
                    to.set_sample_task(start, attr, (sample.pid, sample.tid));
                }
            }
            None => self.lay_out(sample, &mut to),
        }
    }

    fn note(&mut self, note: &Note<'_>, _: &mut Locator<'_>, out: &mut Vec<u8>) {
        if self.plan.carries(note.record.kind) {
            Writer::new(out, Endian::Little).u32(NOT_A_SAMPLE).u64(note.moment);
            Writer::new(out, self.plan.endian).copy(note.record);
        }
    }
}

pub(super) fn misc_of(mode: CpuMode) -> u16 {
    (0..8).find(|&misc| CpuMode::from_misc(misc) == mode).unwrap_or(0)
}
