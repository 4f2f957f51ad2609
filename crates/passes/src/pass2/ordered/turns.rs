//! Jobs that end in any order, and whose results are taken in turn.

use std::collections::BTreeMap;

/// How many jobs may have been started and not yet taken.
#[derive(Clone, Copy)]
pub(super) struct Lead {
    pub usual: usize,
    /// On a busy machine, a worker loses its core for as long as many jobs take. Then the others may get so far ahead.
    pub most: usize,
}

pub(super) struct Turns<T> {
    lead: Lead,
    pub started: usize,
    pub taken: usize,
    /// The results that wait, each by a number that the caller has for its job.
    done: BTreeMap<usize, T>,
}

impl<T> Turns<T> {
    pub fn new(lead: Lead) -> Self {
        Self { lead, started: 0, taken: 0, done: BTreeMap::new() }
    }

    /// `due` is the job whose result is to be taken next. While that is late, those that overtook it do not count.
    pub fn has_room(&self, due: usize) -> bool {
        let overtaking = if self.done.contains_key(&due) { 0 } else { self.done.len() };
        self.started - self.taken < self.lead.most.min(self.lead.usual + overtaking)
    }

    pub fn finish(&mut self, job: usize, result: T) {
        self.done.insert(job, result);
    }

    pub fn take(&mut self, due: usize) -> Option<T> {
        self.done.remove(&due).inspect(|_| self.taken += 1)
    }
}

#[test]
fn a_late_job_lets_more_start_but_a_slow_taker_does_not() {
    let started = |late: Option<usize>| {
        let mut turns = Turns::new(Lead { usual: 4, most: 9 });
        while turns.has_room(0) {
            if late != Some(turns.started) {
                turns.finish(turns.started, ());
            }
            turns.started += 1;
        }
        (turns.started, turns.take(0).is_some())
    };
    assert_eq!([None, Some(2), Some(0)].map(started), [(4, true), (4, true), (9, false)]);
}
