//! From the tokens of a stack's frames to its words, which mark where each tree starts.

use fastreport_profile::{self as profile, FrameId, Weight};

use super::forecast::Forecast;
use super::ids::{TreeId, Word};
use crate::stack_sums::LocalSums;

/// The token of any number of levels in a row that are no candidates.
const GAP: u32 = 0;

/// A place in the latest stack, and the word that stood there.
#[derive(Clone, Copy)]
struct Start {
    index: u32,
    word: FrameId,
}

/// It serves one list of words, which may be cut short between calls.
pub(super) struct Speller<'a> {
    forecast: &'a Forecast,
    /// By the slot of each tree, where it last started. It is on the stack if that word still stands there.
    starts: Box<[Start]>,
}

impl<'a> Speller<'a> {
    pub fn new(forecast: &'a Forecast) -> Self {
        Self { forecast, starts: vec![Start { index: 0, word: FrameId::default() }; forecast.slots()].into() }
    }

    /// The slot of the tree that a token counts for.
    #[inline(always)]
    pub fn slot_of(&self, token: u32) -> usize {
        match token.checked_sub(self.starts.len() as u32) {
            Some(number) => TreeId::slot(Some(self.forecast.unnamed.get(number).0)),
            None => token as usize,
        }
    }

    #[inline(always)]
    pub fn push(&mut self, token: u32, words: &mut Vec<FrameId>) {
        let word = Word::of_token(token);
        if token == GAP {
            if words.last() != Some(&word.into()) {
                words.push(word.into());
            }
            return;
        }
        let slot = self.slot_of(token);
        let starts = self.start_of(slot, words).is_none();
        let word = word.starting_tree_if(starts).into();
        // Which it is cannot be predicted, so the unused slot takes the others.
        self.starts[if starts { slot } else { 0 }] = Start { index: words.len() as u32, word };
        words.push(word);
    }

    /// Adds a stack to `sums`. The tree of the sample's `own` row gets all of it, so that tree's start is not marked.
    #[inline(always)]
    pub fn count(&self, words: &mut [FrameId], own: usize, weight: Weight, sums: &mut LocalSums<'_>) {
        let has_tree = own != TreeId::slot(None);
        let own_start = if has_tree { self.start_of(own, words) } else { None };
        let ends_in_gap = words.last() == Some(&Word::of_token(GAP).into());
        let is_only_word_needed = has_tree && words.len() == 1;
        let length = words.len() - usize::from(ends_in_gap && !is_only_word_needed);
        if length == 0 {
            return;
        }
        let mark = |words: &mut [FrameId], starts| {
            if let Some(at) = own_start {
                words[at] = Word::from(words[at]).plain().starting_tree_if(starts).into();
            }
        };
        mark(words, false);
        sums.add(profile::ContextId::new(own as u32), &words[..length], None, weight);
        mark(words, true);
    }

    /// Where a tree starts among `words`.
    #[inline(always)]
    fn start_of(&self, slot: usize, words: &[FrameId]) -> Option<usize> {
        let Start { index, word } = self.starts[slot];
        (words.get(index as usize) == Some(&word)).then_some(index as usize)
    }
}
