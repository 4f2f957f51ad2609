//! Starting the workers. Hundreds take longer than pass one, so they start each other while the first are at work.

use std::{io, thread};

use crossbeam_channel::{Receiver, unbounded};
use rayon::{ThreadBuilder, ThreadPoolBuilder};

const STARTED_BY_EACH: usize = 8;
/// The last that the usual limit allows.
const LAST_DESCRIPTOR: i32 = 1023;

/// Sets up rayon's global pool, with a thread for each CPU if `threads` is zero. It returns once the first has started.
/// Any that cannot be started leave their share to the others.
pub fn start(threads: usize) -> io::Result<()> {
    // A recording has a file for each CPU. Once there are threads, Linux waits 10 ms or so each time that it has to double
    // the table of descriptors.
    _ = rustix::io::fcntl_dupfd_cloexec(io::stderr(), LAST_DESCRIPTOR);
    let (announce, unstarted) = unbounded();
    // If no thread is left to start a worker, the pool must still be made.
    let put_off = move |worker| announce.send(worker).or(Ok(()));
    // This waits until all are running.
    thread::Builder::new()
        .spawn(move || ThreadPoolBuilder::new().num_threads(threads).spawn_handler(put_off).build_global())?;
    start_next(&unstarted)
}

fn start_next(unstarted: &Receiver<ThreadBuilder>) -> io::Result<()> {
    let Ok(worker) = unstarted.recv() else { return Ok(()) };
    let unstarted = unstarted.clone();
    let run = move || {
        _ = (0..STARTED_BY_EACH).try_for_each(|_| start_next(&unstarted));
        drop(unstarted);
        worker.run();
    };
    thread::Builder::new().spawn(run).map(drop)
}
