//! Counting rows. Each worker counts into a small table of its own, and empties it into shared shards when it fills.

use std::hash::BuildHasher;
use std::sync::{Mutex, PoisonError};

use fastreport_engine::internal::{EventKey, FrameCache, Locator, Recording, Sample, Sink};
use fastreport_format::Branch;
use fastreport_profile::Weight;
use foldhash::HashMap;
use foldhash::fast::RandomState;

use super::cell::Cell;
use super::keyer::{Keyer, Layout, RowKey, Standing};
use super::row_set::RowSet;
use super::spec::{Mode, Spec};

const SHARDS: usize = 64;
/// How many lookups are warmed at once.
const BATCH: usize = 32;
/// The rows that all workers together keep to themselves, and the least and the most for each.
const LOCAL_ROWS: (usize, usize, usize) = (128_000, 6_000, 48_000);
/// Events take turns from sample to sample, as those of one SPE record do.
const LATEST_TABLES: usize = 16;
/// In the frame cache, marks the start of a list of rows rather than one row.
const LIST: u32 = 1 << 31;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Sums {
    pub own: Weight,
    /// Self, and all that was called from here.
    pub children: Weight,
}

impl Sums {
    pub fn add(&mut self, other: Self) {
        self.own += other.own;
        self.children += other.children;
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Totals {
    pub all: Weight,
    /// What the filters leave.
    pub shown: Weight,
}

pub(super) type ShardRows = Vec<(RowKey, Sums)>;
pub(super) type TableKey = (EventKey, Cell);

/// The rows of one layout, from all workers.
pub(super) struct Counts<'a> {
    pub layout: &'a Layout,
    hasher: RandomState,
    shards: Vec<Mutex<RowSet>>,
    totals: Mutex<HashMap<TableKey, Totals>>,
}

impl<'a> Counts<'a> {
    pub fn new(layout: &'a Layout) -> Self {
        Self {
            layout,
            hasher: RandomState::default(),
            shards: (0..SHARDS).map(|_| Mutex::default()).collect(),
            totals: Mutex::default(),
        }
    }

    pub fn finish(self) -> (Vec<ShardRows>, HashMap<TableKey, Totals>) {
        let shards =
            self.shards.into_iter().map(|shard| shard.into_inner().unwrap_or_else(PoisonError::into_inner).rows);
        (shards.collect(), self.totals.into_inner().unwrap_or_else(PoisonError::into_inner))
    }
}

/// What a row gets from the frames of stacks. It is apart from the rest, since the frame loop touches nothing else.
#[derive(Clone, Copy, Default)]
struct Called {
    period: u64,
    samples: u32,
    /// The last sample that counted here, so that recursion counts once.
    stamp: u32,
}

/// A worker's own rows.
struct Local<'a> {
    counts: &'a Counts<'a>,
    table: RowSet,
    called: Vec<Called>,
    /// For frames with inlined levels or with none to show: a count, then that many rows.
    lists: Vec<u32>,
    /// Samples without stacks wait here until there are enough to look their rows up together.
    waiting: Vec<(u32, RowKey, Weight)>,
    /// Scratch space: for each shard, the hashes and places of the rows that belong to it.
    by_shard: Vec<Vec<(u32, u32)>>,
}

