//! Collecting and merging samples into a canonical [`Profile`].

use std::collections::BTreeMap;
use std::num::NonZeroU64;

use hashbrown::HashMap;
use rayon::prelude::*;

use crate::intern::{Interner, Trie, preorder, ranked};
use crate::recent::{Recent, Sum};
use crate::{
    Activity, Context, ContextId, Frame, FrameId, Object, ObjectId, Profile, Recording, Row, StackFold, StackId, Trust,
    Weight,
};

/// A profile under construction. Its ids mean nothing to another builder, or to the finished profile.
#[derive(Clone, Debug, Default)]
pub struct Builder {
    objects: Vec<Object>,
    object_ids: HashMap<Identity, ObjectId>,
    frames: Interner<Frame>,
    stacks: Trie,
    /// The previous stack from its root, with the id of each prefix. Successive samples share most of it.
    previous: Vec<(FrameId, StackId)>,
    contexts: Interner<Context>,
    rows: HashMap<(ContextId, StackId, Option<NonZeroU64>), Weight>,
    /// Sums on their way to `rows`.
    recent: Recent,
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

    /// Interns the stack that has these frames, from the root to the sampled one.
    #[inline]
    pub fn stack(&mut self, frames: impl IntoIterator<Item = FrameId>) -> StackId {
        let mut stack = StackId::default();
        for (depth, frame) in frames.into_iter().enumerate() {
            match self.previous.get(depth) {
                Some(&(known, prefix)) if known == frame => stack = prefix,
                _ => {
                    stack = StackId(self.stacks.child(stack.0, frame.0));
                    self.previous.truncate(depth);
                    self.previous.push((frame, stack));
                }
            }
        }
        stack
    }

    #[inline]
    pub fn add(&mut self, context: ContextId, stack: StackId, time: Option<NonZeroU64>, weight: Weight) {
        *self.rows.entry((context, stack, time)).or_default() += weight;
    }

    /// Adds samples of the stack that has these frames, from the root to the sampled one.
    #[inline(always)]
    pub fn add_frames(&mut self, context: ContextId, frames: &[FrameId], time: Option<NonZeroU64>, weight: Weight) {
        if frames.len() > Recent::MOST_FRAMES || time.is_some() {
            let stack = self.stack(frames.iter().copied());
            self.add(context, stack, time, weight);
        } else if self.recent.push(context, frames, weight) {
            self.settle(Recent::add_waiting);
        }
    }

    /// Adds the sums that `step` turns out of `recent`.
    #[inline(never)]
    fn settle(&mut self, step: impl FnOnce(&mut Recent, &mut dyn FnMut(&Sum))) {
        let mut recent = std::mem::take(&mut self.recent);
        step(&mut recent, &mut |sum| {
            let stack = self.stack(sum.frames());
            self.add(sum.context(), stack, None, sum.weight);
        });
        self.recent = recent;
    }

    /// Does now, on this thread, work that [`Self::finish`] and [`Self::absorb`] would do.
    pub fn flush(&mut self) {
        self.settle(Recent::drain);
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

    /// Adds all of `other`, without the cost of finishing it first. Ids that were handed out lose their meaning.
    pub fn absorb(&mut self, mut other: Self) {
        if other.rows.len() > self.rows.len() {
            std::mem::swap(self, &mut other);
        }
        self.merge(&other.into_unsorted());
    }

    /// Adds all samples of `other`, but only this much of their detail.
    pub fn merge_reduced(&mut self, other: &Profile, detail: Detail) {
        let objects: Vec<_> = other.objects.iter().map(|object| self.object(object.clone())).collect();
        let frames: Vec<_> = (other.frames.iter().cloned())
            .map(|frame| {
                let source = frame.source.filter(|_| detail.lines);
                self.frame(Frame { object: objects[frame.object.index()], source, ..frame })
            })
            .collect();
        let contexts: Vec<_> = other.contexts.iter().map(|context| self.context(detail.of(context))).collect();
        let mut stacks = StackFold::new(other, 0);
        for row in &other.rows {
            let stack = if detail.stacks {
                StackId(stacks.fold(row.stack, |parent, frame| self.stacks.child(parent, frames[frame.index()].0)))
            } else {
                self.stack(other.leaf(row.stack).map(|leaf| frames[leaf.index()]))
            };
            self.add(contexts[row.context.index()], stack, row.time.filter(|_| detail.times), row.weight);
        }
        for (recording, activity) in &other.recordings {
            let merged = self.recording(recording.clone());
            if detail.activity {
                merged.merge(activity);
            }
        }
        self.add_trust(&other.trust);
    }

    pub fn finish(self) -> Profile {
        canonical(self.into_unsorted())
    }

    fn into_unsorted(mut self) -> Profile {
        self.flush();
        let row = |((context, stack, time), weight)| Row { context, stack, time, weight };
        Profile {
            objects: self.objects,
            frames: self.frames.into_items(),
            stacks: self.stacks.into_nodes(),
            contexts: self.contexts.into_items(),
            rows: self.rows.into_iter().map(row).collect(),
            recordings: self.recordings,
            trust: self.trust,
        }
    }
}

/// What a profile keeps beyond each sample's event, command and function. Memory follows the detail.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Detail {
    pub stacks: bool,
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
        kept.cpu = kept.cpu.filter(|_| self.cpus);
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

/// Drops what no row uses, and sorts the rest.
fn canonical(profile: Profile) -> Profile {
    let Profile { objects, mut frames, mut stacks, contexts, mut rows, recordings, trust } = profile;
    let mut used_contexts = vec![false; contexts.len()];
    let mut used_stacks = vec![false; stacks.len()];
    let mut used_frames = vec![false; frames.len()];
    let mut used_objects = vec![false; objects.len()];
    for row in &rows {
        used_contexts[row.context.index()] = true;
        used_stacks[row.stack.index()] = true;
    }
    for (index, node) in stacks.iter().enumerate().skip(1).rev() {
        if used_stacks[index] {
            used_stacks[node.parent as usize] = true;
            used_frames[node.item as usize] = true;
        }
    }
    frames.iter().zip(&used_frames).for_each(|(frame, used)| used_objects[frame.object.index()] |= used);

    let (objects, object_ranks) = rank_used(objects, used_objects);
    frames.iter_mut().for_each(|frame| frame.object.0 = object_ranks[frame.object.index()]);
    let (frames, frame_ranks) = rank_used(frames, used_frames);
    stacks[1..].iter_mut().for_each(|node| node.item = frame_ranks[node.item as usize]);
    let (stacks, stack_ranks) = preorder(&stacks, |node| used_stacks[node]);
    let (contexts, context_ranks) = rank_used(contexts, used_contexts);
    for row in &mut rows {
        row.context.0 = context_ranks[row.context.index()];
        row.stack.0 = stack_ranks[row.stack.index()];
    }
    rows.par_sort_unstable_by_key(|row| (u64::from(row.context.0) << 32 | u64::from(row.stack.0), row.time));
    Profile { objects, frames, stacks, contexts, rows, recordings, trust }
}

fn rank_used<T: Ord + Send>(items: Vec<T>, used: Vec<bool>) -> (Vec<T>, Vec<u32>) {
    ranked(items.into_iter().zip(used).map(|(item, used)| used.then_some(item)))
}
