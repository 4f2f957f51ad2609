//! Finding the further files that DWARF refers to: a `dwz` supplement, `.dwo` files, a `.dwp` package.

use std::iter;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Context, Files, Found, Part};
use crate::bytes::as_path;
use crate::dwarf::{DebugInfo, SplitFiles};
use crate::elf::Elf;
use crate::index::plain_name;

pub(crate) struct DwarfSearch<'a> {
    context: &'a Context,
    files: &'a Files,
    /// The file with `.debug_info`.
    main: &'a Found,
}

impl Files {
    pub fn dwarf_search<'a>(&'a self, context: &'a Context) -> Option<DwarfSearch<'a>> {
        Some(DwarfSearch { context, files: self, main: self.with_dwarf(context)? })
    }
}

impl DwarfSearch<'_> {
    pub fn debug_info(&self) -> Option<Arc<DebugInfo>> {
        let load = || DebugInfo::new(self.main.elf.clone(), self.supplement().map(|found| found.elf)).map(Arc::new);
        self.context.shared.debug_infos.get(self.main.elf.serial, load)
    }

    /// Where the binary and its debug file are, or were.
    fn homes(&self) -> impl Iterator<Item = PathBuf> {
        let binary = self.files.binary.as_ref().map(|binary| binary.path.clone());
        let real = self.main.path.canonicalize().ok();
        let recorded = self.files.places(self.context, &self.files.recorded);
        [Some(self.main.path.clone()), real, binary].into_iter().flatten().chain(recorded)
    }

    pub fn supplement(&self) -> Option<Found> {
        let context = self.context;
        let (path, id) = self.main.elf.supplement_link()?;
        let path = as_path(&path);
        let relative = if path.is_absolute() { path.file_name().map_or(path, Path::new) } else { path };
        let beside = self.homes().filter_map(|home| Some(home.parent()?.join(relative)));
        let by_name = self.files.places(context, path).chain(beside).filter_map(|path| context.try_open(path));
        let archived = iter::once_with(|| self.files.archived_as(context, |name| name == "supplement")).flatten();
        let mut all =
            by_name.chain(archived).chain(context.by_build_id(id)).chain(context.fetched(id, &[Part::DebugInfo]));
        all.find(|found| found.elf.supplement_id() == Some(id))
    }

    /// The files that hold the other halves of all split units.
    pub fn all_split_files(&self) -> Vec<Found> {
        let wanted = self.debug_info().map(|info| info.split_names()).unwrap_or_default();
        if wanted.is_empty() {
            return Vec::new();
        }
        let mut files = self.find_packages();
        files.extend(wanted.iter().flat_map(|split| self.find_objects(&split.build_folder, &split.name)));
        files.sort_by_key(|found| found.elf.serial);
        files.dedup_by_key(|found| found.elf.serial);
        files
    }

    fn find_packages(&self) -> Vec<Found> {
        let mut files = self.open_all(self.homes().map(|home| home.with_added_extension("dwp")));
        files.extend(self.files.archived_as(self.context, |name| name.ends_with(".dwp")));
        files
    }

    fn find_objects(&self, build_folder: &Path, name: &Path) -> Vec<Found> {
        let names = [Some(name).filter(|name| name.is_relative()), name.file_name().map(Path::new)];
        let beside = self.homes().flat_map(|home| names.map(|name| Some(home.parent()?.join(name?)))).flatten();
        let mut files = self.open_all(self.files.places(self.context, &build_folder.join(name)).chain(beside));
        let plain = plain_name(name.file_name().unwrap_or_default().as_bytes());
        files.extend(self.files.archived_as(self.context, |name| name == plain));
        files
    }

    fn open_all(&self, paths: impl Iterator<Item = PathBuf>) -> Vec<Found> {
        let mut files: Vec<_> = paths.filter_map(|path| self.context.try_open(path)).collect();
        files.dedup_by_key(|found| found.elf.serial);
        files
    }
}

impl SplitFiles for DwarfSearch<'_> {
    fn packages(&self) -> Vec<Arc<Elf>> {
        self.find_packages().into_iter().map(|found| found.elf).collect()
    }

    fn objects(&self, build_folder: &Path, name: &Path) -> Vec<Arc<Elf>> {
        self.find_objects(build_folder, name).into_iter().map(|found| found.elf).collect()
    }
}
