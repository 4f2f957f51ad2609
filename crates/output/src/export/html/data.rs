//! What the page draws. Its size is bounded: the lightest frames, functions and calls are left out, but the
//! figures of those that stay are counted from all stacks.

use std::cmp::Reverse;

use fastreport_profile::{
    Activity, CallNode, CallTree, FrameName, Interner, Profile, Recording, Trust, Weight, ranked,
};
use hashbrown::HashMap;
use serde::Serialize;

use crate::export::{counts_time, visible};

/// The most that a page holds of each, shared among its events.
const FLAME_FRAMES: usize = 150_000;
const FUNCTIONS: usize = 50_000;
const CALLS: usize = 150_000;
const ACTIVITY_CELLS: usize = 500_000;

#[derive(Serialize)]
pub struct Page<'a> {
    recordings: Vec<&'a Recording>,
    /// Everything else refers to these by index.
    names: Vec<Name<'a>>,
    events: Vec<Event>,
    trust: &'a Trust,
}

/// A function or a command, its object, and its kind.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Name<'a>(String, &'a str, Kind);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Command,
    User,
    Kernel,
    Inlined,
    Unnamed,
}

#[derive(Serialize)]
struct Event {
    name: String,
    is_time: bool,
    samples: u64,
    period: u64,
    /// Name, depth and period of each frame, depth first.
    flame: Vec<(u32, u32, u64)>,
    flame_is_pruned: bool,
    /// Name, own samples, own period and total period.
    functions: Vec<(u32, u64, u64, u64)>,
    functions_left_out: usize,
    /// Caller, callee and period, the heaviest first.
    calls: Vec<(u32, u32, u64)>,
    activity: Vec<Timeline>,
    timelines_left_out: usize,
}

#[derive(Serialize)]
struct Timeline {
    recording: usize,
    bucket_nanoseconds: u64,
    /// Each CPU with its period in every bucket.
    cpus: Vec<(Option<u32>, Vec<u64>)>,
}

impl<'a> Page<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        let frames = profile.frames().iter().map(|frame| {
            let kind = match frame.place {
                _ if frame.mode.is_kernel() => Kind::Kernel,
                FrameName::Function(_) if frame.inlined => Kind::Inlined,
                FrameName::Function(_) => Kind::User,
                _ => Kind::Unnamed,
            };
            Name(visible(&profile.label(frame)), &profile.object(frame.object).name, kind)
        });
        let comms = profile.contexts().iter().map(|context| Name(visible(&context.comm), "", Kind::Command));
        let (names, keys) = ranked(frames.chain(comms).map(Some));
        let (frame_keys, comm_keys) = keys.split_at(profile.frames().len());

        let totals = profile.events();
        let share = |most: usize| most / totals.len().clamp(1, 10);
        let mut used = Interner::default();
        let mut events = Vec::new();
        for &(event, total) in &totals {
            let tree = CallTree::new(profile, frame_keys, |id, context| {
                (&*context.event == event).then(|| comm_keys[id.index()])
            });
            let (mut functions, mut calls) = tally(&tree, &names);
            let functions_left_out = functions.len().saturating_sub(share(FUNCTIONS));
            functions.truncate(share(FUNCTIONS));
            calls.truncate(share(CALLS));
            let flame = tree.pruned(least_period(&tree.nodes, share(FLAME_FRAMES)));
            let (activity, timelines_left_out) = timelines(profile, event, share(ACTIVITY_CELLS));
            events.push(Event {
                name: visible(event),
                is_time: counts_time(event),
                samples: total.samples,
                period: total.period,
                flame: flame.nodes[1..]
                    .iter()
                    .map(|node| (used.intern(node.key), node.depth, node.total.period))
                    .collect(),
                flame_is_pruned: flame.nodes.len() < tree.nodes.len(),
                functions: functions
                    .iter()
                    .map(|&(key, own, total)| (used.intern(key), own.samples, own.period, total))
                    .collect(),
                functions_left_out,
                calls: calls.iter().map(|&((from, to), period)| (used.intern(from), used.intern(to), period)).collect(),
                activity,
                timelines_left_out,
            });
        }
        let names = used.items().iter().map(|&key| names[key as usize].clone()).collect();
        Self { recordings: profile.recordings().keys().collect(), names, events, trust: profile.trust() }
    }
}

