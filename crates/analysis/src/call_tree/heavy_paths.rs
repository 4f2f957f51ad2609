//! Exact trees from more distinct stacks than fit in memory.
//!
//! The pieces are taken a block at a time, twice. A path that has some share of its tree has that share in at least one
//! block, so the first round finds every path that can show, among a few that cannot. The second weighs just those.

use fastreport_profile::Weight;
use foldhash::HashMap;

use super::ids::{NodeId, TreeId};
use super::level::Level;
use super::trie::Trie;

/// The part of a tree that a path must have to be shown.
#[derive(Clone, Copy)]
pub(super) struct Share {
    pub least: u64,
    /// At least the period of the whole tree.
    pub of: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Round {
    Find,
    Weigh,
}

pub(super) struct HeavyPaths {
    pub round: Round,
    /// For each tree.
    shares: Vec<Share>,
    /// A path by the one that it extends, and its last frame. The empty path of a tree is numbered by the tree's slot.
    paths: HashMap<(u32, NodeId), u32>,
    weights: Vec<Weight>,
    depths: Vec<usize>,
}

impl HeavyPaths {
    pub fn new(shares: Vec<Share>) -> Self {
        let slots = shares.len() + 1;
        Self {
            round: Round::Find,
            shares,
            paths: HashMap::default(),
            weights: vec![Weight::default(); slots],
            depths: vec![0; slots],
        }
    }

    pub fn slots(&self) -> usize {
        self.depths.len()
    }

    pub fn add_block(&mut self, block: &Trie) {
        self.depths.iter_mut().zip(&block.depths).for_each(|(depth, &own)| *depth = own.max(*depth));
        let block = std::slice::from_ref(block);
        for (tree, share) in TreeId::all().zip(&self.shares) {
            let top = Level::top(block, tree);
            let in_block: Weight = top.onward_and_ended().into_iter().sum();
            let least = u128::from(in_block.period) * u128::from(share.least) / u128::from(share.of.max(1));
            let mut pending = Vec::new();
            let mut next = Some((TreeId::slot(Some(tree)) as u32, top));
            while let Some((parent, level)) = next {
                let keep = |frame, weight: Weight| match self.round {
                    Round::Find => u128::from(weight.period) >= least,
                    Round::Weigh => self.paths.contains_key(&(parent, frame)),
                };
                for frontier in Vec::from_iter(level.frontiers(keep)) {
                    let path = *self.paths.entry((parent, frontier.frame)).or_insert_with(|| {
                        self.weights.push(Weight::default());
                        self.weights.len() as u32 - 1
                    });
                    if self.round == Round::Weigh {
                        self.weights[path as usize] += frontier.weight;
                    }
                    pending.push((path, frontier));
                }
                next = pending.pop().map(|(path, frontier)| (path, Level::below(block, &frontier)));
            }
        }
    }

    /// After both rounds.
    pub fn into_trie(self) -> Trie {
        enum Step {
            Open { path: u32, frame: NodeId, starts: Option<TreeId> },
            Close { node: u32, path: u32 },
        }
        let mut edges = Vec::from_iter(self.paths.iter().map(|(&(parent, frame), &path)| (parent, frame, path)));
        edges.sort_unstable();
        let below = |parent: u32, starts| {
            let from = edges.partition_point(|edge| edge.0 < parent);
            edges[from..].iter().take_while(move |edge| edge.0 == parent).map(move |&(_, frame, path)| Step::Open {
                path,
                frame,
                starts,
            })
        };
        let mut trie = Trie::with_room(self.depths.len(), 0);
        let trees = TreeId::all().take(self.shares.len());
        let mut steps = Vec::from_iter(trees.flat_map(|tree| below(TreeId::slot(Some(tree)) as u32, Some(tree))));
        while let Some(step) = steps.pop() {
            match step {
                Step::Open { path, frame, starts } => {
                    steps.push(Step::Close { node: trie.open(frame, starts), path });
                    steps.extend(below(path, None));
                }
                Step::Close { node, path } => trie.close(node, self.weights[path as usize]),
            }
        }
        trie.finish();
        trie.depths = self.depths;
        trie
    }
}
