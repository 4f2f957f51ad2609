//! SAMPLE records, in the layout of any event that does not sample READ.

use fastreport_units::{Cpu, RuntimeAddr, TaskIds, Timestamp};

use super::Writer;
use crate::attr::{Attr, field};
use crate::bytes::{Endian, Words};
use crate::record::{Record, kind};
use crate::sample::{BRANCH_COUNTERS, BRANCH_HW_INDEX, Branch, Extras, Registers, Sample};

/// The fields after the call chain.
const TAIL: u64 = !(field::HEAD | field::READ | field::CALLCHAIN);

#[derive(Clone, Copy)]
pub struct NewSample<'a> {
    pub misc: u16,
    pub id: u64,
    pub ip: RuntimeAddr,
    pub ids: TaskIds,
    pub time: Timestamp,
    pub addr: RuntimeAddr,
    pub cpu: Cpu,
    pub period: u64,
    pub callchain: &'a [u64],
    pub extras: &'a Extras<'a>,
    /// Written in place of `extras` if it fits, since that keeps the bits which [`Extras`] does not read.
    pub tail: Option<Tail<'a>>,
}

/// The fields after a sample's call chain, as recorded.
#[derive(Clone, Copy)]
pub struct Tail<'a>(&'a [u8]);

impl<'a> Tail<'a> {
    pub fn of(sample: &Sample<'a>) -> Self {
        Self(sample.tail.rest())
    }
}

/// Whether a [`Tail`] of one event suits the other.
pub fn has_same_tail(a: &Attr, b: &Attr) -> bool {
    let layout =
        |attr: &Attr| (attr.sample_type & TAIL, attr.branch_sample_type, attr.sample_regs_user, attr.sample_regs_intr);
    layout(a) == layout(b)
}

