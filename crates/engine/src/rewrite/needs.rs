//! The mappings that a sample's addresses lie in, wherever a simple reader might think otherwise.

use fastreport_format::write::Writer;
use fastreport_format::{CpuMode, Endian, Reader, field};
use fastreport_image::{Found, Mapping, Route, Span, View};

use super::plan::Plan;
use crate::locator::Locator;
use crate::machine::Machine;
use crate::pass1::Kind;
use crate::sample::{Frame, Sample};

const RANGE_SLOTS: usize = 512;
const PROCESS_SLOTS: usize = 64;

/// What a stretch of addresses shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Content {
    /// [`Machine::NO_OBJECT`] where nothing is mapped.
    pub object: u32,
    /// Added to an address, it gives the offset in the object.
    pub bias: u64,
    /// The names come from the perf map that goes with the object.
    pub by_perf_map: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Need {
    pub span: Span,
    pub content: Content,
    /// The recorded mappings say so too, and only an earlier hint can be in the way.
    pub is_recorded: bool,
}

impl Need {
    pub const SIZE: usize = 32;

    /// The part of a mapping within `span`, unless no record can give it.
    fn of(plan: &Plan<'_>, mapping: &Mapping, span: Span, by_perf_map: bool) -> Option<Self> {
        let kind = plan.key(mapping.object)?.kind;
        let span = match kind {
            // Readers take these to start where their mapping does.
            Kind::Vdso | Kind::KernelSymbol => mapping.span,
            Kind::Kernel { .. } | Kind::KernelModule { .. } => return None,
            _ => span.intersection(mapping.span),
        };
        let is_absolute = by_perf_map || matches!(kind, Kind::Generated { .. } | Kind::Data);
        let bias = if is_absolute { 0 } else { mapping.offset.wrapping_sub(mapping.span.start) };
        Some(Self { span, content: Content { object: mapping.object, bias, by_perf_map }, is_recorded: false })
    }

    pub fn encode(&self, to: &mut Writer<'_>) {
        let Content { object, bias, by_perf_map } = self.content;
        to.words([self.span.start, self.span.end, bias])
            .u32(object)
            .u16(by_perf_map.into())
            .u16(self.is_recorded.into());
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut from = Reader::new(bytes, Endian::Little);
        let (span, bias) = (Span { start: from.u64()?, end: from.u64()? }, from.u64()?);
        let content = Content { bias, object: from.u32()?, by_perf_map: from.u16()? != 0 };
        Some(Self { span, content, is_recorded: from.u16()? != 0 })
    }
}

#[derive(Clone, Copy)]
struct Range {
    view: View,
    found: Found,
    /// Whether the names here may come from elsewhere than the mapped object.
    is_ambiguous: bool,
}

pub(super) struct Finder<'a> {
    plan: &'a Plan<'a>,
    machine: &'a Machine,
    ranges: Vec<Range>,
    /// A pid, when the answer holds, and when its leader exited.
    processes: Vec<(u32, Span, Option<u64>)>,
    needs: Vec<Need>,
}

impl<'a> Finder<'a> {
    pub fn new(plan: &'a Plan<'a>) -> Self {
        let found = Found { mapping: None, beneath: None, route: Route::Exact, range: Span::EMPTY };
        let ranges = vec![Range { view: View::EMPTY, found, is_ambiguous: false }; RANGE_SLOTS];
        let processes = vec![(0, Span::EMPTY, None); PROCESS_SLOTS];
        Self { plan, machine: &plan.recording.machine, ranges, processes, needs: Vec::new() }
    }

    pub fn needs(&mut self, sample: &Sample<'_>, process: u32, locator: &mut Locator<'_>) -> &[Need] {
        self.needs.clear();
        // `perf script` forgets a process's mappings when its leader exits.
        let needs_all = self.plan.remaps || self.has_lost_leader(process, sample.moment);
        let mut look_at = |frame| self.look_at(sample, frame, needs_all, locator);
        look_at(sample.place.frame);
        sample.stack.frames().for_each(&mut look_at);
        let branches = sample.extras.branches.iter().flat_map(|branch| [branch.from, branch.to]);
        let others = branches.chain(sample.event.attr.samples(field::ADDR).then_some(sample.addr));
        others.for_each(|address| look_at(Frame::exact(address, CpuMode::User)));
        &self.needs
    }

