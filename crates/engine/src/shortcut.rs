//! Naming the addresses of a stretch where no recovery rule and no second source of names applies, as is usual.

use std::sync::atomic::AtomicU64;

use fastreport_image::Span;
use fastreport_symbols::Finder;

use crate::catalog::{Catalog, ModuleId, TextId};
use crate::machine::Machine;
use crate::objects::{Names, Object, Symbols};
use crate::ranges::Target;
use crate::sample::{Bucket, Frame, Place, Unknown};

/// All that it takes to make a [`Place`], copied from the object so that it lies together.
#[derive(Clone, Copy)]
pub(crate) struct Shortcut<'a> {
    /// It takes addresses as they are mapped.
    finder: Finder<'a>,
    met: &'a [AtomicU64],
    object: &'a Object,
    /// Added to an address, they give the position of its symbol and the offset that is shown.
    position_bias: u64,
    shown_bias: u64,
    number: u32,
    module: ModuleId,
    module_name: TextId,
    /// Why an address without a symbol has none.
    unknown: Unknown,
}

impl<'a> Shortcut<'a> {
    /// The shortcut for `address` in `target`. Narrows `span` to where it holds.
    pub fn new(machine: &'a Machine, target: Target, address: u64, span: &mut Span) -> Option<Self> {
        let (number, object) = (target.object, &machine.objects[target.object as usize]);
        if object.perf_map.is_some() || matches!(object.names, Names::Listed(_)) {
            return None;
        }
        let Symbols { table, met } = object.symbols();
        let (position_bias, shown_bias) = (target.position(object, 0), target.offset(object, 0));
        let (finder, unknown) = match table {
            Some(table) => {
                let (finder, down, up) = table.around(address.wrapping_add(position_bias));
                let end = address.saturating_add(up).saturating_add(1);
                *span = span.intersection(Span { start: address.saturating_sub(down), end });
                (finder.shifted(position_bias.wrapping_neg()), Unknown::NoSymbolHere)
            }
            None if number == Machine::NO_OBJECT => (Finder::EMPTY, Unknown::NoMapping),
            None => (Finder::EMPTY, Unknown::NoSymbols),
        };
        let (module, module_name) = (object.module, object.name);
        Some(Self { finder, met, object, position_bias, shown_bias, number, module, module_name, unknown })
    }

    #[inline(always)]
    pub fn place(&self, catalog: &Catalog, frame: Frame) -> Place {
        let address = frame.lookup_address();
        let function_of =
            |index| self.object.function_of(catalog, self.met, index, address.wrapping_add(self.position_bias));
        let found = self.finder.find(address).and_then(function_of);
        Place {
            frame,
            offset: frame.address.wrapping_add(self.shown_bias),
            module: self.module,
            module_name: self.module_name,
            function: found.map(|(function, _)| function),
            within: found.map_or(0, |(_, within)| within.wrapping_add(frame.is_return.into())),
            bucket: if found.is_some() { Bucket::Exact } else { Bucket::Unresolved(self.unknown) },
            object: self.number,
        }
    }
}
