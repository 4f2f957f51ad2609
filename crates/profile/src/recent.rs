//! Sums for the short stacks that were seen lately.
//!
//! Code without frame pointers has little else, and its stacks jump about. Adding a sample here takes one cache miss,
//! which is fetched ahead, where the trie would take two for each frame.

use prefetch_index::prefetch_index;

use crate::{ContextId, FrameId, Weight};

const UNUSED: u32 = u32::MAX;
const WAITING: usize = 32;
const FEWEST_SLOTS: usize = 1 << 8;
/// For one worker, and for all together.
const MOST_SLOTS: (usize, usize) = (1 << 16, 1 << 19);

/// The samples of one stack, in one cache line.
#[derive(Clone, Copy, Debug)]
#[repr(align(64))]
pub(crate) struct Sum {
    /// The context, then the frames from the root, then as many `UNUSED` as fit.
    key: [u32; Recent::MOST_FRAMES + 1],
    pub weight: Weight,
}

impl Sum {
    const EMPTY: Self = Self { key: [UNUSED; _], weight: Weight { samples: 0, period: 0 } };

    pub fn context(&self) -> ContextId {
        ContextId(self.key[0])
    }

    pub fn frames(&self) -> impl Iterator<Item = FrameId> {
        self.key[1..].iter().take_while(|&&frame| frame != UNUSED).map(|&frame| FrameId(frame))
    }

    fn is_used(&self) -> bool {
        self.key[0] != UNUSED
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Recent {
    /// Direct-mapped. It grows as it proves too small.
    slots: Vec<Sum>,
    evictions: usize,
    /// Sums whose slots are being fetched, each with its hash.
    waiting: Vec<(usize, Sum)>,
}

impl Recent {
    pub const MOST_FRAMES: usize = 11;

    /// Returns whether it is time for [`Self::add_waiting`].
    #[inline(always)]
    pub fn push(&mut self, context: ContextId, frames: &[FrameId], weight: Weight) -> bool {
        let mix = |hash: u64| hash.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(32);
        let (hash, Sum { key: [first, rest @ ..], .. }) = self.waiting.push_mut((0, Sum { weight, ..Sum::EMPTY }));
        *first = context.0;
        let mut mixed = mix(context.0.into());
        for (word, frame) in rest.iter_mut().zip(frames) {
            *word = frame.0;
            mixed = mix(mixed ^ u64::from(frame.0));
        }
        *hash = mixed as usize;
        prefetch_index(&self.slots, *hash & self.slots.len().wrapping_sub(1));
        self.waiting.len() == WAITING
    }

    /// Calls `evict` with each sum that has to make room.
    pub fn add_waiting(&mut self, evict: &mut dyn FnMut(&Sum)) {
        let most = || MOST_SLOTS.0.min(MOST_SLOTS.1 / rayon::current_num_threads());
        if self.evictions >= self.slots.len() && 4 * self.slots.len() <= most() {
            let larger = vec![Sum::EMPTY; FEWEST_SLOTS.max(4 * self.slots.len())];
            std::mem::replace(&mut self.slots, larger).iter().filter(|sum| sum.is_used()).for_each(&mut *evict);
            self.evictions = 0;
        }
        let mask = self.slots.len() - 1;
        for (hash, new) in &self.waiting {
            let slot = &mut self.slots[hash & mask];
            if slot.key.iter().zip(new.key).fold(0, |differ, (a, b)| differ | (a ^ b)) == 0 {
                slot.weight += new.weight;
                continue;
            }
            if slot.is_used() {
                evict(slot);
                self.evictions += 1;
            }
            *slot = *new;
        }
        self.waiting.clear();
    }

    /// Evicts everything.
    pub fn drain(&mut self, evict: &mut dyn FnMut(&Sum)) {
        let Self { slots, waiting, .. } = std::mem::take(self);
        slots.iter().chain(waiting.iter().map(|(_, sum)| sum)).filter(|sum| sum.is_used()).for_each(evict);
    }
}
