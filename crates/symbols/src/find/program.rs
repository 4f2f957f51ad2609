//! Finding programs, libraries and the vdso.

use std::fs;
use std::path::Path;

use object::elf;

use super::inode::{self, Verdict};
use super::{Context, Files, Found, first_of};
use crate::bytes::as_path;
use crate::elf::Layout;
use crate::host::{self, HOST, SameKernel};
use crate::{BuildId, Inode, Missing, Reason};

const SUPPLY_BUILD: &str = "supply the recorded build with --symfs, --buildid-dir or --debuginfod";
const SUPPLY_FILE: &str = "supply the recorded file with --symfs";
const SUPPLY_OR_IGNORE: &str =
    "supply the recorded file with --symfs, or pass --ignore-inodes if this is the same build";
const SUPPLY_VDSO: &str = "run `perf archive` on the recording machine and pass the result to --buildid-dir";

pub(crate) fn files(
    context: &Context,
    path: &[u8],
    build_id: Option<BuildId>,
    build_id_is_by_path: bool,
    inode: Option<Inode>,
) -> Result<Files, Missing> {
    let options = context.options();
    let is_comparable = !options.ignore_inodes && options.symfs.is_none() && HOST.made(&context.origin);
    let search = Search {
        context,
        literal: as_path(path),
        path: as_path(path.strip_suffix(b" (deleted)").unwrap_or(path)),
        inode: inode.filter(|inode| is_comparable && inode.number != 0),
    };
    let found = match build_id {
        Some(id) if build_id_is_by_path => search.by_shared_build_id(id),
        Some(id) => search.by_build_id(id),
        None => search.by_path(),
    }?;
    let layout = Layout::of_file(&found.elf);
    Ok(Files::new(found, search.path, layout, 0))
}

struct Search<'a> {
    context: &'a Context,
    /// The path as recorded, and without the kernel's ` (deleted)`.
    literal: &'a Path,
    path: &'a Path,
    /// The recorded inode, if files on this machine can be compared with it.
    inode: Option<Inode>,
}

impl Search<'_> {
    fn at_path<T>(&self, mut attempt: impl FnMut(&Path) -> Result<T, Missing>) -> Result<T, Missing> {
        let literal = Some(self.literal).filter(|&literal| literal != self.path);
        first_of(self.path, literal, |path| attempt(&self.context.rooted(path)))
    }

    fn verdict(&self, found: &Found) -> Option<Verdict> {
        Some(inode::compare(found, self.inode?, self.context.origin.recorded_until))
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
            if !runs_on(found.elf.machine, self.context.origin.arch.as_deref()) {
                return refuse("is for another architecture than the recording", SUPPLY_FILE);
            }
            let is_successor = path != self.literal && options.symfs.is_none() && !options.ignore_inodes;
            match self.verdict(&found) {
                Some(Verdict::Same) => Ok(found),
                Some(Verdict::Other(cause)) => refuse(cause, SUPPLY_OR_IGNORE),
                _ if is_successor => refuse("took the place of the file that was recorded", SUPPLY_OR_IGNORE),
                _ => Ok(found),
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
fn runs_on(machine: elf::Machine, arch: Option<&str>) -> bool {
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

pub(crate) fn vdso(context: &Context, name: &[u8], build_id: Option<BuildId>) -> Result<Files, Missing> {
    let path = as_path(name);
    let origin = &context.origin;
    let own = || context.shared.own_vdso().map(|elf| Found { path: path.to_owned(), elf });
    let found = match build_id {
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
    let layout = Layout::of_file(&found.elf);
    Ok(Files::new(found, Path::new(""), layout, 0))
}
