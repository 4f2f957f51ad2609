//! Comparing the runs before a change with the runs after it.

mod names;
mod noise;
mod one_sided;

use std::collections::{BTreeMap, BTreeSet};

use hashbrown::HashMap;

use crate::intern::ranked;
use crate::merge::{Paths, merge};
use crate::model::Node;
use crate::trie::Trie;
use crate::{Profile, Row, StackFold, Weight};
use names::Names;
use noise::{Noise, Runs};
pub use one_sided::OneSidedNames;

#[derive(Clone, Copy, Debug)]
pub struct DiffOptions {
    /// Whether rows are whole stacks, not sampled functions.
    pub by_stack: bool,
    /// The relative standard deviation of a function's cost between runs, as far as repeats do not measure it.
    pub assumed_spread: f64,
}

/// How one event's cost changed.
#[derive(Clone, Debug)]
pub struct Comparison {
    pub event: String,
    /// The number of runs before and after.
    pub runs: [usize; 2],
    pub total: Change,
    /// The factor by which the machine seems to have been slower after than before.
    pub drift: f64,
    /// The changes beyond noise, then the rest, each with the largest first.
    pub rows: Vec<DiffRow>,
    /// Each function's name, and the names of the objects that it was seen in.
    functions: Vec<(String, String)>,
    stacks: Vec<Node>,
}

#[derive(Clone, Copy, Debug)]
pub struct DiffRow {
    pub change: Change,
    stack: u32,
}

/// A cost before and after, as the mean period of a run.
#[derive(Clone, Copy, Debug)]
pub struct Change {
    pub before: f64,
    pub after: f64,
    /// The largest difference that chance explains.
    pub noise: f64,
    /// The samples of all runs before and after.
    pub samples: [u64; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    More,
    Less,
    Noise,
}

impl Change {
    fn new(runs: Runs, noise: f64) -> Self {
        let [before, after] = runs.map(noise::mean);
        Self { before, after, noise, samples: runs.map(noise::samples) }
    }

    pub fn difference(&self) -> f64 {
        self.after - self.before
    }

    pub fn verdict(&self) -> Verdict {
        match self.difference() {
            difference if difference > self.noise => Verdict::More,
            difference if difference < -self.noise => Verdict::Less,
            _ => Verdict::Noise,
        }
    }
}

/// A stack with its mean period before and after.
pub type DiffStack<'a> = (Vec<&'a str>, [f64; 2]);

impl Profile {
    /// Whether each sample's recording is known. A batch's merged profile by default has only their sum.
    pub fn tells_runs_apart(&self) -> bool {
        self.contexts().iter().all(|context| !context.recording.is_empty())
    }
}

impl Comparison {
    /// Compares one event, unless a side has no samples of it. Each recording in a profile is one run, so a profile
    /// must [tell them apart](Profile::tells_runs_apart).
    pub fn new(event: &str, before: &[Profile], after: &[Profile], options: DiffOptions) -> Option<Self> {
        let (functions, keys) = match_functions(before, after);
        let mut trie = Trie::default();
        let mut runs: Vec<HashMap<u32, Weight>> = Vec::new();
        let mut runs_before = 0;
        for (index, (profile, keys)) in before.iter().chain(after).zip(keys).enumerate() {
            let mut stacks = StackFold::new(profile, 0);
            for rows in runs_of(profile, event) {
                let mut costs = HashMap::<u32, Weight>::new();
                for row in rows.into_iter().flatten() {
                    let mut step = |parent, frame: crate::FrameId| {
                        if profile.frame(frame).inlined { parent } else { trie.child(parent, keys[frame.index()]) }
                    };
                    let stack = match options.by_stack {
                        true => stacks.fold(row.stack, step),
                        false => profile.leaf(row.stack).map_or(0, |leaf| step(0, leaf)),
                    };
                    *costs.entry(stack).or_default() += row.weight;
                }
                runs.push(costs);
                runs_before += usize::from(index < before.len());
            }
        }
        if runs_before == 0 || runs_before == runs.len() {
            return None;
        }

        let merged = merge(&[Paths::new(&trie.into_nodes(), runs.iter().flat_map(HashMap::keys).copied())]);
        let mut costs = BTreeMap::<u32, Vec<Weight>>::new();
        for (index, run) in runs.iter().enumerate() {
            for (&stack, &weight) in run {
                costs.entry(merged.end(0, stack)).or_insert_with(|| vec![Weight::default(); runs.len()])[index] =
                    weight;
            }
        }
        let totals: Vec<Weight> = runs.iter().map(|run| run.values().copied().sum()).collect();
        let totals = Runs::from(totals.split_at(runs_before));
        let sides = || costs.iter().map(|(&stack, costs)| (stack, Runs::from(costs.split_at(runs_before))));
        let noise = Noise::new(totals, sides().map(|(_, runs)| runs), options.assumed_spread);
        let mut rows: Vec<_> =
            sides().map(|(stack, runs)| DiffRow { change: Change::new(runs, noise.of_row(runs)), stack }).collect();
        rows.sort_by(|a, b| {
            let [a, b] = [a, b].map(|row| (row.change.verdict() == Verdict::Noise, row.change.difference().abs()));
            a.0.cmp(&b.0).then(b.1.total_cmp(&a.1))
        });
        let runs = totals.map(<[Weight]>::len);
        let total = Change::new(totals, noise.of_total());
        Some(Self { event: event.to_owned(), runs, total, drift: noise.drift, rows, functions, stacks: merged.nodes })
    }

