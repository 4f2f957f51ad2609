//! Rows in a list, with an index to find them by.
//!
//! Tables of rows outgrow the CPU's caches, so the cost is in misses. The index keeps each row's hash, which lets it
//! grow without touching the rows, and lets a batch of lookups be prefetched before any of them is made.

use std::hint::select_unpredictable;

use fastreport_profile::Weight;
use prefetch_index::prefetch_index;

use super::layout::RowKey;
use super::rows::Row;

#[derive(Clone, Copy, Debug, Default)]
pub struct Sums {
    /// The samples taken in the row itself.
    pub own: Weight,
    /// Self, and all that was called from here.
    pub children: Weight,
}

impl Sums {
    pub(super) fn add(&mut self, other: Self) {
        self.own += other.own;
        self.children += other.children;
    }
}

/// How many lookups are prefetched at once.
pub(super) const BATCH: usize = 64;
/// Not zero: a fresh page of zeros that is read before it is written faults twice, and interrupts every other core.
const VACANT: u64 = u64::MAX;

pub(super) struct RowSet {
    /// Open addressing. A slot has a hash in its high half and a place in `rows` in its low half.
    slots: Vec<u64>,
    pub rows: Vec<Row>,
}

impl Default for RowSet {
    /// So small a block is freed without a lock, whichever worker outgrows it.
    fn default() -> Self {
        Self { slots: vec![VACANT; 8], rows: Vec::new() }
    }
}

/// The fewest that so many rows may have.
#[inline(always)]
fn slots_for(rows: usize) -> usize {
    (8 * rows).div_ceil(5)
}

impl RowSet {
    #[inline(always)]
    pub fn find_or_add(&mut self, hash: u32, key: RowKey) -> usize {
        let mask = self.slots.len() - 1;
        let mut at = hash as usize & mask;
        while let slot = self.slots[at]
            && slot != VACANT
        {
            let position = slot as u32 as usize;
            if (slot >> 32) as u32 == hash && self.rows[position].key == key {
                return position;
            }
            at = (at + 1) & mask;
        }
        self.slots[at] = u64::from(hash) << 32 | self.rows.len() as u64;
        if self.rows.len() == self.rows.capacity() {
            self.grow_rows();
        }
        self.rows.push(Row::empty(key, hash));
        if self.slots.len() < slots_for(self.rows.len()) {
            self.grow_to(2 * self.slots.len());
        }
        self.rows.len() - 1
    }

    #[inline(always)]
    pub fn add(&mut self, row: &Row) {
        let at = self.find_or_add(row.hash, row.key);
        self.rows[at].sums.add(row.sums);
    }

    /// Makes a later lookup of `hash` quicker.
    #[inline(always)]
    pub fn prefetch_slot(&self, hash: u32) {
        prefetch_index(&self.slots, hash as usize & (self.slots.len() - 1));
    }

    /// Calls `add` with each of the `items`, the number of its row and that row's sums. `key_of` gives its hash and key.
    /// Whether a row is new cannot be predicted, so those that are where they are expected are told apart first.
    #[inline(always)]
    pub fn add_all<T>(
        &mut self,
        items: &[T],
        key_of: impl Fn(&T) -> (u32, &RowKey),
        mut add: impl FnMut(&T, u32, &mut Sums),
    ) {
        for items in items.chunks(BATCH) {
            let mut found = [0; BATCH];
            let mut missed = [0u8; BATCH];
            let mut count = 0;
            items.iter().zip(&mut found).for_each(|(item, row)| *row = self.guess(key_of(item).0));
            for (index, (item, &row)) in (0..).zip(items.iter().zip(&found)) {
                missed[count % BATCH] = index;
                count +=
                    usize::from(!self.rows.get(row as usize).is_some_and(|row| row.key.is_same_as(key_of(item).1)));
            }
            for index in missed[..count].iter().map(|&index| usize::from(index)) {
                let (hash, &key) = key_of(&items[index]);
                found[index] = self.find_or_add(hash, key) as u32;
            }
            items.iter().zip(found).for_each(|(item, row)| add(item, row, &mut self.rows[row as usize].sums));
        }
    }

    /// The row that probably has a `hash`, or else the first. It is fetched ahead.
    #[inline(always)]
    fn guess(&self, hash: u32) -> u32 {
        let slot = |step: usize| self.slots[(hash as usize + step) & (self.slots.len() - 1)];
        let or = |other: u32, slot: u64| select_unpredictable((slot >> 32) as u32 == hash, slot as u32, other);
        let row = [slot(1), slot(0)].into_iter().fold(0, or);
        prefetch_index(&self.rows, row as usize);
        row
    }

    pub fn clear(&mut self) {
        self.slots.fill(VACANT);
        self.rows.clear();
    }

    /// Makes room for so many rows in all.
    #[cold]
    pub fn reserve(&mut self, rows: usize) {
        self.rows.reserve_exact(rows.saturating_sub(self.rows.len()));
        if self.slots.len() < slots_for(rows) {
            self.grow_to(slots_for(rows).next_power_of_two());
        }
    }

    /// A long list fills its huge pages. The rest of one would get small pages, and keep them as it grows on.
    #[cold]
    fn grow_rows(&mut self) {
        self.rows.reserve_exact((2 * self.rows.len()).max(4).next_power_of_two() - self.rows.len());
    }

    #[cold]
    fn grow_to(&mut self, count: usize) {
        let mut slots = vec![VACANT; count];
        let mask = slots.len() - 1;
        // Which are in use cannot be predicted, so they are moved together without a branch.
        let mut used = 0;
        for at in 0..self.slots.len() {
            self.slots[used] = self.slots[at];
            used += usize::from(self.slots[at] != VACANT);
        }
        for &slot in &self.slots[..used] {
            let mut at = (slot >> 32) as usize & mask;
            while slots[at] != VACANT {
                at = (at + 1) & mask;
            }
            slots[at] = slot;
        }
        self.slots = slots;
    }
}
