//! Turns an address in an object into a name. This crate finds the files that a recording refers
//! to, checks that they are the ones that ran, and reads their symbol tables, source lines and
//! inlined calls. It also reads kallsyms, perf maps and jitdump files. It knows
//! nothing of samples. It is internal to fastreport and has no stable API.
//!
//! A [`Store`] hands out one [`Object`] per [`Request`]. An object does no I/O until it is asked a
//! question, and never calls rayon, so any worker may be the one that loads it.

mod archive;
mod build_id;
mod bytes;
mod compression;
mod dwarf;
mod elf;
mod find;
mod function_code;
mod host;
mod index;
mod jit_code;
mod jitdump;
mod kallsyms;
mod memo;
mod missing;
mod object;
mod perf_map;
mod process;
mod request;
mod source_file;
mod spans;
mod store;
mod table;

pub use fastreport_demangle::demangle;

pub use crate::archive::Archive;
pub use crate::build_id::BuildId;
pub use crate::bytes::Bytes;
pub use crate::dwarf::SourceFrame;
pub use crate::function_code::{ElfMachine, FunctionCode};
pub use crate::jit_code::JitCode;
pub use crate::jitdump::{JitDump, JitLine, JitLoad, JitTime};
pub use crate::missing::{Missing, Reason};
pub use crate::object::{Object, ZippedObject};
pub use crate::request::{Device, FileRequest, Fingerprint, Inode, KernelReference, Mapping, Options, Origin, Request};
pub use crate::source_file::{SourcePrefix, SourceSearch, SourceText};
pub use crate::spans::{Found, Search};
pub use crate::store::Store;
pub use crate::table::{Finder, Symbol, SymbolTable};

/// The parsers on byte slices, for fuzz targets and benchmarks.
#[doc(hidden)]
pub mod parse {
    use crate::bytes::Slice;
    use crate::elf::{self, Elf, Layout};
    use crate::{JitDump, SymbolTable};

    pub fn perf_map(text: &[u8]) -> SymbolTable {
        crate::perf_map::parse(text).unwrap_or_default().table
    }

    /// The symbols of the kernel itself, or those of `module` (`[a_b]`).
    pub fn kallsyms(text: &[u8], module: Option<&[u8]>) -> Option<SymbolTable> {
        let list = crate::kallsyms::Kallsyms::parse(text).ok()?;
        match module {
            Some(name) => list.module(name).map(|module| module.table.clone()),
            None => Some(list.kernel),
        }
    }

    /// The index of a bundle, as it would be written again.
    pub fn bundle_index(text: &[u8]) -> Option<String> {
        crate::index::Index::parse(text).ok().map(|index| index.to_text())
    }

    pub fn jitdump(bytes: &[u8]) -> Option<JitDump> {
        crate::jitdump::parse(bytes).ok()
    }

    /// The symbols, PLT stubs and unwind ranges of an ELF file, by file offset.
    pub fn elf(bytes: &[u8]) -> Option<SymbolTable> {
        let file = Elf::parse(Slice::from(bytes.to_vec())).ok()?;
        let recipe = elf::Recipe {
            tables: &[(&file, elf::Table::Full), (&file, elf::Table::Dynamic)],
            binary: Some(&file),
            layout: &Layout::of_file(&file),
            group_stripped: true,
            demangled_aliases: true,
        };
        Some(recipe.build())
    }
}
