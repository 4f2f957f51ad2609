//! One event's samples as a page holds them: a tree of stacks, and *cells* that say who ran each, where and when.

mod build;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use fastreport_profile::Weight;
use foldhash::HashMap;
use rayon::prelude::*;

use super::names::{Kind, Names};

/// The nodes are depth first. Node 0 is the root, its children are commands, and theirs are functions.
pub(super) struct Stacks {
    nodes: Vec<Node>,
    /// By node.
    cells: Vec<Cell>,
}

#[derive(Clone, Copy)]
struct Node {
    name: u32,
    depth: u32,
}

#[derive(Clone, Copy, Default)]
struct Cell {
    node: u32,
    place: Placement,
    weight: Weight,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Placement {
    thread: u32,
    /// One more than the CPU, or zero.
    cpu: u32,
    /// The code of a placement, or zero.
    step: u32,
}

const ROOT: Node = Node { name: 0, depth: 0 };

/// Adds a child, and returns its number.
fn push(nodes: &mut Vec<Node>, parent: u32, name: u32) -> u32 {
    nodes.push(Node { name, depth: nodes[parent as usize].depth + 1 });
    nodes.len() as u32 - 1
}

impl Stacks {
    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    pub fn total(&self) -> Weight {
        self.cells.par_iter().with_min_len(1 << 16).map(|cell| cell.weight).sum()
    }

    /// Whether any function has a caller.
    pub fn has_calls(&self, names: &Names) -> bool {
        self.nodes.iter().any(|node| node.depth > 2 && names.all[node.name as usize].kind != Kind::Inlined)
    }

    /// The root is its own.
    fn parents(&self) -> Vec<u32> {
        let mut path = Vec::new();
        let parent = |(index, node): (u32, &Node)| {
            path.truncate(node.depth as usize);
            let parent = path.last().copied().unwrap_or(0);
            path.push(index);
            parent
        };
        (0..).zip(&self.nodes).map(parent).collect()
    }

    /// The period of each node with its descendants.
    fn periods(&self, parents: &[u32]) -> Vec<u64> {
        let mut periods = vec![0u64; self.nodes.len()];
        for cell in &self.cells {
            periods[cell.node as usize] = periods[cell.node as usize].saturating_add(cell.weight.period);
        }
        for (index, &parent) in parents.iter().enumerate().skip(1).rev() {
            periods[parent as usize] = periods[parent as usize].saturating_add(periods[index]);
        }
        periods
    }

    /// By name, the period of the samples that have a function in their stack.
    pub fn function_totals(&self, names: &Names) -> BTreeMap<u32, u64> {
        let mut totals = vec![0u64; names.all.len()];
        let mut times_on_path = vec![0u32; names.all.len()];
        let mut path = Vec::new();
        for (node, period) in self.nodes.iter().zip(self.periods(&self.parents())).skip(1) {
            path.drain(node.depth as usize - 1..).for_each(|name: usize| times_on_path[name] -= 1);
            let name = node.name as usize;
            if times_on_path[name] == 0 {
                totals[name] = totals[name].saturating_add(period);
            }
            times_on_path[name] += 1;
            path.push(name);
        }
        (0..).zip(totals).filter(|&(_, period)| period > 0).collect()
    }

    /// The same samples in at most so many nodes, or else in one for each command's function. Where a stack leaves the
    /// heavy part of the tree, it goes on with the pruned frame and the sampled function, which keeps Self exact.
    pub fn pruned(&self, most: usize, names: &Names) -> Self {
        let parents = self.parents();
        let periods = self.periods(&parents);
        let mut ranked = Vec::from_iter(periods.iter().copied().map(Reverse));
        let mut kept = most.min(ranked.len() - 1);
        loop {
            kept /= 2;
            let Reverse(too_light) = *ranked.select_nth_unstable(kept).1;
            let pruned = self.keeping(|node| self.nodes[node].depth <= 1 || periods[node] > too_light, &parents, names);
            if pruned.nodes.len() <= most || kept == 0 {
                return pruned;
            }
        }
    }

