//! The records that describe a trace, as they are met.

use std::ops::Range;

use fastreport_format::{Record, Stamp, kind};

use crate::clock::Clock;
use crate::info::Info;
use crate::plan::Undecodable;
use crate::sample::Thread;

/// The recorder keeps one endless buffer for each CPU, or else for each thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Queue {
    Cpu(u32),
    Thread(u32),
}

/// An AUXTRACE record: a copy of part of a queue.
#[derive(Clone, Debug)]
pub(crate) struct Buffer {
    pub queue: Queue,
    pub range: Range<u64>,
    pub tid: u32,
    /// The file that holds the bytes, and where.
    pub stream: usize,
    pub position: u64,
    pub time: u64,
}

/// An AUX record: the kernel's word that part of a queue was filled by this time.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Claim {
    pub offset: u64,
    pub size: u64,
    pub flags: u64,
    pub time: u64,
    pub cpu: u32,
    pub thread: Thread,
}

/// An AUX_OUTPUT_HW_ID record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TraceId {
    pub id: u8,
    pub time: u64,
    pub cpu: u32,
    /// Newer kernels number the sources of each sink apart.
    pub sink: Option<u32>,
}

/// From `time` on, `thread` runs on `cpu`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Switch {
    pub cpu: u32,
    pub time: u64,
    pub thread: Thread,
}

#[derive(Debug, Default)]
pub struct Notes {
    pub(crate) info: Option<Result<Info, Undecodable>>,
    pub(crate) clock: Option<Clock>,
    pub(crate) buffers: Vec<Buffer>,
    pub(crate) claims: Vec<Claim>,
    pub(crate) ids: Vec<TraceId>,
    pub(crate) switches: Vec<Switch>,
}

impl Notes {
    /// Notes the record at `offset` of file number `stream`, if it concerns the trace. A record with no time of its
    /// own should come with that of the record before it.
    ///
    /// Context switches name the thread for a trace that does not. They are many, so pass them only if the recording
    /// may hold a trace.
    pub fn note(&mut self, stream: usize, offset: u64, record: &Record<'_>, stamp: Stamp) {
        self.read(stream, offset, record, stamp);
    }

    fn read(&mut self, stream: usize, offset: u64, record: &Record<'_>, stamp: Stamp) -> Option<()> {
        let mut from = record.reader();
        let time = stamp.time.0;
        let cpu = stamp.cpu.raw();
        let pid = stamp.ids.pid.raw();
        let tid = stamp.ids.tid.raw();
        let mut switch = |thread| (cpu != u32::MAX).then(|| self.switches.push(Switch { cpu, time, thread }));
        match record.kind {
            kind::AUXTRACE_INFO if self.info.is_none() => self.info = Some(Info::parse(from)),
            kind::TIME_CONV if self.clock.is_none() => self.clock = Clock::parse(from),
            kind::AUXTRACE => {
                let (size, start, _reference) = (from.u64()?, from.u64()?, from.u64()?);
                let (_index, tid, cpu) = (from.u32()?, from.u32()?, from.u32()?);
                let queue = if cpu == u32::MAX { Queue::Thread(tid) } else { Queue::Cpu(cpu) };
                let (range, position) = (start..start.checked_add(size)?, offset.checked_add(record.size() as u64)?);
                self.buffers.push(Buffer { queue, range, tid, stream, position, time });
            }
            kind::AUX => {
                let (offset, size, flags) = (from.u64()?, from.u64()?, from.u64()?);
                self.claims.push(Claim { offset, size, flags, time, cpu, thread: Thread { pid, tid } });
            }
            kind::AUX_OUTPUT_HW_ID => {
                let word = from.u64()?;
                let sink = (word >> 56 != 0).then_some((word >> 8) as u32);
                self.ids.push(TraceId { id: word as u8 & 0x7f, time, cpu, sink });
            }
            kind::ITRACE_START => switch(Thread { pid: from.u32()?, tid: from.u32()? })?,
            kind::SWITCH | kind::SWITCH_CPU_WIDE if !record.variant() => switch(Thread { pid, tid })?,
            kind::SWITCH_CPU_WIDE => switch(Thread { pid: from.u32()?, tid: from.u32()? })?,
            _ => {}
        }
        Some(())
    }

    /// Adds the notes on a later part of the recording.
    pub fn append(&mut self, mut later: Self) {
        self.info = self.info.take().or(later.info);
        self.clock = self.clock.or(later.clock);
        self.buffers.append(&mut later.buffers);
        self.claims.append(&mut later.claims);
        self.ids.append(&mut later.ids);
        self.switches.append(&mut later.switches);
    }

    /// Whether the recording holds trace data.
    pub fn has_trace(&self) -> bool {
        !self.buffers.is_empty() || (self.info.is_some() && self.claims.iter().any(|claim| claim.size != 0))
    }
}
