//! What sinks are given: a sample whose task and address have been resolved.

use fastreport_format::{CpuMode, Extras, Record};
use fastreport_image::{TaskId, View};

use crate::catalog::{FunctionId, ModuleId, TextId};
use crate::events::EventInfo;
use crate::pass2::RawSample;
use crate::stack::Stack;

/// An absent pid, tid or cpu is `u32::MAX`.
#[derive(Clone, Copy)]
pub struct Sample<'a> {
    pub event: &'a EventInfo,
    /// Nanoseconds, or 0 in a recording that has no times.
    pub time: u64,
    /// Where the sample stands in the image: its time, or its position if the recording has no times.
    pub moment: u64,
    pub cpu: u32,
    pub pid: u32,
    pub tid: u32,
    pub task: Option<TaskId>,
    /// The task's name at that time.
    pub comm: TextId,
    /// The host and the recording that it was taken in, if it is replayed from a profile that merges several.
    pub origin: Option<(TextId, TextId)>,
    /// How many samples this stands for; more than one only when it is replayed from a saved profile.
    pub count: u64,
    pub period: u64,
    /// Where the sample was taken. Its bucket is the sample's.
    pub place: Place,
    pub addr: u64,
    /// Empty unless the query asks for stacks, or chooses samples by them.
    pub stack: &'a Stack,
    pub extras: &'a Extras<'a>,
    /// `PERF_IP_FLAG_*` of a branch that was decoded from a trace.
    pub flags: u32,
    /// The record that it came from, unless it was synthesized.
    pub record: Option<&'a Record<'a>>,
    /// What it was before anything was looked up.
    pub(crate) raw: &'a RawSample<'a>,
    pub(crate) user: View,
    pub(crate) kernel: View,
}

impl Sample<'_> {
    /// The address space that addresses of this mode lie in.
    #[inline(always)]
    pub fn view(&self, mode: CpuMode) -> View {
        match mode {
            CpuMode::User => self.user,
            CpuMode::Kernel => self.kernel,
            _ => View::EMPTY,
        }
    }
}

/// An address to be looked up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame {
    pub address: u64,
    pub mode: CpuMode,
    pub is_return: bool,
}

impl Frame {
    pub fn exact(address: u64, mode: CpuMode) -> Self {
        Self { address, mode, is_return: false }
    }

    /// A return address may lie past the end of the calling function, so the byte before it is what counts.
    #[inline(always)]
    pub fn lookup_address(self) -> u64 {
        self.address.wrapping_sub(self.is_return.into())
    }
}

/// What lies at a [`Frame`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub frame: Frame,
    /// The frame's address as an offset in its file, or as it is where there is no file.
    pub offset: u64,
    pub module: ModuleId,
    pub module_name: TextId,
    pub function: Option<FunctionId>,
    /// The distance of the frame's address from the start of the function.
    pub within: u32,
    pub bucket: Bucket,
    pub(crate) object: u32,
}

impl Place {
    pub(crate) const NOWHERE: Self = Self {
        frame: Frame { address: 0, mode: CpuMode::Unknown, is_return: false },
        offset: 0,
        module: ModuleId::UNKNOWN,
        module_name: TextId::UNKNOWN,
        function: None,
        within: 0,
        bucket: Bucket::Unresolved(Unknown::NoMapping),
        object: 0,
    };

    /// The same place under another name, such as that of a function inlined there.
    pub fn with_function(self, function: Option<FunctionId>) -> Self {
        Self { function, ..self }
    }
}

/// How an attribution was reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Bucket {
    Exact,
    Recovered(Rule),
    Unresolved(Unknown),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rule {
    ReapedTask,
    BeforeExec,
    LateMapping,
    MovedText,
}

impl Rule {
    pub fn name(self) -> &'static str {
        match self {
            Self::ReapedTask => "task already reaped",
            Self::BeforeExec => "program from before the exec",
            Self::LateMapping => "mapping stamped after the sample",
            Self::MovedText => "text moved to anonymous memory",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unknown {
    NoMapping,
    /// The object has no usable symbols; its source knows why.
    NoSymbols,
    /// The object has symbols, but none covers the address.
    NoSymbolHere,
    /// A guest's or a hypervisor's address.
    Foreign,
}
