//! Turns side-band changes into an image.

use fastreport_units::{Moment, Pid, TaskIds, Tid};
use rayon::prelude::*;

use crate::clock::Clock;
use crate::mapping::Mapping;
use crate::parallel::{JOB_ITEMS, append_all};
use crate::spaces::{Cause, SpaceLog, Spaces};
use crate::tasks::{CpuKey, Name, TaskEvent, TaskEventKind, Tasks};

#[derive(Debug)]
pub struct Image {
    pub tasks: Tasks,
    pub spaces: Spaces,
}

/// Takes changes in order of time.
#[derive(Debug)]
pub struct Builder {
    clock: Clock,
    tasks: Vec<TaskEvent>,
    spaces: SpaceLog,
}

impl Builder {
    /// `idle` names tid 0, which no record announces.
    pub fn new(clock: Clock, idle: Name) -> Self {
        let mut builder = Self { clock, tasks: Vec::new(), spaces: SpaceLog::default() };
        builder.comm(Moment::START, TaskIds::IDLE, idle, false);
        builder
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

    /// The same for many changes, on every core.
    pub fn extend<T: Sync>(&mut self, items: &[T], change: impl Fn(&T) -> Change + Sync) {
        let log = |items: &[T]| {
            let mut tasks = Vec::new();
            let mut spaces = SpaceLog::default();
            items.iter().for_each(|item| change(item).log(&mut tasks, &mut spaces));
            (tasks, spaces)
        };
        let (tasks, spaces): (Vec<_>, Vec<_>) = items.par_chunks(JOB_ITEMS).map(log).unzip();
        append_all(&mut self.tasks, &Vec::from_iter(tasks.iter().map(Vec::as_slice)));
        self.spaces.append(spaces);
    }

    fn add(&mut self, change: Change) {
        change.log(&mut self.tasks, &mut self.spaces);
    }

    pub fn finish(self) -> Image {
        let Self { clock, tasks: events, spaces } = self;
        let tasks = Tasks::of(&events, clock);
        drop(events);
        Image { tasks, spaces: spaces.into_spaces(clock) }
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
    fn log(self, tasks: &mut Vec<TaskEvent>, spaces: &mut SpaceLog) {
        match self {
            Self::Fork { child: TaskIds { tid: Tid::IDLE, .. }, .. } => {}
            Self::Fork { time, child, parent, synthesized } => {
                tasks.push(TaskEvent { time, ids: child, kind: TaskEventKind::Fork { parent } });
                // The recorder gives a running thread's process as its parent, or else the parent of that process.
                if child.pid != parent.pid && child.is_leader() {
                    spaces.start(time, child.pid, Cause::Fork((!synthesized).then_some(parent.pid)));
                }
            }
            Self::Comm { time, task, name, exec } => {
                tasks.push(TaskEvent { time, ids: task, kind: TaskEventKind::Rename(name) });
                if exec {
                    spaces.start(time, task.pid, Cause::Exec);
                }
            }
            Self::Exit { time, task, cpu } => tasks.push(TaskEvent { time, ids: task, kind: TaskEventKind::Exit(cpu) }),
            Self::Map { mapping, .. } if mapping.span.is_empty() => {}
            Self::Map { pid, mapping } => spaces.map(pid, mapping),
        }
    }
}
