//! Counting samples by context and stack, and adding up such counts.

use std::num::NonZeroU64;

use fastreport_parallel::{JOB_ITEMS, join_all, map_light, map_packed, regroup};

use crate::merge::{Paths, merge};
use crate::model::Node;
use crate::open_table::{Entry, OpenTable};
use crate::stack_queue::StackQueue;
use crate::trie::Trie;
use crate::{ContextId, FrameId, Row, StackId, Weight};

/// So many rows are fetched ahead.
const WAITING_ROWS: usize = 16;

/// A [`Row`] without a time.
#[derive(Clone, Copy, Debug)]
struct Untimed {
    context: ContextId,
    stack: StackId,
    weight: Weight,
}

impl Entry for Untimed {
    type Key = u64;
    const VACANT: Self =
        Self { context: ContextId(u32::MAX), stack: StackId(0), weight: Weight { samples: 0, period: 0 } };

    #[inline(always)]
    fn key(&self) -> u64 {
        u64::from(self.context.0) << 32 | u64::from(self.stack.0)
    }

    #[inline(always)]
    fn is_vacant(&self) -> bool {
        self.context == Self::VACANT.context
    }
}

/// One worker's samples. The numbers of its frames and contexts are the caller's, so that workers can share their names.
#[derive(Clone, Debug, Default)]
pub struct StackCounts {
    trie: Trie,
    /// The rows have yet to get their stacks.
    queue: StackQueue<Row>,
    rows: Rows,
}

#[derive(Clone, Debug, Default)]
struct Rows {
    summed: OpenTable<Untimed>,
    /// Their places in `summed` are being fetched.
    waiting: Vec<Untimed>,
    /// Those that are not worth looking for, as they rarely repeat: the ones with a time, or all if `are_distinct`.
    listed: Vec<Row>,
    are_distinct: bool,
}

impl StackCounts {
    /// For rows that were summed before.
    pub fn of_distinct_rows() -> Self {
        Self { rows: Rows { are_distinct: true, ..Rows::default() }, ..Self::default() }
    }

    /// Adds samples of the stack that has these frames, from the root to the sampled one.
    #[inline]
    pub fn add(&mut self, context: ContextId, frames: &[FrameId], time: Option<NonZeroU64>, weight: Weight) {
        if self.queue.push(frames, Row { context, stack: StackId::default(), time, weight }) {
            self.add_queued();
        }
    }

    #[inline(never)]
    fn add_queued(&mut self) {
        self.queue.drain(&mut self.trie, |stack, &row| self.rows.add(Row { stack: StackId(stack), ..row }));
    }

    /// About what it takes, with its indexes.
    #[inline]
    pub fn bytes(&self) -> usize {
        let rows = self.rows.summed.len() + self.rows.listed.len();
        2 * (self.trie.len() * size_of::<Node>() + rows * size_of::<Row>())
    }

    /// Frees the indexes, which take most of the memory.
    pub fn finish(mut self) -> Counted {
        self.add_queued();
        Counted { stacks: self.trie.into_nodes(), rows: self.rows.into_list() }
    }
}

impl Rows {
    #[inline(always)]
    fn add(&mut self, row @ Row { context, stack, time, weight }: Row) {
        if time.is_some() || self.are_distinct {
            return self.listed.push(row);
        }
        self.summed.prefetch(self.waiting.push_mut(Untimed { context, stack, weight }));
        if self.waiting.len() == WAITING_ROWS {
            self.add_waiting();
        }
    }

    #[inline(never)]
    fn add_waiting(&mut self) {
        for row in self.waiting.drain(..) {
            self.summed.find_or_add(Untimed { weight: Weight::default(), ..row }).weight += row.weight;
        }
    }

    fn into_list(mut self) -> Vec<Row> {
        self.add_waiting();
        let row = |Untimed { context, stack, weight }| Row { context, stack, time: None, weight };
        self.listed.reserve_exact(self.summed.len());
        self.listed.extend(self.summed.into_entries().map(row));
        self.listed
    }
}

/// Finished [`StackCounts`]: rows, which may repeat, with the trie of their stacks.
#[derive(Clone, Debug)]
pub struct Counted {
    pub(crate) stacks: Vec<Node>,
    pub(crate) rows: Vec<Row>,
}

