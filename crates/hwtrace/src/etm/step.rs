//! The decoded flow of a program.

use crate::sample::{Flags, Thread};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Isa {
    A64,
    Arm,
    Thumb,
}

/// Instructions that ran one after another. There is at least one.
#[derive(Clone, Copy, Debug)]
pub(super) struct Run {
    pub start: u64,
    pub size: u32,
    pub count: u32,
    /// What kind of branch the last one is, if any.
    pub flags: Flags,
    pub last_size: u8,
    pub is_taken: bool,
    pub isa: Isa,
}

impl Run {
    pub fn end(&self) -> u64 {
        self.start.wrapping_add(self.size.into())
    }

    pub fn last(&self) -> u64 {
        self.end().wrapping_sub(self.last_size.into())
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
    Unreadable(u64),
    /// With the architecture's number for its kind.
    Exception(u32),
    ExceptionReturn,
    Thread(Thread),
    /// What comes next ran from `from` on, and before `until`.
    Time {
        from: u64,
        until: u64,
    },
    /// The steps so far were the previous piece's.
    Handover,
}
