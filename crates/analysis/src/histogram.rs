//! The cost of each address and source line in some functions, which is what annotation shows.

use std::collections::BTreeMap;

use fastreport_image::ObjectId;
use fastreport_passes::model::{Catalog, Error, FunctionId, InlineStackId, Location, Sample};
use fastreport_passes::pass2::{self, SampleBatch, Sink};
use fastreport_passes::recording::Recording;
use fastreport_passes::resolve::{FrameCache, Locator, Machine};
use fastreport_profile::open_table::OpenTable;
use fastreport_profile::{Trust, Weight};
use fastreport_units::ObjectAddr;
use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use crate::address_sums::{AddressSum, AddressSums};
use crate::labels::valid_text;
use crate::query::Query;
use crate::selection::{FilterResult, SampleFilter};

/// Which costs are wanted.
#[derive(Clone, Debug, Default)]
pub struct HistogramQuery {
    pub functions: Functions,
    /// Whether calls are charged for what happens below them.
    pub callers: bool,
    /// Whether [`FunctionCosts::lines`] is filled.
    pub lines: bool,
}

/// A function's addresses include those of what is inlined into it.
#[derive(Clone, Debug, Default)]
pub enum Functions {
    #[default]
    All,
    /// By the name that is shown, with or without its parameters, or by the symbol table's spelling.
    Named(String),
    /// By the names that are shown, whole.
    AnyOf(HashSet<String>),
    One(FunctionId),
    /// Those that an inlined function is part of.
    HostsOf(FunctionId),
}

impl Functions {
    fn include(&self, id: FunctionId, catalog: &Catalog) -> bool {
        match self {
            Self::All => true,
            Self::Named(name) => is_named(id, name, catalog),
            Self::AnyOf(names) => names.contains(&valid_text(catalog.function_name(id).bytes())),
            Self::One(wanted) => id == *wanted,
            Self::HostsOf(inlined) => {
                let inlined = catalog.function(*inlined);
                let function = catalog.function(id);
                function.module == inlined.module && function.start == inlined.start
            }
        }
    }
}

pub(crate) fn is_named(id: FunctionId, name: &str, catalog: &Catalog) -> bool {
    let rest = catalog.function_name(id).safe().strip_prefix(name.as_bytes());
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(b"("))
        || *catalog.function(id).symbol == *name.as_bytes()
}

pub struct Histogram {
    /// In no order.
    pub functions: Vec<FunctionCosts>,
    /// For each of the recording's events, the samples that were shown.
    pub totals: Vec<Weight>,
    pub trust: Trust,
}

/// The costs of one function of one object under one event.
pub struct FunctionCosts {
    pub id: CostsId,
    /// The sum of the addresses' own costs.
    pub own: Weight,
    /// The samples that have it anywhere in their stack.
    pub total: Weight,
    /// A sample counts at its own address. A caller counts within its call instruction, at the byte before the address
    /// that it returns to.
    pub addresses: BTreeMap<ObjectAddr, AddressCost>,
    /// The samples that have a line anywhere in their stack. A line goes by its inline stack, from itself outwards.
    pub lines: HashMap<InlineStackId, Weight>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CostsId {
    /// An index into the recording's events.
    pub event: usize,
    pub function: FunctionId,
    pub object: ObjectId,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AddressCost {
    /// The samples taken here.
    pub own: Weight,
    /// The samples that have it further up their stack. One that has it several times counts once.
    pub below: Weight,
}

impl std::ops::AddAssign for AddressCost {
    fn add_assign(&mut self, other: Self) {
        self.own += other.own;
        self.below += other.below;
    }
}

impl Histogram {
    pub fn new(recording: &Recording, query: &Query, wanted: &HistogramQuery) -> Result<Self, Error> {
        let make = || Counter::new(recording, query, wanted);
        let (counters, trust) = pass2::run(recording, &query.pass(wanted.callers), make)?;
        let mut totals = vec![Weight::default(); recording.events.len()];
        for counter in &counters {
            totals.iter_mut().zip(&counter.totals).for_each(|(sum, &part)| *sum += part);
        }
        Ok(Self::of_slots(counters.into_iter().map(|counter| counter.slots).collect(), totals, trust))
    }

    /// From the sums of an earlier reading, which has the trust summary. They say nothing of callers.
    pub(crate) fn of_sums<'w>(recording: &Recording, sums: AddressSums, wanted: &'w HistogramQuery) -> Self {
        let (parts, totals) = sums.into_parts();
        let machine = &recording.machine;
        let add = |mut slots: Slots<'w>, part: OpenTable<_>| {
            for AddressSum { address, object, function, event, weight } in part.into_entries() {
                if slots.is_wanted(function, machine) {
                    let index = slots.index_at(CostsId { event: event as usize, function, object }, address, machine);
                    slots.charge_own(Some(index), weight);
                }
            }
            slots
        };
        Self::of_slots(parts.into_par_iter().fold(|| Slots::new(wanted), add).collect(), totals, Trust::default())
    }

