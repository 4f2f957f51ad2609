//! Rows in a list, with an index to find them by.
//!
//! Tables of rows outgrow the CPU's caches, so the cost is in misses. The index keeps each row's hash, which lets it
//! grow without touching the rows, and lets a batch of lookups be warmed before any of them is made.

use super::count::Sums;
use super::keyer::RowKey;

pub(super) struct RowSet {
    /// Open addressing. A slot has a hash in its high half and a place in `rows`, plus one, in its low half.
    slots: Vec<u64>,
    pub rows: Vec<(RowKey, Sums)>,
}

impl Default for RowSet {
    fn default() -> Self {
        Self { slots: vec![0; 64], rows: Vec::new() }
    }
}

impl RowSet {
    #[inline(always)]
    pub fn find_or_add(&mut self, hash: u32, key: RowKey) -> usize {
        let mask = self.slots.len() - 1;
        let mut at = hash as usize & mask;
        while let slot @ 1.. = self.slots[at] {
            let place = (slot as u32 - 1) as usize;
            if (slot >> 32) as u32 == hash && self.rows[place].0 == key {
                return place;
            }
            at = (at + 1) & mask;
        }
        self.rows.push((key, Sums::default()));
        self.slots[at] = u64::from(hash) << 32 | self.rows.len() as u64;
        if 4 * self.rows.len() > 3 * self.slots.len() {
            self.grow();
        }
        self.rows.len() - 1
    }

    /// Reads the memory that lookups of these hashes will need. The reads do not depend on each other or on any branch,
    /// so their misses overlap.
    pub fn warm(&self, hashes: impl Iterator<Item = u32>) {
        let Some(last) = self.rows.len().checked_sub(1) else { return };
        let place = |hash: u32| (self.slots[hash as usize & (self.slots.len() - 1)] as u32).saturating_sub(1) as usize;
        let touch = |hash| {
            Some(&self.rows[place(hash).min(last)])
                .map_or(0, |(key, sums)| u64::from(key.context) ^ sums.children.period)
        };
        std::hint::black_box(hashes.map(touch).fold(0, |all, one| all ^ one));
    }

    pub fn clear(&mut self) {
        self.slots.fill(0);
        self.rows.clear();
    }

    #[cold]
    fn grow(&mut self) {
        let mut slots = vec![0; 2 * self.slots.len()];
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
