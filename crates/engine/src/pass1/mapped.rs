//! What the name in a mapping record stands for, and the object to resolve it with.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::thread::{self, Scope};

use dashmap::DashMap;
use fastreport_format::{AttrFlag, BuildIdEntry, Cause, Container, CpuMode, FileId, Ksymbol, Mmap, feature, limits};
use fastreport_image::{Class, Span};
use fastreport_symbols::{BuildId, Inode, Origin, Request};
use foldhash::HashMap;
use foldhash::fast::RandomState;

use super::changes::What;
use crate::catalog::{Module, TextId};
use crate::objects::{Addressing, Listed, Names, Object};
use crate::session::Session;

const KERNEL: &[u8] = b"[kernel.kallsyms]";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    pub path: TextId,
    pub kind: Kind,
    pub build_id: Option<BuildId>,
    pub inode: Option<Inode>,
    /// Set only for anonymous code.
    pub writable: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    File,
    Vdso,
    /// Anonymous memory that is not executable.
    Data,
    /// Anonymous code, named by the perf map of the process that mapped it.
    Generated {
        pid: u32,
    },
    /// Memory that has a name but is no file on disk: a memfd, unlinked shared memory or a named anonymous mapping.
    NamedMemory {
        pid: u32,
    },
    /// `path` is the kernel's name followed by that of a symbol, which lay at `reference`.
    Kernel {
        reference: u64,
    },
    KernelModule {
        start: u64,
    },
    /// A BPF program or a trampoline.
    KernelSymbol,
}

/// Numbers the distinct things that are mapped. All threads of pass one share it.
pub(crate) struct Registry<'a> {
    session: &'a Session,
    container: &'a Container,
    numbers: DashMap<Key, u32, RandomState>,
    pub(super) keys: boxcar::Vec<Key>,
    pub(super) kernel: OnceLock<Key>,
    kernel_wanted: AtomicBool,
    kept_bytes: AtomicU64,
}

impl<'a> Registry<'a> {
    /// `names_wanted` says whether samples are going to be resolved.
    pub fn new(session: &'a Session, container: &'a Container, names_wanted: bool) -> Self {
        let samples_kernel = container.events.iter().any(|event| !event.attr.is(AttrFlag::ExcludeKernel));
        let kernel_wanted = AtomicBool::new(names_wanted && samples_kernel);
        Self {
            session,
            container,
            numbers: DashMap::default(),
            keys: boxcar::Vec::new(),
            kernel: OnceLock::new(),
            kernel_wanted,
            kept_bytes: AtomicU64::new(0),
        }
    }

    /// Counts bytes that pass one is going to keep. Compression lets a small file ask for any amount.
    pub(super) fn reserve(&self, bytes: u64) -> Result<(), Cause> {
        let (kept, stored) = (self.kept_bytes.fetch_add(bytes, Relaxed) + bytes, self.container.stored_bytes);
        limits::check("the size in bytes of the task and mapping records", kept, limits::side_band_bytes(stored))
    }

