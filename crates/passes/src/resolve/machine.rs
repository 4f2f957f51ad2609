//! Everything that pass two looks up: the image, and what its numbers stand for.

use std::sync::{Arc, OnceLock};

use fastreport_image::{Clock, Image, ObjectId, TaskId};
use fastreport_symbols::SymbolTable;
use fastreport_units::{Moment, Pid, Tid};
use foldhash::{HashMap, HashSet};

use super::objects::Object;
use super::presolved::Presolved;
use crate::model::{Catalog, InterruptEntries, TextId};

pub struct Machine {
    pub catalog: Arc<Catalog>,
    pub image: Image,
    /// The `uname -m` of the recorded machine.
    pub arch: String,
    pub clock: Clock,
    /// By pid, the perf maps of the processes that share generated code through a fork.
    pub perf_maps: HashMap<Pid, ObjectId>,
    /// By [`ObjectId`].
    pub(crate) objects: Vec<Object>,
    pub(crate) resolution: Resolution,
    pub(crate) cgroups: HashMap<u64, TextId>,
    /// Each thread's cgroup namespaces, and when it entered them.
    pub(crate) cgroup_namespaces: HashMap<Tid, Vec<(Moment, CgroupNamespace)>>,
    /// In a directory without times: for which processes each file, by its index, holds an exec or a mapping.
    pub(crate) anchored: HashSet<(usize, Pid)>,
    pub(crate) interrupt_entries: OnceLock<InterruptEntries>,
}

/// How addresses get their names.
pub(crate) enum Resolution {
    /// Through the image's mappings and the objects' symbols.
    Live,
    Presolved(Presolved),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CgroupNamespace {
    pub device: u64,
    pub inode: u64,
}

impl Machine {
    pub(crate) const KERNEL: ObjectId = ObjectId(1);
    pub(crate) const GUEST_KERNEL: ObjectId = ObjectId(2);

    #[inline(always)]
    pub fn object(&self, id: ObjectId) -> &Object {
        &self.objects[id.index()]
    }

    pub(crate) fn objects(&self) -> impl Iterator<Item = (ObjectId, &Object)> {
        (0..).map(ObjectId).zip(&self.objects)
    }

    /// Whether moments are times. Otherwise they are positions in the files.
    pub fn has_times(&self) -> bool {
        self.clock == Clock::Nanoseconds
    }

    #[inline(always)]
    pub(crate) fn is_live(&self) -> bool {
        matches!(self.resolution, Resolution::Live)
    }

    #[inline]
    pub(crate) fn interrupt_entries(&self) -> &InterruptEntries {
        self.interrupt_entries.get_or_init(|| {
            let table = if self.is_live() { self.object(Self::KERNEL).symbols().table.as_ref() } else { None };
            InterruptEntries::of(table.unwrap_or(&SymbolTable::default()))
        })
    }

    /// Frees the tasks, mappings and objects, and takes an `empty` image.
    pub(crate) fn clear(&mut self, empty: Image) {
        self.image = empty;
        self.objects = Vec::new();
        self.resolution = Resolution::Live;
    }

    pub fn cgroup(&self, id: u64) -> Option<TextId> {
        self.cgroups.get(&id).copied()
    }

    pub fn cgroup_namespace(&self, tid: Tid, moment: Moment) -> Option<CgroupNamespace> {
        let history = self.cgroup_namespaces.get(&tid)?;
        let entered = history.partition_point(|&(since, _)| since <= moment);
        history[..entered].last().map(|&(_, namespace)| namespace)
    }

    /// The last name of a task, or else the placeholder for `tid`.
    pub fn final_name(&self, task: Option<TaskId>, tid: Tid) -> TextId {
        let name = task.and_then(|task| self.image.tasks.get(task).last_name());
        name.map_or_else(|| self.placeholder_name(tid), |name| TextId(name.0))
    }

    /// What perf calls a task that has no name.
    pub fn placeholder_name(&self, tid: Tid) -> TextId {
        self.catalog.add_text(format!(":{tid}").as_bytes())
    }
}
