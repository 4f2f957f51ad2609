//! Why an unwound stack ends before its root, and what the user can do about it.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CutReason {
    /// A larger copy would hold more.
    CopyTooSmall,
    /// Even the largest would not.
    BeyondAnyCopy,
    /// The kernel copied less than it was asked for.
    CopyIncomplete,
    OtherStack,
    NoUnwindData,
    BadUnwindData,
    Unmapped,
    NotCode,
    TooDeep,
    MissingRegister,
    UnknownArchitecture,
}

impl CutReason {
    const ALL: [Self; 11] = [
        Self::CopyTooSmall,
        Self::BeyondAnyCopy,
        Self::CopyIncomplete,
        Self::OtherStack,
        Self::NoUnwindData,
        Self::BadUnwindData,
        Self::Unmapped,
        Self::NotCode,
        Self::TooDeep,
        Self::MissingRegister,
        Self::UnknownArchitecture,
    ];

    /// Its key in `Trust::cut_stacks`. Scripts and saved profiles depend on these.
    pub fn name(self) -> &'static str {
        match self {
            Self::CopyTooSmall => "the stack copy ran out (record with a larger --call-graph dwarf,SIZE)",
            Self::BeyondAnyCopy => "the callers lie beyond the largest stack copy that perf can take",
            Self::CopyIncomplete => "the kernel could copy only part of the stack",
            Self::OtherStack => "the callers are on another stack, as under sigaltstack or cgo",
            Self::NoUnwindData => "no unwind data",
            Self::BadUnwindData => "unusable unwind data",
            Self::Unmapped => "a return address is not mapped",
            Self::NotCode => "a return address is not in code",
            Self::TooDeep => "deeper than --max-stack",
            Self::MissingRegister => "a register was not sampled",
            Self::UnknownArchitecture => "stack copies of this architecture cannot be unwound",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|reason| reason.name() == name)
    }

    /// `None` if the name says it.
    pub fn remedy(self) -> Option<&'static str> {
        Some(match self {
            Self::CopyTooSmall => return None,
            Self::NoUnwindData => {
                "supply the binary or the debug file of their last frame, or have its compiler or JIT keep frame pointers"
            }
            Self::Unmapped => {
                "unless records were lost, the unwind data of their last frame is wrong, so keep frame pointers and \
                 record with --call-graph fp"
            }
            Self::TooDeep => "pass a larger one",
            Self::MissingRegister => "if the recording was made with --user-regs, leave that out",
            Self::BeyondAnyCopy
            | Self::CopyIncomplete
            | Self::OtherStack
            | Self::BadUnwindData
            | Self::NotCode
            | Self::UnknownArchitecture => "keep frame pointers and record with --call-graph fp",
        })
    }
}
