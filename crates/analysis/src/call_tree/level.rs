//! Reading a tree out of tries, a level at a time.

use fastreport_profile::Weight;
use smallvec::SmallVec;

use super::ids::{NodeId, TreeId};
use super::trie::{Run, Trie};
use crate::prefetch::fetching;

/// The numbers of a node's trie, of itself and of its run.
#[derive(Clone, Copy)]
struct Node {
    trie: u32,
    index: u32,
    run: u32,
}

/// A node and its later siblings.
#[derive(Clone, Copy)]
struct Siblings {
    first: Node,
    /// The first node that is not below their parent.
    end: u32,
}

/// The nodes that one path of a tree leads to. A function that is called from several places starts its tree in each.
pub(super) struct Frontier {
    pub frame: NodeId,
    pub weight: Weight,
    nodes: Vec<Node>,
}

/// The nodes that follow a path, by their frames.
pub(super) struct Level {
    nodes: Vec<(NodeId, Node)>,
    /// For each frame.
    weights: SmallVec<[Weight; 4]>,
}

/// The nodes of a level, while they are being found.
struct Found<'a> {
    tries: &'a [Trie],
    nodes: Vec<(NodeId, Node)>,
    /// One sibling leads to the next, so they are read in turns with those of other parents.
    unread: Vec<Siblings>,
}

impl Level {
    /// The first frames of a tree.
    pub fn top(tries: &[Trie], tree: TreeId) -> Self {
        let mut found = Found::with_room(tries, tries.iter().map(|trie| trie.starts(tree).len()).sum());
        for (number, trie) in (0..).zip(tries) {
            for &index in fetching(trie.starts(tree), |&index| trie.prefetch_frame(index)) {
                let start = Node { trie: number, index, run: trie.run_of(index) };
                if trie.frame(index) == NodeId::ROOT {
                    found.add_children(start);
                } else {
                    found.add(start);
                }
            }
        }
        found.into_level()
    }

    pub fn below(tries: &[Trie], frontier: &Frontier) -> Self {
        let mut found = Found::with_room(tries, frontier.nodes.len());
        let fetch = |node: &Node| prefetch(tries, Node { index: node.index + 1, ..*node });
        fetching(&frontier.nodes, fetch).for_each(|&node| found.add_children(node));
        found.into_level()
    }

    /// The weight of the stacks that go on with a frame, and of those that end here.
    pub fn onward_and_ended(&self) -> [Weight; 2] {
        let has_end = self.nodes.last().is_some_and(|&(frame, _)| frame == NodeId::END);
        let (onward, ended) = self.weights.split_at(self.weights.len() - usize::from(has_end));
        [onward, ended].map(|weights| weights.iter().copied().sum())
    }

    /// One for each frame that `keep` accepts with its weight. The end of a stack counts as a frame.
    pub fn frontiers(&self, mut keep: impl FnMut(NodeId, Weight) -> bool) -> impl Iterator<Item = Frontier> {
        let groups = self.nodes.chunk_by(|a, b| a.0 == b.0).zip(&self.weights);
        groups.filter(move |&(group, &weight)| keep(group[0].0, weight)).map(|(group, &weight)| Frontier {
            frame: group[0].0,
            weight,
            nodes: group.iter().map(|&(_, node)| node).collect(),
        })
    }

    /// Whether all have one frame.
    pub fn is_uniform(&self) -> bool {
        self.weights.len() <= 1
    }
}

impl<'a> Found<'a> {
    fn with_room(tries: &'a [Trie], nodes: usize) -> Self {
        Self { tries, nodes: Vec::with_capacity(nodes), unread: Vec::new() }
    }

    #[inline(always)]
    fn add(&mut self, node: Node) {
        let frame = self.tries[node.trie as usize].frame(node.index);
        if frame != NodeId::RARE {
            self.nodes.push((frame, node));
        }
    }

    #[inline(always)]
    fn add_children(&mut self, parent: Node) {
        let &Run { last, end, .. } = self.tries[parent.trie as usize].run(parent.run);
        let index = parent.index + 1;
        if index <= last {
            self.add(Node { index, ..parent });
        } else if index < end {
            self.add_first(Siblings { first: Node { index, run: parent.run + 1, ..parent }, end });
        }
    }

    #[inline(always)]
    fn add_first(&mut self, Siblings { first, end }: Siblings) {
        self.add(first);
        let trie = &self.tries[first.trie as usize];
        let index = trie.run(first.run).end;
        if index < end {
            self.unread.push(Siblings { first: Node { index, run: trie.run_of(index), ..first }, end });
        }
    }

    fn into_level(mut self) -> Level {
        let tries = self.tries;
        let mut turn = Vec::new();
        while !self.unread.is_empty() {
            std::mem::swap(&mut turn, &mut self.unread);
            fetching(&turn, |siblings| prefetch(tries, siblings.first)).for_each(|&siblings| self.add_first(siblings));
            turn.clear();
        }
        let mut nodes = self.nodes;
        nodes.sort_unstable_by_key(|&(frame, _)| frame);
        let weigh = |group: &[(NodeId, Node)]| {
            let nodes = fetching(group, |(_, node)| tries[node.trie as usize].prefetch_run(node.run));
            nodes.map(|(_, node)| tries[node.trie as usize].run(node.run).weight).sum()
        };
        Level { weights: nodes.chunk_by(|a, b| a.0 == b.0).map(weigh).collect(), nodes }
    }
}

#[inline(always)]
fn prefetch(tries: &[Trie], Node { trie, index, run }: Node) {
    let trie = &tries[trie as usize];
    trie.prefetch_frame(index);
    // A run can lie across two cache lines, and that of its first child follows it.
    trie.prefetch_run(run);
    trie.prefetch_run(run + 2);
}
