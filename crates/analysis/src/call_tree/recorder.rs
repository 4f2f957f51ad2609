//! Keeping the stacks of a table's own reading, as far as they run through the candidates of a [`Forecast`].

use fastreport_format::CpuMode;
use fastreport_passes::model::{FunctionId, Location};
use fastreport_passes::pass2::{InlinedStack, StackDelta};
use fastreport_passes::resolve::Locator;
use fastreport_profile::{self as profile, FrameId, Weight};

use super::forecast::Forecast;
use super::ids::{TreeId, Word};
use crate::levels::{LevelLists, Levels};
use crate::stack_sums::LocalSums;
use crate::table::SymbolKey;
use crate::table::count::StackReader;
use crate::table::layout::{ContextId, RowKey, SymbolKeyMaker};

/// The token of any number of levels in a row that are no candidates.
const GAP: u32 = 0;

struct Leaf {
    /// The tree of the sample's own row.
    tree: Option<TreeId>,
    /// The token of its first frame, if that was kept from the walker.
    token: Option<u32>,
    weight: Weight,
}

/// A place in the latest stack, and the word that stood there.
#[derive(Clone, Copy)]
struct Start {
    index: u32,
    word: FrameId,
}

/// Turns tokens into the words of a stack, marking where each tree starts.
struct Speller<'a> {
    forecast: &'a Forecast,
    lists: &'a LevelLists,
    /// By the slot of each tree, where it last started. It is on the stack if that word still stands there.
    starts: &'a mut [Start],
}

impl Speller<'_> {
    /// Where a tree starts among `words`.
    #[inline(always)]
    fn start_of(&self, slot: usize, words: &[FrameId]) -> Option<usize> {
        let Start { index, word } = self.starts[slot];
        (words.get(index as usize) == Some(&word)).then_some(index as usize)
    }

    #[inline(always)]
    fn push_frame(&mut self, tokens: Levels, words: &mut Vec<FrameId>) {
        if let Some(token) = tokens.only() {
            return self.push_token(token, words);
        }
        for &token in self.lists.get(tokens).iter().rev() {
            self.push_token(token, words);
        }
    }

    #[inline(always)]
    fn push_token(&mut self, token: u32, words: &mut Vec<FrameId>) {
        let word = Word::of_token(token);
        if token == GAP {
            if words.last() != Some(&word.into()) {
                words.push(word.into());
            }
            return;
        }
        let slot = match token.checked_sub(self.starts.len() as u32) {
            Some(number) => TreeId::slot(Some(self.forecast.unnamed.get(number).0)),
            None => token as usize,
        };
        let starts = self.start_of(slot, words).is_none();
        let word = word.starting_tree_if(starts).into();
        // Which it is cannot be predicted, so the unused slot takes the others.
        self.starts[if starts { slot } else { 0 }] = Start { index: words.len() as u32, word };
        words.push(word);
    }

    /// Adds a stack to `sums`. The tree of the sample's own row gets all of it, so that tree's start is not marked.
    #[inline(always)]
    fn count(&self, words: &mut [FrameId], &Leaf { tree, weight, .. }: &Leaf, sums: &mut LocalSums<'_>) {
        let own_start = tree.and_then(|_| self.start_of(TreeId::slot(tree), words));
        let ends_in_gap = words.last() == Some(&Word::of_token(GAP).into());
        let is_only_word_needed = tree.is_some() && words.len() == 1;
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
        sums.add(profile::ContextId::new(TreeId::slot(tree) as u32), &words[..length], None, weight);
        mark(words, true);
    }
}

pub(crate) struct Recorder<'a> {
    forecast: &'a Forecast,
    symbols: SymbolKeyMaker<'a>,
    /// Of tokens, innermost first.
    lists: LevelLists,
    /// One for each stack in the walker.
    leaves: Vec<Leaf>,
    stack: InlinedStack<FrameId>,
    starts: Vec<Start>,
    /// By the slot of each tree, its own samples that have no caller, and those that have no candidate among theirs.
    /// Code without frame pointers has little else.
    bare: Vec<[Weight; 2]>,
    /// `None` once the forecast is given up.
    sums: Option<LocalSums<'a>>,
}

