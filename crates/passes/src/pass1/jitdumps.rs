//! Finds the jitdump files that processes mapped, and enters their code.

use fastreport_format::Container;
use fastreport_image::{Clock, MappingClass, ObjectId};
use fastreport_units::{Moment, Pid};
use foldhash::{HashMap, HashSet};

use super::changes::{Change, ChangeKind, NewMapping};
use super::chunk::clock_of;
use super::factory::Factory;
use super::findings::KeptRecord;
use super::jit::{self, Announced, Forks, TickScale};
use super::mappings::SomeMappings;
use super::object_key::{ObjectKeys, ObjectKind, base_name};
use super::replay::replay;
use super::runs::Runs;
use crate::resolve::{Addressing, Names, Object};
use crate::session::Session;

pub(super) struct Jitdumps<'a> {
    pub session: &'a Session,
    pub container: &'a Container,
    pub factory: &'a Factory<'a>,
    pub keys: &'a ObjectKeys,
    pub kept: &'a [KeptRecord],
}

struct MappedDump<'a> {
    pid: Pid,
    moment: Moment,
    object: ObjectId,
    path: &'a [u8],
}

impl Jitdumps<'_> {
    /// Returns their objects, which follow those of the keys.
    pub fn read(&self, changes: &mut Runs<Change>, notes: &mut Vec<String>) -> Vec<Object> {
        let mut objects = Vec::new();
        let dumps = self.mapped(changes);
        if dumps.is_empty() {
            return objects;
        }
        // A dump may be reachable only through a process that still maps it. The image needs the dumps' code, so a sketch
        // without the other mappings finds those processes.
        let files = HashSet::from_iter(dumps.iter().map(|dump| dump.object));
        let is_sketched =
            |change: &Change| !matches!(change.kind, ChangeKind::Map(new) if !files.contains(&new.object));
        let (sketch, _) =
            replay(changes.iter().copied().filter(is_sketched).collect(), self.keys, self.session, self.container);
        let mappings = SomeMappings::of(&sketch, self.keys);
        let endian = self.container.decoder.endian;
        let same_clock = clock_of(self.container) == Clock::Nanoseconds
            && self.container.events.iter().any(|event| event.attr.has_monotonic_clock(endian));
        let forks = Forks::of(changes);
        for MappedDump { pid, moment, object, path } in dumps {
            let Some(key) = self.keys.get(object) else { continue };
            let file = self.factory.file(object, key, &mappings);
            let dump = match self.session.store.jitdump(&self.factory.origin, pid, &file) {
                Ok(dump) => Announced { dump, pid, moment },
                Err(missing) => {
                    notes.push(format!("{}; {}", missing.detail, missing.remedy));
                    continue;
                }
            };
            let id = ObjectKeys::object((self.keys.0.len() + objects.len()) as u32);
            let (list, loads) = dump.loads(id, TickScale::of(self.kept, endian), same_clock, &forks);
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
            objects.push(object);
            changes.append(Runs::from_iter(loads));
        }
        objects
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
