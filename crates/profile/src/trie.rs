//! A trie of stacks, to which a worker adds as it meets them.

use prefetch_index::prefetch_index;

use crate::model::{FrameId, Node};
use crate::open_table::{Entry, OpenTable};

/// Most nodes are added just after their parents, as the new end of a path. Those are found by their position, which
/// keeps them out of the index and spares its cache misses.
#[derive(Clone, Debug)]
pub(crate) struct Trie {
    nodes: Vec<Node>,
    /// The other nodes.
    index: OpenTable<Indexed>,
}

#[derive(Clone, Copy, Debug)]
struct Indexed {
    node: Node,
    id: u32,
}

impl Entry for Indexed {
    type Key = u64;
    const VACANT: Self = Self { node: Node::ROOT, id: 0 };

    #[inline(always)]
    fn key(&self) -> u64 {
        u64::from(self.node.item) << 32 | u64::from(self.node.parent)
    }

    #[inline(always)]
    fn is_vacant(&self) -> bool {
        self.id == 0
    }
}

impl Default for Trie {
    fn default() -> Self {
        Self { nodes: vec![Node::ROOT], index: OpenTable::default() }
    }
}

impl Trie {
    #[inline(always)]
    pub fn child(&mut self, parent: u32, item: u32) -> u32 {
        let node = Node { parent, item };
        let new = self.id_after(0);
        let id = match self.nodes.get(parent as usize + 1) {
            Some(&next) if next == node => return parent + 1,
            Some(_) => self.index.find_or_add(Indexed { node, id: new }).id,
            None => new,
        };
        if id == new {
            self.nodes.push(node);
        }
        id
    }

    /// Makes the next [`Self::descend`] quicker.
    #[inline(always)]
    pub fn prefetch(&self, parent: u32, frame: FrameId) {
        prefetch_index(&self.nodes, parent as usize + 1);
        prefetch_index(&self.nodes, parent as usize + 9);
        self.index.prefetch(&Indexed { node: Node { parent, item: frame.0 }, id: 0 });
    }

    /// Goes from `parent` through the first of the `frames`, and on while the nodes lie together. It takes those frames,
    /// and pushes their nodes onto `path`.
    #[inline(always)]
    pub fn descend(&mut self, parent: u32, frames: &mut &[FrameId], path: &mut Vec<u32>) {
        let Some(first) = frames.split_off_first() else { return };
        let child = self.child(parent, first.0);
        let onward = frames.iter().zip(child..).map(|(frame, parent)| Node { parent, item: frame.0 });
        let count = if child as usize + 1 == self.nodes.len() {
            let end = self.id_after(frames.len());
            self.nodes.extend(onward);
            end - child - 1
        } else if child == parent + 1 {
            onward.zip(&self.nodes[child as usize + 1..]).take_while(|(wanted, node)| wanted == *node).count() as u32
        } else {
            0
        };
        path.extend(child..child + 1 + count);
        *frames = &frames[count as usize..];
    }

    /// The id of the node that is added after so many others.
    #[inline(always)]
    fn id_after(&self, others: usize) -> u32 {
        u32::try_from(self.nodes.len() + others).expect("fewer than 2^32 distinct stacks fit in memory")
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    pub fn into_nodes(self) -> Vec<Node> {
        self.nodes
    }
}
