//! Collecting and merging samples into a canonical [`Profile`].

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fastreport_parallel::map_light;
use hashbrown::HashMap;

use crate::counts::{Counted, StackCounts};
use crate::intern::{Interner, ranked};
use crate::merge::Paths;
use crate::model::Node;
use crate::{Activity, Context, ContextId, Frame, FrameId, Object, ObjectId, Profile, Recording, Row, Trust, Weight};

/// A profile under construction. Its ids mean nothing to another builder, or to the finished profile.
#[derive(Clone, Debug, Default)]
pub struct Builder {
    objects: Vec<Object>,
    object_ids: HashMap<Identity, ObjectId>,
    frames: Interner<Frame>,
    contexts: Interner<Context>,
    /// What was added sample by sample.
    own: StackCounts,
    /// What was added in bulk.
    parts: Vec<Counted>,
    recordings: BTreeMap<Recording, Activity>,
    trust: Trust,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Identity {
    BuildId(String),
    PathAndName(String, String),
}

impl Builder {
    /// Of several names for one build id, the least is kept.
    pub fn object(&mut self, object: Object) -> ObjectId {
        let identity = match &object.build_id {
            Some(id) => Identity::BuildId(id.clone()),
            None => Identity::PathAndName(object.path.clone(), object.name.clone()),
        };
        let id = *self.object_ids.entry(identity).or_insert(ObjectId(self.objects.len() as u32));
        match self.objects.get_mut(id.index()) {
            Some(known) if object < *known => *known = object,
            Some(_) => {}
            None => self.objects.push(object),
        }
        id
    }

    pub fn frame(&mut self, frame: Frame) -> FrameId {
        FrameId(self.frames.intern(frame))
    }

    pub fn context(&mut self, context: Context) -> ContextId {
        ContextId(self.contexts.intern(context))
    }

    /// Adds samples of the stack that has these frames, from the root to the sampled one.
    pub fn add(&mut self, context: ContextId, frames: &[FrameId], time: Option<NonZeroU64>, weight: Weight) {
        self.own.add(context, frames, time, weight);
    }

    /// Adds what workers have counted. For each of their numbers, `frames` has this builder's id and `contexts` what it
    /// stands for.
    pub fn add_counted(
        &mut self,
        mut parts: Vec<Counted>,
        frames: &[FrameId],
        contexts: impl IntoIterator<Item = Context>,
    ) {
        self.compact();
        let contexts = Vec::from_iter(contexts.into_iter().map(|context| self.context(context)));
        // Those of the first recording mostly keep their numbers.
        if !(frames.iter().map(|id| id.0).eq(0..frames.len() as u32)
            && contexts.iter().map(|id| id.0).eq(0..contexts.len() as u32))
        {
            map_light(&mut parts, |part| part.size(), |part| part.renumber(frames, &contexts));
        }
        self.parts.append(&mut parts);
    }

    /// Sums the parts once the later ones have outgrown the first, so that memory follows the answer.
    fn compact(&mut self) {
        let [first, later @ ..] = &self.parts[..] else { return };
        if later.iter().map(Counted::size).sum::<usize>() >= first.size() {
            self.parts = vec![Counted::sum(std::mem::take(&mut self.parts))];
        }
    }

    /// Notes that a recording is part of the profile, and returns its activity to add to.
    pub fn recording(&mut self, recording: Recording) -> &mut Activity {
        self.recordings.entry(recording).or_default()
    }

    pub fn add_trust(&mut self, trust: &Trust) {
        self.trust.merge(trust);
    }

    /// Adds all of `other`.
    pub fn merge(&mut self, other: &Profile) {
        self.merge_reduced(other, Detail::ALL);
    }

    /// Adds all of `other`, without the cost of finishing it first.
    pub fn absorb(&mut self, other: Self) {
        let frames = self.adopt_frames(&other.objects, other.frames.items(), Detail::ALL);
        let parts = other.parts.into_iter().chain([other.own.finish()]);
        self.add_counted(parts.collect(), &frames, other.contexts.into_items());
        self.add_descriptions(&other.recordings, &other.trust, Detail::ALL);
    }

    /// Adds all samples of `other`, but only this much of their detail.
    pub fn merge_reduced(&mut self, other: &Profile, detail: Detail) {
        let frames = self.adopt_frames(&other.objects, &other.frames, detail);
        let contexts = other.contexts.iter().map(|context| detail.of(context));
        let mut rows = other.rows.clone();
        if !detail.times {
            rows.iter_mut().for_each(|row| row.time = None);
        }
        let stacks = if detail.stacks {
            other.stacks.clone()
        } else {
            // One stack for each frame.
            rows.iter_mut().for_each(|row| row.stack.0 = other.leaf(row.stack).map_or(0, |leaf| leaf.0 + 1));
            std::iter::once(Node::ROOT).chain((0..frames.len() as u32).map(|item| Node { parent: 0, item })).collect()
        };
        self.add_counted(vec![Counted { stacks, rows }], &frames, contexts);
        self.add_descriptions(&other.recordings, &other.trust, detail);
    }

    fn adopt_frames(&mut self, objects: &[Object], frames: &[Frame], detail: Detail) -> Vec<FrameId> {
        let objects: Vec<_> = objects.iter().map(|object| self.object(object.clone())).collect();
        let add = |frame: Frame| {
            let source = if detail.lines { frame.source } else { None };
            let site = if detail.lines { frame.site } else { Default::default() };
            self.frame(Frame { object: objects[frame.object.index()], source, site, ..frame })
        };
        frames.iter().cloned().map(add).collect()
    }

