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

/// The stacks of all workers, as far as they run through the candidates of a [`Forecast`].
pub(crate) struct Recorded {
    slots: usize,
    trees: HashMap<RowKey, TreeId>,
    unnamed: Vec<(TreeId, SymbolKey)>,
    parts: Vec<Counted>,
}

impl Recorded {
    pub fn of(forecast: Forecast) -> Self {
        let slots = forecast.slots();
        let Forecast { trees, unnamed, stacks, .. } = forecast;
        Self { slots, trees, unnamed: unnamed.into_keys(), parts: stacks.into_parts() }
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
        let Self { slots, mut trees, unnamed, parts } = self;
        trees.retain(|key, _| large.contains(key));
        let tokens = Tokens::new(slots, &trees, unnamed, nodes, catalog);
        (trees, forest(pack(parts, Counted::size, LIGHT_JOB_ITEMS), &tokens, least))
    }
}

/// Each of the `groups` of stacks makes a trie.
fn forest(groups: Vec<Vec<Counted>>, tokens: &Tokens, least: u64) -> Forest {
    let parts = map_all(groups, |group| Part::of(&Counted::side_by_side(group), tokens));
    let own = OwnStacks { parts: &parts, tokens, least };
    let rows = parts.iter().map(|part| part.own.len()).sum::<usize>();
    let job_rows = rows.div_ceil(PARTS_PER_THREAD * rayon::current_num_threads()).max(LEAST_PART_ROWS);
    let jobs = pack(tokens.trees.iter().flatten().copied(), |&tree| own.size(tree), job_rows);
    let mut tries = map_all(jobs, |trees| own.trie(&trees));
    tries.extend(parts.into_iter().map(|part| part.trie));
    Forest(tries)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use fastreport_profile::{ContextId, FrameId, StackCounts, Weight};
    use proptest::prelude::*;

    use super::*;
    use crate::call_tree::ids::{NodeId, Token, Word};
    use crate::call_tree::level::Level;

    const SLOTS: u32 = 5;

    const TOKENS: u32 = SLOTS + 1;

    /// The first is rare. Two are of different trees but look the same, and the last is the first tree's second frame.
    fn tokens() -> Tokens {
        let trees = Vec::from_iter([None].into_iter().chain(TreeId::all().map(Some)).take(SLOTS as usize));
        let nodes = [NodeId::RARE, NodeId(1), NodeId(2), NodeId(3), NodeId(3), NodeId(4)];
        let all = Vec::from_iter(
            nodes.into_iter().zip(trees.iter().chain([&trees[1]])).map(|(node, &tree)| Token { node, tree }),
        );
        Tokens { shown: all[1..].iter().copied().collect(), all, trees }
    }

    /// All paths of a tree that have the `least` period.
    fn paths(forest: &Forest, tree: TreeId, least: u64) -> BTreeMap<Vec<NodeId>, Weight> {
        let mut paths = BTreeMap::new();
        let mut pending = vec![(Vec::new(), Level::top(&forest.0, tree))];
        while let Some((path, level)) = pending.pop() {
            for frontier in level.frontiers(|_, weight| weight.period >= least) {
                let path = [&path[..], &[frontier.frame]].concat();
                paths.insert(path.clone(), frontier.weight);
                pending.push((path, Level::below(&forest.0, &frontier)));
            }
        }
        paths
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn trees_have_the_same_paths_however_their_stacks_were_shared_out(
            steps in prop::collection::vec((0..12usize, prop::collection::vec(0..TOKENS, 1..5), 0..4usize, 1..9u64), 0..80),
            least in 0..30u64,
        ) {
            let tokens = tokens();
            let mut workers = vec![StackCounts::default(); 4];
            let mut expected = vec![BTreeMap::<Vec<NodeId>, Weight>::new(); SLOTS as usize];
            let mut depths = [0; SLOTS as usize];
            let mut stack = Vec::new();
            for (kept, new, worker, period) in steps {
                stack.truncate(kept);
                stack.extend(new);
                let slots = Vec::from_iter(stack.iter().map(|&token| TreeId::slot(tokens.all[token as usize].tree)));
                let own = slots[slots.len() - 1];
                let starts = |at: usize| slots[at] != 0 && slots[at] != own && !slots[..at].contains(&slots[at]);
                let word = |at: usize| FrameId::from(Word::of_token(stack[at]).starting_tree_if(starts(at)));
                let words = Vec::from_iter((0..stack.len()).map(word));
                let weight = Weight { samples: 1, period };
                workers[worker].add(ContextId::new(own as u32), &words, None, weight);

                let called = (0..stack.len()).filter(|&at| starts(at)).map(|at| (slots[at], at, 0));
                for (slot, from, root) in called.chain([(own, 0, 1)]) {
                    let shown = stack[from..].iter().take_while(|&&token| token != 0);
                    let path = Vec::from_iter(shown.map(|&token| tokens.all[token as usize].node));
                    for length in 1..=path.len() {
                        *expected[slot].entry(path[..length].to_vec()).or_default() += weight;
                    }
                    depths[slot] = depths[slot].max(root + path.len());
                }
            }
            let mut counted = Vec::from_iter(workers.into_iter().map(StackCounts::finish));
            let forest = forest(vec![counted.split_off(1), counted], &tokens, least);
            for (slot, tree) in (1..SLOTS as usize).zip(TreeId::all()) {
                expected[slot].retain(|_, weight| weight.period >= least);
                prop_assert_eq!(&paths(&forest, tree, least), &expected[slot]);
                prop_assert_eq!(forest.depth(tree), depths[slot]);
            }
        }
    }
}
