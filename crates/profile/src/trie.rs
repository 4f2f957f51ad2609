//! A trie of stacks, to which a worker adds as it meets them.

use crate::model::{FrameId, Node, StackId};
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

    /// Goes from `parent` through `frames`, and pushes the node of each step onto `path`.
    #[inline(always)]
    pub fn descend(&mut self, mut parent: u32, mut frames: &[FrameId], path: &mut Vec<StackId>) {
        while parent as usize + 1 < self.nodes.len()
            && let Some(frame) = frames.split_off_first()
        {
            let child = self.child(parent, frame.0);
            if child != parent + 1
                && let Some(next) = frames.first()
            {
                // The next step is far away in the list, and perhaps in the index. So the two misses overlap.
                self.index.prefetch(&Indexed { node: Node { parent: child, item: next.0 }, id: 0 });
            }
            path.push(StackId(child));
            parent = child;
        }
        // What is left lies below the newest node.
        path.extend((self.id_after(0)..self.id_after(frames.len())).map(StackId));
        self.nodes.extend(frames.iter().zip(parent..).map(|(frame, parent)| Node { parent, item: frame.0 }));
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
