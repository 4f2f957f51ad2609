//! What the words that [recorders](super::recorder) kept stand for, once it is known which candidates are large.

use fastreport_format::CpuMode;
use fastreport_passes::model::{Catalog, Interner};
use fastreport_profile::FrameId;
use foldhash::{HashMap, HashSet};

use super::ids::{NodeId, Token, TreeId, Word};
use crate::table::SymbolKey;
use crate::table::layout::RowKey;

const RARE: Token = Token { node: NodeId::RARE, tree: None };

pub(super) struct Tokens {
    /// By number.
    pub all: Vec<Token>,
    /// By slot.
    pub trees: Vec<Option<LargeTree>>,
}

#[derive(Clone, Copy)]
pub(super) struct LargeTree {
    pub id: TreeId,
    /// Whether two rows of its context show as the same frame, as do those of one address in different mappings.
    pub has_twins: bool,
}

impl Tokens {
    /// The frames of the `large` rows are entered in `nodes`.
    pub fn new(
        slots: usize,
        large: &HashMap<RowKey, TreeId>,
        unnamed: Vec<(TreeId, SymbolKey)>,
        nodes: &Interner<SymbolKey>,
        catalog: &Catalog,
    ) -> Self {
        let mut rows = vec![None; slots];
        large.iter().for_each(|(key, &tree)| rows[TreeId::slot(Some(tree))] = Some((key, tree)));
        let named = rows.iter().map(|&row| {
            let (key, tree) = row?;
            let function = key.symbol.function()?;
            let object = SymbolKey::in_object(catalog.function(function).module);
            Some((key.context, tree, object.named(CpuMode::Unknown, function, 0)))
        });
        let unnamed =
            unnamed.into_iter().map(|(tree, shown)| Some((rows[TreeId::slot(Some(tree))]?.0.context, tree, shown)));
        let mut frames = HashSet::default();
        let mut with_twins = HashSet::default();
        let all = Vec::from_iter(named.chain(unnamed).map(|shown| {
            let Some((context, tree, shown)) = shown else { return RARE };
            with_twins.extend((!frames.insert((context, shown))).then_some(context));
            Token { node: NodeId(nodes.intern(&shown)), tree: Some(tree) }
        }));
        let tree = |(key, id): (&RowKey, _)| LargeTree { id, has_twins: with_twins.contains(&key.context) };
        Self { all, trees: rows.into_iter().map(|row| row.map(tree)).collect() }
    }

    #[inline]
    pub fn of(&self, word: FrameId) -> Token {
        self.all[Word::from(word).token() as usize]
    }
}
