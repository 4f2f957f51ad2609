//! Turns side-band changes into an image.

use fastreport_units::{Moment, Pid, TaskIds, Tid};

use crate::clock::Clock;
use crate::mapping::Mapping;
use crate::spaces::Spaces;
use crate::tasks::{CpuKey, Name, Tasks};

#[derive(Debug)]
pub struct Image {
    pub tasks: Tasks,
    pub spaces: Spaces,
}

/// Takes changes in order of time.
#[derive(Debug)]
pub struct Builder(Image);

impl Builder {
    /// `idle` names tid 0, which no record announces.
    pub fn new(clock: Clock, idle: Name) -> Self {
        let mut tasks = Tasks::new(clock);
        tasks.rename(Moment::START, TaskIds::IDLE, idle);
        Self(Image { tasks, spaces: Spaces::new(clock) })
    }

    /// A new thread or process. One that was already running (`synthesized`) inherits no mappings: its own follow.
    pub fn fork(&mut self, time: Moment, child: TaskIds, parent: TaskIds, synthesized: bool) {
        self.add(Change::Fork { time, child, parent, synthesized });
    }

    pub fn comm(&mut self, time: Moment, task: TaskIds, name: Name, exec: bool) {
        self.add(Change::Comm { time, task, name, exec });
    }

    pub fn exit(&mut self, time: Moment, task: TaskIds, cpu: Option<CpuKey>) {
        self.add(Change::Exit { time, task, cpu });
    }

    /// A mapping in a process, or in the kernel if there is no `pid`.
    pub fn map(&mut self, pid: Option<Pid>, mapping: Mapping) {
        self.add(Change::Map { pid, mapping });
    }

    /// The same for many changes. Tasks and spaces know nothing of each other, so each gets a thread.
    pub fn extend(&mut self, changes: impl Iterator<Item = Change> + Clone + Send) {
        let Image { tasks, spaces } = &mut self.0;
        let copy = changes.clone();
        rayon::join(
            || changes.for_each(|change| change.alter_spaces(spaces)),
            || copy.for_each(|change| change.alter_tasks(tasks)),
        );
    }

    fn add(&mut self, change: Change) {
        change.alter_tasks(&mut self.0.tasks);
        change.alter_spaces(&mut self.0.spaces);
    }

    pub fn finish(mut self) -> Image {
        rayon::join(|| self.0.spaces.freeze(), || self.0.tasks.freeze());
        self.0
    }
}

/// The arguments of one of a [`Builder`]'s methods.
#[derive(Clone, Copy, Debug)]
pub enum Change {
    Fork { time: Moment, child: TaskIds, parent: TaskIds, synthesized: bool },
    Comm { time: Moment, task: TaskIds, name: Name, exec: bool },
    Exit { time: Moment, task: TaskIds, cpu: Option<CpuKey> },
    Map { pid: Option<Pid>, mapping: Mapping },
}

impl Change {
    #[inline]
    fn alter_tasks(self, tasks: &mut Tasks) {
        match self {
            Self::Fork { time, child, parent, .. } if child.tid != Tid::IDLE => tasks.fork(time, child, parent),
            Self::Comm { time, task, name, .. } => tasks.rename(time, task, name),
            Self::Exit { time, task, cpu } => tasks.exit(time, task, cpu),
            _ => {}
        }
    }

    #[inline]
    fn alter_spaces(self, spaces: &mut Spaces) {
        match self {
            // The recorder gives a running thread's process as its parent, or else the parent of that process.
            Self::Fork { time, child, parent, synthesized }
                if child.tid != Tid::IDLE && child.pid != parent.pid && child.is_leader() =>
            {
                spaces.fork(time, child.pid, (!synthesized).then_some(parent.pid));
            }
            Self::Comm { time, task, exec: true, .. } => spaces.exec(time, task.pid),
            Self::Map { pid, mapping } if !mapping.span.is_empty() => spaces.map(pid, mapping),
            _ => {}
        }
    }
}
