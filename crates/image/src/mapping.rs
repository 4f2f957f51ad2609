//! One mapping, as an MMAP record made it.

use fastreport_units::{Bias, FileOffset, Moment, RuntimeAddr, Span};

/// The caller's number for what is mapped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectId(pub u32);

impl ObjectId {
    /// The object of addresses that nothing is mapped at.
    pub const UNMAPPED: Self = Self(0);

    #[inline(always)]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// Mappings are numbered in the order they were made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MappingId(pub(crate) u32);

impl MappingId {
    pub(crate) const END: Self = Self(u32::MAX);

    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MappingClass {
    File,
    /// The first file that a process mapped: its program, which stays mapped until the process ends.
    Program,
    Anonymous,
    /// Generated code that has a name. Anonymous memory never hides it.
    Jitted,
    /// The removal of what was mapped here.
    Hole,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mapping {
    pub span: Span<RuntimeAddr>,
    /// What lies at `span.start`.
    pub offset: FileOffset,
    pub made: Moment,
    pub object: ObjectId,
    pub class: MappingClass,
    pub is_executable: bool,
    /// Whether no record made it, but it must have been there before the recording began.
    pub is_inferred: bool,
}

impl Mapping {
    pub fn bias(&self) -> Bias {
        Bias::of_mapping(self.span.start, self.offset)
    }
}

const _: () = assert!(size_of::<Mapping>() == 40);
