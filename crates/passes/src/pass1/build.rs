//! Replays the side-band changes in time order, to make the image and its objects.

use fastreport_format::{BuildIdEntry, Container, SideBand, kind};
use fastreport_image::parallel::JOB_ITEMS;
use fastreport_image::{Builder, Clock, MappingClass, Name, ObjectId};
use fastreport_units::{FileOffset, Moment, Pid, Tid};
use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use super::changes::{Change, ChangeKind, NewMapping};
use super::chunk::{RecordPosition, clock_of};
use super::factory::Factory;
use super::findings::{Findings, KeptRecord};
use super::jit::{self, Announced, Forks, TickScale};
use super::object_key::{ObjectKey, ObjectKeys, ObjectKind, base_name};
use super::registry::Registry;
use super::sorted_blocks::in_sorted_blocks;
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
    restore_moved_text(&mut changes, &keys);
    let anchored = if clock == Clock::Unordered { order_without_times(&mut changes) } else { HashSet::default() };
    let mut image = Builder::new(clock, Name(session.catalog.add_text(b"swapper").0));
    let mut heirs = CodeHeirs::new(&keys);
    in_time_order(changes, &keys, |changes| {
        heirs.add(changes);
        image.extend(changes, Change::of_image);
    });
    let perf_maps = heirs.give_perf_maps(&factory, &mut objects);
    let image = image.finish();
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
    fn add(&self, objects: &mut Objects, changes: &mut Vec<Change>, notes: &mut Vec<String>) {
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
            changes.extend(loads);
        }
    }

    /// Each jitdump that was mapped, but for processes whose code has been injected already.
    fn mapped(&self, changes: &[Change]) -> Vec<MappedDump<'_>> {
        let files = self.keys.iter().filter(|(_, key)| key.kind == ObjectKind::File);
        let paths = files.map(|(id, key)| (id, self.session.catalog.text(key.path).bytes()));
        let paths: HashMap<ObjectId, &[u8]> = paths.filter(|(_, path)| jit::is_dump(path)).collect();
        let mut dumps = Vec::new();
        if paths.is_empty() {
            return dumps;
        }
        let mut injected = HashSet::default();
        let mut seen = HashSet::default();
        for change in changes {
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

/// A process that moved its text before the recording began shows anonymous code that adjoins what is left of the
/// file's mapping. This puts the rest of that mapping back, beneath the anonymous one.
fn restore_moved_text(changes: &mut Vec<Change>, keys: &ObjectKeys) {
    let initial = |index: usize| match *changes.get(index)? {
        Change { moment: Moment::START, kind: ChangeKind::Map(mapping) } => Some((mapping, keys.get(mapping.object)?)),
        _ => None,
    };
    let beneath = |index: usize| {
        let (copy, ObjectKey { kind: ObjectKind::Generated { .. }, writable: false, .. }) = initial(index)? else {
            return None;
        };
        [index.wrapping_sub(1), index + 1].into_iter().find_map(|neighbour| {
            let (file, ObjectKey { kind: ObjectKind::File, .. }) = initial(neighbour)? else { return None };
            let span = file.span.hull(copy.span);
            let offset = FileOffset(file.offset.0.checked_sub(file.span.start.offset_from(span.start))?);
            let kind =
                ChangeKind::Map(NewMapping { span, offset, class: MappingClass::File, is_executable: true, ..file });
            let adjoins = file.span.end == copy.span.start || file.span.start == copy.span.end;
            (file.pid == copy.pid && adjoins).then_some((index, Change { moment: Moment::START, kind }))
        })
    };
    let restored = Vec::from_par_iter((0..changes.len()).into_par_iter().with_min_len(JOB_ITEMS).filter_map(beneath));
    let mut restored = restored.into_iter().peekable();
    if restored.peek().is_some() {
        let both =
            |(index, change)| restored.next_if(|(at, _)| *at == index).map(|it| it.1).into_iter().chain([change]);
        *changes = changes.drain(..).enumerate().flat_map(both).collect();
    }
}

/// In a directory without times, the order of the files says nothing. A task's first FORK is moved before all else
/// that is known of the task. Returns the files and processes for which a sample's position tells what it saw.
fn order_without_times(changes: &mut [Change]) -> HashSet<(usize, Pid)> {
    let mut first_seen = HashMap::default();
    let mut forked = HashSet::default();
    let mut anchored = HashSet::default();
    for change in changes {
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

/// Calls `take` with the changes in order of time, many at once. Old recorders give the kernel a range that covers its
/// modules too, so the kernel comes first of all.
fn in_time_order(mut changes: Vec<Change>, keys: &ObjectKeys, take: impl FnMut(&[Change])) {
    let is_kernel = |change: &Change| match change.kind {
        ChangeKind::Map(NewMapping { pid: Pid::NONE, object, .. }) => {
            keys.get(object).is_some_and(|key| matches!(key.kind, ObjectKind::Kernel { .. }))
        }
        _ => false,
    };
    changes
        .par_iter_mut()
        .with_min_len(JOB_ITEMS)
        .filter(|change| is_kernel(change))
        .for_each(|change| change.moment = Moment::START);
    in_sorted_blocks(changes, |change| (change.moment, change.moment > Moment::START || !is_kernel(change)), take);
}

/// Finds the processes on either side of each fork that hands down generated code.
struct CodeHeirs<'a> {
    keys: &'a ObjectKeys,
    is_any_code_generated: bool,
    generating: HashSet<Pid>,
    found: Vec<Pid>,
}

impl<'a> CodeHeirs<'a> {
    fn new(keys: &'a ObjectKeys) -> Self {
        let is_any_code_generated = keys.0.iter().any(Self::may_hold_code);
        Self { keys, is_any_code_generated, generating: HashSet::default(), found: Vec::new() }
    }

    fn may_hold_code(key: &ObjectKey) -> bool {
        matches!(key.kind, ObjectKind::Generated { .. } | ObjectKind::NamedMemory { .. })
    }

    /// Takes the next changes in order of time.
    fn add(&mut self, changes: &[Change]) {
        let Self { keys, is_any_code_generated: true, generating, found } = self else { return };
        for change in changes {
            match change.kind {
                ChangeKind::Map(mapping) if keys.get(mapping.object).is_some_and(Self::may_hold_code) => {
                    generating.insert(mapping.pid);
                }
                ChangeKind::Comm { ids, exec: true, .. } => {
                    generating.remove(&ids.pid);
                }
                ChangeKind::Fork(task) if task.ids.pid != task.parent.pid && generating.contains(&task.parent.pid) => {
                    generating.insert(task.ids.pid);
                    found.extend([task.parent.pid, task.ids.pid]);
                }
                _ => {}
            }
        }
    }

    /// Gives a perf map to each, and returns their objects by pid.
    fn give_perf_maps(self, factory: &Factory<'_>, objects: &mut Objects) -> HashMap<Pid, ObjectId> {
        let mut perf_maps = HashMap::default();
        for pid in self.found {
            perf_maps.entry(pid).or_insert_with(|| objects.add(factory.perf_map(pid)));
        }
        for (id, key) in self.keys.iter() {
            if matches!(key.kind, ObjectKind::Generated { pid } if perf_maps.contains_key(&pid)) {
                objects.0[id.index()].perf_map = Some(id);
            }
        }
        perf_maps
    }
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
