//! From what a mapping record names to the object that resolves its addresses.

use std::sync::Arc;

use fastreport_format::{BuildIdEntry, Container, CpuMode, feature};
use fastreport_image::ObjectId;
use fastreport_symbols::{BuildId, FileRequest, Fingerprint, KernelReference, Origin, Request};
use fastreport_units::{ObjectAddr, Pid, RuntimeAddr, TimeRange};
use foldhash::HashMap;

use super::findings::Findings;
use super::mappings::SomeMappings;
use super::object_key::{ObjectKey, ObjectKind, base_name};
use crate::model::{Module, TextId};
use crate::resolve::{Addressing, Listed, Names, Object};
use crate::session::Session;

const KERNEL: &[u8] = b"[kernel.kallsyms]";

/// Makes the objects of one recording.
pub(super) struct Factory<'a> {
    session: &'a Session,
    pub origin: Arc<Origin>,
    /// The build-id table. A path that is listed with several ids has none.
    build_ids: HashMap<TextId, Option<BuildId>>,
    pub kernel: Request,
    kernel_module: Module,
}

impl<'a> Factory<'a> {
    pub fn new<'b>(
        session: &'a Session,
        container: &Container,
        kernel: Option<&ObjectKey>,
        table: impl Iterator<Item = BuildIdEntry<'b>>,
    ) -> Self {
        let catalog = &session.catalog;
        let mut build_ids = HashMap::default();
        let mut vmlinux = None;
        let mut build_id = kernel.and_then(|key| key.build_id);
        for entry in table.filter(|entry| !matches!(entry.mode, CpuMode::GuestKernel | CpuMode::GuestUser)) {
            let id = BuildId::new(entry.id);
            let is_vmlinux = base_name(entry.path).starts_with(b"vmlinux") || entry.path == b"[kernel.vmlinux]";
            if entry.mode == CpuMode::Kernel && (is_vmlinux || entry.path.starts_with(KERNEL)) {
                vmlinux = is_vmlinux.then_some(entry.path);
                build_id = build_id.or(id);
            }
            let known = build_ids.entry(catalog.add_text(entry.path)).or_insert(id);
            if *known != id {
                *known = None;
            }
        }
        let reference = kernel.and_then(|key| {
            let ObjectKind::Kernel { reference: RuntimeAddr(address @ 1..) } = key.kind else { return None };
            let symbol = catalog.text(key.path).bytes().splitn(2, |&byte| byte == b']').nth(1)?;
            (!symbol.is_empty()).then(|| KernelReference { symbol: symbol.to_vec(), address: RuntimeAddr(address) })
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
            opened: Some(container.opened),
            directory_inode: container.directory_inode,
            last_sample: None,
            fingerprint: None,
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

    /// Adds what is known once all records have been walked.
    pub fn complete(&mut self, container: &Container, found: &Findings) {
        let times = found.chunks.iter().map(|chunk| chunk.sample_times).fold(TimeRange::EMPTY, TimeRange::hull);
        let last_change = || found.changes.iter().map(|change| change.moment).max().unwrap_or_default().time();
        let landmark = if times.first.is_known() { times.first } else { last_change() };
        let event_id = container.events.iter().find_map(|event| event.ids.first().copied());
        let origin = Arc::make_mut(&mut self.origin);
        let hostname = origin.hostname.as_deref().unwrap_or_default();
        origin.fingerprint = Some(Fingerprint::of(hostname, event_id.unwrap_or(0), landmark));
        origin.last_sample = times.last.is_known().then_some(times.last);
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

    pub fn perf_map(&self, pid: Pid, mappings: &SomeMappings<'_>) -> Object {
        let module = self.generated_code(pid, format!("/tmp/perf-{pid}.map").as_bytes());
        self.with_table(module, Addressing::Absolute, Request::PerfMap { pid, code: mappings.of_generated_code(pid) })
    }

    pub fn generated_code(&self, pid: Pid, path: &[u8]) -> Module {
        let catalog = &self.session.catalog;
        Module {
            name: catalog.add_text(format!("[JIT] tid {pid}").as_bytes()),
            path: catalog.add_text(path),
            build_id: None,
        }
    }

    pub fn build_id(&self, key: &ObjectKey) -> Option<BuildId> {
        let listed = |path: TextId| *self.build_ids.get(&path)?;
        let named = |name: &[u8]| listed(self.session.catalog.add_text(name));
        // The kernel calls them all `[vdso]`, and perf lists those of other widths than its own under other names.
        let of_other_width = || match key.kind {
            ObjectKind::Vdso { is_32_bit: true } => named(b"[vdso32]").xor(named(b"[vdsox32]")),
            _ => None,
        };
        key.build_id.or_else(of_other_width).or_else(|| listed(key.path))
    }

    pub fn file(&self, id: ObjectId, key: &ObjectKey, mappings: &SomeMappings<'_>) -> FileRequest {
        FileRequest {
            path: self.session.catalog.text(key.path).bytes().to_vec(),
            build_id: self.build_id(key),
            build_id_is_by_path: false,
            inode: key.inode,
            mappings: mappings.of_file(id),
        }
    }

    /// `shared_path` says that the recording has other files at the same path.
    pub fn object(&self, id: ObjectId, key: &ObjectKey, mappings: &SomeMappings<'_>, shared_path: bool) -> Object {
        let catalog = &self.session.catalog;
        let options = &self.session.options;
        let path = catalog.text(key.path).bytes();
        let build_id = self.build_id(key);
        let module = |name: &[u8]| Module { name: catalog.add_text(name), path: key.path, build_id };
        let (mut object, demangle) = match key.kind {
            ObjectKind::Kernel { .. } => return self.kernel(),
            ObjectKind::Generated { pid } => (self.perf_map(pid, mappings), false),
            ObjectKind::Data => {
                (Object::new(catalog, module(base_name(path)), Addressing::Absolute, Names::None), false)
            }
            ObjectKind::KernelSymbol => {
                let names = Names::Listed(vec![Listed {
                    code: Default::default(),
                    name: path.into(),
                    start: ObjectAddr::default(),
                    unwind_data: None,
                    lines: Arc::default(),
                }]);
                (Object::new(catalog, module(path), Addressing::File, names), false)
            }
            ObjectKind::Vdso { is_32_bit } => {
                let request = Request::Vdso { name: path.to_vec(), build_id, is_32_bit };
                (self.with_table(module(path), Addressing::File, request), options.demangle)
            }
            ObjectKind::KernelModule { start } => {
                let name = kernel_module_name(path);
                let kernel = Box::new(self.kernel.clone());
                let module = Module { path: catalog.add_text(&name), ..module(&name) };
                let request = Request::Module { name, path: path.to_vec(), build_id, start, kernel };
                (self.with_table(module, Addressing::Module, request), options.demangle_kernel)
            }
            ObjectKind::File | ObjectKind::NamedMemory { .. } => {
                let build_id_is_by_path = shared_path && key.build_id.is_none();
                let request = Request::File(FileRequest { build_id_is_by_path, ..self.file(id, key, mappings) });
                (self.with_table(module(base_name(path)), Addressing::File, request), options.demangle)
            }
        };
        object.demangle = demangle;
        object.writable = key.writable;
        object
    }

    fn with_table(&self, module: Module, addressing: Addressing, request: Request) -> Object {
        let names = Names::Table(self.session.store.object(&self.origin, request));
        Object::new(&self.session.catalog, module, addressing, names)
    }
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
