//! From a sample to the rows that it counts for.
//!
//! A row is a *context* and a [`Site`]. The context holds the keys that are the same for all frames of a sample (its
//! event, command, CPU, ...) and is interned, as it seldom changes from one sample to the next.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use dashmap::DashMap;
use fastreport_engine::internal::{
    Catalog, EventKey, Frame, FrameCache, FunctionId, Locator, Place, Recording, Sample, Spot, TextId,
};
use fastreport_format::{Branch, CpuMode, field};
use fastreport_image::Span;
use foldhash::HashMap;
use foldhash::fast::RandomState;

use super::cell::{Cell, Site};
use super::key::{End, Key, Latency};
use super::spec::{Mode, Spec};
use crate::filter::Sieve;
use crate::text::{Traced, source_file, source_line, trace};

/// A worker forgets the contexts it has met once they are this many.
const LOCAL_CONTEXTS: usize = 4096;
const DEFAULT_TIME_QUANTUM: u64 = 100_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct RowKey {
    pub context: u32,
    pub site: Site,
}

impl Hash for RowKey {
    /// Two words are hashed in one step.
    #[inline(always)]
    fn hash<H: Hasher>(&self, state: &mut H) {
        let Cell(scope, at) = self.site.cell();
        state.write_u64(scope ^ u64::from(self.context).rotate_right(20));
        state.write_u64(at);
    }
}

#[derive(Default)]
pub(super) struct Contexts {
    numbers: DashMap<Arc<[Cell]>, u32, RandomState>,
    /// Each starts with the event and mode, then the value of the key that splits tables.
    cells: boxcar::Vec<Arc<[Cell]>>,
}

impl Contexts {
    const FIXED: usize = 2;

    fn number(&self, cells: Arc<[Cell]>) -> u32 {
        *self.numbers.entry(cells.clone()).or_insert_with(|| self.cells.push(cells) as u32)
    }

    pub fn len(&self) -> usize {
        self.cells.count()
    }

    /// The event, the mode (for a context that counts one mode only) and the value that splits tables.
    pub fn table(&self, context: u32) -> (EventKey, Option<u64>, Cell) {
        let cells = &self.cells[context as usize];
        (EventKey(cells[0].0 as u32), cells[0].1.checked_sub(1), cells[1])
    }

    /// The values of the layout's context keys.
    #[inline]
    pub fn values(&self, context: u32) -> &[Cell] {
        &self.cells[context as usize][Self::FIXED..]
    }
}

/// Which keys make a row.
#[derive(Clone)]
pub(super) struct Layout {
    pub contexts: Arc<Contexts>,
    pub context_keys: Vec<Key>,
    pub frame_keys: FrameKeys,
    pub children: bool,
    wants_parent: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct FrameKeys {
    pub dso: bool,
    pub symbol: bool,
    pub offset: bool,
    pub line: bool,
    pub file: bool,
}

impl Layout {
    /// One layout for each level of a hierarchy, or else just one.
    pub fn levels(spec: &Spec) -> Vec<Self> {
        let keys: Vec<_> = spec.keys().cloned().collect();
        let first = if spec.request.hierarchy { 1 } else { keys.len() };
        let layout = |keys: &[Key]| {
            let has = |key| keys.contains(&key);
            let (offset, line, file) = (has(Key::SymbolOffset), has(Key::SourceLine), has(Key::SourceFile));
            Self {
                contexts: Arc::default(),
                context_keys: keys.iter().filter(|key| !key.is_per_frame()).cloned().collect(),
                frame_keys: FrameKeys { dso: has(Key::Dso), symbol: offset || has(Key::Symbol), offset, line, file },
                children: spec.children,
                wants_parent: spec.parent.is_some(),
            }
        };
        (first..=keys.len()).map(|count| layout(&keys[..count])).collect()
    }

    pub fn needs_stacks(&self) -> bool {
        self.children || self.wants_parent
    }

