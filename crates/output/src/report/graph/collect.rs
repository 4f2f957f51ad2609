//! The second pass: cuts stacks into the pieces that can show in a graph, and counts the distinct ones.

use std::hash::BuildHasher;
use std::sync::{Mutex, PoisonError};

use dashmap::DashMap;
use fastreport_engine::internal::{FrameCache, Locator, Place, Recording, Sample, Sink, Streak, Trail};
use fastreport_format::{Branch, CpuMode};
use fastreport_profile::Weight;
use foldhash::fast::RandomState;
use foldhash::{HashMap, HashSet};
use hashbrown::HashTable;

use super::{BY_FUNCTION, GraphKey, GraphKind, GraphSpec};
use crate::report::cell::Site;
use crate::report::count::weight_of;
use crate::report::keyer::{Keyer, Layout, RowKey, SiteMaker, Standing};
use crate::report::spec::Spec;
use crate::text::{Append, source_line};

pub(super) const NONE: u32 = u32::MAX;
/// The node of the word that follows the last frame of a stack.
pub(super) const END: u32 = u32::MAX - 1;
const SHARDS: usize = 64;
/// How much a worker keeps to itself.
const LOCAL_WORDS: usize = 1 << 16;

/// A piece is a list of words. A word is a token's number, doubled, plus one where the token's tree starts there.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Token {
    /// `NONE` if it stands before a stack that belongs whole to its tree.
    pub node: u32,
    pub tree: u32,
}

/// Hands out numbers to values, from any thread.
struct Numbering<T: std::hash::Hash + Eq>(DashMap<T, u32, RandomState>, boxcar::Vec<T>);

impl<T: std::hash::Hash + Eq + Copy> Numbering<T> {
    fn new() -> Self {
        Self(DashMap::default(), boxcar::Vec::new())
    }

    fn number(&self, value: T) -> u32 {
        let known = self.0.get(&value).map(|number| *number);
        known.unwrap_or_else(|| *self.0.entry(value).or_insert_with(|| self.1.push(value) as u32))
    }
}

/// The functions that appear often enough to be shown.
pub(super) enum Frequent {
    Any,
    /// The table has Children and a row for each function, so they are the rows that have trees.
    WithTrees,
    Listed(HashSet<RowKey>),
}

pub(super) struct Plan<'a> {
    spec: &'a Spec,
    graph: &'a GraphSpec,
    layout: &'a Layout,
    trees: &'a HashMap<RowKey, u32>,
    /// The contexts that have any tree.
    contexts: HashSet<u32>,
    frequent: Frequent,
    nodes: Numbering<Site>,
    tokens: Numbering<Token>,
}

impl<'a> Plan<'a> {
    /// Token `n` starts tree `n`, and the next one ends a stack.
    pub fn new(
        spec: &'a Spec,
        graph: &'a GraphSpec,
        layout: &'a Layout,
        trees: &'a HashMap<RowKey, u32>,
        frequent: Frequent,
    ) -> Self {
        let (tokens, contexts) = (Numbering::new(), trees.keys().map(|key| key.context).collect());
        (0..trees.len() as u32).for_each(|tree| _ = tokens.1.push(Token { node: NONE, tree }));
        tokens.number(Token { node: END, tree: NONE });
        Self { spec, graph, layout, trees, contexts, frequent, nodes: Numbering::new(), tokens }
    }

    #[inline]
    fn is_rare(&self, function: RowKey) -> bool {
        match &self.frequent {
            Frequent::Any => false,
            Frequent::WithTrees => !self.trees.contains_key(&function),
            Frequent::Listed(frequent) => !frequent.contains(&function),
        }
    }

    pub fn finish(self) -> (Vec<Site>, Vec<Token>) {
        (self.nodes.1.into_iter().collect(), self.tokens.1.into_iter().collect())
    }
}

/// The distinct pieces, from all workers.
pub(super) struct Pieces {
    hasher: RandomState,
    shards: Vec<Mutex<PieceSet>>,
}

