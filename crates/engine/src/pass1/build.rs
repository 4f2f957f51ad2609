//! Replays the side-band changes in time order, to make the image and its objects.

use fastreport_format::{BuildIdEntry, Container, SideBand, kind};
use fastreport_image::{Builder, Class, Clock, Mapping, Name, Span};
use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use super::changes::{Change, What};
use super::jit::{self, Announced, Forks, TickScale};
use super::mapped::{Factory, Key, Kind, base_name};
use super::{Findings, Registry, clock_of};
use crate::machine::Machine;
use crate::objects::{Addressing, Names, Object};
use crate::session::Session;

/// Object `FIXED + n` belongs to key `n`.
pub(crate) const FIXED: u32 = 3;

/// Takes the changes out of `found`. Problems that cost no records are added to `notes`.
pub(crate) fn build_machine(
    session: &Session,
    container: &Container,
    registry: Registry<'_>,
    found: &mut Findings,
    notes: &mut Vec<String>,
) -> Machine {
    let (catalog, clock, endian) = (&session.catalog, clock_of(container), container.decoder.endian);
    let kept = |kind| found.kept.iter().filter(move |kept| kept.kind == kind);
    let injected_ids = kept(kind::BUILD_ID).filter_map(|kept| BuildIdEntry::parse(&kept.record(endian)));
    let factory =
        Factory::new(session, container, registry.kernel.get(), container.features.build_ids().chain(injected_ids));
    let keys: Vec<Key> = registry.keys.into_iter().collect();
    let mut changes = std::mem::take(&mut found.changes);

    let mut objects =
        vec![factory.nameless(b"[unknown]"), factory.kernel(), factory.nameless(b"[guest.kernel.kallsyms]")];
    let mut files_at = HashMap::<_, u32>::default();
    keys.iter().filter(|key| key.kind == Kind::File).for_each(|key| *files_at.entry(key.path).or_default() += 1);
    objects.par_extend(keys.par_iter().map(|key| factory.object(key, files_at.get(&key.path) > Some(&1))));
    for (index, key) in keys.iter().enumerate() {
        if let Kind::NamedMemory { pid } = key.kind {
            objects[FIXED as usize + index].perf_map = Some(objects.len() as u32);
            objects.push(factory.perf_map(pid));
        }
    }

    let path_of = |key: &Key| catalog.text(key.path).bytes();
    let same_clock =
        clock == Clock::Nanoseconds && container.events.iter().any(|event| event.attr.has_monotonic_clock(endian));
    let dumps = announced_dumps(&changes, &keys, path_of);
    let forks = if dumps.is_empty() { Forks::default() } else { Forks::of(&changes) };
    for (pid, moment, key) in dumps {
        let path = path_of(&keys[key as usize]);
        let shown = String::from_utf8_lossy(path);
        let dump = match session.store.jitdump(&factory.origin, path) {
            Ok(dump) => Announced { dump, pid, moment },
            Err(missing) => {
                notes.push(format!("{}; {}", missing.detail, missing.remedy));
                continue;
            }
        };
        let key = objects.len() as u32 - FIXED;
        let (list, loads) = dump.loads(key, TickScale::of(&found.kept, endian), same_clock, &forks);
        if loads.len() < list.len() {
            notes.push(format!(
                "{shown} is on another clock than the samples, so the addresses that it reuses get no name from it; \
                 record with `-k mono`"
            ));
        }
        let mut object = Object::new(catalog, factory.generated_code(pid, path), Addressing::File, Names::Listed(list));
        object.demangle = session.options.demangle;
        objects.push(object);
        changes.extend(loads);
    }

    restore_moved_text(&mut changes, &keys);
    let anchored = if clock == Clock::Unordered { order_without_times(&mut changes) } else { HashSet::default() };
    // Old recorders give the kernel a range that covers its modules too, so it must come before them.
    let is_kernel = |change: &Change| matches!(change.what, What::Map { pid: u32::MAX, key, .. } if matches!(keys[key as usize].kind, Kind::Kernel { .. }));
    changes.iter_mut().filter(|change| is_kernel(change)).for_each(|change| change.moment = 0);
    changes.par_sort_by_key(|change| (change.moment, change.moment > 0 || !is_kernel(change)));

    let perf_maps = share_perf_maps(&changes, &keys, &factory, &mut objects);
    let mut builder = Builder::new(clock, Name(catalog.add_text(b"swapper").0));
    for Change { moment, what } in changes {
        match what {
            What::Fork(task) => {
                builder.fork(moment, (task.pid, task.tid), (task.parent_pid, task.parent_tid), task.synthesized)
            }
            What::Comm { pid, tid, name, exec } => builder.comm(moment, (pid, tid), Name(name.0), exec),
            What::Exit { pid, tid, place } => builder.exit(moment, (pid, tid), place),
            What::Map { pid, span, offset, key, class } => {
                let mapping = Mapping { span, offset, time: moment, object: FIXED + key, class };
                builder.map(Some(pid).filter(|&pid| pid != u32::MAX), mapping);
            }
        }
    }

    let (mut cgroups, mut cgroup_namespaces) = (HashMap::default(), HashMap::<_, Vec<_>>::default());
    for kept in &found.kept {
        match SideBand::parse(&kept.record(endian)) {
            Some(SideBand::Cgroup { id, path }) => _ = cgroups.insert(id, catalog.add_text(path)),
            Some(SideBand::Namespaces { tid, links, .. }) => {
                let moment = if clock == Clock::Nanoseconds { kept.stamp.time } else { kept.position };
                let cgroup = links.get(12).zip(links.get(13)).map(|(device, inode)| (moment, device, inode));
                cgroup_namespaces.entry(tid).or_default().extend(cgroup);
            }
            _ => {}
        }
    }
    cgroup_namespaces.values_mut().for_each(|history| history.sort_by_key(|entry| entry.0));

    let arch = factory.origin.arch.clone().unwrap_or_else(|| std::env::consts::ARCH.to_owned());
    let (catalog, image) = (catalog.clone(), builder.finish());
    found.keys = keys;
    Machine {
        catalog,
        image,
        arch,
        clock,
        objects,
        kernel: 1,
        guest_kernel: 2,
        perf_maps,
        cgroups,
        cgroup_namespaces,
        anchored,
        saved: None,
    }
}

