//! Finding programs, libraries and the vdso.

use std::fs;
use std::path::Path;

use object::elf;

use super::inode::{self, Verdict};
use super::running::LiveFile;
use super::{Context, Files, Found, first_of};
use crate::build_id::BuildId;
use crate::bytes::as_path;
use crate::elf::{Fit, Layout};
use crate::host::{self, HOST, SameKernel};
use crate::index::IndexEntry;
use crate::missing::{Missing, Reason};
use crate::request::{FileRequest, Inode, Mapping};
use crate::table::Shift;

const SUPPLY_BUILD: &str = "supply the recorded build with --symfs, --buildid-dir or --debuginfod";
const SUPPLY_FILE: &str = "supply the recorded file with --symfs";
const SUPPLY_OR_IGNORE: &str =
    "supply the recorded file with --symfs, or pass --ignore-inodes if this is the same build";
const SUPPLY_VDSO: &str = "run `fastreport archive` on the recording machine and pass the result to --buildid-dir";
const ARCHIVE_IN_TIME: &str = "report or run `fastreport archive` while the container is running, or supply its \
    files with --symfs; pass --ignore-inodes if this is the same build";

pub(crate) fn files(context: &Context, request: &FileRequest, archived: Option<IndexEntry>) -> Result<Files, Missing> {
    let search = Search::new(context, request);
    let found = archived
        .as_ref()
        .and_then(|entry| search.in_archive(entry))
        .or_else(|| search.in_container().map(Ok))
        .unwrap_or_else(|| search.on_host())?;
    let is_same_build = request.build_id.is_some() || archived.as_ref().is_some_and(|entry| entry.build_id.is_some());
    let build_id = if is_same_build { found.elf.build_id } else { None };
    let (found, shift) = search.with_recorded_layout(found, build_id, &request.mappings)?;
    let layout = Layout::of_file(&found.elf);
    let mut files = Files::new(found, search.path, layout, shift);
    files.container = search.live.map(|live| live.process);
    files.archived = archived.map(|entry| entry.members).unwrap_or_default();
    Ok(files)
}

/// Whether any file with the recorded build id is the recorded build.
pub(crate) fn trusts_id(context: &Context, request: &FileRequest) -> bool {
    request.build_id.is_some() && !request.build_id_is_by_path && !Search::new(context, request).may_have_hosts_id()
}

struct Search<'a> {
    context: &'a Context,
    request: &'a FileRequest,
    /// The path as recorded, and without the kernel's ` (deleted)`.
    literal: &'a Path,
    path: &'a Path,
    /// The recorded inode, if files on this machine can be compared with it.
    inode: Option<Inode>,
    live: Option<LiveFile>,
}

impl<'a> Search<'a> {
    fn new(context: &'a Context, request: &'a FileRequest) -> Self {
        let options = context.options();
        let is_comparable = !options.ignore_inodes && options.symfs.is_none() && HOST.made(&context.origin);
        let live = if options.symfs.is_none() { context.live_file(request) } else { None };
        let inode = request.inode.or(live.as_ref().map(|live| live.inode));
        Self {
            context,
            request,
            literal: as_path(&request.path),
            path: as_path(request.path.strip_suffix(b" (deleted)").unwrap_or(&request.path)),
            inode: inode.filter(|inode| is_comparable && inode.number != 0),
            live,
        }
    }

    /// What the recording host found, if that settles it.
    fn in_archive(&self, entry: &IndexEntry) -> Option<Result<Found, Missing>> {
        if let Some(id) = entry.build_id {
            return Some(self.by_build_id(id));
        }
        if let Some(found) = entry.members.first().and_then(|member| self.context.stored_elf(member)) {
            return Some(Ok(found));
        }
        let options = self.context.options();
        if self.inode.is_some() || options.symfs.is_some() || options.ignore_inodes {
            return None;
        }
        let cause = "is not in the bundle, and nothing shows that a file here is the recorded one";
        Some(Err(Missing::new(Reason::NoFile, self.path, cause, SUPPLY_OR_IGNORE)))
    }

    /// The file that a running container has mapped.
    fn in_container(&self) -> Option<Found> {
        let LiveFile { process, mapping, inode } = self.live.as_ref()?;
        let request = self.request;
        let is_right = |found: &Found| {
            let has_id = request.build_id.is_some() && found.elf.build_id == request.build_id;
            // An id that came with the mapping is the kernel's word. One from the header may be another file's.
            let needs_id = request.build_id.is_some() && request.inode.is_none();
            let is_mapped = inode::compare(&found.path, *inode, self.context.origin.recorded_until) == Verdict::Same;
            has_id && !request.build_id_is_by_path || is_mapped && (has_id || !needs_id)
        };
        let paths = [process.resolve(self.path), Some(process.mapped_file(mapping))];
        paths.into_iter().flatten().filter_map(|path| self.context.try_open(path)).find(is_right)
    }

