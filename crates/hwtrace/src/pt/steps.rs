//! The decoded flow of a program: the blocks that ran, with rarer happenings marked between them.
//!
//! A block takes four bytes, so a piece can be kept from counting its instructions for sampling them. Each mark has the
//! count up to it, so what lies between two marks can be skipped without a look.

use fastreport_units::{Cpu, Moment, RuntimeAddr, TaskIds, Timestamp};

use super::blocks::BlockId;
use crate::event::Kind;
use crate::loss::Loss;
use crate::sample::Flags;

/// A block that ran to its end, and how it was left.
#[derive(Clone, Copy, Debug)]
pub(super) struct Run(u32);

impl Run {
    #[inline(always)]
    pub fn new(block: BlockId, is_taken: bool) -> Self {
        Self(block.0 << 2 | u32::from(is_taken))
    }

    /// The same, by a branch that ended the trace.
    pub fn ending_trace(self) -> Self {
        Self(self.0 | 2)
    }

    #[inline(always)]
    pub fn block(self) -> BlockId {
        BlockId(self.0 >> 2)
    }

    #[inline(always)]
    pub fn is_taken(self) -> bool {
        self.0 & 1 != 0
    }

    #[inline(always)]
    pub fn ends_trace(self) -> bool {
        self.0 & 2 != 0
    }
}

/// The state of the clocks at a packet.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Reading {
    pub time: Timestamp,
    pub ticks: u64,
    pub cycles: u64,
    /// Whether the cycles were counted by the hardware, and so belong to one instruction.
    pub is_counted: bool,
}

/// Who runs, where, and which program.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Runner {
    pub task: TaskIds,
    pub cpu: Cpu,
    pub program: u64,
    /// It changes whenever the task may have been on another CPU meanwhile.
    pub turn: u64,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Happening {
    /// Nothing; it ends a batch of steps.
    Pause,
    /// The steps so far were the previous piece's.
    Handover,
    /// It holds from the next branch that a packet tells of, or from the next event.
    Clocks(Reading),
    Runner(Runner),
    /// The code is that of another moment than the trace's time, or no longer is.
    Mappings(Option<Moment>),
    /// A branch that no instruction made: an edge of the trace, an interrupt or an abort.
    Branch {
        from: RuntimeAddr,
        to: RuntimeAddr,
        flags: Flags,
    },
    InTransaction(bool),
    /// With the two numbers of its payload.
    Event {
        kind: Kind,
        ip: RuntimeAddr,
        head: u32,
        value: u64,
    },
    /// An address that the program was at, when its code is not followed.
    Sighting(RuntimeAddr),
    /// `is_counted` is false for one that is counted elsewhere.
    Error {
        loss: Loss,
        ip: RuntimeAddr,
        is_counted: bool,
    },
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Mark {
    /// How many of the runs precede it.
    pub position: usize,
    /// How many instructions precede it, since decoding began.
    pub instructions: u64,
    /// Where the last run led.
    pub ip: RuntimeAddr,
    pub what: Happening,
}

/// The last run is followed by a mark.
#[derive(Debug, Default)]
pub(super) struct Steps {
    pub runs: Vec<Run>,
    pub marks: Vec<Mark>,
}

impl Steps {
    pub fn clear(&mut self) {
        self.runs.clear();
        self.marks.clear();
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.runs[..]) + size_of_val(&self.marks[..])
    }

    /// The runs between mark number `index` and the one before it.
    #[inline]
    pub fn before(&self, index: usize) -> &[Run] {
        let start = index.checked_sub(1).map_or(0, |previous| self.marks[previous].position);
        &self.runs[start..self.marks[index].position]
    }
}
