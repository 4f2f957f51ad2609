//! Views of the records that describe the machine rather than sample it.

use fastreport_units::{FileOffset, Pid, RuntimeAddr, Span, TaskIds, Tid};

use crate::bytes::{Words, until_nul};
use crate::record::{Record, kind};

#[derive(Clone, Copy, Debug)]
pub enum SideBand<'a> {
    Mmap(Mmap<'a>),
    Comm(Comm<'a>),
    Fork(TaskChange),
    Exit(TaskChange),
    Ksymbol(Ksymbol<'a>),
    Cgroup {
        id: u64,
        path: &'a [u8],
    },
    /// A device and an inode for each of net, uts, ipc, pid, user, mnt and cgroup.
    Namespaces {
        ids: TaskIds,
        links: Words<'a>,
    },
    Lost {
        id: u64,
        records: u64,
    },
    LostSamples(u64),
    /// `other` is the task that runs next or ran before, in CPU-wide records.
    Switch {
        out: bool,
        preempted: bool,
        other: Option<TaskIds>,
    },
    DeferredCallchain {
        cookie: u64,
        callchain: Words<'a>,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct Mmap<'a> {
    pub ids: TaskIds,
    pub start: RuntimeAddr,
    pub length: u64,
    pub offset: FileOffset,
    pub file: FileId<'a>,
    /// `PROT_*` bits. A plain MMAP tells only whether the memory is executable.
    pub protection: u32,
    /// `MAP_*` bits.
    pub flags: u32,
    pub path: &'a [u8],
}

impl Mmap<'_> {
    pub fn span(&self) -> Span<RuntimeAddr> {
        Span::with_length(self.start, self.length)
    }

    pub fn is_executable(&self) -> bool {
        self.protection & 4 != 0
    }

    pub fn is_writable(&self) -> bool {
        self.protection & 2 != 0
    }

    pub fn has_huge_pages(&self) -> bool {
        self.flags & 0x40000 != 0
    }
}

/// What a mapping says about the identity of its file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FileId<'a> {
    None,
    Inode { major: u32, minor: u32, number: u64, generation: u64 },
    BuildId(&'a [u8]),
}

#[derive(Clone, Copy, Debug)]
pub struct Comm<'a> {
    pub ids: TaskIds,
    pub name: &'a [u8],
    pub exec: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct TaskChange {
    pub ids: TaskIds,
    pub parent: TaskIds,
    /// Made up by the recorder for a task that was already running.
    pub synthesized: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Ksymbol<'a> {
    pub start: RuntimeAddr,
    pub length: u32,
    pub kind: u16,
    pub removed: bool,
    pub name: &'a [u8],
}

impl Ksymbol<'_> {
    pub fn span(&self) -> Span<RuntimeAddr> {
        Span::with_length(self.start, self.length.into())
    }
}

impl<'a> SideBand<'a> {
    /// `None` for other types of record, and for one that is too short.
    #[inline(always)]
    pub fn parse(record: &Record<'a>) -> Option<Self> {
        let mut from = record.reader();
        Some(match record.kind {
            kind::MMAP | kind::MMAP2 => Self::Mmap(mmap(record)?),
            kind::COMM => {
                let ids = from.task_ids()?;
                Self::Comm(Comm { ids, name: until_nul(from.rest()), exec: record.variant() })
            }
            kind::FORK | kind::EXIT => {
                let pid = Pid::new(from.u32()?);
                let parent_pid = Pid::new(from.u32()?);
                let ids = TaskIds { pid, tid: Tid::new(from.u32()?) };
                let parent = TaskIds { pid: parent_pid, tid: Tid::new(from.u32()?) };
                let change = TaskChange { ids, parent, synthesized: record.variant() };
                if record.kind == kind::FORK { Self::Fork(change) } else { Self::Exit(change) }
            }
            kind::KSYMBOL => {
                let start = RuntimeAddr(from.u64()?);
                let length = from.u32()?;
                let kind = from.u16()?;
                let flags = from.u16()?;
                Self::Ksymbol(Ksymbol { start, length, kind, removed: flags & 1 != 0, name: until_nul(from.rest()) })
            }
            kind::CGROUP => Self::Cgroup { id: from.u64()?, path: until_nul(from.rest()) },
            kind::NAMESPACES => {
                let ids = from.task_ids()?;
                let count = from.u64()?;
                Self::Namespaces { ids, links: from.words(count.checked_mul(2)?)? }
            }
            kind::LOST => Self::Lost { id: from.u64()?, records: from.u64()? },
            kind::LOST_SAMPLES => Self::LostSamples(from.u64()?),
            kind::SWITCH | kind::SWITCH_CPU_WIDE => {
                let other = if record.kind == kind::SWITCH { None } else { Some(from.task_ids()?) };
                Self::Switch { out: record.variant(), preempted: record.second_variant(), other }
            }
            kind::CALLCHAIN_DEFERRED => {
                let cookie = from.u64()?;
                let count = from.u64()?;
                Self::DeferredCallchain { cookie, callchain: from.words(count)? }
            }
            _ => return None,
        })
    }
}

#[inline(always)]
fn mmap<'a>(record: &Record<'a>) -> Option<Mmap<'a>> {
    let mut from = record.reader();
    let ids = from.task_ids()?;
    let start = RuntimeAddr(from.u64()?);
    let length = from.u64()?;
    let offset = FileOffset(from.u64()?);
    let (file, protection, flags) = if record.kind == kind::MMAP {
        (FileId::None, if record.variant() { 1 } else { 5 }, 0)
    } else if record.second_variant() {
        let id = from.take(24)?;
        (FileId::BuildId(&id[4..4 + usize::from(id[0]).min(20)]), from.u32()?, from.u32()?)
    } else {
        let major = from.u32()?;
        let minor = from.u32()?;
        let number = from.u64()?;
        let generation = from.u64()?;
        (FileId::Inode { major, minor, number, generation }, from.u32()?, from.u32()?)
    };
    Some(Mmap { ids, start, length, offset, file, protection, flags, path: until_nul(from.rest()) })
}
