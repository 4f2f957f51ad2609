//! How idle workers wait for a job of any kind. A channel would wake them while it holds the lock that the others need.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

/// Clones share it.
#[derive(Clone, Default)]
pub(super) struct Bell(Arc<(Mutex<State>, Condvar)>);

#[derive(Default)]
struct State {
    unanswered_rings: usize,
    sleepers: usize,
}

impl Bell {
    /// Has one more worker look at the queues, unless all will anyway.
    pub fn ring(&self) {
        let mut state = self.lock();
        let wakes = state.unanswered_rings < state.sleepers;
        state.unanswered_rings = rayon::current_num_threads().min(state.unanswered_rings + 1);
        drop(state);
        if wakes {
            self.0.1.notify_one();
        }
    }

    /// For a worker that has found all queues empty. They may still be when it returns.
    pub fn wait(&self) {
        let mut state = self.lock();
        state.sleepers += 1;
        state = self.0.1.wait_while(state, |state| state.unanswered_rings == 0).unwrap_or_else(PoisonError::into_inner);
        state.sleepers -= 1;
        state.unanswered_rings -= 1;
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
