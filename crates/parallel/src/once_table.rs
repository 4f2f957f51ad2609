//! A table that all workers share without a lock.

use std::sync::OnceLock;

const PAGE_SLOTS: usize = 256;

type Page<T> = [OnceLock<T>; PAGE_SLOTS];

/// Slots that are filled once, so that their cache lines stay in every core. Memory follows the pages that are in use.
pub struct OnceTable<T>(Box<[OnceLock<Box<Page<T>>>]>);

impl<T> OnceTable<T> {
    /// It has at least so many `slots`.
    pub fn new(slots: usize) -> Self {
        Self((0..slots.div_ceil(PAGE_SLOTS)).map(|_| OnceLock::new()).collect())
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> Option<&T> {
        self.page(index)?[index % PAGE_SLOTS].get()
    }

    /// Makes a later [`Self::get`] quicker.
    #[inline(always)]
    pub fn prefetch(&self, index: usize) {
        if let Some(page) = self.page(index) {
            prefetch_index::prefetch_index(page, index % PAGE_SLOTS);
        }
    }

    /// Whether the table has this slot, and it is empty.
    pub fn has_room_at(&self, index: usize) -> bool {
        index / PAGE_SLOTS < self.0.len() && self.get(index).is_none()
    }

    /// Fills a slot, if there is [room](Self::has_room_at).
    pub fn offer(&self, index: usize, value: T) {
        let Some(page) = self.0.get(index / PAGE_SLOTS) else { return };
        if page.get().is_none() {
            // No other worker is to wait while this one allocates.
            _ = page.set(Box::new([const { OnceLock::new() }; PAGE_SLOTS]));
        }
        _ = page.wait()[index % PAGE_SLOTS].set(value);
    }

    #[inline(always)]
    fn page(&self, index: usize) -> Option<&Page<T>> {
        Some(self.0.get(index / PAGE_SLOTS)?.get()?)
    }
}

#[test]
fn a_slot_keeps_its_first_value_and_there_are_none_past_the_end() {
    let table = OnceTable::new(2 * PAGE_SLOTS);
    let indexes = [0, PAGE_SLOTS + 1, 2 * PAGE_SLOTS];
    assert_eq!(indexes.map(|index| table.has_room_at(index)), [true, true, false]);
    for value in ["first", "second"] {
        indexes.into_iter().for_each(|index| table.offer(index, value));
    }
    assert_eq!(indexes.map(|index| table.get(index)), [Some(&"first"), Some(&"first"), None]);
    assert_eq!(indexes.map(|index| table.has_room_at(index)), [false; 3]);
    assert_eq!(table.get(1), None);
}
