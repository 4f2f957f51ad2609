//! Many short lists in few allocations. A machine can run millions of processes, and a vector for each would take more
//! than its contents.

use fastreport_parallel::{LIGHT_JOB_ITEMS, sort_light};
use rayon::prelude::*;

use crate::mapping::MappingId;

/// Numbered lists, each ascending.
#[derive(Debug)]
pub(crate) struct Lists<T> {
    items: Vec<T>,
    /// List `n` is `items[starts[n]..starts[n + 1]]`.
    starts: Vec<u32>,
}

impl Lists<MappingId> {
    /// From each item's list, and the item.
    pub fn of(mut entries: Vec<(u32, MappingId)>) -> Self {
        sort_light(&mut entries, |&(list, item)| u64::from(list) << u32::BITS | u64::from(item.0));
        let mut starts = vec![0; entries.last().map_or(0, |&(last, _)| last as usize + 2)];
        starts.par_chunks_mut(LIGHT_JOB_ITEMS).enumerate().for_each(|(job, starts)| {
            let first = (job * LIGHT_JOB_ITEMS) as u32;
            let mut at = entries.partition_point(|&(list, _)| list < first);
            for (list, start) in (first..).zip(starts) {
                at += entries[at..].iter().take_while(|&&(earlier, _)| earlier < list).count();
                *start = at as u32;
            }
        });
        Self { items: entries.par_iter().with_min_len(LIGHT_JOB_ITEMS).map(|&(_, item)| item).collect(), starts }
    }
}

impl<T> Lists<T> {
    /// From all items, and the length of each list.
    pub fn of_lengths(items: Vec<T>, lengths: impl Iterator<Item = usize>) -> Self {
        let ends = lengths.scan(0, |end, length| {
            *end += length as u32;
            Some(*end)
        });
        Self { items, starts: [0].into_iter().chain(ends).collect() }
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
