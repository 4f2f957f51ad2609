//! Placing samples in time, in bounded memory.
//!
//! A sample is *placed* if its row keeps its thread, its CPU and its step of time. In a large recording only one in so
//! many is, and the others are kept by command and stack alone. So the sum of all rows is always exact, and a selection
//! among the placed ones is an estimate. The choice goes by a sample's time, and so not by how the work was divided.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::sync::{Mutex, PoisonError};

use fastreport_passes::model::Sample;
use fastreport_passes::schedule::ThreadState;
use fastreport_profile::Weight;
use fastreport_units::{Cpu, Tid, TimeRange, Timestamp};
use foldhash::HashMap;

const MOST_STEPS: u64 = 250;
const NARROWEST_STEP: u64 = 1000;

/// A stretch of time in equal steps, of which the last may be cut short. Lengths are nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Steps {
    pub first: Timestamp,
    pub duration: u64,
    pub width: u64,
    pub count: usize,
}

impl Steps {
    /// With the narrowest round width that will do.
    pub(super) fn covering(times: TimeRange) -> Self {
        let duration = times.last.since(times.first);
        let powers = std::iter::successors(Some(NARROWEST_STEP), |power| power.checked_mul(10));
        let mut widths = powers.flat_map(|power| [1, 2, 5].map(|factor| power.saturating_mul(factor)));
        let width = widths.find(|width| duration / width < MOST_STEPS).unwrap_or(duration);
        Self { first: times.first, duration, width, count: (duration / width) as usize + 1 }
    }

    #[inline]
    fn of(&self, time: Timestamp) -> usize {
        ((time.since(self.first) / self.width) as usize).min(self.count - 1)
    }

    fn start_of(&self, step: usize) -> Timestamp {
        self.first.saturating_add(self.width.saturating_mul(step as u64))
    }
}

/// What the time of a placed row stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Placement {
    pub step: usize,
    /// Whether its samples were picked by chance, and so stand for others too.
    pub is_picked: bool,
}

impl Placement {
    /// One more than twice the step, and one more again if the samples were picked.
    #[inline]
    pub fn code(self) -> NonZeroU64 {
        NonZeroU64::MIN.saturating_add(2 * self.step as u64 + u64::from(self.is_picked))
    }
}

/// An index into a recording's events, and a CPU.
pub(super) type Lane = (usize, Cpu);

/// How the samples of one recording are placed.
pub(crate) struct Placing {
    steps: Steps,
    one_in: u64,
    /// The period of each step, without the idle task. It counts all samples.
    loads: Mutex<BTreeMap<Lane, Vec<u64>>>,
}

impl Placing {
    pub(super) fn new(steps: Steps, one_in: u64) -> Self {
        Self { steps, one_in, loads: Mutex::default() }
    }

    pub(super) fn into_loads(self) -> BTreeMap<Lane, Vec<u64>> {
        self.loads.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}

/// One worker's part in a [`Placing`].
pub(super) struct Placer<'a> {
    placing: &'a Placing,
    /// A sample is picked if the hash of its time is at most this.
    highest_picked: u64,
    lanes: HashMap<Lane, usize>,
    /// The steps of one lane after another.
    loads: Vec<u64>,
    /// Where the current samples' lane starts in `loads`, unless they are the idle task's.
    lane: Option<usize>,
    /// Whether the current samples are waits, which last for their periods.
    is_waiting: bool,
    /// The step of the latest sample, which most samples share, and its start.
    step: usize,
    step_start: Timestamp,
}

impl<'a> Placer<'a> {
    pub fn new(placing: &'a Placing) -> Self {
        Self {
            placing,
            highest_picked: u64::MAX / placing.one_in,
            lanes: HashMap::default(),
            loads: Vec::new(),
            lane: None,
            is_waiting: false,
            step: 0,
            step_start: placing.steps.first,
        }
    }

    pub fn places_all(&self) -> bool {
        self.placing.one_in == 1
    }

    /// The samples that follow have the event, task and CPU of this one.
    #[inline]
    pub fn begin(&mut self, sample: &Sample<'_>) {
        self.is_waiting = sample.scheduling.state != ThreadState::Running;
        self.lane = (sample.ids.tid != Tid::IDLE).then(|| {
            *self.lanes.entry((sample.event.index, sample.cpu)).or_insert_with(|| {
                let start = self.loads.len();
                self.loads.resize(start + self.placing.steps.count, 0);
                start
            })
        });
    }

    /// Calls `add` with the time that a sample's row is to have, which is none unless it is placed.
    #[inline(always)]
    pub fn place(&mut self, time: Option<NonZeroU64>, weight: Weight, mut add: impl FnMut(Option<NonZeroU64>, Weight)) {
        let Some(time) = time.map(|time| Timestamp(time.get())) else { return add(None, weight) };
        let steps = &self.placing.steps;
        if self.is_waiting && steps.of(time) != steps.of(time.saturating_add(weight.period)) {
            return self.spread(time, weight, &mut add);
        }
        if time.0.wrapping_sub(self.step_start.0) >= steps.width {
            self.step = steps.of(time);
            self.step_start = steps.start_of(self.step);
        }
        self.add_load(self.step, weight.period);
        let placement = Placement { step: self.step, is_picked: !self.places_all() };
        add((scatter(time) <= self.highest_picked).then(|| placement.code()), weight);
    }

    /// Gives each step its part of a wait. A thread has at most one such wait for each step, so all are placed.
    #[inline(never)]
    fn spread(&mut self, start: Timestamp, mut rest: Weight, add: &mut dyn FnMut(Option<NonZeroU64>, Weight)) {
        let steps = self.placing.steps;
        let last = steps.of(start.saturating_add(rest.period.saturating_sub(1)));
        for step in steps.of(start)..=last {
            let room = steps.start_of(step + 1).since(start.max(steps.start_of(step)));
            let period = if step == last { rest.period } else { room.min(rest.period) };
            self.add_load(step, period);
            add(Some(Placement { step, is_picked: false }.code()), Weight { period, ..rest });
            rest = Weight { samples: 0, period: rest.period - period };
        }
    }

    #[inline(always)]
    fn add_load(&mut self, step: usize, period: u64) {
        if let Some(lane) = self.lane {
            self.loads[lane + step] = self.loads[lane + step].saturating_add(period);
        }
    }

    pub fn finish(&mut self) {
        let count = self.placing.steps.count;
        let mut all = self.placing.loads.lock().unwrap_or_else(PoisonError::into_inner);
        for (lane, start) in self.lanes.drain() {
            let sums = all.entry(lane).or_insert_with(|| vec![0; count]);
            sums.iter_mut().zip(&self.loads[start..]).for_each(|(sum, &period)| *sum = sum.saturating_add(period));
        }
    }
}

/// A hash that leaves nothing of the rhythm of a clock's samples.
#[inline(always)]
fn scatter(time: Timestamp) -> u64 {
    let mixed = time.0.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ (mixed >> 32)).wrapping_mul(0xd6e8_feb8_6659_fd93)
}
