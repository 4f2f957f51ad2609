//! Finding the kernel's symbols and code.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use fastreport_units::{ObjectAddr, RuntimeAddr};

use super::{Context, Files, Found, Named};
use crate::build_id::BuildId;
use crate::bytes::Slice;
use crate::elf::Layout;
use crate::host::{self, HOST, SameKernel};
use crate::kallsyms::Kallsyms;
use crate::missing::{Missing, Reason};
use crate::request::{KernelReference, Request};
use crate::table::Shift;

pub(super) const SUPPLY_KERNEL: &str =
    "pass a copy of the recording machine's /proc/kallsyms to --kallsyms, or its kernel to --vmlinux";
const UNHIDE: &str = "set kernel.kptr_restrict=0, and either run as root or set kernel.perf_event_paranoid=1; or pass a \
    readable copy to --kallsyms";
const NAME: &str = "[kernel.kallsyms]";
const RUNNING: &str = "/proc/kallsyms";

/// A place that may hold the recorded kernel's symbol list.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ListSource {
    /// Named by `--kallsyms`, or saved in the recording by `perf record --kcore`.
    Given,
    /// Saved under the kernel's build id, perhaps during another boot.
    Cached,
    Running,
    /// Like `Cached`, in a `perf archive` bundle.
    Bundled,
}

/// A list that belongs to the recorded kernel.
pub(super) struct List {
    pub path: PathBuf,
    pub symbols: Arc<Kallsyms>,
    pub shift: Shift,
    pub bundled: Option<Slice>,
}

pub(crate) struct Kernel<'a> {
    context: &'a Context,
    build_id: Option<BuildId>,
    /// `None` also if the address was hidden from the recorder.
    reference: Option<&'a KernelReference>,
}

impl<'a> Kernel<'a> {
    pub fn new(context: &'a Context, request: &'a Request) -> Self {
        let (build_id, reference) = match request {
            Request::Kernel { build_id, reference } => (*build_id, reference.as_ref()),
            _ => (None, None),
        };
        Self {
            context,
            build_id: build_id.or(context.origin.kernel_build_id).or_else(|| context.archived(request)?.build_id),
            reference: reference.filter(|reference| reference.address != RuntimeAddr(0)),
        }
    }

    pub fn symbols(&self, from_vmlinux: impl Fn() -> Result<Named, Missing>) -> Result<Named, Missing> {
        let listed = |source| {
            self.list(source)
                .map(|list| Named::from_list(list.symbols.kernel.shifted(list.shift), &list.path, list.bundled))
        };
        let options = self.context.options();
        if options.kallsyms.is_some() {
            return listed(ListSource::Given);
        }
        if options.vmlinux.is_some() {
            return from_vmlinux();
        }
        let nearby = self.build_id.and_then(|id| Files::nearby(self.context, id, self.vmlinux_files()));
        // The cached copy comes before the running kernel's list, which is slow to produce.
        listed(ListSource::Given)
            .or_else(|given| nearby.map_or(Err(given), |found| self.place(found).symbols(self.context)))
            .or_else(|_| listed(ListSource::Cached))
            .or_else(|cached| listed(ListSource::Running).map_err(|running| running.or(cached)))
            .or_else(|earlier| listed(ListSource::Bundled).map_err(|later| earlier.or(later)))
            .or_else(|earlier| from_vmlinux().map_err(|later| earlier.or(later)))
    }

    pub(super) fn is_running(&self) -> bool {
        self.context.options().symfs.is_none()
            && HOST.runs_kernel_of(&self.context.origin, self.build_id) == SameKernel::Yes
    }

    pub(super) fn list(&self, source: ListSource) -> Result<List, Missing> {
        let origin = &self.context.origin;
        let absent = |cause| Missing::new(Reason::NoFile, Path::new(NAME), cause, SUPPLY_KERNEL);
        let foreign = |cause| Missing::new(Reason::Mismatch, Path::new(RUNNING), cause, SUPPLY_KERNEL);
        match source {
            ListSource::Given => {
                let saved = || origin.inside("kcore_dir/kallsyms");
                let path = self.context.options().kallsyms.clone().or_else(saved);
                let list = self.read(path.ok_or_else(|| absent("no symbol list was given"))?)?;
                self.context.check_age(&list.path)?;
                Ok(list)
            }
            ListSource::Cached => {
                // Without a reference, nothing tells whether the copy is from the recorded boot.
                let id = if self.reference.is_none() && self.is_running() { None } else { self.build_id };
                let copies = id.map(|id| self.cached_copies(id)).unwrap_or_default();
                let mut outcome = Err(absent("no symbol list is cached"));
                for path in copies {
                    outcome = outcome.or_else(|earlier| self.read(path).map_err(|later| earlier.or(later)));
                }
                outcome
            }
            ListSource::Bundled => {
                let copy = self.build_id.and_then(|id| self.context.bundles(id).find_map(|bundle| bundle.kallsyms(id)));
                let (member, symbols) = copy.ok_or_else(|| absent("no symbol list is bundled"))?;
                Ok(List { bundled: Some(member.bytes.clone()), ..self.check(member.path.clone(), symbols)? })
            }
            ListSource::Running if self.context.options().symfs.is_some() => {
                Err(absent("no kernel symbols under --symfs"))
            }
            ListSource::Running => {
                let sameness = HOST.runs_kernel_of(origin, self.build_id);
                if sameness == SameKernel::No {
                    return Err(foreign("the recording was made under another kernel"));
                }
                if self.reference.is_none() && host::booted_since(origin) {
                    return Err(foreign("the recording is from an earlier boot and hides the kernel's address"));
                }
                let list = self.read(RUNNING.into())?;
                let is_in_place = self.reference.is_some_and(|reference| {
                    list.symbols.address_of(&reference.symbol) == Some(ObjectAddr::absolute(reference.address))
                });
                if sameness == SameKernel::Perhaps && !is_in_place {
                    return Err(foreign("nothing shows that the recording was made under this kernel"));
                }
                Ok(list)
            }
        }
    }

