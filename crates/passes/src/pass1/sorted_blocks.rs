//! A stable sort of a long list, whose result comes a block at a time. The list gives its memory back as the blocks are
//! taken, so only a block is held twice.

use fastreport_image::parallel::append_all;
use rayon::prelude::*;

/// The list is cut into runs of this length, which are sorted apart.
const RUN_ITEMS: usize = 1 << 15;
const RUNS_PER_BLOCK: usize = 16;
/// So many keys of each run help to choose where blocks end.
const PICKS_PER_RUN: usize = 8;

/// Calls `take` with all the `items` in the order of their keys. Those that tie stay in order, and in one block.
pub(super) fn in_sorted_blocks<T: Copy + Send + Sync, K: Ord + Copy>(
    items: Vec<T>,
    key: impl Fn(&T) -> K + Sync,
    take: impl FnMut(&[T]),
) {
    with_runs_of(RUN_ITEMS, items, key, take);
}

fn with_runs_of<T: Copy + Send + Sync, K: Ord + Copy>(
    length: usize,
    mut items: Vec<T>,
    key: impl Fn(&T) -> K + Sync,
    mut take: impl FnMut(&[T]),
) {
    let sorted = |run: &[T]| {
        let mut run = run.to_vec();
        run.sort_by_key(&key);
        run
    };
    let mut runs = Vec::new();
    while !items.is_empty() {
        let start = items.len().saturating_sub(length * RUNS_PER_BLOCK);
        runs.par_extend(items[start..].par_rchunks(length).map(sorted));
        items.truncate(start);
        items.shrink_to_fit();
    }
    // In the order of the list, each with how many of its items have been taken.
    let mut runs = Vec::from_iter(runs.into_iter().rev().map(|run| (run, 0)));

    let picks = runs.iter().flat_map(|(run, _)| run.iter().step_by(length / PICKS_PER_RUN));
    let mut picks = Vec::from_iter(picks.map(&key));
    picks.sort_unstable();
    let ends = picks.into_iter().step_by(PICKS_PER_RUN * RUNS_PER_BLOCK).skip(1);
    let mut block = Vec::new();
    for end in ends.map(Some).chain([None]) {
        let parts = runs.iter_mut().map(|(run, taken)| {
            let count = run.partition_point(|item| end.is_none_or(|end| key(item) < end));
            &run[std::mem::replace(taken, count)..count]
        });
        block.clear();
        append_all(&mut block, &Vec::from_iter(parts));
        runs.retain(|(run, taken)| *taken < run.len());
        block.par_sort_by_key(&key);
        take(&block);
    }
}

#[test]
fn the_blocks_are_those_of_a_stable_sort() {
    for keys in [1, 7, 100_000] {
        let items = Vec::from_iter((0..3000u32).map(|index| (index.wrapping_mul(2_654_435_761) % keys, index)));
        let mut expected = items.clone();
        expected.sort_by_key(|item| item.0);
        let mut blocks = Vec::new();
        with_runs_of(16, items, |item| item.0, |block| blocks.push(block.to_vec()));
        assert_eq!(blocks.concat(), expected);
        assert!(keys < 1000 || blocks.iter().all(|block| block.len() < 600));
    }
}
