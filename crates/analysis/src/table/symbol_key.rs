//! The part of a row that each frame of a stack has its own value of.

use std::cmp::Ordering;
use std::hint::select_unpredictable;
use std::num::NonZeroU32;

use fastreport_format::CpuMode;
use fastreport_passes::model::{Catalog, FunctionId, TextId};

/// An object, a function or unnamed address, and a source line, as far as the keys care. The parts that they do not care
/// about are zero. It is packed into two words, as one is hashed and compared for every sample.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct SymbolKey {
    /// The name of the object, then three bits of mode and one that says whether `at` holds a function.
    scope: u32,
    /// The text of the source line or file.
    pub source: TextId,
    /// An address, or a function with the distance into it in the high half.
    at: u64,
}

const _: () = assert!(size_of::<SymbolKey>() == 16);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Symbol {
    Function {
        id: FunctionId,
        offset: u32,
    },
    /// The number to show for it: an offset in a file, or a run-time, data or physical address.
    Unnamed(u64),
}

impl SymbolKey {
    #[inline]
    pub(crate) fn in_object(name: TextId) -> Self {
        Self { scope: name.0 << 4, ..Self::default() }
    }

    #[inline]
    pub(crate) fn named(self, mode: CpuMode, function: FunctionId, offset: u32) -> Self {
        Self {
            scope: self.scope | (mode as u32) << 1 | 1,
            at: u64::from(offset) << 32 | u64::from(function.0.get()),
            ..self
        }
    }

    #[inline]
    pub(crate) fn unnamed(self, mode: CpuMode, address: u64) -> Self {
        Self { scope: self.scope | (mode as u32) << 1, at: address, ..self }
    }

    /// Which it is cannot be predicted, so this takes no branch.
    #[inline(always)]
    pub(super) fn named_or_unnamed(
        self,
        mode: CpuMode,
        function: Option<FunctionId>,
        offset: u32,
        address: u64,
    ) -> Self {
        let named = self.named(mode, function.unwrap_or(FunctionId(NonZeroU32::MIN)), offset).to_words();
        let unnamed = self.unnamed(mode, address).to_words();
        Self::from_words([0, 1].map(|word| select_unpredictable(function.is_some(), named[word], unnamed[word])))
    }

    #[inline]
    pub fn object_name(self) -> TextId {
        TextId(self.scope >> 4)
    }

    #[inline]
    pub fn mode(self) -> CpuMode {
        CpuMode::from_misc((self.scope >> 1) as u16)
    }

    #[inline]
    pub fn symbol(self) -> Symbol {
        match NonZeroU32::new(self.at as u32) {
            Some(id) if self.is_named() => Symbol::Function { id: FunctionId(id), offset: (self.at >> 32) as u32 },
            _ => Symbol::Unnamed(self.at),
        }
    }

    #[inline]
    pub fn function(self) -> Option<FunctionId> {
        match self.symbol() {
            Symbol::Function { id, .. } => Some(id),
            Symbol::Unnamed(_) => None,
        }
    }

    #[inline]
    pub(super) fn is_named(self) -> bool {
        self.scope & 1 == 1
    }

    /// Without the source line, and without the distance into a function unless `with_offset`.
    pub(super) fn bare(self, with_offset: bool) -> Self {
        let at = if self.is_named() && !with_offset { self.at & 0xffff_ffff } else { self.at };
        Self { source: TextId::EMPTY, at, ..self }
    }

    /// All but the address or function, and then that.
    #[inline]
    pub(super) fn to_words(self) -> [u64; 2] {
        [u64::from(self.source.0) << 32 | u64::from(self.scope), self.at]
    }

    #[inline]
    pub(super) fn from_words([first, at]: [u64; 2]) -> Self {
        Self { scope: first as u32, source: TextId((first >> 32) as u32), at }
    }

    /// Functions by name, then addresses. Whatever looks the same is ordered by where it lies.
    pub fn compare(self, other: Self, catalog: &Catalog) -> Ordering {
        let by_symbol = match (self.symbol(), other.symbol()) {
            (Symbol::Function { id: a, offset }, Symbol::Function { id: b, offset: other }) if a == b => {
                offset.cmp(&other)
            }
            (Symbol::Function { id: a, .. }, Symbol::Function { id: b, .. }) => {
                let identity = |id| Some(catalog.function(id)).map(|f| (f.inlined, f.start, &f.symbol));
                catalog
                    .function_name(a)
                    .bytes()
                    .cmp(catalog.function_name(b).bytes())
                    .then_with(|| identity(a).cmp(&identity(b)))
            }
            (Symbol::Function { .. }, Symbol::Unnamed(_)) => Ordering::Less,
            (Symbol::Unnamed(_), Symbol::Function { .. }) => Ordering::Greater,
            (Symbol::Unnamed(a), Symbol::Unnamed(b)) => a.cmp(&b),
        };
        by_symbol
            .then_with(|| compare_texts(self.object_name(), other.object_name(), catalog))
            .then_with(|| compare_texts(self.source, other.source, catalog))
            .then(self.scope.cmp(&other.scope))
    }
}

#[inline]
pub(super) fn compare_texts(a: TextId, b: TextId, catalog: &Catalog) -> Ordering {
    if a == b { Ordering::Equal } else { catalog.text(a).bytes().cmp(catalog.text(b).bytes()) }
}
