//! The ELF files of one build: its binary and its debug files, and the best of them for each job.

use std::iter;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use fastreport_units::ElfAddr;

use super::{Context, Found, Named, Part, build_id_link};
use crate::build_id::BuildId;
use crate::bytes::as_path;
use crate::elf::{Elf, Layout, Recipe, Table};
use crate::missing::{Missing, Reason};
use crate::process::Process;
use crate::table::Shift;

pub(super) const ADD_SYMBOLS: &str =
    "install its debug symbols, or supply them with --buildid-dir, --symfs or --debuginfod";

pub(crate) struct Files {
    pub build_id: Option<BuildId>,
    /// The file with the code. Names can do without it, if a debug file is at hand.
    pub binary: Option<Found>,
    pub layout: Layout,
    /// From a position in the layout to the object's address.
    pub shift: Shift,
    /// The binary, or else the debug file that was found in its place.
    first: Found,
    /// The path on the recorded machine.
    pub(super) recorded: PathBuf,
    /// The running process whose files these are, if it is in a container.
    pub(super) container: Option<Arc<Process>>,
    /// The members of a bundle that were stored for it, and have no build id.
    pub(super) archived: Vec<String>,
    debug_files: OnceLock<Vec<Found>>,
    fetched: OnceLock<Option<Found>>,
}

impl Files {
    pub(super) fn new(first: Found, recorded: &Path, layout: Layout, shift: Shift) -> Self {
        Self {
            build_id: first.elf.build_id,
            binary: first.elf.has_code().then(|| first.clone()),
            layout,
            shift,
            first,
            recorded: recorded.to_owned(),
            container: None,
            archived: Vec::new(),
            debug_files: OnceLock::new(),
            fetched: OnceLock::new(),
        }
    }

    /// Those that this machine seems to have for a path. They are not checked, and turn to no bundle or server.
    pub fn at_hand(context: &Context, path: &Path, build_id: Option<BuildId>) -> Option<Self> {
        let at_path = context.try_open(context.rooted(path));
        let found = match build_id {
            Some(id) => Self::nearby(context, id, at_path),
            None => at_path,
        };
        // Without the code, the layout of a table depends on which debug file is found first.
        let found = found.filter(|found| found.elf.has_code())?;
        let layout = Layout::of_file(&found.elf);
        Some(Self { fetched: OnceLock::from(None), ..Self::new(found, path, layout, Shift::NONE) })
    }

    pub fn recorded_path(&self) -> &Path {
        &self.recorded
    }

    /// The binary, the file with the DWARF and the file with the symbols, each once.
    pub fn used(&self, context: &Context) -> Vec<Found> {
        let mut used: Vec<Found> = Vec::new();
        for found in [Some(&self.first), self.with_dwarf(context), self.with_symbols(context)].into_iter().flatten() {
            if used.iter().all(|known| known.elf.serial != found.elf.serial) {
                used.push(found.clone());
            }
        }
        used
    }

    /// Where a path of the recorded process may be on this machine.
    pub(super) fn places(&self, context: &Context, path: &Path) -> impl Iterator<Item = PathBuf> + use<> {
        let in_container = self.container.as_ref().and_then(|process| process.resolve(path));
        in_container.into_iter().chain([context.rooted(path)])
    }

    /// The archived files that have this name.
    pub(super) fn archived_as(&self, context: &Context, has_name: impl Fn(&str) -> bool) -> Vec<Found> {
        let members = self.archived.iter().filter(|member| member.rsplit('/').next().is_some_and(&has_name));
        members.filter_map(|member| context.stored_elf(member)).collect()
    }

    /// The first file of build `id` on this machine that has the code, or else the first that has not.
    pub(super) fn nearby(context: &Context, id: BuildId, at_hand: impl IntoIterator<Item = Found>) -> Option<Found> {
        let matching = at_hand.into_iter().filter(|found| found.elf.build_id == Some(id));
        prefer_code(matching.chain(iter::once_with(|| context.by_build_id(id)).flatten()))
    }

