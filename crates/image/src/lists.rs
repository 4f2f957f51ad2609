//! Many short lists in few allocations. A machine can run millions of processes, and a vector for each would take more
//! than its contents.

use std::hash::Hash;
use std::ops::Range;

use rayon::prelude::*;

use crate::id_map::IdMap;
use crate::parallel::{JOB_ITEMS, Keyed, KeyedTables, groups};

/// Numbered lists, each ascending.
#[derive(Debug)]
pub(crate) struct Lists<T> {
    items: Vec<T>,
    /// List `n` is `items[starts[n]..starts[n + 1]]`.
    starts: Vec<u32>,
}

impl<T: Copy + Ord + Send + Sync> Lists<T> {
    /// From each item's list, and the item.
    pub fn of(mut entries: Vec<(u32, T)>) -> Self {
        entries.par_sort_unstable();
        let mut starts = vec![0; entries.last().map_or(0, |&(last, _)| last as usize + 2)];
        starts.par_chunks_mut(JOB_ITEMS).enumerate().for_each(|(job, starts)| {
            let first = (job * JOB_ITEMS) as u32;
            let mut at = entries.partition_point(|&(list, _)| list < first);
            for (list, start) in (first..).zip(starts) {
                at += entries[at..].iter().take_while(|&&(earlier, _)| earlier < list).count();
                *start = at as u32;
            }
        });
        Self { items: entries.par_iter().with_min_len(JOB_ITEMS).map(|&(_, item)| item).collect(), starts }
    }

    #[inline]
    pub fn get(&self, list: u32) -> &[T] {
        match self.starts.get(list as usize..list as usize + 2) {
            Some(&[start, end]) => &self.items[start as usize..end as usize],
            _ => &[],
        }
    }

    pub fn count(&self) -> u32 {
        self.starts.len().saturating_sub(1) as u32
    }
}

/// A list for each key, such as the tasks that have had a thread id.
#[derive(Debug)]
pub(crate) struct Histories<K, T>(KeyedTables<Shard<K, T>>);

#[derive(Debug)]
struct Shard<K, T> {
    places: IdMap<K, Range<u32>>,
    items: Vec<T>,
}

impl<K: Copy + Ord + Hash + Send + Sync, T: Send> Histories<K, T> {
    /// Lists the `sources` by their keys, in order. `item` gets the position of one, and makes what stands for it.
    pub fn of<S: Sync>(sources: &[S], key: impl Fn(&S) -> Option<K> + Sync, item: impl Fn(u32) -> T + Sync) -> Self {
        let shard = |keyed: &[Keyed<K>]| {
            let mut places = IdMap::default();
            places.reserve(groups(keyed).count());
            let mut start = 0;
            for group in groups(keyed) {
                let end = start + group.len() as u32;
                places.insert(group[0].key, start..end);
                start = end;
            }
            // With few keys, one shard can have most items.
            Shard {
                places,
                items: keyed.par_iter().with_min_len(16 * JOB_ITEMS).map(|source| item(source.at)).collect(),
            }
        };
        Self(KeyedTables::of(sources, key, shard))
    }

    #[inline]
    pub fn get(&self, key: &K) -> &[T] {
        let Shard { places, items } = self.0.table_for(key);
        places.get(key).map_or(&[], |place| &items[place.start as usize..place.end as usize])
    }

    /// The last of a key's items for which `has_begun` holds. It holds for all before that too.
    #[inline]
    pub fn latest(&self, key: &K, has_begun: impl FnMut(&T) -> bool) -> Option<&T> {
        let history = self.get(key);
        history[..history.partition_point(has_begun)].last()
    }
}
