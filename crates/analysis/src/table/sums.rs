//! The sums of rows. Each worker counts into a small table of its own, and empties it into shared shards when it fills.

use std::hash::BuildHasher;
use std::hint::select_unpredictable;
use std::sync::{Mutex, PoisonError};

use fastreport_parallel::worker_share;
use fastreport_passes::pass2::{SHORT_CALLERS, ShortStack, StackDelta, StackWalker};
use fastreport_profile::Weight;
use foldhash::HashMap;
use foldhash::fast::RandomState;
use prefetch_index::prefetch_index;
use smallvec::SmallVec;

use super::layout::{Layout, RowKey, TotalKey};
use super::row_set::{BATCH, RowSet};
use super::rows::Row;
use crate::levels::{LevelLists, Levels};
use crate::shards::{Shards, lock, widened};

/// The rows that all workers together keep to themselves, and the least and the most for each.
const ALL_LOCAL_ROWS: usize = 128_000;
const MIN_LOCAL_ROWS: usize = 4_600;
const MAX_LOCAL_ROWS: usize = 20_000;
/// Where stacks are counted, emptying the table empties the frame cache too.
const MAX_LOCAL_ROWS_WITH_CHILDREN: usize = 40_000;
/// For the batch that fills a worker's table. With these, the least and the most fit their indexes closely.
const SPARE_ROWS: usize = 480;
/// Few frames have more.
const USUAL_LEVELS: usize = 32;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Totals {
    pub all: Weight,
    /// What the filters leave.
    pub shown: Weight,
}

impl Totals {
    /// What shares are taken of.
    pub fn whole(self, relative: bool) -> Weight {
        if relative { self.shown } else { self.all }
    }
}

/// The rows of one layout, from all workers.
pub(crate) struct Counts<'a> {
    pub layout: &'a Layout,
    hasher: RandomState,
    shards: Shards<RowSet>,
    /// Rows whose shards were in use when their worker finished. Workers finish together, and would queue.
    late: Mutex<Vec<Vec<Row>>>,
    totals: Mutex<HashMap<TotalKey, Totals>>,
}

impl<'a> Counts<'a> {
    pub fn new(layout: &'a Layout) -> Self {
        Self {
            layout,
            hasher: RandomState::default(),
            shards: Shards::default(),
            late: Mutex::default(),
            totals: Mutex::default(),
        }
    }

    /// Empty ones with the same layout, whose rows have the same hashes.
    pub fn like(other: &Self) -> Self {
        Self { hasher: other.hasher.clone(), ..Self::new(other.layout) }
    }

    #[inline(always)]
    fn hash(&self, key: RowKey) -> u32 {
        self.hasher.hash_one(key) as u32
    }

    pub fn add_totals(&self, totals: impl Iterator<Item = (TotalKey, Totals)>) {
        let mut shared = lock(&self.totals);
        for (table, totals) in totals.filter(|(_, totals)| totals.all.samples > 0) {
            let sum = shared.entry(table).or_default();
            sum.all += totals.all;
            sum.shown += totals.shown;
        }
    }

    pub fn finish(mut self) -> (Vec<Vec<Row>>, HashMap<TotalKey, Totals>) {
        let late = self.late.into_inner().unwrap_or_else(PoisonError::into_inner);
        late.iter().flatten().for_each(|row| self.shards.get_mut(widened(row.hash)).add(row));
        let shards = self.shards.into_inner().map(|shard| shard.rows);
        (shards.collect(), self.totals.into_inner().unwrap_or_else(PoisonError::into_inner))
    }
}

/// What a row gets from the frames of long stacks. It is apart from the rest, since the frame loop touches nothing else.
#[derive(Clone, Copy, Default)]
struct Called {
    period: u64,
    samples: u64,
    /// How often the row is on the latest stack. Recursion counts once.
    depth: u32,
}

impl Called {
    /// A row gets all that is counted while it is on the stack: the running total when it leaves, less that when it came.
    /// Whether it is there already cannot be predicted, so this takes no branch.
    #[inline(always)]
    fn add_unless_on_stack(&mut self, samples: u64, period: u64) {
        let mask = u64::from(self.depth == 0).wrapping_neg();
        self.period = self.period.wrapping_add(period & mask);
        self.samples = self.samples.wrapping_add(samples & mask);
    }
}

/// A stack that the walker gives as its difference from the one before.
#[derive(Clone, Copy)]
pub(crate) struct LongStack {
    /// An index into the batch.
    pub sample: usize,
    /// Whether it starts at the sample's own location, and that frame was kept from the walker.
    pub is_left_out: bool,
}

