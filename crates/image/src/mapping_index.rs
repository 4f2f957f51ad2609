//! A list of mappings in the order they were made, searchable by address and age.

use std::ops::Range;
use std::sync::OnceLock;

use fastreport_parallel::LIGHT_JOB_ITEMS;
use fastreport_units::{RuntimeAddr, Span};
use foldhash::HashMap;
use rayon::prelude::*;

use crate::lists::Lists;
use crate::mapping::{Mapping, MappingId};

/// Up to this many mappings, looking at each is quicker than the tree.
const LINEAR: usize = 64;

/// Numbered indexes.
#[derive(Debug)]
pub(crate) struct MappingIndexes {
    lists: Lists<MappingId>,
    /// For the long lists.
    trees: HashMap<u32, OnceLock<SegmentTree>>,
}

impl MappingIndexes {
    /// From the number of each mapping's index, and the mapping.
    pub fn of(entries: Vec<(u32, MappingId)>) -> Self {
        let lists = Lists::of(entries);
        let all = (0..lists.count()).into_par_iter().with_min_len(LIGHT_JOB_ITEMS);
        let long = all.filter(|&index| lists.get(index).len() > LINEAR);
        let trees = long.map(|index| (index, OnceLock::new())).collect();
        Self { lists, trees }
    }

    #[inline]
    pub fn get(&self, index: u32) -> MappingIndex<'_> {
        let ids = self.lists.get(index);
        MappingIndex { ids, tree: if ids.len() > LINEAR { self.trees.get(&index) } else { None } }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct MappingIndex<'a> {
    /// Ascending.
    pub ids: &'a [MappingId],
    tree: Option<&'a OnceLock<SegmentTree>>,
}

impl<'a> MappingIndex<'a> {
    /// The newest mapping older than `before` that covers `address`. Narrows `range` to where the answer is the same.
    pub fn newest(
        &self,
        all: &[Mapping],
        address: RuntimeAddr,
        before: MappingId,
        range: &mut Span<RuntimeAddr>,
    ) -> Option<MappingId> {
        let Some(tree) = self.tree(all) else {
            return first_covering(self.ids.iter().rev().skip_while(|&&id| id >= before), all, address, range);
        };
        let newest = |list: &[MappingId]| list[..list.partition_point(|&id| id < before)].last().copied();
        let mut between_edges = *range;
        let found = tree.lists(address, &mut between_edges).filter_map(newest).max();
        // A heap that grows is mapped anew each time, and the tree has an edge for each step. So for a recent mapping,
        // looking at just the newer ones gives a far wider range.
        let made = &self.ids[..self.ids.partition_point(|&id| id < before)];
        let latest = &made[made.len().saturating_sub(LINEAR)..];
        if found.is_some() && found >= latest.first().copied() {
            return first_covering(latest.iter().rev(), all, address, range);
        }
        *range = between_edges;
        found
    }

    /// The oldest mapping in `from..before` that covers `address`. Narrows `range` likewise.
    pub fn oldest(
        &self,
        all: &[Mapping],
        address: RuntimeAddr,
        Range { start: from, end: before }: Range<MappingId>,
        range: &mut Span<RuntimeAddr>,
    ) -> Option<MappingId> {
        let Some(tree) = self.tree(all) else {
            return first_covering(self.ids.iter().filter(|id| (from..before).contains(id)), all, address, range);
        };
        let oldest = |list: &[MappingId]| list.get(list.partition_point(|&id| id < from)).copied();
        tree.lists(address, range).filter_map(oldest).min().filter(|&id| id < before)
    }

    fn tree(&self, all: &[Mapping]) -> Option<&'a SegmentTree> {
        Some(self.tree?.get_or_init(|| SegmentTree::new(self.ids, all)))
    }
}

fn first_covering<'a>(
    ids: impl Iterator<Item = &'a MappingId>,
    all: &[Mapping],
    address: RuntimeAddr,
    range: &mut Span<RuntimeAddr>,
) -> Option<MappingId> {
    ids.copied().find(|id| {
        let span = all[id.index()].span;
        range.cut(address, span.start);
        range.cut(address, span.end);
        span.contains(address)
    })
}

/// A segment tree over the stretches between mapping edges. A mapping is listed at the O(log n) nodes that tile it, so
/// the mappings that cover an address are the lists on the way from its leaf to the root, each in order of age.
#[derive(Debug)]
struct SegmentTree {
    edges: Vec<RuntimeAddr>,
    /// Node `n` lists `entries[starts[n]..starts[n + 1]]`. Leaf `i` is node `edges.len() + i`.
    starts: Vec<u32>,
    entries: Vec<MappingId>,
}

impl SegmentTree {
    fn new(ids: &[MappingId], all: &[Mapping]) -> Self {
        let spans = || ids.iter().map(|id| all[id.index()].span);
        let mut edges: Vec<RuntimeAddr> = spans().flat_map(|span| [span.start, span.end]).collect();
        edges.sort_unstable();
        edges.dedup();
        let node = |edge| (edges.len() + edges.partition_point(|&other| other < edge)) as u32;
        let leaves: Vec<_> = spans().map(|span| (node(span.start), node(span.end))).collect();

        let mut starts = vec![0u32; 2 * edges.len() + 1];
        for &span in &leaves {
            tile(span, |node| starts[node] += 1);
        }
        let mut total = 0;
        for start in &mut starts {
            total += *start;
            *start = total;
        }
        // Each count now marks the end of its list. Filling backwards moves it to the start.
        let mut entries = vec![MappingId::END; total as usize];
        for (&id, &span) in ids.iter().zip(&leaves).rev() {
            tile(span, |node| {
                starts[node] -= 1;
                entries[starts[node] as usize] = id;
            });
        }
        Self { edges, starts, entries }
    }

    fn lists(
        &self,
        address: RuntimeAddr,
        range: &mut Span<RuntimeAddr>,
    ) -> impl Iterator<Item = &[MappingId]> + use<'_> {
        let leaf = range.count_until(address, &self.edges, |&edge| edge).checked_sub(1);
        let nodes =
            std::iter::successors(leaf.map(|leaf| self.edges.len() + leaf), |&node| (node > 1).then_some(node / 2));
        nodes.map(|node| &self.entries[self.starts[node] as usize..self.starts[node + 1] as usize])
    }
}

/// Visits the fewest nodes that together cover the leaves `low..high`.
fn tile((mut low, mut high): (u32, u32), mut visit: impl FnMut(usize)) {
    while low < high {
        if low % 2 == 1 {
            visit(low as usize);
        }
        if high % 2 == 1 {
            visit(high as usize - 1);
        }
        low = low.div_ceil(2);
        high /= 2;
    }
}
