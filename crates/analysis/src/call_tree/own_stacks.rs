//! The part of each tree that holds the whole stacks of its row's own samples.
//!
//! Nearly all of it is under the threshold. Stacks are numbered depth first, so those through one frame are a range of
//! the sorted rows, and can be weighed and passed over without being read.

use fastreport_profile::{Counted, Row, Weight};

use super::ids::{NodeId, TreeId};
use super::tokens::{LargeTree, Tokens};
use super::trie::Trie;

pub(super) struct OwnStacks<'a> {
    counted: &'a Counted,
    tokens: &'a Tokens,
    /// No path with a smaller period is shown.
    least: u64,
    /// By stack, the first later one that does not start with it.
    ends: Vec<u32>,
    depths: Vec<Depth>,
    /// The stacks of one frame.
    roots: Vec<u32>,
}

/// How many frames precede a stack's first rare one. The top bit tells whether it has such.
#[derive(Clone, Copy)]
struct Depth(u32);

impl Depth {
    const CUT: u32 = 1 << 31;

    /// That of the stack with one more frame.
    fn with(self, frame: NodeId) -> Self {
        Self(if self.0 & Self::CUT != 0 || frame == NodeId::RARE { self.0 | Self::CUT } else { self.0 + 1 })
    }

    fn frames(self) -> usize {
        (self.0 & !Self::CUT) as usize
    }
}

/// A node that is being added, and what is left of the rows below it.
struct Open<'r> {
    node: u32,
    stack: usize,
    /// No earlier child has any of the rows.
    next_child: usize,
    rows: &'r [Row],
    /// For each of the rows and one more, the period of those before it.
    sums: &'r [u128],
    least: u64,
    weight: Weight,
}

impl<'a> OwnStacks<'a> {
    pub fn new(counted: &'a Counted, tokens: &'a Tokens, least: u64) -> Self {
        let count = counted.stack_count();
        let ends = || {
            let mut ends = Vec::from_iter(1..count as u32 + 1);
            for stack in (1..count).rev() {
                let (caller, _) = counted.split_last(stack);
                ends[caller] = ends[caller].max(ends[stack]);
            }
            ends
        };
        let depths = || {
            let mut depths = vec![Depth(0); count];
            for stack in 1..count {
                let (caller, frame) = counted.split_last(stack);
                depths[stack] = depths[caller].with(tokens.of(frame).node);
            }
            depths
        };
        let (ends, depths) = rayon::join(ends, depths);
        let roots = std::iter::successors(Some(1), |&root| ends.get(root as usize).copied()).collect();
        Self { counted, tokens, least, ends, depths, roots }
    }

    /// `rows` hold all those of some contexts.
    pub fn trie(&self, rows: &[Row]) -> Trie {
        let mut trie = Trie::with_room(self.tokens.trees.len(), 0);
        for rows in rows.chunk_by(|a, b| a.context == b.context) {
            if let Some(tree) = self.tokens.trees[rows[0].context.index()] {
                let frames = rows.iter().map(|row| self.depths[row.stack.index()].frames()).max();
                trie.depths[TreeId::slot(Some(tree.id))] = 1 + frames.unwrap_or(0);
                self.add(&mut trie, tree, rows);
            }
        }
        trie.finish();
        trie
    }

    fn add(&self, trie: &mut Trie, LargeTree { id: tree, has_twins }: LargeTree, rows: &[Row]) {
        let mut sums = vec![0];
        sums.extend(rows.iter().scan(0, |sum, row| {
            *sum += u128::from(row.weight.period);
            Some(*sum)
        }));
        let node = trie.open(NodeId::ROOT, Some(tree));
        let weight = Weight::default();
        // Paths that look the same are added up as they are read, and may reach the threshold together.
        let least = if has_twins { 0 } else { self.least };
        let mut path = vec![Open { node, stack: 0, next_child: 1, rows, sums: &sums, least, weight }];
        while let Some(open) = path.last_mut() {
            let Some(first) = open.rows.first() else {
                let Open { node, weight, .. } = *open;
                trie.close(node, weight);
                path.pop();
                path.last_mut().into_iter().for_each(|caller| caller.weight += weight);
                continue;
            };
            if first.stack.index() == open.stack {
                open.weight += first.weight;
                open.take(1);
                continue;
            }
            let stack = self.child_towards(open, first.stack.index());
            let (rows, sums) =
                open.take(open.rows.partition_point(|row| row.stack.index() < self.ends[stack] as usize));
            let token = self.tokens.of(self.counted.split_last(stack).1);
            // Stacks that start with the row's own frame are added to what it calls elsewhere.
            let least = if open.stack == 0 && token.tree == Some(tree) { 0 } else { open.least };
            if token.node == NodeId::RARE || sums[rows.len()] - sums[0] < least.into() {
                open.weight += rows.iter().map(|row| row.weight).sum();
            } else {
                let node = trie.open(token.node, None);
                path.push(Open { node, stack, next_child: stack + 1, rows, sums, least, weight });
            }
        }
    }

    /// The stack of one more frame that `stack` starts with.
    fn child_towards(&self, open: &mut Open<'_>, stack: usize) -> usize {
        if open.stack == 0 {
            return self.roots[self.roots.partition_point(|&root| root as usize <= stack) - 1] as usize;
        }
        while self.ends[open.next_child] as usize <= stack {
            open.next_child = self.ends[open.next_child] as usize;
        }
        open.next_child
    }
}

impl<'r> Open<'r> {
    /// Takes the first rows, with their sums.
    fn take(&mut self, count: usize) -> (&'r [Row], &'r [u128]) {
        let taken = (&self.rows[..count], &self.sums[..=count]);
        self.rows = &self.rows[count..];
        self.sums = &self.sums[count..];
        taken
    }
}
