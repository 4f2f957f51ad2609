//! Turns mapping records into changes, and numbers the objects that they map.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::thread;

use fastreport_format::{AttrFlag, Cause, Container, CpuMode, FileId, Ksymbol, Mmap, field, limits};
use fastreport_image::{MappingClass, ObjectId};
use fastreport_symbols::{BuildId, Device, Inode, Object};
use fastreport_units::{FileOffset, Pid, RuntimeAddr, Span};
use hashbrown::HashMap;

use super::changes::{Change, ChangeKind, NewMapping};
use super::factory::Factory;
use super::object_key::{ObjectKey, ObjectKeys, ObjectKind, base_name, is_anonymous, is_named_memory, perf_map_owner};
use super::runs::Runs;
use super::scout::{Scout, Sighting};
use crate::model::{Catalog, Interner, InterruptEntries, TextId};
use crate::session::{ReadAhead, Session};

/// How many texts, and how many objects, a worker remembers.
const MOST_KNOWN: usize = 1 << 10;

/// Numbers the distinct things that are mapped. All threads of pass one share it.
pub(crate) struct Registry<'a> {
    session: &'a Session,
    container: &'a Container,
    keys: Interner<ObjectKey>,
    pub(super) kernel: OnceLock<ObjectKey>,
    kernel_wanted: AtomicBool,
    early_kernel: OnceLock<Arc<Object>>,
    /// Set if sampled files are to be read ahead.
    scout: Option<Scout>,
    kept_bytes: AtomicU64,
}

impl<'a> Registry<'a> {
    /// `names_wanted` says whether samples are going to be resolved.
    pub fn new(session: &'a Session, container: &'a Container, names_wanted: bool) -> Self {
        let samples_kernel = container.events.iter().any(|event| !event.attr.is(AttrFlag::ExcludeKernel));
        let may_be_early = names_wanted && rayon::current_num_threads() > 1;
        Self {
            session,
            container,
            keys: Interner::default(),
            kernel: OnceLock::new(),
            kernel_wanted: AtomicBool::new(may_be_early && samples_kernel),
            early_kernel: OnceLock::new(),
            scout: (may_be_early && session.options.read_ahead != ReadAhead::Nothing).then(Scout::new),
            kept_bytes: AtomicU64::new(0),
        }
    }

    /// Counts bytes that pass one is going to keep. Compression lets a small file ask for any amount.
    pub(super) fn reserve(&self, bytes: u64) -> Result<(), Cause> {
        let kept = self.kept_bytes.fetch_add(bytes, Relaxed) + bytes;
        let stored = self.container.stored_bytes;
        limits::check("the size in bytes of the task and mapping records", kept, limits::side_band_bytes(stored))
    }

