//! A long list in the runs that it was collected in. Sorting does not join them: each job takes one range of the order
//! from all runs.

use fastreport_parallel::{JOB_ITEMS, Ranges, map_all, map_light};

/// The longest run.
const RUN_ITEMS: usize = 1 << 15;
const SHORT_RUN_ITEMS: usize = 1 << 11;
/// Each job of sorting looks into every run.
const MOST_JOBS: usize = 1 << 12;
/// Sorting goes in waves of at least so many items, and frees the runs that each has used up.
const WAVE_ITEMS: usize = 1 << 19;
const MOST_WAVES: usize = 6;

pub(crate) struct Runs<T>(Vec<Vec<T>>);

impl<T> Default for Runs<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> FromIterator<T> for Runs<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        let mut runs = Self::default();
        items.into_iter().for_each(|item| runs.push(item));
        runs
    }
}

impl<T> Runs<T> {
    #[inline(always)]
    pub fn push(&mut self, item: T) {
        match self.0.last_mut() {
            Some(last) if last.len() < last.capacity() => last,
            _ => self.make_room(),
        }
        .push(item);
    }

    /// Most runs stay short. The others get all their room at once.
    #[cold]
    fn make_room(&mut self) -> &mut Vec<T> {
        if self.0.last().is_none_or(|last| last.len() >= RUN_ITEMS) {
            return self.0.push_mut(Vec::with_capacity(SHORT_RUN_ITEMS));
        }
        let last = self.0.len() - 1;
        let run = &mut self.0[last];
        run.reserve_exact(RUN_ITEMS - run.len());
        run
    }

    /// Gives back the room for more.
    pub fn shrink_to_fit(&mut self) {
        self.0.iter_mut().for_each(Vec::shrink_to_fit);
    }

    pub fn append(&mut self, later: Self) {
        self.0.extend(later.0);
    }

    pub fn count(&self) -> usize {
        self.0.iter().map(Vec::len).sum()
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().flatten()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.0.iter_mut().flatten()
    }

    pub fn into_vec(self) -> Vec<T> {
        self.0.into_iter().flatten().collect()
    }
}

impl<T: Send + Sync> Runs<T> {
    /// Removes the items for which `is_wanted` holds, and returns them in order.
    pub fn extract(&mut self, is_wanted: impl Fn(&T) -> bool + Sync) -> Vec<T> {
        let wanted =
            map_light(&mut self.0, |run| run.len(), |run| Vec::from_iter(run.extract_if(.., |item| is_wanted(item))));
        wanted.into_iter().flatten().collect()
    }

    /// A stable sort. Successive parts of the result go to `make` on any core, and what it returns goes to `take` in
    /// order.
    pub fn sort_into<K: Ord + Copy + Send + Sync, R: Send>(
        self,
        key: impl Fn(&T) -> K + Sync,
        make: impl Fn(&mut dyn Iterator<Item = &T>) -> R + Sync,
        take: impl FnMut(Vec<R>) + Send,
    ) {
        let count = self.count();
        self.sort_in_steps(JOB_ITEMS.max(count / MOST_JOBS), WAVE_ITEMS.max(count / MOST_WAVES), key, make, take);
    }

    fn sort_in_steps<K: Ord + Copy + Send + Sync, R: Send>(
        self,
        job_items: usize,
        wave_items: usize,
        key: impl Fn(&T) -> K + Sync,
        make: impl Fn(&mut dyn Iterator<Item = &T>) -> R + Sync,
        mut take: impl FnMut(Vec<R>) + Send,
    ) {
        let mut runs = self.0;
        // Most are nearly in order.
        map_light(&mut runs, |run| run.len(), |run| run.sort_by_key(&key));
        let ranges = Ranges::of(&runs, job_items, &key);
        let wave_jobs = wave_items / job_items;
        let mut made = Vec::new();
        for first in (0..ranges.count()).step_by(wave_jobs) {
            let end = ranges.count().min(first + wave_jobs);
            let sort = |job| {
                let parts = runs.iter().map(|run| ranges.part(job, run, &key));
                let mut keyed = Vec::with_capacity(2 * job_items);
                parts.for_each(|part| keyed.extend(part.iter().map(|item| (key(item), item))));
                keyed.sort_by_key(|&(key, _)| key);
                make(&mut keyed.into_iter().map(|(_, item)| item))
            };
            (made, ()) = rayon::join(|| map_all(first..end, sort), || take(made));
            map_light(runs.extract_if(.., |run| ranges.count_before(end, run, &key) == run.len()), Vec::len, drop);
        }
        take(made);
    }
}

#[test]
fn sorting_is_stable_however_the_runs_jobs_and_waves_are_cut() {
    for (keys, run_items) in [(1, 100), (7, 1), (100_000, 37), (100_000, 3000)] {
        let items =
            Vec::from_iter((0..3000u32).map(|index| (index.wrapping_mul(2_654_435_761) % keys + index / 500, index)));
        let mut runs = Runs(items.chunks(run_items).map(<[_]>::to_vec).collect());
        let (first, mut expected): (Vec<_>, Vec<_>) = items.iter().partition(|item| item.1 < 150);
        assert_eq!(runs.extract(|item| item.1 < 150), first);
        expected.sort_by_key(|item| item.0);
        let mut parts = Vec::new();
        runs.sort_in_steps(40, 400, |item| item.0, |part| Vec::from_iter(part.copied()), |wave| parts.extend(wave));
        assert_eq!(parts.concat(), expected);
        assert!(keys < 1000 || parts.iter().all(|part| part.len() < 200));
    }
}
