//! One object of one recording. Each answer is worked out when it is first asked for.

use std::fmt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use fastreport_units::{ElfAddr, ObjectAddr, Span};

use crate::build_id::BuildId;
use crate::bytes::Bytes;
use crate::dwarf::{DebugInfo, SourceFrame};
use crate::elf::Elf;
use crate::find::{Context, Files, Found, Named, jit, kernel, module, program, zipped};
use crate::host::{self, HOST};
use crate::missing::Missing;
use crate::request::Request;
use crate::table::{Shift, SymbolTable};

/// A program, library, kernel, module, vdso or perf map. Its [`Request`] says what addresses mean.
pub struct Object {
    context: Context,
    request: Request,
    files: OnceLock<Result<Files, Missing>>,
    named: OnceLock<Result<Named, Missing>>,
    kcore: OnceLock<Option<Found>>,
    has_debug_info: OnceLock<bool>,
    debug_info: OnceLock<Option<Arc<DebugInfo>>>,
    zipped: OnceLock<Vec<ZippedObject>>,
}

/// A library in a zip archive.
pub struct ZippedObject {
    /// Its bytes in the archive.
    pub span: Span<ObjectAddr>,
    /// Its addresses count from the start of those.
    pub object: Object,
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
            zipped: OnceLock::new(),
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

    /// Why some addresses have no symbol although others do: only exported names are left, or the file has been
    /// overwritten.
    pub fn incomplete(&self) -> Option<&Missing> {
        let named = self.named().ok()?;
        if named.table.is_intact() { named.incomplete.as_ref() } else { Some(&named.changed) }
    }

    /// Whether it is a perf map that lists the code of one moment, as a JVM's does.
    pub fn is_snapshot(&self) -> bool {
        self.named().is_ok_and(|named| named.is_snapshot)
    }

    /// The build id of the file in use, which is known even if the recording has none.
    pub fn build_id(&self) -> Option<BuildId> {
        self.files().ok()?.build_id
    }

    /// The ELF file with the code and `.eh_frame`, once its identity is checked.
    pub fn binary(&self) -> Option<Bytes> {
        Some(Arc::new(self.files_as_mapped()?.binary.as_ref()?.elf.bytes.clone()))
    }

    /// The separate ELF file with the debug information, if there is one.
    pub fn debug_file(&self) -> Option<Bytes> {
        Some(Arc::new(self.files_as_mapped()?.separate_dwarf(&self.context)?.elf.bytes.clone()))
    }

    /// The libraries of a zip archive, in order. Its own [`Self::binary`] is the archive. Empty for other objects.
    pub fn zipped(&self) -> &[ZippedObject] {
        let library = |(span, files)| {
            let object = Self { files: Ok(files).into(), ..Self::new(self.context.clone(), self.request.clone()) };
            ZippedObject { span, object }
        };
        self.zipped
            .get_or_init(|| self.files().iter().flat_map(|files| files.zipped(&self.context)).map(library).collect())
    }

    /// The files, unless their offsets are not those of the recording.
    fn files_as_mapped(&self) -> Option<&Files> {
        self.files().ok().filter(|files| files.shift == Shift::NONE || !matches!(self.request, Request::File(_)))
    }

    /// The code from `address` on. A kernel's comes from a saved kcore, or else from vmlinux.
    pub fn code(&self, address: ObjectAddr) -> Option<&[u8]> {
        if let Request::Kernel { .. } | Request::Module { .. } = self.request
            && let Some(kcore) = self.kcore.get_or_init(|| kernel::kcore(&self.context, &self.request))
            && let Some(code) = kcore.elf.bytes_at(ElfAddr(address.0))
        {
            return kcore.elf.bytes.is_intact().then_some(code);
        }
        let files = self.files().ok()?;
        let binary = &files.binary.as_ref()?.elf;
        if !binary.bytes.is_intact() {
            return None;
        }
        let address = files.shift.to_listed(address);
        match self.request {
            Request::Kernel { .. } => binary.bytes_at(files.layout.address(address)?),
            // The calls in a module's file lead nowhere until the kernel has relocated them.
            Request::Module { .. } => None,
            _ => binary.bytes.get(usize::try_from(address.file_offset().0).ok()?..).filter(|code| !code.is_empty()),
        }
    }

    /// Whether [`Self::source_frames`] has DWARF or Go's table to read. This reads no DWARF.
    pub fn has_debug_info(&self) -> bool {
        let has_lines = |files: &Files| {
            files.with_dwarf(&self.context).is_some()
                || files.binary.as_ref().is_some_and(|binary| binary.elf.go_table().is_some())
                || self.zipped().iter().any(|library| library.object.has_debug_info())
        };
        // A module's DWARF means nothing until it is relocated.
        *self
            .has_debug_info
            .get_or_init(|| !matches!(self.request, Request::Module { .. }) && self.files().is_ok_and(has_lines))
    }

    /// The functions at `address`, innermost first. The last one is not inlined. Empty without
    /// line data. Any number of threads may ask at once.
    pub fn source_frames(&self, address: ObjectAddr) -> Vec<SourceFrame> {
        self.frames(address, true)
    }

    /// [`Self::source_frames`] without files and lines, which are half of the work.
    pub fn source_functions(&self, address: ObjectAddr) -> Vec<SourceFrame> {
        self.frames(address, false)
    }

