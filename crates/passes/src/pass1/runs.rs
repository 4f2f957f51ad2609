//! A long list in the runs that it was collected in. Sorting does not join them: each job takes one range of the order
//! from all runs.

use rayon::prelude::*;

/// The longest run.
const RUN_ITEMS: usize = 1 << 15;
/// A job of sorting gets about so many items, or more where there would be too many jobs to look into each run.
const JOB_ITEMS: usize = 1 << 12;
const MOST_JOBS: usize = 1 << 12;
/// So many keys for each job help to choose where it ends.
const PICKS_PER_JOB: usize = 8;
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
    #[inline]
    pub fn push(&mut self, item: T) {
        match self.0.last_mut() {
            Some(last) if last.len() < RUN_ITEMS => last.push(item),
            _ => self.0.push(vec![item]),
        }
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
    /// All items, in successive parts of about `least` or more. Those do not depend on the number of threads.
    pub fn jobs(&self, least: usize) -> impl ParallelIterator<Item = impl Iterator<Item = &T>> {
        let mut length = 0;
        let jobs = self.0.split_inclusive(|run| {
            length += run.len();
            let is_full = length >= least;
            if is_full {
                length = 0;
            }
            is_full
        });
        Vec::from_iter(jobs).into_par_iter().map(|runs| runs.iter().flatten())
    }

    /// Removes the items for which `is_wanted` holds, and returns them in order.
    pub fn extract(&mut self, is_wanted: impl Fn(&T) -> bool + Sync) -> Vec<T> {
        let wanted = self.0.par_iter_mut().flat_map_iter(|run| run.extract_if(.., |item| is_wanted(item)));
        wanted.collect()
    }

    /// A stable sort. Successive parts of the result go to `make` on any core, and what it returns goes to `take` in
    /// order.
    pub fn sort_into<K: Ord + Copy + Send + Sync, R: Send>(
        self,
        key: impl Fn(&T) -> K + Sync,
        make: impl Fn(&mut dyn Iterator<Item = &T>) -> R + Sync,
        take: impl FnMut(Vec<R>),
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
        mut take: impl FnMut(Vec<R>),
    ) {
        let mut runs = self.0;
        runs.par_iter_mut().for_each(|run| run.sort_by_key(&key));
        let mut picks = Vec::from_iter(runs.iter().flatten().step_by(job_items / PICKS_PER_JOB).map(&key));
        picks.sort_unstable();
        // Each job goes from its start up to the next one's.
        let starts = Vec::from_iter(picks.into_iter().step_by(PICKS_PER_JOB));
        let position = |run: &[T], job: usize| match (starts.get(job), run) {
            (Some(&start), [first, ..]) if job == 0 || start <= key(first) => 0,
            (Some(&start), [.., last]) if start <= key(last) => run.partition_point(|item| key(item) < start),
            _ => run.len(),
        };
        let wave_jobs = wave_items / job_items;
        for first in (0..starts.len()).step_by(wave_jobs) {
            let end = starts.len().min(first + wave_jobs);
            let sort = |job| {
                let parts = runs.iter().map(|run| &run[position(run, job)..position(run, job + 1)]);
                let mut keyed = Vec::with_capacity(2 * job_items);
                parts.for_each(|part| keyed.extend(part.iter().map(|item| (key(item), item))));
                keyed.sort_by_key(|&(key, _)| key);
                make(&mut keyed.into_iter().map(|(_, item)| item))
            };
            let made = (first..end).into_par_iter().map(sort).collect();
            let used_up = Vec::from_iter(runs.extract_if(.., |run| position(run, end) == run.len()));
            used_up.into_par_iter().for_each(drop);
            take(made);
        }
    }
}

#[test]
fn sorting_is_stable_however_the_runs_jobs_and_waves_are_cut() {
    for (keys, run_items) in [(1, 100), (7, 1), (100_000, 37), (100_000, 3000)] {
        let items =
            Vec::from_iter((0..3000u32).map(|index| (index.wrapping_mul(2_654_435_761) % keys + index / 500, index)));
        let mut runs = Runs(items.chunks(run_items).map(<[_]>::to_vec).collect());
        let in_jobs: Vec<_> = runs.jobs(200).flatten_iter().copied().collect();
        assert_eq!(in_jobs, items);
        let (first, mut expected): (Vec<_>, Vec<_>) = items.iter().partition(|item| item.1 < 150);
        assert_eq!(runs.extract(|item| item.1 < 150), first);
        expected.sort_by_key(|item| item.0);
        let mut parts = Vec::new();
        runs.sort_in_steps(40, 400, |item| item.0, |part| Vec::from_iter(part.copied()), |wave| parts.extend(wave));
        assert_eq!(parts.concat(), expected);
        assert!(keys < 1000 || parts.iter().all(|part| part.len() < 200));
    }
}