    pub(super) fn mapping(&self, mmap: &Mmap<'_>, mode: CpuMode) -> Option<What> {
        let (path, pid) = (mmap.path, mmap.pid);
        let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| path.starts_with(prefix.as_bytes()));
        let mut span = Span { start: mmap.start, end: mmap.start.saturating_add(mmap.length) };
        let (kind, class) = match mode {
            CpuMode::GuestKernel | CpuMode::GuestUser => return None,
            CpuMode::Kernel if starts(&["[kernel"]) => {
                if span.end == 0 {
                    span = Span::ALL;
                }
                (Kind::Kernel { reference: mmap.offset }, Class::File)
            }
            CpuMode::Kernel if starts(&["/", "["]) => (Kind::KernelModule { start: mmap.start }, Class::File),
            CpuMode::Kernel => return None,
            _ if is_anonymous(mmap) => {
                (if mmap.is_executable() { Kind::Generated { pid } } else { Kind::Data }, Class::Anonymous)
            }
            _ if is_named_memory(mmap) => (Kind::NamedMemory { pid }, Class::Anonymous),
            _ if let Some(pid) = perf_map_owner(path) => (Kind::Generated { pid }, Class::Anonymous),
            _ if starts(&["[vdso"]) => (Kind::Vdso, Class::File),
            _ if base_name(path).starts_with(b"jitted-") && path.ends_with(b".so") => (Kind::File, Class::Jitted),
            _ => (Kind::File, Class::File),
        };
        let writable = class == Class::Anonymous && mmap.is_executable() && mmap.is_writable();
        let mut key = Key { path: self.session.catalog.add_text(path), kind, build_id: None, inode: None, writable };
        match mmap.file {
            _ if matches!(kind, Kind::Generated { .. }) => key.path = TextId::EMPTY,
            FileId::BuildId(id) => key.build_id = BuildId::new(id),
            FileId::Inode { major, minor, number, generation } if number != 0 && kind == Kind::File => {
                key.inode = Some(Inode { major, minor, number, generation });
            }
            _ => {}
        }
        if matches!(kind, Kind::Kernel { .. }) {
            self.kernel.get_or_init(|| key);
        }
        let pid = if mode == CpuMode::Kernel { u32::MAX } else { pid };
        Some(What::Map {
            pid,
            span,
            offset: if kind == Kind::Vdso { 0 } else { mmap.offset },
            key: self.number(key),
            class,
        })
    }

    pub(super) fn kernel_symbol(&self, symbol: &Ksymbol<'_>) -> What {
        let path = self.session.catalog.add_text(symbol.name);
        let key = self.number(Key { path, kind: Kind::KernelSymbol, build_id: None, inode: None, writable: false });
        let span = Span { start: symbol.start, end: symbol.start.saturating_add(symbol.length.into()) };
        What::Map { pid: u32::MAX, span, offset: 0, key, class: if symbol.removed { Class::Hole } else { Class::File } }
    }

    /// Reading the running kernel's symbols takes as long as all of pass one, so it starts as soon as the kernel is known.
    /// It gets a thread of its own, because a worker that came late to a compressed file would hold up the whole pass.
    pub(super) fn load_kernel_early<'s>(&'s self, scope: &'s Scope<'s, '_>) {
        if self.kernel.get().is_some() && self.kernel_wanted.swap(false, Relaxed) {
            let load = || {
                let factory =
                    Factory::new(self.session, self.container, self.kernel.get(), self.container.features.build_ids());
                _ = self.session.store.object(&factory.origin, factory.kernel.clone()).symbols();
            };
            if rayon::current_num_threads() == 1 || thread::Builder::new().spawn_scoped(scope, load).is_err() {
                load();
            }
        }
    }

    fn number(&self, key: Key) -> u32 {
        let known = self.numbers.get(&key).map(|number| *number);
        known.unwrap_or_else(|| *self.numbers.entry(key).or_insert_with(|| self.keys.push(key) as u32))
    }
}

/// Makes the objects of one recording.
pub(super) struct Factory<'a> {
    session: &'a Session,
    pub origin: Arc<Origin>,
    /// The build-id table. A path that is listed with several ids has none.
    build_ids: HashMap<TextId, Option<BuildId>>,
    kernel: Request,
    kernel_module: Module,
}

