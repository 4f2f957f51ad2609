//! The decoded flow of a program.

use fastreport_units::{Moment, RuntimeAddr, TaskIds};

use crate::sample::Flags;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Isa {
    A64,
    Arm,
    Thumb,
}

/// Instructions that ran one after another. There is at least one.
#[derive(Clone, Copy, Debug)]
pub(super) struct Run {
    pub start: RuntimeAddr,
    pub size: u32,
    pub count: u32,
    /// What kind of branch the last one is, if any.
    pub flags: Flags,
    pub last_size: u8,
    pub is_taken: bool,
    pub isa: Isa,
}

impl Run {
    pub fn end(&self) -> RuntimeAddr {
        self.start.wrapping_add(self.size.into())
    }

    pub fn last(&self) -> RuntimeAddr {
        RuntimeAddr(self.end().0.wrapping_sub(self.last_size.into()))
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Step {
    Run(Run),
    /// What comes next does not follow from what came before.
    Gap,
    /// A gap that the decoder made because the packets contradict each other.
    Corrupt,
    /// The program went on at an address whose code is not to be had.
    Unreadable(RuntimeAddr),
    /// With the architecture's number for its kind.
    Exception(u32),
    ExceptionReturn,
    Task(TaskIds),
    /// What comes next ran from `from` on, and before `until`.
    Time {
        from: Moment,
        until: Moment,
    },
    /// The steps so far were the previous piece's.
    Handover,
}
