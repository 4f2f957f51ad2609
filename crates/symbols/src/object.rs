//! One object of one recording. Each answer is worked out when it is first asked for.

use std::fmt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use crate::dwarf::DebugInfo;
use crate::find::{Context, Files, Found, Named, jit, kernel, module, program};
use crate::{BuildId, Bytes, Missing, Request, SymbolTable};

/// A function that was running at an address, and the line that it had reached.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SourceFrame {
    /// The linkage name if there is one, else the plain name. Not demangled.
    pub function: Option<Vec<u8>>,
    pub file: Option<Vec<u8>>,
    /// 0 if unknown.
    pub line: u32,
}

/// A program, library, kernel, module, vdso or perf map. Its [`Request`] says what addresses mean.
pub struct Object {
    context: Context,
    request: Request,
    files: OnceLock<Result<Files, Missing>>,
    named: OnceLock<Result<Named, Missing>>,
    kcore: OnceLock<Option<Found>>,
    has_debug_info: OnceLock<bool>,
    debug_info: OnceLock<Option<Arc<DebugInfo>>>,
}

impl Object {
    pub(crate) fn new(context: Context, request: Request) -> Self {
        Self {
            context,
            request,
            files: OnceLock::new(),
            named: OnceLock::new(),
            kcore: OnceLock::new(),
            has_debug_info: OnceLock::new(),
            debug_info: OnceLock::new(),
        }
    }

    pub fn request(&self) -> &Request {
        &self.request
    }

    pub fn symbols(&self) -> Result<&SymbolTable, &Missing> {
        self.named().map(|named| &named.table)
    }

    /// Where the symbols came from.
    pub fn source(&self) -> Option<&Path> {
        self.named().ok().map(|named| named.source.as_path())
    }

    /// Why some addresses have no symbol although others do: only exported names are left.
    pub fn incomplete(&self) -> Option<&Missing> {
        self.named().ok()?.incomplete.as_ref()
    }

    /// The build id of the file in use, which is known even if the recording has none.
    pub fn build_id(&self) -> Option<BuildId> {
        self.files().ok()?.build_id
    }

    /// The ELF file with the code and `.eh_frame`, once its identity is checked.
    pub fn binary(&self) -> Option<Bytes> {
        Some(Arc::new(self.files().ok()?.binary.as_ref()?.elf.bytes.clone()))
    }

    /// The separate ELF file with the debug information, if there is one.
    pub fn debug_file(&self) -> Option<Bytes> {
        Some(Arc::new(self.files().ok()?.separate_dwarf(&self.context)?.elf.bytes.clone()))
    }

    /// The code from `address` on. A kernel's comes from a saved kcore, or else from vmlinux.
    pub fn code(&self, address: u64) -> Option<&[u8]> {
        if let Request::Kernel { .. } | Request::Module { .. } = self.request
            && let Some(kcore) = self.kcore.get_or_init(|| kernel::kcore(&self.context, &self.request))
            && let Some(code) = kcore.elf.bytes_at(address)
        {
            return Some(code);
        }
        let files = self.files().ok()?;
        let binary = &files.binary.as_ref()?.elf;
        match self.request {
            Request::Kernel { .. } => binary.bytes_at(address.wrapping_sub(files.bias)),
            // The calls in a module's file lead nowhere until the kernel has relocated them.
            Request::Module { .. } => None,
            _ => binary.bytes.get(usize::try_from(address).ok()?..).filter(|code| !code.is_empty()),
        }
    }

    /// Whether [`Self::source_frames`] has DWARF to read. This reads none of it.
    pub fn has_debug_info(&self) -> bool {
        let has_dwarf = |files: &Files| files.with_dwarf(&self.context).is_some();
        // A module's DWARF means nothing until it is relocated.
        *self
            .has_debug_info
            .get_or_init(|| !matches!(self.request, Request::Module { .. }) && self.files().is_ok_and(has_dwarf))
    }

    /// The functions at `address`, innermost first. The last one is not inlined. Empty without
    /// line data. Any number of threads may ask at once.
    pub fn source_frames(&self, address: u64) -> Vec<SourceFrame> {
        self.frames(address, true)
    }

    /// [`Self::source_frames`] without files and lines, which are half of the work.
    pub fn source_functions(&self, address: u64) -> Vec<SourceFrame> {
        self.frames(address, false)
    }

    fn frames(&self, address: u64, with_lines: bool) -> Vec<SourceFrame> {
        let frames = || {
            let files = self.has_debug_info().then(|| self.files().ok())??;
            let address = files.layout.address(address.wrapping_sub(files.bias))?;
            let search = files.dwarf_search(&self.context)?;
            Some(self.debug_info.get_or_init(|| search.debug_info()).as_ref()?.frames(address, with_lines, &search))
        };
        frames().unwrap_or_default()
    }

    fn files(&self) -> Result<&Files, &Missing> {
        let context = &self.context;
        let find = || match &self.request {
            Request::File { path, build_id, build_id_is_by_path, inode } => {
                program::files(context, path, *build_id, *build_id_is_by_path, *inode)
            }
            Request::Vdso { name, build_id } => program::vdso(context, name, *build_id),
            Request::Kernel { .. } => kernel::Kernel::new(context, &self.request).vmlinux(),
            Request::Module { path, build_id, start, kernel, .. } => {
                module::files(context, path, *build_id, *start, kernel)
            }
            Request::PerfMap { pid } => Err(jit::no_binary(*pid)),
        };
        self.files.get_or_init(find).as_ref()
    }

    fn named(&self) -> Result<&Named, &Missing> {
        let context = &self.context;
        let from_elf = || self.files().map_err(Missing::clone)?.symbols(context);
        let load = || match &self.request {
            Request::File { .. } | Request::Vdso { .. } => from_elf(),
            Request::Kernel { .. } => kernel::Kernel::new(context, &self.request).symbols(from_elf),
            Request::Module { name, build_id, start, kernel, .. } => {
                module::listed(context, name, *build_id, *start, kernel)
                    .or_else(|first| from_elf().map_err(|second| first.or(second)))
            }
            Request::PerfMap { pid } => jit::perf_map(context, *pid),
        };
        self.named.get_or_init(load).as_ref()
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Object").field(&self.request).finish()
    }
}