impl Counted {
    /// Its stacks are numbered depth first, and its rows are distinct and sorted by context, stack and time.
    pub(crate) fn sum(parts: Vec<Self>) -> Self {
        let (paths, rows) = map_light(parts, Self::size, Self::into_paths).into_iter().unzip();
        Self::sum_paths(paths, rows)
    }

    /// All the `parts` in one. They share only the empty stack, so nothing is added up.
    pub fn side_by_side(parts: Vec<Self>) -> Self {
        let join = |mut all: Self, Self { stacks, rows }| {
            let before = all.stacks.len() as u32 - 1;
            let moved = |stack: u32| if stack == 0 { 0 } else { before + stack };
            all.stacks.extend(stacks[1..].iter().map(|&node| Node { parent: moved(node.parent), ..node }));
            all.rows.extend(rows.into_iter().map(|row| Row { stack: StackId(moved(row.stack.0)), ..row }));
            all
        };
        parts.into_iter().reduce(join).unwrap_or_else(|| StackCounts::default().finish())
    }

    pub fn rows(&self) -> &[Row] {
        &self.rows
    }

    /// How many stacks it has, the empty one included.
    pub fn stack_count(&self) -> usize {
        self.stacks.len()
    }

    /// The index of a stack without its last frame, and that frame.
    #[inline]
    pub fn split_last(&self, stack: usize) -> (usize, FrameId) {
        let Node { parent, item } = self.stacks[stack];
        (parent as usize, FrameId(item))
    }

    /// Its stacks and its rows together.
    pub fn size(&self) -> usize {
        self.stacks.len() + self.rows.len()
    }

    /// Each slice gives the new id for an old one.
    pub(crate) fn renumber(&mut self, frames: &[FrameId], contexts: &[ContextId]) {
        self.stacks[1..].iter_mut().for_each(|node| node.item = frames[node.item as usize].0);
        self.rows.iter_mut().for_each(|row| row.context = contexts[row.context.index()]);
    }

    /// Leaves out the stacks that no row uses.
    pub(crate) fn into_paths(self) -> (Paths, Vec<Row>) {
        (Paths::new(&self.stacks, self.rows.iter().map(|row| row.stack.0)), self.rows)
    }

    /// [`Self::sum`] of what [`Self::into_paths`] gave.
    pub(crate) fn sum_paths(paths: Vec<Paths>, rows: Vec<Vec<Row>>) -> Self {
        let merged = merge(&paths);
        drop(paths);
        let mut rows = rows;
        let sort = |(trie, rows): (usize, &mut Vec<Row>)| {
            rows.iter_mut().for_each(|row| row.stack = StackId(merged.end(trie, row.stack.0)));
            rows.sort_unstable_by_key(order);
        };
        map_packed(rows.iter_mut().enumerate(), |(_, rows)| rows.len(), JOB_ITEMS, sort);
        Self { stacks: merged.nodes, rows: add_up(rows) }
    }
}

/// By context, stack and time. One number is compared without a branch.
#[inline(always)]
fn order(row: &Row) -> u128 {
    u128::from(row.context.0) << 96 | u128::from(row.stack.0) << 64 | u128::from(row.time.map_or(0, NonZeroU64::get))
}

/// Merges sorted lists of rows.
fn add_up(lists: Vec<Vec<Row>>) -> Vec<Row> {
    let sums = regroup(&lists, order, |mut rows| {
        rows.sort_by_key(order);
        rows.dedup_by(|next, kept| {
            let is_same = order(next) == order(kept);
            if is_same {
                kept.weight += next.weight;
            }
            is_same
        });
        rows.shrink_to_fit();
        rows
    });
    drop(lists);
    join_all(sums)
}

#[test]
fn long_lists_of_rows_add_up_to_one_in_order() {
    let row = |stack, samples| {
        let weight = Weight { samples, period: samples };
        Row { context: ContextId::default(), stack: StackId(stack), time: None, weight }
    };
    let steps = [1, 2, 3, 70_000];
    let lists = steps.map(|step| Vec::from_iter((0..60_000).step_by(step).map(|stack| row(stack, 1))));
    let expected =
        (0..60_000).map(|stack| row(stack, steps.iter().filter(|&&step| stack % step as u32 == 0).count() as u64));
    assert!(add_up(lists.into()).into_iter().eq(expected));
}