    fn keeping(&self, is_kept: impl Fn(usize) -> bool, parents: &[u32], names: &Names) -> Self {
        // For each node, its nearest kept ancestor, and the name of its function if that is not kept.
        let mut ends = Vec::<(usize, Option<u32>)>::with_capacity(self.nodes.len());
        for (index, node) in self.nodes.iter().enumerate() {
            ends.push(match names.all[node.name as usize].kind {
                _ if is_kept(index) => (index, None),
                Kind::Inlined => ends[parents[index] as usize],
                _ => (ends[parents[index] as usize].0, Some(node.name)),
            });
        }
        let mut sorted = Vec::from_iter(self.cells.iter().map(|cell| (ends[cell.node as usize], *cell)));
        sorted.par_sort_unstable_by_key(|(end, cell)| (*end, cell.place));
        let mut groups = sorted.chunk_by(|a, b| a.0 == b.0).peekable();

        let mut nodes = vec![ROOT];
        let mut cells = Vec::new();
        let mut renumbered = vec![0; self.nodes.len()];
        for (index, old) in self.nodes.iter().enumerate().skip(1).filter(|&(index, _)| is_kept(index)) {
            let kept = push(&mut nodes, renumbered[parents[index] as usize], old.name);
            renumbered[index] = kept;
            let mut pruned = None;
            while let Some(group) = groups.next_if(|group| matches!(group[0], ((end, _), _) if end == index)) {
                let ((_, function), _) = group[0];
                let node = function.map_or(kept, |function| {
                    let parent = *pruned.get_or_insert_with(|| push(&mut nodes, kept, names.pruned));
                    push(&mut nodes, parent, function)
                });
                cells.extend(group.chunk_by(|a, b| a.1.place == b.1.place).map(|same| Cell {
                    node,
                    place: same[0].1.place,
                    weight: same.iter().map(|(_, cell)| cell.weight).sum(),
                }));
            }
        }
        Self { nodes, cells }
    }

    /// The same samples with no more of their stacks than the command. What goes by thread and time reads these few cells.
    pub fn by_command(&self) -> Self {
        let mut nodes = vec![ROOT];
        let mut cells = Vec::new();
        let mut rest = &self.cells[..];
        let mut commands = (0..).zip(&self.nodes).filter(|(_, node)| node.depth == 1).peekable();
        while let Some((_, command)) = commands.next() {
            let end = commands.peek().map_or(u32::MAX, |&(next, _)| next);
            let own;
            (own, rest) = rest.split_at(rest.partition_point(|cell| cell.node < end));
            let mut sums = HashMap::<Placement, Weight>::default();
            own.iter().for_each(|cell| *sums.entry(cell.place).or_default() += cell.weight);
            let node = push(&mut nodes, 0, command.name);
            let start = cells.len();
            cells.extend(sums.into_iter().map(|(place, weight)| Cell { node, place, weight }));
            cells[start..].sort_unstable_by_key(|cell| cell.place);
        }
        Self { nodes, cells }
    }

