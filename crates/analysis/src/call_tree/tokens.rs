//! What the words that [recorders](super::recorder) kept stand for, once it is known which candidates are large.

use fastreport_format::CpuMode;
use fastreport_passes::model::{Catalog, Interner};
use foldhash::{HashMap, HashSet};

use super::ids::{NodeId, Token, TreeId};
use crate::table::SymbolKey;
use crate::table::layout::RowKey;

const RARE: Token = Token { node: NodeId::RARE, tree: None };

pub(super) struct Tokens {
    /// By number.
    pub all: Vec<Token>,
    /// By slot.
    pub trees: Vec<Option<TreeId>>,
    /// The distinct ones that are not rare.
    pub shown: HashSet<Token>,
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
            Some((tree, object.named(CpuMode::Unknown, function, 0)))
        });
        let unnamed = unnamed.into_iter().map(|(tree, shown)| rows[TreeId::slot(Some(tree))].and(Some((tree, shown))));
        let token = |(tree, shown)| Token { node: NodeId(nodes.intern(&shown)), tree: Some(tree) };
        let all = Vec::from_iter(named.chain(unnamed).map(|shown| shown.map_or(RARE, token)));
        let shown = all.iter().copied().filter(|&token| token != RARE).collect();
        Self { all, trees: rows.into_iter().map(|row| Some(row?.1)).collect(), shown }
    }
}
