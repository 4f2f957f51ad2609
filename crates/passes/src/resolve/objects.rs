//! The things that a recording maps, and how each gets its names.

use std::num::NonZeroU32;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use fastreport_image::ObjectId;
use fastreport_symbols::{self as symbols, JitCode, JitLine, Missing, SymbolTable};
use fastreport_units::{FileOffset, ObjectAddr, Span};
use fastreport_unwind::{Arch, Code, UnwindTable};

use super::jit_unwind::JitUnwindData;
use crate::model::{
    Catalog, Frame, Function, FunctionId, InlineFrame, InlineStackId, Interner, Module, ModuleId, TextId, Unknown,
    is_trampoline,
};

/// How a mapped address turns into the number that is shown for it, and the one that its symbol is found by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Addressing {
    /// Both are the offset in the file.
    File,
    /// Both are the address.
    Absolute,
    /// The offset is shown, and the address is looked up.
    Module,
}

pub enum Names {
    /// Memory that holds no code, or code that nothing describes.
    None,
    Table(Arc<symbols::Object>),
    /// Functions that came one at a time. Function `n` is mapped at offset `n << LISTED_SHIFT`.
    Listed(Vec<Listed>),
}

pub(crate) const LISTED_SHIFT: u32 = 32;

pub struct Listed {
    pub name: Arc<[u8]>,
    pub start: ObjectAddr,
    /// By rising offset.
    pub lines: Arc<[JitLine]>,
    pub code: JitCode,
    pub(crate) unwind_data: Option<Box<JitUnwindData>>,
}

/// Each with the addresses that it serves. Only a zip archive has more than one.
type UnwindTables = Box<[(Span<ObjectAddr>, UnwindTable)]>;

/// By address, and by whether lines were asked for.
type InlineStacks = Interner<(ObjectAddr, bool), Option<InlineStackId>>;

/// An address that lies in a function.
#[derive(Clone, Copy)]
pub(super) struct InSymbol {
    pub function: FunctionId,
    offset: u32,
}

impl InSymbol {
    /// From a symbol's word in [`Symbols::interned`].
    #[inline(always)]
    pub fn of_word(word: u64, address: ObjectAddr) -> Option<Self> {
        let offset = (address.0 as u32).wrapping_sub((word >> 32) as u32);
        NonZeroU32::new(word as u32).map(|id| Self { function: FunctionId(id), offset })
    }

    /// How far into the function the recorded address lies, of the frame that was looked up.
    #[inline(always)]
    pub fn offset_of(self, frame: Frame) -> u32 {
        self.offset.wrapping_add(frame.kind.lookback())
    }
}

pub(super) struct Symbols {
    pub table: Option<SymbolTable>,
    /// For each symbol, the low half of its start and its [`FunctionId`], or zero until it is first hit. They share
    /// a word because on this path each cache miss counts. One more, which stays zero, stands for no symbol.
    pub interned: Box<[AtomicU64]>,
}

pub struct Object {
    pub module: ModuleId,
    pub name: TextId,
    pub addressing: Addressing,
    pub names: Names,
    pub demangle: bool,
    /// The perf map of the process that mapped this, if other sources of names compete with it: the memory has a name
    /// of its own, or a fork has put it in several processes.
    pub perf_map: Option<ObjectId>,
    /// Whether this is anonymous code that can be written to.
    pub writable: bool,
    symbols: OnceLock<Symbols>,
    inline_stacks: OnceLock<Option<Box<InlineStacks>>>,
    unwind: OnceLock<UnwindTables>,
}

impl Object {
    pub(crate) fn new(catalog: &Catalog, module: Module, addressing: Addressing, names: Names) -> Self {
        Self {
            module: catalog.add_module(module),
            name: module.name,
            addressing,
            names,
            demangle: false,
            perf_map: None,
            writable: false,
            symbols: OnceLock::new(),
            inline_stacks: OnceLock::new(),
            unwind: OnceLock::new(),
        }
    }

    pub fn source(&self) -> Option<&symbols::Object> {
        if let Names::Table(source) = &self.names { Some(source) } else { None }
    }

    /// Its source, if that is a program or library, whose addresses are offsets in the file.
    pub fn file(&self) -> Option<&symbols::Object> {
        if self.addressing == Addressing::File { self.source() } else { None }
    }

    /// Why there are no symbols, if a source was looked for.
    pub fn missing(&self) -> Option<&Missing> {
        self.source()?.symbols().err()
    }