/// A process that moved its text before the recording began shows anonymous code that adjoins what is left of the
/// file's mapping. This puts the rest of that mapping back, beneath the anonymous one.
fn restore_moved_text(changes: &mut Vec<Change>, keys: &[Key]) {
    let initial = |change: &Change| match change.what {
        What::Map { pid, span, offset, key, .. } if change.moment == 0 => {
            Some((pid, span, offset, key, keys.get(key as usize)?))
        }
        _ => None,
    };
    let beneath = |index: usize| {
        let (pid, copy, .., Key { kind: Kind::Generated { .. }, writable: false, .. }) = initial(&changes[index])?
        else {
            return None;
        };
        [index.wrapping_sub(1), index + 1].into_iter().find_map(|next| {
            let (owner, Span { start, end }, offset, key, Key { kind: Kind::File, .. }) = initial(changes.get(next)?)?
            else {
                return None;
            };
            let span = Span { start: start.min(copy.start), end: end.max(copy.end) };
            let offset = offset.checked_sub(start - span.start)?;
            let what = What::Map { pid, span, offset, key, class: Class::File };
            (owner == pid && (end == copy.start || start == copy.end)).then_some((index, Change { moment: 0, what }))
        })
    };
    let mut restored = (0..changes.len()).filter_map(beneath).collect::<Vec<_>>().into_iter().peekable();
    if restored.peek().is_some() {
        let both =
            |(index, change)| restored.next_if(|(at, _)| *at == index).map(|it| it.1).into_iter().chain([change]);
        *changes = changes.drain(..).enumerate().flat_map(both).collect();
    }
}

/// Gives a perf map to each process on either side of a fork that hands down generated code, and returns their
/// objects by pid. `changes` are in order of time.
fn share_perf_maps(
    changes: &[Change],
    keys: &[Key],
    factory: &Factory<'_>,
    objects: &mut Vec<Object>,
) -> HashMap<u32, u32> {
    let (mut generating, mut maps) = (HashSet::default(), HashMap::default());
    let may_hold_code = |key: &Key| matches!(key.kind, Kind::Generated { .. } | Kind::NamedMemory { .. });
    for change in changes {
        match change.what {
            What::Map { pid, key, .. } if keys.get(key as usize).is_some_and(may_hold_code) => {
                _ = generating.insert(pid)
            }
            What::Comm { pid, exec: true, .. } => _ = generating.remove(&pid),
            What::Fork(task) if task.pid != task.parent_pid && generating.contains(&task.parent_pid) => {
                generating.insert(task.pid);
                for pid in [task.parent_pid, task.pid] {
                    maps.entry(pid).or_insert_with(|| {
                        objects.push(factory.perf_map(pid));
                        objects.len() as u32 - 1
                    });
                }
            }
            _ => {}
        }
    }
    for (key, index) in keys.iter().zip(FIXED..) {
        if matches!(key.kind, Kind::Generated { pid } if maps.contains_key(&pid)) {
            objects[index as usize].perf_map = Some(index);
        }
    }
    maps
}

/// The (pid, moment, key) of each jitdump that was mapped, but for processes whose code has been injected already.
fn announced_dumps<'a>(changes: &[Change], keys: &[Key], path_of: impl Fn(&Key) -> &'a [u8]) -> Vec<(u32, u64, u32)> {
    let is_dump: Vec<bool> = keys.iter().map(|key| key.kind == Kind::File && jit::is_dump(path_of(key))).collect();
    if !is_dump.contains(&true) {
        return Vec::new();
    }
    let (mut dumps, mut injected, mut seen) = (Vec::new(), HashSet::default(), HashSet::default());
    for change in changes {
        let What::Map { pid, key, class, .. } = change.what else { continue };
        if class == Class::Jitted {
            injected.insert(pid);
        } else if is_dump[key as usize] && seen.insert((pid, base_name(path_of(&keys[key as usize])))) {
            dumps.push((pid, change.moment, key));
        }
    }
    dumps.retain(|(pid, ..)| !injected.contains(pid));
    dumps
}

/// In a directory without times, the order of the files says nothing. A task's first FORK is moved before all else
/// that is known of the task. Returns the (stream, pid) pairs in which a sample's position tells what it saw.
fn order_without_times(changes: &mut [Change]) -> HashSet<(u32, u32)> {
    let (mut first_seen, mut forked, mut anchored) = (HashMap::default(), HashSet::default(), HashSet::default());
    for change in changes {
        let (pid, tid) = change.what.subject();
        let first = *first_seen.entry(tid).or_insert(change.moment);
        match change.what {
            What::Fork(_) if forked.insert(tid) => change.moment = first.saturating_sub(1),
            What::Map { .. } | What::Comm { exec: true, .. } => {
                _ = anchored.insert((super::stream_of(change.moment), pid))
            }
            _ => {}
        }
    }
    anchored
}