#[derive(Default)]
pub(super) struct PieceSet {
    index: HashTable<u32>,
    /// Each piece's hash, its start in `words`, its length and its weight.
    pieces: Vec<(u64, usize, usize, Weight)>,
    words: Vec<u32>,
}

impl PieceSet {
    fn add(&mut self, hash: u64, piece: &[u32], weight: Weight) {
        let same = |&index: &u32| {
            let (own, start, length, _) = self.pieces[index as usize];
            own == hash && self.words[start..start + length] == *piece
        };
        if let Some(&index) = self.index.find(hash, same) {
            return self.pieces[index as usize].3 += weight;
        }
        self.pieces.push((hash, self.words.len(), piece.len(), weight));
        self.words.extend_from_slice(piece);
        self.index.insert_unique(hash, self.pieces.len() as u32 - 1, |&index| self.pieces[index as usize].0);
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u32], Weight)> {
        self.pieces.iter().map(|&(_, start, length, weight)| (&self.words[start..start + length], weight))
    }
}

impl Pieces {
    pub fn new() -> Self {
        Self { hasher: RandomState::default(), shards: (0..SHARDS).map(|_| Mutex::default()).collect() }
    }

    pub fn finish(self) -> Vec<PieceSet> {
        let set = |shard: Mutex<PieceSet>| PieceSet {
            index: HashTable::new(),
            ..shard.into_inner().unwrap_or_else(PoisonError::into_inner)
        };
        self.shards.into_iter().map(set).collect()
    }
}

/// One level of a frame. Its token is `NONE` if it is too rare to be shown.
#[derive(Clone, Copy, Default)]
struct Step {
    token: u32,
    tree: u32,
}

/// In the frame cache, a step with this token stands for the list of steps that starts at its `tree`.
const LIST: u32 = u32::MAX - 1;

/// What is known of a sample before its stack has been looked up.
#[derive(Clone, Copy)]
struct Leaf {
    /// The tree of its own row, or `NONE`.
    tree: u32,
    /// Whether its first frame was left out of the trail, as too rare to be shown.
    is_skipped: bool,
    weight: Weight,
}

pub(super) struct Collector<'a> {
    plan: &'a Plan<'a>,
    keyer: Keyer<'a>,
    trail: Trail<Step>,
    /// One for each stack in the trail.
    leaves: Vec<Leaf>,
    /// The latest stack from its root, and the length that it had before each frame was added.
    path: Vec<Step>,
    lengths: Vec<usize>,
    /// For frames with several levels or none: a step whose token is their count, then the steps.
    lists: Vec<Step>,
    cutter: Cutter<'a>,
}

/// Cuts stacks into pieces, and counts those.
struct Cutter<'a> {
    plan: &'a Plan<'a>,
    shared: &'a Pieces,
    /// For each tree, the last sample that has started it.
    stamps: Vec<u64>,
    stamp: u64,
    piece: Vec<u32>,
    local: PieceSet,
}

impl<'a> Collector<'a> {
    pub fn new(plan: &'a Plan<'a>, shared: &'a Pieces, recording: &'a Recording) -> Self {
        let (keyer, stamps) = (Keyer::new(plan.spec, plan.layout, recording), vec![0; plan.trees.len()]);
        let (leaves, path, lengths, lists, piece, local) = Default::default();
        let trail = Trail::new(FrameCache::for_worker());
        Self {
            plan,
            keyer,
            trail,
            leaves,
            path,
            lengths,
            lists,
            cutter: Cutter { plan, shared, stamps, stamp: 0, piece, local },
        }
    }

