//! Side-band records, reduced to what the image needs.

use fastreport_format::TaskChange;
use fastreport_image::{Class, Span};

use crate::catalog::TextId;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Change {
    pub moment: u64,
    pub what: What,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum What {
    Fork(TaskChange),
    Comm {
        pid: u32,
        tid: u32,
        name: TextId,
        exec: bool,
    },
    Exit {
        pid: u32,
        tid: u32,
        place: Option<u32>,
    },
    /// `key` is the registry's number for what is mapped. The kernel's pid is `u32::MAX`.
    Map {
        pid: u32,
        span: Span,
        offset: u64,
        key: u32,
        class: Class,
    },
}

impl What {
    /// The (pid, tid) that the change is about.
    pub fn subject(&self) -> (u32, u32) {
        match *self {
            Self::Fork(TaskChange { pid, tid, .. }) | Self::Comm { pid, tid, .. } | Self::Exit { pid, tid, .. } => {
                (pid, tid)
            }
            Self::Map { pid, .. } => (pid, pid),
        }
    }
}
