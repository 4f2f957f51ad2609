//! Finds the processes on either side of each fork that hands down generated code.

use fastreport_units::Pid;
use foldhash::HashSet;

use super::changes::{Change, ChangeKind};
use super::object_key::{ObjectKey, ObjectKeys, ObjectKind};

/// What a change means for generated code.
#[derive(Clone, Copy)]
pub(super) enum CodeEvent {
    Mapped(Pid),
    Exec(Pid),
    Fork { parent: Pid, child: Pid },
}

impl CodeEvent {
    #[inline]
    pub fn of(change: &Change, keys: &ObjectKeys) -> Option<Self> {
        match change.kind {
            ChangeKind::Map(new) if keys.get(new.object).is_some_and(may_hold_code) => Some(Self::Mapped(new.pid)),
            ChangeKind::Comm { ids, exec: true, .. } => Some(Self::Exec(ids.pid)),
            ChangeKind::Fork(task) if task.ids.pid != task.parent.pid => {
                Some(Self::Fork { parent: task.parent.pid, child: task.ids.pid })
            }
            _ => None,
        }
    }
}

pub(super) fn may_hold_code(key: &ObjectKey) -> bool {
    matches!(key.kind, ObjectKind::Generated { .. } | ObjectKind::NamedMemory { .. })
}

#[derive(Default)]
pub(super) struct CodeHeirs {
    generating: HashSet<Pid>,
    pub found: Vec<Pid>,
}

impl CodeHeirs {
    /// Takes them in order of time.
    pub fn add(&mut self, event: CodeEvent) {
        match event {
            CodeEvent::Mapped(pid) => _ = self.generating.insert(pid),
            CodeEvent::Exec(pid) => _ = self.generating.remove(&pid),
            CodeEvent::Fork { parent, child } if self.generating.contains(&parent) => {
                self.generating.insert(child);
                self.found.extend([parent, child]);
            }
            CodeEvent::Fork { .. } => {}
        }
    }
}