impl<'a> Factory<'a> {
    pub fn new<'b>(
        session: &'a Session,
        container: &Container,
        kernel: Option<&Key>,
        table: impl Iterator<Item = BuildIdEntry<'b>>,
    ) -> Self {
        let catalog = &session.catalog;
        let (mut build_ids, mut vmlinux, mut build_id) =
            (HashMap::default(), None, kernel.and_then(|key| key.build_id));
        for entry in table.filter(|entry| !matches!(entry.mode, CpuMode::GuestKernel | CpuMode::GuestUser)) {
            let id = BuildId::new(entry.id);
            let is_vmlinux = base_name(entry.path).starts_with(b"vmlinux") || entry.path == b"[kernel.vmlinux]";
            if entry.mode == CpuMode::Kernel && (is_vmlinux || entry.path.starts_with(KERNEL)) {
                (vmlinux, build_id) = (is_vmlinux.then_some(entry.path), build_id.or(id));
            }
            let known = build_ids.entry(catalog.add_text(entry.path)).or_insert(id);
            *known = id.filter(|_| *known == id);
        }
        let reference = kernel.and_then(|key| {
            let Kind::Kernel { reference: address @ 1.. } = key.kind else { return None };
            let symbol = catalog.text(key.path).bytes().splitn(2, |&byte| byte == b']').nth(1)?;
            (!symbol.is_empty()).then(|| (symbol.to_vec(), address))
        });
        let features = &container.features;
        let origin = Origin {
            hostname: features.text(feature::HOSTNAME),
            os_release: features.text(feature::OSRELEASE),
            arch: features.text(feature::ARCH),
            kernel_build_id: build_id,
            recording: Some(container.path.clone()),
            enclosed: container.enclosed.iter().map(|file| (file.name.clone(), file.path())).collect(),
            recorded_until: container.modified,
        };
        let (name, path) = vmlinux.map_or((KERNEL, KERNEL), |path| (b"[kernel.vmlinux]", path));
        let kernel_module = Module { name: catalog.add_text(name), path: catalog.add_text(path), build_id };
        Self {
            session,
            origin: origin.into(),
            build_ids,
            kernel: Request::Kernel { build_id, reference },
            kernel_module,
        }
    }

    pub fn kernel(&self) -> Object {
        let mut object = self.with_table(self.kernel_module, Addressing::Absolute, self.kernel.clone());
        object.demangle = self.session.options.demangle_kernel;
        object
    }

    /// An object that has a name and nothing else.
    pub fn nameless(&self, name: &[u8]) -> Object {
        let name = self.session.catalog.add_text(name);
        Object::new(
            &self.session.catalog,
            Module { name, path: name, build_id: None },
            Addressing::Absolute,
            Names::None,
        )
    }

    pub fn perf_map(&self, pid: u32) -> Object {
        let module = self.generated_code(pid, format!("/tmp/perf-{pid}.map").as_bytes());
        self.with_table(module, Addressing::Absolute, Request::PerfMap { pid })
    }

    pub fn generated_code(&self, pid: u32, path: &[u8]) -> Module {
        let catalog = &self.session.catalog;
        Module {
            name: catalog.add_text(format!("[JIT] tid {pid}").as_bytes()),
            path: catalog.add_text(path),
            build_id: None,
        }
    }

    /// `shared_path` says that the recording has other files at the same path.
    pub fn object(&self, key: &Key, shared_path: bool) -> Object {
        let (catalog, options) = (&self.session.catalog, &self.session.options);
        let path = catalog.text(key.path).bytes();
        let build_id = key.build_id.or_else(|| *self.build_ids.get(&key.path)?);
        let module = |name: &[u8]| Module { name: catalog.add_text(name), path: key.path, build_id };
        let (mut object, demangle) = match key.kind {
            Kind::Kernel { .. } => return self.kernel(),
            Kind::Generated { pid } => (self.perf_map(pid), false),
            Kind::Data => (Object::new(catalog, module(base_name(path)), Addressing::Absolute, Names::None), false),
            Kind::KernelSymbol => {
                let names = Names::Listed(vec![Listed { name: path.into(), start: 0, lines: Arc::default() }]);
                (Object::new(catalog, module(path), Addressing::File, names), false)
            }
            Kind::Vdso => {
                let request = Request::Vdso { name: path.to_vec(), build_id };
                (self.with_table(module(path), Addressing::File, request), options.demangle)
            }
            Kind::KernelModule { start } => {
                let (name, kernel) = (kernel_module_name(path), Box::new(self.kernel.clone()));
                let module = Module { path: catalog.add_text(&name), ..module(&name) };
                let request = Request::Module { name, path: path.to_vec(), build_id, start, kernel };
                (self.with_table(module, Addressing::Module, request), options.demangle_kernel)
            }
            Kind::File | Kind::NamedMemory { .. } => {
                let build_id_is_by_path = shared_path && key.build_id.is_none();
                let request = Request::File { path: path.to_vec(), build_id, build_id_is_by_path, inode: key.inode };
                (self.with_table(module(base_name(path)), Addressing::File, request), options.demangle)
            }
        };
        (object.demangle, object.writable) = (demangle, key.writable);
        object
    }

    fn with_table(&self, module: Module, addressing: Addressing, request: Request) -> Object {
        let names = Names::Table(self.session.store.object(&self.origin, request));
        Object::new(&self.session.catalog, module, addressing, names)
    }
}

pub(crate) fn is_anonymous(mmap: &Mmap<'_>) -> bool {
    let names = ["//anon", "/dev/zero", "/anon_hugepage", "[heap]", "[stack", "/SYSV"];
    mmap.has_huge_pages() || names.iter().any(|name| mmap.path.starts_with(name.as_bytes()))
}

pub(crate) fn is_named_memory(mmap: &Mmap<'_>) -> bool {
    let is_unlinked_shared = mmap.path.starts_with(b"/dev/shm/") && mmap.path.ends_with(b" (deleted)");
    is_unlinked_shared
        || ["[anon:", "[anon_shmem:", "/memfd:"].iter().any(|name| mmap.path.starts_with(name.as_bytes()))
}

/// A mapping of `/tmp/perf-PID.map` stands for code that this perf map names.
fn perf_map_owner(path: &[u8]) -> Option<u32> {
    str::from_utf8(path.strip_prefix(b"/tmp/perf-")?.strip_suffix(b".map")?).ok()?.parse().ok()
}

pub(crate) fn base_name(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)
}

/// `/lib/modules/.../a-b.ko.xz` is known to the kernel as `[a_b]`.
fn kernel_module_name(path: &[u8]) -> Vec<u8> {
    let name = base_name(path);
    let Some(end) = name.windows(3).rposition(|window| window == b".ko").filter(|_| !name.starts_with(b"[")) else {
        return name.to_vec();
    };
    let stem = name[..end].iter().map(|&byte| if byte == b'-' { b'_' } else { byte });
    [b'['].into_iter().chain(stem).chain([b']']).collect()
}
