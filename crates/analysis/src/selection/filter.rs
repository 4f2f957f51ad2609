//! Holds samples to a [`Selection`].

use fastreport_passes::model::{Catalog, EventInfo, FunctionId, Location, ModuleId, Sample, TextId};
use fastreport_passes::pass2::SampleBatch;
use fastreport_passes::recording::Recording;
use fastreport_passes::resolve::Locator;
use fastreport_units::Cpu;
use foldhash::HashMap;

use super::criteria::Selection;
use super::stack_filter::StackFilter;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FilterResult {
    Shown,
    /// It has no row, but counts in the total.
    Hidden,
    Dropped,
}

/// One worker's selection, with the verdicts that it has reached. Times and CPUs are left to the pass.
pub struct SampleFilter<'a> {
    selection: &'a Selection,
    catalog: &'a Catalog,
    goes_by_task: bool,
    goes_by_code: bool,
    symbol_part: Option<&'a str>,
    /// Whether each of the recording's events is wanted.
    events: Vec<bool>,
    comms: Vec<TextId>,
    /// The `0x` entries among the symbols, which may be offsets or run-time addresses.
    addresses: Vec<u64>,
    /// By CPU.
    sockets: Vec<u32>,
    stacks: Option<Box<StackFilter<'a>>>,
    modules: HashMap<ModuleId, bool>,
    functions: HashMap<FunctionId, bool>,
}

impl<'a> SampleFilter<'a> {
    pub fn new(selection: &'a Selection, recording: &'a Recording) -> Self {
        let symbol_part = selection.symbol_part.as_deref();
        let filter = Self::for_table(selection, recording);
        Self { symbol_part, goes_by_code: filter.goes_by_code || symbol_part.is_some(), ..filter }
    }

    /// One that leaves `symbol_part` aside.
    pub(crate) fn for_table(selection: &'a Selection, recording: &'a Recording) -> Self {
        let catalog = &*recording.machine.catalog;
        let is_wanted = |name: &String| selection.event.as_ref().is_none_or(|wanted| wanted == name);
        let address = |name: &String| u64::from_str_radix(name.strip_prefix("0x")?, 16).ok();
        Self {
            selection,
            catalog,
            goes_by_task: selection.goes_by_task(),
            goes_by_code: selection.goes_by_code(),
            symbol_part: None,
            events: EventInfo::distinct_names(&recording.events).iter().map(is_wanted).collect(),
            comms: selection.comms.iter().map(|comm| catalog.add_text(comm.as_bytes())).collect(),
            addresses: selection.symbols.iter().filter_map(address).collect(),
            sockets: recording.container().and_then(|container| container.features.sockets()).unwrap_or_default(),
            stacks: selection.needs_stacks().then(|| Box::new(StackFilter::new(selection))),
            modules: HashMap::default(),
            functions: HashMap::default(),
        }
    }

    #[inline(always)]
    pub fn shows(&mut self, sample: &Sample<'_>, locator: &mut Locator<'_>) -> bool {
        self.judge(sample, locator) == FilterResult::Shown
    }

    #[inline(always)]
    pub fn judge(&mut self, sample: &Sample<'_>, locator: &mut Locator<'_>) -> FilterResult {
        if !(self.goes_by_task | self.goes_by_code) {
            return FilterResult::Shown;
        }
        match self.judge_anywhere(sample, locator) {
            FilterResult::Shown if !self.shows_location(&sample.location) => FilterResult::Hidden,
            result => result,
        }
    }

    /// The result that all samples of a batch share, or `None` if each must be judged by itself.
    #[inline(always)]
    pub fn judge_batch(&self, batch: &SampleBatch<'_>) -> Option<FilterResult> {
        match (self.goes_by_code, self.goes_by_task) {
            (true, _) => None,
            (false, true) => Some(self.judge_task(batch.first)),
            (false, false) => Some(FilterResult::Shown),
        }
    }

    /// [`Self::judge`] without the objects and symbols, for callers that hold other locations than the sample's own to
    /// those.
    #[inline(never)]
    pub(crate) fn judge_anywhere(&mut self, sample: &Sample<'_>, locator: &mut Locator<'_>) -> FilterResult {
        let by_task = self.judge_task(sample);
        if by_task == FilterResult::Dropped || (self.selection.hide_unresolved && sample.location.function.is_none()) {
            return FilterResult::Dropped;
        }
        match self.stacks.as_mut().map(|stacks| stacks.judge(sample, locator)) {
            Some(verdict) if !verdict.is_in_focus => FilterResult::Dropped,
            Some(verdict) if !verdict.has_parent => FilterResult::Hidden,
            _ => by_task,
        }
    }

    /// Whether a location is in one of the objects and symbols.
    pub(crate) fn shows_location(&mut self, location: &Location) -> bool {
        let Selection { dsos, symbols, .. } = self.selection;
        let catalog = self.catalog;
        let listed = |list: &[String], name: &[u8]| list.iter().any(|wanted| wanted.as_bytes() == name);
        let in_dso = dsos.is_empty()
            || *self.modules.entry(location.module).or_insert_with(|| {
                let module = catalog.module(location.module);
                [module.name, module.path].iter().any(|&name| listed(dsos, catalog.text(name).bytes()))
            });
        if !in_dso || (symbols.is_empty() && self.symbol_part.is_none()) {
            return in_dso;
        }
        let is_named = location.function.is_some_and(|function| {
            *self.functions.entry(function).or_insert_with(|| {
                let name = catalog.function_name(function);
                (symbols.is_empty() || listed(symbols, name.bytes()))
                    && self.symbol_part.is_none_or(|part| name.safe_string().contains(part))
            })
        });
        is_named || self.addresses.iter().any(|address| [location.offset.0, location.frame.address.0].contains(address))
    }

    pub(crate) fn socket_of(&self, cpu: Cpu) -> Option<u32> {
        self.sockets.get(cpu.known()? as usize).copied()
    }

    fn judge_task(&self, sample: &Sample<'_>) -> FilterResult {
        fn allows<T: PartialEq>(list: &[T], value: T) -> bool {
            list.is_empty() || list.contains(&value)
        }
        let Selection { pids, tids, socket, parallelism, states, .. } = self.selection;
        let scheduling = sample.scheduling;
        if !self.events[sample.event.index] {
            FilterResult::Dropped
        } else if allows(&self.comms, sample.comm)
            && allows(pids, sample.ids.pid)
            && allows(tids, sample.ids.tid)
            && allows(states, scheduling.state)
            && (parallelism.is_empty() || parallelism.iter().any(|counts| counts.contains(&scheduling.parallelism)))
            && (socket.is_none() || *socket == self.socket_of(sample.cpu))
        {
            FilterResult::Shown
        } else {
            FilterResult::Hidden
        }
    }
}
