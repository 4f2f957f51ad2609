//! What a decoder makes.

use std::fmt;
use std::ops::{BitOr, BitOrAssign};

use fastreport_format::CpuMode;
use fastreport_units::{Cpu, Moment, Pid, RuntimeAddr, TaskIds, Tid, Timestamp};

use crate::event::Kind;

/// Takes what a piece of trace gives.
pub trait Receiver {
    fn sample(&mut self, sample: &Sample<'_>);
}

impl<F: FnMut(&Sample<'_>)> Receiver for F {
    #[inline]
    fn sample(&mut self, sample: &Sample<'_>) {
        self(sample);
    }
}

/// When, where and in whom something ran.
#[derive(Clone, Copy, Debug, Default)]
pub struct Origin {
    pub time: Timestamp,
    /// The moment of the mappings that it was decoded against.
    pub moment: Moment,
    pub cpu: Cpu,
    /// Arm's hardware writes only the tid, so the pid may be unknown.
    pub task: TaskIds,
}

impl Origin {
    #[inline]
    pub(crate) fn at(moment: Moment, cpu: Cpu, task: TaskIds) -> Self {
        Self { time: moment.time(), moment, cpu, task }
    }
}

/// The thread `tid`, which keeps the pid of `running` if it is the same.
#[inline]
pub(crate) fn task_with_tid(running: TaskIds, tid: Tid) -> TaskIds {
    if tid == running.tid { running } else { TaskIds { pid: Pid::NONE, tid } }
}

#[derive(Clone, Copy, Debug)]
pub struct Sample<'a> {
    pub kind: Kind,
    pub origin: Origin,
    pub mode: CpuMode,
    /// For a branch its source, which is 0 where the trace begins.
    pub ip: RuntimeAddr,
    /// For a branch its target, which is 0 where the trace ends; for a load or store the data's address.
    pub addr: RuntimeAddr,
    pub period: u64,
    pub flags: Flags,
    /// For a branch, how many calls have not returned, if [`Itrace::with_depths`](crate::Itrace::with_depths) asks.
    pub depth: u32,
    pub ipc: Ipc,
    /// As the kernel writes it: leaf first, with context markers.
    pub callchain: &'a [u64],
    /// Newest first.
    pub branches: &'a [Branch],
    pub memory: Memory,
    /// The raw data of an event that [has one](Kind::has_payload), laid out as perf does.
    pub payload: &'a [u8],
}

impl Sample<'_> {
    #[inline]
    pub(crate) fn new(kind: Kind, origin: Origin, ip: RuntimeAddr) -> Self {
        Self {
            kind,
            origin,
            mode: mode_of(ip),
            ip,
            addr: RuntimeAddr(0),
            period: 1,
            flags: Flags::NONE,
            depth: 0,
            ipc: Ipc::default(),
            callchain: &[],
            branches: &[],
            memory: Memory::default(),
            payload: &[],
        }
    }
}

/// What has run since the last sample of the same event that had any cycles. Without cycles it says nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ipc {
    pub instructions: u64,
    pub cycles: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Branch {
    pub from: RuntimeAddr,
    pub to: RuntimeAddr,
    /// The bits of a `perf_branch_entry`, the first field lowest.
    pub flags: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Memory {
    /// A `perf_mem_data_src`.
    pub source: u64,
    pub physical_address: u64,
    /// In cycles.
    pub latency: u64,
}

#[inline]
pub(crate) fn mode_of(address: RuntimeAddr) -> CpuMode {
    if address.is_in_upper_half() { CpuMode::Kernel } else { CpuMode::User }
}

/// The kind of a branch, as `PERF_IP_FLAG_*` bits. It displays as in `perf script -F flags`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flags(pub u32);

impl Flags {
    pub const NONE: Self = Self(0);
    pub const BRANCH: Self = Self(1);
    pub const CALL: Self = Self(1 << 1);
    pub const RETURN: Self = Self(1 << 2);
    pub const CONDITIONAL: Self = Self(1 << 3);
    pub const SYSCALL: Self = Self(1 << 4);
    pub const ASYNCHRONOUS: Self = Self(1 << 5);
    pub const INTERRUPT: Self = Self(1 << 6);
    pub const ABORT: Self = Self(1 << 7);
    pub const TRACE_BEGIN: Self = Self(1 << 8);
    pub const TRACE_END: Self = Self(1 << 9);
    pub const IN_TRANSACTION: Self = Self(1 << 10);
    pub const VM_ENTRY: Self = Self(1 << 11);
    pub const VM_EXIT: Self = Self(1 << 12);
    pub const MISPREDICTED: Self = Self(1 << 15);
    pub const NOT_TAKEN: Self = Self(1 << 16);

    pub const fn and(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// Whether any of `flags` is set.
    #[inline]
    pub fn has(self, flags: Self) -> bool {
        self.0 & flags.0 != 0
    }

    fn name(self) -> &'static str {
        let call = self.has(Self::CALL);
        match () {
            _ if self.has(Self::ABORT) => "tx abrt",
            _ if self.has(Self::VM_ENTRY) => "vmentry",
            _ if self.has(Self::VM_EXIT) => "vmexit",
            _ if self.has(Self::ASYNCHRONOUS) => ["async", "hw int"][usize::from(self.has(Self::INTERRUPT))],
            _ if self.has(Self::INTERRUPT) => ["iret", "int"][usize::from(call)],
            _ if self.has(Self::SYSCALL) => ["sysret", "syscall"][usize::from(call)],
            _ if call => "call",
            _ if self.has(Self::RETURN) => "return",
            _ if self.has(Self::CONDITIONAL) => "jcc",
            _ if self.has(Self::BRANCH) => "jmp",
            _ => "",
        }
    }
}

impl fmt::Display for Flags {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let edge = match (self.has(Self::TRACE_BEGIN), self.has(Self::TRACE_END)) {
            (true, _) => "tr strt ",
            (_, true) => "tr end  ",
            _ => "",
        };
        let outcome = match (self.has(Self::MISPREDICTED), self.has(Self::NOT_TAKEN)) {
            (true, true) => "/miss,not_taken/",
            (true, false) => "/miss/",
            (false, true) => "/not_taken/",
            (false, false) => "",
        };
        let tail = if self.has(Self::IN_TRANSACTION) { "(x)" } else { "" };
        let name = self.name();
        let room = out.width().unwrap_or(0).saturating_sub(edge.len() + name.len() + outcome.len());
        write!(out, "{edge}{name}{outcome}{tail:>room$}")
    }
}

impl BitOr for Flags {
    type Output = Self;

    #[inline]
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for Flags {
    #[inline]
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}