    /// A row's value for one of the layout's keys.
    #[inline]
    pub fn cell(&self, key: &Key, row: &RowKey, catalog: &Catalog) -> Cell {
        match key {
            Key::Dso => row.site.object_name().into(),
            Key::Symbol | Key::SymbolOffset => row.site.cell(),
            Key::SourceFile if self.frame_keys.line => {
                let line = catalog.text(TextId(row.site.source)).bytes();
                let is_line =
                    |&colon: &usize| colon + 1 < line.len() && line[colon + 1..].iter().all(u8::is_ascii_digit);
                catalog
                    .add_text(&line[..line.iter().rposition(|&byte| byte == b':').filter(is_line).unwrap_or(0)])
                    .into()
            }
            Key::SourceLine | Key::SourceFile => TextId(row.site.source).into(),
            _ => {
                let index = self.context_keys.iter().position(|own| own == key);
                index.map_or_else(Cell::default, |index| self.contexts.values(row.context)[index])
            }
        }
    }
}

/// Makes sites out of places.
#[derive(Clone, Copy)]
pub(super) struct SiteMaker<'a> {
    pub catalog: &'a Catalog,
    pub spec: &'a Spec,
    pub keys: FrameKeys,
}

impl SiteMaker<'_> {
    /// The site of a sample's own address. Self stays with the symbol, whatever was inlined into it.
    #[inline(always)]
    pub fn own(&self, place: &Place, locator: &Locator<'_>) -> Site {
        let chain = if self.keys.line || self.keys.file { locator.chain(place) } else { None };
        self.site(place, place.function, chain.and_then(|chain| self.catalog.chain(chain).first()))
    }

    /// Whether it is plain at a glance that nothing is inlined at a place, or that it is not to be shown.
    #[inline(always)]
    pub fn has_one_level(&self, place: &Place, locator: &Locator<'_>) -> bool {
        self.spec.request.no_inline || !locator.may_have_chain(place)
    }

    /// The frame of a sample's own place, if in a stack it would make the sample's own site and no other.
    #[inline(always)]
    pub fn own_frame(&self, place: &Place, locator: &Locator<'_>) -> Option<Frame> {
        self.has_one_level(place, locator).then_some(place.frame)
    }

    /// Calls `each` with the function and source position of each level of a stack frame, innermost first.
    #[inline]
    pub fn levels(
        &self,
        place: &Place,
        locator: &Locator<'_>,
        lines: bool,
        mut each: impl FnMut(Option<FunctionId>, Option<&Spot>),
    ) {
        let request = &self.spec.request;
        if request.hide_unresolved && place.function.is_none() {
            return;
        }
        let inline = !request.no_inline && place.function.is_some();
        let chain = if lines { locator.chain(place) } else { inline.then(|| locator.inlined_calls(place)).flatten() };
        match chain.map(|chain| self.catalog.chain(chain)) {
            Some(spots) if inline => spots.iter().for_each(|spot| each(spot.inlined.or(place.function), Some(spot))),
            spots => each(place.function, spots.and_then(<[Spot]>::first)),
        }
    }

    #[inline(always)]
    pub fn site(&self, place: &Place, function: Option<FunctionId>, spot: Option<&Spot>) -> Site {
        let keys = self.keys;
        // Equal offsets in different objects are different code, whether or not the object is shown.
        let mut site = if keys.dso || keys.symbol { Site::object(self.object_name(place)) } else { Site::default() };
        if keys.symbol {
            site = match function {
                Some(function) => site.function(place.frame.mode, function, if keys.offset { place.within } else { 0 }),
                None => site.address(place.frame.mode, place.offset),
            };
        }
        if keys.line || keys.file {
            site.source = self.source(place, spot).0;
        }
        site
    }

    #[inline(always)]
    fn object_name(&self, place: &Place) -> TextId {
        if self.spec.request.full_dso_path { self.catalog.module(place.module).path } else { place.module_name }
    }

    #[inline(never)]
    fn source(&self, place: &Place, spot: Option<&Spot>) -> TextId {
        thread_local!(static TEXT: std::cell::RefCell<Vec<u8>> = const { std::cell::RefCell::new(Vec::new()) });
        let (catalog, full) = (self.catalog, self.spec.request.full_source_path);
        if !self.keys.line {
            return spot.map_or(TextId::EMPTY, |spot| catalog.add_text(source_file(catalog, spot, full)));
        }
        TEXT.with_borrow_mut(|text| {
            text.clear();
            source_line(text, catalog, place, spot, full);
            catalog.add_text(text)
        })
    }
}

