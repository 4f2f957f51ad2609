//! The mappings that a sample's addresses lie in, wherever a simple reader might think otherwise.

use fastreport_format::write::Writer;
use fastreport_format::{CpuMode, Endian, Reader, field};
use fastreport_image::{Lookup, Mapping, MapsSnapshot, ObjectId, Route};
use fastreport_passes::model::{Frame, Sample};
use fastreport_passes::pass1::ObjectKind;
use fastreport_passes::resolve::{Locator, Machine};
use fastreport_units::{Bias, Moment, Pid, Point, RuntimeAddr, Span, TaskIds};

use crate::plan::Plan;

const RANGE_SLOTS: usize = 512;
const PROCESS_SLOTS: usize = 64;

/// What a stretch of addresses shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Content {
    /// [`ObjectId::UNMAPPED`] where nothing is mapped.
    pub object: ObjectId,
    pub bias: Bias,
    /// The names come from the perf map that goes with the object.
    pub by_perf_map: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RequiredMapping {
    pub span: Span<RuntimeAddr>,
    pub content: Content,
    /// The recorded mappings say so too, and only an earlier hint can be in the way.
    pub is_recorded: bool,
}

impl RequiredMapping {
    pub const SIZE: usize = 32;

    /// The part of a mapping within `span`, unless no record can give it.
    fn of(plan: &Plan<'_>, mapping: &Mapping, span: Span<RuntimeAddr>, by_perf_map: bool) -> Option<Self> {
        let kind = plan.key(mapping.object)?.kind;
        let span = match kind {
            // Readers take these to start where their mapping does.
            ObjectKind::Vdso { .. } | ObjectKind::KernelSymbol => mapping.span,
            ObjectKind::Kernel { .. } | ObjectKind::KernelModule { .. } => return None,
            _ => span.intersection(mapping.span),
        };
        let is_absolute = by_perf_map || matches!(kind, ObjectKind::Generated { .. } | ObjectKind::Data);
        let bias = if is_absolute { Bias::ZERO } else { mapping.bias() };
        Some(Self { span, content: Content { object: mapping.object, bias, by_perf_map }, is_recorded: false })
    }

    pub fn encode(&self, to: &mut Writer<'_>) {
        let Content { object, bias, by_perf_map } = self.content;
        to.words([self.span.start.0, self.span.end.0, bias.0])
            .u32(object.0)
            .u16(by_perf_map.into())
            .u16(self.is_recorded.into());
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut from = Reader::new(bytes, Endian::Little);
        let span = Span { start: RuntimeAddr(from.u64()?), end: RuntimeAddr(from.u64()?) };
        let bias = Bias(from.u64()?);
        let content = Content { bias, object: ObjectId(from.u32()?), by_perf_map: from.u16()? != 0 };
        Some(Self { span, content, is_recorded: from.u16()? != 0 })
    }
}

#[derive(Clone, Copy)]
struct Range {
    maps: MapsSnapshot,
    found: Lookup,
    /// Whether the names here may come from elsewhere than the mapped object.
    is_ambiguous: bool,
}

pub(crate) struct MappingFinder<'a> {
    plan: &'a Plan<'a>,
    machine: &'a Machine,
    ranges: Vec<Range>,
    /// A pid, when the answer holds, and when its leader exited.
    processes: Vec<(Pid, Span<Moment>, Option<Moment>)>,
    required_mappings: Vec<RequiredMapping>,
}

impl<'a> MappingFinder<'a> {
    pub fn new(plan: &'a Plan<'a>) -> Self {
        let found = Lookup { mapping: None, beneath: None, route: Route::Exact, range: Span::EMPTY };
        let ranges = vec![Range { maps: MapsSnapshot::EMPTY, found, is_ambiguous: false }; RANGE_SLOTS];
        let processes = vec![(Pid::NONE, Span::EMPTY, None); PROCESS_SLOTS];
        Self { plan, machine: &plan.recording.machine, ranges, processes, required_mappings: Vec::new() }
    }

    pub fn required_mappings(
        &mut self,
        sample: &Sample<'_>,
        process: Pid,
        locator: &mut Locator<'_>,
    ) -> &[RequiredMapping] {
        self.required_mappings.clear();
        // `perf script` forgets a process's mappings when its leader exits.
        let requires_all = self.plan.remaps || self.has_lost_leader(process, sample.moment);
        let mut look_at = |frame| self.look_at(sample, frame, requires_all, locator);
        look_at(sample.location.frame);
        sample.stack.frames().for_each(&mut look_at);
        let branches = sample.extras.branches.iter().flat_map(|branch| [branch.from, branch.to]);
        let others = branches.chain(sample.event.attr.samples(field::ADDR).then_some(sample.addr));
        others.for_each(|address| look_at(Frame::exact(address, CpuMode::User)));
        &self.required_mappings
    }