    /// The function at an address.
    pub(super) fn function(&self, catalog: &Catalog, address: ObjectAddr) -> Result<InSymbol, Unknown> {
        let Symbols { table, interned } = self.symbols();
        let index = match (table, &self.names) {
            (Some(table), _) => table.find(address).ok_or(Unknown::NoSymbolHere)?,
            (_, Names::Listed(_)) => (address.0 >> LISTED_SHIFT) as u32,
            _ => return Err(Unknown::NoSymbols),
        };
        self.in_symbol(catalog, interned, index, address).ok_or(Unknown::NoSymbolHere)
    }

    /// Whether a [trampoline](is_trampoline) starts at an address.
    pub(super) fn starts_trampoline(&self, address: ObjectAddr) -> bool {
        let Some(table) = &self.symbols().table else { return false };
        let symbol = table.find(address).filter(|&index| table.start(index) == address);
        symbol.is_some_and(|index| is_trampoline(&table.get(index).name))
    }

    /// [`Self::function`] for an address in symbol number `index`. `interned` is the object's own.
    #[inline(always)]
    pub(super) fn in_symbol(
        &self,
        catalog: &Catalog,
        interned: &[AtomicU64],
        index: u32,
        address: ObjectAddr,
    ) -> Option<InSymbol> {
        let mut word = interned.get(index as usize)?.load(Ordering::Acquire);
        if word as u32 == 0 {
            word = self.intern(catalog, index)?;
        }
        InSymbol::of_word(word, address)
    }

    pub(super) fn symbols(&self) -> &Symbols {
        self.symbols.get_or_init(|| self.load())
    }

    /// Whether any address has been looked up in it.
    pub(crate) fn has_been_asked(&self) -> bool {
        self.symbols.get().is_some()
    }

    /// Whether it has given a name to an address that another of its symbols claims too.
    pub(crate) fn has_named_contested_code(&self) -> bool {
        let Some(Symbols { table: Some(table), interned }) = self.symbols.get() else { return false };
        table.contested().into_iter().any(|index| interned[index as usize].load(Ordering::Acquire) != 0)
    }

    fn load(&self) -> Symbols {
        let table = self.source().and_then(|source| source.symbols().ok()).cloned();
        let count =
            if let Names::Listed(list) = &self.names { list.len() } else { table.as_ref().map_or(0, SymbolTable::len) };
        Symbols { table, interned: (0..=count).map(|_| AtomicU64::new(0)).collect() }
    }

    /// Enters a symbol in the catalog, and fills its slot. Fails if the file with its name has been overwritten.
    #[cold]
    fn intern(&self, catalog: &Catalog, index: u32) -> Option<u64> {
        let Symbols { table, interned } = self.symbols();
        let (symbol, start) = match (table, &self.names) {
            (Some(table), _) => (table.name(index)?, table.start(index)),
            (_, Names::Listed(list)) => list.get(index as usize).map(|listed| (listed.name.clone(), listed.start))?,
            _ => return None,
        };
        // The low half of a listed function's place in its object is zero.
        let address = if table.is_some() { start } else { ObjectAddr(0) };
        let id = catalog.add_function(Function {
            symbol,
            module: self.name,
            start,
            size: table
                .as_ref()
                .map(|table| table.get(index))
                .map_or(0, |symbol| symbol.end.0.saturating_sub(symbol.start.0)),
            inlined: false,
            demangle: self.demangle,
        });
        let word = address.0 << 32 | u64::from(id.0.get());
        interned[index as usize].store(word, Ordering::Release);
        Some(word)
    }

    /// The inline stacks worked out so far, if the object has any to give.
    #[inline]
    pub(super) fn inline_stacks(&self) -> Option<&InlineStacks> {
        let has_any = || match &self.names {
            Names::None => false,
            Names::Table(source) => source.has_debug_info(),
            Names::Listed(list) => list.iter().any(|listed| !listed.lines.is_empty()),
        };
        self.inline_stacks.get_or_init(|| has_any().then(Box::default)).as_deref()
    }

