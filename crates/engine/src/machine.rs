//! Everything that pass two looks up: the image, and what its numbers stand for.

use std::sync::Arc;

use fastreport_image::{Clock, Image, TaskId};
use foldhash::{HashMap, HashSet};

use crate::catalog::{Catalog, TextId};
use crate::objects::Object;
use crate::saved::Saved;

pub struct Machine {
    pub catalog: Arc<Catalog>,
    pub image: Image,
    /// The `uname -m` of the recorded machine.
    pub arch: String,
    pub(crate) clock: Clock,
    /// Indexed by `Mapping::object`.
    pub(crate) objects: Vec<Object>,
    pub(crate) kernel: u32,
    pub(crate) guest_kernel: u32,
    /// By pid, the perf maps of the processes that share generated code through a fork.
    pub(crate) perf_maps: HashMap<u32, u32>,
    pub(crate) cgroups: HashMap<u64, TextId>,
    /// For each tid, the (time, device, inode) of its cgroup namespaces.
    pub(crate) cgroup_namespaces: HashMap<u32, Vec<(u64, u64, u64)>>,
    /// In a directory without times: the (stream, pid) pairs for which the stream holds an exec or a mapping.
    pub(crate) anchored: HashSet<(u32, u32)>,
    /// Stands in for the address spaces and the objects when a saved profile is replayed.
    pub(crate) saved: Option<Arc<Saved>>,
}

impl Machine {
    /// The object of addresses that nothing is mapped at.
    pub(crate) const NO_OBJECT: u32 = 0;

    pub fn cgroup(&self, id: u64) -> Option<TextId> {
        self.cgroups.get(&id).copied()
    }

    /// The device and inode of a thread's cgroup namespace.
    pub fn cgroup_namespace(&self, tid: u32, moment: u64) -> Option<(u64, u64)> {
        let history = self.cgroup_namespaces.get(&tid)?;
        history[..history.partition_point(|entry| entry.0 <= moment)].last().map(|entry| (entry.1, entry.2))
    }

    /// The last name of a task.
    pub fn final_name(&self, task: Option<TaskId>) -> Option<TextId> {
        self.image.tasks.get(task?).last_name().map(|name| TextId(name.0))
    }

    /// What perf calls a task that has no name.
    pub fn placeholder_name(&self, tid: u32) -> TextId {
        self.catalog.add_text(format!(":{}", tid as i32).as_bytes())
    }
}
