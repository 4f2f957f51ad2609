//! The events that decoding adds to a recording.

use fastreport_format::Attr;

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
    Cycles,
    /// The start, commit or abort of one.
    Transactions,
    Ptwrite,
    Mwait,
    PowerEntry,
    ExecutionStop,
    PowerExit,
    /// A change of the core-to-bus ratio, and so of the frequency.
    Frequency,
    /// A synchronization point of Intel PT.
    Psb,
    /// A place where Intel PT could not be followed. Only `script` gets them.
    Error,
    Instructions,
}

impl Kind {
    pub const COUNT: usize = Self::Instructions as usize + 1;
    /// The attr type of the events that carry a payload, perf's `PERF_TYPE_SYNTH`.
    pub const PAYLOAD_TYPE: u32 = 1 << 31;
    /// Those events, in the order of their attr configs.
    const WITH_PAYLOAD: [Self; 7] = [
        Self::Ptwrite,
        Self::Mwait,
        Self::PowerEntry,
        Self::ExecutionStop,
        Self::PowerExit,
        Self::Frequency,
        Self::Psb,
    ];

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
            Self::Cycles => "cycles",
            Self::Transactions => "transactions",
            Self::Ptwrite => "ptwrite",
            Self::Mwait => "mwait",
            Self::PowerEntry => "pwre",
            Self::ExecutionStop => "exstop",
            Self::PowerExit => "pwrx",
            Self::Frequency => "cbr",
            Self::Psb => "psb",
            Self::Error => "error",
            Self::Instructions => "instructions",
        }
    }

    /// The event with a payload that an attr stands for, whether we or `perf inject` wrote it.
    pub fn with_payload(attr: &Attr) -> Option<Self> {
        let kind = Self::WITH_PAYLOAD.get(usize::try_from(attr.config).ok()?)?;
        (attr.kind == Self::PAYLOAD_TYPE).then_some(*kind)
    }

    pub fn has_payload(self) -> bool {
        Self::WITH_PAYLOAD.contains(&self)
    }

    pub fn attr_type(self) -> u32 {
        if self.has_payload() { Self::PAYLOAD_TYPE } else { Attr::HARDWARE }
    }

    pub fn attr_config(self) -> u64 {
        match self {
            Self::Branches => 4,
            Self::Instructions | Self::Transactions => 1,
            _ => Self::WITH_PAYLOAD.iter().position(|&kind| kind == self).unwrap_or(0) as u64,
        }
    }
}

/// What a decoder says of one of its events.
#[derive(Clone, Copy, Debug)]
pub struct Event {
    pub kind: Kind,
    pub period: u64,
    /// The `PERF_SAMPLE_*` fields that its samples have, beside the address, task, CPU and period.
    pub fields: u64,
    /// Whether its name ends in the modifiers of the event that recorded the trace, as `branches:u` does.
    pub shows_modifiers: bool,
}

/// `fields` if they are wanted.
pub(crate) fn fields_if(is_wanted: bool, fields: u64) -> u64 {
    if is_wanted { fields } else { 0 }
}