    /// The inline stack of `address`, which lies in `host`. It is worked out once. Unless `with_lines`, it holds only
    /// the inlined functions, and there is none if nothing was inlined.
    pub fn inline_stack(
        &self,
        catalog: &Catalog,
        address: ObjectAddr,
        host: Option<FunctionId>,
        with_lines: bool,
    ) -> Option<InlineStackId> {
        let inline_stacks = self.inline_stacks()?;
        let key = (address, with_lines);
        if let Some(known) = inline_stacks.find(&key) {
            return *inline_stacks.value(known);
        }
        let inline_stack = match &self.names {
            Names::Table(source) if with_lines => {
                self.intern_inline_stack(catalog, &source.source_frames(address), host, true)
            }
            Names::Table(source) => self.intern_inline_stack(catalog, &source.source_functions(address), host, false),
            Names::Listed(list) if with_lines => list.get((address.0 >> LISTED_SHIFT) as usize).and_then(|listed| {
                let line = JitLine::at(&listed.lines, address.0 % (1 << LISTED_SHIFT))?;
                Some(catalog.add_inline_stack(&[InlineFrame {
                    inlined: None,
                    file: catalog.add_text(&line.file),
                    line: line.line,
                }]))
            }),
            _ => None,
        };
        inline_stacks.add(key, |_| inline_stack);
        inline_stack
    }

    fn intern_inline_stack(
        &self,
        catalog: &Catalog,
        frames: &[symbols::SourceFrame],
        host: Option<FunctionId>,
        with_lines: bool,
    ) -> Option<InlineStackId> {
        let host = host.map(|host| catalog.function(host));
        let start = host.map_or(ObjectAddr::default(), |host| host.start);
        let inline_frame = |(level, frame): (usize, &symbols::SourceFrame)| {
            // A function that was split and had one part inlined into the other is still the same function.
            let is_host = level + 1 == frames.len() || frame.function.as_deref() == host.map(|host| &*host.symbol);
            let inlined = (!is_host).then(|| {
                let symbol = frame.function.as_deref().unwrap_or(b"??").into();
                catalog.add_function(Function {
                    symbol,
                    module: self.name,
                    start,
                    size: 0,
                    inlined: true,
                    demangle: self.demangle,
                })
            });
            InlineFrame { inlined, file: catalog.add_text(frame.file.as_deref().unwrap_or_default()), line: frame.line }
        };
        let inline_frames: Vec<InlineFrame> = frames.iter().enumerate().map(inline_frame).collect();
        inline_frames
            .iter()
            .any(|inline_frame| with_lines || inline_frame.inlined.is_some())
            .then(|| catalog.add_inline_stack(&inline_frames))
    }

    /// What the unwinder needs to know of an address.
    #[inline]
    pub(super) fn unwind_data(&self, arch: Arch, address: ObjectAddr) -> Code<'_> {
        let found = match &self.names {
            Names::Listed(list) => {
                let data =
                    list.get((address.0 >> LISTED_SHIFT) as usize).and_then(|listed| listed.unwind_data.as_ref());
                data.and_then(|data| data.table(arch)).map(|table| (table, listed_start(address)))
            }
            _ => self.unwind_table(address),
        };
        found.map_or(Code::NoTable, |(table, start)| Code::Object {
            table,
            offset: FileOffset(address.offset_from(start)),
        })
    }

    /// The unwind table, if one serves all of the object.
    pub(super) fn only_unwind_table(&self, address: ObjectAddr) -> Option<&UnwindTable> {
        let (table, _) = self.unwind_table(address)?;
        matches!(&self.unwind.get()?[..], [(span, _)] if *span == Span::ALL).then_some(table)
    }

    /// The unwind table for an address, and where the file that it describes starts. That is not 0 in a zip archive.
    #[inline]
    pub fn unwind_table(&self, address: ObjectAddr) -> Option<(&UnwindTable, ObjectAddr)> {
        let tables = self.unwind.get_or_init(|| self.file().map(unwind_tables).unwrap_or_default());
        tables.iter().find(|(span, _)| span.contains(address)).map(|(span, table)| (table, span.start))
    }
}

fn unwind_tables(source: &symbols::Object) -> UnwindTables {
    let table = |source: &symbols::Object| {
        let binary = source.binary();
        let debug_file = source.debug_file();
        (binary.is_some() || debug_file.is_some()).then(|| UnwindTable::new(binary, debug_file))
    };
    match source.zipped() {
        [] => table(source).map(|table| (Span::ALL, table)).into_iter().collect(),
        libraries => libraries.iter().filter_map(|library| Some((library.span, table(&library.object)?))).collect(),
    }
}

/// The start of the listed function that an address belongs to.
pub(super) fn listed_start(address: ObjectAddr) -> ObjectAddr {
    ObjectAddr(address.0 >> LISTED_SHIFT << LISTED_SHIFT)
}
