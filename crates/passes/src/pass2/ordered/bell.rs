//! How idle workers wait for a job of any kind.
//!
//! Waking one is a system call. The writer, who has no time to spare, wakes only the first, and they wake each other.
//! A channel would leave all to the writer, and under the lock that the workers need.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

const WOKEN_BY_EACH: usize = 2;

/// Clones share it.
#[derive(Clone, Default)]
pub(super) struct Bell(Arc<(Mutex<State>, Condvar)>);

#[derive(Default)]
struct State {
    unanswered_rings: usize,
    sleepers: usize,
    /// Those of the sleepers that have been woken, and have yet to run.
    woken: usize,
}

impl Bell {
    /// Has one more worker look at the queues, unless all will anyway.
    pub fn ring(&self) {
        let mut state = self.lock();
        state.unanswered_rings = rayon::current_num_threads().min(state.unanswered_rings + 1);
        if state.woken == 0 {
            self.wake(state, 1);
        }
    }

    /// Has every worker look at the queues.
    pub fn ring_for_all(&self) {
        let mut state = self.lock();
        state.unanswered_rings = rayon::current_num_threads();
        self.wake(state, WOKEN_BY_EACH);
    }

    /// For a worker that has found all queues empty. They may still be when it returns.
    pub fn wait(&self) {
        let mut state = self.lock();
        while state.unanswered_rings == 0 {
            state.sleepers += 1;
            state = self.0.1.wait(state).unwrap_or_else(PoisonError::into_inner);
            state.sleepers -= 1;
            state.woken = state.woken.saturating_sub(1);
        }
        state.unanswered_rings -= 1;
        self.wake(state, WOKEN_BY_EACH);
    }

    fn wake(&self, mut state: MutexGuard<'_, State>, most: usize) {
        let count = state.unanswered_rings.min(state.sleepers).saturating_sub(state.woken).min(most);
        state.woken += count;
        drop(state);
        (0..count).for_each(|_| self.0.1.notify_one());
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[test]
fn every_ring_lets_one_worker_go_whenever_it_began_to_wait() {
    const WORKERS: usize = 8;
    let pool = rayon::ThreadPoolBuilder::new().num_threads(WORKERS).build().unwrap();
    let bell = Bell::default();
    let ring_for_each = || (0..WORKERS).for_each(|_| bell.ring());
    for (early, at_once) in (0..=WORKERS).cycle().zip([false, true].repeat(100)) {
        std::thread::scope(|scope| {
            (0..early).for_each(|_| _ = scope.spawn(|| bell.wait()));
            pool.install(|| if at_once { bell.ring_for_all() } else { ring_for_each() });
            (early..WORKERS).for_each(|_| _ = scope.spawn(|| bell.wait()));
        });
        let state = bell.lock();
        assert_eq!((state.unanswered_rings, state.sleepers, state.woken), (0, 0, 0));
    }
}