    /// Like [`Self::nearby`], but also unpacks bundles and asks servers.
    pub(super) fn best_of_build(
        context: &Context,
        id: BuildId,
        at_hand: impl IntoIterator<Item = Found>,
    ) -> Option<Found> {
        let nearby = Self::nearby(context, id, at_hand);
        let fetched = iter::once_with(|| context.fetched(id, &[Part::Executable])).flatten();
        prefer_code(nearby.into_iter().chain(fetched)).or_else(|| context.download(id, Part::DebugInfo))
    }

    /// A debug file from a bundle or a server, for when this machine has none.
    fn fetched(&self, context: &Context) -> Option<&Found> {
        let fetch = || {
            let mut with_symbols = None;
            for found in context.fetched(self.build_id?, &[Part::DebugInfo]) {
                if found.elf.has_dwarf() {
                    return Some(found);
                }
                with_symbols = with_symbols.or((found.elf.symbol_count() > 0).then_some(found));
            }
            with_symbols
        };
        self.fetched.get_or_init(fetch).as_ref()
    }

    /// The other files of this build on this machine.
    fn debug_files(&self, context: &Context) -> &[Found] {
        self.debug_files.get_or_init(|| {
            let first = &self.first.elf;
            if first.has_dwarf() && first.symbol_count() > 0 {
                return Vec::new();
            }
            let link = first.debug_link();
            let mut by_name = self.debug_paths(context, link.as_ref().map(|(name, _)| as_path(name)));
            // Like sections are too little to show that a file of this machine belongs to a binary from elsewhere.
            if self.build_id.is_none() && link.is_none() && (self.container.is_some() || !self.archived.is_empty()) {
                by_name.retain(|path| self.container.is_some() && path.starts_with("/proc"));
            }
            let mut files: Vec<Found> = by_name
                .into_iter()
                .filter(|path| path.as_os_str() != self.first.path.as_os_str())
                .filter_map(|path| context.try_open(path))
                .chain(self.archived_as(context, |name| name == "elf"))
                .filter(|other| other.elf.serial != first.serial)
                .filter(|other| is_same_build(first, &other.elf, link.as_ref().map(|&(_, crc)| crc)))
                .collect();
            files.extend(self.build_id.into_iter().flat_map(|id| context.by_build_id(id)));
            files.retain(|other| other.elf.serial != first.serial);
            files
        })
    }

    fn debug_paths(&self, context: &Context, link: Option<&Path>) -> Vec<PathBuf> {
        let (Some(folder), Some(name)) = (self.recorded.parent(), self.recorded.file_name()) else {
            return Vec::new();
        };
        let under_debug = |folder: &Path| Path::new("/usr/lib/debug").join(folder.strip_prefix("/").unwrap_or(folder));
        let mut folders = vec![folder.to_owned(), folder.join(".debug"), under_debug(folder)];
        // Packages from before /lib moved into /usr keep their debug files under the old path.
        folders.extend(folder.strip_prefix("/usr").ok().map(under_debug));
        let own_folder =
            self.first.path.parent().filter(|&own| folders.iter().all(|other| context.rooted(other) != own));

        let link = link.and_then(Path::file_name);
        let with_suffix = Path::new(name).with_added_extension("debug");
        let names = [link, Some(with_suffix.as_os_str()).filter(|&name| Some(name) != link), Some(name)];
        let mut paths = Vec::new();
        for name in names.into_iter().flatten() {
            paths.extend(folders.iter().flat_map(|folder| self.places(context, &folder.join(name))));
            paths.extend(own_folder.map(|folder| folder.join(name)));
        }
        if let Some((process, id)) = self.container.as_ref().zip(self.build_id) {
            let by_id = format!("/usr/lib/debug/{}.debug", build_id_link(&id.to_string()));
            paths.extend(process.resolve(Path::new(&by_id)));
        }
        if context.options().symfs.is_none() {
            paths.extend(link.map(PathBuf::from));
        }
        paths
    }

    /// The file with the most symbols, if any has a full table.
    fn with_symbols(&self, context: &Context) -> Option<&Found> {
        let all = self.debug_files(context).iter().chain([&self.first]);
        let has_symbols = |found: &&Found| found.elf.symbol_count() > 0;
        let best = all.rev().max_by_key(|found| found.elf.symbol_count());
        best.filter(has_symbols).or_else(|| self.fetched(context).filter(has_symbols))
    }

