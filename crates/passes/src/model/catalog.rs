//! The names met in a session, each stored once and known by a number.
//!
//! Numbers are shared by all recordings of the session, so sinks can merge by them. They are handed out in the order
//! that threads happen to ask, so output must never be ordered by them. Reading by number takes no lock.

use std::num::NonZeroU32;
use std::sync::{Arc, OnceLock};

use fastreport_symbols::BuildId;
use fastreport_units::ObjectAddr;

use super::interner::Interner;
use super::text::Text;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct TextId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ModuleId(pub u32);

/// An event, the same in every recording that has one of its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct EventKey(pub u32);

/// Ids that are often optional. They count from one, so that an `Option` of one is no larger.
macro_rules! optional_ids {
    ($($(#[$doc:meta])* $name:ident),*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub struct $name(pub NonZeroU32);

        impl $name {
            fn from_index(index: u32) -> Self {
                Self(NonZeroU32::MIN.saturating_add(index))
            }

            /// Counts from zero, for tables that have a slot for each.
            #[inline(always)]
            pub fn index(self) -> u32 {
                self.0.get() - 1
            }
        }
    )*};
}

optional_ids!(
    FunctionId,
    /// The inlined functions and source lines of one address.
    InlineStackId
);

impl TextId {
    pub const EMPTY: Self = Self(0);
    pub const UNKNOWN: Self = Self(1);
}

impl ModuleId {
    /// Stands for addresses that nothing is mapped at.
    pub const UNKNOWN: Self = Self(0);
}

/// A binary, the kernel, or a stretch of generated code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Module {
    /// As in the Shared Object column.
    pub name: TextId,
    pub path: TextId,
    pub build_id: Option<BuildId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Function {
    /// As the symbol table spells it.
    pub symbol: Arc<[u8]>,
    /// The name of its module.
    pub module: TextId,
    /// Tells apart functions of one name. For an inlined function it is the start of its host.
    pub start: ObjectAddr,
    /// In bytes, or zero if it is not known. Of functions that are merged by name it is not.
    pub size: u64,
    pub inlined: bool,
    pub demangle: bool,
}

/// One level of the inline stack of an address: a function, and the line reached in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct InlineFrame {
    /// The inlined function, or `None` for the symbol itself, as at the outermost level.
    pub inlined: Option<FunctionId>,
    pub file: TextId,
    pub line: u32,
}

pub struct Catalog {
    texts: Interner<Arc<[u8]>, Text>,
    modules: Interner<Module>,
    /// Each with the name to show, which is made outside the lock.
    functions: Interner<Function, OnceLock<Text>>,
    inline_stacks: Interner<Arc<[InlineFrame]>>,
    events: Interner<(String, usize)>,
    merge_by_name: bool,
}

impl Catalog {
    /// With `merge_by_name`, functions of one name in one object are the same wherever they lie.
    pub(crate) fn new(merge_by_name: bool) -> Self {
        let catalog = Self {
            texts: Interner::default(),
            modules: Interner::default(),
            functions: Interner::default(),
            inline_stacks: Interner::default(),
            events: Interner::default(),
            merge_by_name,
        };
        catalog.add_text(b"");
        let unknown = catalog.add_text(b"[unknown]");
        catalog.add_module(Module { name: unknown, path: unknown, build_id: None });
        catalog
    }

    pub fn add_text(&self, bytes: &[u8]) -> TextId {
        TextId(self.texts.intern_with(bytes, || bytes.into(), |key| Text::new(key.clone())))
    }

    pub fn add_module(&self, module: Module) -> ModuleId {
        ModuleId(self.modules.intern(&module))
    }

    pub fn add_function(&self, mut function: Function) -> FunctionId {
        if self.merge_by_name {
            function.start = ObjectAddr::default();
            function.size = 0;
        }
        let mut is_new = false;
        let name = |_: &Function| {
            is_new = true;
            OnceLock::new()
        };
        let id = FunctionId::from_index(
            self.functions.find(&function).unwrap_or_else(|| self.functions.add(function, name)),
        );
        // Most results show them all, and the steps after a pass are too short to keep many cores busy with names.
        if is_new {
            self.function_name(id);
        }
        id
    }

    pub fn add_inline_stack(&self, frames: &[InlineFrame]) -> InlineStackId {
        InlineStackId::from_index(self.inline_stacks.intern_with(frames, || frames.into(), |_| ()))
    }

    /// `ordinal` counts the earlier events of the same name in the recording.
    pub fn add_event(&self, name: &str, ordinal: usize) -> EventKey {
        EventKey(self.events.intern(&(name.to_owned(), ordinal)))
    }

    #[inline]
    pub fn text(&self, id: TextId) -> &Text {
        self.texts.value(id.0)
    }

    #[inline]
    pub fn module(&self, id: ModuleId) -> &Module {
        self.modules.get(id.0)
    }

    pub fn function(&self, id: FunctionId) -> &Function {
        self.functions.get(id.index())
    }

    /// The name to show.
    #[inline]
    pub fn function_name(&self, id: FunctionId) -> &Text {
        self.functions.value(id.index()).get_or_init(|| {
            let function = self.function(id);
            let demangled = function.demangle.then(|| fastreport_demangle::demangle(&function.symbol)).flatten();
            Text::new(demangled.map_or_else(|| function.symbol.clone(), |name| name.as_bytes().into()))
        })
    }

    /// Innermost first. The last level is the function that holds the others.
    #[inline]
    pub fn inline_stack(&self, id: InlineStackId) -> &[InlineFrame] {
        self.inline_stacks.get(id.index())
    }
}