    #[inline(always)]
    pub(super) fn mapping(&self, mmap: &Mmap<'_>, mode: CpuMode, known: &mut Known) -> Option<ChangeKind> {
        let path = mmap.path;
        let pid = mmap.ids.pid;
        let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| path.starts_with(prefix.as_bytes()));
        let mut span = mmap.span();
        let (kind, class) = match mode {
            CpuMode::GuestKernel | CpuMode::GuestUser => return None,
            CpuMode::Kernel if starts(&["[kernel"]) => {
                if span.end == RuntimeAddr(0) {
                    span = Span::ALL;
                }
                (ObjectKind::Kernel { reference: RuntimeAddr(mmap.offset.0) }, MappingClass::File)
            }
            CpuMode::Kernel if starts(&["/", "["]) => {
                (ObjectKind::KernelModule { start: mmap.start }, MappingClass::File)
            }
            CpuMode::Kernel => return None,
            _ if is_anonymous(mmap) => (
                if mmap.is_executable() { ObjectKind::Generated { pid } } else { ObjectKind::Data },
                MappingClass::Anonymous,
            ),
            _ if is_named_memory(mmap) => (ObjectKind::NamedMemory { pid }, MappingClass::Anonymous),
            _ if let Some(pid) = perf_map_owner(path) => (ObjectKind::Generated { pid }, MappingClass::Anonymous),
            _ if starts(&["[vdso"]) => {
                (ObjectKind::Vdso { is_32_bit: span.end <= RuntimeAddr(1 << 32) }, MappingClass::File)
            }
            _ if base_name(path).starts_with(b"jitted-") && path.ends_with(b".so") => {
                (ObjectKind::File, MappingClass::Jitted)
            }
            _ => (ObjectKind::File, MappingClass::File),
        };
        let writable = class == MappingClass::Anonymous && mmap.is_executable() && mmap.is_writable();
        let text = known.texts.get(path, &self.session.catalog);
        let mut key = ObjectKey { path: text.id, kind, build_id: None, inode: None, writable };
        match mmap.file {
            _ if matches!(kind, ObjectKind::Generated { .. }) => key.path = TextId::EMPTY,
            FileId::BuildId(id) => key.build_id = BuildId::new(id),
            FileId::Inode { major, minor, number, generation } if number != 0 && kind == ObjectKind::File => {
                key.inode = Some(Inode { device: Device { major, minor }, number, generation });
            }
            _ => {}
        }
        if matches!(kind, ObjectKind::Kernel { .. }) {
            self.kernel.get_or_init(|| key);
        }
        let pid = if mode == CpuMode::Kernel { Pid::NONE } else { pid };
        let offset = if matches!(kind, ObjectKind::Vdso { .. }) { FileOffset(0) } else { mmap.offset };
        let is_executable = mmap.is_executable();
        let object = match text.object {
            Some((latest, object)) if latest == key => object,
            _ => text.object.insert((key, self.known_object(key, &mut known.objects))).1,
        };
        Some(ChangeKind::Map(NewMapping { pid, span, offset, object, class, is_executable, is_inferred: false }))
    }

    pub(super) fn kernel_symbol(&self, symbol: &Ksymbol<'_>) -> ChangeKind {
        let path = self.session.catalog.add_text(symbol.name);
        let object = self.object(&ObjectKey {
            path,
            kind: ObjectKind::KernelSymbol,
            build_id: None,
            inode: None,
            writable: false,
        });
        let class = if symbol.removed { MappingClass::Hole } else { MappingClass::File };
        ChangeKind::Map(NewMapping {
            pid: Pid::NONE,
            span: symbol.span(),
            offset: FileOffset(0),
            object,
            class,
            is_executable: true,
            is_inferred: false,
        })
    }

    /// Reading the running kernel's symbols takes as long as all of pass one, so it starts as soon as the kernel is known.
    /// It gets a thread of its own, because a worker that came late to a compressed file would hold up the whole pass.
    pub(super) fn load_kernel_early(&self) {
        if self.kernel.get().is_none() || !self.kernel_wanted.swap(false, Relaxed) {
            return;
        }
        let factory = self.early_factory();
        let kernel =
            self.early_kernel.get_or_init(|| self.session.store.object(&factory.origin, factory.kernel)).clone();
        let has_stacks = self.has_stacks();
        let load = move || {
            if let (Ok(table), true) = (kernel.symbols(), has_stacks) {
                InterruptEntries::of(table);
            }
        };
        // Without the thread, they are read when they are first needed.
        _ = thread::Builder::new().spawn(load);
    }

    /// Starts to read the files that a span shows to be sampled often. Each gets a thread, as the kernel does.
    pub(super) fn read_ahead(&self, changes: &Runs<Change>, sightings: Vec<Sighting>) {
        let Some(scout) = &self.scout else { return };
        let keys =
            scout.add(changes.iter(), sightings).into_iter().map(|object| self.keys.get(ObjectKeys::index(object)));
        for key in keys.filter(|key| key.kind == ObjectKind::File) {
            let factory = self.early_factory();
            let build_id = factory.build_id(key);
            let origin = factory.origin;
            let path = self.session.catalog.text(key.path).bytes().to_vec();
            let with_dwarf = self.session.options.read_ahead == ReadAhead::Inlines && self.has_stacks();
            let store = self.session.store.clone();
            _ = thread::Builder::new().spawn(move || store.read_ahead(origin, &path, build_id, with_dwarf));
        }
    }

    /// It knows only what the header says.
    fn early_factory(&self) -> Factory<'a> {
        Factory::new(self.session, self.container, self.kernel.get(), self.container.features.build_ids())
    }

    fn has_stacks(&self) -> bool {
        self.container.events.iter().any(|event| event.attr.samples(field::CALLCHAIN))
    }

    /// The kernel, if its symbols are being read.
    pub fn early_kernel(&self) -> Option<Arc<Object>> {
        self.early_kernel.get().cloned()
    }

    pub(super) fn into_keys(self) -> ObjectKeys {
        ObjectKeys(self.keys.into_keys())
    }

    #[inline(never)]
    fn known_object(&self, key: ObjectKey, known: &mut HashMap<ObjectKey, ObjectId>) -> ObjectId {
        if known.len() > MOST_KNOWN {
            known.clear();
        }
        *known.entry(key).or_insert_with(|| self.object(&key))
    }

    pub(super) fn object(&self, key: &ObjectKey) -> ObjectId {
        ObjectKeys::object(self.keys.intern(key))
    }
}

/// The numbers that one worker has been given lately, which spare it the locks that all share.
#[derive(Default)]
pub(super) struct Known {
    pub texts: KnownTexts,
    objects: HashMap<ObjectKey, ObjectId>,
}

#[derive(Default)]
pub(super) struct KnownTexts(HashMap<Vec<u8>, KnownText>);

pub(super) struct KnownText {
    pub id: TextId,
    /// What was last mapped under this name.
    object: Option<(ObjectKey, ObjectId)>,
}

impl KnownTexts {
    #[inline]
    pub fn get(&mut self, text: &[u8], catalog: &Catalog) -> &mut KnownText {
        if self.0.len() > MOST_KNOWN {
            self.0.clear();
        }
        self.0.entry_ref(text).or_insert_with(|| KnownText { id: catalog.add_text(text), object: None })
    }
}
