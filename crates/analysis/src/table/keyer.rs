//! Reads the values of the sort keys from a sample, and finds its context.

use fastreport_format::{Branch, CpuMode, field};
use fastreport_passes::model::{Frame, FunctionId, Location, Sample, TextId};
use fastreport_passes::pass2::SampleBatch;
use fastreport_passes::recording::Recording;
use fastreport_passes::resolve::{FrameCache, Locator};
use fastreport_passes::schedule::{ThreadState, Waker};
use fastreport_profile::Weight;
use fastreport_units::{Moment, Span, Tid};

use super::cell::{Cell, Prediction};
use super::key::{End, Key, Latency};
use super::layout::{ContextId, Contexts, FrameKeys, Layout, SymbolKeyMaker};
use super::options::{Mode, Order};
use super::spec::TableSpec;
use super::symbol_key::SymbolKey;
use crate::labels::{Traced, trace};
use crate::selection::{FilterResult, SampleFilter};

const DEFAULT_TIME_QUANTUM: u64 = 100_000_000;

/// One worker's means of finding contexts.
pub(crate) struct Keyer<'a> {
    spec: &'a TableSpec,
    layout: &'a Layout,
    pub symbols: SymbolKeyMaker<'a>,
    pub filter: SampleFilter<'a>,
    /// Whether all samples of a batch have one total and one context, and weigh their periods.
    takes_batches: bool,
    host: TextId,
    recording: TextId,
    /// The names of [`ThreadState::ALL`], and of the wakers that are no threads.
    states: [TextId; ThreadState::ALL.len()],
    interrupt: TextId,
    /// For each frame, its function if that matches the parent pattern.
    parents: Option<FrameCache<Option<FunctionId>>>,
    /// The cells of the latest context, and its number once that is known.
    cells: Vec<Cell>,
    latest: Option<ContextId>,
    text: Vec<u8>,
}

impl<'a> Keyer<'a> {
    pub fn new(spec: &'a TableSpec, layout: &'a Layout, recording: &'a Recording) -> Self {
        let catalog = &*recording.machine.catalog;
        let is_per_batch =
            |key: &Key| matches!(key, Key::Comm | Key::Thread | Key::Cpu | Key::Socket | Key::Host | Key::Recording);
        Self {
            spec,
            layout,
            symbols: SymbolKeyMaker { catalog, spec, keys: layout.frame_keys },
            filter: SampleFilter::for_table(&spec.query.selection, recording),
            takes_batches: layout.context_keys.iter().chain(&spec.asked.split_by).all(is_per_batch)
                && spec.mode == Mode::Normal
                && !spec.splits_modes(),
            host: catalog.add_text(recording.host.as_bytes()),
            recording: catalog.add_text(recording.name.as_bytes()),
            states: ThreadState::ALL.map(|state| catalog.add_text(state.name().as_bytes())),
            interrupt: catalog.add_text(b"[interrupt]"),
            parents: spec.parent.as_ref().map(|_| FrameCache::new(12)),
            cells: vec![Cell::default(); Contexts::FIXED + layout.context_keys.len()],
            latest: None,
            text: Vec::new(),
        }
    }

    /// What the filter makes of a batch, if all its samples can be counted together.
    #[inline(always)]
    pub fn judge_batch(&self, batch: &SampleBatch<'_>) -> Option<FilterResult> {
        if self.takes_batches { self.filter.judge_batch(batch) } else { None }
    }

    /// What a sample adds to its rows.
    #[inline(always)]
    pub fn weight(&self, sample: &Sample<'_>) -> Weight {
        let period = if self.spec.mode == Mode::Memory { sample.extras.weight.total.max(1) } else { sample.period };
        if self.spec.query.by_latency {
            // The factor keeps the fractions of small periods, and is perf's.
            let parallelism = u64::from(sample.scheduling.parallelism);
            // Each of several samples is rounded by itself, however they were added up.
            let count = if parallelism > 1 { sample.count.max(1) } else { 1 };
            let latency = ((period / count).saturating_mul(1000) / parallelism).saturating_mul(count);
            return Weight { samples: sample.count, period: latency };
        }
        Weight { samples: sample.count, period }
    }