/// A worker's own rows.
pub(super) struct Local<'a> {
    pub counts: &'a Counts<'a>,
    table: RowSet,
    most_rows: usize,
    called: Vec<Called>,
    /// The samples with long stacks since the last flush, and their period. They wrap.
    total: Weight,
    /// The rows of the latest of those, from its root.
    path: Vec<Levels>,
    /// A level is the index of the row that it counts for.
    lists: LevelLists,
    /// Samples wait here until there are enough to look their rows up together.
    waiting: Vec<(u32, RowKey, Weight)>,
    found: Vec<(u32, Weight)>,
    /// The rows that found their shards in use.
    backlog: Vec<Row>,
}

impl<'a> Local<'a> {
    pub fn new(counts: &'a Counts<'a>) -> Self {
        let limit = if counts.layout.children { MAX_LOCAL_ROWS_WITH_CHILDREN } else { MAX_LOCAL_ROWS };
        let most_rows = worker_share(ALL_LOCAL_ROWS, MIN_LOCAL_ROWS..=limit);
        Self {
            counts,
            table: RowSet::default(),
            most_rows,
            called: Vec::new(),
            total: Weight::default(),
            path: Vec::new(),
            lists: LevelLists::default(),
            waiting: Vec::new(),
            found: Vec::new(),
            backlog: Vec::new(),
        }
    }

    /// Whether it must be flushed before samples of this weight. The shared sums saturate, so these must not wrap.
    #[inline(always)]
    pub fn is_too_full_for(&self, weight: Weight) -> bool {
        let would_wrap =
            self.total.samples.checked_add(weight.samples).and(self.total.period.checked_add(weight.period)).is_none();
        self.called.len() >= self.most_rows || self.lists.words() >= 8 * self.most_rows || would_wrap
    }

    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    pub fn has_a_batch(&self) -> bool {
        self.waiting.len() >= BATCH
    }

    /// The rows and weights of those that waited last.
    #[inline(always)]
    pub fn found(&self) -> &[(u32, Weight)] {
        &self.found
    }

    /// By their numbers, which hold until it is flushed.
    #[inline(always)]
    pub fn all_rows(&self) -> &[Row] {
        &self.table.rows
    }

    /// The rows of one frame, which `keys` gives.
    #[inline(never)]
    pub fn rows(&mut self, keys: impl FnOnce(&mut dyn FnMut(RowKey))) -> Levels {
        self.make_room_for(USUAL_LEVELS);
        let mut row = |key| self.table.find_or_add(self.counts.hash(key), key) as u32;
        let rows = self.lists.add(|rows| keys(&mut |key| rows.push(row(key))));
        self.called.resize(self.table.rows.len(), Called::default());
        rows
    }

    /// Adds to the Children of the rows in the walker's stacks. Their samples must be the first of those that waited last.
    #[inline(always)]
    pub fn add_stacks<T: Copy + Default>(&mut self, walker: &StackWalker<'_, (Levels, T)>, long: &[LongStack]) {
        let (long_frames, short_frames) = walker.values();
        let own_rows = long.iter().map(|stack| self.found[stack.sample].0 as usize);
        own_rows
            .chain(long_frames.iter().map(|(rows, _)| rows.unmarked()))
            .for_each(|row| prefetch_index(&self.called, row));
        short_frames.iter().for_each(|(rows, _)| prefetch_index(&self.table.rows, rows.unmarked()));
        for (stack, StackDelta { kept, new }) in long.iter().zip(walker.deltas()) {
            self.move_to(kept, new);
            let (own, Weight { samples, period }) = self.found[stack.sample];
            self.called[own as usize].add_unless_on_stack(samples, period);
            self.total.samples = self.total.samples.wrapping_add(samples);
            self.total.period = self.total.period.wrapping_add(period);
        }
        walker.short_stacks().for_each(|stack| self.add_short(stack));
    }

    /// Recursion counts once.
    #[inline(always)]
    fn add_short<T: Copy>(&mut self, stack: ShortStack<'_, (Levels, T)>) {
        let (own, weight) = self.found[stack.sample];
        let callers = stack.padded(|(rows, _)| rows, Levels::one(own)).map(Levels::only_or_beyond);
        let rows = &mut self.table.rows[..];
        if callers.into_iter().fold(0, usize::max) >= rows.len() {
            return self.add_listed(stack);
        }
        rows[own as usize].sums.children += weight;
        for at in 0..SHORT_CALLERS {
            let is_new =
                callers[..at].iter().fold(callers[at] != own as usize, |is_new, &row| is_new & (row != callers[at]));
            rows[callers[at]].sums.children += select_unpredictable(is_new, weight, Weight::default());
        }
    }

