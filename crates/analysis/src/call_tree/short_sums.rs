//! Sums of short stacks by their tokens. Most frames are no candidates, so few of those differ, and each is spelled only
//! when it has to make room.

use fastreport_passes::pass2::SHORT_CALLERS;
use fastreport_profile::{FrameId, Weight};
use prefetch_index::prefetch_index;

use super::forecast::Forecast;
use super::speller::Speller;
use crate::stack_sums::LocalSums;

const SLOT_BITS: u32 = 12;

/// Innermost first, and then as many [`ShortSums::UNUSED`] as fit.
type Tokens = [u32; 1 + SHORT_CALLERS];

#[derive(Clone, Copy)]
#[repr(align(32))]
struct Sum {
    tokens: Tokens,
    weight: Weight,
}

pub(super) struct ShortSums<'a> {
    /// Direct-mapped, and empty until it is needed.
    slots: Vec<Sum>,
    /// Each with its slot, which is being fetched.
    waiting: Vec<(usize, Sum)>,
    speller: Speller<'a>,
    words: Vec<FrameId>,
}

impl<'a> ShortSums<'a> {
    pub const UNUSED: u32 = u32::MAX >> 1;
    const EMPTY: Sum = Sum { tokens: [Self::UNUSED; _], weight: Weight { samples: 0, period: 0 } };

    pub fn new(forecast: &'a Forecast) -> Self {
        Self { slots: Vec::new(), waiting: Vec::new(), speller: Speller::new(forecast), words: Vec::new() }
    }

    /// Adds a stack, at the next [`Self::add_waiting`].
    #[inline(always)]
    pub fn push(&mut self, tokens: Tokens, weight: Weight) {
        let at = home_of(tokens);
        prefetch_index(&self.slots, at);
        self.waiting.push((at, Sum { tokens, weight }));
    }

    #[inline(always)]
    pub fn add_waiting(&mut self, sums: &mut LocalSums<'_>) {
        while let Some((at, new)) = self.waiting.pop() {
            match self.slots.get_mut(at) {
                Some(sum) if sum.tokens == new.tokens => sum.weight += new.weight,
                _ => self.replace(at, new, sums),
            }
        }
    }

    /// Adds a stack straight to `sums`. `callers` are outermost first.
    #[inline(always)]
    pub fn spell(&mut self, callers: impl Iterator<Item = u32>, leaf: u32, weight: Weight, sums: &mut LocalSums<'_>) {
        let Self { speller, words, .. } = self;
        words.clear();
        callers.for_each(|token| speller.push(token, words));
        speller.push(leaf, words);
        speller.count(words, speller.slot_of(leaf), weight, sums);
    }

    pub fn finish(&mut self, sums: &mut LocalSums<'_>) {
        std::mem::take(&mut self.slots).into_iter().for_each(|sum| self.evict(sum, sums));
    }

    #[inline(never)]
    fn replace(&mut self, at: usize, new: Sum, sums: &mut LocalSums<'_>) {
        self.slots.resize(1 << SLOT_BITS, Self::EMPTY);
        let old = std::mem::replace(&mut self.slots[at], new);
        self.evict(old, sums);
    }

    #[inline(always)]
    fn evict(&mut self, Sum { tokens: [leaf, callers @ ..], weight }: Sum, sums: &mut LocalSums<'_>) {
        if leaf != Self::UNUSED {
            self.spell(callers.into_iter().rev().filter(|&token| token != Self::UNUSED), leaf, weight, sums);
        }
    }
}

#[inline(always)]
fn home_of(tokens: Tokens) -> usize {
    let mix = |hash: u64, pair: &[u32; 2]| {
        (hash.rotate_left(29) ^ (u64::from(pair[1]) << 32 | u64::from(pair[0]))).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    };
    (tokens.as_chunks().0.iter().fold(0, mix) >> (u64::BITS - SLOT_BITS)) as usize
}
