//! The counts that `perf record --stat` has the kernel write when a thread ends.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use fastreport_format::{Records, kind};
use fastreport_passes::model::Error;
use fastreport_passes::recording::Recording;
use fastreport_units::{Pid, Tid};

/// For each thread, its count of each event by the event's index.
pub type ThreadCounts = BTreeMap<(Pid, Tid), BTreeMap<usize, u64>>;

pub fn of(recording: &Recording) -> Result<ThreadCounts, Error> {
    let Some(index) = recording.records() else { return Ok(ThreadCounts::new()) };
    if !recording.counts.records.contains_key(&kind::READ) {
        return Ok(ThreadCounts::new());
    }
    let counts = Mutex::new(ThreadCounts::new());
    let add = |_: &_, records: Records<'_>| {
        for (_, record) in records.filter(|(_, record)| record.kind == kind::READ) {
            let mut from = record.reader();
            let Some((ids, value)) = from.task_ids().zip(from.u64()) else { continue };
            let mut counts = counts.lock().unwrap_or_else(PoisonError::into_inner);
            let event = index.container.decoder.trailer(&record).event;
            let sum = counts.entry((ids.pid, ids.tid)).or_default().entry(event).or_default();
            *sum = sum.saturating_add(value);
        }
    };
    index.visit_chunks(|_| true, add)?;
    Ok(counts.into_inner().unwrap_or_else(PoisonError::into_inner))
}