    /// For each of [`Self::source_frames`], the line that its function is declared on, or zero.
    pub fn start_lines(&self, address: ObjectAddr) -> Vec<u32> {
        let lines = || {
            let files = self.has_debug_info().then(|| self.files().ok())??;
            let address = files.layout.address(files.shift.to_listed(address))?;
            let search = files.dwarf_search(&self.context)?;
            Some(self.debug_info.get_or_init(|| search.debug_info()).as_ref()?.start_lines(address, &search))
        };
        lines().unwrap_or_default()
    }

    fn frames(&self, address: ObjectAddr, with_lines: bool) -> Vec<SourceFrame> {
        let frames = || {
            let files = self.has_debug_info().then(|| self.files().ok())??;
            if let Some(library) = self.zipped().iter().find(|library| library.span.contains(address)) {
                return Some(library.object.frames(ObjectAddr(address.offset_from(library.span.start)), with_lines));
            }
            let address = files.layout.address(files.shift.to_listed(address))?;
            let Some(search) = files.dwarf_search(&self.context) else {
                return go_frames(&files.binary.as_ref()?.elf, address, with_lines);
            };
            Some(self.debug_info.get_or_init(|| search.debug_info()).as_ref()?.frames(address, with_lines, &search))
        };
        frames().unwrap_or_default()
    }

    /// The MD5 of the file at `path`, once [`Self::source_frames`] has named that for `address`.
    pub(crate) fn source_checksum(&self, address: ObjectAddr, path: &[u8]) -> Option<[u8; 16]> {
        let files = self.files().ok()?;
        self.debug_info.get()?.as_ref()?.checksum(files.layout.address(files.shift.to_listed(address))?, path)
    }

    pub(crate) fn context(&self) -> &Context {
        &self.context
    }

    /// Whether it has been asked anything.
    pub(crate) fn is_in_use(&self) -> bool {
        self.named.get().is_some() || self.files.get().is_some()
    }

    /// The files, if they have been looked for and found.
    pub(crate) fn files_in_use(&self) -> Option<&Files> {
        self.files.get()?.as_ref().ok()
    }

    pub(crate) fn files(&self) -> Result<&Files, &Missing> {
        let context = &self.context;
        let or_archived = |id: &Option<BuildId>| id.or_else(|| context.archived(&self.request)?.build_id);
        let find = || match &self.request {
            Request::File(file) => program::files(context, file, context.archived(&self.request)),
            Request::Vdso { name, build_id, is_32_bit } => {
                program::vdso(context, name, or_archived(build_id), *is_32_bit)
            }
            Request::Kernel { .. } => kernel::Kernel::new(context, &self.request).vmlinux(),
            Request::Module { path, build_id, start, kernel, .. } => {
                module::files(context, path, or_archived(build_id), *start, kernel)
            }
            Request::PerfMap { pid, .. } => Err(jit::no_binary(*pid)),
        };
        self.files.get_or_init(find).as_ref()
    }

    pub(crate) fn named(&self) -> Result<&Named, &Missing> {
        let context = &self.context;
        let from_elf = || {
            let files = self.files().map_err(Missing::clone)?;
            match files.binary.as_ref().filter(|binary| !binary.elf.zipped.is_empty()) {
                Some(archive) => {
                    zipped::join(archive, self.zipped().iter().map(|library| (library.span, library.object.named())))
                }
                None => files.symbols(context),
            }
        };
        let load = || match &self.request {
            Request::File(_) | Request::Vdso { .. } => from_elf(),
            Request::Kernel { .. } => {
                self.or_archived_list(|| kernel::Kernel::new(context, &self.request).symbols(from_elf))
            }
            Request::Module { name, build_id, start, kernel, .. } => self.or_archived_list(|| {
                module::listed(context, name, *build_id, *start, kernel)
                    .or_else(|first| from_elf().map_err(|second| first.or(second)))
            }),
            Request::PerfMap { pid, code } => jit::perf_map(context, &self.request, *pid, code),
        };
        self.named.get_or_init(load).as_ref()
    }

    /// The archived symbol list is exactly the recorded boot's. During that boot, the search is as good and quicker.
    fn or_archived_list(&self, search: impl FnOnce() -> Result<Named, Missing>) -> Result<Named, Missing> {
        let context = &self.context;
        let archived = || context.archived_list(&self.request);
        if context.options().kallsyms.is_some() || context.options().vmlinux.is_some() {
            search()
        } else if HOST.made(&context.origin) && !host::booted_since(&context.origin) {
            search().or_else(|missing| archived().ok_or(missing))
        } else {
            archived().map_or_else(search, Ok)
        }
    }
}

fn go_frames(binary: &Elf, address: ElfAddr, with_lines: bool) -> Option<Vec<SourceFrame>> {
    let frames = binary.go_table()?.frames(binary, address, with_lines)?.into_iter().map(|frame| SourceFrame {
        function: Some(frame.function.to_vec()),
        file: frame.file.map(<[u8]>::to_vec),
        line: frame.line.unwrap_or(0),
    });
    let frames = frames.collect();
    binary.bytes.is_intact().then_some(frames)
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Object").field(&self.request).finish()
    }
}
