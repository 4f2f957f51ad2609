//! The sink that cuts stacks into the pieces that can show in a tree, and counts the distinct ones.

use fastreport_format::{Branch, CpuMode};
use fastreport_parallel::worker_share;
use fastreport_passes::model::{FunctionId, InlineFrame, Interner, Location, Sample};
use fastreport_passes::pass2::{InlinedStack, SampleBatch, Sink, StackWalker};
use fastreport_passes::recording::Recording;
use fastreport_passes::resolve::Locator;
use fastreport_profile::Weight;
use foldhash::{HashMap, HashSet};

use super::ids::{NodeId, Token, TreeId, Word};
use super::pieces::{PieceSet, Pieces};
use crate::labels::source_line;
use crate::selection::FilterResult;
use crate::table::keyer::Keyer;
use crate::table::layout::{ContextId, FrameKeys, Layout, RowKey, SymbolKeyMaker};
use crate::table::{GraphKey, GraphKind, GraphOptions, Order, SymbolKey, TableSpec};

/// The words that all workers together keep to themselves, and the least and the most for each.
const ALL_LOCAL_WORDS: usize = 1 << 20;
const LOCAL_WORDS: std::ops::RangeInclusive<usize> = 1 << 14..=1 << 16;

/// The functions that appear often enough to be shown.
pub(super) enum Frequent {
    Any,
    /// The table has Children and a row for each function, so they are the rows that have trees.
    WithTrees,
    Listed(HashSet<RowKey>),
}

/// Which part of a stack belongs to a row's tree.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
    /// The whole stack of each sample that was taken in the row.
    OwnSamples,
    /// That, and every other stack from the row's first appearance on.
    OwnSamplesAndChildren,
    /// Every stack from the row's first appearance on.
    FromTheRow,
}

/// What all workers share.
pub(super) struct Plan<'a> {
    pub spec: &'a TableSpec,
    pub layout: &'a Layout,
    pub options: GraphOptions,
    pub order: Order,
    pub reach: Reach,
    pub trees: &'a HashMap<RowKey, TreeId>,
    pub frequent: Frequent,
    /// The contexts that have any tree.
    pub contexts: HashSet<ContextId>,
    pub nodes: Interner<SymbolKey>,
    pub tokens: Interner<Token>,
}

impl Plan<'_> {
    fn word(&self, node: NodeId, tree: Option<TreeId>) -> Word {
        Word::of_token(self.tokens.intern(&Token { node, tree }))
    }

    #[inline]
    fn is_rare(&self, function: RowKey) -> bool {
        match &self.frequent {
            Frequent::Any => false,
            Frequent::WithTrees => !self.trees.contains_key(&function),
            Frequent::Listed(frequent) => !frequent.contains(&function),
        }
    }
}

/// A function in a stack, which may be an inlined one.
#[derive(Clone, Copy, Default)]
struct Level {
    /// `None` if it is too rare to be shown.
    word: Option<Word>,
    tree: Option<TreeId>,
}

/// The levels of one frame.
#[derive(Clone, Copy)]
enum FrameLevels {
    One(Level),
    /// A range of `Collector::listed`, innermost first.
    Listed {
        start: u32,
        end: u32,
    },
}

const _: () = assert!(size_of::<Level>() == 8 && size_of::<FrameLevels>() == 12);

impl Default for FrameLevels {
    fn default() -> Self {
        Self::One(Level::default())
    }
}

/// What is known of a sample before its stack has been looked up.
#[derive(Clone, Copy)]
struct Leaf {
    /// The tree of its own row.
    tree: Option<TreeId>,
    /// Whether its first frame was kept from the walker, as too rare to be shown.
    is_skipped: bool,
    weight: Weight,
}

pub(super) struct Collector<'a> {
    plan: &'a Plan<'a>,
    keyer: Keyer<'a>,
    walker: StackWalker<'a, FrameLevels>,
    /// One for each stack in the walker.
    leaves: Vec<Leaf>,
    stack: InlinedStack<Level>,
    listed: Vec<Level>,
    cutter: Cutter<'a>,
}

impl<'a> Collector<'a> {
    pub fn new(plan: &'a Plan<'a>, pieces: &'a Pieces, recording: &'a Recording) -> Self {
        Self {
            plan,
            keyer: Keyer::new(plan.spec, plan.layout, recording),
            walker: StackWalker::new(&recording.machine),
            leaves: Vec::new(),
            stack: InlinedStack::default(),
            listed: Vec::new(),
            cutter: Cutter::new(plan, pieces),
        }
    }

