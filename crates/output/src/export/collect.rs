//! The sink that turns resolved samples into a [`Profile`].

use std::num::NonZeroU64;

use fastreport_engine::internal::{
    Error, EventInfo, FrameCache, Locator, Query, Recording, Sample, Sink, Streak, TextId, Trail,
};
use fastreport_format::field;
use fastreport_image::{Span, TaskId};
use fastreport_profile::{self as profile, Activity, Builder, Context, ContextId, Detail, Profile, Trust, Weight};
use foldhash::HashMap;
use rayon::prelude::*;

use super::frames::{Frames, Levels, text};
use crate::Filters;
use crate::filter::Sieve;

/// What a profile is to hold.
#[derive(Clone, Debug, Default)]
pub struct Collection {
    pub detail: Detail,
    pub filters: Filters,
    pub no_inline: bool,
    pub hide_unresolved: bool,
}

impl Collection {
    /// Reads `recordings`, which must not be empty, into one profile. To share a reading with a table, use [`Self::sink`] and [`Self::add`].
    pub fn read(&self, recordings: &[Recording], query: &Query) -> Result<Profile, Error> {
        let (query, mut builder) = (Query { stacks: self.detail.stacks, ..query.clone() }, Builder::default());
        for recording in recordings {
            let (sinks, trust) = match self.whole(recording, &query) {
                Some(_) => Default::default(),
                None => recording.run(&query, || self.sink(recording, &query))?,
            };
            self.add(&mut builder, recording, &query, sinks, &trust);
        }
        Ok(recordings[0].session.progress.phase("profile", 0, || builder.finish()))
    }

    pub fn sink<'a>(&'a self, recording: &'a Recording, query: &Query) -> Option<Collector<'a>> {
        self.whole(recording, query).is_none().then(|| Collector::new(self, recording))
    }

    /// Adds what the sinks of one recording have collected.
    pub fn add(
        &self,
        to: &mut Builder,
        recording: &Recording,
        query: &Query,
        sinks: Vec<Option<Collector>>,
        trust: &Trust,
    ) {
        if let Some(saved) = self.whole(recording, query) {
            return to.merge_reduced(saved, self.detail);
        }
        let activity = |to: &mut Builder, recording, activity: &Activity| {
            let merged = to.recording(recording);
            self.detail.activity.then(|| merged.merge(activity));
        };
        match recording.saved() {
            Some(saved) => saved.recordings().iter().for_each(|(recording, own)| activity(to, recording.clone(), own)),
            None => {
                let mut own = Activity::default();
                sinks.iter().flatten().for_each(|sink| own.merge(&sink.activity));
                activity(to, describe(recording), &own);
            }
        }
        let builders: Vec<_> = sinks.into_iter().flatten().map(|sink| sink.frames.builder).collect();
        let join = |mut sum: Builder, part| {
            sum.absorb(part);
            sum
        };
        recording
            .session
            .progress
            .phase("profile", 0, || to.absorb(builders.into_par_iter().reduce(Builder::default, join)));
        to.add_trust(trust);
    }

    /// A saved profile from which nothing is left out, and which therefore needs no replay.
    fn whole<'a>(&self, recording: &'a Recording, query: &Query) -> Option<&'a Profile> {
        let all_frames = !self.no_inline && !self.hide_unresolved && query.max_stack == Query::default().max_stack;
        let all_samples = self.filters.is_empty() && query.focus.is_empty() && query.cpus.is_empty();
        recording.saved().filter(|_| all_frames && all_samples)
    }
}

fn describe(recording: &Recording) -> profile::Recording {
    let command = recording.container().and_then(|container| container.features.command_line()).unwrap_or_default();
    let events = EventInfo::distinct_names(&recording.events);
    profile::Recording {
        host: recording.host.clone(),
        name: recording.name.clone(),
        command: command.join(" "),
        events,
    }
}

/// The parts of a sample that decide its context. Those that the detail leaves out are zero.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Who {
    event: usize,
    comm: TextId,
    origin: Option<(TextId, TextId)>,
    task: Option<(u32, u32, Option<TaskId>)>,
    cpu: u32,
}

/// What is known of a sample before its stack has been looked up.
struct Leaf {
    /// What its own place adds to the frames in the trail.
    levels: Option<Levels>,
    time: Option<NonZeroU64>,
    weight: Weight,
}

/// One worker's share of a profile.
pub struct Collector<'a> {
    recording: &'a Recording,
    events: Vec<String>,
    sieve: Sieve<'a>,
    contexts: HashMap<Who, ContextId>,
    latest: Option<(Who, ContextId)>,
    trail: Trail<Levels>,
    /// One for each stack in the trail.
    leaves: Vec<Leaf>,
    /// The length that the latest stack had before each frame was added.
    lengths: Vec<usize>,
    frames: Frames<'a>,
    activity: Activity,
    /// For each event, the CPU, the slot of time and the weight of the samples that `activity` has yet to get.
    pending: Vec<(u32, u64, Weight)>,
}

impl<'a> Collector<'a> {
    fn new(collection: &'a Collection, recording: &'a Recording) -> Self {
        let catalog = &*recording.machine.catalog;
        Self {
            recording,
            events: EventInfo::distinct_names(&recording.events),
            sieve: Sieve::new(&collection.filters, catalog),
            contexts: HashMap::default(),
            latest: None,
            trail: Trail::new(FrameCache::new(15)),
            leaves: Vec::new(),
            lengths: Vec::new(),
            frames: Frames::new(collection, catalog),
            activity: Activity::default(),
            pending: vec![Default::default(); recording.events.len()],
        }
    }

