//! From what the survey found to the image and its objects.

use fastreport_format::{BuildIdEntry, Container, SideBand, kind};
use fastreport_image::{Clock, ObjectId};
use fastreport_units::{Moment, Pid, Tid};
use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use super::changes::{Change, ChangeKind};
use super::chunk::{RecordPosition, clock_of};
use super::factory::Factory;
use super::findings::{Findings, KeptRecord};
use super::initial::with_initial_state;
use super::jitdumps::Jitdumps;
use super::mappings::SomeMappings;
use super::object_key::{ObjectKeys, ObjectKind};
use super::registry::Registry;
use super::replay::replay;
use super::runs::Runs;
use crate::model::{Catalog, TextId};
use crate::resolve::{CgroupNamespace, Machine, Object, Resolution};
use crate::session::Session;

/// Fewer objects are not worth a job of their own.
const JOB_OBJECTS: usize = 64;

/// Takes the changes out of `found`. Problems that cost no records are added to `notes`.
pub(crate) fn build_machine(
    session: &Session,
    container: &Container,
    registry: Registry<'_>,
    found: &mut Findings,
    notes: &mut Vec<String>,
) -> Machine {
    let clock = clock_of(container);
    let injected_ids = found.kept.iter().filter(|kept| kept.kind == kind::BUILD_ID);
    let injected_ids = injected_ids.filter_map(|kept| BuildIdEntry::parse(&kept.record(container.decoder.endian)));
    let build_ids = container.features.build_ids().chain(injected_ids);
    let mut factory = Factory::new(session, container, registry.kernel.get(), build_ids);
    let keys = registry.into_keys();
    factory.complete(container, found);
    let mut changes = std::mem::take(&mut found.changes);

    let jitdumps = Jitdumps { session, container, factory: &factory, keys: &keys, kept: &found.kept };
    let dumps = jitdumps.read(&mut changes, notes);
    let anchored = if clock == Clock::Unordered { order_without_times(&mut changes) } else { HashSet::default() };
    let (image, heirs) = replay(with_initial_state(changes, &keys), &keys, session, container);
    let mappings = SomeMappings::of(&image, &keys);
    let mut objects = Objects::of(&factory, &keys, &mappings, dumps);
    let perf_maps = objects.add_perf_maps(heirs.found, &factory, &keys, &mappings);
    found.keys = keys;
    Machine {
        catalog: session.catalog.clone(),
        image,
        arch: factory.origin.arch.clone().unwrap_or_else(|| std::env::consts::ARCH.to_owned()),
        clock,
        perf_maps,
        objects: objects.0,
        resolution: Resolution::Live,
        interrupt_entries: Default::default(),
        cgroups: cgroups(&found.kept, container, &session.catalog),
        cgroup_namespaces: cgroup_namespaces(&found.kept, container),
        anchored,
    }
}

/// By [`ObjectId`].
struct Objects(Vec<Object>);

impl Objects {
    /// The built-in objects, one for each key, the jitdumps, and the perf maps of named memory.
    fn of(factory: &Factory<'_>, keys: &ObjectKeys, mappings: &SomeMappings<'_>, dumps: Vec<Object>) -> Self {
        let mut objects =
            Self(vec![factory.nameless(b"[unknown]"), factory.kernel(), factory.nameless(b"[guest.kernel.kallsyms]")]);
        let mut files_at = HashMap::<TextId, u32>::default();
        for key in keys.0.iter().filter(|key| key.kind == ObjectKind::File) {
            *files_at.entry(key.path).or_default() += 1;
        }
        objects.0.par_extend(keys.0.par_iter().enumerate().with_min_len(JOB_OBJECTS).map(|(index, key)| {
            factory.object(ObjectKeys::object(index as u32), key, mappings, files_at.get(&key.path) > Some(&1))
        }));
        objects.0.extend(dumps);
        for (id, key) in keys.iter() {
            if let ObjectKind::NamedMemory { pid } = key.kind {
                objects.0[id.index()].perf_map = Some(objects.add(factory.perf_map(pid, mappings)));
            }
        }
        objects
    }

    /// Gives a perf map to each of the `processes`, and returns their objects by pid.
    fn add_perf_maps(
        &mut self,
        processes: Vec<Pid>,
        factory: &Factory<'_>,
        keys: &ObjectKeys,
        mappings: &SomeMappings<'_>,
    ) -> HashMap<Pid, ObjectId> {
        let mut perf_maps = HashMap::default();
        for pid in processes {
            perf_maps.entry(pid).or_insert_with(|| self.add(factory.perf_map(pid, mappings)));
        }
        for (id, key) in keys.iter() {
            if matches!(key.kind, ObjectKind::Generated { pid } if perf_maps.contains_key(&pid)) {
                self.0[id.index()].perf_map = Some(id);
            }
        }
        perf_maps
    }

    fn add(&mut self, object: Object) -> ObjectId {
        let id = ObjectId(self.0.len() as u32);
        self.0.push(object);
        id
    }
}

/// In a directory without times, the order of the files says nothing. A task's first FORK is moved before all else
/// that is known of the task. Returns the files and processes for which a sample's position tells what it saw.
fn order_without_times(changes: &mut Runs<Change>) -> HashSet<(usize, Pid)> {
    let mut first_seen = HashMap::default();
    let mut forked = HashSet::default();
    let mut anchored = HashSet::default();
    for change in changes.iter_mut() {
        let ids = change.kind.subject();
        let first = *first_seen.entry(ids.tid).or_insert(change.moment);
        match change.kind {
            ChangeKind::Fork(_) if forked.insert(ids.tid) => change.moment = first.saturating_sub(1),
            ChangeKind::Map(_) | ChangeKind::Comm { exec: true, .. } => {
                anchored.insert((RecordPosition::of_untimed(change.moment).file(), ids.pid));
            }
            _ => {}
        }
    }
    anchored
}

fn cgroups(kept: &[KeptRecord], container: &Container, catalog: &Catalog) -> HashMap<u64, TextId> {
    let path = |kept: &KeptRecord| match SideBand::parse(&kept.record(container.decoder.endian))? {
        SideBand::Cgroup { id, path } => Some((id, catalog.add_text(path))),
        _ => None,
    };
    kept.iter().filter_map(path).collect()
}

fn cgroup_namespaces(kept: &[KeptRecord], container: &Container) -> HashMap<Tid, Vec<(Moment, CgroupNamespace)>> {
    let has_times = clock_of(container) == Clock::Nanoseconds;
    let mut histories = HashMap::<Tid, Vec<_>>::default();
    for kept in kept {
        if let Some(SideBand::Namespaces { ids, links }) = SideBand::parse(&kept.record(container.decoder.endian))
            && let Some((device, inode)) = links.get(12).zip(links.get(13))
        {
            let moment = if has_times { Moment::at(kept.stamp.time) } else { kept.position.moment() };
            histories.entry(ids.tid).or_default().push((moment, CgroupNamespace { device, inode }));
        }
    }
    histories.values_mut().for_each(|history| history.sort_by_key(|&(since, _)| since));
    histories
}