impl Local<'_> {
    #[inline(always)]
    fn row(&mut self, key: RowKey) -> usize {
        self.hashed_row(self.counts.hasher.hash_one(key) as u32, key)
    }

    /// Adds to a row's Self, though not at once.
    #[inline(always)]
    fn add_own(&mut self, key: RowKey, weight: Weight) {
        self.waiting.push((self.counts.hasher.hash_one(key) as u32, key, weight));
        if self.waiting.len() == BATCH {
            self.add_waiting();
        }
    }

    #[inline(never)]
    fn add_waiting(&mut self) {
        self.table.warm(self.waiting.iter().map(|&(hash, ..)| hash));
        for index in 0..self.waiting.len() {
            let (hash, key, weight) = self.waiting[index];
            let row = self.hashed_row(hash, key);
            self.table.rows[row].1.own += weight;
        }
        self.waiting.clear();
    }

    #[inline(always)]
    fn hashed_row(&mut self, hash: u32, key: RowKey) -> usize {
        let index = self.table.find_or_add(hash, key);
        if index == self.called.len() {
            self.called.push(Called::default());
        }
        index
    }

    #[inline(always)]
    fn call(&mut self, row: usize, stamp: u32, weight: Weight) {
        let called = &mut self.called[row];
        // Whether a frame repeats an earlier one cannot be predicted, so this takes no branch.
        let fresh = u64::from(called.stamp != stamp).wrapping_neg();
        called.period = called.period.wrapping_add(weight.period & fresh);
        called.samples = called.samples.wrapping_add((weight.samples & fresh) as u32);
        called.stamp = stamp;
    }

    #[inline(never)]
    fn flush(&mut self) {
        self.add_waiting();
        for (index, (key, _)) in self.table.rows.iter().enumerate() {
            let hash = self.counts.hasher.hash_one(key);
            self.by_shard[(hash >> 40) as usize % SHARDS].push((hash as u32, index as u32));
        }
        // Workers start at different shards, so that they seldom wait for each other.
        let first = rayon::current_thread_index().unwrap_or(0) * 37;
        for number in (first..first + SHARDS).map(|number| number % SHARDS) {
            let mut shard = self.counts.shards[number].lock().unwrap_or_else(PoisonError::into_inner);
            for batch in self.by_shard[number].chunks(BATCH) {
                shard.warm(batch.iter().map(|&(hash, _)| hash));
                for &(hash, index) in batch {
                    let ((key, sums), called) = (self.table.rows[index as usize], self.called[index as usize]);
                    let at = shard.find_or_add(hash, key);
                    let children = Weight { samples: called.samples.into(), period: called.period };
                    shard.rows[at].1.add(Sums { own: sums.own, children });
                }
            }
            self.by_shard[number].clear();
        }
        self.table.clear();
        self.called.clear();
        self.lists.clear();
    }
}

pub(super) struct Counter<'a> {
    spec: &'a Spec,
    keyer: Keyer<'a>,
    local: Local<'a>,
    frames: Option<FrameCache<u32>>,
    most_rows: usize,
    /// The samples counted since the last flush.
    stamp: u32,
    splits_modes: bool,
    /// The totals of the tables that the latest samples were in, by event, and those of the others.
    latest: [(TableKey, Totals); LATEST_TABLES],
    totals: HashMap<TableKey, Totals>,
}

impl<'a> Counter<'a> {
    pub fn new(counts: &'a Counts<'a>, spec: &'a Spec, recording: &'a Recording) -> Self {
        Self {
            spec,
            keyer: Keyer::new(spec, counts.layout, recording),
            local: Local {
                counts,
                table: RowSet::default(),
                called: Vec::new(),
                lists: Vec::new(),
                waiting: Vec::with_capacity(BATCH),
                by_shard: vec![Vec::new(); SHARDS],
            },
            frames: counts.layout.children.then(FrameCache::for_worker),
            most_rows: (LOCAL_ROWS.0 / rayon::current_num_threads()).clamp(LOCAL_ROWS.1, LOCAL_ROWS.2),
            stamp: 0,
            splits_modes: spec.splits_modes(),
            latest: [((EventKey(u32::MAX), Cell::default()), Totals::default()); LATEST_TABLES],
            totals: HashMap::default(),
        }
    }

    #[inline(always)]
    fn add_to_totals(&mut self, table: TableKey, weight: Weight, shown: bool) {
        let latest = &mut self.latest[table.0.0 as usize % LATEST_TABLES];
        if latest.0 != table {
            Self::switch_totals(latest, &mut self.totals, table);
        }
        latest.1.all += weight;
        if shown {
            latest.1.shown += weight;
        }
    }

    #[inline(never)]
    fn switch_totals(latest: &mut (TableKey, Totals), totals: &mut HashMap<TableKey, Totals>, table: TableKey) {
        totals.insert(latest.0, latest.1);
        *latest = (table, totals.get(&table).copied().unwrap_or_default());
    }

    #[inline(always)]
    fn count(&mut self, sample: &Sample<'_>, locator: &mut Locator<'_>, own: RowKey, weight: Weight) {
        let Some(frames) = &mut self.frames else { return self.local.add_own(own, weight) };
        let (context, own) = (own.context, self.local.row(own));
        self.local.table.rows[own].1.own += weight;
        self.stamp = self.stamp.saturating_add(weight.samples.clamp(1, u32::MAX.into()) as u32);
        let (stamp, sites) = (self.stamp, self.keyer.sites);
        self.local.call(own, stamp, weight);
        // The first frame makes the sample's own row, unless something was inlined there.
        let is_plain = self.spec.request.no_inline || !locator.may_have_chain(&sample.place);
        let skip_leaf = is_plain && sample.stack_starts_at_place();
        let resolve = |local: &mut Local<'_>, frame| rows_of(local, &sites, locator, sample, frame, context);
        frames.walk_from(skip_leaf, sample, context, &mut self.local, resolve, |local, row| {
            if row & LIST == 0 {
                return local.call(row as usize, stamp, weight);
            }
            let start = (row & !LIST) as usize;
            for at in start + 1..=start + local.lists[start] as usize {
                local.call(local.lists[at] as usize, stamp, weight);
            }
        });
    }

