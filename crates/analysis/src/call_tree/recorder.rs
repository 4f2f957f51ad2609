//! Keeping the stacks of a table's own reading, as far as they run through the candidates of a [`Forecast`].

use std::hint::select_unpredictable;

use fastreport_format::CpuMode;
use fastreport_passes::model::{Location, TextId};
use fastreport_passes::pass2::InlinedStack;
use fastreport_passes::resolve::Locator;
use fastreport_profile::FrameId;
use fastreport_units::RuntimeAddr;

use super::forecast::Forecast;
use super::ids::TreeId;
use super::short_sums::ShortSums;
use super::speller::Speller;
use crate::levels::{LevelLists, Levels};
use crate::stack_sums::LocalSums;
use crate::table::layout::{ContextId, RowKey, SymbolKeyMaker};
use crate::table::stack_reader::{StackReader, Stacks};
use crate::table::{Row, SymbolKey};

pub(crate) struct Recorder<'a> {
    forecast: &'a Forecast,
    symbols: SymbolKeyMaker<'a>,
    /// By the number of each of the worker's rows.
    trees: Vec<Option<TreeId>>,
    tokenizer: Tokenizer<'a>,
    /// Of tokens, innermost first.
    lists: LevelLists,
    /// The latest long stack.
    stack: InlinedStack<FrameId>,
    speller: Speller<'a>,
    short: ShortSums<'a>,
    /// `None` once the forecast is given up.
    sums: Option<LocalSums<'a>>,
}

impl<'a> Recorder<'a> {
    pub fn new(forecast: &'a Forecast, symbols: SymbolKeyMaker<'a>) -> Self {
        Self {
            forecast,
            symbols,
            trees: Vec::new(),
            tokenizer: Tokenizer { forecast, unnamed: vec![Shown::default(); forecast.slots()].into() },
            lists: LevelLists::default(),
            stack: InlinedStack::default(),
            speller: Speller::new(forecast),
            short: ShortSums::new(forecast),
            sums: Some(LocalSums::new(&forecast.stacks)),
        }
    }

    #[inline(never)]
    fn add_long(&mut self, stacks: &Stacks<'_, '_, Levels>) {
        let Self { tokenizer, trees, lists, stack, speller, sums: Some(sums), .. } = self else { return };
        for (delta, long) in stacks.walker.deltas().zip(stacks.long) {
            stack.apply(
                delta,
                #[inline(always)]
                |(_, tokens), words| match tokens.only() {
                    Some(token) => speller.push(token, words),
                    None => lists.get(tokens).iter().rev().for_each(|&token| speller.push(token, words)),
                },
            );
            let (row, weight) = stacks.rows[long.sample];
            let tree = trees[row as usize];
            if long.is_left_out {
                speller.push(tokenizer.token(tree, &stacks.locations[long.sample]), stack.start_frame());
            }
            speller.count(stack.levels_mut(), TreeId::slot(tree), weight, sums);
        }
    }

    #[inline(never)]
    fn add_short(&mut self, stacks: &Stacks<'_, '_, Levels>) {
        let Self { tokenizer, trees, lists, short, sums: Some(sums), .. } = self else { return };
        for stack in stacks.walker.short_stacks() {
            let (row, weight) = stacks.rows[stack.sample];
            let leaf = tokenizer.token(trees[row as usize], &stacks.locations[stack.sample]);
            match stack.padded(|(_, tokens)| tokens, Levels::one(ShortSums::UNUSED)).map(Levels::only) {
                [Some(first), Some(second), Some(third)] => short.push([leaf, first, second, third], weight),
                _ => {
                    let callers = stack.callers().iter().flat_map(|(_, tokens)| lists.all(tokens));
                    short.spell(callers.rev().copied(), leaf, weight, sums);
                }
            }
        }
    }
}

/// Gives the token of a level.
struct Tokenizer<'a> {
    forecast: &'a Forecast,
    /// By the slot of each tree that has no name, how it last showed.
    unnamed: Box<[Shown]>,
}

#[derive(Clone, Copy, Default)]
struct Shown {
    address: RuntimeAddr,
    object: TextId,
    /// Zero until it has shown.
    token: u32,
}

impl Tokenizer<'_> {
    /// Which levels have names and trees cannot be predicted, so this branches only for an address that is new.
    #[inline(always)]
    fn token(&mut self, tree: Option<TreeId>, location: &Location) -> u32 {
        let slot = TreeId::slot(tree);
        let Shown { address, object, token } = self.unnamed[slot];
        let is_known = (address == location.frame.address) & (object == location.module_name) & (token != 0);
        let unnamed = select_unpredictable(location.function.is_none(), tree, None);
        match select_unpredictable(is_known, None, unnamed) {
            Some(tree) => self.add_unnamed(tree, location),
            None => select_unpredictable(unnamed.is_some(), token, slot as u32),
        }
    }

    #[inline(never)]
    fn add_unnamed(&mut self, tree: TreeId, &Location { frame, module_name: object, .. }: &Location) -> u32 {
        let shown = SymbolKey::in_object(object).unnamed(CpuMode::Unknown, frame.address.0);
        let token = self.forecast.slots() as u32 + self.forecast.unnamed.intern(&(tree, shown));
        self.unnamed[TreeId::slot(Some(tree))] = Shown { address: frame.address, object, token };
        token
    }
}

impl StackReader for Recorder<'_> {
    type Frame = Levels;

    #[inline(always)]
    fn learn_rows(&mut self, rows: &[Row]) {
        self.trees.extend(rows[self.trees.len()..].iter().map(|row| self.forecast.tree_of(row)));
    }

    #[inline(always)]
    fn plain_frame(&mut self, row: u32, location: &Location) -> Levels {
        Levels::one(self.tokenizer.token(self.trees[row as usize], location))
    }

    #[inline(never)]
    fn frame(&mut self, context: ContextId, location: &Location, locator: &Locator<'_>) -> Levels {
        let Self { forecast, symbols, tokenizer, lists, .. } = self;
        lists.add(|tokens| {
            symbols.levels(location, locator, false, |function, _| {
                let tree = forecast.trees.get(&RowKey { context, symbol: symbols.key(location, function, None) });
                tokens.push(tokenizer.token(tree.copied(), location));
            })
        })
    }

    #[inline(always)]
    fn stacks(&mut self, stacks: Stacks<'_, '_, Levels>) {
        if self.forecast.is_given_up() {
            self.sums = None;
        }
        self.add_short(&stacks);
        self.add_long(&stacks);
        self.sums.iter_mut().for_each(|sums| self.short.add_waiting(sums));
    }

    fn forget_rows(&mut self) {
        self.trees.clear();
        self.lists.clear();
    }

    fn finish(&mut self) {
        let Some(sums) = &mut self.sums else { return };
        self.short.finish(sums);
        sums.finish();
    }
}
