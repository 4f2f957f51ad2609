//! From what a mapping record names to the object that resolves its addresses.

use std::sync::Arc;

use fastreport_format::{BuildIdEntry, Container, CpuMode, feature};
use fastreport_symbols::{BuildId, Origin, Request};
use fastreport_units::{ObjectAddr, Pid, RuntimeAddr};
use foldhash::HashMap;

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

    pub fn perf_map(&self, pid: Pid) -> Object {
        let module = self.generated_code(pid, format!("/tmp/perf-{pid}.map").as_bytes());
        self.with_table(module, Addressing::Absolute, Request::PerfMap { pid: pid.raw() })
    }

    pub fn generated_code(&self, pid: Pid, path: &[u8]) -> Module {
        let catalog = &self.session.catalog;
        Module {
            name: catalog.add_text(format!("[JIT] tid {pid}").as_bytes()),
            path: catalog.add_text(path),
            build_id: None,
        }
    }

    /// `shared_path` says that the recording has other files at the same path.
    pub fn object(&self, key: &ObjectKey, shared_path: bool) -> Object {
        let catalog = &self.session.catalog;
        let options = &self.session.options;
        let path = catalog.text(key.path).bytes();
        let build_id = key.build_id.or_else(|| *self.build_ids.get(&key.path)?);
        let module = |name: &[u8]| Module { name: catalog.add_text(name), path: key.path, build_id };
        let (mut object, demangle) = match key.kind {
            ObjectKind::Kernel { .. } => return self.kernel(),
            ObjectKind::Generated { pid } => (self.perf_map(pid), false),
            ObjectKind::Data => {
                (Object::new(catalog, module(base_name(path)), Addressing::Absolute, Names::None), false)
            }
            ObjectKind::KernelSymbol => {
                let names = Names::Listed(vec![Listed {
                    name: path.into(),
                    start: ObjectAddr::default(),
                    lines: Arc::default(),
                }]);
                (Object::new(catalog, module(path), Addressing::File, names), false)
            }
            ObjectKind::Vdso => {
                let request = Request::Vdso { name: path.to_vec(), build_id };
                (self.with_table(module(path), Addressing::File, request), options.demangle)
            }
            ObjectKind::KernelModule { start } => {
                let name = kernel_module_name(path);
                let kernel = Box::new(self.kernel.clone());
                let module = Module { path: catalog.add_text(&name), ..module(&name) };
                let request = Request::Module { name, path: path.to_vec(), build_id, start: start.0, kernel };
                (self.with_table(module, Addressing::Module, request), options.demangle_kernel)
            }
            ObjectKind::File | ObjectKind::NamedMemory { .. } => {
                let build_id_is_by_path = shared_path && key.build_id.is_none();
                let request = Request::File { path: path.to_vec(), build_id, build_id_is_by_path, inode: key.inode };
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
