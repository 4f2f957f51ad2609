//! Sharing work among the threads of the rayon pool, with a bound on how much of it is in memory.
//!
//! A parallel iterator would not do: a thread that waits inside one item takes up another, without limit.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rayon::prelude::*;

use crate::Input;

/// An input of this size keeps every thread busy by itself.
const LARGE_BYTES: u64 = 16 << 20;
/// Half of what a process may usually have open.
const OPEN_FILES: usize = 512;
/// Its temporary copies, its report and the binary being looked at.
const FILES_BESIDE_AN_INPUT: usize = 4;

/// Calls `work` with each input until it fails: with small ones side by side, and with large ones alone.
pub fn for_each_input<E: Send>(inputs: &[&Input], work: impl Fn(&Input) -> Result<(), E> + Sync) -> Result<(), E> {
    let (small, large): (Vec<&Input>, Vec<&Input>) = inputs.iter().partition(|input| input.bytes < LARGE_BYTES);
    let files = small.iter().map(|input| input.files).max().unwrap_or(0) + FILES_BESIDE_AN_INPUT;
    fold_tree(&small, OPEN_FILES / files, |(), input| work(input), |(), ()| ())?;
    large.into_iter().try_for_each(work)
}

/// Adds each item to one of at most `lanes` sums, and joins those pairwise. Items meet sums in no particular order.
pub fn fold_tree<T: Sync, S: Default + Send, E: Send>(
    items: &[T],
    lanes: usize,
    add: impl Fn(&mut S, &T) -> Result<(), E> + Sync,
    join: impl Fn(&mut S, S) + Sync,
) -> Result<S, E> {
    let next = AtomicUsize::new(0);
    let lane = |_| {
        let mut sum = S::default();
        while let Some(item) = items.get(next.fetch_add(1, Relaxed)) {
            add(&mut sum, item).inspect_err(|_| next.store(items.len(), Relaxed))?;
        }
        Ok(sum)
    };
    let lanes = 0..lanes.clamp(1, rayon::current_num_threads());
    lanes.into_par_iter().with_max_len(1).map(lane).try_reduce(S::default, |mut sum, part| {
        join(&mut sum, part);
        Ok(sum)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_item_counts_once_and_no_more_are_open_than_there_are_lanes() {
        let items = Vec::from_iter(0..500);
        let open = AtomicUsize::new(0);
        let add = |sum: &mut Vec<u32>, &item: &u32| {
            assert!(open.fetch_add(1, Relaxed) < 3);
            (0..16).into_par_iter().for_each(|_| std::thread::yield_now());
            open.fetch_sub(1, Relaxed);
            sum.push(item);
            Ok::<_, ()>(())
        };
        let pool = rayon::ThreadPoolBuilder::new().num_threads(6).build().unwrap();
        let mut all = pool.install(|| fold_tree(&items[..50], 3, add, |sum, part| sum.extend(part))).unwrap();
        all.sort_unstable();
        assert_eq!(all, items[..50]);
        assert_eq!(fold_tree(&items, 3, |(), &item| if item == 7 { Err(item) } else { Ok(()) }, |(), ()| ()), Err(7));
    }
}
