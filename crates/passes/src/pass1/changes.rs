//! Side-band records, reduced to what the image needs.

use fastreport_format::TaskChange;
use fastreport_image::{self as image, CpuKey, Mapping, MappingClass, Name, ObjectId};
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
    pub is_inferred: bool,
}

impl Change {
    #[inline]
    pub fn of_image(&self) -> image::Change {
        let time = self.moment;
        match self.kind {
            ChangeKind::Fork(task) => {
                image::Change::Fork { time, child: task.ids, parent: task.parent, synthesized: task.synthesized }
            }
            ChangeKind::Comm { ids, name, exec } => image::Change::Comm { time, task: ids, name: Name(name.0), exec },
            ChangeKind::Exit { ids, cpu } => image::Change::Exit { time, task: ids, cpu },
            ChangeKind::Map(NewMapping { pid, span, offset, object, class, is_executable, is_inferred }) => {
                image::Change::Map {
                    pid: (!pid.is_none()).then_some(pid),
                    mapping: Mapping { span, offset, made: time, object, class, is_executable, is_inferred },
                }
            }
        }
    }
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
