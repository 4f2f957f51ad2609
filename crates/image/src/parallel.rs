//! Joining and grouping long lists on every core.

use std::hash::Hash;

use rayon::prelude::*;

use crate::id_map::neighbourhood_of;

/// Fewer items than this are not worth a job of their own.
pub const JOB_ITEMS: usize = 1 << 12;
const MOST_SHARDS: usize = 128;

/// Appends `parts` to `all`. Most of the time goes to the first touch of each page, so that is spread too.
pub(crate) fn append_all<T: Copy + Send + Sync>(all: &mut Vec<T>, parts: &[&[T]]) {
    append_mapped(all, parts, |&item| item);
}

/// The same, with what `map` makes of each item. The parts are freed a few at a time, so that little is held twice.
pub fn move_all<S: Sync, T: Send>(all: &mut Vec<T>, parts: Vec<Vec<S>>, map: impl Fn(&S) -> T + Sync) {
    const STEP_BYTES: usize = 8 << 20;
    let count = parts.iter().map(Vec::len).sum::<usize>();
    all.reserve(count);
    let steps = (count * size_of::<S>() / STEP_BYTES).clamp(1, 8);
    let at_once = parts.len().div_ceil(steps);
    let mut parts = parts.into_iter();
    while parts.len() > 0 {
        let some = Vec::from_iter(parts.by_ref().take(at_once));
        append_mapped(all, &Vec::from_iter(some.iter().map(Vec::as_slice)), &map);
    }
}

fn append_mapped<'a, S: Sync, T: Send>(all: &mut Vec<T>, parts: &[&'a [S]], map: impl Fn(&S) -> T + Sync) {
    let count = parts.iter().map(|part| part.len()).sum::<usize>();
    let ends = Vec::from_iter(parts.iter().scan(0, |end, part| {
        *end += part.len();
        Some(*end)
    }));
    // A job goes through its positions in order, so it keeps what is left of the part that it is in.
    let item = |rest: &mut &'a [S], position: usize| {
        if rest.is_empty() {
            let number = ends.partition_point(|&end| end <= position);
            *rest = &parts[number][parts[number].len() - (ends[number] - position)..];
        }
        let item = map(&rest[0]);
        *rest = &rest[1..];
        item
    };
    all.par_extend((0..count).into_par_iter().with_min_len(JOB_ITEMS).map_init(|| &[][..], item));
}

/// The key of an item, and where that is to be found: at a position in its list, unless it says otherwise.
#[derive(Clone, Copy)]
pub struct Keyed<K, At = u32> {
    pub key: K,
    pub at: At,
}

/// Tables that share out the keys among them, so that each can be built by another worker.
#[derive(Debug)]
pub struct KeyedTables<Table>(Vec<Table>);

impl<Table: Send> KeyedTables<Table> {
    /// `build` gets the items of one shard, by key and then in order. Items without a key are left out.
    pub fn of<T: Sync, K: Copy + Ord + Hash + Send + Sync>(
        items: &[T],
        key: impl Fn(&T) -> Option<K> + Sync,
        build: impl Fn(&[Keyed<K>]) -> Table + Sync,
    ) -> Self {
        let length = items.len().div_ceil(shards_for(items.len())).max(1);
        let jobs = items.par_chunks(length).enumerate().map(|(job, items)| {
            ((job * length) as u32..).zip(items).filter_map(|(at, item)| Some(Keyed { key: key(item)?, at }))
        });
        Self::of_jobs(items.len(), jobs, build)
    }

    /// The same for about so many `items` that come in parts.
    pub fn of_jobs<K: Copy + Ord + Hash + Send + Sync, At: Copy + Send + Sync>(
        items: usize,
        jobs: impl ParallelIterator<Item = impl Iterator<Item = Keyed<K, At>>>,
        build: impl Fn(&[Keyed<K, At>]) -> Table + Sync,
    ) -> Self {
        let count = shards_for(items);
        let deal = |items| {
            let mut hands = vec![Vec::new(); count];
            Iterator::for_each(items, |item: Keyed<K, At>| hands[shard_of(&item.key, count)].push(item));
            hands
        };
        let dealt = Vec::from_par_iter(jobs.map(deal));
        let table = |shard: usize| {
            let mut keyed = Vec::from_iter(dealt.iter().map(|hands| &hands[shard][..])).concat();
            // They were dealt in order.
            keyed.sort_by_key(|item| item.key);
            build(&keyed)
        };
        Self((0..count).into_par_iter().map(table).collect())
    }
}

impl<Table> KeyedTables<Table> {
    /// The one that has `key`, if any has.
    #[inline]
    pub fn table_for(&self, key: &impl Hash) -> &Table {
        &self.0[shard_of(key, self.0.len())]
    }

    pub fn tables(&self) -> &[Table] {
        &self.0
    }
}

impl<Table: Default> Default for KeyedTables<Table> {
    fn default() -> Self {
        Self(vec![Table::default()])
    }
}

fn shards_for(items: usize) -> usize {
    (items / JOB_ITEMS).next_power_of_two().min(MOST_SHARDS)
}

/// `count` is a power of two.
#[inline]
fn shard_of(key: &impl Hash, count: usize) -> usize {
    neighbourhood_of(key) & (count - 1)
}

/// The items of each key.
pub fn groups<K: Eq, At>(keyed: &[Keyed<K, At>]) -> impl Iterator<Item = &[Keyed<K, At>]> {
    keyed.chunk_by(|a, b| a.key == b.key)
}
