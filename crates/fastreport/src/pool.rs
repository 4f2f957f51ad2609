//! Starting the workers. Hundreds take longer than pass one, so they start each other while the first are at work.

use std::{io, thread};

use crossbeam_channel::{Receiver, unbounded};
use rayon::{ThreadBuilder, ThreadPoolBuilder};

use crate::{allocator, heaps};

const STARTED_BY_EACH: usize = 8;
/// The last that the usual limit allows.
const LAST_DESCRIPTOR: i32 = 1023;

/// The workers of rayon's global pool that have no thread yet.
#[derive(Clone)]
pub struct Unstarted(Receiver<ThreadBuilder>);

/// Sets up the pool, with a worker for each CPU if `threads` is zero, and starts the first.
pub fn build(threads: usize) -> io::Result<Unstarted> {
    // A recording has a file for each CPU. Once there are threads, Linux waits 10 ms or so each time that it has to double
    // the table of descriptors.
    _ = rustix::io::fcntl_dupfd_cloexec(io::stderr(), LAST_DESCRIPTOR);
    let (announce, unstarted) = unbounded();
    // If no thread is left to start a worker, the pool must still be made.
    let put_off = move |worker| announce.send(worker).or(Ok(()));
    thread::Builder::new().spawn(move || {
        // This waits until all are running.
        _ = ThreadPoolBuilder::new().num_threads(threads).spawn_handler(put_off).build_global();
        heaps::keep_less_room();
    })?;
    let unstarted = Unstarted(unstarted);
    unstarted.start_next(|_| ())?;
    allocator::expect_workers(rayon::current_num_threads());
    heaps::expect_workers(rayon::current_num_threads());
    Ok(unstarted)
}

impl Unstarted {
    /// Starts them once `wait_for_jobs` returns. Any sooner, they would spin, fall asleep, and have to be woken one by
    /// one. Any that cannot be started leave their share to the others.
    pub fn start_after(self, wait_for_jobs: impl FnOnce() + Send + 'static) {
        _ = self.start_next(|others| {
            wait_for_jobs();
            others.start_some();
        });
    }

    fn start_some(self) {
        _ = (0..STARTED_BY_EACH).try_for_each(|_| self.start_next(Self::start_some));
    }

    /// Starts one, whose thread `first` gets the others.
    fn start_next(&self, first: impl FnOnce(Self) + Send + 'static) -> io::Result<()> {
        let Ok(worker) = self.0.recv() else { return Ok(()) };
        let others = self.clone();
        let run = move || {
            first(others);
            worker.run();
        };
        thread::Builder::new().spawn(run).map(drop)
    }
}