    /// Adds samples that are all shown, in one context. `weigh` gives the weight of each.
    #[inline(always)]
    fn add(
        &mut self,
        streak: &mut Streak<'_>,
        locator: &mut Locator<'_>,
        weigh: impl Fn(&Streak<'_>, usize) -> Weight,
    ) {
        let (plan, sites, split) = (self.plan, self.keyer.sites, self.keyer.split(streak.first, locator));
        let context = self.keyer.context(streak.first, locator, split, &Branch::default());
        if !plan.contexts.contains(&context) {
            return;
        }
        if self.lists.len() > LOCAL_WORDS {
            self.lists.clear();
            self.trail.clear();
        }
        self.trail.start(context);
        self.leaves.clear();
        for (index, place) in streak.places.iter().enumerate() {
            let tree = plan.trees.get(&RowKey { context, site: sites.own(place, locator) }).copied().unwrap_or(NONE);
            if tree == NONE && !plan.spec.children {
                continue;
            }
            // Most leaves are too rare to show, and that can be told without the cache.
            let by_function = SiteMaker { keys: BY_FUNCTION, ..sites };
            let is_rare = match plan.frequent {
                Frequent::WithTrees => tree == NONE,
                _ => plan.is_rare(RowKey { context, site: by_function.site(place, place.function, None) }),
            };
            let known = sites.own_frame(place, locator).filter(|_| is_rare);
            let is_skipped = self.trail.add(streak, index, known) == known && known.is_some();
            self.leaves.push(Leaf { tree, is_skipped, weight: weigh(streak, index) });
        }
        self.collect(locator, context);
    }

    /// Cuts the stacks in the trail into pieces.
    #[inline(never)]
    fn collect(&mut self, locator: &mut Locator<'_>, context: u32) {
        let Self { plan, keyer, trail, leaves, path, lengths, lists, cutter } = self;
        trail.look_up(locator);
        trail.fill(|place| step_of(plan, keyer.sites, lists, locator, place, context));
        for ((kept, new), leaf) in trail.moves().zip(&*leaves) {
            path.truncate(lengths.get(kept).copied().unwrap_or(path.len()));
            lengths.truncate(kept);
            for &step in new {
                lengths.push(path.len());
                match step {
                    Step { token: LIST, tree: start } => {
                        path.extend(lists[start as usize + 1..][..lists[start as usize].token as usize].iter().rev())
                    }
                    _ => path.push(step),
                }
            }
            if leaf.is_skipped {
                lengths.push(path.len());
                path.push(Step { token: NONE, tree: leaf.tree });
            }
            if plan.graph.callers_first {
                cutter.cut(path.iter().copied(), leaf);
            } else {
                cutter.cut(path.iter().copied().rev(), leaf);
            }
        }
    }
}

impl Cutter<'_> {
    /// `stack` is in the order that graphs have.
    #[inline(always)]
    fn cut(&mut self, stack: impl ExactSizeIterator<Item = Step> + Clone, &Leaf { tree, weight, .. }: &Leaf) {
        self.stamp += 1;
        if tree != NONE && stack.len() > 0 {
            self.stamps[tree as usize] = self.stamp;
            self.piece.push(2 * tree + 1);
            self.piece.extend(stack.clone().take_while(|step| step.token != NONE).map(|step| 2 * step.token));
            self.end_piece(self.piece.len() > stack.len(), weight);
        }
        if self.plan.spec.children {
            for step in stack {
                let stamp = self.stamps.get_mut(step.tree as usize);
                let starts = stamp.is_some_and(|stamp| std::mem::replace(stamp, self.stamp) != self.stamp);
                if step.token == NONE {
                    self.end_piece(false, weight);
                } else if starts || !self.piece.is_empty() {
                    self.piece.push(2 * step.token + u32::from(starts));
                }
            }
            self.end_piece(true, weight);
        }
    }

    #[inline(always)]
    fn end_piece(&mut self, at_end_of_stack: bool, weight: Weight) {
        if !self.piece.is_empty() {
            self.add_piece(at_end_of_stack, weight);
        }
    }

