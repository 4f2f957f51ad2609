//! The things that a recording maps, and how each gets its names.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use dashmap::DashMap;
use fastreport_symbols::{self as symbols, JitLine, Missing, SymbolTable};
use fastreport_unwind::UnwindTable;
use foldhash::fast::RandomState;

use crate::catalog::{Catalog, ChainId, Function, FunctionId, Module, ModuleId, Spot, TextId};
use crate::sample::Unknown;

/// How a mapped address turns into the number that is shown for it, and the one that its symbol is found by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Addressing {
    /// Both are the offset in the file.
    File,
    /// Both are the address.
    Absolute,
    /// The offset is shown, and the address is looked up.
    Module,
}

pub(crate) enum Names {
    /// Memory that holds no code, or code that nothing describes.
    None,
    Table(Arc<symbols::Object>),
    /// Functions that came one at a time. Function `n` is mapped at offset `n << LISTED_SHIFT`.
    Listed(Vec<Listed>),
}

pub(crate) const LISTED_SHIFT: u32 = 32;

pub(crate) struct Listed {
    pub name: Arc<[u8]>,
    pub start: u64,
    /// By rising offset.
    pub lines: Arc<[JitLine]>,
}

/// By position, and by whether lines were asked for.
type Chains = DashMap<(u64, bool), Option<ChainId>, RandomState>;

pub(crate) struct Symbols {
    pub table: Option<SymbolTable>,
    /// For each symbol, the low half of its start and its function plus one, or zero until it is first met. They share
    /// a word because on this path each cache miss counts.
    pub met: Box<[AtomicU64]>,
}

pub(crate) struct Object {
    pub module: ModuleId,
    pub name: TextId,
    pub addressing: Addressing,
    pub names: Names,
    pub demangle: bool,
    /// The perf map of the process that mapped this, if other sources of names compete with it: the memory has a name
    /// of its own, or a fork has put it in several processes.
    pub perf_map: Option<u32>,
    /// Whether this is anonymous code that can be written to.
    pub writable: bool,
    symbols: OnceLock<Symbols>,
    chains: OnceLock<Option<Chains>>,
    unwind: OnceLock<Option<Box<UnwindTable>>>,
}

impl Object {
    pub fn new(catalog: &Catalog, module: Module, addressing: Addressing, names: Names) -> Self {
        Self {
            module: catalog.add_module(module),
            name: module.name,
            addressing,
            names,
            demangle: false,
            perf_map: None,
            writable: false,
            symbols: OnceLock::new(),
            chains: OnceLock::new(),
            unwind: OnceLock::new(),
        }
    }

    pub fn source(&self) -> Option<&symbols::Object> {
        if let Names::Table(source) = &self.names { Some(source) } else { None }
    }

    /// Why there are no symbols, if a source was looked for.
    pub fn missing(&self) -> Option<&Missing> {
        self.source()?.symbols().err()
    }

    /// The function at `position`, and how far into it that is.
    pub fn function(&self, catalog: &Catalog, position: u64) -> Result<(FunctionId, u32), Unknown> {
        let Symbols { table, met } = self.symbols();
        let index = match (table, &self.names) {
            (Some(table), _) => table.find(position).ok_or(Unknown::NoSymbolHere)?,
            (_, Names::Listed(_)) => (position >> LISTED_SHIFT) as u32,
            _ => return Err(Unknown::NoSymbols),
        };
        self.function_of(catalog, met, index, position).ok_or(Unknown::NoSymbolHere)
    }

    /// The same for a position in symbol number `index`. `met` is the object's own.
    #[inline(always)]
    pub fn function_of(
        &self,
        catalog: &Catalog,
        met: &[AtomicU64],
        index: u32,
        position: u64,
    ) -> Option<(FunctionId, u32)> {
        let word = Some(met.get(index as usize)?.load(Ordering::Acquire)).filter(|&word| word != 0);
        let word = word.unwrap_or_else(|| self.meet(catalog, index as usize));
        Some((FunctionId(word as u32 - 1), (position as u32).wrapping_sub((word >> 32) as u32)))
    }

    pub fn symbols(&self) -> &Symbols {
        self.symbols.get_or_init(|| self.load())
    }