    fn of_slots(all: Vec<Slots<'_>>, totals: Vec<Weight>, trust: Trust) -> Self {
        let mut functions = HashMap::default();
        for slot in all.into_iter().flat_map(|slots| slots.slots) {
            let costs = functions.entry(slot.id).or_insert_with(|| FunctionCosts::empty(slot.id));
            match slot.part {
                Part::Whole => costs.total += slot.once,
                Part::Line(line) => *costs.lines.entry(line).or_default() += slot.once,
                Part::Address(address) => {
                    *costs.addresses.entry(address).or_default() += AddressCost { own: slot.own, below: slot.once };
                    costs.own += slot.own;
                }
            }
        }
        Self { functions: functions.into_values().collect(), totals, trust }
    }
}

impl FunctionCosts {
    fn empty(id: CostsId) -> Self {
        let none = Weight::default();
        Self { id, own: none, total: none, addresses: BTreeMap::new(), lines: HashMap::default() }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Part {
    Whole,
    Line(InlineStackId),
    Address(ObjectAddr),
}

struct Slot {
    id: CostsId,
    part: Part,
    /// An address lies in a line, that in the line that it is inlined at, and the outermost line in the function.
    within: Option<u32>,
    own: Weight,
    /// What each sample adds to no more than once.
    once: Weight,
    /// The number of the last sample that did.
    stamp: u64,
}

struct Slots<'a> {
    wanted: &'a HistogramQuery,
    /// By the catalog's number, whether each function is wanted.
    verdicts: Vec<Option<bool>>,
    indexes: HashMap<(CostsId, Part), u32>,
    slots: Vec<Slot>,
    /// The number of the sample at hand.
    stamp: u64,
}

impl<'a> Slots<'a> {
    fn new(wanted: &'a HistogramQuery) -> Self {
        Self { wanted, verdicts: Vec::new(), indexes: HashMap::default(), slots: Vec::new(), stamp: 0 }
    }

    #[inline]
    fn is_wanted(&mut self, function: FunctionId, machine: &Machine) -> bool {
        let number = function.index() as usize;
        if number >= self.verdicts.len() {
            self.verdicts.resize(number + 1, None);
        }
        *self.verdicts[number].get_or_insert_with(|| self.wanted.functions.include(function, &machine.catalog))
    }

    /// The index of a location's slot, if its function is wanted.
    fn index_of(&mut self, event: usize, location: &Location, locator: &Locator<'_>) -> Option<u32> {
        let function = location.function.filter(|&function| self.is_wanted(function, locator.machine))?;
        let id = CostsId { event, function, object: location.object };
        Some(self.index_at(id, locator.object_address(location), locator.machine))
    }

    fn index_at(&mut self, id: CostsId, address: ObjectAddr, machine: &Machine) -> u32 {
        let catalog = &*machine.catalog;
        if let Some(&known) = self.indexes.get(&(id, Part::Address(address))) {
            return known;
        }
        let mut within = self.add(id, Part::Whole, None);
        if self.wanted.lines
            && let Some(stack) = machine.object(id.object).inline_stack(catalog, address, Some(id.function), true)
        {
            let frames = catalog.inline_stack(stack);
            for level in (0..frames.len()).rev() {
                within = self.add(id, Part::Line(catalog.add_inline_stack(&frames[level..])), Some(within));
            }
        }
        self.add(id, Part::Address(address), Some(within))
    }

    fn add(&mut self, id: CostsId, part: Part, within: Option<u32>) -> u32 {
        *self.indexes.entry((id, part)).or_insert_with(|| {
            self.slots.push(Slot { id, part, within, own: Weight::default(), once: Weight::default(), stamp: 0 });
            self.slots.len() as u32 - 1
        })
    }

    /// Begins the next sample, which was taken at this address.
    fn charge_own(&mut self, index: Option<u32>, weight: Weight) {
        self.stamp += 1;
        let Some(slot) = index.map(|index| &mut self.slots[index as usize]) else { return };
        slot.own += weight;
        let within = slot.within;
        self.charge_once(within, weight);
    }

