//! The samples at each address of each function. They are summed beside another result, so that the functions which
//! turn out to be hot need no reading of their own.

use std::hash::BuildHasher;
use std::num::NonZeroU32;
use std::sync::{Mutex, PoisonError};

use fastreport_image::ObjectId;
use fastreport_parallel::worker_share;
use fastreport_passes::model::{FunctionId, Location, Sample};
use fastreport_passes::pass2::{SampleBatch, Sink};
use fastreport_passes::recording::Recording;
use fastreport_passes::resolve::Locator;
use fastreport_profile::Weight;
use fastreport_profile::open_table::{Entry, OpenTable};
use fastreport_units::ObjectAddr;
use foldhash::fast::RandomState;

use crate::query::Query;
use crate::selection::{FilterResult, SampleFilter};
use crate::shards::{Shards, lock};

/// The addresses that all workers together keep to themselves, and the least and the most for each.
const ALL_LOCAL_SUMS: usize = 160_000;
pub(crate) const LOCAL_SUMS: std::ops::RangeInclusive<usize> = 2_500..=40_000;
/// So many are fetched ahead.
const WAITING_SUMS: usize = 32;
/// So many go to the shards at once. Room for all would be mapped anew each time.
const FLUSHED_SUMS: usize = 1 << 12;

/// The samples at one address.
#[derive(Clone, Copy)]
pub(crate) struct AddressSum {
    pub address: ObjectAddr,
    pub object: ObjectId,
    pub function: FunctionId,
    /// An index into the recording's events.
    pub event: u32,
    pub weight: Weight,
}

impl Entry for AddressSum {
    type Key = (ObjectAddr, ObjectId, u32);
    const VACANT: Self = Self {
        address: ObjectAddr(0),
        object: ObjectId::UNMAPPED,
        function: FunctionId(NonZeroU32::MAX),
        event: u32::MAX,
        weight: Weight { samples: 0, period: 0 },
    };

    /// These decide the function.
    #[inline(always)]
    fn key(&self) -> Self::Key {
        (self.address, self.object, self.event)
    }

    #[inline(always)]
    fn is_vacant(&self) -> bool {
        self.event == Self::VACANT.event
    }
}

/// Their places in the table should have been fetched ahead.
#[inline(always)]
fn add_all(table: &mut OpenTable<AddressSum>, sums: &[AddressSum]) {
    for &sum in sums {
        table.find_or_add(AddressSum { weight: Weight::default(), ..sum }).weight += sum.weight;
    }
}

pub struct AddressSums {
    hasher: RandomState,
    shards: Shards<OpenTable<AddressSum>>,
    /// For each event, the samples that were shown, in a function or not.
    totals: Mutex<Vec<Weight>>,
}

impl AddressSums {
    pub(crate) fn new(recording: &Recording) -> Self {
        let totals = Mutex::new(vec![Weight::default(); recording.events.len()]);
        Self { hasher: RandomState::default(), shards: Shards::default(), totals }
    }

    pub(crate) fn sink<'a>(&'a self, recording: &'a Recording, query: &'a Query) -> impl Sink {
        Counter {
            shared: self,
            filter: SampleFilter::new(&query.selection, recording),
            sums: OpenTable::default(),
            waiting: Vec::new(),
            most_sums: worker_share(ALL_LOCAL_SUMS, LOCAL_SUMS),
            totals: vec![Weight::default(); recording.events.len()],
        }
    }

    /// The sums, in parts that share no function, and the totals.
    pub(crate) fn into_parts(self) -> (Vec<OpenTable<AddressSum>>, Vec<Weight>) {
        (self.shards.into_inner().collect(), self.totals.into_inner().unwrap_or_else(PoisonError::into_inner))
    }
}

struct Counter<'a> {
    shared: &'a AddressSums,
    filter: SampleFilter<'a>,
    sums: OpenTable<AddressSum>,
    waiting: Vec<AddressSum>,
    most_sums: usize,
    totals: Vec<Weight>,
}

impl Counter<'_> {
    #[inline(always)]
    fn count(&mut self, event: usize, location: &Location, weight: Weight, locator: &Locator<'_>) {
        self.totals[event] += weight;
        let Some(function) = location.function else { return };
        let address = locator.object_address(location);
        let sum = AddressSum { address, object: location.object, function, event: event as u32, weight };
        self.sums.prefetch(self.waiting.push_mut(sum));
        if self.waiting.len() == WAITING_SUMS {
            self.add_waiting();
        }
    }

    #[inline(never)]
    fn add_waiting(&mut self) {
        add_all(&mut self.sums, &self.waiting);
        self.waiting.clear();
        if self.sums.len() >= self.most_sums {
            self.flush();
        }
    }

    fn flush(&mut self) {
        let AddressSums { hasher, shards, .. } = self.shared;
        let add = |shard: &mut OpenTable<AddressSum>, sums: &[AddressSum]| {
            for sums in sums.chunks(WAITING_SUMS) {
                sums.iter().for_each(|sum| shard.prefetch(sum));
                add_all(shard, sums);
            }
        };
        let hand_in = |sums: &mut Vec<AddressSum>| {
            shards.fill(sums, |sum| hasher.hash_one(sum.function), true, add);
            sums.clear();
        };
        self.sums.drain(|sum| {
            self.waiting.push(sum);
            if self.waiting.len() == FLUSHED_SUMS {
                hand_in(&mut self.waiting);
            }
        });
        hand_in(&mut self.waiting);
    }
}

impl Sink for Counter<'_> {
    fn sample(&mut self, sample: &Sample<'_>, locator: &mut Locator<'_>) {
        if self.filter.shows(sample, locator) {
            let weight = Weight { samples: sample.count, period: sample.period };
            self.count(sample.event.index, &sample.location, weight, locator);
        }
    }

    #[inline(never)]
    fn batch(&mut self, batch: &mut SampleBatch<'_>, locator: &mut Locator<'_>) {
        match self.filter.judge_batch(batch) {
            Some(FilterResult::Shown) => {
                for (index, location) in batch.locations.iter().enumerate() {
                    self.count(batch.first.event.index, location, batch.weight(index), locator);
                }
            }
            Some(_) => {}
            None => batch.each(|sample| self.sample(sample, locator)),
        }
    }

    fn finish(&mut self) {
        self.add_waiting();
        self.flush();
        lock(&self.shared.totals).iter_mut().zip(&self.totals).for_each(|(sum, &part)| *sum += part);
    }
}
