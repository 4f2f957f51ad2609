//! Numbering values from any thread.

use std::borrow::Borrow;
use std::hash::Hash;

use dashmap::DashMap;
use foldhash::fast::RandomState;

/// A map with enough shards for the workers, who may be more than the CPUs.
pub(crate) fn shared_map<K: Hash + Eq, V>() -> DashMap<K, V, RandomState> {
    DashMap::with_hasher_and_shard_amount(
        RandomState::default(),
        (4 * rayon::current_num_threads()).next_power_of_two(),
    )
}

/// Gives each distinct key the next number, and stores a value under it.
///
/// Numbers depend on which thread asks first, so output must never be ordered by them. Interning takes a shard's lock,
/// and belongs behind a worker's own cache; reading by number takes none.
pub struct Interner<K, V = K> {
    numbers: DashMap<K, u32, RandomState>,
    values: boxcar::Vec<V>,
}

impl<K: Hash + Eq, V> Default for Interner<K, V> {
    fn default() -> Self {
        Self { numbers: shared_map(), values: boxcar::Vec::new() }
    }
}

impl<K: Hash + Eq, V> Interner<K, V> {
    /// The number of `key`. Only if it is new are `own` and `value` called, to make what is stored.
    pub fn intern_with<Q>(&self, key: &Q, own: impl FnOnce() -> K, value: impl FnOnce(&K) -> V) -> u32
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        if let Some(number) = self.numbers.get(key) {
            return *number;
        }
        match self.numbers.entry(own()) {
            dashmap::Entry::Occupied(entry) => *entry.get(),
            dashmap::Entry::Vacant(entry) => {
                let number = self.values.push(value(entry.key())) as u32;
                *entry.insert(number)
            }
        }
    }

    #[inline(always)]
    pub fn get(&self, number: u32) -> &V {
        &self.values[number as usize]
    }

    /// How many numbers have been handed out.
    pub fn count(&self) -> u32 {
        self.values.count() as u32
    }

    /// By number.
    pub fn into_values(self) -> Vec<V> {
        self.values.into_iter().collect()
    }
}

impl<K: Hash + Eq + Clone> Interner<K> {
    pub fn intern(&self, key: &K) -> u32 {
        self.intern_with(key, || key.clone(), K::clone)
    }
}
