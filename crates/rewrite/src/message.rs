//! What the workers hand to the writer: a record, and what the writer must know about it.

use std::io;

use fastreport_format::write::{NewSample, Tail, Writer, has_same_tail};
use fastreport_format::{CpuMode, Endian, Reader, Record, field};
use fastreport_passes::model::stack::{FIRST_MARKER, USER_MARKER, deferred_cookie};
use fastreport_passes::model::{Sample, SideBandEvent, TextId};
use fastreport_passes::pass2::Formatter;
use fastreport_passes::resolve::Locator;
use fastreport_units::{Cpu, Moment, TaskIds};

use crate::plan::{Plan, has_same_layout};
use crate::required::{MappingFinder, RequiredMapping};

/// The first word of a message.
const SAMPLE: u16 = 0;
const SIDE_BAND: u16 = 1;

pub(crate) enum Message<'a> {
    Sample(SampleMessage<'a>),
    /// A kernel record as it was recorded, and its moment.
    SideBand(Record<'a>, Moment),
}

pub(crate) struct SampleMessage<'a> {
    pub event: usize,
    pub moment: Moment,
    pub ids: TaskIds,
    pub cpu: Cpu,
    pub comm: TextId,
    /// The N of the `data.N` that it goes to. It is zero in a single file.
    pub shard: u32,
    required_mappings: &'a [[u8; RequiredMapping::SIZE]],
    /// In the layout of the copy.
    pub record: &'a [u8],
}

impl SampleMessage<'_> {
    pub fn requires_mappings(&self) -> bool {
        !self.required_mappings.is_empty()
    }

    #[inline]
    pub fn required_mappings(&self) -> impl Iterator<Item = RequiredMapping> {
        self.required_mappings.iter().filter_map(|bytes| RequiredMapping::decode(bytes))
    }
}

impl<'a> Message<'a> {
    #[inline]
    pub fn decode(bytes: &'a [u8], endian: Endian) -> io::Result<Self> {
        let mut from = Reader::new(bytes, Endian::Little);
        let mut read = || {
            let kind = from.u16()?;
            let moment = Moment(from.u64()?);
            if kind == SIDE_BAND {
                return Some(Self::SideBand(Record::parse(from.rest(), endian)?, moment));
            }
            let ids = from.task_ids()?;
            let cpu = Cpu::new(from.u32()?);
            let comm = TextId(from.u32()?);
            let event = from.u32()? as usize;
            let shard = from.u32()?;
            let count = u64::from(from.u32()?);
            let required_mappings = from.take(count * RequiredMapping::SIZE as u64)?.as_chunks().0;
            let record = Some(from.rest()).filter(|record| !record.is_empty())?;
            Some(Self::Sample(SampleMessage { event, moment, ids, cpu, comm, shard, required_mappings, record }))
        };
        read().ok_or_else(|| io::Error::other("a sample is too long for a record once it has its time and id"))
    }
}

pub(crate) struct Encoder<'a> {
    plan: &'a Plan<'a>,
    finder: MappingFinder<'a>,
    /// For each file of the original, its shard. It is empty unless the copy is split.
    shards: &'a [u32],
    /// For each event, whether its records can be copied.
    is_unchanged: Vec<bool>,
    callchain: Vec<u64>,
}

impl<'a> Encoder<'a> {
    pub fn new(plan: &'a Plan<'a>, shards: &'a [u32]) -> Self {
        let events = plan.recording.events.iter().zip(&plan.events);
        let reads = plan.container.events.iter().any(|event| event.attr.samples(field::READ));
        let is_unchanged = events.map(|(old, new)| !reads && has_same_layout(&old.attr, &new.attr)).collect();
        Self { plan, finder: MappingFinder::new(plan), shards, is_unchanged, callchain: Vec::new() }
    }

    /// Writes a sample field by field, with a deferred call chain joined to it.
    fn lay_out(&mut self, sample: &Sample<'_>, to: &mut Writer<'_>) {
        let decoder = &self.plan.container.decoder;
        let event = sample.event.index;
        let attr = &self.plan.events[event].attr;
        let [chain, deferred] = sample.raw.callchain;
        let own = chain.len() - if deferred_cookie(chain).is_some() { 2 } else { 0 };
        self.callchain.clear();
        self.callchain.extend(chain.iter().take(own));
        self.callchain
            .extend(deferred.get(0).filter(|&first| first < FIRST_MARKER).map(|_| USER_MARKER.cast_unsigned()));
        self.callchain.extend(deferred.iter());

        let recorded = sample.record.and_then(|record| decoder.sample(record));
        let id = recorded
            .filter(|(of, _, recorded)| *of == event && recorded.id != 0 && self.plan.container.events.len() > 1);
        let &Sample { ids, time, addr, cpu, period, extras, .. } = sample;
        let new = NewSample {
            misc: sample.record.map_or_else(|| misc_of(sample.raw.mode), |record| record.misc),
            id: id.map_or(self.plan.first_id(event), |(.., recorded)| recorded.id),
            ip: sample.raw.ip,
            callchain: &self.callchain,
            tail: recorded.filter(|(_, old, _)| has_same_tail(old, attr)).map(|(.., recorded)| Tail::of(&recorded)),
            ids,
            time,
            addr,
            cpu,
            period,
            extras,
        };
        // The writer refuses a message that has no record.
        _ = to.sample(attr, &new);
    }
}

impl Formatter for Encoder<'_> {
    fn sample(&mut self, sample: &Sample<'_>, locator: &mut Locator<'_>, out: &mut Vec<u8>) {
        let event = sample.event.index;
        let tasks = &locator.machine.image.tasks;
        let process = match sample.task {
            Some(task) if sample.ids.pid.is_none() => tasks.get(task).ids.pid,
            _ => sample.ids.pid,
        };
        let required_mappings = self.finder.required_mappings(sample, process, locator);
        let mut head = Writer::new(out, Endian::Little);
        head.u16(SAMPLE).u64(sample.moment.0).task_ids(TaskIds { pid: process, ..sample.ids }).u32(sample.cpu.raw());
        head.u32(sample.comm.0)
            .u32(event as u32)
            .u32(sample.raw.buffer.and_then(|file| self.shards.get(file)).copied().unwrap_or(0))
            .u32(required_mappings.len() as u32);
        required_mappings.iter().for_each(|required| required.encode(&mut head));

        let start = out.len();
        let attr = &self.plan.events[event].attr;
        let mut to = Writer::new(out, self.plan.endian);
        match sample.record {
            Some(record) if self.is_unchanged[event] && deferred_cookie(sample.raw.callchain[0]).is_none() => {
                to.copy(record).set_sample_time(start, attr, sample.time);
                if sample.ids.tid != sample.raw.ids.tid {
                    to.set_sample_task(start, attr, sample.ids);
                }
            }
            _ => self.lay_out(sample, &mut to),
        }
    }

    fn side_band(&mut self, event: &SideBandEvent<'_>, _: &mut Locator<'_>, out: &mut Vec<u8>) {
        if self.plan.carries(event.record.kind) {
            Writer::new(out, Endian::Little).u16(SIDE_BAND).u64(event.moment.0);
            Writer::new(out, self.plan.endian).copy(event.record);
        }
    }
}

pub(crate) fn misc_of(mode: CpuMode) -> u16 {
    (0..8).find(|&misc| CpuMode::from_misc(misc) == mode).unwrap_or(0)
}
