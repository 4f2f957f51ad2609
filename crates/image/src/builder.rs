//! Turns side-band changes into an image.

use fastreport_parallel::append_all;
use fastreport_units::{Moment, Pid, TaskIds, Tid};

use crate::clock::Clock;
use crate::mapping::Mapping;
use crate::spaces::{Cause, SpaceLog, Spaces};
use crate::tasks::{CpuKey, Name, TaskEvent, TaskEventKind, Tasks};

/// Up to so many events, tasks and address spaces are built side by side, as neither has work for many cores. With
/// more, that would take memory and save no time.
const MOST_EVENTS_SIDE_BY_SIDE: usize = 1 << 18;

#[derive(Debug)]
pub struct Image {
    pub tasks: Tasks,
    pub spaces: Spaces,
}

/// Takes changes in order of time.
#[derive(Debug)]
pub struct Builder {
    clock: Clock,
    log: Log,
}

/// The changes of a stretch of time, in order.
#[derive(Debug, Default)]
pub struct Log {
    tasks: Vec<TaskEvent>,
    spaces: SpaceLog,
}

impl Builder {
    /// `idle` names tid 0, which no record announces.
    pub fn new(clock: Clock, idle: Name) -> Self {
        let mut builder = Self { clock, log: Log::default() };
        builder.comm(Moment::START, TaskIds::IDLE, idle, false);
        builder
    }

    /// A new thread or process. One that was already running (`synthesized`) inherits no mappings: its own follow.
    pub fn fork(&mut self, time: Moment, child: TaskIds, parent: TaskIds, synthesized: bool) {
        self.log.add(Change::Fork { time, child, parent, synthesized });
    }

    pub fn comm(&mut self, time: Moment, task: TaskIds, name: Name, exec: bool) {
        self.log.add(Change::Comm { time, task, name, exec });
    }

    pub fn exit(&mut self, time: Moment, task: TaskIds, cpu: Option<CpuKey>) {
        self.log.add(Change::Exit { time, task, cpu });
    }

    /// A mapping in a process, or in the kernel if there is no `pid`.
    pub fn map(&mut self, pid: Option<Pid>, mapping: Mapping) {
        self.log.add(Change::Map { pid, mapping });
    }

    /// Takes the next stretches of time, which may have been logged side by side.
    pub fn append(&mut self, logs: Vec<Log>) {
        let (tasks, spaces): (Vec<_>, Vec<_>) = logs.into_iter().map(|log| (log.tasks, log.spaces)).unzip();
        let tasks = Vec::from_iter(tasks.iter().map(Vec::as_slice));
        rayon::join(|| append_all(&mut self.log.tasks, &tasks), || self.log.spaces.append(spaces));
    }

    pub fn finish(self) -> Image {
        let Self { clock, log: Log { tasks: events, spaces } } = self;
        let is_small = events.len() <= MOST_EVENTS_SIDE_BY_SIDE;
        let tasks = move || Tasks::of(&{ events }, clock);
        let spaces = || spaces.into_spaces(clock);
        let (tasks, spaces) = if is_small { rayon::join(tasks, spaces) } else { (tasks(), spaces()) };
        Image { tasks, spaces }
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

impl Log {
    /// For so many `changes`. Most are mappings.
    pub fn with_room(changes: usize) -> Self {
        Self { tasks: Vec::new(), spaces: SpaceLog::with_room(changes) }
    }

    #[inline]
    pub fn add(&mut self, change: Change) {
        let Self { tasks, spaces } = self;
        match change {
            Change::Fork { child: TaskIds { tid: Tid::IDLE, .. }, .. } => {}
            Change::Fork { time, child, parent, synthesized } => {
                tasks.push(TaskEvent { time, ids: child, kind: TaskEventKind::Fork { parent } });
                // The recorder gives a running thread's process as its parent, or else the parent of that process.
                if child.pid != parent.pid && child.is_leader() {
                    spaces.start(time, child.pid, Cause::Fork((!synthesized).then_some(parent.pid)));
                }
            }
            Change::Comm { time, task, name, exec } => {
                tasks.push(TaskEvent { time, ids: task, kind: TaskEventKind::Rename(name) });
                if exec {
                    spaces.start(time, task.pid, Cause::Exec);
                }
            }
            Change::Exit { time, task, cpu } => {
                tasks.push(TaskEvent { time, ids: task, kind: TaskEventKind::Exit(cpu) })
            }
            Change::Map { mapping, .. } if mapping.span.is_empty() => {}
            Change::Map { pid, mapping } => spaces.map(pid, mapping),
        }
    }
}
