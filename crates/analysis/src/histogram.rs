//! The cost of each address in some functions, which is what annotation shows.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use fastreport_image::ObjectId;
use fastreport_passes::model::{Error, FunctionId, Location, Sample};
use fastreport_passes::pass2::{self, Sink};
use fastreport_passes::recording::Recording;
use fastreport_passes::resolve::{FrameCache, Locator};
use fastreport_profile::{Trust, Weight};
use fastreport_units::ObjectAddr;
use foldhash::{HashMap, HashSet};

use crate::query::Query;
use crate::selection::SampleFilter;

/// Which costs are wanted.
#[derive(Clone, Debug, Default)]
pub struct HistogramQuery {
    /// `None` means every function that has a name. A function's addresses include those of what is inlined into it.
    pub functions: Option<HashSet<FunctionId>>,
    /// Whether calls are charged for what happens below them.
    pub callers: bool,
}

pub struct Histogram {
    /// By event, and then the costlier first.
    pub functions: Vec<FunctionCosts>,
    /// For each of the recording's events, the samples that were shown.
    pub totals: Vec<Weight>,
    pub trust: Trust,
}

/// The costs of one function under one event.
pub struct FunctionCosts {
    /// An index into the recording's events.
    pub event: usize,
    pub function: FunctionId,
    pub object: ObjectId,
    /// The sum of the addresses' own costs.
    pub own: Weight,
    /// A sample counts at its own address. A caller counts within its call instruction, at the byte before the address
    /// that it returns to.
    pub addresses: BTreeMap<ObjectAddr, AddressCost>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AddressCost {
    /// The samples taken here.
    pub own: Weight,
    /// The samples that have it further up their stack. One that has it several times counts once.
    pub below: Weight,
}

impl Histogram {
    pub fn new(recording: &Recording, query: &Query, wanted: &HistogramQuery) -> Result<Self, Error> {
        let make = || Counter::new(recording, query, wanted);
        let (counters, trust) = pass2::run(recording, &query.pass(wanted.callers), make)?;
        let mut totals = vec![Weight::default(); recording.events.len()];
        let mut functions = HashMap::<_, FunctionCosts>::default();
        for counter in counters {
            totals.iter_mut().zip(counter.totals).for_each(|(sum, part)| *sum += part);
            for Slot { key: AddressKey { event, function, object, address }, cost, .. } in counter.slots.slots {
                let new =
                    || FunctionCosts { event, function, object, own: Weight::default(), addresses: BTreeMap::new() };
                let costs = functions.entry((event, function, object)).or_insert_with(new);
                let sum = costs.addresses.entry(address).or_default();
                sum.own += cost.own;
                sum.below += cost.below;
                costs.own += cost.own;
            }
        }
        let catalog = &recording.machine.catalog;
        let mut functions: Vec<_> = functions.into_values().collect();
        functions.sort_by_key(|costs| {
            let function = catalog.function(costs.function);
            let path = catalog.module(recording.machine.object(costs.object).module).path;
            (costs.event, Reverse(costs.own.period), &function.symbol, catalog.text(path).bytes(), function.start)
        });
        Ok(Self { functions, totals, trust })
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct AddressKey {
    event: usize,
    function: FunctionId,
    object: ObjectId,
    address: ObjectAddr,
}

struct Slot {
    key: AddressKey,
    cost: AddressCost,
    /// The number of the last sample that counted in `below`.
    stamp: u64,
}

struct Slots<'a> {
    wanted: &'a HistogramQuery,
    indexes: HashMap<AddressKey, u32>,
    slots: Vec<Slot>,
}

impl Slots<'_> {
    /// The index of a location's slot, if its function is wanted.
    fn index_of(&mut self, event: usize, location: &Location, locator: &Locator<'_>) -> Option<u32> {
        let function = location.function?;
        if self.wanted.functions.as_ref().is_some_and(|functions| !functions.contains(&function)) {
            return None;
        }
        let key = AddressKey { event, function, object: location.object, address: locator.object_address(location) };
        Some(*self.indexes.entry(key).or_insert_with(|| {
            self.slots.push(Slot { key, cost: AddressCost::default(), stamp: 0 });
            self.slots.len() as u32 - 1
        }))
    }
}

struct Counter<'a> {
    filter: SampleFilter<'a>,
    totals: Vec<Weight>,
    slots: Slots<'a>,
    /// Set if callers are counted.
    frames: Option<FrameCache<Option<u32>>>,
    samples: u64,
}

impl<'a> Counter<'a> {
    fn new(recording: &'a Recording, query: &'a Query, wanted: &'a HistogramQuery) -> Self {
        Self {
            filter: SampleFilter::new(&query.selection, recording),
            totals: vec![Weight::default(); recording.events.len()],
            slots: Slots { wanted, indexes: HashMap::default(), slots: Vec::new() },
            frames: wanted.callers.then(FrameCache::for_worker),
            samples: 0,
        }
    }
}

impl Sink for Counter<'_> {
    fn sample(&mut self, sample: &Sample<'_>, locator: &mut Locator<'_>) {
        if !self.filter.shows(sample, locator) {
            return;
        }
        let event = sample.event.index;
        let weight = Weight { samples: sample.count, period: sample.period };
        self.totals[event] += weight;
        if let Some(index) = self.slots.index_of(event, &sample.location, locator) {
            self.slots.slots[index as usize].cost.own += weight;
        }
        let Some(frames) = &mut self.frames else { return };
        self.samples += 1;
        // A stack starts with the sampled address, unless it was recorded for another mode only.
        let mut is_own = sample.stack.frames().next().is_some_and(|first| first.mode == sample.location.frame.mode);
        let resolve = |slots: &mut Slots<'_>, frame| slots.index_of(event, &locator.locate(sample, frame), locator);
        frames.for_each_frame(sample, event as u32, &mut self.slots, resolve, |slots, index| {
            if !std::mem::take(&mut is_own)
                && let Some(index) = index
            {
                let slot = &mut slots.slots[index as usize];
                if std::mem::replace(&mut slot.stamp, self.samples) != self.samples {
                    slot.cost.below += weight;
                }
            }
        });
    }
}
