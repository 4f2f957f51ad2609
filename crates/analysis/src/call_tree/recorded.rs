//! From the stacks that [recorders](super::recorder) kept to the trie that trees are read from.

use fastreport_parallel::map_all;
use fastreport_passes::model::{Catalog, Interner};
use fastreport_profile::{Counted, Row};
use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use super::forecast::Forecast;
use super::ids::{TreeId, Word};
use super::own_stacks::OwnStacks;
use super::tokens::Tokens;
use super::trie::{Forest, Trie};
use crate::table::SymbolKey;
use crate::table::layout::RowKey;

/// So many rows are worth a trie of their own.
const LEAST_PART_ROWS: usize = 1 << 13;
const PARTS_PER_THREAD: usize = 4;

/// A [`Forecast`] with the stacks of all workers added up.
pub(crate) struct Recorded {
    trees: HashMap<RowKey, TreeId>,
    unnamed: Vec<(TreeId, SymbolKey)>,
    counted: Counted,
}

impl Recorded {
    /// Unless the forecast was given up.
    pub fn of(forecast: Forecast) -> Option<Self> {
        (!forecast.is_given_up()).then(|| Self {
            trees: forecast.trees,
            unnamed: forecast.unnamed.into_keys(),
            counted: Counted::sum(forecast.stacks.into_parts()),
        })
    }

    /// Whether it has the stacks of all the `large` rows.
    pub(super) fn holds(&self, large: &HashSet<RowKey>) -> bool {
        large.iter().all(|key| self.trees.contains_key(key))
    }

    /// The trees of the `large` rows, which it must [hold](Self::holds). Their frames are entered in `nodes`. Paths
    /// with a period under the `least` may be left out.
    pub(super) fn into_trees(
        self,
        large: &HashSet<RowKey>,
        least: u64,
        nodes: &Interner<SymbolKey>,
        catalog: &Catalog,
    ) -> (HashMap<RowKey, TreeId>, Forest) {
        let Self { mut trees, unnamed, counted } = self;
        let slots = trees.len() + 1;
        trees.retain(|key, _| large.contains(key));
        let tokens = Tokens::new(slots, &trees, unnamed, nodes, catalog);

        let part_rows =
            counted.rows().len().div_ceil(PARTS_PER_THREAD * rayon::current_num_threads()).max(LEAST_PART_ROWS);
        let called = || {
            let mut all = counted.rows().to_vec();
            all.par_sort_unstable_by_key(|row| row.stack);
            map_all(all.chunks(part_rows), |rows| trie_of_callees(&counted, &tokens, rows))
        };
        let own = || {
            let stacks = OwnStacks::new(&counted, &tokens, least);
            map_all(whole_contexts(counted.rows(), part_rows), |rows| stacks.trie(rows))
        };
        let (own, mut tries) = rayon::join(own, called);
        tries.extend(own);
        (trees, Forest(tries))
    }
}

/// Some stacks, for the trees that start within them.
fn trie_of_callees(counted: &Counted, tokens: &Tokens, rows: &[Row]) -> Trie {
    let mut trie = Trie::with_room(tokens.trees.len(), 0);
    let mut filler = trie.filler(&tokens.all[..]);
    let mut cursor = counted.cursor();
    for row in rows {
        let (kept, new) = cursor.move_to(row.stack);
        filler.add(kept, new.iter().map(|&frame| Word::from(frame)), row.weight);
    }
    filler.finish();
    trie
}

/// Cuts sorted rows between contexts, into parts of the `least` or more.
fn whole_contexts(mut rows: &[Row], least: usize) -> impl Iterator<Item = &[Row]> {
    std::iter::from_fn(move || {
        let last = rows.get(least).or(rows.last())?.context;
        rows.split_off(..rows.partition_point(|row| row.context <= last))
    })
}