    /// Each entry of the branch stack counts once. An object or symbol filter may fit either of its ends.
    #[inline(never)]
    fn count_branches(&mut self, sample: &Sample<'_>, locator: &mut Locator<'_>, table: TableKey, task_shown: bool) {
        if sample.extras.branches.iter().len() > 0 {
            self.add_to_totals(table, Weight { samples: sample.count, period: 0 }, task_shown);
        }
        let site = self.keyer.sites.own(&sample.place, locator);
        for branch in sample.extras.branches.iter() {
            let ends = [branch.from, branch.to].map(|address| locator.place_in_either_mode(sample, address));
            if self.spec.request.hide_unresolved && ends.iter().any(|end| end.function.is_none()) {
                continue;
            }
            let shown = task_shown && ends.iter().any(|end| self.keyer.sieve.keeps_place(end));
            self.add_to_totals(table, Weight { samples: 0, period: 1 }, shown);
            if shown {
                let row =
                    self.local.row(RowKey { context: self.keyer.context(sample, locator, table.1, &branch), site });
                self.local.table.rows[row].1.own += Weight { samples: 1, period: 1 };
            }
        }
    }
}

/// The row of a frame, or the list of its rows.
#[inline(never)]
fn rows_of(
    local: &mut Local<'_>,
    sites: &super::keyer::SiteMaker<'_>,
    locator: &mut Locator<'_>,
    sample: &Sample<'_>,
    frame: fastreport_engine::internal::Frame,
    context: u32,
) -> u32 {
    let (place, start) = (locator.place(sample, frame), local.lists.len());
    local.lists.push(0);
    sites.levels(&place, locator, sites.keys.line || sites.keys.file, |function, spot| {
        let row = local.row(RowKey { context, site: sites.site(&place, function, spot) });
        local.lists.push(row as u32);
    });
    if let [_, only] = local.lists[start..] {
        local.lists.truncate(start);
        return only;
    }
    local.lists[start] = (local.lists.len() - start - 1) as u32;
    LIST | start as u32
}

/// What a sample adds to its rows.
#[inline(always)]
pub(super) fn weight_of(sample: &Sample<'_>, mode: Mode) -> Weight {
    Weight {
        samples: sample.count,
        period: if mode == Mode::Memory { sample.extras.weight.total.max(1) } else { sample.period },
    }
}

impl Sink for Counter<'_> {
    #[inline(always)]
    fn sample(&mut self, sample: &Sample<'_>, locator: &mut Locator<'_>) {
        let would_overflow = sample.count >= u64::from(u32::MAX - self.stamp);
        if self.local.called.len() >= self.most_rows || self.local.lists.len() >= 8 * self.most_rows || would_overflow {
            self.stamp = 0;
            self.local.flush();
            self.frames.iter_mut().for_each(FrameCache::clear);
        }
        let mode = self.spec.mode;
        let standing = self.keyer.standing(sample, locator, mode != Mode::Branch);
        if standing == Standing::Dropped {
            return;
        }
        let (table, shown) = ((sample.event.key, self.keyer.split(sample, locator)), standing == Standing::Shown);
        if mode == Mode::Branch {
            return self.count_branches(sample, locator, table, shown);
        }
        let weight = weight_of(sample, mode);
        self.add_to_totals(table, weight, shown);
        if shown {
            let context = self.keyer.context(sample, locator, table.1, &Branch::default());
            let site = self.keyer.sites.own(&sample.place, locator);
            self.count(sample, locator, RowKey { context, site }, weight);
            if self.splits_modes {
                self.local
                    .add_own(RowKey { context: self.keyer.context_by_mode(sample.place.frame.mode), site }, weight);
            }
        }
    }

    fn finish(&mut self) {
        self.local.flush();
        self.totals.extend(self.latest);
        let mut shared = self.local.counts.totals.lock().unwrap_or_else(PoisonError::into_inner);
        for (table, totals) in self.totals.drain().filter(|(_, totals)| totals.all.samples > 0) {
            let sum = shared.entry(table).or_default();
            sum.all += totals.all;
            sum.shown += totals.shown;
        }
    }
}
