//! The names met in a session, each stored once and known by a number.
//!
//! Numbers are shared by all recordings of the session, so sinks can merge by them. They are handed out in the order
//! that threads happen to ask, so output must never be ordered by them. Reading by number takes no lock.

use std::borrow::Borrow;
use std::fmt::Write;
use std::hash::Hash;
use std::sync::{Arc, OnceLock};

use dashmap::DashMap;
use fastreport_symbols::BuildId;
use foldhash::fast::RandomState;

use crate::session::Options;

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident),*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub struct $name(pub u32);
    )*};
}
ids!(
    TextId,
    ModuleId,
    FunctionId,
    /// The source positions of one address.
    ChainId,
    /// An event, the same in every recording that has one of its name.
    EventKey
);

impl TextId {
    pub const EMPTY: Self = Self(0);
    pub const UNKNOWN: Self = Self(1);
}

impl ModuleId {
    /// Stands for addresses that nothing is mapped at.
    pub const UNKNOWN: Self = Self(0);
}

/// A name from a recording or a binary, which may hold any bytes.
#[derive(Debug)]
pub struct Text {
    bytes: Arc<[u8]>,
    /// Set only if it differs from `bytes`.
    escaped: Option<Box<[u8]>>,
}

impl Text {
    fn new(bytes: Arc<[u8]>) -> Self {
        let mut escaped = Vec::new();
        if !is_plain(&bytes) {
            Self::escape(&bytes, &mut escaped);
        }
        Self { bytes, escaped: (!escaped.is_empty()).then(|| escaped.into()) }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The name as UTF-8 that cannot drive a terminal or break a line.
    #[inline]
    pub fn safe(&self) -> &[u8] {
        self.escaped.as_deref().unwrap_or(&self.bytes)
    }

    pub fn safe_string(&self) -> String {
        String::from_utf8_lossy(self.safe()).into_owned()
    }

    /// Appends `bytes` with control characters, changes of writing direction and invalid UTF-8 as `\xNN`.
    pub fn escape(bytes: &[u8], out: &mut Vec<u8>) {
        if is_plain(bytes) {
            return out.extend_from_slice(bytes);
        }
        let mut text = String::new();
        let hex = |text: &mut String, bytes: &[u8]| bytes.iter().for_each(|byte| _ = write!(text, "\\x{byte:02x}"));
        for chunk in bytes.utf8_chunks() {
            for letter in chunk.valid().chars() {
                if letter.is_control() || matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
                    hex(&mut text, letter.encode_utf8(&mut [0; 4]).as_bytes());
                } else {
                    text.push(letter);
                }
            }
            hex(&mut text, chunk.invalid());
        }
        out.extend_from_slice(text.as_bytes());
    }
}

fn is_plain(bytes: &[u8]) -> bool {
    bytes.iter().fold(true, |plain, byte| plain & (b' '..=b'~').contains(byte))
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
    pub start: u64,
    pub inlined: bool,
    pub demangle: bool,
}

/// One level of the source position of an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Spot {
    /// The inlined function, or `None` for the symbol itself, as at the outermost level.
    pub inlined: Option<FunctionId>,
    pub file: TextId,
    pub line: u32,
}

struct Interner<K: Hash + Eq, V> {
    ids: DashMap<K, u32, RandomState>,
    values: boxcar::Vec<V>,
}

impl<K: Hash + Eq, V> Interner<K, V> {
    fn new() -> Self {
        Self { ids: DashMap::default(), values: boxcar::Vec::new() }
    }

    fn intern<Q: Hash + Eq + ?Sized>(&self, key: &Q, own: impl FnOnce() -> K, value: impl FnOnce(&K) -> V) -> u32
    where
        K: Borrow<Q>,
    {
        if let Some(id) = self.ids.get(key) {
            return *id;
        }
        match self.ids.entry(own()) {
            dashmap::Entry::Occupied(entry) => *entry.get(),
            dashmap::Entry::Vacant(entry) => {
                let id = self.values.push(value(entry.key())) as u32;
                *entry.insert(id)
            }
        }
    }
}

pub struct Catalog {
    texts: Interner<Arc<[u8]>, Text>,
    modules: Interner<Module, Module>,
    functions: Interner<Function, (Function, OnceLock<Text>)>,
    chains: Interner<Arc<[Spot]>, Arc<[Spot]>>,
    events: Interner<(String, usize), ()>,
    merge_by_name: bool,
}

impl Catalog {
    pub(crate) fn new(options: &Options) -> Self {
        let catalog = Self {
            texts: Interner::new(),
            modules: Interner::new(),
            functions: Interner::new(),
            chains: Interner::new(),
            events: Interner::new(),
            merge_by_name: options.merge_by_name,
        };
        catalog.add_text(b"");
        let unknown = catalog.add_text(b"[unknown]");
        catalog.add_module(Module { name: unknown, path: unknown, build_id: None });
        catalog
    }

    pub fn add_text(&self, bytes: &[u8]) -> TextId {
        TextId(self.texts.intern(bytes, || bytes.into(), |key| Text::new(key.clone())))
    }

    pub fn add_module(&self, module: Module) -> ModuleId {
        ModuleId(self.modules.intern(&module, || module, |_| module))
    }

    pub fn add_function(&self, mut function: Function) -> FunctionId {
        if self.merge_by_name {
            function.start = 0;
        }
        FunctionId(self.functions.intern(&function, || function.clone(), |key| (key.clone(), OnceLock::new())))
    }

    pub fn add_chain(&self, spots: &[Spot]) -> ChainId {
        ChainId(self.chains.intern(spots, || spots.into(), Arc::clone))
    }

    /// `ordinal` counts the earlier events of the same name in the recording.
    pub fn add_event(&self, name: &str, ordinal: usize) -> EventKey {
        let key = (name.to_owned(), ordinal);
        EventKey(self.events.intern(&key, || key.clone(), |_| ()))
    }

    #[inline]
    pub fn text(&self, id: TextId) -> &Text {
        &self.texts.values[id.0 as usize]
    }

    #[inline]
    pub fn module(&self, id: ModuleId) -> &Module {
        &self.modules.values[id.0 as usize]
    }

    pub fn function(&self, id: FunctionId) -> &Function {
        &self.functions.values[id.0 as usize].0
    }

    /// The name to show. It is demangled when first asked for.
    #[inline]
    pub fn function_name(&self, id: FunctionId) -> &Text {
        let (function, name) = &self.functions.values[id.0 as usize];
        name.get_or_init(|| {
            let demangled = function.demangle.then(|| fastreport_symbols::demangle(&function.symbol)).flatten();
            Text::new(demangled.map_or_else(|| function.symbol.clone(), |name| name.as_bytes().into()))
        })
    }

    /// Innermost first. The last level is the function that holds the others.
    #[inline]
    pub fn chain(&self, id: ChainId) -> &[Spot] {
        &self.chains.values[id.0 as usize]
    }
}
