//! The records that describe a trace, as they are met.

use std::ops::Range;

use fastreport_format::{Record, Stamp, kind};
use fastreport_units::{Cpu, Moment, Pid, TaskIds, Tid};

use crate::clock::Clock;
use crate::info::Info;
use crate::loss::Undecodable;
use crate::pokes::TextPokes;

/// The recorder keeps one endless buffer for each CPU, or else for each thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Queue {
    Cpu(Cpu),
    Thread(Tid),
}

/// An AUXTRACE record: a copy of part of a queue.
#[derive(Clone, Debug)]
pub(crate) struct Buffer {
    pub queue: Queue,
    pub range: Range<u64>,
    pub tid: Tid,
    /// The file that holds the bytes, and where.
    pub stream: usize,
    pub position: u64,
    /// The trace clock's value when it was copied.
    pub reference: u64,
    pub moment: Moment,
}

/// An AUX record: the kernel's word that part of a queue was filled by this time.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Claim {
    pub offset: u64,
    pub size: u64,
    pub flags: u64,
    pub moment: Moment,
    pub cpu: Cpu,
    pub task: TaskIds,
}

impl Claim {
    /// The buffer was full, and what followed is lost.
    pub const TRUNCATED: u64 = 1;
    /// In a snapshot, the offset is where the data ends.
    pub const OVERWRITE: u64 = 2;
}

/// An AUX_OUTPUT_HW_ID record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TraceId {
    pub id: u8,
    pub moment: Moment,
    pub cpu: Cpu,
    /// Newer kernels number the sources of each sink apart.
    pub sink: Option<u32>,
}

/// From `moment` on, `task` runs on `cpu`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Switch {
    pub cpu: Cpu,
    pub moment: Moment,
    pub task: TaskIds,
}

#[derive(Debug, Default)]
pub struct TraceRecords {
    pub(crate) info: Option<Result<Info, Undecodable>>,
    pub(crate) clock: Option<Clock>,
    pub(crate) buffers: Vec<Buffer>,
    pub(crate) claims: Vec<Claim>,
    pub(crate) ids: Vec<TraceId>,
    pub(crate) switches: Vec<Switch>,
    pub(crate) pokes: TextPokes,
}

impl TraceRecords {
    /// Notes the record at `offset` of file number `stream`, if it concerns the trace. A record with no time of its
    /// own should come with the moment of the record before it.
    ///
    /// Context switches name the thread for a trace that does not. They are many, so pass them only if the recording
    /// may hold a trace.
    pub fn note(&mut self, stream: usize, offset: u64, record: &Record<'_>, stamp: Stamp) {
        self.read(stream, offset, record, stamp, Moment::at(stamp.time));
    }

    fn read(&mut self, stream: usize, offset: u64, record: &Record<'_>, stamp: Stamp, moment: Moment) -> Option<()> {
        let mut from = record.reader();
        let cpu = stamp.cpu;
        let mut switch = |task| {
            if !cpu.is_none() {
                self.switches.push(Switch { cpu, moment, task });
            }
        };
        match record.kind {
            kind::AUXTRACE_INFO if self.info.is_none() => self.info = Some(Info::parse(from)),
            kind::TIME_CONV if self.clock.is_none() => self.clock = Clock::parse(from),
            kind::AUXTRACE => {
                let size = from.u64()?;
                let start = from.u64()?;
                let reference = from.u64()?;
                let _index = from.u32()?;
                let tid = Tid::new(from.u32()?);
                let cpu = Cpu::new(from.u32()?);
                let queue = if cpu.is_none() { Queue::Thread(tid) } else { Queue::Cpu(cpu) };
                let range = start..start.checked_add(size)?;
                let position = offset.checked_add(record.size() as u64)?;
                self.buffers.push(Buffer { queue, range, tid, stream, position, reference, moment });
            }
            kind::AUX => self.claims.push(Claim {
                offset: from.u64()?,
                size: from.u64()?,
                flags: from.u64()?,
                moment,
                cpu,
                task: stamp.ids,
            }),
            kind::TEXT_POKE => self.pokes.add(moment, from)?,
            kind::AUX_OUTPUT_HW_ID => {
                let word = from.u64()?;
                let sink = (word >> 56 != 0).then_some((word >> 8) as u32);
                self.ids.push(TraceId { id: word as u8 & 0x7f, moment, cpu, sink });
            }
            kind::SWITCH | kind::SWITCH_CPU_WIDE if !record.variant() => switch(stamp.ids),
            kind::ITRACE_START | kind::SWITCH_CPU_WIDE => {
                switch(TaskIds { pid: Pid::new(from.u32()?), tid: Tid::new(from.u32()?) })
            }
            _ => {}
        }
        Some(())
    }

    /// Adds the records of a later part of the recording.
    pub fn append(&mut self, mut later: Self) {
        self.info = self.info.take().or(later.info);
        self.clock = self.clock.or(later.clock);
        self.buffers.append(&mut later.buffers);
        self.claims.append(&mut later.claims);
        self.ids.append(&mut later.ids);
        self.switches.append(&mut later.switches);
        self.pokes.append(later.pokes);
    }

    /// Whether the recording holds trace data.
    pub fn has_trace(&self) -> bool {
        !self.buffers.is_empty() || (self.info.is_some() && self.claims.iter().any(|claim| claim.size != 0))
    }
}
