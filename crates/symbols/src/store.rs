//! The registry of objects, and of the files and tables that they share.

use std::io::{self, BufReader};
use std::path::Path;
use std::sync::{Arc, OnceLock};

use dashmap::DashMap;
use foldhash::HashSet;
use foldhash::fast::RandomState;

use crate::bytes::{self, FileKey};
use crate::dwarf::DebugInfo;
use crate::elf::{self, Elf};
use crate::find::bundle::Bundle;
use crate::find::{self, Context};
use crate::kallsyms::Kallsyms;
use crate::memo::Memo;
use crate::{JitDump, Missing, Object, Options, Origin, Request, SymbolTable, host, perf_map};

/// Finds objects for any number of recordings. Each file is read once, however many ask for it.
pub struct Store {
    shared: Arc<Shared>,
    objects: DashMap<(Arc<Origin>, Request), Arc<Object>, RandomState>,
    warnings: Arc<boxcar::Vec<Missing>>,
}

impl Store {
    pub fn new(options: Options) -> Self {
        Self::sharing(Arc::new(Shared { options, ..Shared::default() }))
    }

    /// Does no I/O. Equal arguments give the same object.
    pub fn object(&self, origin: &Arc<Origin>, request: Request) -> Arc<Object> {
        let key = (origin.clone(), request);
        if let Some(known) = self.objects.get(&key) {
            return known.clone();
        }
        let context = self.context(origin.clone());
        let object = Arc::new(Object::new(context, key.1.clone()));
        self.objects.entry(key).or_insert(object).clone()
    }

    /// Reads the `jit-PID.dump` that a process mapped from `recorded_path`.
    pub fn jitdump(&self, origin: &Origin, recorded_path: &[u8]) -> Result<JitDump, Missing> {
        let context = self.context(Arc::new(origin.clone()));
        find::jit::dump(&context, recorded_path)
    }

    /// What went wrong so far with sources that serve many objects: bundles and debuginfod servers.
    pub fn warnings(&self) -> Vec<Missing> {
        let mut warnings: Vec<Missing> =
            self.shared.warnings.iter().chain(self.warnings.iter()).map(|(_, warning)| warning.clone()).collect();
        warnings.sort_by(|a, b| a.detail.cmp(&b.detail));
        warnings.dedup_by(|a, b| a.detail == b.detail);
        warnings
    }

    /// A store for another recording, whose objects and warnings are its own. Files and tables stay shared, but those
    /// that have not been used for longest are let go, so that any number of recordings fits in memory.
    pub fn for_next_recording(&self) -> Self {
        self.shared.trim();
        Self::sharing(self.shared.clone())
    }

    fn sharing(shared: Arc<Shared>) -> Self {
        Self { shared, objects: DashMap::default(), warnings: Arc::default() }
    }

    fn context(&self, origin: Arc<Origin>) -> Context {
        Context { shared: self.shared.clone(), origin, warnings: self.warnings.clone() }
    }
}

/// The size of the files of each kind that are kept although no recent recording has used them.
const IDLE_BYTES: u64 = 256 << 20;
/// What an ELF file counts for at least, as a process can map only so many.
const LEAST_ELF_BYTES: u64 = 128 << 10;
/// The same for bundles, which may be compressed, and for kallsyms, which has no size in /proc.
const LEAST_LIST_BYTES: u64 = 32 << 20;

type FileMemo<V> = Memo<FileKey, Result<V, Arc<io::Error>>>;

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
    pub bundles: Memo<FileKey, (Option<Arc<Bundle>>, Option<Missing>)>,
    #[cfg(feature = "debuginfod")]
    pub debuginfod: find::debuginfod::Client,
    pub warnings: boxcar::Vec<Missing>,
    elves: FileMemo<Arc<Elf>>,
    kallsyms: FileMemo<Arc<Kallsyms>>,
    perf_maps: FileMemo<SymbolTable>,
    own_vdso: OnceLock<Option<Arc<Elf>>>,
}

impl Shared {
    fn trim(&self) {
        self.elves.trim_to(IDLE_BYTES, |file| file.size().max(LEAST_ELF_BYTES));
        self.kallsyms.trim_to(IDLE_BYTES, |file| file.size().max(LEAST_LIST_BYTES));
        self.bundles.trim_to(IDLE_BYTES, |file| file.size().max(LEAST_LIST_BYTES));
        self.perf_maps.trim(|_, _| false);
        #[cfg(feature = "debuginfod")]
        self.debuginfod.downloads.trim(|_, found| found.is_none());
        // What was made from a file goes with it.
        let kept: HashSet<u64> = self.elves.values().into_iter().flatten().map(|elf| elf.serial).collect();
        self.tables.trim(|(binary, source), _| binary.iter().chain([source]).all(|serial| kept.contains(serial)));
        self.kernel_tables.trim(|serial, _| kept.contains(serial));
        self.debug_infos.trim(|serial, _| kept.contains(serial));
    }

    pub fn elf(&self, path: &Path) -> io::Result<Arc<Elf>> {
        read_once(&self.elves, path, |key| {
            // The files of /proc have no size, and reading some of them has effects.
            if key.size() < elf::SMALLEST {
                return Err(io::Error::other("not an ELF file"));
            }
            Elf::parse(bytes::map(path)?).map(Arc::new)
        })
    }

    pub fn kallsyms(&self, path: &Path) -> io::Result<Arc<Kallsyms>> {
        read_once(&self.kallsyms, path, |_| Kallsyms::parse(buffered(path)?).map(Arc::new))
    }

    pub fn perf_map(&self, path: &Path) -> io::Result<SymbolTable> {
        read_once(&self.perf_maps, path, |key| match key.size() {
            0 => Ok(SymbolTable::default()),
            _ => perf_map::parse(buffered(path)?),
        })
    }

    pub fn own_vdso(&self) -> Option<Arc<Elf>> {
        self.own_vdso.get_or_init(|| Elf::parse(host::own_vdso()?.into()).ok().map(Arc::new)).clone()
    }
}

pub(crate) fn buffered(path: &Path) -> io::Result<impl io::BufRead + use<>> {
    Ok(BufReader::with_capacity(1 << 16, bytes::open(path)?))
}

fn read_once<V: Clone>(memo: &FileMemo<V>, path: &Path, read: impl FnOnce(FileKey) -> io::Result<V>) -> io::Result<V> {
    let key = FileKey::of(path)?;
    memo.get(key, || read(key).map_err(Arc::new)).map_err(|error| io::Error::new(error.kind(), error))
}