    /// Adds samples that are all shown, in one context. `weigh` gives the weight of each.
    #[inline(always)]
    fn add(
        &mut self,
        batch: &mut SampleBatch<'_>,
        locator: &mut Locator<'_>,
        weigh: impl Fn(&SampleBatch<'_>, usize) -> Weight,
    ) {
        let plan = self.plan;
        let symbols = self.keyer.symbols;
        let split = self.keyer.split(batch.first, locator);
        let context = self.keyer.context(batch.first, locator, split, &Branch::default());
        if !plan.contexts.contains(&context) {
            return;
        }
        if self.listed.len() > self.cutter.most_words {
            self.listed.clear();
            self.walker.clear();
        }
        self.walker.begin(context.0);
        self.leaves.clear();
        for (index, location) in batch.locations.iter().enumerate() {
            let tree = plan.trees.get(&RowKey { context, symbol: symbols.own(location, locator) }).copied();
            if tree.is_none() && plan.reach == Reach::OwnSamples {
                continue;
            }
            // Most leaves are too rare to show, and that can be told without the cache.
            let by_function = SymbolKeyMaker { keys: FrameKeys::BY_FUNCTION, ..symbols };
            let is_rare = match plan.frequent {
                Frequent::WithTrees => tree.is_none(),
                _ => plan.is_rare(RowKey { context, symbol: by_function.key(location, location.function, None) }),
            };
            let is_skipped = self.walker.add(batch, index, is_rare && symbols.has_one_level(location, locator));
            self.leaves.push(Leaf { tree, is_skipped, weight: weigh(batch, index) });
        }
        self.collect(locator, context);
    }

    /// Cuts the stacks in the walker into pieces.
    #[inline(never)]
    fn collect(&mut self, locator: &mut Locator<'_>, context: ContextId) {
        let Self { plan, keyer, walker, leaves, stack, listed, cutter } = self;
        walker.resolve(locator, |locations, locator, levels| {
            levels.extend(
                locations.iter().map(|location| levels_of(plan, keyer.symbols, listed, locator, location, context)),
            );
        });
        for (delta, leaf) in walker.deltas().zip(&*leaves) {
            stack.apply(delta, |frame, levels| match frame {
                FrameLevels::One(level) => levels.push(level),
                FrameLevels::Listed { start, end } => levels.extend(listed[start as usize..end as usize].iter().rev()),
            });
            if leaf.is_skipped {
                stack.start_frame().push(Level { word: None, tree: leaf.tree });
            }
            match plan.order {
                Order::CallersFirst => cutter.cut(stack.levels().iter().copied(), leaf),
                Order::CalleesFirst => cutter.cut(stack.levels().iter().copied().rev(), leaf),
            }
        }
    }
}

#[inline(never)]
fn levels_of(
    plan: &Plan<'_>,
    symbols: SymbolKeyMaker<'_>,
    listed: &mut Vec<Level>,
    locator: &Locator<'_>,
    location: &Location,
    context: ContextId,
) -> FrameLevels {
    let start = listed.len();
    let by_function = SymbolKeyMaker { keys: FrameKeys::BY_FUNCTION, ..symbols };
    let lines = plan.options.key != GraphKey::Function || symbols.keys.need_lines();
    symbols.levels(location, locator, lines, |function, frame| {
        let row = || RowKey { context, symbol: symbols.key(location, function, frame) };
        let tree = if plan.reach == Reach::OwnSamples { None } else { plan.trees.get(&row()).copied() };
        let is_rare = plan.is_rare(RowKey { context, symbol: by_function.key(location, function, None) });
        let node = || NodeId(plan.nodes.intern(&shown_as(plan, symbols, location, function, frame)));
        listed.push(Level { word: (!is_rare).then(|| plan.word(node(), tree)), tree });
    });
    if let [only] = listed[start..] {
        listed.truncate(start);
        return FrameLevels::One(only);
    }
    FrameLevels::Listed { start: start as u32, end: listed.len() as u32 }
}

/// What a level shows in a tree.
fn shown_as(
    plan: &Plan<'_>,
    symbols: SymbolKeyMaker<'_>,
    location: &Location,
    function: Option<FunctionId>,
    frame: Option<&InlineFrame>,
) -> SymbolKey {
    let object = SymbolKey::in_object(location.module_name);
    let Some(function) = function else { return object.unnamed(CpuMode::Unknown, location.frame.address.0) };
    let by_address = plan.options.key == GraphKey::Address;
    let mut shown = object.named(CpuMode::Unknown, function, if by_address { location.symbol_offset } else { 0 });
    if plan.options.key != GraphKey::Function {
        let mut text = Vec::new();
        match frame.filter(|frame| frame.line > 0) {
            Some(_) => source_line(&mut text, symbols.catalog, location, frame, plan.spec.asked.full_source_path),
            None if by_address => text.extend(format!("+{}", location.symbol_offset).bytes()),
            None => text.extend(b"??:0"),
        }
        shown.source = symbols.catalog.add_text(&text);
    }
    shown
}

/// Cuts stacks into pieces, and counts those.
struct Cutter<'a> {
    plan: &'a Plan<'a>,
    pieces: &'a Pieces,
    /// By the slot of each tree, the word that stands before a whole stack of its row's, once one has been met.
    roots: Vec<Option<Word>>,
    /// Set if the trees are to know where stacks end.
    end: Option<Word>,
    /// By the slot of each tree, the last sample that has started it.
    stamps: Vec<u64>,
    stamp: u64,
    piece: Vec<Word>,
    local: PieceSet,
    most_words: usize,
}

