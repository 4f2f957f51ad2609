//! A few of the mappings of each object. With them a file's layout is checked, and a process that still has it is found.

use std::hash::Hash;

use fastreport_image::{Image, ObjectId, Survivors};
use fastreport_parallel::map_all;
use fastreport_symbols::Mapping;
use fastreport_units::{Pid, RuntimeAddr};
use foldhash::HashMap;

use super::object_key::{ObjectKeys, ObjectKind};

const MOST_LAYOUTS: usize = 8;
const MOST_PROCESSES: usize = 16;
/// It is fixed, so that the same mappings are kept at any number of threads.
const JOB_SPACES: usize = 1 << 12;
/// Programs with fixed addresses lie below this. Above it, an address says nothing about the file.
const LOW_ADDRESSES: RuntimeAddr = RuntimeAddr(1 << 32);

pub(super) struct SomeMappings<'a> {
    of_files: HashMap<ObjectId, Kept>,
    of_generated_code: HashMap<Pid, Kept>,
    survivors: Survivors<'a>,
}

impl<'a> SomeMappings<'a> {
    pub fn of(image: &'a Image, keys: &ObjectKeys) -> Self {
        let survivors = Survivors::of(&image.tasks, &image.spaces);
        let of_jobs = map_all(survivors.mappings(JOB_SPACES), |mappings| {
            let mut of_files = HashMap::<_, Kept>::default();
            let mut of_generated_code = HashMap::<_, Kept>::default();
            mappings.for_each(|(made, holder)| {
                let Some(key) = keys.get(made.object).filter(|_| !made.is_inferred) else { return };
                let mapping = Mapping { holder, span: made.span, offset: made.offset };
                if matches!(key.kind, ObjectKind::File | ObjectKind::NamedMemory { .. }) {
                    of_files.entry(made.object).or_default().add_if_new(mapping);
                }
                if let ObjectKind::Generated { pid } | ObjectKind::NamedMemory { pid } = key.kind {
                    of_generated_code.entry(pid).or_default().add_if_new(mapping);
                }
            });
            (of_files, of_generated_code)
        });
        let mut all = Self { of_files: HashMap::default(), of_generated_code: HashMap::default(), survivors };
        for (of_files, of_generated_code) in of_jobs {
            keep_all_new(&mut all.of_files, of_files);
            keep_all_new(&mut all.of_generated_code, of_generated_code);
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
        let inherited = self.survivors.forebears(pid).find_map(|forebear| self.of_generated_code.get(&forebear));
        let holder = self.survivors.include(pid).then_some(pid);
        inherited.into_iter().flat_map(|kept| &kept.mappings).map(|&mapping| Mapping { holder, ..mapping }).collect()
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
            && new.holder.is_some()
            && self.mappings.iter().all(|known| known.holder != new.holder);
        if has_new_layout || has_new_process {
            self.layouts += usize::from(has_new_layout);
            self.processes += usize::from(has_new_process);
            self.mappings.push(new);
        }
    }
}