    /// The value of the key that splits tables.
    #[inline(always)]
    pub fn split(&mut self, sample: &Sample<'_>, locator: &mut Locator<'_>) -> Cell {
        self.spec
            .asked
            .split_by
            .as_ref()
            .map_or_else(Cell::default, |key| self.read(key, sample, locator, &Branch::default()))
    }

    #[inline(always)]
    pub fn context(
        &mut self,
        sample: &Sample<'_>,
        locator: &mut Locator<'_>,
        split: Cell,
        branch: &Branch,
    ) -> ContextId {
        self.set(0, Contexts::event_cell(sample.event.key, None));
        self.set(1, split);
        for (index, key) in self.layout.context_keys.iter().enumerate() {
            let cell =
                if matches!(key, Key::Comm) { sample.comm.into() } else { self.read(key, sample, locator, branch) };
            self.set(Contexts::FIXED + index, cell);
        }
        self.latest.unwrap_or_else(|| self.intern())
    }

    /// The twin of the latest context that counts only the samples taken in the same mode as this one.
    pub fn context_by_mode(&mut self, sample: &Sample<'_>) -> ContextId {
        self.set(0, Contexts::event_cell(sample.event.key, Some(sample.location.frame.mode)));
        self.intern()
    }

    #[inline(always)]
    fn set(&mut self, index: usize, cell: Cell) {
        if self.cells[index] != cell {
            self.cells[index] = cell;
            self.latest = None;
        }
    }

    #[inline(never)]
    fn intern(&mut self) -> ContextId {
        *self.latest.insert(self.layout.contexts.intern(&self.cells))
    }

    /// A sample's value for a key. `branch` is the entry of its branch stack that is being counted.
    #[inline(never)]
    fn read(&mut self, key: &Key, sample: &Sample<'_>, locator: &mut Locator<'_>, branch: &Branch) -> Cell {
        let catalog = self.symbols.catalog;
        let machine = locator.machine;
        let extras = sample.extras;
        let location = match key {
            Key::BranchDso(end) | Key::BranchSymbol(end) | Key::BranchAddress(end) | Key::BranchLine(end) => {
                locator.locate_in_either_mode(sample, if *end == End::From { branch.from } else { branch.to })
            }
            Key::DataSymbol | Key::DataDso => {
                locator.locate(sample, Frame::exact(sample.addr, sample.location.frame.mode))
            }
            _ => sample.location,
        };
        let symbol = |keys| SymbolKeyMaker { keys, ..self.symbols }.own(&location, locator);
        let task = |tid, task| Cell::of_task(tid, machine.final_name(task, tid), task);
        let none = FrameKeys::default();
        match key {
            Key::Comm => sample.comm.into(),
            Key::Thread => task(sample.ids.tid, sample.task),
            Key::Process => task(sample.ids.pid.leader(), sample.leader),
            Key::Dso | Key::BranchDso(_) | Key::DataDso => self.symbols.object_name(&location).into(),
            Key::Symbol | Key::BranchSymbol(_) => symbol(FrameKeys::BY_FUNCTION).into(),
            Key::DataSymbol if location.function.is_none() => self.unnamed_data(&location).into(),
            Key::SymbolOffset | Key::BranchAddress(_) | Key::DataSymbol => {
                symbol(FrameKeys { offset: true, ..FrameKeys::BY_FUNCTION }).into()
            }
            Key::SourceLine | Key::BranchLine(_) => symbol(FrameKeys { line: true, ..none }).source.into(),
            Key::SourceFile => symbol(FrameKeys { file: true, ..none }).source.into(),
            Key::SymbolSize => location.function.map_or(0, |id| catalog.function(id).size).into(),
            Key::Cpu => u64::from(sample.cpu.raw()).into(),
            Key::Socket => Cell::of_socket(self.filter.socket_of(sample.cpu)),
            Key::Time => (sample.time.0
                - sample.time.0 % self.spec.asked.time_quantum.unwrap_or(DEFAULT_TIME_QUANTUM).max(1))
            .into(),
            Key::Parent => catalog
                .add_text(self.parent(sample, locator).map_or(b"[other]", |id| catalog.function_name(id).bytes()))
                .into(),
            Key::Cgroup if !sample.event.attr.samples(field::CGROUP) => catalog.add_text(b"N/A").into(),
            Key::Cgroup => machine.cgroup(extras.cgroup).unwrap_or_else(|| catalog.add_text(b"unknown")).into(),
            Key::CgroupId => machine
                .cgroup_namespace(sample.ids.tid, sample.moment)
                .map_or_else(Cell::default, |namespace| Cell([namespace.device, namespace.inode])),
            Key::Trace | Key::Field { .. } => self.traced(key, sample, locator).into(),
            Key::Host => sample.provenance.map_or(self.host, |from| from.host).into(),
            Key::Recording => sample.provenance.map_or(self.recording, |from| from.recording).into(),
            Key::Mispredict => (prediction(branch) as u64).into(),
            Key::Abort => u64::from(branch.aborted).into(),
            Key::InTransaction => u64::from(branch.in_transaction).into(),
            Key::Cycles => u64::from(branch.cycles).into(),
            Key::Latency { which: Latency::Weight, .. } => extras.weight.total.into(),
            Key::Latency { which: Latency::Instruction, .. } => u64::from(extras.weight.instruction_latency).into(),
            Key::Latency { which: Latency::Stage, .. } => u64::from(extras.weight.stage_cycles).into(),
            Key::Memory(aspect) => (extras.data_source & aspect.mask()).into(),
            Key::PhysicalAddress => {
                let mode = if location.frame.mode == CpuMode::Kernel { CpuMode::Kernel } else { CpuMode::User };
                SymbolKey::default().unnamed(mode, extras.physical_address).into()
            }
            Key::DataPageSize => extras.data_page_size.into(),
            Key::CodePageSize => extras.code_page_size.into(),
            Key::State => self.states[sample.scheduling.state as usize].into(),
            Key::Parallelism => u64::from(sample.scheduling.parallelism).into(),
            Key::Waker => match sample.scheduling.waker {
                Waker::Unknown => Cell::of_task(Tid::NONE, TextId::UNKNOWN, None),
                Waker::Interrupt => Cell::of_task(Tid::NONE, self.interrupt, None),
                Waker::Task { ids, time } => {
                    task(ids.tid, machine.image.tasks.at(ids, Moment::at(time), &mut { Span::ALL }).task)
                }
            },
        }
    }

