//! Counting rows. Each worker counts into a small table of its own, and empties it into shared shards when it fills.

use std::hash::BuildHasher;
use std::sync::{Mutex, PoisonError};

use fastreport_engine::internal::{EventKey, FrameCache, Locator, Place, Recording, Sample, Sink, Streak, Trail};
use fastreport_format::Branch;
use fastreport_profile::Weight;
use foldhash::HashMap;
use foldhash::fast::RandomState;
use prefetch_index::prefetch_index;

use super::cell::Cell;
use super::keyer::{Keyer, Layout, RowKey, SiteMaker, Standing};
use super::row_set::RowSet;
use super::spec::{Mode, Spec};

const SHARDS: usize = 64;
/// How many lookups are prefetched at once.
const BATCH: usize = 32;
/// The rows that all workers together keep to themselves, and the least and the most for each.
const LOCAL_ROWS: (usize, usize, usize) = (128_000, 5_000, 20_000);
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
    /// How often the row is on the latest stack. Recursion counts once.
    depth: u32,
}

impl Called {
    /// A row gets all that is counted while it is on the stack: the running total when it leaves, less that when it came.
    /// Whether it is there already cannot be predicted, so this takes no branch.
    #[inline(always)]
    fn add_unless_on_stack(&mut self, samples: u32, period: u64) {
        let mask = u64::from(self.depth == 0).wrapping_neg();
        self.period = self.period.wrapping_add(period & mask);
        self.samples = self.samples.wrapping_add(samples & mask as u32);
    }
}

/// A worker's own rows.
struct Local<'a> {
    counts: &'a Counts<'a>,
    table: RowSet,
    called: Vec<Called>,
    /// The samples with stacks since the last flush, and their period.
    total: (u32, u64),
    /// The rows of the latest stack, from its root.
    path: Vec<u32>,
    /// For frames with inlined levels or with none to show: a count, then that many rows.
    lists: Vec<u32>,
    /// Samples wait here until there are enough to look their rows up together.
    waiting: Vec<(u32, RowKey, Weight)>,
    /// The rows and weights of those that waited last.
    found: Vec<(u32, Weight)>,
    /// Scratch space: for each shard, the hashes and places of the rows that belong to it.
    by_shard: Vec<Vec<(u32, u32)>>,
}

