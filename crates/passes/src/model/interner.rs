//! Numbering values from any thread.

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};
use std::time::Duration;

use dashmap::{DashMap, Entry};
use foldhash::fast::RandomState;

use super::shortcuts::Shortcuts;

/// The workers may be more than the CPUs, which dashmap would go by.
const SHARDS_PER_THREAD: usize = 4;
/// After so many tries to write to a shard, whoever holds it has probably lost its core.
const QUICK_TRIES: usize = 4;
const PAUSE: Duration = Duration::from_micros(50);

/// Gives each distinct key the next number, and stores it under that, with a value.
///
/// Numbers depend on which thread asks first, so output must never be ordered by them. A key takes a shard's lock the
/// first few times that it is asked for, and none after that. Reading by number takes none.
pub struct Interner<K, V = ()> {
    numbers: DashMap<K, u32, RandomState>,
    shortcuts: Shortcuts,
    entries: boxcar::Vec<(K, V)>,
}

impl<K: Hash + Eq, V> Default for Interner<K, V> {
    fn default() -> Self {
        let shards = (SHARDS_PER_THREAD * rayon::current_num_threads()).next_power_of_two();
        Self {
            numbers: DashMap::with_hasher_and_shard_amount(RandomState::default(), shards),
            shortcuts: Shortcuts::default(),
            entries: boxcar::Vec::new(),
        }
    }
}

impl<K: Hash + Eq + Clone, V> Interner<K, V> {
    /// The number of `key`, if it has one.
    #[inline]
    pub fn find<Q>(&self, key: &Q) -> Option<u32>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        let hash = self.numbers.hasher().hash_one(key) as u32;
        self.shortcuts.find(hash, |number| self.get(number).borrow() == key).or_else(|| {
            let number = *self.numbers.get(key)?;
            self.shortcuts.add(hash, number);
            Some(number)
        })
    }

    /// The number of `key`. Only if it is new are `own` and `value` called, to make what is stored.
    pub fn intern_with<Q>(&self, key: &Q, own: impl FnOnce() -> K, value: impl FnOnce(&K) -> V) -> u32
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.find(key).unwrap_or_else(|| self.add(own(), value))
    }

    /// [`Self::intern_with`], for a key that has just not been found.
    pub fn add(&self, key: K, value: impl FnOnce(&K) -> V) -> u32 {
        // Workers meet their first names at the same time. Waiting to read, they are woken all at once. Waiting to write,
        // each would be woken by the one before, so a writer only tries.
        let mut tries = 0;
        loop {
            match self.numbers.try_entry(key.clone()) {
                Some(Entry::Occupied(entry)) => return *entry.get(),
                Some(Entry::Vacant(entry)) => {
                    let value = value(&key);
                    return *entry.insert(self.entries.push((key, value)) as u32);
                }
                None => tries += 1,
            }
            if let Some(number) = self.numbers.get(&key) {
                return *number;
            }
            if tries >= QUICK_TRIES {
                std::thread::sleep(PAUSE);
            }
        }
    }

    #[inline(always)]
    pub fn get(&self, number: u32) -> &K {
        &self.entries[number as usize].0
    }

    #[inline(always)]
    pub fn value(&self, number: u32) -> &V {
        &self.entries[number as usize].1
    }

    /// How many numbers have been handed out.
    pub fn count(&self) -> u32 {
        self.entries.count() as u32
    }

    /// By number.
    pub fn into_keys(self) -> Vec<K> {
        self.entries.into_iter().map(|(key, _)| key).collect()
    }
}

impl<K: Hash + Eq + Clone> Interner<K> {
    pub fn intern(&self, key: &K) -> u32 {
        self.intern_with(key, || key.clone(), |_| ())
    }
}
