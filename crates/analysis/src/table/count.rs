//! The sink that counts a table's rows.

use fastreport_format::Branch;
use fastreport_passes::model::{Location, Sample};
use fastreport_passes::pass2::{SampleBatch, Sink, StackWalker};
use fastreport_passes::recording::Recording;
use fastreport_passes::resolve::Locator;
use fastreport_profile::Weight;
use foldhash::HashMap;

use super::keyer::Keyer;
use super::layout::{ContextId, RowKey, SymbolKeyMaker, TotalKey};
use super::options::Mode;
use super::spec::TableSpec;
use super::stack_reader::{StackReader, Stacks};
use super::sums::{Counts, Local, LongStack, Totals};
use crate::levels::Levels;
use crate::selection::FilterResult;

/// Events take turns from sample to sample, as those of one SPE record do, so each has a slot.
const LATEST_TOTALS: usize = 16;

pub(crate) struct Counter<'a, Reader: StackReader = ()> {
    spec: &'a TableSpec,
    keyer: Keyer<'a>,
    local: Local<'a>,
    /// Set if Children are counted.
    walker: Option<StackWalker<'a, (Levels, Reader::Frame)>>,
    /// Those in the walker.
    long: Vec<LongStack>,
    reader: Reader,
    splits_modes: bool,
    /// The totals that the latest samples were added to, by event, and the others.
    latest: [Option<(TotalKey, Totals)>; LATEST_TOTALS],
    totals: HashMap<TotalKey, Totals>,
}

impl<'a> Counter<'a> {
    pub fn new(counts: &'a Counts<'a>, spec: &'a TableSpec, recording: &'a Recording) -> Self {
        Self::with_reader(counts, spec, recording, |_| ())
    }
}

impl<'a, Reader: StackReader> Counter<'a, Reader> {
    pub fn with_reader(
        counts: &'a Counts<'a>,
        spec: &'a TableSpec,
        recording: &'a Recording,
        reader: impl FnOnce(SymbolKeyMaker<'a>) -> Reader,
    ) -> Self {
        let keyer = Keyer::new(spec, counts.layout, recording);
        Self {
            spec,
            reader: reader(keyer.symbols),
            keyer,
            local: Local::new(counts),
            walker: counts.layout.children.then(|| StackWalker::new(&recording.machine)),
            long: Vec::new(),
            splits_modes: spec.splits_modes(),
            latest: [None; LATEST_TOTALS],
            totals: HashMap::default(),
        }
    }

    #[inline(always)]
    fn add_to_totals(&mut self, key: TotalKey, weight: Weight, shown: bool) {
        let totals = match &mut self.latest[key.event.0 as usize % LATEST_TOTALS] {
            Some((latest, totals)) if *latest == key => totals,
            slot => Self::switch_totals(slot, &mut self.totals, key),
        };
        totals.all += weight;
        if shown {
            totals.shown += weight;
        }
    }

    #[inline(never)]
    fn switch_totals<'t>(
        slot: &'t mut Option<(TotalKey, Totals)>,
        others: &mut HashMap<TotalKey, Totals>,
        key: TotalKey,
    ) -> &'t mut Totals {
        others.extend(*slot);
        &mut slot.insert((key, others.get(&key).copied().unwrap_or_default())).1
    }

    /// Empties what has grown too full for samples of this weight. Where stacks are counted, it leaves nothing waiting.
    #[inline(always)]
    fn make_room(&mut self, weight: Weight) {
        if self.local.is_too_full_for(weight) {
            self.flush(false);
        } else if self.walker.is_some() || self.local.has_a_batch() {
            self.local.add_waiting();
        }
    }

    fn flush(&mut self, last: bool) {
        self.walker.iter_mut().for_each(StackWalker::clear);
        self.reader.forget_rows();
        self.local.flush(last);
    }

    /// Counts the stacks of a batch for Children. The own rows of its samples are all that is waiting.
    #[inline(always)]
    fn add_stacks(&mut self, batch: &mut SampleBatch<'_>, locator: &mut Locator<'_>, context: ContextId) {
        let Some(walker) = &mut self.walker else { return };
        let symbols = self.keyer.symbols;
        walker.begin(context.0);
        self.long.clear();
        for (sample, location) in batch.locations.iter().enumerate() {
            let knows_own = symbols.has_one_level(location, locator);
            if !(knows_own && walker.add_if_short(batch, sample)) {
                self.long.push(LongStack { sample, is_left_out: walker.add(batch, sample, knows_own) });
            }
        }
        self.count_stacks(batch.locations, locator, context);
    }

    /// Counts the stacks in the walker, of samples at the `own` locations.
    #[inline(never)]
    fn count_stacks(&mut self, own: &[Location], locator: &mut Locator<'_>, context: ContextId) {
        let Some(walker) = &mut self.walker else { return };
        let local = &mut self.local;
        let reader = &mut self.reader;
        let symbols = &self.keyer.symbols;
        let lines = symbols.keys.need_lines();
        let are_plain = !lines && !self.spec.query.selection.hide_unresolved;
        walker.resolve(locator, |locations, locator, rows| {
            // Frames that have just one row are looked up together with the samples' own.
            let has_one_row = |location: &Location| are_plain && symbols.has_one_level(location, locator);
            let mut next = local.waiting();
            for location in locations.iter().filter(|location| has_one_row(location)) {
                local.add_own(
                    RowKey { context, symbol: symbols.key(location, location.function, None) },
                    Weight::default(),
                );
            }
            local.add_waiting();
            reader.learn_rows(local.all_rows());
            rows.extend(locations.iter().map(|location| {
                if has_one_row(location) {
                    let (row, _) = local.found()[next];
                    next += 1;
                    return (Levels::one(row), reader.plain_frame(row, location));
                }
                let rows = local.rows(|add| {
                    symbols.levels(location, locator, lines, |function, frame| {
                        add(RowKey { context, symbol: symbols.key(location, function, frame) })
                    })
                });
                (rows, reader.frame(context, location, locator))
            }));
        });
        local.add_stacks(walker, &self.long);
        reader.stacks(Stacks { walker, long: &self.long, locations: own, rows: local.found() });
    }

    /// Each entry of the branch stack counts once. An object or symbol filter may fit either of its ends.
    #[inline(never)]
    fn count_branches(&mut self, sample: &Sample<'_>, locator: &mut Locator<'_>) {
        let result = self.keyer.filter.judge_anywhere(sample, locator);
        if result == FilterResult::Dropped {
            return;
        }
        let key = TotalKey { event: sample.event.key, split: self.keyer.split(sample, locator) };
        if sample.extras.branches.iter().len() > 0 {
            self.add_to_totals(key, Weight { samples: sample.count, period: 0 }, result == FilterResult::Shown);
        }
        let symbol = self.keyer.symbols.own(&sample.location, locator);
        for branch in sample.extras.branches.iter() {
            let ends = [branch.from, branch.to].map(|address| locator.locate_in_either_mode(sample, address));
            if self.spec.query.selection.hide_unresolved && ends.iter().any(|end| end.function.is_none()) {
                continue;
            }
            let shown = result == FilterResult::Shown && ends.iter().any(|end| self.keyer.filter.shows_location(end));
            self.add_to_totals(key, Weight { samples: 0, period: 1 }, shown);
            if shown {
                let context = self.keyer.context(sample, locator, key.split, &branch);
                self.local.add_own(RowKey { context, symbol }, Weight { samples: 1, period: 1 });
            }
        }
    }
}

