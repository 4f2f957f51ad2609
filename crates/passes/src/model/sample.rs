//! A sample before and after its task and address have been resolved.

use fastreport_format::{CpuMode, Extras, Record, Stamp, Words};
use fastreport_image::{MapsSnapshot, TaskId};
use fastreport_units::{Cpu, Moment, RuntimeAddr, TaskIds, Timestamp};

use super::catalog::TextId;
use super::events::EventInfo;
use super::location::Location;
use super::stack::Stack;
use crate::schedule::Scheduling;

/// A sample before anything has been looked up.
#[derive(Clone, Copy)]
pub struct RawSample<'a> {
    /// An index into the recording's events.
    pub event: usize,
    pub time: Timestamp,
    pub moment: Moment,
    pub cpu: Cpu,
    pub ids: TaskIds,
    /// The task's name, if the image is not to be asked.
    pub comm: Option<TextId>,
    pub provenance: Option<Provenance>,
    pub mode: CpuMode,
    pub ip: RuntimeAddr,
    pub addr: RuntimeAddr,
    pub count: u64,
    pub period: u64,
    /// As the kernel writes it: leaf first, with context markers. Then the user part, if that was deferred.
    pub callchain: [Words<'a>; 2],
    pub extras: &'a Extras<'a>,
    pub flags: u32,
    pub record: Option<&'a Record<'a>>,
    /// The index of its file, in a directory recording.
    pub buffer: Option<usize>,
}

/// What sinks are given.
#[derive(Clone, Copy)]
pub struct Sample<'a> {
    pub event: &'a EventInfo,
    pub time: Timestamp,
    pub moment: Moment,
    pub cpu: Cpu,
    pub ids: TaskIds,
    pub task: Option<TaskId>,
    /// The first thread of its process.
    pub leader: Option<TaskId>,
    /// The task's name at that time.
    pub comm: TextId,
    /// Set if it is replayed from a saved profile, which may merge several recordings.
    pub provenance: Option<Provenance>,
    /// How many samples this stands for; more than one if it is replayed from a saved profile, or if the pass sums repeats.
    pub count: u64,
    pub period: u64,
    /// Where the sample was taken. Its attribution is the sample's.
    pub location: Location,
    /// The data address, or a branch's target.
    pub addr: RuntimeAddr,
    /// Empty unless the pass asks for stacks.
    pub stack: &'a Stack,
    pub extras: &'a Extras<'a>,
    /// `PERF_IP_FLAG_*` of a branch that was decoded from a trace.
    pub flags: u32,
    /// The record that it came from, unless it was synthesized.
    pub record: Option<&'a Record<'a>>,
    /// What it was before anything was looked up.
    pub raw: &'a RawSample<'a>,
    pub scheduling: &'a Scheduling,
    pub spaces: AddressSpaces,
}

/// The host and the recording that a sample was taken in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Provenance {
    pub host: TextId,
    pub recording: TextId,
}

/// The two address spaces that a task sees at some moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AddressSpaces {
    pub user: MapsSnapshot,
    pub kernel: MapsSnapshot,
}

impl AddressSpaces {
    pub(crate) const EMPTY: Self = Self { user: MapsSnapshot::EMPTY, kernel: MapsSnapshot::EMPTY };

    /// As a sample taken in `mode` sees them. Only one in the kernel can still hold addresses from before an exec.
    #[inline(always)]
    pub fn seen_from(self, mode: CpuMode) -> Self {
        if mode == CpuMode::Kernel { self } else { Self { user: self.user.in_user_mode(), ..self } }
    }

    /// The one that addresses of this mode lie in.
    #[inline(always)]
    pub fn of(self, mode: CpuMode) -> MapsSnapshot {
        match mode {
            CpuMode::User => self.user,
            CpuMode::Kernel => self.kernel,
            _ => MapsSnapshot::EMPTY,
        }
    }
}

/// A record of the kernel's that is not a sample.
pub struct SideBandEvent<'a> {
    pub record: &'a Record<'a>,
    pub stamp: Stamp,
    pub moment: Moment,
}
