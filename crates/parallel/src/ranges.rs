//! Merging sorted lists without a serial step: each job takes one range of the order from all of them.

use crate::jobs::{job_items, map_all};

/// So many keys for each range help to choose where it ends.
const PICKS_PER_RANGE: usize = 8;

/// Successive ranges of keys, by their starts.
pub struct Ranges<K>(Vec<K>);

impl<K: Ord + Copy> Ranges<K> {
    /// Each holds about so many `items` of the `lists`, or more if their keys are equal.
    pub fn of<T>(lists: &[Vec<T>], items: usize, key: impl Fn(&T) -> K) -> Self {
        let mut picks = Vec::from_iter(lists.iter().flatten().step_by(items.div_ceil(PICKS_PER_RANGE)).map(key));
        picks.sort_unstable();
        let mut starts = Vec::from_iter(picks.into_iter().step_by(PICKS_PER_RANGE));
        starts.dedup();
        Self(starts)
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// How many items of a sorted list lie before a range.
    #[inline]
    pub fn count_before<T>(&self, range: usize, list: &[T], key: impl Fn(&T) -> K) -> usize {
        match (self.0.get(range), list) {
            (Some(&start), [first, ..]) if range == 0 || start <= key(first) => 0,
            (Some(&start), [.., last]) if start <= key(last) => list.partition_point(|item| key(item) < start),
            _ => list.len(),
        }
    }

    /// The items of a sorted list that lie in a range.
    #[inline]
    pub fn part<'a, T>(&self, range: usize, list: &'a [T], key: impl Fn(&T) -> K) -> &'a [T] {
        &list[self.count_before(range, list, &key)..self.count_before(range + 1, list, &key)]
    }
}

/// What `make` gives for each of some successive ranges of keys. It gets their items from one list after the other. The
/// `lists` must be sorted by `key`.
pub fn regroup<T: Copy + Sync, K: Ord + Copy + Sync, R: Send>(
    lists: &[Vec<T>],
    key: impl Fn(&T) -> K + Sync,
    make: impl Fn(Vec<T>) -> R + Sync,
) -> Vec<R> {
    let ranges = Ranges::of(lists, job_items(lists.iter().map(Vec::len).sum()), &key);
    let items_in = |range| Vec::from_iter(lists.iter().map(|list| ranges.part(range, list, &key))).concat();
    map_all(0..ranges.count(), |range| make(items_in(range)))
}

#[test]
fn groups_follow_each_other_and_keep_equal_keys_together_in_order() {
    let key = |item: &(u32, u32)| item.0;
    for keys in [1, 5, 100_000] {
        let count = 12 * crate::JOB_ITEMS as u32;
        let mut items = Vec::from_iter((0..count).map(|index| (index.wrapping_mul(2_654_435_761) % keys, index)));
        let mut lists = Vec::from_iter(items.chunks(7001).map(<[_]>::to_vec).chain([Vec::new()]));
        lists.iter_mut().for_each(|list| list.sort_by_key(key));
        let mut groups = regroup(&lists, key, |group| group);
        groups.iter_mut().for_each(|group| group.sort_by_key(key));
        items.sort_by_key(key);
        assert!(groups.concat() == items);
        assert!(groups.windows(2).all(|pair| pair[0].last().map(key) < pair[1].first().map(key)));
        assert!(keys < 100 || groups.iter().all(|group| group.len() < 3 * crate::JOB_ITEMS));
    }
}