    fn has_lost_leader(&mut self, pid: Pid, moment: Moment) -> bool {
        let slot = &mut self.processes[pid.raw() as usize % PROCESS_SLOTS];
        if slot.0 != pid || !slot.1.contains(moment) {
            let tasks = &self.machine.image.tasks;
            let mut valid = Span::ALL;
            let died = tasks.at(TaskIds::leader_of(pid), moment, &mut valid).task.and_then(|task| tasks.get(task).died);
            *slot = (pid, valid, died);
        }
        slot.2.is_some_and(|died| died <= moment)
    }

    #[inline]
    fn look_at(&mut self, sample: &Sample<'_>, frame: Frame, requires_all: bool, locator: &mut Locator<'_>) {
        let maps = sample.spaces.of(frame.mode);
        let address = frame.lookup_address();
        let hash = (address.0 >> 17 ^ maps.hint() << 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let slot = (hash >> 48) as usize % RANGE_SLOTS;
        if self.ranges[slot].maps != maps || !self.ranges[slot].found.range.contains(address) {
            self.ranges[slot] = self.look_up(maps, address);
        }
        let range = &self.ranges[slot];
        let is_required = requires_all && frame.mode == CpuMode::User;
        let may_need_hint = match range.found.mapping {
            Some(_) => is_required || range.is_ambiguous || range.found.route != Route::Exact,
            None => frame.mode == CpuMode::User && self.plan.ever_mapped.contains(address),
        };
        if may_need_hint {
            let required = self.required(sample, frame, range, is_required, locator);
            self.required_mappings.extend(required.filter(|required| !self.required_mappings.contains(required)));
        }
    }

    #[inline(never)]
    fn look_up(&self, maps: MapsSnapshot, address: RuntimeAddr) -> Range {
        let spaces = &self.machine.image.spaces;
        let found = spaces.find(maps, address);
        let has_perf_map = |id| self.machine.object(spaces.mapping(id).object).perf_map.is_some();
        Range { maps, found, is_ambiguous: found.beneath.is_some() || found.mapping.is_some_and(has_perf_map) }
    }

    #[inline(never)]
    fn required(
        &self,
        sample: &Sample<'_>,
        frame: Frame,
        range: &Range,
        is_required: bool,
        locator: &mut Locator<'_>,
    ) -> Option<RequiredMapping> {
        let spaces = &self.machine.image.spaces;
        let found = range.found;
        let Some(top) = found.mapping.map(|id| spaces.mapping(id)) else {
            let span = Span { start: frame.lookup_address(), end: frame.lookup_address().saturating_add(1) };
            let content = Content { object: ObjectId::UNMAPPED, bias: Bias::ZERO, by_perf_map: false };
            return Some(RequiredMapping { span, content, is_recorded: true });
        };
        let named_by =
            range.is_ambiguous.then(|| locator.locate(sample, frame).object).filter(|&object| object != top.object);
        let moved_text = found.beneath.map(|id| spaces.mapping(id)).filter(|file| Some(file.object) == named_by);
        let span = found.range.intersection(top.span);
        let required = RequiredMapping::of(
            self.plan,
            moved_text.unwrap_or(top),
            span,
            moved_text.is_none() && named_by.is_some(),
        )?;
        Some(RequiredMapping {
            is_recorded: !is_required && named_by.is_none() && found.route == Route::Exact,
            ..required
        })
    }
}

/// All that a process has mapped at a moment.
pub(crate) fn whole_space(plan: &Plan<'_>, pid: Pid, moment: Moment) -> impl Iterator<Item = RequiredMapping> {
    let spaces = &plan.recording.machine.image.spaces;
    let maps = spaces.process_at(pid, moment, &mut { Span::ALL });
    let next = move |last: &Lookup| (last.range.end < RuntimeAddr::GREATEST).then(|| spaces.find(maps, last.range.end));
    let ranges = std::iter::successors(Some(spaces.find(maps, RuntimeAddr::LEAST)), next)
        .filter(|found| found.route == Route::Exact);
    ranges.filter_map(move |found| RequiredMapping::of(plan, spaces.mapping(found.mapping?), found.range, false))
}
