//! What the name in a mapping record stands for.

use fastreport_format::Mmap;
use fastreport_image::ObjectId;
use fastreport_symbols::{BuildId, Inode};
use fastreport_units::{Pid, RuntimeAddr};

use crate::model::TextId;

/// All that tells one mapped thing from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ObjectKey {
    pub path: TextId,
    pub kind: ObjectKind,
    pub build_id: Option<BuildId>,
    pub inode: Option<Inode>,
    /// Set only for anonymous code.
    pub writable: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ObjectKind {
    File,
    Vdso {
        is_32_bit: bool,
    },
    /// Anonymous memory that is not executable.
    Data,
    /// Anonymous code, named by the perf map of the process that mapped it.
    Generated {
        pid: Pid,
    },
    /// Memory that has a name but is no file on disk: a memfd, unlinked shared memory or a named anonymous mapping.
    NamedMemory {
        pid: Pid,
    },
    /// `path` is the kernel's name followed by that of a symbol, which lay at `reference`.
    Kernel {
        reference: RuntimeAddr,
    },
    KernelModule {
        start: RuntimeAddr,
    },
    /// A BPF program or a trampoline.
    KernelSymbol,
}

/// The keys of the objects that records map. The few objects that every machine has come before those, and the ones
/// that are found elsewhere, such as a jitdump's code, after them.
#[derive(Default)]
pub struct ObjectKeys(pub(super) Vec<ObjectKey>);

impl ObjectKeys {
    /// Nothing, the kernel and a guest's kernel.
    const BUILT_IN: u32 = 3;

    /// The object of the key with this index.
    pub(super) fn object(index: u32) -> ObjectId {
        ObjectId(Self::BUILT_IN + index)
    }

    /// The reverse, unless the object is built in.
    pub(super) fn index(object: ObjectId) -> Option<u32> {
        object.0.checked_sub(Self::BUILT_IN)
    }

    pub fn get(&self, object: ObjectId) -> Option<&ObjectKey> {
        self.0.get(Self::index(object)? as usize)
    }

    pub fn iter(&self) -> impl Iterator<Item = (ObjectId, &ObjectKey)> {
        (0..).map(Self::object).zip(&self.0)
    }
}

pub fn is_anonymous(mmap: &Mmap<'_>) -> bool {
    let names = ["//anon", "/dev/zero", "/anon_hugepage", "[heap]", "[stack", "/SYSV"];
    mmap.has_huge_pages() || names.iter().any(|name| mmap.path.starts_with(name.as_bytes()))
}

pub fn is_named_memory(mmap: &Mmap<'_>) -> bool {
    let is_unlinked_shared = mmap.path.starts_with(b"/dev/shm/") && mmap.path.ends_with(b" (deleted)");
    is_unlinked_shared
        || ["[anon:", "[anon_shmem:", "/memfd:"].iter().any(|name| mmap.path.starts_with(name.as_bytes()))
}

/// A mapping of `/tmp/perf-PID.map` stands for code that this perf map names.
pub(super) fn perf_map_owner(path: &[u8]) -> Option<Pid> {
    str::from_utf8(path.strip_prefix(b"/tmp/perf-")?.strip_suffix(b".map")?).ok()?.parse().ok().map(Pid::new)
}

pub fn base_name(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)
}
