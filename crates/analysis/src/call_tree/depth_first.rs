//! Laying out the stacks of some workers depth first, as trees are read.
//!
//! A worker adds its nodes as it meets them, and most follow their parents. So whole runs of them are moved. The tries
//! of different workers are not merged: reading a tree adds up the paths that look the same, wherever they lie.

use std::ops::{Add, Range};

use fastreport_profile::{Counted, Row, Weight};
use prefetch_index::prefetch_index;

use super::ids::{NodeId, TreeId, Word};
use super::run_ends::RunEnds;
use super::tokens::Tokens;
use super::trie::Trie;

/// So many runs ahead, their parents are fetched. The runs of so many rows are fetched together.
const FETCHED_AHEAD: usize = 16;
const FETCHED_ROWS: usize = 64;

/// Its trie's first node stands for the empty stack.
pub(super) struct Part {
    pub trie: Trie,
    /// The children of that node.
    pub roots: Vec<u32>,
    /// By tree, and then by node.
    pub own: Vec<OwnRow>,
}

/// The samples of one stack that were taken in a row with a tree.
pub(super) struct OwnRow {
    pub tree: TreeId,
    /// Where the stack ends.
    pub node: u32,
    pub weight: Weight,
}

/// A run as its worker made it. Its parent comes before it, and the first is the empty stack.
#[derive(Clone, Copy, Default)]
#[repr(align(32))]
struct WorkerRun {
    last: u32,
    parent: u32,
    below: Extent,
    /// What precedes its last node in the trie. Until it is placed, that counts from its parent's last.
    place: Extent,
    /// The most frames that follow it before a rare one.
    height: u32,
    /// Of the stack that ends with it.
    depth: Depth,
}

#[derive(Clone, Copy, Default)]
struct Extent {
    nodes: u32,
    runs: u32,
}

impl Add for Extent {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self { nodes: self.nodes + other.nodes, runs: self.runs + other.runs }
    }
}

/// How many frames precede a stack's first rare one. The top bit tells whether it has such.
#[derive(Clone, Copy, Default)]
struct Depth(u32);

impl Depth {
    const CUT: u32 = 1 << 31;

    /// That of the stack with one more frame.
    #[inline(always)]
    fn with(self, frame: NodeId) -> Self {
        Self(if self.0 & Self::CUT != 0 || frame == NodeId::RARE { self.0 | Self::CUT } else { self.0 + 1 })
    }

    fn frames(self) -> usize {
        (self.0 & !Self::CUT) as usize
    }
}

struct Arranger<'a> {
    counted: &'a Counted,
    tokens: &'a Tokens,
    ends: RunEnds,
    runs: Vec<WorkerRun>,
    trie: Trie,
}

impl Part {
    pub fn of(counted: &Counted, tokens: &Tokens) -> Self {
        let mut arranger = Arranger::new(counted, tokens);
        arranger.measure();
        arranger.place();
        let own = arranger.add_rows();
        let mut trie = arranger.trie;
        trie.add_up();
        trie.index_runs();
        let is_node = |node: &u32| (*node as usize) < counted.stack_count();
        let roots = std::iter::successors(Some(1).filter(is_node), |&root| Some(trie.end_of(root)).filter(is_node));
        Self { roots: roots.collect(), trie, own }
    }
}

/// A run ends where a stack does, where stacks part, and where the worker went on elsewhere.
fn run_ends(counted: &Counted) -> RunEnds {
    let count = counted.stack_count();
    let callers = (1..count).map(|stack| [counted.split_last(stack).0 as u32, stack as u32 - 1]);
    let jumps = callers.filter(|[caller, previous]| caller != previous).flatten();
    let stacks = counted.rows().iter().map(|row| row.stack.index() as u32);
    RunEnds::of(count, jumps.chain(stacks).chain([0, count as u32 - 1]))
}

