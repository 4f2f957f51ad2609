//! Reading a row's tree: a level at a time, in memory that follows its depth, or whole.

use std::cmp::Ordering;

use fastreport_passes::model::Catalog;
use fastreport_profile::Weight;

use super::ids::{NodeId, TreeId};
use super::level::{Frontier, Level};
use super::trie::Trie;
use crate::table::{GraphKind, GraphOptions, SymbolKey};

/// One row's tree, without what is under the threshold.
#[derive(Clone, Copy)]
pub struct TreeWalk<'a> {
    pub(super) tries: &'a [Trie],
    pub(super) tree: TreeId,
    pub(super) frames: &'a [SymbolKey],
    pub(super) catalog: &'a Catalog,
    pub(super) options: GraphOptions,
    /// What the shares of the row's section are taken of.
    pub(super) total: Weight,
}

/// A point at which stacks part, or end.
pub struct Fork {
    /// The stacks that go on, shown or not. It is exact only if no frames were cut as rare.
    pub onward: Weight,
    /// The stacks that end here. Only flat and folded graphs know them.
    pub ended: Weight,
    /// The heavier first, and equal ones by name.
    pub branches: Vec<Branch>,
}

/// One way on from a [`Fork`], which [`TreeWalk::follow`] takes.
pub struct Branch(Frontier);

impl Branch {
    pub fn first_frame(&self) -> NodeId {
        self.0.frame
    }

    pub fn weight(&self) -> Weight {
        self.0.weight
    }
}

/// A run of frames that all of its stacks share, and the trees that go on from it. The top one has no frames.
#[derive(Default)]
pub struct CallTree {
    pub nodes: Vec<NodeId>,
    pub weight: Weight,
    /// As in a [`Fork`].
    pub onward: Weight,
    pub ended: Weight,
    pub children: Vec<CallTree>,
}

impl Drop for CallTree {
    fn drop(&mut self) {
        while let Some(mut child) = self.children.pop() {
            self.children.append(&mut child.children);
        }
    }
}

/// A path from the top of a tree to where some stacks end.
pub struct CallPath {
    pub nodes: Vec<NodeId>,
    /// The stacks that end with it.
    pub ended: Weight,
    /// Those, and the ones that go on beyond it.
    pub weight: Weight,
}

/// Runs one more level of a walk through a tree, which can be as deep as the deepest stack.
pub fn deeper<T>(level: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(64 << 10, 1 << 20, level)
}

impl TreeWalk<'_> {
    pub fn top(&self) -> Fork {
        self.fork(&Level::top(self.tries, self.tree))
    }

    /// Appends to `nodes` the frames that all stacks of a branch share, and returns where they part.
    pub fn follow(&self, Branch(mut frontier): Branch, nodes: &mut Vec<NodeId>) -> Fork {
        loop {
            nodes.push(frontier.frame);
            let level = Level::below(self.tries, &frontier);
            let holds_all = |frame, weight| frame != NodeId::END && weight == frontier.weight;
            match if level.is_uniform() { level.frontiers(holds_all).next() } else { None } {
                Some(next) => frontier = next,
                None => return self.fork(&level),
            }
        }
    }

    pub fn whole(&self) -> CallTree {
        self.grow(Vec::new(), Weight::default(), self.top())
    }

    /// The paths that enough stacks end with, the heavier first.
    pub fn paths(&self) -> Vec<CallPath> {
        let least = self.options.least(self.total.period);
        let mut paths = Vec::new();
        let mut pending = Vec::from_iter(self.top().branches.into_iter().map(|branch| (branch, 0)));
        let mut nodes = Vec::new();
        while let Some((branch, depth)) = pending.pop() {
            nodes.truncate(depth);
            let weight = branch.weight();
            let Fork { ended, branches, .. } = self.follow(branch, &mut nodes);
            if ended.samples > 0 && ended.period >= least {
                paths.push(CallPath { nodes: nodes.clone(), ended, weight });
            }
            pending.extend(branches.into_iter().map(|branch| (branch, nodes.len())));
        }
        let by_names = |a: &[NodeId], b: &[NodeId]| {
            a.iter().zip(b).find(|(a, b)| a != b).map_or(a.len().cmp(&b.len()), |(&a, &b)| self.by_name(a, b))
        };
        paths.sort_unstable_by(|a, b| b.ended.period.cmp(&a.ended.period).then_with(|| by_names(&a.nodes, &b.nodes)));
        paths
    }

    fn grow(&self, nodes: Vec<NodeId>, weight: Weight, Fork { onward, ended, branches }: Fork) -> CallTree {
        let child = |branch: Branch| {
            let mut nodes = Vec::new();
            let weight = branch.weight();
            let fork = self.follow(branch, &mut nodes);
            deeper(|| self.grow(nodes, weight, fork))
        };
        CallTree { nodes, weight, onward, ended, children: branches.into_iter().map(child).collect() }
    }

    fn fork(&self, level: &Level) -> Fork {
        let [onward, ended] = level.onward_and_ended();
        let least = match self.options.kind {
            GraphKind::Fractal => (onward.period as f64 * (self.options.threshold / 100.0)).ceil() as u64,
            _ => self.options.least(self.total.period),
        };
        let is_shown = |frame, weight: Weight| frame != NodeId::END && weight.period >= least;
        let mut branches = Vec::from_iter(level.frontiers(is_shown).map(Branch));
        branches.sort_unstable_by(|Branch(a), Branch(b)| {
            b.weight.period.cmp(&a.weight.period).then_with(|| self.by_name(a.frame, b.frame))
        });
        Fork { onward, ended, branches }
    }

    fn by_name(&self, a: NodeId, b: NodeId) -> Ordering {
        self.frames[a.0 as usize].compare(self.frames[b.0 as usize], self.catalog)
    }
}
