//! Text that a process replaced with an anonymous copy, usually to get it onto huge pages.

use fastreport_image::{Class, Mapping, Span};

use crate::machine::Machine;
use crate::objects::Object;

const PAGE: u64 = 4 << 10;
const HUGE_PAGE: u64 = 2 << 20;

/// Whether anonymous memory over a file's text is a copy of that text. A program is never unloaded, so there it is.
/// But nothing records an unmapping, so over a library it could be a JIT's code where the library used to be.
pub(crate) fn is_moved_text(machine: &Machine, copy: &Mapping, file: &Mapping) -> bool {
    if file.class == Class::Program {
        return true;
    }
    let (memory, Span { start, end }) = (&machine.objects[copy.object as usize], copy.span);
    let has_perf_map = memory.perf_map.map_or(memory, |map| &machine.objects[map as usize]).missing().is_none();
    if start.is_multiple_of(HUGE_PAGE) && end.is_multiple_of(HUGE_PAGE) {
        let inside = start / HUGE_PAGE >= file.span.start / HUGE_PAGE
            && end.div_ceil(HUGE_PAGE) <= file.span.end.div_ceil(HUGE_PAGE);
        return inside && !(memory.writable && has_perf_map);
    }
    // Small pages need every sign. To cover a text of one page exactly is none, since any allocation there would.
    let inside = file.span.start <= start && end <= file.span.end && file.span.end - file.span.start > PAGE;
    let library = &machine.objects[file.object as usize];
    let is_clean = |edge: u64| !splits_function(library, (edge - file.span.start).wrapping_add(file.offset));
    inside && !memory.writable && !has_perf_map && is_clean(start) && is_clean(end)
}

/// Whether a function lies on both sides of `offset`. Without symbols, one may.
fn splits_function(object: &Object, offset: u64) -> bool {
    let Some(table) = object.source().and_then(|source| source.symbols().ok()) else { return true };
    table.find(offset).is_some_and(|index| table.get(index).start != offset)
}
