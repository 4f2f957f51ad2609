//! Sums for the short stacks that a worker saw lately.
//!
//! Code without frame pointers has little else, and its stacks jump about. Adding a sample here takes one slot, which is
//! fetched ahead, where a trie would take two cache misses for each frame.

use std::hash::Hasher;

use fastreport_parallel::worker_share;
use fastreport_profile::{ContextId, FrameId, StackCounts, Weight};
use prefetch_index::prefetch_index;

const UNUSED: FrameId = FrameId::new(u32::MAX);
const LINE_WORDS: usize = 64 / size_of::<FrameId>();
pub(super) const WAITING: usize = 32;
const FEWEST_SLOTS: usize = 1 << 8;
const MOST_SLOTS: usize = 1 << 16;

/// The samples of one stack of fewer than `WORDS` frames.
#[derive(Clone, Copy, Debug)]
#[repr(align(64))]
pub(super) struct Sum<const WORDS: usize> {
    /// The context, then the frames from the root, then as many `UNUSED` as fit.
    key: [FrameId; WORDS],
    pub weight: Weight,
}

impl<const WORDS: usize> Sum<WORDS> {
    const EMPTY: Self = Self { key: [UNUSED; _], weight: Weight { samples: 0, period: 0 } };

    #[inline(always)]
    pub fn hash_by(&self, mut hasher: impl Hasher) -> u64 {
        for [high, low] in self.key.as_chunks().0 {
            hasher.write_u64((high.index() as u64) << u32::BITS | low.index() as u64);
        }
        hasher.finish()
    }

    #[inline(always)]
    pub fn has_key_of(&self, other: &Self) -> bool {
        self.key.iter().zip(other.key).fold(0, |differ, (a, b)| differ | (a.index() ^ b.index()) as u32) == 0
    }

    pub fn add_to(&self, counts: &mut StackCounts) {
        counts.add(self.context(), self.frames(), None, self.weight);
    }

    fn context(&self) -> ContextId {
        ContextId::new(self.key[0].index() as u32)
    }

    fn frames(&self) -> &[FrameId] {
        let frames = &self.key[1..];
        &frames[..frames.iter().take_while(|&&frame| frame != UNUSED).count()]
    }

    #[inline(always)]
    pub fn prefetch(&self) {
        (0..WORDS).step_by(LINE_WORDS).for_each(|word| prefetch_index(&self.key[..], word));
    }

    fn is_used(&self) -> bool {
        self.key[0] != UNUSED
    }
}

#[inline(always)]
fn hash_of(context: ContextId, frames: &[FrameId]) -> usize {
    let mix = |hash: u64| hash.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(32);
    frames.iter().fold(mix(context.index() as u64), |hash, frame| mix(hash ^ frame.index() as u64)) as usize
}

pub(super) struct Recent<const WORDS: usize> {
    /// Direct-mapped. It grows as it proves too small.
    slots: Vec<Sum<WORDS>>,
    most_slots: usize,
    evictions: usize,
    /// Sums whose slots are being fetched, and their hashes. The first has room to spare.
    waiting: Box<[Sum<WORDS>; WAITING]>,
    hashes: Vec<usize>,
}

impl<const WORDS: usize> Recent<WORDS> {
    /// Those of all workers have about so many slots together, at most.
    pub fn new(all_slots: usize) -> Self {
        Self {
            slots: Vec::new(),
            most_slots: worker_share(all_slots, FEWEST_SLOTS..=MOST_SLOTS),
            evictions: 0,
            waiting: Box::new([Sum::EMPTY; _]),
            hashes: Vec::new(),
        }
    }

    /// Returns whether it is time for [`Self::add_waiting`].
    #[inline(always)]
    pub fn push(&mut self, context: ContextId, frames: &[FrameId], weight: Weight) -> bool {
        let hash = hash_of(context, frames);
        self.slots.get(hash & self.slots.len().wrapping_sub(1)).into_iter().for_each(Sum::prefetch);
        let sum = &mut self.waiting[self.hashes.len()];
        sum.weight = weight;
        sum.key = [UNUSED; _];
        sum.key[0] = FrameId::new(context.index() as u32);
        // A call to `memcpy` would take longer.
        for (index, word) in sum.key[1..].iter_mut().enumerate() {
            let Some(&frame) = frames.get(index) else { break };
            *word = frame;
        }
        self.hashes.push(hash);
        self.hashes.len() == WAITING
    }

    /// Pushes the sums that have to make room onto `evicted`.
    pub fn add_waiting(&mut self, evicted: &mut Vec<Sum<WORDS>>) {
        if self.evictions >= self.slots.len() && 4 * self.slots.len() <= self.most_slots {
            let larger = vec![Sum::EMPTY; FEWEST_SLOTS.max(4 * self.slots.len())];
            for sum in std::mem::replace(&mut self.slots, larger).into_iter().filter(Sum::is_used) {
                // Slots go by the low bits of the hash, so no two meet.
                let mask = self.slots.len() - 1;
                self.slots[hash_of(sum.context(), sum.frames()) & mask] = sum;
            }
            self.evictions = 0;
        }
        let mask = self.slots.len() - 1;
        for (hash, new) in self.hashes.iter().zip(&*self.waiting) {
            let slot = &mut self.slots[hash & mask];
            if slot.has_key_of(new) {
                slot.weight += new.weight;
                continue;
            }
            if slot.is_used() {
                evicted.push(*slot);
                self.evictions += 1;
            }
            *slot = *new;
        }
        self.hashes.clear();
    }

    pub fn into_sums(self) -> impl Iterator<Item = Sum<WORDS>> {
        self.slots.into_iter().chain(self.waiting.into_iter().take(self.hashes.len())).filter(Sum::is_used)
    }
}
