//! Turns side-band changes into an image.

use crate::spaces::{Mapping, Spaces};
use crate::tasks::{Name, Tasks};
use crate::{Clock, Image};

/// Takes changes in order of time. A task is given as (pid, tid).
#[derive(Debug)]
pub struct Builder(Image);

impl Builder {
    /// `idle` names tid 0, which no record announces.
    pub fn new(clock: Clock, idle: Name) -> Self {
        let mut tasks = Tasks::new(clock);
        tasks.rename(0, (0, 0), idle);
        Self(Image { tasks, spaces: Spaces::new(clock) })
    }

    /// A new thread or process. One that was already running (`synthesized`) inherits no mappings: its own follow.
    pub fn fork(&mut self, time: u64, child: (u32, u32), parent: (u32, u32), synthesized: bool) {
        if child.1 == 0 {
            return;
        }
        self.0.tasks.fork(time, child, parent);
        // The recorder gives a running thread's process as its parent, or else the parent of that process.
        if child.0 != parent.0 && child.0 == child.1 {
            self.0.spaces.fork(time, child.0, (!synthesized).then_some(parent.0));
        }
    }

    pub fn comm(&mut self, time: u64, task: (u32, u32), name: Name, exec: bool) {
        self.0.tasks.rename(time, task, name);
        if exec {
            self.0.spaces.exec(time, task.0);
        }
    }

    /// `place` tells apart the CPUs or ring buffers, if the recording does.
    pub fn exit(&mut self, time: u64, task: (u32, u32), place: Option<u32>) {
        self.0.tasks.exit(time, task, place);
    }

    /// A mapping in a process, or in the kernel if there is no `pid`.
    pub fn map(&mut self, pid: Option<u32>, mapping: Mapping) {
        if mapping.span.start < mapping.span.end {
            self.0.spaces.map(pid, mapping);
        }
    }

    pub fn finish(mut self) -> Image {
        self.0.spaces.freeze();
        self.0
    }
}
