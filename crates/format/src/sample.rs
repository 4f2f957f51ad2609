//! SAMPLE records. The common fields are read at once; the rest only when asked for.

use fastreport_units::{Cpu, RuntimeAddr, TaskIds, Timestamp};

use crate::attr::{Attr, field};
use crate::bytes::{Endian, Reader, Words};
use crate::record::Record;

const READ_TIMES: u64 = 0b11;
const READ_ID: u64 = 1 << 2;
const READ_GROUP: u64 = 1 << 3;
const READ_LOST: u64 = 1 << 4;
pub(crate) const BRANCH_HW_INDEX: u64 = 1 << 17;
pub(crate) const BRANCH_COUNTERS: u64 = 1 << 19;

/// A sample up to its call chain.  An absent task, CPU or time is its type's `NONE`.
#[derive(Clone, Copy, Debug)]
pub struct Sample<'a> {
    pub ip: RuntimeAddr,
    pub ids: TaskIds,
    pub time: Timestamp,
    pub addr: RuntimeAddr,
    pub id: u64,
    pub cpu: Cpu,
    pub period: u64,
    /// Leaf first, context markers included.
    pub callchain: Words<'a>,
    read: Words<'a>,
    pub(crate) tail: Reader<'a>,
}

/// One value of a sample's READ field.
#[derive(Clone, Copy, Debug)]
pub struct Counter {
    pub id: u64,
    pub value: u64,
}

impl<'a> Sample<'a> {
    #[inline(always)]
    pub fn parse(record: &Record<'a>, attr: &Attr) -> Option<Self> {
        let mut from = record.reader();
        let word = |from: &mut Reader<'_>, field, absent| if attr.samples(field) { from.u64() } else { Some(absent) };

        let identifier = word(&mut from, field::IDENTIFIER, 0)?;
        let ip = RuntimeAddr(word(&mut from, field::IP, 0)?);
        let ids = if attr.samples(field::TID) { from.task_ids()? } else { TaskIds::NONE };
        let time = Timestamp(word(&mut from, field::TIME, 0)?);
        let addr = RuntimeAddr(word(&mut from, field::ADDR, 0)?);
        let id = word(&mut from, field::ID, identifier)?;
        word(&mut from, field::STREAM_ID, 0)?;
        let cpu = if attr.samples(field::CPU) { from.cpu()? } else { Cpu::NONE };
        let period = word(&mut from, field::PERIOD, attr.sample_period)?;
        let read = if attr.samples(field::READ) { read_field(&mut from, attr.read_format)? } else { Words::default() };
        let callchain = if attr.samples(field::CALLCHAIN) {
            let count = from.u64()?;
            from.words(count)?
        } else {
            Words::default()
        };
        Some(Self { ip, ids, time, addr, id, cpu, period, callchain, read, tail: from })
    }

    /// The values of the READ field. A value with no id of its own has the sample's.
    #[inline(always)]
    pub fn counters(&self, attr: &Attr) -> impl Iterator<Item = Counter> + use<'a> {
        let format = attr.read_format;
        let read = self.read;
        let own = self.id;
        let times = (format & READ_TIMES).count_ones() as usize;
        let (first, id_at, stride) = if format & READ_GROUP != 0 {
            (1 + times, 1, 1 + (format & (READ_ID | READ_LOST)).count_ones() as usize)
        } else {
            (0, 1 + times, usize::MAX)
        };
        (first..read.len()).step_by(stride).filter_map(move |at| {
            Some(Counter { value: read.get(at)?, id: if format & READ_ID != 0 { read.get(at + id_at)? } else { own } })
        })
    }

    /// The fields after the call chain.
    #[inline(always)]
    pub fn extras(&self, attr: &Attr, endian: Endian) -> Option<Extras<'a>> {
        Extras::parse(&mut self.tail.clone(), attr, endian)
    }

    /// The bytes left after the last field, or `None` if the fields do not fit.
    #[inline(always)]
    pub(crate) fn slack(&self, attr: &Attr, endian: Endian) -> Option<usize> {
        if !attr.samples(!(field::HEAD | field::READ | field::CALLCHAIN)) {
            return Some(self.tail.rest().len());
        }
        let mut tail = self.tail;
        Extras::parse(&mut tail, attr, endian)?;
        Some(tail.rest().len())
    }
}

#[inline(always)]
fn read_field<'a>(from: &mut Reader<'a>, format: u64) -> Option<Words<'a>> {
    let times = u64::from((format & READ_TIMES).count_ones());
    let each = 1 + u64::from((format & (READ_ID | READ_LOST)).count_ones());
    let values = if format & READ_GROUP != 0 { from.clone().u64()?.checked_mul(each)?.checked_add(1)? } else { each };
    from.words(values.checked_add(times)?)
}

