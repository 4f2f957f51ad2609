//! One trie of all pieces of stack, and cutting a row's tree out of it.

use fastreport_profile::Weight;
use rayon::prelude::*;

use super::ids::{NodeId, Token, TreeId, Word};
use super::pieces::{PieceSet, Pieces};

/// In depth-first order, so the entries below one follow it.
#[derive(Clone, Copy)]
struct TrieNode {
    node: NodeId,
    /// The first entry that is not below this one.
    end: u32,
    weight: Weight,
}

pub(super) struct Trie {
    entries: Vec<TrieNode>,
    /// By the slot of each tree, the entries at which it starts.
    starts: Vec<Vec<u32>>,
    /// By the slot of each tree, the most frames that follow a start.
    depths: Vec<usize>,
}

/// A run of frames that all of its stacks share, and the trees that go on from it. The top one has no frames.
#[derive(Default)]
pub struct CallTree {
    pub nodes: Vec<NodeId>,
    pub weight: Weight,
    /// The stacks that go on below it, shown or not. It is exact only if no frames were cut as rare.
    pub onward: Weight,
    /// The stacks that end here, if ends were recorded.
    pub ended: Weight,
    /// The heavier first, and equal ones by name.
    pub children: Vec<CallTree>,
}

impl Drop for CallTree {
    fn drop(&mut self) {
        while let Some(mut child) = self.children.pop() {
            self.children.append(&mut child.children);
        }
    }
}

/// Runs one more level of a walk through a tree, which can be as deep as the deepest stack.
pub fn deeper<T>(level: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(64 << 10, 1 << 20, level)
}

impl Trie {
    pub fn new(pieces: Pieces, tokens: Vec<Token>, trees: usize) -> Self {
        let sets = pieces.finish();
        let mut sorted: Vec<_> = sets.iter().flat_map(PieceSet::iter).collect();
        sorted.par_sort_unstable_by(|a, b| a.0.cmp(b.0));

        let mut entries = Vec::<TrieNode>::new();
        let mut starts = vec![Vec::new(); trees + 1];
        let mut depths = vec![0; trees + 1];
        let mut path = Vec::<usize>::new();
        let mut previous: &[Word] = &[];
        for (piece, weight) in sorted.into_iter().chain([(&[][..], Weight::default())]) {
            let shared = piece.iter().zip(previous).take_while(|(a, b)| a == b).count();
            for depth in (shared..path.len()).rev() {
                entries[path[depth]].end = entries.len() as u32;
                let below = entries[path[depth]].weight;
                path[..depth].last().inspect(|&&parent| entries[parent].weight += below);
            }
            path.truncate(shared);
            for (index, word) in piece.iter().enumerate().filter(|&(_, word)| word.starts_tree()) {
                let depth = &mut depths[TreeId::slot(tokens[word.token()].tree)];
                *depth = (piece.len() - index).max(*depth);
            }
            for &word in &piece[shared..] {
                let token = tokens[word.token()];
                if word.starts_tree() {
                    starts[TreeId::slot(token.tree)].push(entries.len() as u32);
                }
                path.push(entries.len());
                entries.push(TrieNode { node: token.node, end: 0, weight: Weight::default() });
            }
            path.last().inspect(|&&last| entries[last].weight += weight);
            previous = piece;
        }
        Self { entries, starts, depths }
    }

    pub fn depth(&self, tree: TreeId) -> usize {
        self.depths[TreeId::slot(Some(tree))]
    }

    fn below(&self, parent: u32) -> impl Iterator<Item = u32> {
        let end = self.entries[parent as usize].end;
        let first = Some(parent + 1).filter(|&first| first < end);
        std::iter::successors(first, move |&child| Some(self.entries[child as usize].end).filter(|&next| next < end))
    }

    /// The tree as a branch with no frames of its own. `least` gives the smallest period to keep below a branch, from
    /// the period that goes on below it.
    pub fn tree(&self, tree: TreeId, least: &dyn Fn(u64) -> u64) -> CallTree {
        let mut frontier = Vec::new();
        for &start in &self.starts[TreeId::slot(Some(tree))] {
            if self.entries[start as usize].node == NodeId::ROOT {
                frontier.extend(self.below(start));
            } else {
                frontier.push(start);
            }
        }
        let mut root = CallTree::default();
        self.fork(&mut root, frontier, least);
        root
    }

    /// Sorts the entries that follow a branch by their frames, and grows a child from each group that is large enough.
    fn fork(&self, branch: &mut CallTree, mut next: Vec<u32>, least: &dyn Fn(u64) -> u64) {
        let node = |&entry: &u32| self.entries[entry as usize].node;
        next.sort_unstable_by_key(node);
        let weigh = |group: &[u32]| group.iter().map(|&entry| self.entries[entry as usize].weight).sum::<Weight>();
        let (going_on, ending) = next.split_at(next.partition_point(|entry| node(entry) != NodeId::END));
        branch.onward = weigh(going_on);
        branch.ended = weigh(ending);
        let groups = going_on.chunk_by(|a, b| node(a) == node(b)).map(|group| (group, weigh(group)));
        let smallest = least(branch.onward.period);
        branch.children = groups
            .filter(|(_, weight)| weight.period >= smallest)
            .map(|(group, weight)| self.grow(group, weight, least))
            .collect();
    }

    fn grow(&self, group: &[u32], weight: Weight, least: &dyn Fn(u64) -> u64) -> CallTree {
        let mut branch = CallTree::default();
        let mut frontier = group.to_vec();
        branch.weight = weight;
        loop {
            branch.nodes.push(self.entries[frontier[0] as usize].node);
            frontier = frontier.iter().flat_map(|&entry| self.below(entry)).collect();
            let entries = || frontier.iter().map(|&entry| &self.entries[entry as usize]);
            let first = entries().next().map_or(NodeId::END, |entry| entry.node);
            if first == NodeId::END
                || entries().any(|entry| entry.node != first)
                || entries().map(|entry| entry.weight).sum::<Weight>() != weight
            {
                deeper(|| self.fork(&mut branch, frontier, least));
                return branch;
            }
        }
    }
}