    fn on_host(&self) -> Result<Found, Missing> {
        match self.request.build_id {
            Some(id) if self.request.build_id_is_by_path => self.by_shared_build_id(id),
            Some(_) if self.may_have_hosts_id() => Err(self.not_the_containers()),
            Some(id) => self.by_build_id(id),
            None => self.by_path(),
        }
    }

    /// Whether the file at the path is not what the process saw there, as the process was in a container.
    fn is_hosts_own(&self, found: &Found) -> bool {
        self.verdict(found).is_some_and(Verdict::has_other_number)
            && (self.live.is_some() || self.context.was_there_during_recording(&found.path))
    }

    /// Without `--buildid-mmap`, perf reads build ids as it finishes. If a container is gone by then, it reads those of
    /// the host's files at the same paths.
    fn may_have_hosts_id(&self) -> bool {
        let request = self.request;
        let is_gone = !request.mappings.is_empty() && request.mappings.iter().all(|mapping| mapping.holder.is_none());
        let has_given_id = |found: Found| found.elf.build_id == request.build_id && self.is_hosts_own(&found);
        is_gone && self.inode.is_some() && self.context.try_open(self.path.to_owned()).is_some_and(has_given_id)
    }

    fn not_the_containers(&self) -> Missing {
        let cause = "is not the file that the process had at this path, as happens in a container";
        Missing::new(Reason::Mismatch, self.path, cause, ARCHIVE_IN_TIME)
    }

    fn at_path<T>(&self, mut attempt: impl FnMut(&Path) -> Result<T, Missing>) -> Result<T, Missing> {
        let literal = Some(self.literal).filter(|&literal| literal != self.path);
        first_of(self.path, literal, |path| attempt(&self.context.rooted(path)))
    }

    fn verdict(&self, found: &Found) -> Option<Verdict> {
        Some(inode::compare(&found.path, self.inode?, self.context.origin.recorded_until))
    }

    /// `found`, or a copy of its build that fits the mappings better, and how far its code had moved in the mapped
    /// file.
    fn with_recorded_layout(
        &self,
        found: Found,
        build_id: Option<BuildId>,
        mappings: &[Mapping],
    ) -> Result<(Found, Shift), Missing> {
        let fit = |found: &Found| found.elf.fit(mappings, build_id.is_some());
        let first_fit = fit(&found);
        if first_fit == Fit::Fits || self.verdict(&found) == Some(Verdict::Same) {
            return Ok((found, Shift::NONE));
        }
        let context = self.context;
        let mut copies = build_id.into_iter().flat_map(|id| context.by_build_id(id).chain(context.fetched(id, &[])));
        match (copies.find(|copy| copy.elf.has_code() && fit(copy) == Fit::Fits), first_fit) {
            (Some(copy), _) => Ok((copy, Shift::NONE)),
            (None, Fit::Moved(shift)) => Ok((found, shift)),
            (None, _) => {
                let cause = "has its code at other offsets than the file that was recorded, as after patchelf";
                Err(Missing::new(Reason::Mismatch, &found.path, cause, SUPPLY_FILE))
            }
        }
    }

    fn by_build_id(&self, id: BuildId) -> Result<Found, Missing> {
        let context = self.context;
        let at_path = self.at_path(|path| context.open_build(path, id, SUPPLY_BUILD));
        // The id makes it safe to try files that merely have the right name.
        let moved = self.path.file_name().into_iter().flat_map(|name| match &context.options().symfs {
            Some(root) => vec![root.join(name)],
            None => context.origin.saved(Path::new(name)),
        });
        let at_hand = at_path.iter().cloned().chain(moved.filter_map(|path| context.try_open(path)));
        Files::best_of_build(context, id, at_hand).map_or(at_path, Ok)
    }

    /// The id is that of one of the files that had this path. Only the inode can tell which.
    fn by_shared_build_id(&self, id: BuildId) -> Result<Found, Missing> {
        if self.inode.is_none() {
            return self.by_build_id(id);
        }
        let at_path = self.at_path(|path| self.context.open(path, SUPPLY_BUILD)).ok();
        let mut is_contradicted = false;
        for found in at_path.iter().cloned().chain(self.cached_versions()) {
            match self.verdict(&found) {
                Some(Verdict::Same) => return Ok(found),
                Some(Verdict::Elsewhere { same_number: true }) => return self.by_build_id(id),
                Some(Verdict::Other(_)) => is_contradicted = true,
                _ => {}
            }
        }
        if is_contradicted || at_path.is_some() {
            let cause = "several files were recorded under this path, and this one is not here";
            let remedy = "record with --buildid-mmap, or pass --ignore-inodes if they are the same build";
            return Err(Missing::new(Reason::Mismatch, self.path, cause, remedy));
        }
        self.by_build_id(id)
    }

