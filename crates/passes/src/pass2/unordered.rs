//! A pass whose sinks take samples in any order.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fastreport_profile::Trust;
use rayon::prelude::*;

use super::pass::Pass;
use super::resolver::Resolver;
use super::sink::Sink;
use super::tally::summarize;
use super::units::{Queue, Worker};
use crate::model::Error;
use crate::recording::Recording;

/// Gives every sample of `pass` to one of the sinks that `make` makes, at most one for each thread.
pub fn run<S: Sink>(recording: &Recording, pass: &Pass, make: impl Fn() -> S + Sync) -> Result<(Vec<S>, Trust), Error> {
    recording.check_open()?;
    let queue = Queue::new(recording, pass);
    let failed = AtomicBool::new(false);
    let work = |index| {
        let mut state = None;
        while !failed.load(Relaxed)
            && let Some(job) = queue.next(index)
        {
            let (worker, sink) = state.get_or_insert_with(|| (Worker::new(Resolver::new(recording, pass)), make()));
            worker.run(&queue, job, sink).inspect_err(|_| failed.store(true, Relaxed))?;
        }
        Ok(state.map(|(mut worker, mut sink)| {
            worker.resolver.release_repeats(&mut sink);
            sink.finish();
            (sink, worker.resolver.tally)
        }))
    };
    let workers = (0..rayon::current_num_threads()).into_par_iter().with_max_len(1);
    let run_all = || workers.map(work).collect::<Result<Vec<_>, Error>>();
    let done = recording.session.progress.phase("samples", queue.len() as u64, run_all)?;
    let (sinks, tallies): (_, Vec<_>) = done.into_iter().flatten().unzip();
    Ok((sinks, summarize(recording, tallies)))
}
