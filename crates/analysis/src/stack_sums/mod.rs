//! The sums of whole stacks, from all workers. The numbers of frames and contexts are the caller's.
//!
//! ```text
//! short stacks   worker's Recent  ->  shared shards  \
//!                                                      Counted
//! long stacks    worker's trie   ------------------  /
//! ```
//!
//! Every worker meets the same short stacks, so they are held once, in one cache line or in two. Long ones follow on from
//! each other, which a trie of the worker's own makes use of.

mod recent;
mod short;

use std::num::NonZeroU64;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use fastreport_parallel::{map_all, own_workers, pack};
use fastreport_profile::{ContextId, Counted, FrameId, StackCounts, Weight};
use hashbrown::HashTable;

use self::recent::Sum;
use self::short::{LocalShort, Short};
use crate::shards::lock;

/// The words of a [`Sum`] of one cache line, and of two. The second is enough for most of the kernel's stacks.
const NARROW: usize = 12;
const WIDE: usize = 28;
const _: () = assert!(size_of::<Sum<NARROW>>() == 64 && size_of::<Sum<WIDE>>() == 128);
/// The tries of so many workers take less memory than wide sums would.
const FEW_WORKERS: usize = 8;
/// How many of each all workers together keep to themselves.
const ALL_NARROW_SLOTS: usize = 1 << 19;
const ALL_WIDE_SLOTS: usize = 1 << 15;
/// So many short stacks are worth a trie of their own.
const PART_SUMS: usize = 1 << 13;
/// A worker tells the others of its growth in steps of this.
const STEP_BYTES: usize = 64 << 10;

pub(crate) struct StackSums {
    /// Stacks with fewer frames are short.
    short_frames: usize,
    narrow: Short<NARROW>,
    wide: Short<WIDE>,
    long: Mutex<Vec<Counted>>,
    bytes: AtomicUsize,
}

impl Default for StackSums {
    fn default() -> Self {
        Self::new(own_workers())
    }
}

impl StackSums {
    fn new(workers: usize) -> Self {
        Self {
            short_frames: if workers > FEW_WORKERS { WIDE } else { NARROW },
            narrow: Short::default(),
            wide: Short::default(),
            long: Mutex::default(),
            bytes: AtomicUsize::new(0),
        }
    }

    /// About what they take.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    /// Once all workers have [finished](LocalSums::finish). A stack may be in several parts.
    pub fn into_parts(self) -> Vec<Counted> {
        let (narrow, wide) = rayon::join(|| parts_of(self.narrow), || parts_of(self.wide));
        let long = self.long.into_inner().unwrap_or_else(PoisonError::into_inner);
        [long, narrow, wide].into_iter().flatten().collect()
    }
}

fn parts_of<const WORDS: usize>(short: Short<WORDS>) -> Vec<Counted> {
    map_all(pack(short.into_shards(), HashTable::len, PART_SUMS), |shards| {
        let mut counts = StackCounts::of_distinct_rows();
        shards.into_iter().flatten().for_each(|sum| sum.add_to(&mut counts));
        counts.finish()
    })
}

/// One worker's way into [`StackSums`].
pub(crate) struct LocalSums<'a> {
    shared: &'a StackSums,
    narrow: LocalShort<'a, NARROW>,
    wide: LocalShort<'a, WIDE>,
    long: StackCounts,
    /// How much of the size of `long` the others know of.
    known_bytes: usize,
}

impl<'a> LocalSums<'a> {
    pub fn new(shared: &'a StackSums) -> Self {
        Self {
            shared,
            narrow: LocalShort::new(&shared.narrow, &shared.bytes, ALL_NARROW_SLOTS),
            wide: LocalShort::new(&shared.wide, &shared.bytes, ALL_WIDE_SLOTS),
            long: StackCounts::default(),
            known_bytes: 0,
        }
    }

    /// Adds samples of the stack that has these frames, from the root to the sampled one.
    #[inline(always)]
    pub fn add(&mut self, context: ContextId, frames: &[FrameId], time: Option<NonZeroU64>, weight: Weight) {
        if frames.len() < NARROW && time.is_none() {
            self.narrow.add(context, frames, weight);
        } else {
            self.add_longer(context, frames, time, weight);
        }
    }

    /// Hands in all that it has, and starts afresh.
    pub fn finish(&mut self) {
        let Self { shared, narrow, wide, mut long, .. } = std::mem::replace(self, Self::new(self.shared));
        narrow.finish(|sum| sum.add_to(&mut long));
        wide.finish(|sum| sum.add_to(&mut long));
        let long = long.finish();
        lock(&shared.long).push(long);
    }

    #[inline(never)]
    fn add_longer(&mut self, context: ContextId, frames: &[FrameId], time: Option<NonZeroU64>, weight: Weight) {
        if frames.len() < self.shared.short_frames && time.is_none() {
            return self.wide.add(context, frames, weight);
        }
        self.long.add(context, frames, time, weight);
        if self.long.bytes() >= self.known_bytes + STEP_BYTES {
            self.known_bytes += STEP_BYTES;
            self.shared.bytes.fetch_add(STEP_BYTES, Relaxed);
        }
    }
}

#[test]
fn each_stack_has_the_sum_of_all_workers() {
    use std::collections::BTreeMap;

    // Narrow, wide and long ones repeat, and there are more than a worker keeps.
    let sample = |number: u32| {
        let which = number.wrapping_mul(2_654_435_761) % 90_000;
        (which % 3, Vec::from_iter((0..which % 35).map(|depth| FrameId::new(which >> (depth / 2)))))
    };
    let mut expected = BTreeMap::new();
    (0..200_000).for_each(|number| *expected.entry(sample(number)).or_insert(0) += u64::from(number));
    let sums = StackSums::new(FEW_WORKERS + 1);
    map_all(0..4, |worker| {
        let mut local = LocalSums::new(&sums);
        for number in (worker..200_000).step_by(4) {
            let (context, frames) = sample(number);
            local.add(ContextId::new(context), &frames, None, Weight { samples: 1, period: number.into() });
        }
        local.finish();
    });
    let mut found = BTreeMap::new();
    for part in sums.into_parts() {
        for row in part.rows() {
            let stacks = std::iter::successors(Some(row.stack.index()), |&stack| Some(part.split_last(stack).0));
            let mut frames =
                Vec::from_iter(stacks.take_while(|&stack| stack > 0).map(|stack| part.split_last(stack).1));
            frames.reverse();
            *found.entry((row.context.index() as u32, frames)).or_insert(0) += row.weight.period;
        }
    }
    assert!(found == expected);
}
