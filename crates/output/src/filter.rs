//! Choosing samples by task, object and symbol.

use fastreport_engine::internal::{Catalog, FunctionId, ModuleId, Place, Sample, TextId};
use foldhash::HashMap;

/// Each list that is not empty must hold the sample's own value. Names are matched whole.
#[derive(Clone, Debug, Default)]
pub struct Filters {
    pub comms: Vec<String>,
    pub pids: Vec<u32>,
    pub tids: Vec<u32>,
    /// Base names or paths.
    pub dsos: Vec<String>,
    /// Names, or `0x` addresses.
    pub symbols: Vec<String>,
}

impl Filters {
    pub fn is_empty(&self) -> bool {
        let Self { comms, pids, tids, dsos, symbols } = self;
        comms.len() + pids.len() + tids.len() + dsos.len() + symbols.len() == 0
    }
}

/// One worker's filters, with the verdicts that it has reached.
pub(crate) struct Sieve<'a> {
    filters: &'a Filters,
    catalog: &'a Catalog,
    any: bool,
    comms: Vec<TextId>,
    addresses: Vec<u64>,
    modules: HashMap<ModuleId, bool>,
    functions: HashMap<FunctionId, bool>,
}

impl<'a> Sieve<'a> {
    pub fn new(filters: &'a Filters, catalog: &'a Catalog) -> Self {
        let Filters { comms, symbols, .. } = filters;
        Self {
            filters,
            catalog,
            any: !filters.is_empty(),
            comms: comms.iter().map(|comm| catalog.add_text(comm.as_bytes())).collect(),
            addresses: symbols
                .iter()
                .filter_map(|name| u64::from_str_radix(name.strip_prefix("0x")?, 16).ok())
                .collect(),
            modules: HashMap::default(),
            functions: HashMap::default(),
        }
    }

    #[inline(always)]
    pub fn keeps(&mut self, sample: &Sample<'_>) -> bool {
        !self.any || (self.keeps_task(sample.pid, sample.tid, sample.comm) && self.keeps_place(&sample.place))
    }

    pub fn keeps_task(&self, pid: u32, tid: u32, comm: TextId) -> bool {
        fn allows<T: PartialEq>(list: &[T], value: T) -> bool {
            list.is_empty() || list.contains(&value)
        }
        allows(&self.comms, comm) && allows(&self.filters.pids, pid) && allows(&self.filters.tids, tid)
    }

    pub fn keeps_place(&mut self, place: &Place) -> bool {
        let (catalog, Filters { dsos, symbols, .. }) = (self.catalog, self.filters);
        let listed = |list: &[String], name: &[u8]| list.iter().any(|wanted| wanted.as_bytes() == name);
        let in_dso = dsos.is_empty()
            || *self.modules.entry(place.module).or_insert_with(|| {
                let module = catalog.module(place.module);
                [module.name, module.path].iter().any(|&name| listed(dsos, catalog.text(name).bytes()))
            });
        let mut named = |function| {
            *self.functions.entry(function).or_insert_with(|| listed(symbols, catalog.function_name(function).bytes()))
        };
        let at_address = || self.addresses.iter().any(|address| [place.offset, place.frame.address].contains(address));
        in_dso && (symbols.is_empty() || place.function.is_some_and(&mut named) || at_address())
    }
}