    fn cached_copies(&self, id: BuildId) -> Vec<PathBuf> {
        let mut paths: Vec<PathBuf> = self.cached_kcores().into_iter().map(|folder| folder.join("kallsyms")).collect();
        for cache in self.context.caches() {
            for name in id.spellings() {
                let entry = cache.join(NAME).join(name);
                paths.push(if entry.is_dir() { entry.join("kallsyms") } else { entry });
            }
        }
        paths
    }

    /// The folders that `perf buildid-cache --kcore` made for this kernel, newest first.
    fn cached_kcores(&self) -> Vec<PathBuf> {
        let Some(id) = self.build_id else { return Vec::new() };
        let list = |cache: PathBuf| cache.join("[kernel.kcore]").join(id.to_string()).read_dir();
        let entries = self.context.caches().into_iter().flat_map(list).flatten();
        let mut folders: Vec<PathBuf> = entries.filter_map(|entry| Some(entry.ok()?.path())).collect();
        folders.sort_by(|a, b| b.file_name().cmp(&a.file_name()));
        folders
    }

    fn read(&self, path: PathBuf) -> Result<List, Missing> {
        let symbols =
            self.context.shared.kallsyms(&path).map_err(|error| Missing::from_io(&path, &error, SUPPLY_KERNEL))?;
        self.check(path, symbols)
    }

    fn check(&self, path: PathBuf, symbols: Arc<Kallsyms>) -> Result<List, Missing> {
        if symbols.hidden {
            return Err(Missing::new(Reason::Unreadable, &path, "every address is hidden (shown as zero)", UNHIDE));
        }
        if symbols.kernel.is_empty() {
            return Err(Missing::new(Reason::Unreadable, &path, "lists no kernel symbols", SUPPLY_KERNEL));
        }
        let shift = self.shift(|name| symbols.address_of(name));
        Ok(List { path, symbols, shift, bundled: None })
    }

    fn shift(&self, address_of: impl FnOnce(&[u8]) -> Option<ObjectAddr>) -> Shift {
        let Some(reference) = self.reference else { return Shift::NONE };
        let recorded = ObjectAddr::absolute(reference.address);
        address_of(&reference.symbol).map_or(Shift::NONE, |listed| Shift::between(listed, recorded))
    }

    pub fn vmlinux(&self) -> Result<Files, Missing> {
        let context = self.context;
        let found = match (&context.options().vmlinux, self.build_id) {
            (Some(path), id) => {
                // perf looks for it under --symfs.
                let open = |path: PathBuf| match id {
                    Some(id) => context.open_build(&path, id, SUPPLY_KERNEL),
                    None => context.open_on_trust(&path, SUPPLY_KERNEL),
                };
                super::first_of(path.clone(), [context.rooted(path)], open)?
            }
            (None, id) => id
                .and_then(|id| Files::best_of_build(context, id, self.vmlinux_files()))
                .ok_or_else(|| Missing::new(Reason::NoFile, Path::new(NAME), "no matching vmlinux", SUPPLY_KERNEL))?,
        };
        Ok(self.place(found))
    }

    fn place(&self, found: Found) -> Files {
        let mut files = Files::new(found, Path::new(""), Layout::Linked, Shift::NONE);
        files.shift = self.shift(|name| files.layout.position(files.address_of(self.context, name)?, 0));
        files
    }

    fn vmlinux_files(&self) -> impl Iterator<Item = Found> {
        let mut paths = vec!["vmlinux".to_owned(), "/boot/vmlinux".to_owned()];
        if let Some(release) = self.context.origin.os_release.as_ref().or(HOST.release.as_ref()) {
            paths.extend([
                format!("/boot/vmlinux-{release}"),
                format!("/usr/lib/debug/boot/vmlinux-{release}"),
                format!("/lib/modules/{release}/build/vmlinux"),
                format!("/usr/lib/debug/lib/modules/{release}/vmlinux"),
                format!("/usr/lib/debug/boot/vmlinux-{release}.debug"),
            ]);
        }
        paths.into_iter().filter_map(|path| self.context.try_open(self.context.rooted(path)))
    }
}

/// A copy of the kernel's memory from the recorded boot.
pub(crate) fn kcore(context: &Context, request: &Request) -> Option<Found> {
    let saved = context.origin.inside("kcore_dir/kcore").and_then(|path| context.try_open(path));
    if let Some(Err(changed)) = saved.as_ref().map(|found| context.check_age(&found.path)) {
        context.findings.warnings.push(changed);
        return None;
    }
    saved.or_else(|| {
        // Modules can move within a boot, so a cached copy serves only the kernel itself.
        let kernel = matches!(request, Request::Kernel { .. }).then(|| Kernel::new(context, request))?;
        kernel.reference?;
        let is_in_place =
            |folder: &PathBuf| kernel.read(folder.join("kallsyms")).is_ok_and(|list| list.shift == Shift::NONE);
        context.try_open(kernel.cached_kcores().into_iter().find(is_in_place)?.join("kcore"))
    })
}