    /// [Columns](column) of numbers, which `stacks.js` reads:
    ///
    /// - a sample's usual period;
    /// - for each node, how far to climb from the node before to reach its parent; its name; its number of cells;
    /// - for each cell, its thread; one more than its CPU; the code of its placement; its samples; one more than its
    ///   period. Zero stands for no CPU, no placement and the usual period.
    pub fn encode(&self) -> Vec<Vec<u8>> {
        let Self { nodes, cells } = self;
        let total = self.total();
        let usual = total.period / total.samples.max(1);
        let cell_counts = || {
            let mut counts = vec![0u32; nodes.len()];
            cells.iter().for_each(|cell| counts[cell.node as usize] += 1);
            counts
        };
        let climbs = nodes.windows(2).map(|pair| u64::from(pair[0].depth + 1 - pair[1].depth));
        let period = |Weight { samples, period }| match samples.checked_mul(usual) {
            Some(expected) if expected == period => 0,
            _ => period.saturating_add(1),
        };
        let columns: [&(dyn Fn() -> Vec<u8> + Sync); 9] = [
            &|| column([usual].into_iter()),
            &|| column([0].into_iter().chain(climbs.clone())),
            &|| column(nodes.iter().map(|node| node.name.into())),
            &|| column(cell_counts().iter().map(|&count| count.into())),
            &|| column(cells.iter().map(|cell| cell.place.thread.into())),
            &|| column(cells.iter().map(|cell| cell.place.cpu.into())),
            &|| column(cells.iter().map(|cell| cell.place.step.into())),
            &|| column(cells.iter().map(|cell| cell.weight.samples)),
            &|| column(cells.iter().map(|cell| period(cell.weight))),
        ];
        columns.par_iter().with_max_len(1).map(|make| make()).collect()
    }
}

/// The number of bytes in each value and the number of values, then the values, all as JavaScript's typed arrays have
/// them, so that a page need not decode any. Values of eight bytes are floats. It is padded to a multiple of eight.
fn column(numbers: impl Iterator<Item = u64> + Clone) -> Vec<u8> {
    let (count, bits) = numbers.clone().fold((0u32, 0), |(count, bits), number| (count + 1, bits | number));
    let width = (bits.checked_ilog2().unwrap_or(0) / 8 + 1).next_power_of_two();
    let mut bytes = Vec::with_capacity(16 + count as usize * width as usize);
    bytes.extend([width, count].map(u32::to_le_bytes).as_flattened());
    match width {
        1 => bytes.extend(numbers.map(|number| number as u8)),
        2 => numbers.for_each(|number| bytes.extend((number as u16).to_le_bytes())),
        4 => numbers.for_each(|number| bytes.extend((number as u32).to_le_bytes())),
        _ => numbers.for_each(|number| bytes.extend((number as f64).to_le_bytes())),
    }
    bytes.resize(bytes.len().next_multiple_of(8), 0);
    bytes
}

/// Shares `most` among those that need so much. What the small ones leave goes to the large ones.
pub(super) fn share_out(mut most: usize, needs: &[usize]) -> Vec<usize> {
    let mut order = Vec::from_iter(0..needs.len());
    order.sort_by_key(|&index| needs[index]);
    let mut shares = vec![0; needs.len()];
    for (done, &index) in order.iter().enumerate() {
        shares[index] = needs[index].min(most / (needs.len() - done));
        most -= shares[index];
    }
    shares
}

#[cfg(test)]
mod tests {
    use super::{column, share_out};

    #[test]
    fn a_column_is_as_narrow_as_its_largest_number_allows() {
        let of = |numbers: &[u64]| column(numbers.iter().copied());
        assert_eq!(of(&[]), [1, 0, 0, 0, 0, 0, 0, 0]);
        assert_eq!(of(&[255, 7]), [1, 0, 0, 0, 2, 0, 0, 0, 255, 7, 0, 0, 0, 0, 0, 0]);
        assert_eq!(of(&[256, 7])[8..], [0, 1, 7, 0, 0, 0, 0, 0]);
        assert_eq!(of(&[1 << 16, 7])[8..], [0, 0, 1, 0, 7, 0, 0, 0]);
        assert_eq!(of(&[1 << 32])[8..], 4_294_967_296f64.to_le_bytes());
    }

    #[test]
    fn small_events_take_only_the_room_that_they_need() {
        assert_eq!(share_out(1000, &[5000, 1, 2, 3, 4, 5, 6]), [979, 1, 2, 3, 4, 5, 6]);
        assert_eq!(share_out(1000, &[800, 100, 900]), [450, 100, 450]);
        assert_eq!(share_out(1000, &[10, 20]), [10, 20]);
    }
}
