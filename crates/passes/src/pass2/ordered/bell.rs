//! How idle workers wait for a job of any kind. To wait on each queue would take two of its locks, for every job.

use crossbeam_channel::{Receiver, Sender, bounded};

/// Clones share it.
#[derive(Clone)]
pub(super) struct Bell {
    ring: Sender<()>,
    rung: Receiver<()>,
}

impl Default for Bell {
    fn default() -> Self {
        let (ring, rung) = bounded(rayon::current_num_threads());
        Self { ring, rung }
    }
}

impl Bell {
    /// Has one more worker look at the queues, unless all will anyway.
    pub fn ring(&self) {
        _ = self.ring.try_send(());
    }

    /// For a worker that has found all queues empty. They may still be when it returns.
    pub fn wait(&self) {
        _ = self.rung.recv();
    }
}