    fn by_path(&self) -> Result<Found, Missing> {
        let options = self.context.options();
        let at_path = self.at_path(|path| {
            let found = self.context.open(path, SUPPLY_FILE)?;
            let refuse = |cause, remedy| Err(Missing::new(Reason::Mismatch, path, cause, remedy));
            let mut machines = found.elf.zipped.iter().map(|library| library.elf.machine).chain([found.elf.machine]);
            if !machines.any(|machine| runs_on(machine, self.context.origin.arch.as_deref())) {
                return refuse("is for another architecture than the recording", SUPPLY_FILE);
            }
            let is_successor = path != self.literal && options.symfs.is_none() && !options.ignore_inodes;
            match self.verdict(&found) {
                Some(Verdict::Same) => Ok(found),
                Some(Verdict::Other(cause)) => refuse(cause, SUPPLY_OR_IGNORE),
                _ if self.is_hosts_own(&found) => Err(self.not_the_containers()),
                _ if is_successor => refuse("took the place of the file that was recorded", SUPPLY_OR_IGNORE),
                _ => self.context.check_age(path).map(|()| found),
            }
        });
        at_path.or_else(|missing| {
            self.cached_versions().find(|found| self.verdict(found) == Some(Verdict::Same)).ok_or(missing)
        })
    }

    /// The builds of this path in the build-id cache. perf puts them there as hard links where it
    /// can, so one may still have the recorded inode.
    fn cached_versions(&self) -> impl Iterator<Item = Found> {
        let path = self.inode.and(self.path.strip_prefix("/").ok());
        let versions = self.context.caches().into_iter().filter_map(move |cache| fs::read_dir(cache.join(path?)).ok());
        versions.flatten().filter_map(|entry| self.context.try_open(entry.ok()?.path().join("elf")))
    }
}

/// False only if both are known, and such a machine does not run such programs.
pub(super) fn runs_on(machine: elf::Machine, arch: Option<&str>) -> bool {
    match arch.unwrap_or_default() {
        "x86_64" | "i386" | "i486" | "i586" | "i686" => matches!(machine, elf::EM_X86_64 | elf::EM_386),
        arch if arch.starts_with("aarch64") || arch.starts_with("arm") => {
            matches!(machine, elf::EM_AARCH64 | elf::EM_ARM)
        }
        arch if arch.starts_with("ppc") => matches!(machine, elf::EM_PPC | elf::EM_PPC64),
        arch if arch.starts_with("riscv") => machine == elf::EM_RISCV,
        arch if arch.starts_with("s390") => machine == elf::EM_S390,
        _ => true,
    }
}

pub(crate) fn vdso(
    context: &Context,
    name: &[u8],
    build_id: Option<BuildId>,
    is_32_bit: bool,
) -> Result<Files, Missing> {
    let path = as_path(name);
    let origin = &context.origin;
    let own = || context.shared.own_vdso().map(|elf| Found { path: path.to_owned(), elf });
    let other_width = || {
        let cause = "is that of a 32-bit process, and no copy of it was saved";
        Missing::new(Reason::NoFile, path, cause, "record with a perf that has its `perf-read-vdso32` helper")
    };
    let found = match build_id {
        None if is_32_bit && cfg!(target_pointer_width = "64") => Err(other_width()),
        Some(id) => Files::best_of_build(context, id, own())
            .ok_or_else(|| Missing::new(Reason::NoFile, path, format!("no copy with build id {id}"), SUPPLY_VDSO)),
        None => {
            let is_ours = match HOST.runs_kernel_of(origin, origin.kernel_build_id) {
                SameKernel::Yes => true,
                SameKernel::Perhaps => HOST.made(origin) && !host::booted_since(origin),
                SameKernel::No => false,
            };
            let is_usable = is_ours && name == b"[vdso]" && context.options().symfs.is_none();
            own().filter(|own| is_usable && runs_on(own.elf.machine, origin.arch.as_deref())).ok_or_else(|| {
                let cause = "has no recorded build id, and this machine's cannot stand in for it";
                Missing::new(Reason::NoFile, path, cause, "report on the recording machine, without --symfs")
            })
        }
    }?;
    if is_32_bit && found.elf.is_64 {
        return Err(other_width());
    }
    let layout = Layout::of_file(&found.elf);
    Ok(Files::new(found, Path::new(""), layout, Shift::NONE))
}
