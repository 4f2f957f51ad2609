//! A few of the mappings of each object. With them a file's layout is checked, and a process that still has it is found.

use std::iter;

use fastreport_image::ObjectId;
use fastreport_symbols::Mapping;
use fastreport_units::{Moment, Pid, RuntimeAddr};
use foldhash::HashMap;

use super::changes::{Change, ChangeKind};
use super::object_key::{ObjectKeys, ObjectKind};

/// So many are kept for their layouts, and as many again for their processes.
const MOST_KEPT: usize = 8;
const MOST_GENERATIONS: usize = 16;
/// Programs with fixed addresses lie below this. Above it, an address says nothing about the file.
const LOW_ADDRESSES: RuntimeAddr = RuntimeAddr(1 << 32);

#[derive(Default)]
pub(super) struct SomeMappings {
    of_files: HashMap<ObjectId, Vec<Mapping>>,
    of_generated_code: HashMap<Pid, Vec<Mapping>>,
    lives: Lives,
}

/// The last of these events for each process id.
#[derive(Default)]
struct Lives {
    forks: HashMap<Pid, (Moment, Pid)>,
    execs: HashMap<Pid, Moment>,
    exits: HashMap<Pid, Moment>,
}

impl Lives {
    fn of(changes: &[Change]) -> Self {
        let mut lives = Self::default();
        for &Change { moment, kind } in changes {
            match kind {
                ChangeKind::Fork(task) if task.ids.is_leader() && !task.synthesized => {
                    keep_latest(&mut lives.forks, task.ids.pid, (moment, task.parent.pid));
                }
                ChangeKind::Comm { ids, exec: true, .. } => keep_latest(&mut lives.execs, ids.pid, moment),
                ChangeKind::Exit { ids, .. } if ids.is_leader() => keep_latest(&mut lives.exits, ids.pid, moment),
                _ => {}
            }
        }
        lives
    }

    fn has_exited_since(&self, pid: Pid, moment: Moment) -> bool {
        self.exits.get(&pid).is_some_and(|&exit| exit >= moment)
    }

    /// The processes whose memory `pid` has a copy of, nearest first.
    fn forebears(&self, pid: Pid) -> impl Iterator<Item = Pid> {
        let parent = |pid: &Pid| {
            let &(born, parent) = self.forks.get(pid)?;
            self.execs.get(pid).is_none_or(|&exec| exec < born).then_some(parent)
        };
        iter::successors(parent(&pid), parent).take(MOST_GENERATIONS)
    }

    /// For each process, one that outlived the recording with a copy of its memory, as a daemon does.
    fn heirs(&self) -> HashMap<Pid, Pid> {
        let mut heirs = HashMap::default();
        for (&pid, &(born, _)) in &self.forks {
            if !self.has_exited_since(pid, born) {
                self.forebears(pid).for_each(|forebear| keep_latest(&mut heirs, forebear, pid));
            }
        }
        heirs
    }
}

fn keep_latest<V: Ord + Copy>(values: &mut HashMap<Pid, V>, pid: Pid, value: V) {
    let known = values.entry(pid).or_insert(value);
    *known = value.max(*known);
}

impl SomeMappings {
    pub fn of(changes: &[Change], keys: &ObjectKeys) -> Self {
        let mut all = Self { lives: Lives::of(changes), ..Self::default() };
        let heirs = all.lives.heirs();
        for change in changes {
            let ChangeKind::Map(new) = change.kind else { continue };
            let Some(key) = keys.get(new.object) else { continue };
            let mut mapping = Mapping { pid: new.pid, span: new.span, offset: new.offset, has_exited: false };
            if all.lives.has_exited_since(new.pid, change.moment) {
                match heirs.get(&new.pid) {
                    Some(&heir) => mapping.pid = heir,
                    None => mapping.has_exited = true,
                }
            }
            if matches!(key.kind, ObjectKind::File | ObjectKind::NamedMemory { .. }) {
                keep_if_new(all.of_files.entry(new.object).or_default(), mapping);
            }
            if let ObjectKind::Generated { pid } | ObjectKind::NamedMemory { pid } = key.kind {
                keep_if_new(all.of_generated_code.entry(pid).or_default(), mapping);
            }
        }
        all
    }

    pub fn of_file(&self, object: ObjectId) -> Vec<Mapping> {
        self.of_files.get(&object).cloned().unwrap_or_default()
    }

    /// Those that `pid` made, or else was born with.
    pub fn of_generated_code(&self, pid: Pid) -> Vec<Mapping> {
        if let Some(own) = self.of_generated_code.get(&pid) {
            return own.clone();
        }
        let inherited = self.lives.forebears(pid).find_map(|forebear| self.of_generated_code.get(&forebear));
        let has_exited = self.lives.forks.get(&pid).is_some_and(|&(born, _)| self.lives.has_exited_since(pid, born));
        inherited.into_iter().flatten().map(|&mapping| Mapping { pid, has_exited, ..mapping }).collect()
    }
}

fn keep_if_new(kept: &mut Vec<Mapping>, new: Mapping) {
    let layout = |mapping: &Mapping| (mapping.offset, mapping.span.length(), mapping.span.start.min(LOW_ADDRESSES));
    let has_new_layout = kept.len() < MOST_KEPT && kept.iter().all(|known| layout(known) != layout(&new));
    let has_new_process = kept.len() < 2 * MOST_KEPT
        && !new.has_exited
        && kept.iter().all(|known| known.has_exited || known.pid != new.pid);
    if has_new_layout || has_new_process {
        kept.push(new);
    }
}
