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
        if child.tid == Tid::IDLE {
            return;
        }
        self.0.tasks.fork(time, child, parent);
        // The recorder gives a running thread's process as its parent, or else the parent of that process.
        if child.pid != parent.pid && child.is_leader() {
            self.0.spaces.fork(time, child.pid, (!synthesized).then_some(parent.pid));
        }
    }

    pub fn comm(&mut self, time: Moment, task: TaskIds, name: Name, exec: bool) {
        self.0.tasks.rename(time, task, name);
        if exec {
            self.0.spaces.exec(time, task.pid);
        }
    }

    pub fn exit(&mut self, time: Moment, task: TaskIds, cpu: Option<CpuKey>) {
        self.0.tasks.exit(time, task, cpu);
    }

    /// A mapping in a process, or in the kernel if there is no `pid`.
    pub fn map(&mut self, pid: Option<Pid>, mapping: Mapping) {
        if !mapping.span.is_empty() {
            self.0.spaces.map(pid, mapping);
        }
    }

    pub fn finish(mut self) -> Image {
        self.0.spaces.freeze();
        self.0
    }
}
