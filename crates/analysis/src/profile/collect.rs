//! The sink that turns resolved samples into a profile's rows.

use std::num::NonZeroU64;
use std::sync::Mutex;

use fastreport_format::field;
use fastreport_image::TaskId;
use fastreport_passes::model::{EventInfo, Interner, Provenance, Sample, TextId};
use fastreport_passes::pass2::{InlinedStack, SampleBatch, Sink, StackWalker};
use fastreport_passes::recording::Recording;
use fastreport_passes::resolve::Locator;
use fastreport_profile::{Activity, Context, ContextId, Detail, FrameId, Weight};
use fastreport_units::{Cpu, TaskIds, Tid, Timestamp};
use foldhash::HashMap;

use super::frame_table::FrameTable;
use super::frames::Frames;
use super::met_frames::MetFrames;
use super::placing::{Placer, Placing};
use crate::labels::valid_text;
use crate::levels::Levels;
use crate::query::Query;
use crate::selection::{FilterResult, SampleFilter};
use crate::shards::lock;
use crate::stack_sums::{LocalSums, StackSums};

/// The parts of a sample that decide its context, without those that the detail leaves out.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct ContextKey {
    event: usize,
    comm: TextId,
    provenance: Option<Provenance>,
    task: Option<(TaskIds, Option<TaskId>)>,
    leader: Option<TaskId>,
    cpu: Cpu,
}

/// What is known of a sample before its stack has been looked up.
struct Leaf {
    /// What its own location adds to the frames in the walker.
    levels: Option<Levels>,
    time: Option<NonZeroU64>,
    weight: Weight,
}

/// Samples of one event, CPU and slot of time that the activity has yet to get.
#[derive(Clone, Copy, Default)]
struct Pending {
    cpu: Cpu,
    slot: u64,
    weight: Weight,
}

/// What all workers add to.
#[derive(Default)]
pub(super) struct Collected {
    pub frames: FrameTable,
    pub met: MetFrames,
    pub contexts: Interner<Context>,
    pub stacks: StackSums,
    pub activity: Mutex<Activity>,
}

/// One worker's share of a profile.
pub(crate) struct Collector<'a> {
    shared: &'a Collected,
    recording: &'a Recording,
    detail: Detail,
    events: Vec<String>,
    filter: SampleFilter<'a>,
    contexts: HashMap<ContextKey, ContextId>,
    latest: Option<(ContextKey, ContextId)>,
    walker: StackWalker<'a, Levels>,
    /// One for each of the walker's deltas, and the latest of those stacks.
    leaves: Vec<Leaf>,
    stack: InlinedStack<FrameId>,
    /// The same for its short stacks.
    short_leaves: Vec<Leaf>,
    short_stack: Vec<FrameId>,
    frames: Frames<'a>,
    counts: LocalSums<'a>,
    activity: Activity,
    /// By event.
    pending: Vec<Pending>,
    placer: Option<Placer<'a>>,
    /// The latest context without its task and CPU, for the samples that are not placed.
    unplaced: ContextId,
}

impl<'a> Collector<'a> {
    pub(super) fn new(
        query: &'a Query,
        detail: Detail,
        shared: &'a Collected,
        recording: &'a Recording,
        placing: Option<&'a Placing>,
    ) -> Self {
        Self {
            shared,
            recording,
            detail,
            events: EventInfo::distinct_names(&recording.events),
            filter: SampleFilter::new(&query.selection, recording),
            contexts: HashMap::default(),
            latest: None,
            walker: StackWalker::new(&recording.machine),
            leaves: Vec::new(),
            stack: InlinedStack::default(),
            short_leaves: Vec::new(),
            short_stack: Vec::new(),
            frames: Frames::new(query, detail, &shared.frames, &shared.met, recording),
            counts: LocalSums::new(&shared.stacks),
            activity: Activity::default(),
            pending: vec![Pending::default(); recording.events.len()],
            placer: placing.map(Placer::new),
            unplaced: ContextId::default(),
        }
    }

    #[inline(never)]
    fn context(&mut self, key: ContextKey, sample: &Sample<'_>) -> ContextId {
        let id = self.find_context(key, sample);
        self.unplaced = if self.placer.as_ref().is_some_and(|placer| !placer.places_all()) {
            let task = key.task.filter(|(ids, _)| ids.tid == Tid::IDLE);
            self.find_context(ContextKey { task, leader: task.and(key.leader), cpu: Cpu::NONE, ..key }, sample)
        } else {
            id
        };
        self.latest.insert((key, id)).1
    }

    fn find_context(&mut self, key: ContextKey, sample: &Sample<'_>) -> ContextId {
        let detail = Detail { tasks: key.task.is_some(), cpus: key.cpu != Cpu::NONE, ..self.detail };
        let machine = &self.recording.machine;
        let TaskIds { pid, tid } = sample.ids;
        *self.contexts.entry(key).or_insert_with(|| {
            let name = |id| valid_text(machine.catalog.text(id).bytes()).into();
            // A recorded -1 is kept; a field that was not recorded is none.
            let has_ids = sample.event.attr.samples(field::TID);
            let context = detail.of(&Context {
                event: self.events[key.event].as_str().into(),
                host: key.provenance.map_or_else(|| self.recording.host.as_str().into(), |from| name(from.host)),
                recording: key
                    .provenance
                    .map_or_else(|| self.recording.name.as_str().into(), |from| name(from.recording)),
                comm: name(key.comm),
                pid: (has_ids || !pid.is_none()).then_some(pid.signed()),
                tid: (has_ids || !tid.is_none()).then_some(tid.signed()),
                cpu: sample.cpu.known(),
                process_name: name(machine.final_name(sample.leader, pid.leader())),
                thread_name: name(machine.final_name(sample.task, tid)),
            });
            ContextId::new(self.shared.contexts.intern(&context))
        })
    }

