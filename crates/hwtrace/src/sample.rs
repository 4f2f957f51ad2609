//! What a decoder makes.

use std::fmt;
use std::ops::{BitOr, BitOrAssign};

use fastreport_format::CpuMode;

/// A synthesized event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    L1Miss,
    L1Access,
    LastLevelMiss,
    LastLevelAccess,
    TlbMiss,
    TlbAccess,
    /// A branch that SPE sampled, taken or not.
    SampledBranch,
    RemoteAccess,
    Memory,
    /// A branch that was taken, or an edge of the trace.
    Branches,
    Instructions,
}

impl Kind {
    pub const COUNT: usize = Self::Instructions as usize + 1;

    /// perf's name for the event, without modifiers.
    pub fn name(self) -> &'static str {
        match self {
            Self::L1Miss => "l1d-miss",
            Self::L1Access => "l1d-access",
            Self::LastLevelMiss => "llc-miss",
            Self::LastLevelAccess => "llc-access",
            Self::TlbMiss => "tlb-miss",
            Self::TlbAccess => "tlb-access",
            Self::SampledBranch => "branch",
            Self::RemoteAccess => "remote-access",
            Self::Memory => "memory",
            Self::Branches => "branches",
            Self::Instructions => "instructions",
        }
    }
}

/// What is not known is `u32::MAX`. Trace hardware writes only the tid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Thread {
    pub pid: u32,
    pub tid: u32,
}

impl Thread {
    /// The thread `tid`, which keeps this one's pid if it is the same.
    #[inline]
    pub(crate) fn or_other(self, tid: u32) -> Self {
        if tid == self.tid { self } else { Self { pid: u32::MAX, tid } }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Sample<'a> {
    pub kind: Kind,
    pub time: u64,
    /// `u32::MAX` if it is not known.
    pub cpu: u32,
    pub thread: Thread,
    pub mode: CpuMode,
    /// For a branch its source, which is 0 where the trace begins.
    pub ip: u64,
    /// For a branch its target, which is 0 where the trace ends; for a load or store the data's address.
    pub addr: u64,
    pub period: u64,
    pub flags: Flags,
    /// As the kernel writes it: leaf first, with context markers.
    pub callchain: &'a [u64],
    /// Newest first.
    pub branches: &'a [Branch],
    pub memory: Memory,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Branch {
    pub from: u64,
    pub to: u64,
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

/// On Arm the upper half of the address space is the kernel's.
#[inline]
pub(crate) fn mode_of(address: u64) -> CpuMode {
    if address >> 63 != 0 { CpuMode::Kernel } else { CpuMode::User }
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
    pub const TRACE_BEGIN: Self = Self(1 << 8);
    pub const TRACE_END: Self = Self(1 << 9);
    pub const IN_TRANSACTION: Self = Self(1 << 10);
    pub const MISPREDICTED: Self = Self(1 << 15);
    pub const NOT_TAKEN: Self = Self(1 << 16);

    /// Whether any of `flags` is set.
    #[inline]
    pub fn has(self, flags: Self) -> bool {
        self.0 & flags.0 != 0
    }

    fn name(self) -> &'static str {
        let (call, back) = (self.has(Self::CALL), self.has(Self::RETURN));
        match () {
            _ if self.has(Self::ASYNCHRONOUS) => "hw int",
            _ if self.has(Self::INTERRUPT) => ["iret", "int"][usize::from(call)],
            _ if self.has(Self::SYSCALL) => ["sysret", "syscall"][usize::from(call)],
            _ if call => "call",
            _ if back => "return",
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
