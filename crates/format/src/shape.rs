//! A quick way through the usual samples, whose fields all lie at fixed places.
//!
//! A task that keeps its CPU leaves a long row of samples that differ only in address, time, period and call chain. The
//! general parser reads the first, and the rest need only be compared with it.

use fastreport_units::{Cpu, Pid, RuntimeAddr, TaskIds, Tid, Timestamp};

use crate::attr::{Attr, field};
use crate::bytes::{Endian, Words};
use crate::record::{Record, kind};
use crate::stamp::{CommonFields, Stamp};

/// More words than the fields before a call chain can take. As a power of two, it spares the bounds checks.
const WINDOW: usize = 16;
const NEEDED: u64 = field::IP | field::TID | field::TIME;
const ALLOWED: u64 = field::HEAD & !field::ADDR | field::CALLCHAIN;

/// The first words of a little-endian record, and perhaps some of the next.
#[derive(Clone, Copy)]
pub(crate) struct Window<'a>(&'a [[u8; 8]; WINDOW]);

impl<'a> Window<'a> {
    pub const BYTES: usize = 8 * WINDOW;

    #[inline(always)]
    pub fn at_start_of(bytes: &'a [u8]) -> Option<Self> {
        bytes.as_chunks().0.first_chunk().map(Self)
    }

    #[inline(always)]
    fn word(self, index: u8) -> u64 {
        u64::from_le_bytes(self.0[usize::from(index) % WINDOW])
    }

    #[inline(always)]
    pub fn word_at(self, offset: usize) -> u64 {
        u64::from_le_bytes(self.0[offset / 8 % WINDOW])
    }

    #[inline(always)]
    pub fn task_ids_at(self, offset: usize) -> TaskIds {
        let word = self.word_at(offset);
        TaskIds { pid: Pid::new(word as u32), tid: Tid::new((word >> 32) as u32) }
    }
}

/// Where an event's fields lie, in words from the start of the record.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    ip: u8,
    time: u8,
    /// The task, the event's id and the CPU. An absent one is the task again.
    identity: [u8; 3],
    period: Period,
    has_cpu: bool,
    has_chain: bool,
    /// Whether raw data follows the call chain, as in a tracepoint's samples.
    pub(crate) has_raw: bool,
    /// The words up to the first of the call chain.
    head: u8,
}

#[derive(Clone, Copy, Debug)]
enum Period {
    InWord(u8),
    Fixed(u64),
}

/// A sample that a [`Shape`] has read.
#[derive(Clone, Copy, Debug, Default)]
pub struct PlainSample<'a> {
    bytes: &'a [u8],
    pub misc: u16,
    head: u8,
    pub ip: RuntimeAddr,
    pub time: Timestamp,
    pub period: u64,
}

impl Shape {
    /// `id_at` is the offset in a sample's body of the id that tells events apart.
    pub(crate) fn of(attr: &Attr, endian: Endian, id_at: Option<usize>) -> Option<Self> {
        let after = |fields: u64| 1 + (attr.sample_type & fields).count_ones() as u8;
        let ip = after(field::IDENTIFIER);
        let head = after(ALLOWED);
        let cpu =
            if attr.samples(field::CPU) { after(ALLOWED & !(field::PERIOD | field::CALLCHAIN)) - 1 } else { ip + 1 };
        let id = id_at.map_or(ip + 1, |at| 1 + (at / 8) as u8);
        let period = if attr.samples(field::PERIOD) {
            Period::InWord(after(ALLOWED & !field::CALLCHAIN) - 1)
        } else {
            Period::Fixed(attr.sample_period)
        };
        let has_usual_fields = attr.sample_type & NEEDED == NEEDED && !attr.samples(!(ALLOWED | field::RAW));
        (endian == Endian::Little && has_usual_fields && id < head).then_some(Self {
            ip,
            time: ip + 2,
            identity: [ip + 1, id, cpu],
            period,
            has_cpu: attr.samples(field::CPU),
            has_chain: attr.samples(field::CALLCHAIN),
            has_raw: attr.samples(field::RAW),
            head,
        })
    }

    #[inline(always)]
    fn frames(&self, window: Window<'_>) -> u64 {
        if self.has_chain { window.word(self.head - 1) } else { 0 }
    }

    #[inline(always)]
    fn period(&self, window: Window<'_>) -> u64 {
        match self.period {
            Period::InWord(at) => window.word(at),
            Period::Fixed(period) => period,
        }
    }

    /// The fields of a sample of this shape's `event`, if they just fill its `record`.
    #[inline(always)]
    pub(crate) fn common_fields<'a>(
        &self,
        event: usize,
        window: Window<'_>,
        record: &'a [u8],
    ) -> Option<CommonFields<'a>> {
        let frames = u16::try_from(self.frames(window)).ok()?;
        let mut raw = record.get(8 * (usize::from(self.head) + usize::from(frames))..)?;
        let length = if self.has_raw { u32::from_le_bytes(raw.split_off(..4)?.try_into().ok()?) } else { 0 };
        let [task, _, cpu] = self.identity;
        let stamp = Stamp {
            event,
            ids: window.task_ids_at(8 * usize::from(task)),
            time: Timestamp(window.word(self.time)),
            cpu: if self.has_cpu { Cpu::new(window.word(cpu) as u32) } else { Cpu::NONE },
        };
        (raw.len() == length as usize).then_some(CommonFields { stamp, period: self.period(window), raw })
    }

    /// The sample at the start of `bytes`, which must be of this shape's event, and those directly after it that have its
    /// event, task and CPU. It leaves out those that start in the last `WINDOW` words.
    #[inline(always)]
    pub fn alike(self, mut bytes: &[u8]) -> impl Iterator<Item = PlainSample<'_>> {
        let first = Window::at_start_of(bytes).map_or([0; 3], |window| self.identity.map(|at| window.word(at)));
        std::iter::from_fn(move || {
            let window = Window::at_start_of(bytes)?;
            let header = window.word(0);
            let frames = self.frames(window);
            let size = header >> 48;
            let [task, id, cpu] = self.identity;
            let strange = (window.word(task) ^ first[0]) | (window.word(id) ^ first[1]) | (window.word(cpu) ^ first[2]);
            if header as u32 != kind::SAMPLE
                || strange | frames >> 16 != 0
                || size != 8 * (u64::from(self.head) + frames)
            {
                return None;
            }
            let own;
            (own, bytes) = bytes.split_at_checked(size as usize)?;
            Some(PlainSample {
                bytes: own,
                misc: (header >> 32) as u16,
                head: self.head,
                ip: RuntimeAddr(window.word(self.ip)),
                time: Timestamp(window.word(self.time)),
                period: self.period(window),
            })
        })
    }
}

impl<'a> PlainSample<'a> {
    #[inline(always)]
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    #[inline(always)]
    pub fn record(&self) -> Record<'a> {
        let body = self.bytes.get(Record::HEADER..).unwrap_or_default();
        Record { kind: kind::SAMPLE, misc: self.misc, body, endian: Endian::Little }
    }

    /// Leaf first, context markers included.
    #[inline(always)]
    pub fn callchain(&self) -> Words<'a> {
        Words::new(self.bytes, Endian::Little).skip(self.head.into())
    }
}
