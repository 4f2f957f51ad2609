//! Dense ids for values.

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use rayon::prelude::*;

/// Gives each distinct value the next index.
#[derive(Clone, Debug)]
pub struct Interner<T> {
    items: Vec<T>,
    index: HashTable<u32>,
    hasher: RandomState,
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self { items: Vec::new(), index: HashTable::new(), hasher: RandomState::default() }
    }
}

impl<T: Hash + Eq> Interner<T> {
    #[inline]
    pub fn intern(&mut self, item: T) -> u32 {
        let Self { items, index, hasher } = self;
        let hash = hasher.hash_one(&item);
        if let Some(&id) = index.find(hash, |&id| items[id as usize] == item) {
            return id;
        }
        if index.len() == index.capacity() {
            // Rebuilding reads the items in order, where the table's own growth would read them at random.
            *index = HashTable::with_capacity((items.len() * 2).max(16));
            for (id, known) in (0..).zip(items.iter()) {
                index.insert_unique(hasher.hash_one(known), id, |&id| hasher.hash_one(&items[id as usize]));
            }
        }
        let id = u32::try_from(items.len()).expect("fewer than 2^32 distinct values fit in memory");
        items.push(item);
        index.insert_unique(hash, id, |&id| hasher.hash_one(&items[id as usize]));
        id
    }

    pub fn find<Q: Hash + Eq + ?Sized>(&self, item: &Q) -> Option<u32>
    where
        T: Borrow<Q>,
    {
        self.index.find(self.hasher.hash_one(item), |&id| self.items[id as usize].borrow() == item).copied()
    }

    pub fn items(&self) -> &[T] {
        &self.items
    }

    pub fn into_items(self) -> Vec<T> {
        self.items
    }
}

/// Sorts and deduplicates `items`, dropping each `None`. Also returns the new index of each old one.
pub fn ranked<T: Ord + Send>(items: impl IntoIterator<Item = Option<T>>) -> (Vec<T>, Vec<u32>) {
    let items = items.into_iter();
    let mut ranks = Vec::with_capacity(items.size_hint().0);
    let mut pairs = Vec::with_capacity(items.size_hint().0);
    for (old, item) in items.enumerate() {
        ranks.push(u32::MAX);
        pairs.extend(item.map(|item| (item, old)));
    }
    pairs.par_sort_unstable();
    for (rank, equal) in (0..).zip(pairs.chunk_by(|a, b| a.0 == b.0)) {
        equal.iter().for_each(|&(_, old)| ranks[old] = rank);
    }
    pairs.dedup_by_key(|&mut (_, old)| ranks[old]);
    // This keeps their memory.
    (pairs.into_iter().map(|(item, _)| item).collect(), ranks)
}
