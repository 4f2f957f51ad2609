//! Finding the files of an object, and refusing those that are not the ones that ran.

mod age;
mod archived;
pub(crate) mod bundle;
#[cfg(feature = "debuginfod")]
pub(crate) mod debuginfod;
mod dwarf_files;
mod files;
mod inode;
pub(crate) mod jit;
pub(crate) mod kernel;
pub(crate) mod module;
pub(crate) mod program;
mod running;
mod shared;
mod shortage;
pub(crate) mod zipped;

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use dashmap::DashMap;
use fastreport_units::Pid;
use foldhash::fast::RandomState;

use self::archived::Archived;
pub(crate) use self::files::Files;
pub(crate) use self::shared::Shared;
use crate::build_id::BuildId;
use crate::bytes::{MappedFile, Slice};
use crate::elf::Elf;
use crate::memo::Memo;
use crate::missing::{Missing, Reason};
use crate::process::Process;
use crate::request::{Fingerprint, Options, Origin};
use crate::table::SymbolTable;

/// An ELF file and the path that led to it.
#[derive(Clone)]
pub(crate) struct Found {
    pub path: PathBuf,
    pub elf: Arc<Elf>,
}

/// An object's symbols and where they came from.
pub(crate) struct Named {
    pub table: SymbolTable,
    pub source: PathBuf,
    pub incomplete: Option<Missing>,
    /// What to say once the source has been overwritten.
    pub changed: Missing,
    /// See [`crate::perf_map::PerfMap`].
    pub is_snapshot: bool,
    /// The source is a perf map or a kernel's symbol list.
    pub is_list: bool,
    /// Such a list's contents, if it has no file of its own.
    pub bundled: Option<Slice>,
}

impl Named {
    fn new(table: SymbolTable, source: &Path) -> Self {
        Self {
            table,
            source: source.to_owned(),
            incomplete: None,
            changed: Missing::changed(source),
            is_snapshot: false,
            is_list: false,
            bundled: None,
        }
    }

    fn from_list(table: SymbolTable, source: &Path, bundled: Option<Slice>) -> Self {
        Self { is_list: true, bundled, ..Self::new(table, source) }
    }
}

/// Which of a build's files is wanted from a server.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Part {
    Executable,
    DebugInfo,
}

/// A search on behalf of one recording.
#[derive(Clone)]
pub(crate) struct Context {
    pub shared: Arc<Shared>,
    pub origin: Arc<Origin>,
    pub findings: Arc<Findings>,
}

/// What the searches of one store have come across.
#[derive(Default)]
pub(crate) struct Findings {
    /// About sources that serve many objects.
    pub warnings: boxcar::Vec<Missing>,
    /// By address, so that each is kept once.
    pub mapped_files: DashMap<usize, Arc<MappedFile>, RandomState>,
    pub dumps: boxcar::Vec<jit::UsedDump>,
    processes: Memo<Pid, Option<Arc<Process>>>,
    archives: Memo<Fingerprint, Option<Arc<Archived>>>,
}

impl Findings {
    fn watch(&self, bytes: &Slice) {
        if let Some(file) = bytes.mapped_file() {
            self.mapped_files.insert(Arc::as_ptr(file).addr(), file.clone());
        }
    }
}

impl Context {
    pub fn options(&self) -> &Options {
        &self.shared.options
    }

    /// Where a path of the recorded machine is on this one. `..` cannot lead out of `--symfs`.
    pub fn rooted(&self, path: impl AsRef<Path>) -> PathBuf {
        let Some(root) = &self.options().symfs else { return path.as_ref().to_owned() };
        let mut inside = PathBuf::new();
        for component in path.as_ref().components() {
            match component {
                Component::Normal(name) => inside.push(name),
                Component::ParentDir => drop(inside.pop()),
                _ => {}
            }
        }
        root.join(inside)
    }

    pub fn open(&self, path: &Path, remedy: &str) -> Result<Found, Missing> {
        let elf = self.shared.elf(path).map_err(|error| Missing::from_io(path, &error, remedy))?;
        self.findings.watch(&elf.bytes);
        Ok(Found { path: path.to_owned(), elf })
    }

