//! Going through a list whose items point to memory that is not in the caches.

const FETCHED_AHEAD: usize = 16;

/// The `items`, of which `fetch` gets each some steps before its turn.
#[inline(always)]
pub(crate) fn fetching<T>(items: &[T], fetch: impl Fn(&T)) -> impl Iterator<Item = &T> {
    let mut ahead = items.iter();
    ahead.by_ref().take(FETCHED_AHEAD).for_each(&fetch);
    items.iter().inspect(move |_| ahead.next().into_iter().for_each(&fetch))
}