    #[inline(never)]
    fn context(&mut self, who: Who, sample: &Sample<'_>) -> ContextId {
        let (machine, Frames { builder, collection, .. }) = (&self.recording.machine, &mut self.frames);
        let id = *self.contexts.entry(who).or_insert_with(|| {
            let name = |id| text(machine.catalog.text(id).bytes()).into();
            let last_name = |task, id| name(machine.final_name(task).unwrap_or_else(|| machine.placeholder_name(id)));
            let leader = machine.image.tasks.at(sample.pid, sample.pid, sample.moment, &mut { Span::ALL }).task;
            let own = || (self.recording.host.as_str().into(), self.recording.name.as_str().into());
            let (host, recording) = who.origin.map_or_else(own, |(host, recording)| (name(host), name(recording)));
            let id = |id: u32| (id != u32::MAX || sample.event.attr.samples(field::TID)).then_some(id.cast_signed());
            builder.context(collection.detail.of(&Context {
                event: self.events[who.event].as_str().into(),
                host,
                recording,
                comm: name(who.comm),
                pid: id(sample.pid),
                tid: id(sample.tid),
                cpu: known_cpu(sample.cpu),
                process_name: last_name(leader, sample.pid),
                thread_name: last_name(sample.task, sample.tid),
            }))
        });
        self.latest.insert((who, id)).1
    }

    /// Adds samples that all belong in the profile.
    #[inline(never)]
    fn add(&mut self, streak: &mut Streak<'_>, locator: &mut Locator<'_>) {
        let (detail, sample) = (self.frames.collection.detail, streak.first);
        let who = Who {
            event: sample.event.index,
            comm: sample.comm,
            origin: sample.origin,
            task: detail.tasks.then_some((sample.pid, sample.tid, sample.task)),
            cpu: if detail.cpus { sample.cpu } else { 0 },
        };
        let context = match self.latest {
            Some((latest, context)) if latest == who => context,
            _ => self.context(who, sample),
        };
        self.trail.start(0);
        self.leaves.clear();
        streak.places.iter().for_each(|place| self.frames.prefetch(place));
        for (index, place) in streak.places.iter().enumerate() {
            let first = if detail.stacks {
                self.trail.add(streak, index, Some(place.frame))
            } else {
                self.trail.add_empty();
                None
            };
            // A chain mostly starts where the sample was taken. A precise event's may start a little further on, and one
            // that was recorded for a single mode starts elsewhere altogether.
            let levels = if first == Some(place.frame) {
                Some(self.frames.levels(place, locator))
            } else {
                let (own, first) =
                    (self.frames.host(place, locator), first.map(|first| streak.place(index, first, locator)));
                first.is_none_or(|first| self.frames.host(&first, locator) != own).then_some(Levels::of(own))
            };
            let (time, weight) = (streak.time(index), streak.weight(index));
            self.leaves.push(Leaf { levels, time: NonZeroU64::new(time).filter(|_| detail.times), weight });

            if detail.activity && time != 0 {
                let (event, slot) = (who.event, (sample.cpu, time / Activity::RESOLUTION));
                if (self.pending[event].0, self.pending[event].1) != slot {
                    self.flush_activity(event);
                    self.pending[event] = (slot.0, slot.1, Weight::default());
                }
                self.pending[event].2 += weight;
            }
        }
        self.collect(context, locator);
    }

    /// Gives the stacks in the trail to the builder.
    #[inline(never)]
    fn collect(&mut self, context: ContextId, locator: &mut Locator<'_>) {
        let Self { trail, frames, leaves, lengths, .. } = self;
        trail.look_up(locator).iter().for_each(|place| frames.prefetch(place));
        trail.fill(|place| frames.levels(place, locator));
        for ((kept, new), leaf) in trail.moves().zip(&*leaves) {
            frames.stack.truncate(lengths.get(kept).copied().unwrap_or(frames.stack.len()));
            lengths.truncate(kept);
            let mut push = |levels| {
                lengths.push(frames.stack.len());
                frames.push(levels);
            };
            new.iter().copied().for_each(&mut push);
            leaf.levels.into_iter().for_each(push);
            frames.builder.add_frames(context, &frames.stack, leaf.time, leaf.weight);
        }
    }

    fn flush_activity(&mut self, event: usize) {
        let (cpu, slot, weight) = std::mem::take(&mut self.pending[event]);
        if weight.samples > 0 {
            self.activity.add(&self.events[event], known_cpu(cpu), slot * Activity::RESOLUTION, weight);
        }
    }
}

fn known_cpu(cpu: u32) -> Option<u32> {
    (cpu != u32::MAX).then_some(cpu)
}

impl Sink for Collector<'_> {
    #[inline(never)]
    fn sample(&mut self, sample: &Sample<'_>, locator: &mut Locator<'_>) {
        if self.sieve.keeps(sample) && !(self.frames.collection.hide_unresolved && sample.place.function.is_none()) {
            self.add(&mut Streak::of(sample), locator);
        }
    }

    fn streak(&mut self, streak: &mut Streak<'_>, locator: &mut Locator<'_>) {
        if self.frames.collection.hide_unresolved || !self.frames.collection.filters.is_empty() {
            streak.each(|sample| self.sample(sample, locator));
        } else {
            self.add(streak, locator);
        }
    }

    fn finish(&mut self) {
        (0..self.pending.len()).for_each(|event| self.flush_activity(event));
        self.frames.builder.flush();
    }
}