    /// Data without a name goes by its run-time address, not by an offset in its file.
    fn unnamed_data(&self, location: &Location) -> SymbolKey {
        SymbolKey::in_object(self.symbols.object_name(location)).unnamed(location.frame.mode, location.frame.address.0)
    }

    /// The first frame that matches the parent pattern, in the order that call graphs have.
    fn parent(&mut self, sample: &Sample<'_>, locator: &mut Locator<'_>) -> Option<FunctionId> {
        let pattern = self.spec.parent.as_ref()?;
        let outermost = self.spec.stack_order == Order::CallersFirst;
        let matching = |_: &mut Option<FunctionId>, frame| {
            let function = locator.locate(sample, frame).function;
            function.filter(|&id| pattern.is_match(locator.catalog().function_name(id).bytes()))
        };
        let mut parent = None;
        self.parents.as_mut()?.for_each_frame(sample, 0, &mut parent, matching, |parent, function| {
            *parent = if outermost { function.or(*parent) } else { parent.or(function) };
        });
        parent
    }

    fn traced(&mut self, key: &Key, sample: &Sample<'_>, locator: &mut Locator<'_>) -> TextId {
        self.text.clear();
        let what = match key {
            Key::Field { event: Some(event), .. } if !sample.event.name.contains(event) => return TextId::EMPTY,
            Key::Field { name, .. } => Traced::Field(name),
            _ if sample.event.tracepoint.is_none() => return self.symbols.catalog.add_text(b"N/A"),
            _ if self.spec.asked.raw_trace => Traced::Fields,
            _ => Traced::Text,
        };
        trace(&mut self.text, sample, locator, what);
        self.symbols.catalog.add_text(&self.text)
    }
}

fn prediction(branch: &Branch) -> Prediction {
    match (branch.mispredicted, branch.predicted) {
        (true, _) => Prediction::Mispredicted,
        (false, true) => Prediction::Predicted,
        (false, false) => Prediction::Unknown,
    }
}
