//! The fields that records of all kinds have.

use fastreport_units::{Cpu, TaskIds, Timestamp};

/// Who wrote a record, when and where. An absent task, CPU or time is its type's `NONE`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub event: usize,
    pub ids: TaskIds,
    pub time: Timestamp,
    pub cpu: Cpu,
}

impl Stamp {
    pub const NONE: Self = Self { event: 0, ids: TaskIds::NONE, time: Timestamp::NONE, cpu: Cpu::NONE };
}

/// What most readers need of a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CommonFields<'a> {
    pub stamp: Stamp,
    /// Only a sample has a period or raw data.
    pub period: u64,
    pub raw: &'a [u8],
}
