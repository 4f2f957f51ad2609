//! Stacks regrouped by a view's own idea of a frame, such as its name alone.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use fastreport_parallel::{JOB_ITEMS, LIGHT_JOB_ITEMS, map_all};
use rayon::prelude::*;

use crate::merge::{Paths, merge};
use crate::model::Node;
use crate::{Context, ContextId, Profile, Row, Weight};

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
        let groups = groups.iter().flat_map(|(&key, rows)| rows.iter().map(move |&rows| (key, rows)));
        let jobs = split_rows(groups, profile.rows().len());
        let (paths, ends): (Vec<_>, Vec<_>) = map_all(&jobs, |job| paths_of(profile, keys, job)).into_iter().unzip();
        let merged = merge(&paths);
        drop(paths);

        let mut depths = vec![0; merged.nodes.len()];
        (1..depths.len()).for_each(|index| depths[index] = depths[merged.nodes[index].parent as usize] + 1);
        let empty = |(node, depth): (&Node, u32)| CallNode { key: node.item, depth, own: Weight::default() };
        let mut nodes =
            Vec::from_par_iter(merged.nodes.par_iter().zip(depths).with_min_len(LIGHT_JOB_ITEMS).map(empty));
        for (trie, ends) in ends.iter().enumerate() {
            ends.iter().for_each(|&(end, weight)| nodes[merged.end(trie, end) as usize].own += weight);
        }
        Self { nodes }
    }

    pub fn total(&self) -> Weight {
        self.nodes.iter().map(|node| node.own).sum()
    }

    /// For each node, the period of the samples whose stack passes through it, or ends there.
    fn periods(&self) -> Vec<u64> {
        let mut periods = vec![0; self.nodes.len()];
        // By depth, the sum of the nodes that have yet to meet their parent.
        let mut orphans = Vec::<u64>::new();
        for (node, period) in self.nodes.iter().zip(&mut periods).rev() {
            let depth = node.depth as usize;
            orphans.resize(depth + 2, 0);
            *period = node.own.period.saturating_add(std::mem::take(&mut orphans[depth + 1]));
            orphans[depth] = orphans[depth].saturating_add(*period);
        }
        periods
    }

    /// The tree without frames of less than `least` period. Their weight becomes their callers' own.
    /// The nodes at depth 1, which no frame calls, all stay.
    pub fn pruned(&self, least: u64) -> Self {
        let mut nodes: Vec<CallNode> = Vec::new();
        let mut path: Vec<usize> = Vec::new();
        for (node, period) in self.nodes.iter().zip(self.periods()) {
            path.truncate(node.depth as usize);
            if node.depth <= 1 || period >= least {
                path.push(nodes.len());
                nodes.push(*node);
            } else if let Some(&caller) = path.last() {
                nodes[caller].own += node.own;
            }
        }
        Self { nodes }
    }
}

/// Rows of one context, and the key that they hang under.
type Rooted<'a> = (u32, &'a [Row]);

/// Cuts `all`, which are at most `count` rows, into about a job for each thread.
fn split_rows<'a>(all: impl Iterator<Item = Rooted<'a>>, count: usize) -> Vec<Vec<Rooted<'a>>> {
    let most = count.div_ceil(2 * rayon::current_num_threads()).max(JOB_ITEMS);
    let mut jobs = Vec::<Vec<_>>::new();
    let mut room = 0;
    for (key, mut rows) in all {
        while !rows.is_empty() {
            if room == 0 {
                jobs.push(Vec::new());
                room = most;
            }
            let (taken, rest) = rows.split_at(rows.len().min(room));
            jobs.last_mut().into_iter().for_each(|job| job.push((key, taken)));
            room -= taken.len();
            rows = rest;
        }
    }
    jobs
}

/// The stacks of some rows by their keys, and the node and the weight of each row.
fn paths_of(profile: &Profile, keys: &[u32], job: &[Rooted<'_>]) -> (Paths, Vec<(u32, Weight)>) {
    let mut nodes = vec![Node::ROOT];
    let mut ends = Vec::new();
    // The previous stack from its root: each prefix, and its node.
    let mut path = Vec::<(u32, u32)>::new();
    let mut new = Vec::new();
    for group in job.chunk_by(|a, b| a.0 == b.0) {
        path.clear();
        path.push((0, nodes.len() as u32));
        nodes.push(Node { parent: 0, item: group[0].0 });
        // In order of stack, all that two have in common is shared by those in between.
        let mut rows = Vec::from_iter(group.iter().flat_map(|(_, rows)| *rows).map(|row| (row.stack.0, row.weight)));
        rows.sort_by_key(|&(stack, _)| stack);
        for (mut stack, weight) in rows {
            let mut end = loop {
                let (prefix, node) = path[path.len() - 1];
                match prefix.cmp(&stack) {
                    Ordering::Equal => break node,
                    Ordering::Greater => _ = path.pop(),
                    Ordering::Less => {
                        new.push(stack);
                        stack = profile.stacks[stack as usize].parent;
                    }
                }
            };
            while let Some(stack) = new.pop() {
                nodes.push(Node { parent: end, item: keys[profile.stacks[stack as usize].item as usize] });
                end = nodes.len() as u32 - 1;
                path.push((stack, end));
            }
            ends.push((end, weight));
        }
    }
    (Paths::new(&nodes, ends.iter().map(|&(end, _)| end)), ends)
}
