//! Rows in a list, with an index to find them by.
//!
//! Tables of rows outgrow the CPU's caches, so the cost is in misses. The index keeps each row's hash, which lets it
//! grow without touching the rows, and lets a batch of lookups be prefetched before any of them is made.

use fastreport_profile::Weight;
use prefetch_index::prefetch_index;

use super::layout::RowKey;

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

pub(super) struct RowSet {
    /// Open addressing. A slot has a hash in its high half and a place in `rows`, plus one, in its low half.
    slots: Vec<u64>,
    pub rows: Vec<(RowKey, Sums)>,
}

impl Default for RowSet {
    /// So small a block is freed without a lock, whichever worker outgrows it.
    fn default() -> Self {
        Self { slots: vec![0; 8], rows: Vec::new() }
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
        while let slot @ 1.. = self.slots[at] {
            let position = (slot as u32 - 1) as usize;
            if (slot >> 32) as u32 == hash && self.rows[position].0 == key {
                return position;
            }
            at = (at + 1) & mask;
        }
        self.rows.push((key, Sums::default()));
        self.slots[at] = u64::from(hash) << 32 | self.rows.len() as u64;
        if self.slots.len() < slots_for(self.rows.len()) {
            self.grow_to(2 * self.slots.len());
        }
        self.rows.len() - 1
    }

    #[inline(always)]
    pub fn add(&mut self, hash: u32, key: RowKey, sums: Sums) {
        let at = self.find_or_add(hash, key);
        self.rows[at].1.add(sums);
    }

    /// The first step towards a quick lookup of `hash`.
    #[inline(always)]
    pub fn prefetch_slot(&self, hash: u32) {
        prefetch_index(&self.slots, hash as usize & (self.slots.len() - 1));
    }

    /// The second, best taken a while after the first.
    #[inline(always)]
    pub fn prefetch_row(&self, hash: u32) {
        let slot = |step: usize| self.slots[(hash as usize + step) & (self.slots.len() - 1)];
        let likely = if (slot(0) >> 32) as u32 == hash { slot(0) } else { slot(1) };
        let position = if (likely >> 32) as u32 == hash { likely as u32 as usize } else { 0 };
        // A row lies across two cache lines, and the second holds the start of the next row.
        prefetch_index(&self.rows, position.wrapping_sub(1));
        prefetch_index(&self.rows, position);
    }

    pub fn clear(&mut self) {
        self.slots.fill(0);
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

    #[cold]
    fn grow_to(&mut self, count: usize) {
        let mut slots = vec![0; count];
        let mask = slots.len() - 1;
        for &slot in self.slots.iter().filter(|&&slot| slot != 0) {
            let mut at = (slot >> 32) as usize & mask;
            while slots[at] != 0 {
                at = (at + 1) & mask;
            }
            slots[at] = slot;
        }
        self.slots = slots;
    }
}