    /// The names of a row's functions, from the root.
    pub fn stack(&self, row: &DiffRow) -> Vec<&str> {
        self.path(row.stack as usize)
    }

    /// The objects that the row's sampled function was seen in.
    pub fn objects(&self, row: &DiffRow) -> &str {
        self.functions.get(self.stacks[row.stack as usize].item as usize).map_or("", |(_, objects)| objects)
    }

    /// Whether a change is beyond noise and adds more than this fraction of the total before.
    pub fn exceeds(&self, change: &Change, fraction: f64) -> bool {
        change.verdict() == Verdict::More && change.difference() > fraction * self.total.before
    }

    /// All stacks, depth first. Frames below this fraction of the larger total are counted as their callers.
    pub fn pruned_stacks(&self, fraction: f64) -> Vec<DiffStack<'_>> {
        let mut own = vec![[0.0; 2]; self.stacks.len()];
        self.rows.iter().for_each(|row| own[row.stack as usize] = [row.change.before, row.change.after]);
        let mut totals = own.clone();
        let least = fraction * self.total.before.max(self.total.after);
        for (index, node) in self.stacks.iter().enumerate().skip(1).rev() {
            let parent = node.parent as usize;
            let total = totals[index];
            totals[parent] = [totals[parent][0] + total[0], totals[parent][1] + total[1]];
            if parent != 0 && total[0].max(total[1]) < least {
                let [before, after] = std::mem::take(&mut own[index]);
                own[parent] = [own[parent][0] + before, own[parent][1] + after];
            }
        }
        let sampled = own.into_iter().enumerate().filter(|(_, costs)| *costs != [0.0; 2]);
        sampled.map(|(index, costs)| (self.path(index), costs)).collect()
    }

    fn path(&self, mut at: usize) -> Vec<&str> {
        let mut names = Vec::new();
        while at != 0 {
            names.push(self.functions[self.stacks[at].item as usize].0.as_str());
            at = self.stacks[at].parent as usize;
        }
        if names.is_empty() {
            names.push(crate::UNKNOWN);
        }
        names.reverse();
        names
    }
}

/// The functions of all profiles with their objects, and for each profile the function of each frame.
fn match_functions(before: &[Profile], after: &[Profile]) -> (Vec<(String, String)>, Vec<Vec<u32>>) {
    let names = Names::new(before, after);
    let profiles = || before.iter().chain(after);
    let frames = || profiles().flat_map(|profile| profile.frames().iter().map(move |frame| (profile, frame)));
    let (functions, keys) =
        ranked(frames().map(|(profile, frame)| Some((names.of(profile, frame), frame.mode.is_kernel()))));
    let mut objects = vec![BTreeSet::new(); functions.len()];
    for ((profile, frame), &key) in frames().zip(&keys) {
        objects[key as usize].insert(profile.object(frame.object).name.as_str());
    }
    let functions =
        functions.into_iter().zip(objects).map(|((name, _), objects)| (name, Vec::from_iter(objects).join(", ")));
    let mut keys = keys.into_iter();
    (functions.collect(), profiles().map(|profile| keys.by_ref().take(profile.frames().len()).collect()).collect())
}

/// The rows of `event` in each of a profile's recordings. A run that filters left empty still counts.
fn runs_of<'a>(profile: &'a Profile, event: &str) -> Vec<Vec<&'a [Row]>> {
    let mut runs = BTreeMap::<(&str, &str), Vec<&[Row]>>::new();
    for recording in profile.recordings().keys().filter(|recording| recording.events.iter().any(|name| name == event)) {
        runs.entry((&recording.host, &recording.name)).or_default();
    }
    for (context, rows) in profile.by_context().filter(|(context, _)| &*context.event == event) {
        runs.entry((&context.host, &context.recording)).or_default().push(rows);
    }
    runs.into_values().collect()
}