    pub fn with_dwarf(&self, context: &Context) -> Option<&Found> {
        if self.first.elf.has_dwarf() {
            return Some(&self.first);
        }
        let has_dwarf = |found: &&Found| found.elf.has_dwarf();
        self.debug_files(context).iter().find(has_dwarf).or_else(|| self.fetched(context).filter(has_dwarf))
    }

    pub fn separate_dwarf(&self, context: &Context) -> Option<&Found> {
        let binary = self.binary.as_ref().map(|binary| binary.elf.serial);
        self.with_dwarf(context).filter(|found| Some(found.elf.serial) != binary)
    }

    /// The address of the symbol `name` in a kernel, before any shift.
    pub(super) fn address_of(&self, context: &Context, name: &[u8]) -> Option<ElfAddr> {
        let symbols = self.with_symbols(context)?.elf.symbol_table(Table::Full)?;
        let address = symbols.iter().find(|symbol| symbols.name(symbol) == name).map(|symbol| symbol.value);
        symbols.strings.release();
        address
    }

    pub fn symbols(&self, context: &Context) -> Result<Named, Missing> {
        let full = self.with_symbols(context);
        let source = full.unwrap_or(&self.first);
        let is_program = matches!(self.layout, Layout::Segments(_));
        let binary = if is_program { self.binary.as_ref().map(|binary| &*binary.elf) } else { None };
        let build = || {
            let mini = if full.is_some() { None } else { source.elf.mini_debug_info() };
            // A module's sections are numbered by the file that holds the symbols.
            let module = matches!(self.layout, Layout::Sections(_)).then(|| Layout::of_module(&source.elf));
            let recipe = Recipe {
                tables: &[(mini.as_ref().unwrap_or(&source.elf), Table::Full), (&source.elf, Table::Dynamic)],
                binary,
                layout: module.as_ref().unwrap_or(&self.layout),
                group_stripped: context.options().group_stripped,
                demangled_aliases: context.options().demangled_aliases,
            };
            recipe.build()
        };
        let table = if is_program {
            context.shared.tables.get((binary.map(|binary| binary.serial), source.elf.serial), build)
        } else {
            context.shared.kernel_tables.get(source.elf.serial, build)
        };

        for used in self.binary.iter().chain([source]) {
            if !used.elf.bytes.is_intact() {
                return Err(Missing::changed(&used.path));
            }
        }
        let stripped = |cause| Missing::new(Reason::Stripped, &source.path, cause, ADD_SYMBOLS);
        if table.is_empty() {
            return Err(stripped("has no symbols"));
        }
        let is_complete = full.is_some() || source.elf.section(".gnu_debugdata").is_some();
        let cause = || match binary.and_then(Elf::go_table) {
            Some(_) => "is stripped, so only Go's functions and exported ones have names",
            None => "is stripped, so only exported functions have names",
        };
        Ok(Named {
            incomplete: (!is_complete).then(|| stripped(cause())),
            ..Named::new(table.shifted(self.shift), &source.path)
        })
    }
}

fn prefer_code(files: impl Iterator<Item = Found>) -> Option<Found> {
    let mut debug_file = None;
    for found in files {
        if found.elf.has_code() {
            return Some(found);
        }
        debug_file.get_or_insert(found);
    }
    debug_file
}

/// By build id; without one, by the checksum in the debug link; without that, by where the code lies.
fn is_same_build(binary: &Elf, other: &Elf, crc: Option<u32>) -> bool {
    if binary.build_id.is_some() && other.build_id.is_some() {
        return binary.build_id == other.build_id;
    }
    if let Some(crc) = crc {
        let mut sum = flate2::Crc::new();
        for piece in other.bytes.chunks(4 << 20) {
            sum.update(piece);
            other.bytes.release();
        }
        return sum.sum() == crc;
    }
    let code = |file: &Elf| -> Vec<_> {
        let sections = file.sections.iter().filter(|section| section.is_allocated());
        sections.map(|section| (section.address, section.size)).collect()
    };
    binary.build_id == other.build_id && !binary.sections.is_empty() && code(binary) == code(other)
}