impl<'a> Recorder<'a> {
    pub fn new(forecast: &'a Forecast, symbols: SymbolKeyMaker<'a>) -> Self {
        Self {
            forecast,
            symbols,
            lists: LevelLists::default(),
            leaves: Vec::new(),
            stack: InlinedStack::default(),
            starts: vec![Start { index: 0, word: FrameId::default() }; forecast.trees.len() + 1],
            bare: vec![Default::default(); forecast.trees.len() + 1],
            sums: Some(LocalSums::new(&forecast.stacks)),
        }
    }

    #[inline(always)]
    fn tree(&self, key: RowKey) -> Option<TreeId> {
        self.forecast.trees.get(&key).copied()
    }

    #[inline(always)]
    fn token(&self, tree: Option<TreeId>, location: &Location) -> u32 {
        match tree {
            Some(tree) if location.function.is_none() => self.unnamed_token(tree, location),
            _ => TreeId::slot(tree) as u32,
        }
    }

    #[inline(never)]
    fn unnamed_token(&self, tree: TreeId, location: &Location) -> u32 {
        let shown = SymbolKey::in_object(location.module_name).unnamed(CpuMode::Unknown, location.frame.address.0);
        self.starts.len() as u32 + self.forecast.unnamed.intern(&(tree, shown))
    }

    #[inline(always)]
    fn level(&self, context: ContextId, location: &Location, function: Option<FunctionId>) -> u32 {
        self.token(self.tree(RowKey { context, symbol: self.symbols.key(location, function, None) }), location)
    }

    #[inline(never)]
    fn listed_levels(&mut self, context: ContextId, location: &Location, locator: &Locator<'_>) -> Levels {
        let mut lists = std::mem::take(&mut self.lists);
        let symbols = self.symbols;
        let tokens = lists.add(|tokens| {
            symbols.levels(location, locator, false, |function, _| tokens.push(self.level(context, location, function)))
        });
        self.lists = lists;
        tokens
    }
}

impl StackReader for Recorder<'_> {
    type Frame = Levels;

    #[inline(always)]
    fn sample(&mut self, own: RowKey, location: &Location, is_left_out: bool, weight: Weight) {
        let tree = self.tree(own);
        let token = is_left_out.then(|| self.token(tree, location));
        self.leaves.push(Leaf { tree, token, weight });
    }

    #[inline(always)]
    fn frame(&mut self, context: ContextId, location: &Location, locator: &Locator<'_>, is_plain: bool) -> Levels {
        if is_plain {
            Levels::one(self.level(context, location, location.function))
        } else {
            self.listed_levels(context, location, locator)
        }
    }

    #[inline(never)]
    fn stacks<'d, T: Copy + 'd>(&mut self, deltas: impl Iterator<Item = StackDelta<'d, (T, Levels)>>) {
        if self.forecast.is_given_up() {
            self.sums = None;
        }
        if let Self { forecast, lists, leaves, stack, starts, bare, sums: Some(sums), .. } = self {
            let mut speller = Speller { forecast, lists, starts };
            let gap = Word::of_token(GAP).into();
            for (delta, leaf) in deltas.zip(&*leaves) {
                stack.apply(
                    delta,
                    #[inline(always)]
                    |(_, tokens), words| speller.push_frame(tokens, words),
                );
                if let Some(token) = leaf.token {
                    let callers = stack.levels();
                    let slot = TreeId::slot(leaf.tree);
                    if (token as usize == slot) & (callers.len() <= 1) && callers.iter().all(|&word| word == gap) {
                        bare[slot][callers.len()] += leaf.weight;
                        continue;
                    }
                    speller.push_token(token, stack.start_frame());
                }
                speller.count(stack.levels_mut(), leaf, sums);
            }
        }
        self.leaves.clear();
    }

    fn forget_frames(&mut self) {
        self.lists.clear();
    }

    fn finish(&mut self) {
        let Some(sums) = &mut self.sums else { return };
        for (slot, weights) in (0..).zip(std::mem::take(&mut self.bare)).skip(1) {
            let words = [GAP, slot].map(|token| Word::of_token(token).into());
            for (callers, weight) in weights.into_iter().enumerate().filter(|(_, weight)| *weight != Weight::default())
            {
                sums.add(profile::ContextId::new(slot), &words[1 - callers..], None, weight);
            }
        }
        sums.finish();
    }
}