/// What a sample is to a report.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    Shown,
    /// It has no row, but counts in the total.
    Hidden,
    Dropped,
}

/// One worker's means of finding contexts.
pub(super) struct Keyer<'a> {
    spec: &'a Spec,
    layout: &'a Layout,
    pub sites: SiteMaker<'a>,
    pub sieve: Sieve<'a>,
    /// Whether any option beside the filters can hide or drop a sample.
    picky: bool,
    /// Whether all samples of a streak are shown, in one table and one context, and weigh their periods.
    pub is_steady: bool,
    host: TextId,
    recording: TextId,
    sockets: Vec<u32>,
    parents: Option<FrameCache<u32>>,
    parent: Option<FunctionId>,
    /// The cells and the number of the latest context.
    cells: Vec<Cell>,
    latest: Option<u32>,
    known: HashMap<Arc<[Cell]>, u32>,
    text: Vec<u8>,
}

impl<'a> Keyer<'a> {
    pub fn new(spec: &'a Spec, layout: &'a Layout, recording: &'a Recording) -> Self {
        let (catalog, request) = (&*recording.machine.catalog, &spec.request);
        let picky = request.hide_unresolved || request.socket.is_some() || spec.parent.is_some();
        let is_steady =
            |key: &Key| matches!(key, Key::Comm | Key::Thread | Key::Cpu | Key::Socket | Key::Host | Key::Recording);
        let keys_are_steady = layout.context_keys.iter().chain(&spec.split).all(is_steady);
        Self {
            spec,
            layout,
            sites: SiteMaker { catalog, spec, keys: layout.frame_keys },
            sieve: Sieve::new(&request.filters, catalog),
            picky,
            is_steady: keys_are_steady
                && !picky
                && request.filters.is_empty()
                && spec.mode == Mode::Normal
                && !spec.splits_modes(),
            host: catalog.add_text(recording.host.as_bytes()),
            recording: catalog.add_text(recording.name.as_bytes()),
            sockets: recording.container().and_then(|container| container.features.sockets()).unwrap_or_default(),
            parents: spec.parent.as_ref().map(|_| FrameCache::new(12)),
            parent: None,
            cells: vec![Cell::default(); Contexts::FIXED + layout.context_keys.len()],
            latest: None,
            known: HashMap::default(),
            text: Vec::new(),
        }
    }

    /// Must be asked first, for each sample. `by_place` says whether the object and symbol filters apply to its address.
    #[inline(always)]
    pub fn standing(&mut self, sample: &Sample<'_>, locator: &mut Locator<'_>, by_place: bool) -> Standing {
        let standing = if self.picky { self.picky_standing(sample, locator) } else { Standing::Shown };
        let kept = if by_place {
            self.sieve.keeps(sample)
        } else {
            self.sieve.keeps_task(sample.pid, sample.tid, sample.comm)
        };
        if standing == Standing::Shown && !kept { Standing::Hidden } else { standing }
    }

    fn picky_standing(&mut self, sample: &Sample<'_>, locator: &mut Locator<'_>) -> Standing {
        let request = &self.spec.request;
        if request.hide_unresolved && sample.place.function.is_none() {
            return Standing::Dropped;
        }
        self.find_parent(sample, locator);
        let elsewhere = request.socket.is_some_and(|socket| socket != self.socket(sample));
        if elsewhere || (request.exclude_other && self.parent.is_none()) { Standing::Hidden } else { Standing::Shown }
    }

