//! A shared table in shards, into which workers empty their own.

use std::sync::{Mutex, MutexGuard, PoisonError};

use fastreport_parallel::own_workers;

/// With this many for each worker, a shard that one wants is mostly free, and gets enough items to fetch ahead for.
const SHARDS_PER_THREAD: usize = 2;
const SHARDS: std::ops::RangeInclusive<usize> = 4..=512;
/// The tables within go by so many top bits of a hash, and by the lowest. A shard is picked by those after the top.
const TAG_BITS: u32 = 7;

pub(crate) struct Shards<T> {
    shards: Vec<Mutex<T>>,
    /// How many are expected to fill them.
    workers: usize,
}

impl<T: Default> Default for Shards<T> {
    fn default() -> Self {
        let count = (SHARDS_PER_THREAD * rayon::current_num_threads()).next_power_of_two();
        (0..count.clamp(*SHARDS.start(), *SHARDS.end())).map(|_| T::default()).collect()
    }
}

impl<T> FromIterator<T> for Shards<T> {
    /// From all that [`Self::into_inner`] gave.
    fn from_iter<I: IntoIterator<Item = T>>(shards: I) -> Self {
        Self { shards: shards.into_iter().map(Mutex::new).collect(), workers: own_workers() }
    }
}

impl<T> Shards<T> {
    pub fn count(&self) -> usize {
        self.shards.len()
    }

    /// The room for an empty shard, if a worker brings so many `items` to all of them. Growing step by step, it would
    /// free each outgrown block into another worker's heap, under that heap's lock and its own.
    pub fn first_room(&self, items: usize) -> usize {
        items * self.workers / self.count()
    }

    #[inline(always)]
    fn number_of(&self, hash: u64) -> usize {
        (((hash << TAG_BITS >> u32::BITS) * self.shards.len() as u64) >> u32::BITS) as usize
    }

    pub fn get_mut(&mut self, hash: u64) -> &mut T {
        let number = self.number_of(hash);
        self.shards[number].get_mut().unwrap_or_else(PoisonError::into_inner)
    }

    /// Calls `fill` with each shard and those of the `items` that belong to it. Unless the worker is to `wait`, the
    /// items whose shards are in use are returned, for it to bring again next time.
    pub fn fill<I: Copy>(
        &self,
        items: &[I],
        hash: impl Fn(&I) -> u64,
        wait: bool,
        mut fill: impl FnMut(&mut T, &[I]),
    ) -> Vec<I> {
        let (sorted, starts) = self.sort(items, hash);
        let parts = self.shards.iter().zip(starts.windows(2).map(|ends| &sorted[ends[0]..ends[1]]));
        let mut parts = Vec::from_iter(parts.filter(|(_, part)| !part.is_empty()));
        // Workers start at different shards, so that they do not follow each other from lock to lock.
        let first = rayon::current_thread_index().unwrap_or(0) * parts.len() / rayon::current_num_threads();
        let first = first.min(parts.len());
        parts.rotate_left(first);
        parts.retain(|(shard, part)| shard.try_lock().map(|mut shard| fill(&mut shard, part)).is_err());
        if wait {
            parts.drain(..).for_each(|(shard, part)| fill(&mut lock(shard), part));
        }
        parts.into_iter().flat_map(|(_, part)| part).copied().collect()
    }

    /// A counting sort by shard. It also gives where each shard's items start, and where the last end.
    fn sort<I: Copy>(&self, items: &[I], hash: impl Fn(&I) -> u64) -> (Vec<I>, Vec<usize>) {
        let mut places = vec![0; self.count() + 1];
        items.iter().for_each(|item| places[self.number_of(hash(item))] += 1);
        (1..places.len()).for_each(|number| places[number] += places[number - 1]);
        let mut sorted = items.to_vec();
        for item in items.iter().rev() {
            let place = &mut places[self.number_of(hash(item))];
            *place -= 1;
            sorted[*place] = *item;
        }
        (sorted, places)
    }

    /// Stops all workers that come to fill any.
    pub fn lock_all(&self) -> Vec<MutexGuard<'_, T>> {
        self.shards.iter().map(lock).collect()
    }

    pub fn into_inner(self) -> impl Iterator<Item = T> {
        self.shards.into_iter().map(|shard| shard.into_inner().unwrap_or_else(PoisonError::into_inner))
    }
}

/// A short hash, with its top bits where they pick a shard.
#[inline(always)]
pub(crate) fn widened(hash: u32) -> u64 {
    u64::from(hash) << (u32::BITS - TAG_BITS)
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[test]
fn only_a_table_that_has_the_pool_to_itself_makes_room_for_all_workers() {
    let room = || {
        let shards = Shards::<()>::default();
        shards.first_room(1 << 10) * shards.count()
    };
    let pool = rayon::ThreadPoolBuilder::new().num_threads(8).build().unwrap();
    assert_eq!([room(), pool.install(room)], [rayon::current_num_threads() << 10, 1 << 10]);
}

#[test]
fn each_item_goes_to_its_shard_or_comes_back() {
    let shards = Shards::from_iter(vec![Vec::new(); 4]);
    let fill =
        |items: &[u32], wait| shards.fill(items, |item| widened(item << 30), wait, |shard, items| shard.extend(items));
    let in_use = lock(&shards.shards[1]);
    let left = fill(&[9, 3, 4, 1, 0, 7, 5], false);
    assert_eq!(left, [9, 1, 5]);
    drop(in_use);
    assert!(fill(&left, true).is_empty());
    assert_eq!(Vec::<Vec<u32>>::from_iter(shards.into_inner()), [vec![4, 0], vec![9, 1, 5], vec![], vec![3, 7]]);
}