impl<Reader: StackReader> Sink for Counter<'_, Reader> {
    #[inline(never)]
    fn sample(&mut self, sample: &Sample<'_>, locator: &mut Locator<'_>) {
        let weight = self.keyer.weight(sample);
        self.make_room(weight);
        if self.spec.mode == Mode::Branch {
            return self.count_branches(sample, locator);
        }
        let result = self.keyer.filter.judge(sample, locator);
        if result == FilterResult::Dropped {
            return;
        }
        let split = self.keyer.split(sample, locator);
        self.add_to_totals(TotalKey { event: sample.event.key, split }, weight, result == FilterResult::Shown);
        if result == FilterResult::Hidden {
            return;
        }
        let context = self.keyer.context(sample, locator, split, &Branch::default());
        let symbol = self.keyer.symbols.own(&sample.location, locator);
        self.local.add_own(RowKey { context, symbol }, weight);
        self.add_stacks(&mut SampleBatch::of(sample), locator, context);
        if self.splits_modes {
            self.local.add_own(RowKey { context: self.keyer.context_by_mode(sample), symbol }, weight);
        }
    }

    #[inline(never)]
    fn batch(&mut self, batch: &mut SampleBatch<'_>, locator: &mut Locator<'_>) {
        let all = batch.total_weight();
        let result = match self.keyer.judge_batch(batch) {
            Some(FilterResult::Dropped) => return,
            // A sum that has saturated would hide an overflow.
            Some(result) if all.period < u64::MAX => result,
            _ => return batch.each(|sample| self.sample(sample, locator)),
        };
        let split = self.keyer.split(batch.first, locator);
        self.add_to_totals(TotalKey { event: batch.first.event.key, split }, all, result == FilterResult::Shown);
        if result == FilterResult::Hidden {
            return;
        }
        self.make_room(all);
        let symbols = self.keyer.symbols;
        let context = self.keyer.context(batch.first, locator, split, &Branch::default());
        for (index, location) in batch.locations.iter().enumerate() {
            self.local.add_own(RowKey { context, symbol: symbols.own(location, locator) }, batch.weight(index));
        }
        self.add_stacks(batch, locator, context);
    }

    fn finish(&mut self) {
        self.reader.finish();
        self.flush(true);
        self.totals.extend(self.latest.into_iter().flatten());
        self.local.counts.add_totals(self.totals.drain());
    }
}
