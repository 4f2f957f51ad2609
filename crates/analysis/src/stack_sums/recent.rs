//! Sums for the short stacks that were seen lately.
//!
//! Code without frame pointers has little else, and its stacks jump about. Adding a sample here takes one cache miss,
//! which is fetched ahead, where a trie would take two for each frame.

use fastreport_parallel::worker_share;
use fastreport_profile::{ContextId, FrameId, Weight};
use prefetch_index::prefetch_index;

pub(super) const WAITING: usize = 32;
const FEWEST_SLOTS: usize = 1 << 8;
/// The most for one worker, and for all together.
const MOST_SLOTS: usize = 1 << 16;
const ALL_SLOTS: usize = 1 << 19;

/// The samples of one stack, in one cache line.
#[derive(Clone, Copy, Debug)]
#[repr(align(64))]
pub(super) struct Sum {
    /// The context, then the frames from the root, then as many `UNUSED` as fit.
    key: [FrameId; Recent::MOST_FRAMES + 1],
    pub weight: Weight,
}

impl Sum {
    const UNUSED: FrameId = FrameId::new(u32::MAX);
    const EMPTY: Self = Self { key: [Self::UNUSED; _], weight: Weight { samples: 0, period: 0 } };

    /// Its context and frames, for hashing.
    #[inline(always)]
    pub fn key(&self) -> [u64; 6] {
        std::array::from_fn(|pair| (self.key[2 * pair].index() as u64) << 32 | self.key[2 * pair + 1].index() as u64)
    }

    #[inline(always)]
    pub fn has_key_of(&self, other: &Self) -> bool {
        self.key.iter().zip(other.key).fold(0, |differ, (a, b)| differ | (a.index() ^ b.index()) as u32) == 0
    }

    pub fn context(&self) -> ContextId {
        ContextId::new(self.key[0].index() as u32)
    }

    pub fn frames(&self) -> &[FrameId] {
        let frames = &self.key[1..];
        &frames[..frames.iter().take_while(|&&frame| frame != Self::UNUSED).count()]
    }

    fn is_used(&self) -> bool {
        self.key[0] != Self::UNUSED
    }
}

#[inline(always)]
fn hash_of(context: ContextId, frames: &[FrameId]) -> usize {
    let mix = |hash: u64| hash.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(32);
    frames.iter().fold(mix(context.index() as u64), |hash, frame| mix(hash ^ frame.index() as u64)) as usize
}

pub(super) struct Recent {
    /// Direct-mapped. It grows as it proves too small.
    slots: Vec<Sum>,
    evictions: usize,
    /// Sums whose slots are being fetched, and their hashes. The first has room to spare.
    waiting: Box<[Sum; WAITING]>,
    hashes: Vec<usize>,
}

impl Default for Recent {
    fn default() -> Self {
        Self { slots: Vec::new(), evictions: 0, waiting: Box::new([Sum::EMPTY; _]), hashes: Vec::new() }
    }
}

impl Recent {
    pub const MOST_FRAMES: usize = 11;

    /// Returns whether it is time for [`Self::add_waiting`].
    #[inline(always)]
    pub fn push(&mut self, context: ContextId, frames: &[FrameId], weight: Weight) -> bool {
        let hash = hash_of(context, frames);
        prefetch_index(&self.slots, hash & self.slots.len().wrapping_sub(1));
        let sum = &mut self.waiting[self.hashes.len()];
        sum.weight = weight;
        sum.key = Sum::EMPTY.key;
        let [first, rest @ ..] = &mut sum.key;
        *first = FrameId::new(context.index() as u32);
        // A call to `memcpy` would take longer.
        for (index, word) in rest.iter_mut().enumerate() {
            let Some(&frame) = frames.get(index) else { break };
            *word = frame;
        }
        self.hashes.push(hash);
        self.hashes.len() == WAITING
    }

    /// Pushes the sums that have to make room onto `evicted`.
    pub fn add_waiting(&mut self, evicted: &mut Vec<Sum>) {
        let most = || worker_share(ALL_SLOTS, FEWEST_SLOTS..=MOST_SLOTS);
        if self.evictions >= self.slots.len() && 4 * self.slots.len() <= most() {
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

    pub fn into_sums(self) -> impl Iterator<Item = Sum> {
        self.slots.into_iter().chain(self.waiting.into_iter().take(self.hashes.len())).filter(Sum::is_used)
    }
}
