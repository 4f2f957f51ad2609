//! Joining and grouping long lists on every core.

use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::fast::{FixedState, FoldHasher, RandomState};
use rayon::prelude::*;

/// Fewer items than this are not worth a job of their own.
pub const JOB_ITEMS: usize = 1 << 12;
const MOST_SHARDS: usize = 128;

/// Appends `parts` to `all`. Most of the time goes to the first touch of each page, so that is spread too.
pub fn append_all<T: Copy + Send + Sync>(all: &mut Vec<T>, parts: &[&[T]]) {
    append_mapped(all, parts, |&item| item);
}

/// The same, with what `map` makes of each item.
pub fn append_mapped<'a, S: Sync, T: Send>(all: &mut Vec<T>, parts: &[&'a [S]], map: impl Fn(&S) -> T + Sync) {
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

/// The key of an item, and its position in its list.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Keyed<K> {
    pub key: K,
    pub index: u32,
}

/// Tables that share out the keys among them, so that each can be built by another worker.
#[derive(Debug)]
pub struct Shards<Table>(Vec<Table>);

impl<Table: Send> Shards<Table> {
    /// `build` gets the items of one shard, by key and then in order. Items without a key are left out.
    pub fn of<T: Sync, K: Copy + Ord + Hash + Send + Sync>(
        items: &[T],
        key: impl Fn(&T) -> Option<K> + Sync,
        build: impl Fn(&[Keyed<K>]) -> Table + Sync,
    ) -> Self {
        let count = (items.len() / JOB_ITEMS).next_power_of_two().min(MOST_SHARDS);
        let length = items.len().div_ceil(count).max(1);
        let deal = |(job, items): (usize, &[T])| {
            let mut hands = vec![Vec::new(); count];
            for (index, item) in ((job * length) as u32..).zip(items) {
                if let Some(key) = key(item) {
                    hands[shard_of(&key, count)].push(Keyed { key, index });
                }
            }
            hands
        };
        let dealt = Vec::from_par_iter(items.par_chunks(length).enumerate().map(deal));
        let table = |shard: usize| {
            let mut keyed = Vec::from_iter(dealt.iter().map(|hands| &hands[shard][..])).concat();
            keyed.sort();
            build(&keyed)
        };
        Self((0..count).into_par_iter().map(table).collect())
    }
}

impl<Table> Shards<Table> {
    /// The one that has `key`, if any has.
    #[inline]
    pub fn table_for(&self, key: &impl Hash) -> &Table {
        &self.0[shard_of(key, self.0.len())]
    }

    pub fn tables(&self) -> &[Table] {
        &self.0
    }
}

impl<Table: Default> Default for Shards<Table> {
    fn default() -> Self {
        Self(vec![Table::default()])
    }
}

/// `count` is a power of two.
#[inline]
fn shard_of(key: &impl Hash, count: usize) -> usize {
    NearState(FixedState::default()).hash_one(key) as usize >> NEAR_BITS & (count - 1)
}

/// So many low bits of an id are not mixed.
const NEAR_BITS: u32 = 5;

/// A table by pid or tid. The kernel hands those out in rising order, so the ones that are in use at a time are kept in
/// a few cache lines.
pub type IdMap<K, V> = std::collections::HashMap<K, V, NearState<RandomState>>;

#[derive(Clone, Debug, Default)]
pub struct NearState<State>(State);

pub struct NearHasher {
    high: FoldHasher<'static>,
    low: u64,
}

impl<State: BuildHasher<Hasher = FoldHasher<'static>>> BuildHasher for NearState<State> {
    type Hasher = NearHasher;

    #[inline]
    fn build_hasher(&self) -> NearHasher {
        NearHasher { high: self.0.build_hasher(), low: 0 }
    }
}

impl Hasher for NearHasher {
    fn write(&mut self, bytes: &[u8]) {
        self.high.write(bytes);
    }

    #[inline]
    fn write_u32(&mut self, id: u32) {
        self.high.write_u32(id >> NEAR_BITS);
        self.low = (id % (1 << NEAR_BITS)).into();
    }

    /// A table takes an entry's place from the low bits, and its tag from the top ones.
    #[inline]
    fn finish(&self) -> u64 {
        self.high.finish() ^ self.low ^ self.low << (64 - NEAR_BITS)
    }
}

/// The items of each key.
pub fn groups<K: Eq>(keyed: &[Keyed<K>]) -> impl Iterator<Item = &[Keyed<K>]> {
    keyed.chunk_by(|a, b| a.key == b.key)
}
