//! The names of a zip archive that libraries were mapped from. Each library is an object of its own.

use std::sync::Arc;

use fastreport_units::{ObjectAddr, Span};

use super::files::ADD_SYMBOLS;
use super::{Context, Files, Found, Named, program};
use crate::elf::Layout;
use crate::table::{Names, Shift, SymbolEntry};
use crate::{Missing, Reason, SymbolTable};

impl Files {
    /// Each library that the recorded machine can run, and where it lies in the archive. Empty for other files.
    pub fn zipped<'a>(&'a self, context: &'a Context) -> impl Iterator<Item = (Span<ObjectAddr>, Self)> + 'a {
        self.binary.iter().flat_map(move |archive| {
            let libraries = archive.elf.zipped.iter();
            let usable =
                libraries.filter(|library| program::runs_on(library.elf.machine, context.origin.arch.as_deref()));
            usable.map(move |library| {
                let found = Found { path: library.path_in(&archive.path), elf: Arc::clone(&library.elf) };
                let files =
                    Self::new(found, &library.path_in(&self.recorded), Layout::of_file(&library.elf), Shift::NONE);
                (Span::with_length(ObjectAddr::in_file(library.span.start), library.span.length()), files)
            })
        })
    }
}

/// One table, by offset in the archive, from what is known of each library.
pub(crate) fn join<'a>(
    archive: &Found,
    libraries: impl Iterator<Item = (Span<ObjectAddr>, Result<&'a Named, &'a Missing>)>,
) -> Result<Named, Missing> {
    let mut entries = Vec::new();
    let mut names = Names::default();
    let mut is_complete = true;
    for (span, named) in libraries {
        is_complete &= named.is_ok_and(|named| named.incomplete.is_none());
        let Ok(Named { table, .. }) = named else { continue };
        let symbols = (0..table.len() as u32).map(|index| table.get(index));
        for symbol in symbols.filter(|symbol| symbol.end.0 <= span.length()) {
            let size = symbol.end.offset_from(symbol.start);
            entries.extend(
                names
                    .push(&symbol.name)
                    .map(|name| SymbolEntry::new(span.start.wrapping_add(symbol.start.0), size, name)),
            );
        }
    }
    if !archive.elf.bytes.is_intact() {
        return Err(Missing::changed(&archive.path));
    }
    let stripped = |cause| Missing::new(Reason::Stripped, &archive.path, cause, ADD_SYMBOLS);
    if entries.is_empty() {
        return Err(stripped("holds no library with symbols"));
    }
    Ok(Named {
        incomplete: (!is_complete)
            .then(|| stripped("holds stripped libraries, where only exported functions have names")),
        ..Named::new(SymbolTable::new(entries, names.freeze()), &archive.path)
    })
}
