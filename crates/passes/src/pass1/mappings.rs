//! A few of the mappings of each object. With them a file's layout is checked, and a process that still has it is found.

use std::hash::Hash;
use std::iter;

use fastreport_image::parallel::{Keyed, KeyedTables, groups};
use fastreport_image::{IdMap, ObjectId};
use fastreport_symbols::Mapping;
use fastreport_units::{Moment, Pid, RuntimeAddr};
use foldhash::HashMap;
use rayon::prelude::*;

use super::changes::{Change, ChangeKind};
use super::object_key::{ObjectKeys, ObjectKind};
use super::runs::Runs;

const MOST_LAYOUTS: usize = 8;
const MOST_PROCESSES: usize = 16;
const MOST_GENERATIONS: usize = 16;
/// It is fixed, so that the same mappings are kept at any number of threads.
const JOB_CHANGES: usize = 1 << 13;
/// Programs with fixed addresses lie below this. Above it, an address says nothing about the file.
const LOW_ADDRESSES: RuntimeAddr = RuntimeAddr(1 << 32);

#[derive(Default)]
pub(super) struct SomeMappings {
    of_files: HashMap<ObjectId, Kept>,
    of_generated_code: HashMap<Pid, Kept>,
    /// Empty unless there is generated code to inherit.
    lives: Lives,
}

/// What became of each process id in the end.
#[derive(Default)]
struct Lives(KeyedTables<IdMap<Pid, Life>>);

#[derive(Clone, Copy, Default)]
struct Life {
    last_exit: Option<Moment>,
    /// The process that last forked it, unless an exec followed.
    copy_of: Option<Pid>,
    /// Whether an exit followed that fork.
    is_over: bool,
}

impl Life {
    fn of(changes: impl Iterator<Item = Change>) -> Self {
        let mut last_fork = None;
        let mut last_exec = None;
        let mut last_exit = None;
        for Change { moment, kind } in changes {
            match kind {
                ChangeKind::Fork(task) => last_fork = last_fork.max(Some((moment, task.parent.pid))),
                ChangeKind::Comm { .. } => last_exec = last_exec.max(Some(moment)),
                _ => last_exit = last_exit.max(Some(moment)),
            }
        }
        let Some((born, parent)) = last_fork else { return Self { last_exit, ..Self::default() } };
        Self { last_exit, copy_of: (last_exec < Some(born)).then_some(parent), is_over: last_exit >= Some(born) }
    }
}

impl Lives {
    fn of(changes: &Runs<Change>) -> Self {
        let process = |change: &Change| match change.kind {
            ChangeKind::Fork(task) if task.ids.is_leader() && !task.synthesized => Some(task.ids.pid),
            ChangeKind::Comm { ids, exec: true, .. } => Some(ids.pid),
            ChangeKind::Exit { ids, .. } if ids.is_leader() => Some(ids.pid),
            _ => None,
        };
        let keyed = |at| Some(Keyed { key: process(at)?, at });
        let life = |group: &[Keyed<Pid, &Change>]| (group[0].key, Life::of(group.iter().map(|one| *one.at)));
        let table = |keyed: &[_]| {
            let mut lives = IdMap::default();
            lives.reserve(groups(keyed).count());
            lives.extend(groups(keyed).map(life));
            lives
        };
        Self(KeyedTables::of_jobs(changes.count(), changes.jobs(JOB_CHANGES).map(|job| job.filter_map(keyed)), table))
    }

    fn get(&self, pid: Pid) -> Life {
        self.0.table_for(&pid).get(&pid).copied().unwrap_or_default()
    }

    /// The processes whose memory `pid` has a copy of, nearest first.
    fn forebears(&self, pid: Pid) -> impl Iterator<Item = Pid> {
        iter::successors(self.get(pid).copy_of, |&pid| self.get(pid).copy_of).take(MOST_GENERATIONS)
    }