    fn load(&self) -> Symbols {
        let table = self.source().and_then(|source| source.symbols().ok()).cloned();
        let count =
            if let Names::Listed(list) = &self.names { list.len() } else { table.as_ref().map_or(0, SymbolTable::len) };
        Symbols { table, met: (0..count).map(|_| AtomicU64::new(0)).collect() }
    }

    /// Enters a symbol in the catalog, and fills its slot.
    #[cold]
    fn meet(&self, catalog: &Catalog, index: usize) -> u64 {
        let Symbols { table, met } = self.symbols();
        let (symbol, start, position) = match (table.as_ref().map(|table| table.get(index as u32)), &self.names) {
            (Some(symbol), _) => (symbol.name.as_ref().into(), symbol.start, symbol.start),
            (_, Names::Listed(list)) => (list[index].name.clone(), list[index].start, 0),
            _ => Default::default(),
        };
        let id = catalog.add_function(Function {
            symbol,
            module: self.name,
            start,
            inlined: false,
            demangle: self.demangle,
        });
        let word = position << 32 | u64::from(id.0 + 1);
        met[index].store(word, Ordering::Release);
        word
    }

    /// The source positions worked out so far, if the object has any to give.
    #[inline]
    pub fn chains(&self) -> Option<&Chains> {
        let has_any = || match &self.names {
            Names::None => false,
            Names::Table(source) => source.has_debug_info(),
            Names::Listed(list) => list.iter().any(|listed| !listed.lines.is_empty()),
        };
        self.chains.get_or_init(|| has_any().then(DashMap::default)).as_ref()
    }

    /// The source positions of `position`, which lies in `host`. They are worked out once. Unless `with_lines`, they
    /// hold only the inlined functions, and there are none if nothing was inlined.
    pub fn chain(
        &self,
        catalog: &Catalog,
        position: u64,
        host: Option<FunctionId>,
        with_lines: bool,
    ) -> Option<ChainId> {
        let (chains, key) = (self.chains()?, (position, with_lines));
        if let Some(known) = chains.get(&key) {
            return *known;
        }
        let chain = match &self.names {
            Names::Table(source) if with_lines => self.enter(catalog, &source.source_frames(position), host, true),
            Names::Table(source) => self.enter(catalog, &source.source_functions(position), host, false),
            Names::Listed(list) if with_lines => list.get((position >> LISTED_SHIFT) as usize).and_then(|listed| {
                let line = JitLine::at(&listed.lines, position % (1 << LISTED_SHIFT))?;
                Some(catalog.add_chain(&[Spot { inlined: None, file: catalog.add_text(&line.file), line: line.line }]))
            }),
            _ => None,
        };
        chains.insert(key, chain);
        chain
    }

    fn enter(
        &self,
        catalog: &Catalog,
        frames: &[symbols::SourceFrame],
        host: Option<FunctionId>,
        with_lines: bool,
    ) -> Option<ChainId> {
        let host = host.map(|host| catalog.function(host));
        let start = host.map_or(0, |host| host.start);
        let spot = |(level, frame): (usize, &symbols::SourceFrame)| {
            // A function that was split and had one part inlined into the other is still the same function.
            let is_host = level + 1 == frames.len() || frame.function.as_deref() == host.map(|host| &*host.symbol);
            let inlined = (!is_host).then(|| {
                let symbol = frame.function.as_deref().unwrap_or(b"??").into();
                catalog.add_function(Function {
                    symbol,
                    module: self.name,
                    start,
                    inlined: true,
                    demangle: self.demangle,
                })
            });
            Spot { inlined, file: catalog.add_text(frame.file.as_deref().unwrap_or_default()), line: frame.line }
        };
        let spots: Vec<Spot> = frames.iter().enumerate().map(spot).collect();
        spots.iter().any(|spot| with_lines || spot.inlined.is_some()).then(|| catalog.add_chain(&spots))
    }

    pub fn unwind_table(&self) -> Option<&UnwindTable> {
        let load = || {
            let source = self.source().filter(|_| self.addressing == Addressing::File)?;
            let (binary, debug_file) = (source.binary(), source.debug_file());
            (binary.is_some() || debug_file.is_some()).then(|| Box::new(UnwindTable::new(binary, debug_file)))
        };
        self.unwind.get_or_init(load).as_deref()
    }
}