impl Writer<'_> {
    /// A sample that is too long for a record loses the far end of its stack copy, or else of its call chain.
    pub fn sample(&mut self, attr: &Attr, sample: &NewSample<'_>) -> Option<()> {
        let mut extras = *sample.extras;
        let mut sample = *sample;
        loop {
            let fill = |to: &mut Self| to.sample_body(attr, &NewSample { extras: &extras, ..sample });
            if self.record(kind::SAMPLE, sample.misc, fill).is_some() {
                return Some(());
            }
            match (sample.tail.take(), extras.stack.len(), sample.callchain.len()) {
                (Some(_), ..) => {}
                (None, stack @ 1.., _) => extras.stack = &extras.stack[..stack.saturating_sub(256)],
                (None, 0, frames @ 1..) => sample.callchain = &sample.callchain[..frames.saturating_sub(32)],
                (None, 0, 0) => return None,
            }
        }
    }

    /// Changes the task of the sample that starts at `start`, if its event has that field.
    #[inline]
    pub fn set_sample_task(&mut self, start: usize, attr: &Attr, ids: TaskIds) {
        if attr.samples(field::TID) {
            self.overwrite(start + offset_after(attr, field::IDENTIFIER | field::IP), |to| _ = to.task_ids(ids));
        }
    }

    /// Changes its time, likewise.
    #[inline]
    pub fn set_sample_time(&mut self, start: usize, attr: &Attr, time: Timestamp) {
        if attr.samples(field::TIME) {
            self.overwrite(start + offset_after(attr, field::IDENTIFIER | field::IP | field::TID), |to| {
                _ = to.u64(time.0)
            });
        }
    }

    fn sample_body(&mut self, attr: &Attr, sample: &NewSample<'_>) {
        let word = |field, value| attr.samples(field).then_some(value);
        self.words(word(field::IDENTIFIER, sample.id)).words(word(field::IP, sample.ip.0));
        if attr.samples(field::TID) {
            self.task_ids(sample.ids);
        }
        self.words(word(field::TIME, sample.time.0)).words(word(field::ADDR, sample.addr.0));
        self.words(word(field::ID, sample.id)).words(word(field::STREAM_ID, sample.id));
        if attr.samples(field::CPU) {
            self.u32(sample.cpu.raw()).u32(0);
        }
        self.words(word(field::PERIOD, sample.period));
        if attr.samples(field::CALLCHAIN) {
            self.u64(sample.callchain.len() as u64).words(sample.callchain.iter().copied());
        }
        match sample.tail {
            Some(Tail(bytes)) => _ = self.bytes(bytes),
            None if attr.samples(TAIL) => self.extras(attr, sample.extras),
            None => {}
        }
    }

    fn extras(&mut self, attr: &Attr, extras: &Extras<'_>) {
        let word = |field, value| attr.samples(field).then_some(value);
        if attr.samples(field::RAW) {
            let size = (extras.raw.len() + 4).next_multiple_of(8) - 4;
            self.u32(size as u32).bytes(extras.raw).zeros(size - extras.raw.len());
        }
        if attr.samples(field::BRANCH_STACK) {
            let count = extras.branches.iter().len();
            let endian = self.endian;
            self.u64(count as u64).words((attr.branch_sample_type & BRANCH_HW_INDEX != 0).then_some(u64::MAX));
            self.words(
                extras.branches.iter().flat_map(|branch| [branch.from.0, branch.to.0, branch_flags(&branch, endian)]),
            );
            self.zeros(if attr.branch_sample_type & BRANCH_COUNTERS != 0 { 8 * count } else { 0 });
        }
        if attr.samples(field::REGS_USER) {
            self.registers(extras.user_registers, attr.sample_regs_user);
        }
        if attr.samples(field::STACK_USER) {
            let size = extras.stack.len() as u64;
            self.u64(size.next_multiple_of(8)).padded(extras.stack).words((size > 0).then_some(size));
        }
        let weight = extras.weight;
        let latencies = u64::from(weight.instruction_latency) << 32 | u64::from(weight.stage_cycles) << 48;
        self.words(
            word(field::WEIGHT_STRUCT, weight.total & 0xffff_ffff | latencies).or(word(field::WEIGHT, weight.total)),
        );
        self.words(word(field::DATA_SRC, extras.data_source)).words(word(field::TRANSACTION, extras.transaction));
        if attr.samples(field::REGS_INTR) {
            self.registers(extras.interrupt_registers, attr.sample_regs_intr);
        }
        self.words(word(field::PHYS_ADDR, extras.physical_address)).words(word(field::CGROUP, extras.cgroup));
        self.words(word(field::DATA_PAGE_SIZE, extras.data_page_size));
        self.words(word(field::CODE_PAGE_SIZE, extras.code_page_size));
        if attr.samples(field::AUX) {
            self.u64(extras.aux.len().next_multiple_of(8) as u64).padded(extras.aux);
        }
    }

    fn registers(&mut self, registers: Registers<'_>, mask: u64) {
        let fits = registers.values.len() == mask.count_ones() as usize;
        let (abi, values) = if fits { (registers.abi, registers.values) } else { (0, Words::default()) };
        self.u64(abi).words(values.iter());
    }
}

#[inline]
fn offset_after(attr: &Attr, fields: u64) -> usize {
    Record::HEADER + 8 * (attr.sample_type & fields).count_ones() as usize
}

fn branch_flags(branch: &Branch, endian: Endian) -> u64 {
    let fields: [(u64, u32, u32); 8] = [
        (branch.mispredicted.into(), 0, 1),
        (branch.predicted.into(), 1, 1),
        (branch.in_transaction.into(), 2, 1),
        (branch.aborted.into(), 3, 1),
        (branch.cycles.into(), 4, 16),
        (branch.kind.into(), 20, 4),
        (branch.speculation.into(), 24, 2),
        (branch.new_kind.into(), 26, 4),
    ];
    let shift = |first, width| if endian == Endian::Big { 64 - first - width } else { first };
    fields.into_iter().fold(0, |flags, (value, first, width)| flags | value << shift(first, width))
}
