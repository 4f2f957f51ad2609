//! A quick way through the usual samples, whose fields all lie at fixed places.
//!
//! A task that keeps its CPU leaves a long row of samples that differ only in address, time, period and call chain. The
//! general parser reads the first, and the rest need only be compared with it.

use fastreport_units::{RuntimeAddr, Timestamp};

use crate::attr::{Attr, field};
use crate::bytes::{Endian, Words};
use crate::record::{Record, kind};

/// More words than the fields before a call chain can take. As a power of two, it spares the bounds checks.
const WINDOW: usize = 16;
const NEEDED: u64 = field::IP | field::TID | field::TIME;
const ALLOWED: u64 = field::HEAD & !field::ADDR | field::CALLCHAIN;

/// Where an event's fields lie, in words from the start of the record.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    ip: u8,
    time: u8,
    /// The task, the event's id and the CPU. An absent one is the task again.
    identity: [u8; 3],
    period: Period,
    has_chain: bool,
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
        let fits =
            endian == Endian::Little && attr.sample_type & NEEDED == NEEDED && !attr.samples(!ALLOWED) && id < head;
        let has_chain = attr.samples(field::CALLCHAIN);
        fits.then_some(Self { ip, time: ip + 2, identity: [ip + 1, id, cpu], period, has_chain, head })
    }

    /// The sample at the start of `bytes`, which must be of this shape's event, and those directly after it that have its
    /// event, task and CPU. It leaves out those that start in the last `WINDOW` words.
    #[inline(always)]
    pub fn alike(self, mut bytes: &[u8]) -> impl Iterator<Item = PlainSample<'_>> {
        let word = |window: &[[u8; 8]; WINDOW], at: u8| u64::from_le_bytes(window[usize::from(at) % WINDOW]);
        let first = bytes.as_chunks().0.first_chunk().map_or([0; 3], |window| self.identity.map(|at| word(window, at)));
        std::iter::from_fn(move || {
            let window = bytes.as_chunks().0.first_chunk()?;
            let header = word(window, 0);
            let frames = if self.has_chain { word(window, self.head - 1) } else { 0 };
            let size = header >> 48;
            let [task, id, cpu] = self.identity;
            let strange =
                (word(window, task) ^ first[0]) | (word(window, id) ^ first[1]) | (word(window, cpu) ^ first[2]);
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
                ip: RuntimeAddr(word(window, self.ip)),
                time: Timestamp(word(window, self.time)),
                period: match self.period {
                    Period::InWord(at) => word(window, at),
                    Period::Fixed(period) => period,
                },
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