impl<'a> Arranger<'a> {
    fn new(counted: &'a Counted, tokens: &'a Tokens) -> Self {
        let ends = run_ends(counted);
        let mut runs = Vec::with_capacity(ends.count());
        let mut first = 0;
        ends.lasts().for_each(|last| {
            let parent = if first == 0 { 0 } else { ends.run_of(counted.split_last(first).0 as u32) };
            runs.push(WorkerRun { last, parent, ..WorkerRun::default() });
            first = last as usize + 1;
        });
        let trie = Trie::blank(tokens.trees.len(), counted.stack_count(), runs.len());
        Self { counted, tokens, ends, runs, trie }
    }

    /// Adds each run to its parent, from the leaves up.
    fn measure(&mut self) {
        for number in (1..self.runs.len()).rev() {
            self.prefetch_parent(number.saturating_sub(FETCHED_AHEAD));
            let WorkerRun { parent, below, mut height, .. } = self.runs[number];
            let stacks = self.stacks(number);
            let own = Extent { nodes: stacks.len() as u32, runs: 1 };
            for stack in stacks.rev() {
                let (frame, starts) = self.node(stack);
                height = if frame == NodeId::RARE { 0 } else { height + 1 };
                self.trie.deepen(starts, height as usize);
            }
            let parent = &mut self.runs[parent as usize];
            let place = parent.below + own;
            parent.below = place + below;
            parent.height = parent.height.max(height);
            self.runs[number].place = place;
        }
    }

    /// Puts each run into the trie, from the root down.
    fn place(&mut self) {
        self.trie.set_run(0, 0, 1 + self.runs[0].below.nodes);
        for number in 1..self.runs.len() {
            self.prefetch_parent(number + FETCHED_AHEAD);
            let WorkerRun { parent, below, place, .. } = self.runs[number];
            let WorkerRun { place: start, mut depth, .. } = self.runs[parent as usize];
            let place = start + place;
            let stacks = self.stacks(number);
            for (node, stack) in (place.nodes + 1 - stacks.len() as u32..).zip(stacks) {
                let (frame, starts) = self.node(stack);
                depth = depth.with(frame);
                self.trie.set_node(node, frame, starts);
            }
            self.trie.set_run(place.runs, place.nodes, place.nodes + 1 + below.nodes);
            self.runs[number].place = place;
            self.runs[number].depth = depth;
        }
    }

    /// Gives each run the weight of the stacks that end with it.
    fn add_rows(&mut self) -> Vec<OwnRow> {
        let mut own = Vec::with_capacity(self.counted.rows().len());
        let run_of = |row: &Row| self.ends.run_of(row.stack.index() as u32) as usize;
        let mut fetched = Vec::<&WorkerRun>::new();
        for rows in self.counted.rows().chunks(FETCHED_ROWS) {
            rows.iter().for_each(|row| prefetch_index(&self.runs, run_of(row)));
            fetched.extend(rows.iter().map(|row| &self.runs[run_of(row)]));
            fetched.iter().for_each(|run| self.trie.prefetch_run(run.place.runs));
            for (row, WorkerRun { place, depth, .. }) in rows.iter().zip(fetched.drain(..)) {
                self.trie.add_to_run(place.runs, row.weight);
                let tree = self.tokens.trees[row.context.index()];
                self.trie.deepen(tree, 1 + depth.frames());
                own.extend(tree.map(|tree| OwnRow { tree, node: place.nodes, weight: row.weight }));
            }
        }
        own.sort_unstable_by_key(|row| (TreeId::slot(Some(row.tree)) as u64) << u32::BITS | u64::from(row.node));
        own
    }

    #[inline(always)]
    fn prefetch_parent(&self, number: usize) {
        self.runs.get(number).into_iter().for_each(|run| prefetch_index(&self.runs, run.parent as usize));
    }

    /// Those that end in a run other than the first.
    #[inline(always)]
    fn stacks(&self, number: usize) -> Range<u32> {
        self.runs[number - 1].last + 1..self.runs[number].last + 1
    }

    /// The last frame of a stack, and the tree that starts there.
    #[inline(always)]
    fn node(&self, stack: u32) -> (NodeId, Option<TreeId>) {
        let word = Word::from(self.counted.split_last(stack as usize).1);
        self.tokens.all[word.token() as usize].as_word(word)
    }
}
