//! The sums of stacks of fewer than `WORDS` frames, which are held once for all workers.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use fastreport_profile::{ContextId, FrameId, Weight};
use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::recent::{Recent, Sum, WAITING};
use crate::shards::Shards;

/// A worker goes to the shards with up to so much at once.
const EVICTED_BYTES: usize = 128 << 10;

#[derive(Default)]
pub(super) struct Short<const WORDS: usize> {
    hasher: RandomState,
    shards: Shards<HashTable<Sum<WORDS>>>,
}

impl<const WORDS: usize> Short<WORDS> {
    pub fn into_shards(self) -> Vec<HashTable<Sum<WORDS>>> {
        self.shards.into_inner().collect()
    }

    /// Takes `sums`, and returns about how many bytes that added. Unless the worker is to `wait`, those whose shards are
    /// in use are left.
    fn absorb(&self, sums: &mut Vec<Sum<WORDS>>, wait: bool) -> usize {
        let hash = |sum: &Sum<WORDS>| sum.hash_by(self.hasher.build_hasher());
        let hashed = Vec::from_iter(sums.iter().map(|sum| (hash(sum), sum)));
        let room = self.shards.first_room(sums.len());
        let mut added = 0;
        let add = |shard: &mut HashTable<Sum<WORDS>>, run: &[(u64, &Sum<WORDS>)]| {
            if shard.is_empty() {
                shard.reserve(room, hash);
            }
            run.iter().filter_map(|&(hash, _)| shard.find(hash, |_| true)).for_each(Sum::prefetch);
            for &(own_hash, sum) in run {
                match shard.find_mut(own_hash, |known| known.has_key_of(sum)) {
                    Some(known) => known.weight += sum.weight,
                    None => {
                        shard.insert_unique(own_hash, *sum, hash);
                        added += 2 * size_of_val(sum);
                    }
                }
            }
        };
        let left = self.shards.fill(&hashed, |&(hash, _)| hash, wait, add);
        let left = Vec::from_iter(left.into_iter().map(|(_, sum)| *sum));
        sums.clear();
        sums.extend(left);
        added
    }
}

/// One worker's way into [`Short`].
pub(super) struct LocalShort<'a, const WORDS: usize> {
    shared: &'a Short<WORDS>,
    /// It is told what the shards grow by.
    bytes: &'a AtomicUsize,
    recent: Recent<WORDS>,
    evicted: Vec<Sum<WORDS>>,
    /// Whether most of those found their shards in use. The worker then waits the next time.
    is_held_up: bool,
}

impl<'a, const WORDS: usize> LocalShort<'a, WORDS> {
    const MOST_EVICTED: usize = EVICTED_BYTES / size_of::<Sum<WORDS>>();

    /// All workers together keep at most about `all_slots` to themselves.
    pub fn new(shared: &'a Short<WORDS>, bytes: &'a AtomicUsize, all_slots: usize) -> Self {
        Self { shared, bytes, recent: Recent::new(all_slots), evicted: Vec::new(), is_held_up: false }
    }

    #[inline(always)]
    pub fn add(&mut self, context: ContextId, frames: &[FrameId], weight: Weight) {
        if self.recent.push(context, frames, weight) {
            self.settle();
        }
    }

    /// Hands in all that it has. All workers finish at about the same time, and would queue for the shards, so the sums
    /// whose shards are in use are `left` to the caller.
    pub fn finish(self, mut left: impl FnMut(Sum<WORDS>)) {
        let Self { shared, bytes, recent, mut evicted, .. } = self;
        let mut sums = recent.into_sums().peekable();
        while sums.peek().is_some() || !evicted.is_empty() {
            evicted.extend(sums.by_ref().take(Self::MOST_EVICTED - evicted.len()));
            bytes.fetch_add(shared.absorb(&mut evicted, false), Relaxed);
            evicted.drain(..).for_each(&mut left);
        }
    }

    #[inline(never)]
    fn settle(&mut self) {
        self.recent.add_waiting(&mut self.evicted);
        if self.evicted.len() + WAITING > Self::MOST_EVICTED {
            self.bytes.fetch_add(self.shared.absorb(&mut self.evicted, self.is_held_up), Relaxed);
            self.is_held_up = 2 * self.evicted.len() > Self::MOST_EVICTED;
        }
    }
}