    /// Finds the first frame that matches the pattern, in the order that call graphs have.
    fn find_parent(&mut self, sample: &Sample<'_>, locator: &mut Locator<'_>) {
        let (Some(pattern), Some(cache)) = (&self.spec.parent, &mut self.parents) else { return };
        let outermost = self.spec.graph.as_ref().map_or(self.spec.children, |graph| graph.callers_first);
        let matching = |_: &mut u32, frame| {
            let function = locator.place(sample, frame).function;
            function
                .filter(|&id| pattern.is_match(locator.catalog().function_name(id).bytes()))
                .map_or(0, |id| id.0 + 1)
        };
        let mut found = 0;
        cache.walk(sample, 0, &mut found, matching, |found, id| {
            if id != 0 && (outermost || *found == 0) {
                *found = id;
            }
        });
        self.parent = found.checked_sub(1).map(FunctionId);
    }

    /// The value of the key that splits tables.
    #[inline(always)]
    pub fn split(&mut self, sample: &Sample<'_>, locator: &mut Locator<'_>) -> Cell {
        self.spec.split.as_ref().map_or_else(Cell::default, |key| self.read(key, sample, locator, &Branch::default()))
    }

    #[inline(always)]
    pub fn context(&mut self, sample: &Sample<'_>, locator: &mut Locator<'_>, split: Cell, branch: &Branch) -> u32 {
        self.set(0, Cell(sample.event.key.0.into(), 0));
        self.set(1, split);
        for (index, key) in self.layout.context_keys.iter().enumerate() {
            let cell =
                if matches!(key, Key::Comm) { sample.comm.into() } else { self.read(key, sample, locator, branch) };
            self.set(Contexts::FIXED + index, cell);
        }
        self.latest.unwrap_or_else(|| self.intern())
    }

    /// The twin of the latest context that counts only the samples taken in `mode`.
    pub fn context_by_mode(&mut self, mode: CpuMode) -> u32 {
        self.set(0, Cell(self.cells[0].0, 1 + mode as u64));
        self.intern()
    }

    #[inline(always)]
    fn set(&mut self, index: usize, cell: Cell) {
        if self.cells[index] != cell {
            (self.cells[index], self.latest) = (cell, None);
        }
    }

    #[inline(never)]
    fn intern(&mut self) -> u32 {
        let number = self.known.get(&self.cells[..]).copied().unwrap_or_else(|| {
            if self.known.len() >= LOCAL_CONTEXTS {
                self.known.clear();
            }
            let contexts = &self.layout.contexts;
            let shared = contexts.numbers.get(&self.cells[..]).map(|entry| (entry.key().clone(), *entry.value()));
            let (cells, number) = shared.unwrap_or_else(|| {
                let cells: Arc<[Cell]> = self.cells[..].into();
                (cells.clone(), contexts.number(cells))
            });
            *self.known.entry(cells).or_insert(number)
        });
        *self.latest.insert(number)
    }

    fn socket(&self, sample: &Sample<'_>) -> u32 {
        self.sockets.get(sample.cpu as usize).copied().unwrap_or(u32::MAX)
    }

