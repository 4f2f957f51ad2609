//! From the stacks that [recorders](super::recorder) kept to the tries that trees are read from.

use fastreport_parallel::{LIGHT_JOB_ITEMS, map_all, pack};
use fastreport_passes::model::{Catalog, Interner};
use fastreport_profile::Counted;
use foldhash::{HashMap, HashSet};

use super::depth_first::Part;
use super::forecast::Forecast;
use super::ids::TreeId;
use super::own_stacks::OwnStacks;
use super::tokens::Tokens;
use super::trie::Forest;
use crate::table::SymbolKey;
use crate::table::layout::RowKey;

/// So many rows are worth a trie of their own.
const LEAST_PART_ROWS: usize = 1 << 13;
const PARTS_PER_THREAD: usize = 4;

impl Forecast {
    /// Whether it has the stacks of all the `large` rows.
    pub(super) fn holds(&self, large: &HashSet<RowKey>) -> bool {
        !self.is_given_up() && large.iter().all(|key| self.trees.contains_key(key))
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
        let slots = self.slots();
        let Self { mut trees, unnamed, stacks, .. } = self;
        trees.retain(|key, _| large.contains(key));
        let tokens = Tokens::new(slots, &trees, unnamed.into_keys(), nodes, catalog);
        let counted = pack(stacks.into_parts(), Counted::size, LIGHT_JOB_ITEMS);
        let parts = map_all(counted, |counted| Part::of(&Counted::side_by_side(counted), &tokens));

        let own = OwnStacks { parts: &parts, tokens: &tokens, least };
        let rows = parts.iter().map(|part| part.own.len()).sum::<usize>();
        let job_rows = rows.div_ceil(PARTS_PER_THREAD * rayon::current_num_threads()).max(LEAST_PART_ROWS);
        let jobs = pack(tokens.trees.iter().flatten().copied(), |&tree| own.size(tree), job_rows);
        let mut tries = map_all(jobs, |trees| own.trie(&trees));
        tries.extend(parts.into_iter().map(|part| part.trie));
        (trees, Forest(tries))
    }
}
