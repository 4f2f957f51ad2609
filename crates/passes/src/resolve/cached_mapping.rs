//! Naming the addresses of a range where no recovery rule and no second source of names applies, as is usual.

use std::sync::atomic::AtomicU64;

use fastreport_image::ObjectId;
use fastreport_symbols::Finder;
use fastreport_units::{Bias, RuntimeAddr, Span};

use super::machine::Machine;
use super::objects::{Names, Object, Symbols};
use super::target::Target;
use crate::model::{Attribution, Catalog, Frame, Location, ModuleId, TextId, Unknown};

/// All that it takes to make a [`Location`], copied from the object so that it lies together.
#[derive(Clone, Copy)]
pub(super) struct CachedMapping<'a> {
    /// It takes addresses as they are mapped.
    finder: Finder<'a>,
    interned: &'a [AtomicU64],
    object: &'a Object,
    lookup_bias: Bias,
    shown_bias: Bias,
    id: ObjectId,
    module: ModuleId,
    module_name: TextId,
    /// Why an address without a symbol has none.
    unknown: Unknown,
}

impl<'a> CachedMapping<'a> {
    /// For `address` in `target`. Narrows `span` to where it holds.
    pub fn new(
        machine: &'a Machine,
        target: Target,
        address: RuntimeAddr,
        span: &mut Span<RuntimeAddr>,
    ) -> Option<Self> {
        let object = machine.object(target.object);
        if object.perf_map.is_some() || matches!(object.names, Names::Listed(_)) {
            return None;
        }
        let Symbols { table, interned } = object.symbols();
        let lookup_bias = target.lookup_bias(object);
        let (finder, unknown) = match table {
            Some(table) => {
                let (finder, served) = table.around(address, lookup_bias);
                *span = span.intersection(served);
                (finder, Unknown::NoSymbolHere)
            }
            None if target.is_mapped() => (Finder::EMPTY, Unknown::NoSymbols),
            None => (Finder::EMPTY, Unknown::NoMapping),
        };
        Some(Self {
            finder,
            interned,
            object,
            lookup_bias,
            shown_bias: target.shown_bias(object),
            id: target.object,
            module: object.module,
            module_name: object.name,
            unknown,
        })
    }

    /// `None` for a return address at the edge of a symbol, which may be a trampoline's.
    #[inline(always)]
    pub fn locate(&self, catalog: &Catalog, frame: Frame) -> Option<Location> {
        let address = frame.lookup_address();
        let in_symbol = |index| self.object.in_symbol(catalog, self.interned, index, self.lookup_bias.apply(address));
        let index = self.finder.find(address);
        if frame.is_return() && self.finder.find(frame.address) != index {
            return None;
        }
        let found = index.and_then(in_symbol);
        Some(Location {
            frame,
            offset: self.shown_bias.apply(frame.address),
            module: self.module,
            module_name: self.module_name,
            function: found.map(|found| found.function),
            symbol_offset: found.map_or(0, |found| found.offset_of(frame)),
            attribution: if found.is_some() { Attribution::Exact } else { Attribution::Unresolved(self.unknown) },
            object: self.id,
            presolved_inlines: None,
        })
    }
}