    #[inline(never)]
    fn read(&mut self, key: &Key, sample: &Sample<'_>, locator: &mut Locator<'_>, branch: &Branch) -> Cell {
        let (catalog, machine, extras, request) =
            (self.sites.catalog, locator.machine, sample.extras, &self.spec.request);
        let place = match key {
            Key::BranchDso(end) | Key::BranchSymbol(end) | Key::BranchAddress(end) | Key::BranchLine(end) => {
                locator.place_in_either_mode(sample, if *end == End::From { branch.from } else { branch.to })
            }
            Key::DataSymbol | Key::DataDso => {
                let mut place = locator.place(sample, Frame::exact(sample.addr, sample.place.frame.mode));
                place.offset = sample.addr;
                place
            }
            _ => sample.place,
        };
        let site = |keys| SiteMaker { keys, ..self.sites }.own(&place, locator);
        let task = |id: u32, task: Option<fastreport_image::TaskId>| {
            let name = machine.final_name(task).unwrap_or_else(|| machine.placeholder_name(id));
            Cell(u64::from(name.0) << 32 | u64::from(id), task.map_or(0, |task| task.0.into()))
        };
        let none = FrameKeys::default();
        match key {
            Key::Comm => sample.comm.into(),
            Key::Thread => task(sample.tid, sample.task),
            Key::Process => {
                task(sample.pid, machine.image.tasks.at(sample.pid, sample.pid, sample.moment, &mut { Span::ALL }).task)
            }
            Key::Dso | Key::BranchDso(_) | Key::DataDso => self.sites.object_name(&place).into(),
            Key::Symbol | Key::BranchSymbol(_) => site(FrameKeys { symbol: true, ..none }).cell(),
            Key::SymbolOffset | Key::BranchAddress(_) | Key::DataSymbol => {
                site(FrameKeys { symbol: true, offset: true, ..none }).cell()
            }
            Key::SourceLine | Key::BranchLine(_) => TextId(site(FrameKeys { line: true, ..none }).source).into(),
            Key::SourceFile => TextId(site(FrameKeys { file: true, ..none }).source).into(),
            Key::Cpu => u64::from(sample.cpu).into(),
            Key::Socket => u64::from(self.socket(sample)).into(),
            Key::Time => {
                (sample.time - sample.time % request.time_quantum.unwrap_or(DEFAULT_TIME_QUANTUM).max(1)).into()
            }
            Key::Parent => {
                catalog.add_text(self.parent.map_or(b"[other]", |id| catalog.function_name(id).bytes())).into()
            }
            Key::Cgroup if !sample.event.attr.samples(field::CGROUP) => catalog.add_text(b"N/A").into(),
            Key::Cgroup => machine.cgroup(extras.cgroup).unwrap_or_else(|| catalog.add_text(b"unknown")).into(),
            Key::CgroupId => machine
                .cgroup_namespace(sample.tid, sample.moment)
                .map_or_else(Cell::default, |(device, inode)| Cell(device, inode)),
            Key::Trace | Key::Field { .. } => self.traced(key, sample, locator).into(),
            Key::Host => sample.origin.map_or(self.host, |(host, _)| host).into(),
            Key::Recording => sample.origin.map_or(self.recording, |(_, recording)| recording).into(),
            Key::Mispredict => if branch.mispredicted { 2 } else { u64::from(branch.predicted) }.into(),
            Key::Abort => u64::from(branch.aborted).into(),
            Key::InTransaction => u64::from(branch.in_transaction).into(),
            Key::Cycles => u64::from(branch.cycles).into(),
            Key::Latency { which: Latency::Weight, .. } => extras.weight.total.into(),
            Key::Latency { which: Latency::Instruction, .. } => u64::from(extras.weight.instruction_latency).into(),
            Key::Latency { which: Latency::Stage, .. } => u64::from(extras.weight.stage_cycles).into(),
            Key::Memory(aspect) => (extras.data_source & aspect.mask()).into(),
            Key::PhysicalAddress => Site::default()
                .address(
                    if place.frame.mode == CpuMode::Kernel { CpuMode::Kernel } else { CpuMode::User },
                    extras.physical_address,
                )
                .cell(),
            Key::DataPageSize => extras.data_page_size.into(),
            Key::CodePageSize => extras.code_page_size.into(),
        }
    }

    fn traced(&mut self, key: &Key, sample: &Sample<'_>, locator: &mut Locator<'_>) -> TextId {
        self.text.clear();
        let what = match key {
            Key::Field { event: Some(event), .. } if !sample.event.name.contains(event) => return TextId::EMPTY,
            Key::Field { name, .. } => Traced::Field(name),
            _ if sample.event.tracepoint.is_none() => return self.sites.catalog.add_text(b"N/A"),
            _ if self.spec.request.raw_trace => Traced::Fields,
            _ => Traced::Text,
        };
        trace(&mut self.text, sample, locator, what);
        self.sites.catalog.add_text(&self.text)
    }
}
