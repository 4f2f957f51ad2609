//! The part of each tree that holds the whole stacks of its row's own samples.
//!
//! Nearly all of it is under the threshold. Nodes are numbered depth first, so the stacks through one are a range of the
//! sorted rows. The sum of their weights tells whether they can be passed over.

use fastreport_profile::Weight;

use super::depth_first::{OwnRow, Part};
use super::ids::{NodeId, Token, TreeId};
use super::tokens::Tokens;
use super::trie::Trie;
use super::walk::deeper;

pub(super) struct OwnStacks<'a> {
    pub parts: &'a [Part],
    pub tokens: &'a Tokens,
    /// No path with a smaller period is shown.
    pub least: u64,
}

/// A node of one of the parts, and the stacks of one tree that go through it.
#[derive(Clone, Copy)]
struct Member<'a> {
    frame: NodeId,
    part: &'a Part,
    node: u32,
    rows: &'a [OwnRow],
    weight: Weight,
}

impl<'a> OwnStacks<'a> {
    /// How many rows a tree has.
    pub fn size(&self, tree: TreeId) -> usize {
        self.parts.iter().map(|part| rows_of(part, tree).len()).sum()
    }

    pub fn trie(&self, trees: &[TreeId]) -> Trie {
        let mut trie = Trie::with_room(self.tokens.trees.len(), 0);
        for &tree in trees {
            let root = |part| Member::new(part, 0, rows_of(part, tree));
            let roots = Vec::from_iter(self.parts.iter().map(root).filter(|root| !root.rows.is_empty()));
            // Stacks that start with the row's own frame are added to what it calls elsewhere.
            let is_own = |node| self.tokens.shown.contains(&Token { node, tree: Some(tree) });
            if !roots.is_empty() {
                let node = trie.open(NodeId::ROOT, Some(tree));
                add_children(&mut trie, &roots, &|frame| if is_own(frame) { 0 } else { self.least });
                trie.close(node, weigh(&roots));
            }
        }
        trie.finish();
        trie
    }
}

fn rows_of(part: &Part, tree: TreeId) -> &[OwnRow] {
    let from = &part.own[part.own.partition_point(|row| row.tree < tree)..];
    &from[..from.partition_point(|row| row.tree == tree)]
}

fn weigh(group: &[Member<'_>]) -> Weight {
    group.iter().map(|member| member.weight).sum()
}

/// Adds the paths that go on from a `group` of nodes. `least` gives the period that those with a next frame must have.
fn add_children(trie: &mut Trie, group: &[Member<'_>], least: &dyn Fn(NodeId) -> u64) {
    let children = group.iter().flat_map(Member::children);
    let mut children = Vec::from_iter(children.filter(|child| child.frame != NodeId::RARE));
    // Paths that look the same reach the threshold together, though they lie in different parts or stand for different rows.
    children.sort_unstable_by_key(|child| child.frame);
    for group in children.chunk_by(|a, b| a.frame == b.frame) {
        let weight = weigh(group);
        let least = least(group[0].frame);
        if weight.period >= least {
            let node = trie.open(group[0].frame, None);
            deeper(|| add_children(trie, group, &|_| least));
            trie.close(node, weight);
        }
    }
}

impl<'a> Member<'a> {
    fn new(part: &'a Part, node: u32, rows: &'a [OwnRow]) -> Self {
        Self { frame: part.trie.frame(node), part, node, rows, weight: rows.iter().map(|row| row.weight).sum() }
    }

    /// Those that have any of its rows.
    fn children(&self) -> impl Iterator<Item = Self> {
        let Part { trie, roots, .. } = self.part;
        let mut rest = &self.rows[self.rows.partition_point(|row| row.node == self.node)..];
        let mut child = self.node + 1;
        std::iter::from_fn(move || {
            let next = rest.first()?.node;
            if self.node == 0 {
                child = roots[roots.partition_point(|&root| root <= next) - 1];
            }
            while trie.end_of(child) <= next {
                child = trie.end_of(child);
            }
            let end = trie.end_of(child);
            let rows = rest.split_off(..rest.partition_point(|row| row.node < end))?;
            if rows.len() == self.rows.len() {
                return Some(Self { frame: trie.frame(child), node: child, ..*self });
            }
            Some(Self::new(self.part, child, rows))
        })
    }
}
