//! Cutting work into jobs, and starting them.

use std::ops::RangeInclusive;

use rayon::Scope;
use rayon::prelude::*;

/// Fewer items than this are not worth a job of their own.
pub const JOB_ITEMS: usize = 1 << 14;
/// The same for *light* work, which only renumbers or looks at each item.
pub const LIGHT_JOB_ITEMS: usize = 1 << 15;
/// Fewer items are sorted sooner than they are halved and another worker wakes.
pub const LEAST_SORTED_IN_PARALLEL: usize = 2 * LIGHT_JOB_ITEMS;
const MOST_JOBS: usize = 256;
/// A worker offers jobs to the others in at most so many groups.
const GROUPS: usize = 8;

/// How many of so many `items` make a job. It does not depend on the number of threads.
pub fn job_items(items: usize) -> usize {
    JOB_ITEMS.max(items / MOST_JOBS)
}

/// How many workers the caller can count on. One that is on the pool is one of many, as in a batch, and the others have
/// the cores.
pub fn own_workers() -> usize {
    if rayon::current_thread_index().is_some() { 1 } else { rayon::current_num_threads() }
}

/// One worker's part of what `all` may keep to themselves, within `bounds`.
pub fn worker_share(all: usize, bounds: RangeInclusive<usize>) -> usize {
    (all / rayon::current_num_threads()).clamp(*bounds.start(), *bounds.end())
}

/// Calls `work` with each of the `jobs` on the pool, and returns the results in order.
pub fn map_all<T: Send, R: Send>(jobs: impl IntoIterator<Item = T>, work: impl Fn(T) -> R + Sync) -> Vec<R> {
    let mut slots = Vec::from_iter(jobs.into_iter().map(|job| (Some(job), None)));
    let run = &|(job, result): &mut (Option<T>, Option<R>)| *result = job.take().map(&work);
    rayon::scope(|scope| offer(scope, &mut slots, run));
    slots.into_iter().filter_map(|(_, result)| result).collect()
}

/// Splits the `slots` into a few groups, and goes on with the last. Whoever takes another does the same.
///
/// A parallel iterator would halve them, and each of its many steps waits for the worker that it woke to get a core. If
/// one worker offered them all, it would wake the others in turn, under locks for which they queue if it loses its own.
fn offer<'scope, Slot: Send>(
    scope: &Scope<'scope>,
    slots: &'scope mut [Slot],
    run: &'scope (impl Fn(&mut Slot) + Sync),
) {
    if slots.len() <= 1 {
        return slots.iter_mut().for_each(run);
    }
    let mut groups = slots.chunks_mut(slots.len().div_ceil(GROUPS));
    let own = groups.next_back().unwrap_or_default();
    groups.for_each(|group| scope.spawn(move |scope| offer(scope, group, run)));
    offer(scope, own, run);
}

/// [`map_all`], for light work on `parts` that have so many `items`. Small ones share a job.
pub fn map_light<T: Send, R: Send>(
    parts: impl IntoIterator<Item = T>,
    items: impl Fn(&T) -> usize,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    map_packed(parts, items, LIGHT_JOB_ITEMS, work)
}

/// The same for any work, of which so many `job_items` make a job.
pub fn map_packed<T: Send, R: Send>(
    parts: impl IntoIterator<Item = T>,
    items: impl Fn(&T) -> usize,
    job_items: usize,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    let jobs = pack(parts, items, job_items);
    map_all(jobs, |parts| Vec::from_iter(parts.into_iter().map(&work))).into_iter().flatten().collect()
}

/// Puts successive `parts` together, up to so many `job_items`. A part that has more stays alone.
pub fn pack<T>(parts: impl IntoIterator<Item = T>, items: impl Fn(&T) -> usize, job_items: usize) -> Vec<Vec<T>> {
    let mut jobs = Vec::<Vec<T>>::new();
    let mut room = 0;
    for part in parts {
        let items = items(&part);
        match jobs.last_mut() {
            Some(last) if items <= room => last.push(part),
            _ => {
                jobs.push(vec![part]);
                room = job_items;
            }
        }
        room = room.saturating_sub(items);
    }
    jobs
}

/// Sorts `items` by a `key` that is quick to compare.
pub fn sort_light<T: Send, K: Ord>(items: &mut [T], key: impl Fn(&T) -> K + Sync) {
    if items.len() < LEAST_SORTED_IN_PARALLEL {
        items.sort_unstable_by_key(key)
    } else {
        items.par_sort_unstable_by_key(key)
    }
}

/// Joins `parts`, and frees them a few at a time, so that little is held twice.
pub fn join_all<T: Copy + Send + Sync>(parts: Vec<Vec<T>>) -> Vec<T> {
    const STEP_BYTES: usize = 8 << 20;
    let count = parts.iter().map(Vec::len).sum::<usize>();
    let mut all = Vec::with_capacity(count);
    let steps = (count * size_of::<T>() / STEP_BYTES).clamp(1, 8);
    let at_once = parts.len().div_ceil(steps);
    let mut parts = parts.into_iter();
    while parts.len() > 0 {
        let some = Vec::from_iter(parts.by_ref().take(at_once));
        append_all(&mut all, &Vec::from_iter(some.iter().map(Vec::as_slice)));
    }
    all
}

/// Appends `parts` to `all`. Most of the time goes to the first touch of each page, so that is spread too.
pub fn append_all<'a, T: Copy + Send + Sync>(all: &mut Vec<T>, parts: &[&'a [T]]) {
    let count = parts.iter().map(|part| part.len()).sum::<usize>();
    let ends = Vec::from_iter(parts.iter().scan(0, |end, part| {
        *end += part.len();
        Some(*end)
    }));
    // A job goes through its positions in order, so it keeps what is left of the part that it is in.
    let item = |rest: &mut &'a [T], position: usize| {
        if rest.is_empty() {
            let number = ends.partition_point(|&end| end <= position);
            *rest = &parts[number][parts[number].len() - (ends[number] - position)..];
        }
        let item = rest[0];
        *rest = &rest[1..];
        item
    };
    all.par_extend((0..count).into_par_iter().with_min_len(LIGHT_JOB_ITEMS).map_init(|| &[][..], item));
}

#[test]
fn light_parts_of_any_size_keep_their_order() {
    let sizes = [0, 1, LIGHT_JOB_ITEMS - 1, 1, 3 * LIGHT_JOB_ITEMS, 0, LIGHT_JOB_ITEMS / 2, LIGHT_JOB_ITEMS / 2, 7];
    assert_eq!(map_light(sizes, |&size| size, |size| size + 1), sizes.map(|size| size + 1));
}

#[test]
fn appended_parts_are_whole_where_jobs_start_within_them() {
    let expected = Vec::from_iter(0..9 * LIGHT_JOB_ITEMS);
    let parts = Vec::from_iter(expected[3..].chunks(7001).flat_map(|part| [part, &[]]));
    let mut all = expected[..3].to_vec();
    append_all(&mut all, &parts);
    assert!(all == expected);
}