    fn add_descriptions(&mut self, recordings: &BTreeMap<Recording, Activity>, trust: &Trust, detail: Detail) {
        for (recording, activity) in recordings {
            let merged = self.recording(recording.clone());
            if detail.activity {
                merged.merge(activity);
            }
        }
        self.add_trust(trust);
    }

    /// Drops what no row uses, and sorts the rest.
    pub fn finish(self) -> Profile {
        let contexts = self.contexts.into_items();
        let mut frames = self.frames.into_items();
        let parts = self.parts.into_iter().chain([self.own.finish()]);
        let used_frames = Used::none_of(frames.len());
        let used_contexts = Used::none_of(contexts.len());
        let used_objects = Used::none_of(self.objects.len());
        let mut parts = map_light(parts, Counted::size, |part| {
            let (mut paths, rows) = part.into_paths();
            paths.items().for_each(|frame| used_frames.add(*frame));
            rows.iter().for_each(|row| used_contexts.add(row.context.0));
            (paths, rows)
        });
        frames
            .iter()
            .zip(used_frames.each())
            .filter(|(_, used)| *used)
            .for_each(|(frame, _)| used_objects.add(frame.object.0));

        let (objects, object_ranks) = used_objects.ranked(self.objects);
        frames.iter_mut().for_each(|frame| frame.object.0 = object_ranks[frame.object.index()]);
        let (frames, frame_ranks) = used_frames.ranked(frames);
        let (contexts, context_ranks) = used_contexts.ranked(contexts);
        let renumber = |(paths, rows): &mut (Paths, Vec<Row>)| {
            paths.items().for_each(|frame| *frame = frame_ranks[*frame as usize]);
            rows.iter_mut().for_each(|row| row.context.0 = context_ranks[row.context.index()]);
        };
        map_light(&mut parts, |(paths, rows)| paths.node_count() + rows.len(), renumber);
        let (paths, rows) = parts.into_iter().unzip();
        let Counted { stacks, rows } = Counted::sum_paths(paths, rows);
        Profile { objects, frames, stacks, contexts, rows, recordings: self.recordings, trust: self.trust }
    }
}

/// Which items of a list are in use, as found by any thread.
struct Used(Vec<AtomicBool>);

impl Used {
    fn none_of(count: usize) -> Self {
        Self((0..count).map(|_| AtomicBool::new(false)).collect())
    }

    /// Writes only once, so that the cache line can stay shared.
    #[inline(always)]
    fn add(&self, index: u32) {
        let used = &self.0[index as usize];
        if !used.load(Relaxed) {
            used.store(true, Relaxed);
        }
    }

    fn each(&self) -> impl Iterator<Item = bool> {
        self.0.iter().map(|used| used.load(Relaxed))
    }

    fn ranked<T: Ord + Send>(self, items: Vec<T>) -> (Vec<T>, Vec<u32>) {
        ranked(items.into_iter().zip(self.each()).map(|(item, used)| used.then_some(item)))
    }
}

/// What a profile keeps beyond each sample's event, command and function. Memory follows the detail.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Detail {
    pub stacks: bool,
    /// Source lines and addresses.
    pub lines: bool,
    pub hosts: bool,
    /// The host and the recording.
    pub origins: bool,
    /// The process and the thread.
    pub tasks: bool,
    pub cpus: bool,
    /// Each sample's own time, which makes a row of every sample.
    pub times: bool,
    pub activity: bool,
}

impl Detail {
    pub const ALL: Self = Self {
        stacks: true,
        lines: true,
        hosts: true,
        origins: true,
        tasks: true,
        cpus: true,
        times: true,
        activity: true,
    };
    /// What a saved profile keeps.
    pub const SAVED: Self = Self { lines: false, times: false, ..Self::ALL };

    pub fn union(self, other: Self) -> Self {
        Self {
            stacks: self.stacks || other.stacks,
            lines: self.lines || other.lines,
            hosts: self.hosts || other.hosts,
            origins: self.origins || other.origins,
            tasks: self.tasks || other.tasks,
            cpus: self.cpus || other.cpus,
            times: self.times || other.times,
            activity: self.activity || other.activity,
        }
    }

    /// The part of `context` that this detail keeps.
    pub fn of(self, context: &Context) -> Context {
        let mut kept = context.clone();
        if !self.origins {
            kept.recording = Default::default();
            kept.host = if self.hosts { kept.host } else { Default::default() };
        }
        if !self.tasks {
            (kept.pid, kept.tid, kept.process_name, kept.thread_name) = Default::default();
        }
        if !self.cpus {
            kept.cpu = None;
        }
        kept
    }
}

impl Profile {
    /// The sum of `profiles`, which does not depend on their order or grouping.
    pub fn merged<'a>(profiles: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut builder = Builder::default();
        profiles.into_iter().for_each(|profile| builder.merge(profile));
        builder.finish()
    }

    /// The same samples in no more than this detail.
    pub fn reduced(&self, detail: Detail) -> Self {
        let mut builder = Builder::default();
        builder.merge_reduced(self, detail);
        builder.finish()
    }
}
