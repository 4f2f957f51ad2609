//! The sums of whole stacks, from all workers. The numbers of frames and contexts are the caller's.
//!
//! ```text
//! short stacks   worker's Recent  ->  shared shards  \
//!                                                      Counted
//! long stacks    worker's trie   ------------------  /
//! ```
//!
//! Every worker meets the same short stacks, so they are held once. Long ones follow on from each other, which a trie of
//! the worker's own makes use of.

mod recent;

use std::hash::BuildHasher;
use std::num::NonZeroU64;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use fastreport_parallel::map_all;
use fastreport_profile::{ContextId, Counted, FrameId, StackCounts, Weight};
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use prefetch_index::prefetch_index;

use self::recent::{Recent, Sum, WAITING};
use crate::shards::{Shards, lock};

/// A worker goes to the shards with up to so many sums at once.
const EVICTED_SUMS: usize = 1 << 11;
/// So many short stacks are worth a trie of their own.
const PART_SUMS: usize = 1 << 13;
/// A worker tells the others of its growth in steps of this.
const STEP_BYTES: usize = 64 << 10;

#[derive(Default)]
pub(crate) struct StackSums {
    hasher: RandomState,
    short: Shards<HashTable<Sum>>,
    long: Mutex<Vec<Counted>>,
    bytes: AtomicUsize,
}

impl StackSums {
    /// About what they take.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    /// Once all workers have [finished](LocalSums::finish). A stack may be in several parts.
    pub fn into_parts(self) -> Vec<Counted> {
        let mut shards = Vec::from_iter(self.short.into_inner());
        let parts = shards.iter().map(HashTable::len).sum::<usize>() / PART_SUMS + 1;
        let shards_each = shards.len().div_ceil(parts);
        let count = |shards: &mut [HashTable<Sum>]| {
            let mut counts = StackCounts::of_distinct_rows();
            for sum in shards.iter_mut().flat_map(std::mem::take) {
                counts.add(sum.context(), sum.frames(), None, sum.weight);
            }
            counts.finish()
        };
        let mut parts = self.long.into_inner().unwrap_or_else(PoisonError::into_inner);
        parts.extend(map_all(shards.chunks_mut(shards_each), count));
        parts
    }

    /// Takes `sums`. Unless the worker is to `wait`, those whose shards are in use are left.
    fn absorb(&self, sums: &mut Vec<Sum>, wait: bool) {
        let hash = |sum: &Sum| self.hasher.hash_one(sum.key());
        let hashed = Vec::from_iter(sums.iter().map(|sum| (hash(sum), sum)));
        let room = self.short.first_room(sums.len());
        let mut added = 0;
        let left = self.short.fill(
            &hashed,
            |&(hash, _)| hash,
            wait,
            |shard, run| {
                if shard.is_empty() {
                    shard.reserve(room, hash);
                }
                let likely = run.iter().filter_map(|&(hash, _)| shard.find(hash, |_| true));
                likely.for_each(|sum| prefetch_index(std::slice::from_ref(sum), 0));
                for &(own_hash, sum) in run {
                    match shard.find_mut(own_hash, |known| known.has_key_of(sum)) {
                        Some(known) => known.weight += sum.weight,
                        None => {
                            shard.insert_unique(own_hash, *sum, hash);
                            added += 2 * size_of::<Sum>();
                        }
                    }
                }
            },
        );
        self.bytes.fetch_add(added, Relaxed);
        let left = Vec::from_iter(left.into_iter().map(|(_, sum)| *sum));
        sums.clear();
        sums.extend(left);
    }
}

/// One worker's way into [`StackSums`].
pub(crate) struct LocalSums<'a> {
    shared: &'a StackSums,
    recent: Recent,
    evicted: Vec<Sum>,
    /// Whether most of those found their shards in use. The worker then waits the next time.
    is_held_up: bool,
    long: StackCounts,
    /// How much of the size of `long` the others know of.
    known_bytes: usize,
}

impl<'a> LocalSums<'a> {
    pub fn new(shared: &'a StackSums) -> Self {
        Self {
            shared,
            recent: Recent::default(),
            evicted: Vec::new(),
            is_held_up: false,
            long: StackCounts::default(),
            known_bytes: 0,
        }
    }

    /// Adds samples of the stack that has these frames, from the root to the sampled one.
    #[inline(always)]
    pub fn add(&mut self, context: ContextId, frames: &[FrameId], time: Option<NonZeroU64>, weight: Weight) {
        if frames.len() > Recent::MOST_FRAMES || time.is_some() {
            self.add_long(context, frames, time, weight);
        } else if self.recent.push(context, frames, weight) {
            self.settle();
        }
    }

    /// Hands in all that it has, and starts afresh.
    pub fn finish(&mut self) {
        let Self { shared, recent, mut evicted, mut long, .. } = std::mem::replace(self, Self::new(self.shared));
        let mut sums = recent.into_sums().peekable();
        while sums.peek().is_some() || !evicted.is_empty() {
            evicted.extend(sums.by_ref().take(EVICTED_SUMS - evicted.len()));
            shared.absorb(&mut evicted, false);
            // All workers finish at about the same time, and would queue for the shards.
            evicted.drain(..).for_each(|sum| long.add(sum.context(), sum.frames(), None, sum.weight));
        }
        let long = long.finish();
        lock(&shared.long).push(long);
    }

    #[inline(never)]
    fn add_long(&mut self, context: ContextId, frames: &[FrameId], time: Option<NonZeroU64>, weight: Weight) {
        self.long.add(context, frames, time, weight);
        if self.long.bytes() >= self.known_bytes + STEP_BYTES {
            self.known_bytes += STEP_BYTES;
            self.shared.bytes.fetch_add(STEP_BYTES, Relaxed);
        }
    }

    #[inline(never)]
    fn settle(&mut self) {
        self.recent.add_waiting(&mut self.evicted);
        if self.evicted.len() + WAITING > EVICTED_SUMS {
            self.shared.absorb(&mut self.evicted, self.is_held_up);
            self.is_held_up = 2 * self.evicted.len() > EVICTED_SUMS;
        }
    }
}

#[test]
fn each_stack_has_the_sum_of_all_workers() {
    use std::collections::BTreeMap;

    // Both short and long ones repeat, and there are more than a worker keeps.
    let sample = |number: u32| {
        let which = number.wrapping_mul(2_654_435_761) % 90_000;
        (which % 3, Vec::from_iter((0..which % 15).map(|depth| FrameId::new(which >> depth))))
    };
    let mut expected = BTreeMap::new();
    (0..200_000).for_each(|number| *expected.entry(sample(number)).or_insert(0) += u64::from(number));
    let sums = StackSums::default();
    map_all(0..4, |worker| {
        let mut local = LocalSums::new(&sums);
        for number in (worker..200_000).step_by(4) {
            let (context, frames) = sample(number);
            local.add(ContextId::new(context), &frames, None, Weight { samples: 1, period: number.into() });
        }
        local.finish();
    });
    let sum = Counted::sum(sums.into_parts());
    let mut cursor = sum.cursor();
    let mut stack = Vec::new();
    let found = sum.rows().iter().map(|row| {
        let (kept, new) = cursor.move_to(row.stack);
        stack.truncate(kept);
        stack.extend(new);
        ((row.context.index() as u32, stack.clone()), row.weight.period)
    });
    assert!(found.eq(expected));
}
