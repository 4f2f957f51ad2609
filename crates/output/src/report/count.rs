//! The sink that counts a table's rows.

use fastreport_engine::internal::{EventKey, FrameCache, Locator, Place, Recording, Sample, Sink, Streak, Trail};
use fastreport_format::Branch;
use fastreport_profile::Weight;
use foldhash::HashMap;

use super::cell::Cell;
use super::keyer::{Keyer, RowKey, Standing};
use super::spec::{Mode, Spec};
use super::sums::{Counts, Local, TableKey, Totals};

/// Events take turns from sample to sample, as those of one SPE record do.
const LATEST_TABLES: usize = 16;

pub(super) struct Counter<'a> {
    spec: &'a Spec,
    keyer: Keyer<'a>,
    local: Local<'a>,
    frames: Option<Trail<u32>>,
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
            local: Local::new(counts),
            frames: counts.layout.children.then(|| Trail::new(FrameCache::for_worker())),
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

    /// Empties what has grown too full for samples of this weight. Where stacks are counted, it leaves nothing waiting.
    #[inline(always)]
    fn make_room(&mut self, weight: Weight) {
        if self.local.is_too_full_for(weight) {
            self.flush();
        } else if self.frames.is_some() || self.local.has_a_batch() {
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
        let (lines, samples) = (sites.keys.line || sites.keys.file, local.waiting());
        let are_plain = !lines && !self.spec.request.hide_unresolved;
        let has_one_row = |place: &Place, locator: &Locator<'_>| are_plain && sites.has_one_level(place, locator);
        for place in trail.look_up(locator).iter().filter(|place| has_one_row(place, locator)) {
            local.add_own(RowKey { context, site: sites.site(place, place.function, None) }, Weight::default());
        }
        local.add_waiting();
        let mut next = samples;
        trail.fill(|place| {
            if has_one_row(place, locator) {
                next += 1;
                return local.found(next - 1);
            }
            local.rows(|add| {
                sites.levels(place, locator, lines, |function, spot| {
                    add(RowKey { context, site: sites.site(place, function, spot) })
                })
            })
        });
        local.add_stacks(trail);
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
                let context = self.keyer.context(sample, locator, table.1, &branch);
                self.local.add_own(RowKey { context, site }, Weight { samples: 1, period: 1 });
            }
        }
    }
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
        self.make_room(weight_of(sample, self.spec.mode));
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
        let all: Weight = (0..streak.places.len()).map(|index| streak.weight(index)).sum();
        if !self.keyer.is_steady || all.period == u64::MAX {
            return streak.each(|sample| self.sample(sample, locator));
        }
        self.make_room(all);
        let (split, sites) = (self.keyer.split(streak.first, locator), self.keyer.sites);
        let context = self.keyer.context(streak.first, locator, split, &Branch::default());
        for (index, place) in streak.places.iter().enumerate() {
            self.local.add_own(RowKey { context, site: sites.own(place, locator) }, streak.weight(index));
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
        self.local.counts.add_totals(self.totals.drain());
    }
}
