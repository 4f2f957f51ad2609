//! Finding the further files that DWARF refers to: a `dwz` supplement, `.dwo` files, a `.dwp` package.

use std::iter;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Context, Files, Found, Part};
use crate::bytes::as_path;
use crate::dwarf::{DebugInfo, SplitFiles};
use crate::elf::Elf;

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
        let load = || DebugInfo::new(self.main.elf.clone(), self.supplement()).map(Arc::new);
        self.context.shared.debug_infos.get(self.main.elf.serial, load)
    }

    /// Where the binary and its debug file are, or were.
    fn homes(&self) -> impl Iterator<Item = PathBuf> {
        let binary = self.files.binary.as_ref().map(|binary| binary.path.clone());
        let real = self.main.path.canonicalize().ok();
        [Some(self.main.path.clone()), real, binary, Some(self.context.rooted(&self.files.recorded))]
            .into_iter()
            .flatten()
    }

    fn supplement(&self) -> Option<Arc<Elf>> {
        let context = self.context;
        let (path, id) = self.main.elf.supplement_link()?;
        let path = as_path(&path);
        let relative = if path.is_absolute() { path.file_name().map_or(path, Path::new) } else { path };
        let beside = self.homes().filter_map(|home| Some(home.parent()?.join(relative)));
        let by_name = iter::once(context.rooted(path)).chain(beside).filter_map(|path| context.try_open(path));
        let mut all = by_name.chain(context.by_build_id(id)).chain(context.fetched(id, &[Part::DebugInfo]));
        all.find(|found| found.elf.supplement_id() == Some(id)).map(|found| found.elf)
    }

    fn open_all(&self, paths: impl Iterator<Item = PathBuf>) -> Vec<Arc<Elf>> {
        let mut files: Vec<_> = paths.filter_map(|path| self.context.shared.elf(&path).ok()).collect();
        files.dedup_by_key(|file| file.serial);
        files
    }
}

impl SplitFiles for DwarfSearch<'_> {
    fn packages(&self) -> Vec<Arc<Elf>> {
        self.open_all(self.homes().map(|home| home.with_added_extension("dwp")))
    }

    fn objects(&self, build_folder: &Path, name: &Path) -> Vec<Arc<Elf>> {
        let names = [Some(name).filter(|name| name.is_relative()), name.file_name().map(Path::new)];
        let beside = self.homes().flat_map(|home| names.map(|name| Some(home.parent()?.join(name?)))).flatten();
        self.open_all(iter::once(self.context.rooted(build_folder.join(name))).chain(beside))
    }
}