    /// Opens a file that nothing identifies.
    fn open_on_trust(&self, path: &Path, remedy: &str) -> Result<Found, Missing> {
        let found = self.open(path, remedy)?;
        self.check_age(path)?;
        Ok(found)
    }

    pub fn try_open(&self, path: PathBuf) -> Option<Found> {
        let elf = self.shared.elf(&path).ok()?;
        self.findings.watch(&elf.bytes);
        Some(Found { path, elf })
    }

    /// Opens `path` if it has the build id `wanted`.
    fn open_build(&self, path: &Path, wanted: BuildId, remedy: &str) -> Result<Found, Missing> {
        let found = self.open(path, remedy)?;
        let cause = match found.elf.build_id {
            Some(id) if id == wanted => return Ok(found),
            Some(id) => format!("has build id {id}, but {wanted} was recorded"),
            None => format!("has no build id, but {wanted} was recorded"),
        };
        Err(Missing::new(Reason::Mismatch, path, cause, remedy))
    }

    /// The build-id caches that were given, or else the one that `perf record` fills.
    fn caches(&self) -> Vec<PathBuf> {
        match &self.options().buildid_dirs[..] {
            [] => Vec::from_iter(std::env::home_dir().map(|home| home.join(".debug"))),
            given => given.to_vec(),
        }
    }

    /// The files on this machine that are stored under a build id and really have it.
    pub fn by_build_id(&self, id: BuildId) -> impl Iterator<Item = Found> {
        let mut paths = Vec::new();
        for name in id.spellings() {
            let link = build_id_link(&name);
            let debug_link = format!("{link}.debug");
            for cache in self.caches() {
                let entry = cache.join(&link);
                if entry.is_dir() {
                    paths.extend(["elf", "vdso", "debug"].map(|member| entry.join(member)));
                } else {
                    paths.push(entry);
                }
                paths.push(cache.join(&debug_link));
            }
            let mut trees = vec![self.rooted("/usr/lib/debug"), self.rooted("/usr/lib")];
            trees.extend(self.options().symfs.clone());
            paths.extend(trees.iter().flat_map(|tree| [tree.join(&debug_link), tree.join(&link)]));
        }
        paths.into_iter().filter_map(|path| self.try_open(path)).filter(move |found| found.elf.build_id == Some(id))
    }

    /// The files of a build that are slow to get: from bundles, then `parts` from servers. Nothing is
    /// unpacked or downloaded until the iterator gets that far.
    fn fetched<'a>(&'a self, id: BuildId, parts: &'a [Part]) -> impl Iterator<Item = Found> + 'a {
        let bundled = self.bundles(id).flat_map(move |bundle| bundle.files(id));
        bundled.chain(parts.iter().filter_map(move |&part| self.download(id, part)))
    }

    #[cfg(not(feature = "debuginfod"))]
    fn download(&self, _: BuildId, _: Part) -> Option<Found> {
        let urls = Path::new(self.options().debuginfod.as_ref()?);
        let remedy = "build fastreport with its `debuginfod` feature";
        self.shared.warnings.push(Missing::new(Reason::Unreadable, urls, "this build cannot download", remedy));
        None
    }
}

/// `.build-id/xx/rest`
pub(crate) fn build_id_link(spelling: &str) -> String {
    let (head, tail) = spelling.split_at(2);
    format!(".build-id/{head}/{tail}")
}

/// Tries each place in turn. If all fail, reports the first that had a file, or else the first.
fn first_of<P, T>(
    first: P,
    others: impl IntoIterator<Item = P>,
    mut attempt: impl FnMut(P) -> Result<T, Missing>,
) -> Result<T, Missing> {
    let mut outcome = attempt(first);
    for place in others {
        let Err(earlier) = outcome else { break };
        outcome = attempt(place).map_err(|later| earlier.or(later));
    }
    outcome
}
