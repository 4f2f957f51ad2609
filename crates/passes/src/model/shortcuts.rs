//! Finding a number by its hash without writing to anything that other workers read.
//!
//! A table that has become crowded is left for an empty one four times its size. Nothing is moved: the numbers that are
//! still asked for are entered again.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

const FIRST_SLOTS: usize = 64;
const TABLES: usize = 11;
/// A number lies at most so far from where its hash points.
const PROBES: usize = 16;

#[derive(Default)]
pub(super) struct Shortcuts {
    /// A slot has a hash in its high half and a number, plus one, in its low half.
    tables: [OnceLock<Box<[AtomicU64]>>; TABLES],
    current: AtomicUsize,
}

impl Shortcuts {
    /// The number with this hash that `is_wanted`, unless it has been forgotten.
    #[inline]
    pub fn find(&self, hash: u32, is_wanted: impl Fn(u32) -> bool) -> Option<u32> {
        let table = self.tables[self.current.load(Relaxed)].get()?;
        let used = slots_of(table, hash).map(|slot| slot.load(Acquire)).take_while(|&word| word != 0);
        used.filter(|word| (word >> 32) as u32 == hash).map(|word| word as u32 - 1).find(|&number| is_wanted(number))
    }

    pub fn add(&self, hash: u32, number: u32) {
        let current = self.current.load(Relaxed);
        let table =
            self.tables[current].get_or_init(|| (0..FIRST_SLOTS << (2 * current)).map(|_| AtomicU64::new(0)).collect());
        let word = u64::from(hash) << 32 | u64::from(number + 1);
        let takes_it =
            |slot: &AtomicU64| slot.compare_exchange(0, word, Release, Relaxed).err().is_none_or(|old| old == word);
        if !slots_of(table, hash).any(takes_it) && current + 1 < TABLES {
            self.current.fetch_max(current + 1, Relaxed);
        }
    }
}

#[inline(always)]
fn slots_of(table: &[AtomicU64], hash: u32) -> impl Iterator<Item = &AtomicU64> {
    (0..PROBES).map(move |step| &table[(hash as usize).wrapping_add(step) & (table.len() - 1)])
}

#[test]
fn numbers_that_are_asked_for_again_and_again_are_soon_all_found() {
    const COUNT: u32 = 20_000;
    // Each two share a hash.
    let hash = |number: u32| (number / 2).wrapping_mul(2_654_435_761).rotate_left(16);
    let shortcuts = Shortcuts::default();
    let round = || {
        let is_missed = |&number: &u32| shortcuts.find(hash(number), |found| found == number) != Some(number);
        (0..COUNT).filter(is_missed).map(|number| shortcuts.add(hash(number), number)).count()
    };
    let misses = [(); 4].map(|()| round());
    assert_eq!([misses[0], misses[3]], [COUNT as usize, 0], "{misses:?}");
    assert_eq!(shortcuts.find(hash(7), |found| found == 8), None);
}
