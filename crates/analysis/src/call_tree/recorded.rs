//! From the stacks that [recorders](super::recorder) kept to the trie that trees are read from.

use fastreport_format::CpuMode;
use fastreport_passes::model::{Catalog, Interner};
use fastreport_profile::{Counted, Row};
use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use super::forecast::Forecast;
use super::ids::{NodeId, Token, TreeId, Word};
use super::trie::{Filler, Forest, Trie};
use crate::table::SymbolKey;
use crate::table::layout::RowKey;

/// So many rows are worth a trie of their own.
const LEAST_PART_ROWS: usize = 1 << 13;
const PARTS_PER_THREAD: usize = 4;
const ROWS_AHEAD: usize = 4;
const RARE: Token = Token { node: NodeId::RARE, tree: None };

/// What the recorded words stand for, now that it is known which candidates are large.
struct Tokens {
    /// Those of the recorder, and then the root of each slot.
    all: Vec<Token>,
    first_root: usize,
}

impl Forecast {
    /// Whether it has the stacks of all the `large` rows.
    pub(super) fn holds(&self, large: &HashSet<RowKey>) -> bool {
        !self.is_given_up() && large.iter().all(|key| self.trees.contains_key(key))
    }

    /// The trees of the `large` rows, which it must [hold](Self::holds). Their frames are entered in `nodes`.
    pub(super) fn into_trees(
        self,
        large: &HashSet<RowKey>,
        nodes: &Interner<SymbolKey>,
        catalog: &Catalog,
    ) -> (HashMap<RowKey, TreeId>, Forest) {
        let Self { mut trees, unnamed, stacks, .. } = self;
        let slots = trees.len() + 1;
        trees.retain(|key, _| large.contains(key));
        let tokens = Tokens::new(slots, &trees, unnamed.into_values(), nodes, catalog);
        let counted = Counted::sum(stacks.into_parts());

        let part_rows =
            counted.rows().len().div_ceil(PARTS_PER_THREAD * rayon::current_num_threads()).max(LEAST_PART_ROWS);
        let trie = |add: &dyn Fn(&mut Filler<'_, &[Token]>)| {
            let mut trie = Trie::with_room(slots, 0);
            let mut filler = trie.filler(&tokens.all[..]);
            add(&mut filler);
            filler.finish();
            trie
        };
        let called = || {
            let mut all = counted.rows().to_vec();
            all.par_sort_unstable_by_key(|row| row.stack);
            let parts = all.par_chunks(part_rows).with_max_len(1);
            Vec::from_par_iter(parts.map(|rows| trie(&|filler| add_stacks(filler, &counted, rows))))
        };
        let own = || {
            let parts = counted.rows().par_chunks(part_rows).with_max_len(1);
            Vec::from_par_iter(parts.map(|rows| trie(&|filler| add_own_stacks(filler, &counted, rows, &tokens))))
        };
        let (mut tries, own) = rayon::join(called, own);
        tries.extend(own);
        (trees, Forest(tries))
    }
}

impl Tokens {
    fn new(
        slots: usize,
        trees: &HashMap<RowKey, TreeId>,
        unnamed: Vec<(TreeId, SymbolKey)>,
        nodes: &Interner<SymbolKey>,
        catalog: &Catalog,
    ) -> Self {
        let token = |tree, shown| Token { node: NodeId(nodes.intern(&shown)), tree: Some(tree) };
        let mut all = vec![RARE; slots];
        let mut roots = vec![RARE; slots];
        for (key, &tree) in trees {
            let slot = TreeId::slot(Some(tree));
            roots[slot] = Token { node: NodeId::ROOT, tree: Some(tree) };
            if let Some(function) = key.symbol.function() {
                let object = SymbolKey::in_object(catalog.function(function).module);
                all[slot] = token(tree, object.named(CpuMode::Unknown, function, 0));
            }
        }
        let is_large = |tree| roots[TreeId::slot(Some(tree))] != RARE;
        all.extend(unnamed.into_iter().map(|(tree, shown)| if is_large(tree) { token(tree, shown) } else { RARE }));
        let first_root = all.len();
        all.extend(roots);
        Self { all, first_root }
    }

    /// The word that starts the tree of a row's own function, if that has one.
    fn root(&self, row: &Row) -> Option<Word> {
        let number = self.first_root + row.context.index();
        (self.all[number] != RARE).then(|| Word::of_token(number as u32).starting_tree_if(true))
    }

    fn is_rare(&self, word: Word) -> bool {
        self.all[word.token() as usize] == RARE
    }
}

/// Adds stacks for the trees that start within them.
fn add_stacks(filler: &mut Filler<'_, &[Token]>, counted: &Counted, rows: &[Row]) {
    let mut cursor = counted.cursor();
    for row in rows {
        let (kept, new) = cursor.move_to(row.stack);
        filler.add(kept, new.iter().map(|&frame| Word::from(frame)), row.weight);
    }
}

/// Adds stacks to the trees of their own rows, each up to its first rare frame.
fn add_own_stacks(filler: &mut Filler<'_, &[Token]>, counted: &Counted, rows: &[Row], tokens: &Tokens) {
    for rows in rows.chunk_by(|a, b| a.context == b.context) {
        let Some(root) = tokens.root(&rows[0]) else { continue };
        filler.add(0, [root], Default::default());
        let mut cursor = counted.cursor();
        for (index, row) in rows.iter().enumerate() {
            if let Some(later) = rows.get(index + ROWS_AHEAD) {
                cursor.prefetch(later.stack);
            }
            let (kept, new) = cursor.move_to(row.stack);
            // A rare frame that ended the stack before may be among those kept.
            let shown = filler.depth() - 1;
            let new = if kept > shown { &[] } else { new };
            let new = new.iter().map(|&frame| Word::from(frame).plain()).take_while(|&word| !tokens.is_rare(word));
            filler.add(1 + kept.min(shown), new, row.weight);
        }
    }
}