    /// [`Self::add_short`], where a caller has several rows or none.
    #[inline(never)]
    fn add_listed<T: Copy>(&mut self, stack: ShortStack<'_, (Levels, T)>) {
        let (own, weight) = self.found[stack.sample];
        let mut rows = SmallVec::<[u32; USUAL_LEVELS]>::from_elem(own, 1);
        stack.callers().iter().for_each(|(levels, _)| rows.extend_from_slice(self.lists.all(levels)));
        rows.sort_unstable();
        rows.dedup();
        rows.into_iter().for_each(|row| self.table.rows[row as usize].sums.children += weight);
    }

    /// Adds to a row's Self, at the next [`Self::add_waiting`].
    #[inline(always)]
    pub fn add_own(&mut self, key: RowKey, weight: Weight) {
        let hash = self.counts.hash(key);
        self.table.prefetch_slot(hash);
        self.waiting.push((hash, key, weight));
    }

    #[inline(never)]
    pub fn add_waiting(&mut self) {
        self.make_room_for(self.waiting.len());
        let Self { table, waiting, found, called, .. } = self;
        found.clear();
        table.add_all(
            waiting,
            |(hash, key, _)| (*hash, key),
            |&(.., weight), row, sums| {
                sums.own += weight;
                found.push((row, weight));
            },
        );
        called.resize(table.rows.len(), Called::default());
        waiting.clear();
    }

    #[inline(always)]
    fn make_room_for(&mut self, rows: usize) {
        let needed = self.table.rows.len() + rows;
        if needed > self.table.rows.capacity() {
            self.grow(needed);
        }
    }

    /// Takes few steps, of which the last is to the full size, so that little is copied and left behind.
    #[cold]
    fn grow(&mut self, needed: usize) {
        let sizes = std::iter::successors(Some(self.most_rows + SPARE_ROWS), |rows| Some(rows / 8));
        if let Some(rows) = sizes.take_while(|&rows| rows >= needed).last() {
            self.table.reserve(rows);
            self.called.reserve_exact(rows - self.called.len());
        }
    }

    /// Leaves all but the outermost `kept` frames of the latest stack, and enters `new` ones.
    #[inline(always)]
    fn move_to<T>(&mut self, kept: usize, new: &[(Levels, T)]) {
        let Weight { samples, period } = self.total;
        let called = &mut self.called[..];
        let lists = &self.lists;
        each_row(called, lists, &self.path[kept..], |called| {
            called.depth -= 1;
            called.add_unless_on_stack(samples, period);
        });
        self.path.truncate(kept);
        if !new.is_empty() {
            self.path.extend(new.iter().map(|(rows, _)| *rows));
            each_row(called, lists, &self.path[kept..], |called| {
                called.add_unless_on_stack(samples.wrapping_neg(), period.wrapping_neg());
                called.depth += 1;
            });
        }
    }

    /// Empties the table. Some rows may stay in the backlog, unless it is the `last` time.
    #[inline(never)]
    pub fn flush(&mut self, last: bool) {
        self.move_to::<()>(0, &[]);
        self.add_waiting();
        for (Row { sums, .. }, called) in self.table.rows.iter_mut().zip(&self.called) {
            sums.children += Weight { samples: called.samples, period: called.period };
        }
        let wait = self.backlog.len() > self.most_rows;
        let rows = Vec::from_iter(self.table.rows.iter().chain(&self.backlog).map(|row| (row.hash, row)));
        let room = self.counts.shards.first_room(rows.len());
        let add = |shard: &mut RowSet, rows: &[(u32, &Row)]| {
            if shard.rows.is_empty() {
                shard.reserve(room);
            }
            for batch in rows.chunks(BATCH) {
                for &(hash, row) in batch {
                    shard.prefetch_slot(hash);
                    prefetch_index(std::slice::from_ref(row), 0);
                }
                shard.add_all(batch, |&(hash, row)| (hash, &row.key), |(_, row), _, sums| sums.add(row.sums));
            }
        };
        let left = self.counts.shards.fill(&rows, |&(hash, _)| widened(hash), wait, add);
        self.backlog = Vec::from_iter(left.into_iter().map(|(_, row)| *row));
        if last {
            lock(&self.counts.late).push(std::mem::take(&mut self.backlog));
        }
        self.table.clear();
        self.called.clear();
        self.lists.clear();
        self.total = Weight::default();
    }
}

/// Calls `each` for the row or the list of rows of each frame.
#[inline(always)]
fn each_row(called: &mut [Called], lists: &LevelLists, frames: &[Levels], each: impl Fn(&mut Called)) {
    for &rows in frames {
        match called.get_mut(rows.only_or_beyond()) {
            Some(only) => each(only),
            None => lists.get(rows).iter().for_each(|&row| each(&mut called[row as usize])),
        }
    }
}
