//! An address to look up, and what was found there.

use fastreport_format::CpuMode;
use fastreport_image::ObjectId;
use fastreport_units::{AddressKind, ObjectAddr, RuntimeAddr};

use super::catalog::{FunctionId, InlineStackId, ModuleId, TextId};

/// An address to be looked up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame {
    pub address: RuntimeAddr,
    pub mode: CpuMode,
    pub kind: AddressKind,
}

impl Frame {
    #[inline(always)]
    pub const fn exact(address: RuntimeAddr, mode: CpuMode) -> Self {
        Self { address, mode, kind: AddressKind::Exact }
    }

    #[inline(always)]
    pub fn is_return(self) -> bool {
        self.kind == AddressKind::Return
    }

    /// An address within the frame's instruction.
    #[inline(always)]
    pub fn lookup_address(self) -> RuntimeAddr {
        self.kind.lookup(self.address)
    }
}

/// What lies at a [`Frame`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Location {
    pub frame: Frame,
    /// The frame's address as reports show it: an offset in its file, or as it is where there is no file.
    pub offset: ObjectAddr,
    pub module: ModuleId,
    pub module_name: TextId,
    pub function: Option<FunctionId>,
    /// The distance of the frame's address from the start of the function.
    pub symbol_offset: u32,
    pub attribution: Attribution,
    pub object: ObjectId,
    /// The calls inlined here, for a location that came resolved, as those of a saved profile do.
    pub(crate) presolved_inlines: Option<InlineStackId>,
}

const _: () = assert!(size_of::<Frame>() == 16 && size_of::<Location>() == 56);

impl Location {
    pub(crate) const NOWHERE: Self = Self {
        frame: Frame::exact(RuntimeAddr(0), CpuMode::Unknown),
        offset: ObjectAddr(0),
        module: ModuleId::UNKNOWN,
        module_name: TextId::UNKNOWN,
        function: None,
        symbol_offset: 0,
        attribution: Attribution::Unresolved(Unknown::NoMapping),
        object: ObjectId::UNMAPPED,
        presolved_inlines: None,
    };

    /// The same location under another name, such as that of a function inlined there.
    pub fn with_function(self, function: Option<FunctionId>) -> Self {
        Self { function, ..self }
    }

    /// An offset within the frame's instruction.
    #[inline(always)]
    pub fn lookup_offset(&self) -> ObjectAddr {
        self.frame.kind.lookup(self.offset)
    }
}

/// How a location got its name, or why it has none. Users know these as the *buckets* of the trust summary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Attribution {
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