    /// Adds samples that all belong in the profile.
    #[inline(never)]
    fn add(&mut self, batch: &mut SampleBatch<'_>, locator: &mut Locator<'_>) {
        let detail = self.detail;
        let sample = batch.first;
        let key = ContextKey {
            event: sample.event.index,
            comm: sample.comm,
            provenance: sample.provenance,
            task: detail.tasks.then_some((sample.ids, sample.task)),
            leader: if detail.tasks { sample.leader } else { None },
            cpu: if detail.cpus { sample.cpu } else { Cpu::NONE },
        };
        let context = match self.latest {
            Some((latest, context)) if latest == key => context,
            _ => self.context(key, sample),
        };
        if let Some(placer) = &mut self.placer {
            placer.begin(sample);
        }
        self.walker.begin(0);
        self.leaves.clear();
        self.short_leaves.clear();
        // A placer takes the samples in their order.
        let takes_short = detail.stacks && self.placer.is_none();
        batch.locations.iter().for_each(|location| self.frames.prefetch(location));
        for (index, location) in batch.locations.iter().enumerate() {
            let is_short = takes_short && self.walker.add_if_short(batch, index);
            let starts_there = if detail.stacks {
                is_short || self.walker.add(batch, index, true)
            } else {
                self.walker.add_empty();
                false
            };
            // A chain mostly starts where the sample was taken. A precise event's may start a little further on, and one
            // that was recorded for a single mode starts elsewhere altogether.
            let levels = if starts_there {
                Some(self.frames.levels(location, locator))
            } else {
                let own = self.frames.host(location, locator);
                let first = if detail.stacks { batch.first_frame(index) } else { None };
                let first = first.map(|first| batch.locate(index, first, locator));
                let is_missing = first.is_none_or(|first| self.frames.host(&first, locator) != own);
                is_missing.then(|| self.frames.alone(own, location, locator))
            };
            let time = batch.time(index);
            let weight = batch.weight(index);
            let leaves = if is_short { &mut self.short_leaves } else { &mut self.leaves };
            leaves.push(Leaf { levels, time: if detail.times { NonZeroU64::new(time.0) } else { None }, weight });
            if detail.activity && time != Timestamp::NONE {
                self.add_activity(key.event, Pending { cpu: sample.cpu, slot: time.0 / Activity::RESOLUTION, weight });
            }
        }
        self.collect(context, locator);
    }

    /// Gives the stacks in the walker to the counts.
    #[inline(never)]
    fn collect(&mut self, context: ContextId, locator: &mut Locator<'_>) {
        let Self { walker, frames, leaves, stack, counts, placer, unplaced, .. } = self;
        walker.resolve(locator, |locations, locator, levels| {
            locations.iter().for_each(|location| frames.prefetch(location));
            levels.extend(locations.iter().map(|location| frames.levels(location, locator)));
        });
        for (delta, leaf) in walker.deltas().zip(&*leaves) {
            stack.apply(delta, |levels, stack| frames.expand(levels, stack));
            if let Some(levels) = leaf.levels {
                frames.expand(levels, stack.start_frame());
            }
            match placer {
                None => counts.add(context, stack.levels(), leaf.time, leaf.weight),
                Some(placer) => placer.place(leaf.time, leaf.weight, |time, weight| {
                    counts.add(if time.is_some() { context } else { *unplaced }, stack.levels(), time, weight);
                }),
            }
        }
        for (stack, leaf) in walker.short_stacks().zip(&self.short_leaves) {
            self.short_stack.clear();
            let levels = stack.callers().iter().rev().chain(&leaf.levels);
            levels.for_each(|&levels| frames.expand(levels, &mut self.short_stack));
            counts.add(context, &self.short_stack, leaf.time, leaf.weight);
        }
    }

    #[inline(always)]
    fn add_activity(&mut self, event: usize, new: Pending) {
        let pending = &mut self.pending[event];
        if pending.cpu == new.cpu && pending.slot == new.slot {
            pending.weight += new.weight;
        } else {
            self.flush_activity(event);
            self.pending[event] = new;
        }
    }

    fn flush_activity(&mut self, event: usize) {
        let Pending { cpu, slot, weight } = std::mem::take(&mut self.pending[event]);
        if weight.samples > 0 {
            self.activity.add(&self.events[event], cpu.known(), slot * Activity::RESOLUTION, weight);
        }
    }
}

impl Sink for Collector<'_> {
    #[inline(never)]
    fn sample(&mut self, sample: &Sample<'_>, locator: &mut Locator<'_>) {
        if self.filter.shows(sample, locator) {
            self.add(&mut SampleBatch::of(sample), locator);
        }
    }

    fn batch(&mut self, batch: &mut SampleBatch<'_>, locator: &mut Locator<'_>) {
        match self.filter.judge_batch(batch) {
            Some(FilterResult::Shown) => self.add(batch, locator),
            Some(_) => {}
            None => batch.each(|sample| self.sample(sample, locator)),
        }
    }

    fn finish(&mut self) {
        self.counts.finish();
        self.placer.iter_mut().for_each(Placer::finish);
        (0..self.pending.len()).for_each(|event| self.flush_activity(event));
        lock(&self.shared.activity).merge(&self.activity);
    }
}
