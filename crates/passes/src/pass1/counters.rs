//! Leader sampling (`:S`): a sample holds running totals, and its periods are the differences from the sample before.
//!
//! So that chunks stay independent, pass one notes the last value of each counter in each chunk, and works out from
//! those what every chunk starts from. Order is by time, since `--overwrite` buffers run backwards.

use fastreport_format::{Attr, AttrFlag, Sample, field};
use fastreport_units::{Tid, Timestamp};
use foldhash::HashMap;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct CounterKey {
    id: u64,
    /// Set if each thread has its own copy of the counter.
    tid: Tid,
}

fn readings<'a>(attr: &Attr, sample: &Sample<'a>) -> impl Iterator<Item = (CounterKey, u64)> + use<'a> {
    let tid = if attr.is(AttrFlag::Inherit) && attr.samples(field::TID) { sample.ids.tid } else { Tid::NONE };
    sample.counters(attr).map(move |counter| (CounterKey { id: counter.id, tid }, counter.value))
}

/// What readings are put in order by. Without a time, the leader's total serves, as it grows with each sample.
fn order(attr: &Attr, sample: &Sample<'_>) -> u64 {
    if sample.time == Timestamp::NONE {
        sample.counters(attr).next().map_or(0, |leader| leader.value)
    } else {
        sample.time.0
    }
}

#[derive(Clone, Copy)]
struct LastReading {
    key: CounterKey,
    chunk: usize,
    /// The time and value of the counter's last reading in the chunk.
    time: u64,
    value: u64,
}

#[derive(Default)]
pub(crate) struct CounterLog {
    open: HashMap<CounterKey, (u64, u64)>,
    readings: Vec<LastReading>,
}

impl CounterLog {
    pub fn note(&mut self, attr: &Attr, sample: &Sample<'_>) {
        for (key, value) in readings(attr, sample) {
            let last = self.open.entry(key).or_default();
            if order(attr, sample) >= last.0 {
                *last = (order(attr, sample), value);
            }
        }
    }

    pub fn end_chunk(&mut self, chunk: usize) {
        self.readings.extend(self.open.drain().map(|(key, (time, value))| LastReading { key, chunk, time, value }));
    }

    pub fn append(&mut self, next: Self, first_chunk: usize) {
        self.readings
            .extend(next.readings.into_iter().map(|entry| LastReading { chunk: entry.chunk + first_chunk, ..entry }));
    }

    pub fn finish(mut self) -> CounterStarts {
        self.readings.sort_unstable_by_key(|entry| (entry.key, entry.time, entry.chunk));
        let pairs = self.readings.windows(2).filter(|pair| pair[0].key == pair[1].key);
        CounterStarts(pairs.map(|pair| ((pair[1].chunk, pair[1].key), pair[0].value)).collect())
    }
}

/// The value of each counter before each chunk that reads it.
pub(crate) struct CounterStarts(HashMap<(usize, CounterKey), u64>);

/// The periods of one chunk's readings.
#[derive(Default)]
pub(crate) struct Periods {
    /// Key, time, place in the chunk and value.
    readings: Vec<(CounterKey, u64, usize, u64)>,
    periods: Vec<u64>,
    taken: usize,
}

impl Periods {
    pub fn note(&mut self, attr: &Attr, sample: &Sample<'_>) {
        for (key, value) in readings(attr, sample) {
            self.readings.push((key, order(attr, sample), self.readings.len(), value));
        }
    }

    /// Works out the periods, once all of the chunk's samples have been noted.
    pub fn settle(&mut self, chunk: usize, starts: &CounterStarts) {
        self.readings.sort_unstable();
        self.periods.resize(self.readings.len(), 0);
        self.taken = 0;
        for run in self.readings.chunk_by(|a, b| a.0 == b.0) {
            let mut before = starts.0.get(&(chunk, run[0].0)).copied().unwrap_or(0);
            for &(_, _, place, value) in run {
                // A total that falls belongs to a new thread with a reused id.
                self.periods[place] = value.checked_sub(before).unwrap_or(value);
                before = value;
            }
        }
        self.readings.clear();
    }

    /// The period of the next reading, in the order that they were noted.
    pub fn take_next(&mut self) -> u64 {
        self.taken += 1;
        self.periods.get(self.taken - 1).copied().unwrap_or(0)
    }
}