impl<'a> Cutter<'a> {
    fn new(plan: &'a Plan<'a>, pieces: &'a Pieces) -> Self {
        let slots = plan.trees.len() + 1;
        let end =
            matches!(plan.options.kind, GraphKind::Flat | GraphKind::Folded).then(|| plan.word(NodeId::END, None));
        Self {
            plan,
            pieces,
            roots: vec![None; slots],
            end,
            stamps: vec![0; slots],
            stamp: 0,
            piece: Vec::new(),
            local: PieceSet::default(),
            most_words: worker_share(ALL_LOCAL_WORDS, LOCAL_WORDS),
        }
    }

    /// `stack` is in the order that the trees have.
    #[inline(always)]
    fn cut(&mut self, stack: impl ExactSizeIterator<Item = Level> + Clone, &Leaf { tree, weight, .. }: &Leaf) {
        self.stamp += 1;
        // The slot of levels without a tree counts as started.
        self.stamps[TreeId::slot(None)] = self.stamp;
        if tree.is_some() && stack.len() > 0 && self.plan.reach != Reach::FromTheRow {
            let slot = TreeId::slot(tree);
            self.stamps[slot] = self.stamp;
            let root = self.roots[slot].get_or_insert_with(|| self.plan.word(NodeId::ROOT, tree));
            self.piece.push(root.starting_tree_if(true));
            self.piece.extend(stack.clone().map_while(|level| level.word));
            self.end_piece(self.piece.len() > stack.len(), weight);
        }
        if self.plan.reach != Reach::OwnSamples {
            for level in stack {
                let starts = std::mem::replace(&mut self.stamps[TreeId::slot(level.tree)], self.stamp) != self.stamp;
                match level.word {
                    None => self.end_piece(false, weight),
                    Some(word) if starts || !self.piece.is_empty() => self.piece.push(word.starting_tree_if(starts)),
                    Some(_) => {}
                }
            }
            self.end_piece(true, weight);
        }
    }

    #[inline(always)]
    fn end_piece(&mut self, at_end_of_stack: bool, weight: Weight) {
        if !self.piece.is_empty() {
            self.add_piece(at_end_of_stack, weight);
        }
    }

    #[inline(never)]
    fn add_piece(&mut self, at_end_of_stack: bool, weight: Weight) {
        if at_end_of_stack && let Some(end) = self.end {
            self.piece.push(end);
        }
        self.local.add(self.pieces.hash(&self.piece), &self.piece, weight);
        self.piece.clear();
        if self.local.word_count() > self.most_words {
            self.pieces.absorb(&mut self.local, false, &self.plan.tokens);
        }
    }
}

impl Sink for Collector<'_> {
    #[inline(never)]
    fn sample(&mut self, sample: &Sample<'_>, locator: &mut Locator<'_>) {
        if self.keyer.filter.shows(sample, locator) {
            let weight = self.keyer.weight(sample);
            self.add(&mut SampleBatch::of(sample), locator, |_, _| weight);
        }
    }

    #[inline(never)]
    fn batch(&mut self, batch: &mut SampleBatch<'_>, locator: &mut Locator<'_>) {
        match self.keyer.judge_batch(batch) {
            Some(FilterResult::Shown) => self.add(batch, locator, |batch, index| batch.weight(index)),
            Some(_) => {}
            None => batch.each(|sample| self.sample(sample, locator)),
        }
    }

    fn finish(&mut self) {
        self.cutter.pieces.absorb(&mut self.cutter.local, true, &self.plan.tokens);
    }
}