    /// Charges a slot and those that it lies within, as far as the sample at hand has not yet.
    fn charge_once(&mut self, mut next: Option<u32>, weight: Weight) {
        while let Some(index) = next {
            let slot = &mut self.slots[index as usize];
            if std::mem::replace(&mut slot.stamp, self.stamp) == self.stamp {
                break;
            }
            slot.once += weight;
            next = slot.within;
        }
    }
}

struct Counter<'a> {
    filter: SampleFilter<'a>,
    totals: Vec<Weight>,
    slots: Slots<'a>,
    /// Set if callers are counted.
    frames: Option<FrameCache<Option<u32>>>,
}

impl<'a> Counter<'a> {
    fn new(recording: &'a Recording, query: &'a Query, wanted: &'a HistogramQuery) -> Self {
        Self {
            filter: SampleFilter::new(&query.selection, recording),
            totals: vec![Weight::default(); recording.events.len()],
            slots: Slots::new(wanted),
            frames: wanted.callers.then(FrameCache::for_worker),
        }
    }

    fn count_own(&mut self, event: usize, location: &Location, weight: Weight, locator: &Locator<'_>) {
        self.totals[event] += weight;
        let index = self.slots.index_of(event, location, locator);
        self.slots.charge_own(index, weight);
    }
}

impl Sink for Counter<'_> {
    fn batch(&mut self, batch: &mut SampleBatch<'_>, locator: &mut Locator<'_>) {
        if self.frames.is_some() || self.filter.judge_batch(batch) != Some(FilterResult::Shown) {
            return batch.each(|sample| self.sample(sample, locator));
        }
        for (index, location) in batch.locations.iter().enumerate() {
            self.count_own(batch.first.event.index, location, batch.weight(index), locator);
        }
    }

    fn sample(&mut self, sample: &Sample<'_>, locator: &mut Locator<'_>) {
        if !self.filter.shows(sample, locator) {
            return;
        }
        let event = sample.event.index;
        let weight = Weight { samples: sample.count, period: sample.period };
        self.count_own(event, &sample.location, weight, locator);
        let Some(frames) = &mut self.frames else { return };
        // A stack starts with the sampled address, unless it was recorded for another mode only.
        let mut is_own = sample.stack.frames().next().is_some_and(|first| first.mode == sample.location.frame.mode);
        let resolve = |slots: &mut Slots<'_>, frame| slots.index_of(event, &locator.locate(sample, frame), locator);
        frames.for_each_frame(sample, event as u32, &mut self.slots, resolve, |slots, index| {
            if !std::mem::take(&mut is_own) {
                slots.charge_once(index, weight);
            }
        });
    }
}

#[test]
fn more_addresses_than_a_worker_keeps_give_the_histogram_of_a_reading_of_its_own() {
    use fastreport_passes::open;
    use fastreport_passes::session::{Options, Session};
    use fastreport_testkit::elf::{FUNCTION, write_object};
    use fastreport_testkit::recording::{self, Shape};

    use crate::address_sums::LOCAL_SUMS;

    const BYTES: u64 = 3 * *LOCAL_SUMS.end() as u64;
    let folder = tempfile::TempDir::new().unwrap();
    write_object(folder.path(), "/bin/large", BYTES / FUNCTION);
    let mut made_up = recording::Recording::default();
    made_up.exec(9, "large").mmap(9, 0x40_1000, BYTES, "/bin/large");
    (0..2 * BYTES).for_each(|step| _ = made_up.sample((9, 9), 0x40_1000 + step * 7919 % (BYTES + 500)));
    let mut options = Options::default();
    options.symbols.symfs = Some(folder.path().into());
    let recording = open::recording(&Session::new(options), &made_up.write(folder.path(), Shape::File)).unwrap();

    let query = Query::default();
    let wanted = HistogramQuery::default();
    let sums = AddressSums::new(&recording);
    let alone = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
    alone.install(|| query.run(&recording, &query.pass(false), || sums.sink(&recording, &query))).unwrap();
    let costs = |Histogram { functions, totals, .. }| {
        let mut functions =
            Vec::from_iter(functions.into_iter().map(|it| (it.id.function.index(), it.total, it.addresses)));
        functions.sort_by_key(|&(function, ..)| function);
        (functions, totals)
    };
    let expected = costs(Histogram::new(&recording, &query, &wanted).unwrap());
    assert!(expected.0.iter().map(|(.., addresses)| addresses.len()).sum::<usize>() > 2 * LOCAL_SUMS.end());
    assert!(costs(Histogram::of_sums(&recording, sums, &wanted)) == expected);
}