/// The least period that no more than `most` nodes reach.
fn least_period(nodes: &[CallNode], most: usize) -> u64 {
    if nodes.len() <= most {
        return 0;
    }
    let mut periods: Vec<_> = nodes.iter().map(|node| Reverse(node.total.period)).collect();
    periods.select_nth_unstable(most).1.0.saturating_add(1)
}

/// A period that counts each sample once, however often recursion repeats a function or a call in its stack.
#[derive(Clone, Copy, Default)]
struct Once {
    period: u64,
    /// The node that was last counted, and its depth. Nodes below it are counted already.
    last: (usize, usize),
}

impl Once {
    /// `path` holds the indexes of the node's ancestors.
    fn count(&mut self, index: usize, node: &CallNode, path: &[usize]) {
        if self.last.0 == 0 || path.get(self.last.1) != Some(&self.last.0) {
            *self = Self { period: self.period.saturating_add(node.total.period), last: (index, path.len()) };
        }
    }
}

type Function = (u32, Weight, u64);
type Call = ((u32, u32), u64);

/// Each function's own weight and total period, and each call's period, the heaviest first.
fn tally(tree: &CallTree, names: &[Name]) -> (Vec<Function>, Vec<Call>) {
    let mut functions = vec![(Weight::default(), Once::default()); names.len()];
    let mut calls = HashMap::<(u32, u32), Once>::new();
    let mut path = vec![0];
    for (index, node) in tree.nodes.iter().enumerate().skip(1) {
        path.truncate(node.depth as usize);
        if node.depth > 1 {
            let (own, total) = &mut functions[node.key as usize];
            *own += node.own;
            total.count(index, node, &path);
            calls.entry((tree.nodes[path[path.len() - 1]].key, node.key)).or_default().count(index, node, &path);
        }
        path.push(index);
    }
    let seen = (0..).zip(functions).filter(|(_, (_, total))| total.last.0 != 0);
    let mut functions: Vec<_> = seen.map(|(key, (own, total))| (key, own, total.period)).collect();
    functions.sort_by_key(|&(_, _, total)| Reverse(total));
    let mut calls: Vec<_> = calls.into_iter().map(|(call, total)| (call, total.period)).collect();
    calls.sort_unstable_by_key(|&(call, period)| (Reverse(period), call));
    (functions, calls)
}

/// The timelines that fit in `cells`, and the number of those that do not.
fn timelines(profile: &Profile, event: &str, mut cells: usize) -> (Vec<Timeline>, usize) {
    let mut kept = Vec::new();
    let mut left_out = 0;
    for (recording, activity) in profile.recordings().values().enumerate() {
        let Some(timeline) = timeline(recording, activity, event) else { continue };
        if cells == 0 {
            left_out += 1;
        } else {
            cells = cells.saturating_sub(timeline.cpus.iter().map(|(_, periods)| periods.len()).sum());
            kept.push(timeline);
        }
    }
    (kept, left_out)
}

fn timeline(recording: usize, activity: &Activity, event: &str) -> Option<Timeline> {
    let (first, last) = activity.span()?.into_inner();
    let mut cpus: Vec<(Option<u32>, Vec<u64>)> = Vec::new();
    for (&(cpu, bucket), weight) in activity.events().get(event)? {
        if cpus.last().is_none_or(|(known, _)| *known != cpu) {
            cpus.push((cpu, vec![0; (last - first + 1) as usize]));
        }
        cpus.last_mut()?.1[(bucket - first) as usize] = weight.period;
    }
    Some(Timeline { recording, bucket_nanoseconds: activity.bucket_width(), cpus })
}