/// The rarer fields of a sample. Absent ones are empty or zero.
#[derive(Clone, Copy, Debug, Default)]
pub struct Extras<'a> {
    pub raw: &'a [u8],
    pub branches: Branches<'a>,
    pub user_registers: Registers<'a>,
    /// The valid part of the stack copy, which starts at the sampled stack pointer.
    pub stack: &'a [u8],
    pub weight: Weight,
    pub data_source: u64,
    pub transaction: u64,
    pub interrupt_registers: Registers<'a>,
    pub physical_address: u64,
    pub cgroup: u64,
    pub data_page_size: u64,
    pub code_page_size: u64,
    pub aux: &'a [u8],
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Weight {
    pub total: u64,
    pub instruction_latency: u16,
    pub stage_cycles: u16,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Registers<'a> {
    /// 0 for none, 1 for a 32-bit task, 2 for a 64-bit one.
    pub abi: u64,
    /// One for each bit of the event's mask, lowest first.
    pub values: Words<'a>,
}

impl<'a> Registers<'a> {
    fn parse(from: &mut Reader<'a>, mask: u64) -> Option<Self> {
        let abi = from.u64()?;
        Some(Self { abi, values: from.words(if abi == 0 { 0 } else { mask.count_ones().into() })? })
    }

    /// The register with this bit in `mask`.
    pub fn get(&self, mask: u64, number: u32) -> Option<u64> {
        let bit = 1u64.checked_shl(number).filter(|bit| mask & bit != 0)?;
        self.values.get((mask & (bit - 1)).count_ones() as usize)
    }
}

impl<'a> Extras<'a> {
    fn parse(from: &mut Reader<'a>, attr: &Attr, endian: Endian) -> Option<Self> {
        let word = |from: &mut Reader<'_>, field| if attr.samples(field) { from.u64() } else { Some(0) };
        let mut extras = Self::default();
        if attr.samples(field::RAW) {
            let size = from.u32()?;
            extras.raw = from.take(size.into())?;
        }
        if attr.samples(field::BRANCH_STACK) {
            let count = from.u64()?;
            from.words(u64::from(attr.branch_sample_type & BRANCH_HW_INDEX != 0))?;
            extras.branches = Branches::new(from.take(count.checked_mul(24)?)?, endian);
            from.words(if attr.branch_sample_type & BRANCH_COUNTERS != 0 { count } else { 0 })?;
        }
        if attr.samples(field::REGS_USER) {
            extras.user_registers = Registers::parse(from, attr.sample_regs_user)?;
        }
        if let size @ 1.. = word(from, field::STACK_USER)? {
            let copy = from.take(size)?;
            extras.stack = copy.get(..usize::try_from(from.u64()?).ok()?)?;
        }
        let weight = word(from, field::WEIGHT | field::WEIGHT_STRUCT)?;
        extras.weight = if attr.samples(field::WEIGHT_STRUCT) {
            let instruction_latency = (weight >> 32) as u16;
            let stage_cycles = (weight >> 48) as u16;
            Weight { total: weight & 0xffff_ffff, instruction_latency, stage_cycles }
        } else {
            Weight { total: weight, ..Weight::default() }
        };
        extras.data_source = word(from, field::DATA_SRC)?;
        extras.transaction = word(from, field::TRANSACTION)?;
        if attr.samples(field::REGS_INTR) {
            extras.interrupt_registers = Registers::parse(from, attr.sample_regs_intr)?;
        }
        extras.physical_address = word(from, field::PHYS_ADDR)?;
        extras.cgroup = word(from, field::CGROUP)?;
        extras.data_page_size = word(from, field::DATA_PAGE_SIZE)?;
        extras.code_page_size = word(from, field::CODE_PAGE_SIZE)?;
        let size = word(from, field::AUX)?;
        extras.aux = from.take(size)?;
        Some(extras)
    }
}

/// A branch stack, newest first.
#[derive(Clone, Copy, Debug, Default)]
pub struct Branches<'a> {
    entries: &'a [[u8; 24]],
    endian: Endian,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Branch {
    pub from: RuntimeAddr,
    pub to: RuntimeAddr,
    pub mispredicted: bool,
    pub predicted: bool,
    pub in_transaction: bool,
    pub aborted: bool,
    pub cycles: u16,
    /// `PERF_BR_*`; 15 defers to `new_kind`.
    pub kind: u8,
    pub speculation: u8,
    pub new_kind: u8,
    pub not_taken: bool,
}

impl<'a> Branches<'a> {
    /// Entries of three words each: source, target and flags.
    pub fn new(bytes: &'a [u8], endian: Endian) -> Self {
        Self { entries: bytes.as_chunks().0, endian }
    }

    pub fn iter(self) -> impl ExactSizeIterator<Item = Branch> + 'a {
        self.entries.iter().map(move |entry| {
            let [from, to, flags] = [0, 8, 16].map(|at| self.endian.u64(entry, at).unwrap_or(0));
            let bits = |first, width| self.endian.bitfield(flags, first, width);
            Branch {
                from: RuntimeAddr(from),
                to: RuntimeAddr(to),
                mispredicted: bits(0, 1) == 1,
                predicted: bits(1, 1) == 1,
                in_transaction: bits(2, 1) == 1,
                aborted: bits(3, 1) == 1,
                cycles: bits(4, 16) as u16,
                kind: bits(20, 4) as u8,
                speculation: bits(24, 2) as u8,
                new_kind: bits(26, 4) as u8,
                not_taken: bits(33, 1) == 1,
            }
        })
    }
}
