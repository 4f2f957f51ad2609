//! A cache that computes each value once, and can let go of those that are no longer asked for.

use std::cmp::Reverse;
use std::hash::Hash;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use dashmap::DashMap;
use foldhash::fast::RandomState;

/// What was asked for within this many trims stays, however large it is: recordings side by side may all need it.
const RECENT: u64 = 4;

pub(crate) struct Memo<K, V> {
    /// With the round in which each was last asked for.
    cells: DashMap<K, (Arc<OnceLock<V>>, u64), RandomState>,
    round: AtomicU64,
}

impl<K: Eq + Hash + Copy, V: Clone> Memo<K, V> {
    /// Other askers wait for this key only, with no shard locked.
    pub fn get(&self, key: K, compute: impl FnOnce() -> V) -> V {
        let mut entry = self.cells.entry(key).or_default();
        entry.1 = self.round.load(Relaxed);
        let cell = entry.0.clone();
        drop(entry);
        cell.get_or_init(compute).clone()
    }

    pub fn forget_if(&self, key: K, is_stale: impl FnOnce(&V) -> bool) {
        self.cells.remove_if(&key, |_, (cell, _)| cell.get().is_some_and(is_stale));
    }

    pub fn values(&self) -> Vec<V> {
        self.cells.iter().filter_map(|entry| entry.0.get().cloned()).collect()
    }

    /// Ends a round, and drops the values that are neither recent nor wanted by `keep`.
    pub fn trim(&self, keep: impl Fn(&K, &V) -> bool) {
        let round = self.round.fetch_add(1, Relaxed);
        self.cells
            .retain(|key, (cell, used)| *used + RECENT > round || cell.get().is_none_or(|value| keep(key, value)));
    }

    /// Like [`Self::trim`], keeping the values that were last asked for as far as their sizes fit in `room`.
    pub fn trim_to(&self, mut room: u64, size: impl Fn(&K) -> u64) {
        let round = self.round.load(Relaxed);
        let mut idle: Vec<_> = self.cells.iter().map(|entry| (entry.1, *entry.key())).collect();
        idle.retain(|(used, _)| used + RECENT <= round);
        idle.sort_unstable_by_key(|&(used, _)| Reverse(used));
        for (used, key) in idle {
            match room.checked_sub(size(&key)) {
                Some(rest) => room = rest,
                None => drop(self.cells.remove_if(&key, |_, entry| entry.1 == used)),
            }
        }
        self.round.fetch_add(1, Relaxed);
    }
}

impl<K: Eq + Hash, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self { cells: DashMap::default(), round: AtomicU64::new(0) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn trimming_keeps_what_is_in_use_and_a_bounded_rest() {
        const LARGE: u64 = 0;
        let memo = Memo::default();
        let mut loads = 0;
        for own in 1..=100 {
            memo.trim_to(30, |&key| if key == LARGE { 1000 } else { 10 });
            memo.get(own, || own);
            memo.get(LARGE, || {
                loads += 1;
                LARGE
            });
        }
        let mut kept = memo.values();
        kept.sort_unstable();
        assert_eq!((loads, kept), (1, vec![LARGE, 93, 94, 95, 96, 97, 98, 99, 100]));
        memo.trim(|&key, _| key == 93);
        assert_eq!(memo.values().len(), 2 + RECENT as usize);
    }
}
