//! Views of the records that describe the machine rather than sample it.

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
        pid: u32,
        tid: u32,
        links: Words<'a>,
    },
    Lost {
        id: u64,
        records: u64,
    },
    LostSamples(u64),
    /// `other` is the (pid, tid) that runs next or ran before, in CPU-wide records.
    Switch {
        out: bool,
        preempted: bool,
        other: Option<(u32, u32)>,
    },
    DeferredCallchain {
        cookie: u64,
        callchain: Words<'a>,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct Mmap<'a> {
    pub pid: u32,
    pub tid: u32,
    pub start: u64,
    pub length: u64,
    pub offset: u64,
    pub file: FileId<'a>,
    /// `PROT_*` bits. A plain MMAP tells only whether the memory is executable.
    pub protection: u32,
    /// `MAP_*` bits.
    pub flags: u32,
    pub path: &'a [u8],
}

impl Mmap<'_> {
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
    pub pid: u32,
    pub tid: u32,
    pub name: &'a [u8],
    pub exec: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct TaskChange {
    pub pid: u32,
    pub parent_pid: u32,
    pub tid: u32,
    pub parent_tid: u32,
    /// Made up by the recorder for a task that was already running.
    pub synthesized: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Ksymbol<'a> {
    pub start: u64,
    pub length: u32,
    pub kind: u16,
    pub removed: bool,
    pub name: &'a [u8],
}

impl<'a> SideBand<'a> {
    /// `None` for other types of record, and for one that is too short.
    pub fn parse(record: &Record<'a>) -> Option<Self> {
        let mut from = record.reader();
        Some(match record.kind {
            kind::MMAP | kind::MMAP2 => Self::Mmap(mmap(record)?),
            kind::COMM => {
                let (pid, tid) = (from.u32()?, from.u32()?);
                Self::Comm(Comm { pid, tid, name: until_nul(from.rest()), exec: record.variant() })
            }
            kind::FORK | kind::EXIT => {
                let (pid, parent_pid, tid, parent_tid) = (from.u32()?, from.u32()?, from.u32()?, from.u32()?);
                let change = TaskChange { pid, parent_pid, tid, parent_tid, synthesized: record.variant() };
                if record.kind == kind::FORK { Self::Fork(change) } else { Self::Exit(change) }
            }
            kind::KSYMBOL => {
                let (start, length, kind, flags) = (from.u64()?, from.u32()?, from.u16()?, from.u16()?);
                Self::Ksymbol(Ksymbol { start, length, kind, removed: flags & 1 != 0, name: until_nul(from.rest()) })
            }
            kind::CGROUP => Self::Cgroup { id: from.u64()?, path: until_nul(from.rest()) },
            kind::NAMESPACES => {
                let (pid, tid, count) = (from.u32()?, from.u32()?, from.u64()?);
                Self::Namespaces { pid, tid, links: from.words(count.checked_mul(2)?)? }
            }
            kind::LOST => Self::Lost { id: from.u64()?, records: from.u64()? },
            kind::LOST_SAMPLES => Self::LostSamples(from.u64()?),
            kind::SWITCH | kind::SWITCH_CPU_WIDE => {
                let other = if record.kind == kind::SWITCH { None } else { Some((from.u32()?, from.u32()?)) };
                Self::Switch { out: record.variant(), preempted: record.second_variant(), other }
            }
            kind::CALLCHAIN_DEFERRED => {
                let (cookie, count) = (from.u64()?, from.u64()?);
                Self::DeferredCallchain { cookie, callchain: from.words(count)? }
            }
            _ => return None,
        })
    }
}

fn mmap<'a>(record: &Record<'a>) -> Option<Mmap<'a>> {
    let mut from = record.reader();
    let (pid, tid, start, length, offset) = (from.u32()?, from.u32()?, from.u64()?, from.u64()?, from.u64()?);
    let (file, protection, flags) = if record.kind == kind::MMAP {
        (FileId::None, if record.variant() { 1 } else { 5 }, 0)
    } else if record.second_variant() {
        let id = from.take(24)?;
        (FileId::BuildId(&id[4..4 + usize::from(id[0]).min(20)]), from.u32()?, from.u32()?)
    } else {
        let (major, minor, number, generation) = (from.u32()?, from.u32()?, from.u64()?, from.u64()?);
        (FileId::Inode { major, minor, number, generation }, from.u32()?, from.u32()?)
    };
    Some(Mmap { pid, tid, start, length, offset, file, protection, flags, path: until_nul(from.rest()) })
}
