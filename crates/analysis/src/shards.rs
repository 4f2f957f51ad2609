//! A shared table in shards, into which workers empty their own.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// With this many for each worker, a shard that one wants is mostly free.
const SHARDS_PER_THREAD: usize = 8;
const SHARDS: std::ops::RangeInclusive<usize> = 16..=512;

pub(crate) struct Shards<T>(Vec<Mutex<T>>);

impl<T: Default> Default for Shards<T> {
    fn default() -> Self {
        let count = (SHARDS_PER_THREAD * rayon::current_num_threads()).next_power_of_two();
        Self((0..count.clamp(*SHARDS.start(), *SHARDS.end())).map(|_| Mutex::default()).collect())
    }
}

impl<T> FromIterator<T> for Shards<T> {
    /// From all that [`Self::into_inner`] gave.
    fn from_iter<I: IntoIterator<Item = T>>(shards: I) -> Self {
        Self(shards.into_iter().map(Mutex::new).collect())
    }
}

impl<T> Shards<T> {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// It goes by bits that the tables within do not use.
    #[inline(always)]
    pub fn number_of(&self, hash: u64) -> usize {
        (hash >> 40) as usize & (self.0.len() - 1)
    }

    pub fn get_mut(&mut self, hash: u64) -> &mut T {
        let number = self.number_of(hash);
        self.0[number].get_mut().unwrap_or_else(PoisonError::into_inner)
    }

    /// Calls `fill` with each of the `parts` and the shard whose number it comes with. Unless the worker is to `wait`,
    /// the parts whose shards are in use are returned, for it to bring again next time.
    pub fn fill<P>(
        &self,
        mut parts: Vec<(usize, P)>,
        wait: bool,
        mut fill: impl FnMut(&mut T, &mut P),
    ) -> Vec<(usize, P)> {
        // Workers start at different shards, so that they do not follow each other from lock to lock.
        let first = rayon::current_thread_index().unwrap_or(0) * parts.len() / rayon::current_num_threads();
        let first = first.min(parts.len());
        parts.rotate_left(first);
        parts.retain_mut(|(number, part)| self.0[*number].try_lock().map(|mut shard| fill(&mut shard, part)).is_err());
        if wait {
            parts.drain(..).for_each(|(number, mut part)| fill(&mut lock(&self.0[number]), &mut part));
        }
        parts
    }

    /// Stops all workers that come to fill any.
    pub fn lock_all(&self) -> Vec<MutexGuard<'_, T>> {
        self.0.iter().map(lock).collect()
    }

    pub fn into_inner(self) -> impl Iterator<Item = T> {
        self.0.into_iter().map(|shard| shard.into_inner().unwrap_or_else(PoisonError::into_inner))
    }
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
