//! A hash table that holds its entries in place, so that a lookup takes one cache miss, which can be fetched ahead.
//!
//! hashbrown takes two, one after the other, and does not say where they will be.

use std::hash::{BuildHasher, Hash};

use foldhash::fast::RandomState;
use prefetch_index::prefetch_index;

pub trait Entry: Copy {
    type Key: Hash + Eq;
    /// Fills the slots that are not in use.
    const VACANT: Self;

    fn key(&self) -> Self::Key;
    fn is_vacant(&self) -> bool;
}

#[derive(Clone, Debug)]
pub struct OpenTable<T> {
    /// A power of two, of which at most five eighths are in use.
    slots: Vec<T>,
    len: usize,
    hasher: RandomState,
}

impl<T: Entry> Default for OpenTable<T> {
    fn default() -> Self {
        Self { slots: vec![T::VACANT; 16], len: 0, hasher: RandomState::default() }
    }
}

impl<T: Entry> OpenTable<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline(always)]
    pub fn prefetch(&self, entry: &T) {
        // An entry can end in the next cache line, and the search often goes on.
        let home = self.home_of(entry);
        prefetch_index(&self.slots, home);
        prefetch_index(&self.slots, home + 1);
    }

    /// The entry that has the key of `new`, which is added if there is none.
    #[inline(always)]
    pub fn find_or_add(&mut self, new: T) -> &mut T {
        if 8 * self.len >= 5 * self.slots.len() {
            self.grow();
        }
        let at = self.slot_for(&new);
        if self.slots[at].is_vacant() {
            self.slots[at] = new;
            self.len += 1;
        }
        &mut self.slots[at]
    }

    /// Takes all entries out, and keeps the room for as many.
    pub fn drain(&mut self, take: impl FnMut(T)) {
        self.len = 0;
        let slots = self.slots.iter_mut().map(|slot| std::mem::replace(slot, T::VACANT));
        slots.filter(|entry| !entry.is_vacant()).for_each(take);
    }

    pub fn into_entries(self) -> impl Iterator<Item = T> {
        self.slots.into_iter().filter(|entry| !entry.is_vacant())
    }

    /// It goes by the top bits, so entries keep their order as the table grows.
    #[inline(always)]
    fn home_of(&self, entry: &T) -> usize {
        (self.hasher.hash_one(entry.key()) >> (u64::BITS - self.slots.len().ilog2())) as usize
    }

    #[inline(always)]
    fn slot_for(&self, entry: &T) -> usize {
        let mut at = self.home_of(entry);
        while self.slots[at].key() != entry.key() && !self.slots[at].is_vacant() {
            at = (at + 1) & (self.slots.len() - 1);
        }
        at
    }

    #[cold]
    fn grow(&mut self) {
        let larger = vec![T::VACANT; 2 * self.slots.len()];
        for entry in std::mem::replace(&mut self.slots, larger).into_iter().filter(|entry| !entry.is_vacant()) {
            let at = self.slot_for(&entry);
            self.slots[at] = entry;
        }
    }
}