impl Local<'_> {
    #[inline(always)]
    fn row(&mut self, key: RowKey) -> usize {
        let index = self.table.find_or_add(self.counts.hasher.hash_one(key) as u32, key);
        if index == self.called.len() {
            self.called.push(Called::default());
        }
        index
    }

    /// Adds to a row's Self, at the next [`Self::add_waiting`].
    #[inline(always)]
    fn add_own(&mut self, key: RowKey, weight: Weight) {
        let hash = self.counts.hasher.hash_one(key) as u32;
        self.table.prefetch_slot(hash);
        self.waiting.push((hash, key, weight));
    }

    #[inline(never)]
    fn add_waiting(&mut self) {
        let Self { table, waiting, found, called, .. } = self;
        waiting.iter().for_each(|&(hash, ..)| table.prefetch_row(hash));
        found.clear();
        found.extend(waiting.iter().map(|&(hash, key, weight)| {
            let row = table.find_or_add(hash, key);
            table.rows[row].1.own += weight;
            (row as u32, weight)
        }));
        called.resize(table.rows.len(), Called::default());
        waiting.clear();
    }

    /// Calls `each` for the row or the list of rows of a frame.
    #[inline(always)]
    fn each_row(&mut self, rows: u32, mut each: impl FnMut(&mut Called)) {
        if rows & LIST == 0 {
            return each(&mut self.called[rows as usize]);
        }
        let start = (rows & !LIST) as usize;
        self.lists[start + 1..][..self.lists[start] as usize]
            .iter()
            .for_each(|&row| each(&mut self.called[row as usize]));
    }

    /// Leaves all but the outermost `kept` frames of the latest stack, and enters `new` ones.
    #[inline(always)]
    fn go(&mut self, kept: usize, new: &[u32]) {
        let (samples, period) = self.total;
        while self.path.len() > kept
            && let Some(rows) = self.path.pop()
        {
            self.each_row(rows, |called| {
                called.depth -= 1;
                called.add_unless_on_stack(samples, period);
            });
        }
        for &rows in new {
            self.path.push(rows);
            self.each_row(rows, |called| {
                called.add_unless_on_stack(samples.wrapping_neg(), period.wrapping_neg());
                called.depth += 1;
            });
        }
    }

    #[inline(never)]
    fn flush(&mut self) {
        self.go(0, &[]);
        self.add_waiting();
        for (index, (key, _)) in self.table.rows.iter().enumerate() {
            let hash = self.counts.hasher.hash_one(key);
            self.by_shard[(hash >> 40) as usize % SHARDS].push((hash as u32, index as u32));
        }
        // Workers start at different shards, and leave those that are in use for a second round.
        let first = rayon::current_thread_index().unwrap_or(0) * 37;
        for turn in 0..2 * SHARDS {
            let (number, shards) = ((first + turn) % SHARDS, &self.counts.shards);
            let shard = match turn {
                _ if self.by_shard[number].is_empty() => None,
                ..SHARDS => shards[number].try_lock().ok(),
                _ => Some(shards[number].lock().unwrap_or_else(PoisonError::into_inner)),
            };
            let Some(mut shard) = shard else { continue };
            for batch in self.by_shard[number].chunks(BATCH) {
                for &(hash, index) in batch {
                    shard.prefetch_slot(hash);
                    prefetch_index(&self.table.rows, index as usize);
                    prefetch_index(&self.table.rows, index as usize + 1);
                    prefetch_index(&self.called, index as usize);
                }
                batch.iter().for_each(|&(hash, _)| shard.prefetch_row(hash));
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
        self.total = (0, 0);
    }
}

pub(super) struct Counter<'a> {
    spec: &'a Spec,
    keyer: Keyer<'a>,
    local: Local<'a>,
    frames: Option<Trail<u32>>,
    most_rows: usize,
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
                total: (0, 0),
                path: Vec::new(),
                lists: Vec::new(),
                waiting: Vec::new(),
                found: Vec::new(),
                by_shard: vec![Vec::new(); SHARDS],
            },
            frames: counts.layout.children.then(|| Trail::new(FrameCache::for_worker())),
            most_rows: (LOCAL_ROWS.0 / rayon::current_num_threads()).clamp(LOCAL_ROWS.1, LOCAL_ROWS.2),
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

    /// Empties what has grown too full to take so many more samples.
    #[inline(always)]
    fn make_room(&mut self, samples: u64) {
        let Local { called, lists, total, .. } = &self.local;
        if called.len() >= self.most_rows
            || lists.len() >= 8 * self.most_rows
            || samples >= u64::from(u32::MAX - total.0)
        {
            self.flush();
        } else if self.local.waiting.len() >= if self.frames.is_some() { 1 } else { BATCH } {
            self.local.add_waiting();
        }
    }

    fn flush(&mut self) {
        self.frames.iter_mut().for_each(Trail::clear);
        self.local.flush();
    }

    /// Counts the stacks in the trail. The own rows of their samples are all that is waiting.
    #[inline(never)]
    fn count_stacks(&mut self, locator: &mut Locator<'_>, context: u32) {
        let (Some(trail), local, sites) = (&mut self.frames, &mut self.local, &self.keyer.sites) else { return };
        let (request, samples) = (&self.spec.request, local.waiting.len());
        let are_plain = !(sites.keys.line || sites.keys.file || request.hide_unresolved);
        let has_one_row = |place: &Place, locator: &Locator<'_>| are_plain && sites.has_one_level(place, locator);
        for place in trail.look_up(locator).iter().filter(|place| has_one_row(place, locator)) {
            local.add_own(RowKey { context, site: sites.site(place, place.function, None) }, Weight::default());
        }
        local.add_waiting();
        let mut next = samples;
        trail.fill(|place| {
            if !has_one_row(place, locator) {
                return rows_of(local, sites, locator, place, context);
            }
            next += 1;
            local.found[next - 1].0
        });

        let own_rows = local.found[..samples].iter().map(|(row, _)| row);
        own_rows.chain(trail.values()).for_each(|&row| prefetch_index(&local.called, (row & !LIST) as usize));
        for (index, (kept, new)) in trail.moves().enumerate() {
            local.go(kept, new);
            let (own, Weight { samples, period }) = local.found[index];
            local.called[own as usize].add_unless_on_stack(samples as u32, period);
            local.total = (local.total.0.wrapping_add(samples as u32), local.total.1.wrapping_add(period));
        }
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
fn rows_of(local: &mut Local<'_>, sites: &SiteMaker<'_>, locator: &Locator<'_>, place: &Place, context: u32) -> u32 {
    let start = local.lists.len();
    local.lists.push(0);
    sites.levels(place, locator, sites.keys.line || sites.keys.file, |function, spot| {
        let row = local.row(RowKey { context, site: sites.site(place, function, spot) });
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
    #[inline(never)]
    fn sample(&mut self, sample: &Sample<'_>, locator: &mut Locator<'_>) {
        self.make_room(sample.count);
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
            self.local.add_own(RowKey { context, site }, weight);
            if let Some(trail) = &mut self.frames {
                trail.start(context);
                trail.add(&mut Streak::of(sample), 0, self.keyer.sites.own_frame(&sample.place, locator));
                self.count_stacks(locator, context);
            }
            if self.splits_modes {
                self.local
                    .add_own(RowKey { context: self.keyer.context_by_mode(sample.place.frame.mode), site }, weight);
            }
        }
    }

    #[inline(never)]
    fn streak(&mut self, streak: &mut Streak<'_>, locator: &mut Locator<'_>) {
        if !self.keyer.is_steady {
            return streak.each(|sample| self.sample(sample, locator));
        }
        self.make_room(streak.places.len() as u64);
        let (split, sites) = (self.keyer.split(streak.first, locator), self.keyer.sites);
        let (context, mut all) =
            (self.keyer.context(streak.first, locator, split, &Branch::default()), Weight::default());
        for (index, place) in streak.places.iter().enumerate() {
            self.local.add_own(RowKey { context, site: sites.own(place, locator) }, streak.weight(index));
            all += streak.weight(index);
        }
        self.add_to_totals((streak.first.event.key, split), all, true);
        if let Some(trail) = &mut self.frames {
            trail.start(context);
            for (index, place) in streak.places.iter().enumerate() {
                trail.add(streak, index, sites.own_frame(place, locator));
            }
            self.count_stacks(locator, context);
        }
    }

    fn finish(&mut self) {
        self.flush();
        self.totals.extend(self.latest);
        let mut shared = self.local.counts.totals.lock().unwrap_or_else(PoisonError::into_inner);
        for (table, totals) in self.totals.drain().filter(|(_, totals)| totals.all.samples > 0) {
            let sum = shared.entry(table).or_default();
            sum.all += totals.all;
            sum.shown += totals.shown;
        }
    }
}
