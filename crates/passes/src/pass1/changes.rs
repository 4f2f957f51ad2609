//! Side-band records, reduced to what the image needs.

use fastreport_format::TaskChange;
use fastreport_image::{CpuKey, MappingClass, ObjectId};
use fastreport_units::{FileOffset, Moment, Pid, RuntimeAddr, Span, TaskIds};

use crate::model::TextId;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Change {
    pub moment: Moment,
    pub kind: ChangeKind,
}

const _: () = assert!(size_of::<Change>() == 48);

#[derive(Clone, Copy, Debug)]
pub(crate) enum ChangeKind {
    Fork(TaskChange),
    Comm { ids: TaskIds, name: TextId, exec: bool },
    Exit { ids: TaskIds, cpu: Option<CpuKey> },
    Map(NewMapping),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct NewMapping {
    /// The kernel's mappings have none.
    pub pid: Pid,
    pub span: Span<RuntimeAddr>,
    pub offset: FileOffset,
    pub object: ObjectId,
    pub class: MappingClass,
    pub is_executable: bool,
}

impl ChangeKind {
    /// The task that the change is about.
    pub fn subject(&self) -> TaskIds {
        match *self {
            Self::Fork(TaskChange { ids, .. }) | Self::Comm { ids, .. } | Self::Exit { ids, .. } => ids,
            Self::Map(mapping) => TaskIds::leader_of(mapping.pid),
        }
    }
}
