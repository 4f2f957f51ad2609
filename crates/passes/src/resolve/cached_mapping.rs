//! Naming the addresses of a range where no recovery rule and no second source of names applies, as is usual.

use std::hint::select_unpredictable;
use std::sync::atomic::{AtomicU64, Ordering};

use fastreport_image::ObjectId;
use fastreport_symbols::{Finder, Found, Search};
use fastreport_units::{Bias, ObjectAddr, RuntimeAddr, Span};
use prefetch_index::prefetch_index;

use super::machine::Machine;
use super::objects::{InSymbol, Names, Object, Symbols};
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
        let symbol = self.finder.search(address).finish();
        if frame.is_return() && symbol.is_last_byte {
            return None;
        }
        let unnamed = self.unnamed(frame);
        let Some(found) = symbol.item().and_then(in_symbol) else { return Some(unnamed) };
        Some(Location {
            function: Some(found.function),
            symbol_offset: found.offset_of(frame),
            attribution: Attribution::Exact,
            ..unnamed
        })
    }

    /// The location of a frame if it has no symbol.
    #[inline(always)]
    pub fn unnamed(&self, frame: Frame) -> Location {
        Location {
            frame,
            offset: self.shown_bias.apply(frame.address),
            module: self.module,
            module_name: self.module_name,
            function: None,
            symbol_offset: 0,
            attribution: Attribution::Unresolved(self.unknown),
            object: self.id,
            presolved_inlines: None,
        }
    }

    /// Starts to look for the symbol of a frame, which is number `index` among others.
    #[inline(always)]
    pub fn start_naming(&self, frame: Frame, index: usize) -> Naming<'a> {
        let address = frame.lookup_address();
        Naming {
            index,
            search: self.finder.search(address),
            symbol: Found::default(),
            interned: self.interned,
            address: self.lookup_bias.apply(address),
        }
    }
}

/// [`CachedMapping::locate`] in steps. Each waits for memory, so it pays to take it for many frames at once.
pub(super) struct Naming<'a> {
    pub index: usize,
    pub search: Search<'a>,
    symbol: Found,
    interned: &'a [AtomicU64],
    address: ObjectAddr,
}

impl Naming<'_> {
    #[inline(always)]
    fn slot(&self) -> usize {
        self.symbol.item_or(self.interned.len() - 1)
    }

    #[inline(always)]
    pub fn find_symbol(&mut self) {
        self.symbol = self.search.finish();
        prefetch_index(self.interned, self.slot());
    }

    /// Gives an [unnamed](CachedMapping::unnamed) location its name, if it has one. Returns false if the frame must be
    /// located by itself: its symbol is new to the catalog, or may be a trampoline's.
    #[inline(always)]
    pub fn finish(&self, location: &mut Location) -> bool {
        let found = InSymbol::of_word(self.interned[self.slot()].load(Ordering::Acquire), self.address);
        location.function = found.map(|found| found.function);
        location.symbol_offset = found.map_or(0, |found| found.offset_of(location.frame));
        location.attribution = select_unpredictable(found.is_some(), Attribution::Exact, location.attribution);
        (found.is_some() == self.symbol.item().is_some()) & !(location.frame.is_return() & self.symbol.is_last_byte)
    }
}
