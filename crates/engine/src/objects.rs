//! The things that a recording maps, and how each gets its names.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use dashmap::DashMap;
use fastreport_symbols::{self as symbols, Missing, SymbolTable};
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
}

struct Symbols {
    table: Option<SymbolTable>,
    /// For each symbol, the low half of its start and its function plus one, or zero until it is first met. They share
    /// a word because on this path each cache miss counts.
    met: Box<[AtomicU64]>,
}

pub(crate) struct Object {
    pub module: ModuleId,
    pub name: TextId,
    pub addressing: Addressing,
    pub names: Names,
    pub demangle: bool,
    /// The perf map to try first, for memory that has a name of its own and may yet hold generated code.
    pub perf_map: Option<u32>,
    symbols: OnceLock<Symbols>,
    chains: OnceLock<Option<DashMap<u64, Option<ChainId>, RandomState>>>,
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
    #[inline(always)]
    pub fn function(&self, catalog: &Catalog, position: u64) -> Result<(FunctionId, u32), Unknown> {
        let Symbols { table, met } = self.symbols.get_or_init(|| self.load());
        let index = match (table, &self.names) {
            (Some(table), _) => table.find(position).ok_or(Unknown::NoSymbolHere)? as usize,
            (_, Names::Listed(_)) => (position >> LISTED_SHIFT) as usize,
            _ => return Err(Unknown::NoSymbols),
        };
        let slot = met.get(index).ok_or(Unknown::NoSymbolHere)?;
        let word = Some(slot.load(Ordering::Acquire)).filter(|&word| word != 0);
        let word = word.unwrap_or_else(|| self.meet(catalog, table.as_ref(), index, slot));
        Ok((FunctionId(word as u32 - 1), (position as u32).wrapping_sub((word >> 32) as u32)))
    }

    fn load(&self) -> Symbols {
        let table = self.source().and_then(|source| source.symbols().ok()).cloned();
        let count =
            if let Names::Listed(list) = &self.names { list.len() } else { table.as_ref().map_or(0, SymbolTable::len) };
        Symbols { table, met: (0..count).map(|_| AtomicU64::new(0)).collect() }
    }

    /// Enters a symbol in the catalog, and fills its slot.
    #[cold]
    fn meet(&self, catalog: &Catalog, table: Option<&SymbolTable>, index: usize, slot: &AtomicU64) -> u64 {
        let (symbol, start, position) = match (table.map(|table| table.get(index as u32)), &self.names) {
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
        slot.store(word, Ordering::Release);
        word
    }

    /// The source positions worked out so far, if the object has any to give.
    #[inline]
    pub fn chains(&self) -> Option<&DashMap<u64, Option<ChainId>, RandomState>> {
        self.chains.get_or_init(|| self.source()?.has_debug_info().then(DashMap::default)).as_ref()
    }

    /// The source positions of `position`, which lies in `host`. They are worked out once.
    #[inline]
    pub fn chain(&self, catalog: &Catalog, position: u64, host: Option<FunctionId>) -> Option<ChainId> {
        let (chains, source) = (self.chains()?, self.source()?);
        if let Some(known) = chains.get(&position) {
            return *known;
        }
        let frames = source.source_frames(position);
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
        let chain = (!spots.is_empty()).then(|| catalog.add_chain(&spots));
        chains.insert(position, chain);
        chain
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
