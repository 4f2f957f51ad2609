//! Text that a process replaced with an anonymous copy, usually to get it onto huge pages.

use fastreport_image::{Mapping, MappingClass};
use fastreport_units::{ObjectAddr, RuntimeAddr};

use super::machine::Machine;
use super::objects::Object;

const PAGE: u64 = 4 << 10;
const HUGE_PAGE: u64 = 2 << 20;

/// Whether anonymous memory over a file's text is a copy of that text. A program is never unloaded, so there it is.
/// But nothing records an unmapping, so over a library it could be a JIT's code where the library used to be.
pub(super) fn is_moved_text(machine: &Machine, copy: &Mapping, file: &Mapping) -> bool {
    if file.class == MappingClass::Program {
        return true;
    }
    let memory = machine.object(copy.object);
    let RuntimeAddr(start) = copy.span.start;
    let RuntimeAddr(end) = copy.span.end;
    let has_perf_map = memory.perf_map.map_or(memory, |map| machine.object(map)).missing().is_none();
    if start.is_multiple_of(HUGE_PAGE) && end.is_multiple_of(HUGE_PAGE) {
        let inside = start / HUGE_PAGE >= file.span.start.0 / HUGE_PAGE
            && end.div_ceil(HUGE_PAGE) <= file.span.end.0.div_ceil(HUGE_PAGE);
        return inside && !(memory.writable && has_perf_map);
    }
    // Small pages need every sign. A text of one page is no evidence, since any allocation there would cover it.
    let inside = file.span.intersection(copy.span) == copy.span && file.span.length() > PAGE;
    let library = machine.object(file.object);
    let is_clean = |edge| !splits_function(library, file.bias().apply(edge));
    inside && !memory.writable && !has_perf_map && is_clean(copy.span.start) && is_clean(copy.span.end)
}

/// Whether a function lies on both sides of `offset`. Without symbols, one may.
fn splits_function(object: &Object, offset: ObjectAddr) -> bool {
    let Some(table) = object.source().and_then(|source| source.symbols().ok()) else { return true };
    table.find(offset).is_some_and(|index| table.start(index) != offset)
}