    fn has_lost_leader(&mut self, pid: u32, moment: u64) -> bool {
        let slot = &mut self.processes[pid as usize % PROCESS_SLOTS];
        if slot.0 != pid || !slot.1.contains(moment) {
            let (tasks, mut valid) = (&self.machine.image.tasks, Span::ALL);
            let died = tasks.at(pid, pid, moment, &mut valid).task.and_then(|task| tasks.get(task).died);
            *slot = (pid, valid, died);
        }
        slot.2.is_some_and(|died| died <= moment)
    }

    #[inline]
    fn look_at(&mut self, sample: &Sample<'_>, frame: Frame, needs_all: bool, locator: &mut Locator<'_>) {
        let (view, address) = (sample.view(frame.mode), frame.lookup_address());
        let hash = (address >> 17 ^ view.hint() << 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let slot = (hash >> 48) as usize % RANGE_SLOTS;
        if self.ranges[slot].view != view || !self.ranges[slot].found.range.contains(address) {
            self.ranges[slot] = self.look_up(view, address);
        }
        let range = &self.ranges[slot];
        let is_needed = needs_all && frame.mode == CpuMode::User;
        let is_unmapped = range.found.mapping.is_none() && frame.mode == CpuMode::User;
        if is_needed || is_unmapped || range.is_ambiguous || range.found.route != Route::Exact {
            let need = self.need(sample, frame, range, is_needed, locator);
            self.needs.extend(need.filter(|need| !self.needs.contains(need)));
        }
    }

    #[inline(never)]
    fn look_up(&self, view: View, address: u64) -> Range {
        let spaces = &self.machine.image.spaces;
        let found = spaces.find(view, address);
        let has_perf_map = |id| self.machine.objects[spaces.mapping(id).object as usize].perf_map.is_some();
        Range { view, found, is_ambiguous: found.beneath.is_some() || found.mapping.is_some_and(has_perf_map) }
    }

    #[inline(never)]
    fn need(
        &self,
        sample: &Sample<'_>,
        frame: Frame,
        range: &Range,
        is_needed: bool,
        locator: &mut Locator<'_>,
    ) -> Option<Need> {
        let (spaces, found) = (&self.machine.image.spaces, range.found);
        let Some(top) = found.mapping.map(|id| spaces.mapping(id)) else {
            let span = Span { start: frame.lookup_address(), end: frame.lookup_address().saturating_add(1) };
            let content = Content { object: Machine::NO_OBJECT, bias: 0, by_perf_map: false };
            return Some(Need { span, content, is_recorded: true });
        };
        let named_by =
            range.is_ambiguous.then(|| locator.place(sample, frame).object).filter(|&object| object != top.object);
        let moved_text = found.beneath.map(|id| spaces.mapping(id)).filter(|file| Some(file.object) == named_by);
        let span = found.range.intersection(top.span);
        let need = Need::of(self.plan, moved_text.unwrap_or(top), span, moved_text.is_none() && named_by.is_some())?;
        Some(Need { is_recorded: !is_needed && named_by.is_none() && found.route == Route::Exact, ..need })
    }
}

/// All that a process has mapped at a moment.
pub(super) fn whole_space(plan: &Plan<'_>, pid: u32, moment: u64) -> impl Iterator<Item = Need> {
    let spaces = &plan.recording.machine.image.spaces;
    let view = spaces.process_at(pid, moment, &mut { Span::ALL });
    let next = move |last: &Found| (last.range.end < u64::MAX).then(|| spaces.find(view, last.range.end));
    let ranges = std::iter::successors(Some(spaces.find(view, 0)), next).filter(|found| found.route == Route::Exact);
    ranges.filter_map(move |found| Need::of(plan, spaces.mapping(found.mapping?), found.range, false))
}
