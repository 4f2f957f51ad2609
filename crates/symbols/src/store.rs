//! The registry of objects.

use std::path::PathBuf;
use std::sync::Arc;

use dashmap::DashMap;
use fastreport_units::Pid;
use foldhash::fast::RandomState;

use crate::build_id::BuildId;
use crate::bytes::as_path;
use crate::find::jit::UsedDump;
use crate::find::{self, Context, Files, Findings, Shared};
use crate::jitdump::JitDump;
use crate::missing::Missing;
use crate::object::Object;
use crate::request::{FileRequest, Options, Origin, Request};

/// Finds objects for any number of recordings. Each file is read once, however many ask for it.
pub struct Store {
    shared: Arc<Shared>,
    objects: DashMap<(Arc<Origin>, Request), Arc<Object>, RandomState>,
    findings: Arc<Findings>,
}

impl Store {
    pub fn new(options: Options) -> Self {
        Self::sharing(Arc::new(Shared::new(options)))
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

    /// Reads the symbols of a program or library, and perhaps its DWARF, so that an object which turns out to have the
    /// same files finds them read. Nothing is unpacked, downloaded or warned of.
    pub fn read_ahead(&self, origin: Arc<Origin>, path: &[u8], build_id: Option<BuildId>, with_dwarf: bool) {
        let context = Context { shared: self.shared.clone(), origin, findings: Arc::default() };
        let Some(files) = Files::at_hand(&context, as_path(path), build_id) else { return };
        _ = files.symbols(&context);
        // Only the real search may fetch a supplement, and what was read without it would be kept.
        let is_whole = || files.with_dwarf(&context).is_some_and(|found| found.elf.supplement_link().is_none());
        if with_dwarf && is_whole() {
            files.dwarf_search(&context).inspect(|search| _ = search.debug_info());
        }
    }

    /// Reads the `jit-PID.dump` that process `pid` mapped.
    pub fn jitdump(&self, origin: &Origin, pid: Pid, file: &FileRequest) -> Result<JitDump, Missing> {
        find::jit::dump(&self.context(Arc::new(origin.clone())), pid, file)
    }

    pub(crate) fn objects(&self) -> Vec<Arc<Object>> {
        self.objects.iter().map(|object| object.clone()).collect()
    }

    /// The jitdumps that were read.
    pub(crate) fn dumps(&self) -> impl Iterator<Item = &UsedDump> {
        self.findings.dumps.iter().map(|(_, dump)| dump)
    }

    /// What went wrong so far with sources that serve many objects: bundles and debuginfod servers.
    pub fn warnings(&self) -> Vec<Missing> {
        let mut warnings: Vec<Missing> = self
            .shared
            .warnings
            .iter()
            .chain(self.findings.warnings.iter())
            .map(|(_, warning)| warning.clone())
            .collect();
        warnings.sort_by(|a, b| a.detail.cmp(&b.detail));
        warnings.dedup_by(|a, b| a.detail == b.detail);
        warnings
    }

    /// The files that were overwritten while they were in use. They have given no names since that was noticed.
    pub fn changed_files(&self) -> Vec<PathBuf> {
        let changed = self.findings.mapped_files.iter().filter(|file| !file.verify());
        let mut paths: Vec<PathBuf> = changed.map(|file| file.path().to_owned()).collect();
        paths.sort();
        paths.dedup();
        paths
    }

    /// A store for another recording, whose objects and warnings are its own. Files and tables stay shared, but those
    /// that have not been used for longest are let go, so that any number of recordings fits in memory.
    pub fn for_next_recording(&self) -> Self {
        self.shared.trim();
        Self::sharing(self.shared.clone())
    }

    fn sharing(shared: Arc<Shared>) -> Self {
        Self { shared, objects: DashMap::default(), findings: Arc::default() }
    }

    fn context(&self, origin: Arc<Origin>) -> Context {
        Context { shared: self.shared.clone(), origin, findings: self.findings.clone() }
    }
}
