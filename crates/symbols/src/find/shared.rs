//! The files and tables that all recordings of a run share. Each is read once.

use std::io;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use foldhash::HashSet;

use super::archived::IndexTexts;
use super::bundle::Bundle;
use super::shortage::{alone_if_need_be, is_shortage};
use crate::bytes::{self, FileVersion};
use crate::dwarf::DebugInfo;
use crate::elf::{self, Elf};
use crate::host;
use crate::kallsyms::Kallsyms;
use crate::memo::Memo;
use crate::missing::Missing;
use crate::perf_map::{self, PerfMap};
use crate::request::Options;
use crate::table::SymbolTable;

/// The size of the files of each kind that are kept although no recent recording has used them.
const IDLE_BYTES: u64 = 256 << 20;
/// What an ELF file counts for at least, as a process can map only so many.
const LEAST_ELF_BYTES: u64 = 128 << 10;
/// The same for bundles, which may be compressed, and for kallsyms, which has no size in /proc.
const LEAST_LIST_BYTES: u64 = 32 << 20;

type FileMemo<V> = Memo<FileVersion, Result<V, Arc<io::Error>>>;

#[derive(Default)]
pub(crate) struct Shared {
    pub options: Options,
    /// By the serial numbers of the binary and of the file with the symbols.
    pub tables: Memo<(Option<u64>, u64), SymbolTable>,
    /// The same for kernels and modules, whose positions are not file offsets.
    pub kernel_tables: Memo<u64, SymbolTable>,
    /// By the serial number of the file with the DWARF.
    pub debug_infos: Memo<u64, Option<Arc<DebugInfo>>>,
    /// With why each could not be read to its end.
    pub bundles: Memo<FileVersion, (Option<Arc<Bundle>>, Option<Missing>)>,
    pub indexes: Memo<FileVersion, Arc<IndexTexts>>,
    #[cfg(feature = "debuginfod")]
    pub debuginfod: super::debuginfod::Client,
    pub warnings: boxcar::Vec<Missing>,
    elves: FileMemo<Arc<Elf>>,
    kallsyms: FileMemo<Arc<Kallsyms>>,
    perf_maps: FileMemo<PerfMap>,
    own_vdso: OnceLock<Option<Arc<Elf>>>,
}

impl Shared {
    pub fn new(options: Options) -> Self {
        Self { options, ..Self::default() }
    }

    pub fn trim(&self) {
        self.elves.trim_to(IDLE_BYTES, |file| file.size().max(LEAST_ELF_BYTES));
        self.kallsyms.trim_to(IDLE_BYTES, |file| file.size().max(LEAST_LIST_BYTES));
        self.bundles.trim_to(IDLE_BYTES, |file| file.size().max(LEAST_LIST_BYTES));
        self.indexes.trim(|_, _| false);
        self.perf_maps.trim(|_, _| false);
        #[cfg(feature = "debuginfod")]
        self.debuginfod.downloads.trim(|_, found| found.is_none());
        // What was made from a file goes with it.
        let kept: HashSet<u64> = self.elves.values().into_iter().flatten().map(|elf| elf.serial).collect();
        self.tables.trim(|(binary, source), _| binary.iter().chain([source]).all(|serial| kept.contains(serial)));
        self.kernel_tables.trim(|serial, _| kept.contains(serial));
        self.debug_infos.trim(|serial, _| kept.contains(serial));
    }

    /// The file at `path`, or the library that it names in a zip archive.
    pub fn elf(&self, path: &Path) -> io::Result<Arc<Elf>> {
        self.whole_file(path).or_else(|error| {
            let Some(archive) = elf::zip::archive_of(path) else { return Err(error) };
            let whole = self.whole_file(archive)?;
            let library = whole.zipped.iter().find(|library| library.path_in(archive) == path);
            library.map(|library| library.elf.clone()).ok_or(error)
        })
    }

    fn whole_file(&self, path: &Path) -> io::Result<Arc<Elf>> {
        read_once(&self.elves, path, |key| {
            // The files of /proc have no size, and reading some of them has effects.
            if key.size() < elf::SMALLEST {
                return Err(io::Error::other("not an ELF file"));
            }
            let bytes = bytes::map_seen(path)?;
            let elf = Elf::parse(bytes.clone());
            if bytes.is_intact() { elf.map(Arc::new) } else { Err(bytes::changed()) }
        })
    }

    pub fn kallsyms(&self, path: &Path) -> io::Result<Arc<Kallsyms>> {
        read_once(&self.kallsyms, path, |_| bytes::read_through(path, |text| Kallsyms::parse(text)).map(Arc::new))
    }

    pub fn perf_map(&self, path: &Path) -> io::Result<PerfMap> {
        read_once(&self.perf_maps, path, |key| match key.size() {
            0 => Ok(PerfMap::default()),
            _ => bytes::read_through(path, |text| perf_map::parse(text)),
        })
    }

    pub fn own_vdso(&self) -> Option<Arc<Elf>> {
        self.own_vdso.get_or_init(|| Elf::parse(host::own_vdso()?.into()).ok().map(Arc::new)).clone()
    }
}

/// A lack of descriptors or memory says nothing of the file, so the next asker tries again.
fn read_once<V: Clone>(memo: &FileMemo<V>, path: &Path, read: impl Fn(FileVersion) -> io::Result<V>) -> io::Result<V> {
    let key = FileVersion::at(path)?;
    let outcome = memo.get(key, || alone_if_need_be(|| read(key)).map_err(Arc::new));
    outcome.map_err(|error| {
        if is_shortage(&error) {
            memo.forget_if(key, |known| known.as_ref().is_err_and(|error| is_shortage(error)));
        }
        io::Error::new(error.kind(), error)
    })
}

#[test]
fn a_file_is_tried_again_after_a_lack_of_descriptors_but_not_after_a_fault_of_its_own() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for (code, later) in [(libc::EMFILE, Some(7)), (libc::EIO, None)] {
        let memo = FileMemo::default();
        assert!(read_once(&memo, file.path(), |_| Err(io::Error::from_raw_os_error(code))).is_err());
        assert_eq!(read_once(&memo, file.path(), |_| Ok(7)).ok(), later);
        assert_eq!(read_once(&memo, file.path(), |_| Ok(8)).ok(), later);
    }
}
