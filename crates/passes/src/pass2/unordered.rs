//! A pass whose sinks take samples in any order.

use std::convert::identity;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fastreport_parallel::map_all;
use fastreport_profile::Trust;

use super::memo::{Kept, Log};
use super::pass::Pass;
use super::resolver::Resolver;
use super::sink::Sink;
use super::tally::summarize;
use super::units::{Queue, Worker};
use crate::model::Error;
use crate::recording::Recording;

/// Gives every sample of `pass` to one of the sinks that `make` makes, at most one for each thread.
pub fn run<S: Sink>(recording: &Recording, pass: &Pass, make: impl Fn() -> S + Sync) -> Result<(Vec<S>, Trust), Error> {
    run_and(recording, pass, make, identity)
}

/// [`run`], for sinks that hand in their results as they finish. Each is freed by its worker.
pub fn run_to_end<S: Sink>(recording: &Recording, pass: &Pass, make: impl Fn() -> S + Sync) -> Result<Trust, Error> {
    Ok(run_and(recording, pass, make, drop)?.1)
}

fn run_and<S: Sink, T: Send>(
    recording: &Recording,
    pass: &Pass,
    make: impl Fn() -> S + Sync,
    keep: impl Fn(S) -> T + Sync,
) -> Result<(Vec<T>, Trust), Error> {
    recording.check_open()?;
    if let Some(Kept { logs, trust }) = pass.memo.as_ref().and_then(|memo| memo.0.get()) {
        return Ok((replay(recording, pass, logs, make).into_iter().map(keep).collect(), trust.clone()));
    }
    let start = || {
        // Making it may take a glance, whose resolver is then gone before this one comes.
        let sink = make();
        let mut resolver = Resolver::new(recording, pass);
        resolver.log = pass.memo.as_ref().map(|_| Log::new(&recording.session));
        (Worker::new(resolver), sink)
    };
    let queue = Queue::new(recording, pass);
    let workers = queue.workers();
    let failed = AtomicBool::new(false);
    let work = |index| {
        let mut state = None;
        for job in queue.jobs(index, workers).take_while(|_| !failed.load(Relaxed)) {
            let (worker, sink) = state.get_or_insert_with(start);
            worker.run(&queue, job, sink).inspect_err(|_| failed.store(true, Relaxed))?;
        }
        Ok(state.map(|(mut worker, mut sink)| {
            worker.resolver.release_repeats(&mut sink);
            sink.finish();
            (keep(sink), worker.resolver.tally, worker.resolver.log)
        }))
    };
    let run_all = || map_all(0..workers, work).into_iter().collect::<Result<Vec<_>, Error>>();
    let done = recording.session.progress.phase("samples", queue.len() as u64, run_all)?;
    let (sinks, tallies, logs): (Vec<_>, Vec<_>, Vec<_>) = done.into_iter().flatten().collect();
    let trust = summarize(recording, tallies);
    if let (Some(memo), Some(logs)) = (&pass.memo, logs.into_iter().collect()) {
        memo.0.get_or_init(|| Kept { logs, trust: trust.clone() });
    }
    Ok((sinks, trust))
}

fn replay<S: Sink>(recording: &Recording, pass: &Pass, logs: &[Log], make: impl Fn() -> S + Sync) -> Vec<S> {
    let work = |log: &Log| {
        let mut resolver = Resolver::new(recording, pass);
        let mut sink = make();
        for (raw, scheduling) in log.samples() {
            resolver.scheduling = scheduling;
            resolver.resolve_now(&raw, &mut sink);
        }
        sink.finish();
        sink
    };
    map_all(logs, work)
}