    #[inline(never)]
    fn add_piece(&mut self, at_end_of_stack: bool, weight: Weight) {
        if at_end_of_stack && matches!(self.plan.graph.kind, GraphKind::Flat | GraphKind::Folded) {
            self.piece.push(2 * self.plan.trees.len() as u32);
        }
        self.local.add(self.shared.hasher.hash_one(&self.piece), &self.piece, weight);
        self.piece.clear();
        if self.local.words.len() > LOCAL_WORDS {
            self.flush();
        }
    }

    fn flush(&mut self) {
        let PieceSet { index, pieces, words } = &mut self.local;
        let shard_of = |hash: u64| (hash >> 40) as usize % SHARDS;
        pieces.sort_unstable_by_key(|piece| shard_of(piece.0));
        for run in pieces.chunk_by(|a, b| shard_of(a.0) == shard_of(b.0)) {
            let mut shard = self.shared.shards[shard_of(run[0].0)].lock().unwrap_or_else(PoisonError::into_inner);
            run.iter()
                .for_each(|&(hash, start, length, weight)| shard.add(hash, &words[start..start + length], weight));
        }
        index.clear();
        pieces.clear();
        words.clear();
    }
}

/// The step of a frame, or one that points to the list of its steps.
#[inline(never)]
fn step_of(
    plan: &Plan<'_>,
    sites: SiteMaker<'_>,
    lists: &mut Vec<Step>,
    locator: &Locator<'_>,
    place: &Place,
    context: u32,
) -> Step {
    let (start, by_function) = (lists.len(), SiteMaker { keys: BY_FUNCTION, ..sites });
    lists.push(Step::default());
    sites.levels(
        place,
        locator,
        plan.graph.key != GraphKey::Function || sites.keys.line || sites.keys.file,
        |function, spot| {
            let row = || RowKey { context, site: sites.site(place, function, spot) };
            let tree = if plan.spec.children { plan.trees.get(&row()).copied().unwrap_or(NONE) } else { NONE };
            let site = by_function.site(place, function, None);
            if plan.is_rare(RowKey { context, site }) {
                return lists.push(Step { token: NONE, tree });
            }
            let object = Site::object(place.module_name);
            let mut node = match function {
                Some(function) => object.function(
                    CpuMode::Unknown,
                    function,
                    if plan.graph.key == GraphKey::Address { place.within } else { 0 },
                ),
                None => object.address(CpuMode::Unknown, place.frame.address),
            };
            if plan.graph.key != GraphKey::Function && function.is_some() {
                let mut text = Vec::new();
                match spot.filter(|spot| spot.line > 0) {
                    Some(_) => source_line(&mut text, sites.catalog, place, spot, plan.spec.request.full_source_path),
                    None if plan.graph.key == GraphKey::Address => _ = text.bytes("+").decimal(place.within.into()),
                    None => _ = text.bytes("??:0"),
                }
                node.source = sites.catalog.add_text(&text).0;
            }
            lists.push(Step { token: plan.tokens.number(Token { node: plan.nodes.number(node), tree }), tree });
        },
    );
    if let [_, only] = lists[start..] {
        lists.truncate(start);
        return only;
    }
    lists[start].token = (lists.len() - start - 1) as u32;
    Step { token: LIST, tree: start as u32 }
}

impl Sink for Collector<'_> {
    #[inline(never)]
    fn sample(&mut self, sample: &Sample<'_>, locator: &mut Locator<'_>) {
        if self.keyer.standing(sample, locator, true) == Standing::Shown {
            let weight = weight_of(sample, self.plan.spec.mode);
            self.add(&mut Streak::of(sample), locator, |_, _| weight);
        }
    }

    #[inline(never)]
    fn streak(&mut self, streak: &mut Streak<'_>, locator: &mut Locator<'_>) {
        if self.keyer.is_steady {
            self.add(streak, locator, |streak, index| streak.weight(index));
        } else {
            streak.each(|sample| self.sample(sample, locator));
        }
    }

    fn finish(&mut self) {
        self.cutter.flush();
    }
}
