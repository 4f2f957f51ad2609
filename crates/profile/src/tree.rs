//! Stacks regrouped by a view's own idea of a frame, such as its name alone.

use std::collections::BTreeMap;

use crate::intern::{Trie, preorder};
use crate::{Context, ContextId, Profile, Row, StackFold, Weight};

/// A call tree whose nodes are listed depth first, with siblings in the order of their keys.
/// The first node stands for all samples, and has no key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CallTree {
    pub nodes: Vec<CallNode>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallNode {
    pub key: u32,
    pub depth: u32,
    /// Samples whose stack ends here.
    pub own: Weight,
    /// Samples whose stack passes through here, or ends here.
    pub total: Weight,
}

impl CallTree {
    /// `keys` gives each frame's key. `root` gives the key of the node that a context's stacks hang under,
    /// or `None` to leave the context out.
    pub fn new(profile: &Profile, keys: &[u32], mut root: impl FnMut(ContextId, &Context) -> Option<u32>) -> Self {
        let mut groups = BTreeMap::<u32, Vec<&[Row]>>::new();
        for (context, rows) in profile.by_context() {
            if let Some(key) = root(rows[0].context, context) {
                groups.entry(key).or_default().push(rows);
            }
        }
        let mut trie = Trie::default();
        let mut stacks = StackFold::new(profile, 0);
        let mut ends = Vec::new();
        for (key, rows) in groups {
            stacks.restart(trie.child(0, key));
            for row in rows.into_iter().flatten() {
                let end = stacks.fold(row.stack, |parent, frame| trie.child(parent, keys[frame.index()]));
                ends.push((end, row.weight));
            }
        }
        drop(stacks);

        let (sorted, renumbered) = preorder(&trie.into_nodes(), |_| true);
        let mut nodes: Vec<CallNode> = Vec::with_capacity(sorted.len());
        for node in &sorted {
            let depth = nodes.get(node.parent as usize).map_or(0, |parent| parent.depth + 1);
            nodes.push(CallNode { key: node.item, depth, own: Weight::default(), total: Weight::default() });
        }
        for (end, weight) in ends {
            let node = &mut nodes[renumbered[end as usize] as usize];
            node.own += weight;
            node.total += weight;
        }
        for (index, node) in sorted.iter().enumerate().skip(1).rev() {
            let total = nodes[index].total;
            nodes[node.parent as usize].total += total;
        }
        Self { nodes }
    }

    pub fn total(&self) -> Weight {
        self.nodes[0].total
    }

    /// The tree without frames of less than `least` period. Their weight becomes their callers' own.
    /// The nodes at depth 1, which no frame calls, all stay.
    pub fn pruned(&self, least: u64) -> Self {
        let mut nodes: Vec<CallNode> = Vec::new();
        let mut path: Vec<usize> = Vec::new();
        for node in &self.nodes {
            path.truncate(node.depth as usize);
            if node.depth <= 1 || node.total.period >= least {
                path.push(nodes.len());
                nodes.push(*node);
            } else if let Some(&caller) = path.last() {
                nodes[caller].own += node.own;
            }
        }
        Self { nodes }
    }
}
