//! Replays the side-band changes in time order, to make the image and its objects.

use fastreport_format::{BuildIdEntry, Container, SideBand, kind};
use fastreport_image::{Builder, Clock, Image, Log, MappingClass, Name, ObjectId};
use fastreport_units::{Moment, Pid, Tid};
use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use super::changes::{Change, ChangeKind, NewMapping};
use super::chunk::{RecordPosition, clock_of};
use super::factory::Factory;
use super::findings::{Findings, KeptRecord};
use super::heirs::{CodeEvent, CodeHeirs, may_hold_code};
use super::initial::with_initial_state;
use super::jit::{self, Announced, Forks, TickScale};
use super::object_key::{ObjectKeys, ObjectKind, base_name};
use super::registry::Registry;
use super::runs::Runs;
use crate::model::{Catalog, TextId};
use crate::resolve::{Addressing, CgroupNamespace, Machine, Names, Object, Resolution};
use crate::session::Session;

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
    factory.complete(container, found, &keys);
    let mut objects = Objects::of(&factory, &keys);
    let mut changes = std::mem::take(&mut found.changes);

    let jitdumps = Jitdumps { session, container, factory: &factory, keys: &keys, kept: &found.kept };
    jitdumps.add(&mut objects, &mut changes, notes);
    let anchored = if clock == Clock::Unordered { order_without_times(&mut changes) } else { HashSet::default() };
    let idle = Name(session.catalog.add_text(b"swapper").0);
    let (image, heirs) = replay(with_initial_state(changes, &keys), &keys, Builder::new(clock, idle));
    let perf_maps = objects.add_perf_maps(heirs.found, &factory, &keys);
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

fn replay(changes: Runs<Change>, keys: &ObjectKeys, mut image: Builder) -> (Image, CodeHeirs) {
    let may_have_heirs = keys.0.iter().any(may_hold_code);
    let log = |changes: &mut dyn Iterator<Item = &Change>| {
        let mut log = Log::default();
        let mut code_events = Vec::new();
        for change in changes {
            log.add(change.of_image());
            if may_have_heirs {
                code_events.extend(CodeEvent::of(change, keys));
            }
        }
        (log, code_events)
    };
    let mut heirs = CodeHeirs::default();
    let take = |logged: Vec<(Log, Vec<CodeEvent>)>| {
        logged.iter().flat_map(|(_, events)| events).for_each(|&event| heirs.add(event));
        image.append(logged.into_iter().map(|(log, _)| log).collect());
    };
    changes.sort_into(|change| change.moment, log, take);
    (image.finish(), heirs)
}

/// By [`ObjectId`].
struct Objects(Vec<Object>);

impl Objects {
    /// The built-in objects, one for each key, and the perf maps of named memory.
    fn of(factory: &Factory<'_>, keys: &ObjectKeys) -> Self {
        let mut objects =
            Self(vec![factory.nameless(b"[unknown]"), factory.kernel(), factory.nameless(b"[guest.kernel.kallsyms]")]);
        let mut files_at = HashMap::<TextId, u32>::default();
        for key in keys.0.iter().filter(|key| key.kind == ObjectKind::File) {
            *files_at.entry(key.path).or_default() += 1;
        }
        objects.0.par_extend(keys.0.par_iter().enumerate().map(|(index, key)| {
            factory.object(ObjectKeys::object(index as u32), key, files_at.get(&key.path) > Some(&1))
        }));
        for (id, key) in keys.iter() {
            if let ObjectKind::NamedMemory { pid } = key.kind {
                objects.0[id.index()].perf_map = Some(objects.add(factory.perf_map(pid)));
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
    ) -> HashMap<Pid, ObjectId> {
        let mut perf_maps = HashMap::default();
        for pid in processes {
            perf_maps.entry(pid).or_insert_with(|| self.add(factory.perf_map(pid)));
        }
        for (id, key) in keys.iter() {
            if matches!(key.kind, ObjectKind::Generated { pid } if perf_maps.contains_key(&pid)) {
                self.0[id.index()].perf_map = Some(id);
            }
        }
        perf_maps
    }

    fn next_id(&self) -> ObjectId {
        ObjectId(self.0.len() as u32)
    }

    fn add(&mut self, object: Object) -> ObjectId {
        let id = self.next_id();
        self.0.push(object);
        id
    }
}

/// Finds the jitdump files that processes mapped, and enters their code.
struct Jitdumps<'a> {
    session: &'a Session,
    container: &'a Container,
    factory: &'a Factory<'a>,
    keys: &'a ObjectKeys,
    kept: &'a [KeptRecord],
}

struct MappedDump<'a> {
    pid: Pid,
    moment: Moment,
    object: ObjectId,
    path: &'a [u8],
}

impl Jitdumps<'_> {
    fn add(&self, objects: &mut Objects, changes: &mut Runs<Change>, notes: &mut Vec<String>) {
        let dumps = self.mapped(changes);
        if dumps.is_empty() {
            return;
        }
        let endian = self.container.decoder.endian;
        let same_clock = clock_of(self.container) == Clock::Nanoseconds
            && self.container.events.iter().any(|event| event.attr.has_monotonic_clock(endian));
        let forks = Forks::of(changes);
        for MappedDump { pid, moment, object, path } in dumps {
            let Some(key) = self.keys.get(object) else { continue };
            let dump = match self.session.store.jitdump(&self.factory.origin, pid, &self.factory.file(object, key)) {
                Ok(dump) => Announced { dump, pid, moment },
                Err(missing) => {
                    notes.push(format!("{}; {}", missing.detail, missing.remedy));
                    continue;
                }
            };
            let (list, loads) = dump.loads(objects.next_id(), TickScale::of(self.kept, endian), same_clock, &forks);
            if loads.len() < list.len() {
                notes.push(format!(
                    "{} is on another clock than the samples, so the addresses that it reuses get no name from it; \
                     record with `-k mono`",
                    String::from_utf8_lossy(path)
                ));
            }
            let module = self.factory.generated_code(pid, path);
            let mut object = Object::new(&self.session.catalog, module, Addressing::File, Names::Listed(list));
            object.demangle = self.session.options.demangle;
            objects.add(object);
            changes.append(Runs::from_iter(loads));
        }
    }

    /// Each jitdump that was mapped, but for processes whose code has been injected already.
    fn mapped(&self, changes: &Runs<Change>) -> Vec<MappedDump<'_>> {
        let files = self.keys.iter().filter(|(_, key)| key.kind == ObjectKind::File);
        let paths = files.map(|(id, key)| (id, self.session.catalog.text(key.path).bytes()));
        let paths: HashMap<ObjectId, &[u8]> = paths.filter(|(_, path)| jit::is_dump(path)).collect();
        let mut dumps = Vec::new();
        if paths.is_empty() {
            return dumps;
        }
        let mut injected = HashSet::default();
        let mut seen = HashSet::default();
        for change in changes.iter() {
            let ChangeKind::Map(NewMapping { pid, object, class, .. }) = change.kind else { continue };
            if class == MappingClass::Jitted {
                injected.insert(pid);
            } else if let Some(path) = paths.get(&object)
                && seen.insert((pid, base_name(path)))
            {
                dumps.push(MappedDump { pid, moment: change.moment, object, path });
            }
        }
        dumps.retain(|dump| !injected.contains(&dump.pid));
        dumps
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
