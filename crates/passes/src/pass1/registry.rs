//! Turns mapping records into changes, and numbers the objects that they map.

mod ahead;
mod scout;

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fastreport_format::{Cause, Container, CpuMode, FileId, Ksymbol, Mmap, limits};
use fastreport_image::{MappingClass, ObjectId};
use fastreport_symbols::{BuildId, Device, Inode};
use fastreport_units::{FileOffset, Pid, RuntimeAddr, Span};
use hashbrown::HashMap;

use self::ahead::Ahead;
pub(super) use self::scout::{SPAN_SIGHTINGS, Sighting};
use super::changes::{ChangeKind, NewMapping};
use super::object_key::{ObjectKey, ObjectKeys, ObjectKind, base_name, is_anonymous, is_named_memory, perf_map_owner};
use crate::model::{Catalog, Interner, TextId};
use crate::session::Session;

/// How many texts a worker remembers.
const MOST_KNOWN: usize = 1 << 10;

/// Numbers the distinct things that are mapped. All threads of pass one share it.
pub(crate) struct Registry<'a> {
    session: &'a Session,
    container: &'a Container,
    keys: Interner<ObjectKey>,
    pub(super) kernel: OnceLock<ObjectKey>,
    ahead: Ahead,
    kept_bytes: AtomicU64,
}

impl<'a> Registry<'a> {
    /// `names_wanted` says whether samples are going to be resolved.
    pub fn new(session: &'a Session, container: &'a Container, names_wanted: bool) -> Self {
        Self {
            session,
            container,
            keys: Interner::default(),
            kernel: OnceLock::new(),
            ahead: if names_wanted { Ahead::new(session, container) } else { Ahead::default() },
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
    pub(super) fn mapping(&self, mmap: &Mmap<'_>, mode: CpuMode, known: &mut KnownTexts) -> Option<ChangeKind> {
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
        let text = known.get(path, &self.session.catalog);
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
            _ => text.object.insert((key, self.object(&key))).1,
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

    pub(super) fn into_keys(self) -> ObjectKeys {
        ObjectKeys(self.keys.into_keys())
    }

    #[inline(never)]
    pub(super) fn object(&self, key: &ObjectKey) -> ObjectId {
        ObjectKeys::object(self.keys.intern(key))
    }
}

/// The names that one worker has met lately.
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
