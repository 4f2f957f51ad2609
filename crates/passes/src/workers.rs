//! Starting a pass's loop on every core.

/// Calls `work` with each number below `count`, side by side, and returns the results in order.
///
/// All are offered at once. A parallel iterator would halve them step by step, and each step waits for the worker that
/// it woke to get a core, which on a busy machine takes milliseconds.
pub(crate) fn on_workers<T: Send>(count: usize, work: impl Fn(usize) -> T + Sync) -> impl Iterator<Item = T> {
    let mut results = Vec::from_iter((0..count).map(|_| None));
    let work = &work;
    rayon::scope(|scope| {
        for (number, result) in results.iter_mut().enumerate() {
            scope.spawn(move |_| *result = Some(work(number)));
        }
    });
    results.into_iter().flatten()
}