    /// For each process, one that outlived the recording with a copy of its memory, as a daemon does.
    fn heirs(&self) -> HashMap<Pid, Pid> {
        let lives = self.0.tables().par_iter().flat_map_iter(|lives| lives.iter());
        let copies = lives.filter(|(_, life)| life.copy_of.is_some() && !life.is_over).map(|(&pid, _)| pid);
        let mut heirs = HashMap::default();
        for pid in Vec::from_par_iter(copies) {
            for forebear in self.forebears(pid) {
                let heir = heirs.entry(forebear).or_insert(pid);
                *heir = pid.max(*heir);
            }
        }
        heirs
    }
}

impl SomeMappings {
    pub fn of(changes: &Runs<Change>, keys: &ObjectKeys) -> Self {
        let lives = Lives::of(changes);
        let heirs = lives.heirs();
        let of_jobs = changes.jobs(JOB_CHANGES).map(|changes| {
            let mut some = Self::default();
            // A process mostly makes several mappings in a row.
            let mut latest = (Pid::NONE, lives.get(Pid::NONE));
            for change in changes {
                let ChangeKind::Map(new) = change.kind else { continue };
                let Some(key) = keys.get(new.object) else { continue };
                let mut mapping = Mapping { pid: new.pid, span: new.span, offset: new.offset, has_exited: false };
                if latest.0 != new.pid {
                    latest = (new.pid, lives.get(new.pid));
                }
                if latest.1.last_exit >= Some(change.moment) {
                    match heirs.get(&new.pid) {
                        Some(&heir) => mapping.pid = heir,
                        None => mapping.has_exited = true,
                    }
                }
                if matches!(key.kind, ObjectKind::File | ObjectKind::NamedMemory { .. }) {
                    some.of_files.entry(new.object).or_default().add_if_new(mapping);
                }
                if let ObjectKind::Generated { pid } | ObjectKind::NamedMemory { pid } = key.kind {
                    some.of_generated_code.entry(pid).or_default().add_if_new(mapping);
                }
            }
            some
        });
        let mut all = Self::default();
        for some in Vec::from_par_iter(of_jobs) {
            keep_all_new(&mut all.of_files, some.of_files);
            keep_all_new(&mut all.of_generated_code, some.of_generated_code);
        }
        if !all.of_generated_code.is_empty() {
            all.lives = lives;
        }
        all
    }

    pub fn of_file(&self, object: ObjectId) -> Vec<Mapping> {
        self.of_files.get(&object).map(|kept| kept.mappings.clone()).unwrap_or_default()
    }

    /// Those that `pid` made, or else was born with.
    pub fn of_generated_code(&self, pid: Pid) -> Vec<Mapping> {
        if let Some(own) = self.of_generated_code.get(&pid) {
            return own.mappings.clone();
        }
        let inherited = self.lives.forebears(pid).find_map(|forebear| self.of_generated_code.get(&forebear));
        let has_exited = self.lives.get(pid).is_over;
        inherited
            .into_iter()
            .flat_map(|kept| &kept.mappings)
            .map(|&mapping| Mapping { pid, has_exited, ..mapping })
            .collect()
    }
}

fn keep_all_new<K: Hash + Eq>(all: &mut HashMap<K, Kept>, later: HashMap<K, Kept>) {
    for (key, Kept { mappings, .. }) in later {
        let kept = all.entry(key).or_default();
        mappings.into_iter().for_each(|mapping| kept.add_if_new(mapping));
    }
}

/// The mappings of one object that brought its first layouts, and its first living processes.
#[derive(Default)]
struct Kept {
    mappings: Vec<Mapping>,
    layouts: usize,
    processes: usize,
}

impl Kept {
    fn add_if_new(&mut self, new: Mapping) {
        let layout = |mapping: &Mapping| (mapping.offset, mapping.span.length(), mapping.span.start.min(LOW_ADDRESSES));
        let has_new_layout =
            self.layouts < MOST_LAYOUTS && self.mappings.iter().all(|known| layout(known) != layout(&new));
        let has_new_process = self.processes < MOST_PROCESSES
            && !new.has_exited
            && self.mappings.iter().all(|known| known.has_exited || known.pid != new.pid);
        if has_new_layout || has_new_process {
            self.layouts += usize::from(has_new_layout);
            self.processes += usize::from(has_new_process);
            self.mappings.push(new);
        }
    }
}
