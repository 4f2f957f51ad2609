//! Adding up samples that repeat, before they are resolved.
//!
//! Threads wait in a few places, over and over, and a hardware trace goes round its loops. Such samples do not come in
//! rows that make a batch, but finding an earlier one that is just the same costs far less than resolving them.

use std::hash::{BuildHasher, Hash, Hasher};

use fastreport_format::{CpuMode, Endian, Extras, Words};
use fastreport_units::{Cpu, Moment, RuntimeAddr, TaskIds, Timestamp};
use foldhash::fast::RandomState;
use hashbrown::HashTable;

use crate::model::RawSample;
use crate::schedule::{Scheduling, ThreadState, Waker};

const MOST_SUMS: usize = 4096;
const MOST_CHAIN_BYTES: usize = 256 << 10;
const GUESSES: usize = 1 << 10;
/// Where samples have proved not to repeat, so many go by before it is tried again.
const PAUSE_SAMPLES: u32 = 1 << 16;

/// All that samples must share, beside their call chain.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Key {
    ip: RuntimeAddr,
    /// Since when the task has had its name and its mappings.
    context_start: Moment,
    /// Waits, which all differ in length, have none.
    period: u64,
    event: usize,
    ids: TaskIds,
    cpu: Cpu,
    flags: u32,
    parallelism: u32,
    mode: CpuMode,
    state: ThreadState,
    is_located: bool,
    endian: Endian,
}

struct Sum {
    key: Key,
    hash: u64,
    chain: std::ops::Range<usize>,
    /// Those of its first sample.
    time: Timestamp,
    moment: Moment,
    count: u64,
    period: u64,
    longest: u64,
}

/// By a hash of the key, the sum that was last added to. A thread mostly waits where it did before, and then its call
/// chain need not be hashed.
struct Guesses(Box<[u32; GUESSES]>);

impl Default for Guesses {
    fn default() -> Self {
        Self(Box::new([0; _]))
    }
}

#[derive(Default)]
pub(super) struct Repeats {
    sums: Vec<Sum>,
    index: HashTable<u32>,
    guesses: Guesses,
    hasher: RandomState,
    chains: Vec<u8>,
    /// How many samples the sums hold, and how many are still to go by.
    held: usize,
    pause: u32,
}

impl Repeats {
    /// Whether the next sample is to go by.
    #[inline(always)]
    pub fn pauses(&mut self) -> bool {
        let pauses = self.pause > 0;
        self.pause -= u32::from(pauses);
        pauses
    }

    /// Adds a sample, of whose call chain only `chain` counts. Returns false if its sum has no room for it.
    #[inline(always)]
    pub fn add(
        &mut self,
        raw: &RawSample<'_>,
        chain: Words<'_>,
        scheduling: &Scheduling,
        context_start: Moment,
    ) -> bool {
        let key = Key {
            ip: raw.ip,
            context_start,
            period: if scheduling.state == ThreadState::Running { raw.period } else { 0 },
            event: raw.event,
            ids: raw.ids,
            cpu: raw.cpu,
            flags: raw.flags,
            parallelism: scheduling.parallelism,
            mode: raw.mode,
            state: scheduling.state,
            is_located: scheduling.is_located,
            endian: chain.endian(),
        };
        let chain = chain.bytes();
        let mut hasher = self.hasher.build_hasher();
        (key.ip, key.context_start, key.period, key.ids, key.cpu, key.parallelism, key.event).hash(&mut hasher);
        let is_same = |&index: &u32| {
            self.sums.get(index as usize).is_some_and(|sum| {
                sum.key == key
                    && sum.chain.len() == chain.len()
                    && (chain.is_empty() || self.chains[sum.chain.clone()] == *chain)
            })
        };
        hasher.write_usize(chain.len());
        let slot = hasher.finish() as usize % GUESSES;
        let mut index = self.guesses.0[slot];
        if !is_same(&index) {
            hasher.write(chain);
            let hash = hasher.finish();
            index = match self.index.find(hash, is_same) {
                Some(&index) => index,
                None => self.start_sum(key, hash, chain, raw),
            };
            self.guesses.0[slot] = index;
        }
        let sum = &mut self.sums[index as usize];
        let Some(period) = sum.period.checked_add(raw.period) else { return false };
        sum.period = period;
        sum.count += 1;
        sum.longest = sum.longest.max(raw.period);
        self.held += 1;
        true
    }

    #[inline(never)]
    fn start_sum(&mut self, key: Key, hash: u64, chain: &[u8], first: &RawSample<'_>) -> u32 {
        let index = self.sums.len() as u32;
        let start = self.chains.len();
        self.chains.extend_from_slice(chain);
        let chain = start..self.chains.len();
        self.sums.push(Sum {
            key,
            hash,
            chain,
            time: first.time,
            moment: first.moment,
            count: 0,
            period: 0,
            longest: 0,
        });
        self.index.insert_unique(hash, index, |&index| self.sums[index as usize].hash);
        index
    }

    #[inline(always)]
    pub fn is_full(&self) -> bool {
        self.sums.len() >= MOST_SUMS || self.chains.len() >= MOST_CHAIN_BYTES
    }

    /// Gives each sum away, as one sample.
    pub fn drain(&mut self, mut take: impl FnMut(&RawSample<'_>, Scheduling)) {
        if std::mem::take(&mut self.held) < 2 * self.sums.len() {
            self.pause = PAUSE_SAMPLES;
        }
        let extras = &Extras::default();
        for Sum { key, chain, time, moment, count, period, longest, .. } in self.sums.drain(..) {
            let raw = RawSample {
                event: key.event,
                time,
                moment,
                cpu: key.cpu,
                ids: key.ids,
                comm: None,
                provenance: None,
                mode: key.mode,
                ip: key.ip,
                addr: RuntimeAddr(0),
                count,
                period,
                callchain: [Words::new(&self.chains[chain], key.endian), Words::default()],
                extras,
                flags: key.flags,
                record: None,
                buffer: None,
            };
            let Key { state, parallelism, is_located, .. } = key;
            take(&raw, Scheduling { state, waker: Waker::Unknown, parallelism, is_located, longest });
        }
        self.index.clear();
        self.chains.clear();
    }
}
