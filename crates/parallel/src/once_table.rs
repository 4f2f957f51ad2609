//! A table that all workers share without a lock.

use std::ops::Range;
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

    /// Fills the first of the `slots` that is empty, if the table has any, and returns a copy of what `make` gave.
    pub fn add(&self, mut slots: Range<usize>, make: impl FnOnce() -> T) -> Option<T>
    where
        T: Copy,
    {
        let index = slots.find(|&index| self.get(index).is_none())?;
        let page = self.0.get(index / PAGE_SLOTS)?;
        if page.get().is_none() {
            // No other worker is to wait while this one allocates.
            _ = page.set(Box::new([const { OnceLock::new() }; PAGE_SLOTS]));
        }
        let value = make();
        // If another worker has been quicker, the slot keeps its value.
        _ = page.wait()[index % PAGE_SLOTS].set(value);
        Some(value)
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
    let add = |value| indexes.map(|index| table.add(index..index + 1, || value));
    assert_eq!(add("first"), [Some("first"), Some("first"), None]);
    assert_eq!(add("second"), [None; 3]);
    assert_eq!(indexes.map(|index| table.get(index)), [Some(&"first"), Some(&"first"), None]);
    assert_eq!(table.get(1), None);
    table.add(0..3, || "next");
    assert_eq!([1, 2].map(|index| table.get(index)), [Some(&"next"), None]);
}
