//! Joining call stacks across pieces and CPUs.
//!
//! A thread's stack at some point depends on all that it ran before, anywhere. So each piece is first boiled down to
//! its *stints*: for each stretch of one runner, the calls that it left open and the returns from calls before it.
//! Played in order of time, they give the stack at the start of every stint.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastreport_units::{Cpu, RuntimeAddr, Tid, Timestamp};

use super::steps::Runner;
use crate::sample::Flags;
use crate::synthesis::CallStack;

/// How far back a return looks for its call within a stint.
const SEARCHED: usize = 256;
/// A stint with more changes than this keeps only the later ones.
const MOST_CHANGES: usize = 8192;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Change {
    Call { after: RuntimeAddr },
    Return { from: RuntimeAddr, to: RuntimeAddr },
    Forget,
}

#[derive(Debug)]
pub(super) struct Stint {
    runner: Runner,
    start: Timestamp,
    changes: Vec<Change>,
}

impl Stint {
    pub fn new(runner: Runner, start: Timestamp) -> Self {
        Self { runner, start, changes: Vec::new() }
    }

    /// As [`CallStack::follow`].
    #[inline]
    pub fn follow(&mut self, flags: Flags, after: RuntimeAddr, to: RuntimeAddr) {
        if CallStack::is_entered_by(flags, after, to) {
            self.add(Change::Call { after });
        } else if flags.has(Flags::RETURN | Flags::TRACE_BEGIN) {
            match self.changes.iter().rev().take(SEARCHED).position(|&change| change == Change::Call { after: to }) {
                Some(later) => self.changes.truncate(self.changes.len() - 1 - later),
                None => self.add(Change::Return { from: after, to }),
            }
        }
    }

    pub fn forget(&mut self) {
        self.changes.clear();
        self.changes.push(Change::Forget);
    }

    #[inline]
    fn add(&mut self, change: Change) {
        if self.changes.len() == MOST_CHANGES {
            self.changes.splice(..MOST_CHANGES / 2, [Change::Forget]);
        }
        self.changes.push(change);
    }
}

/// For each piece, the stack at the start of each of its stints.
pub(super) fn stacks_at_starts(pieces: Vec<Vec<Stint>>) -> Vec<Vec<Arc<CallStack>>> {
    let mut order = Vec::new();
    for (piece, stints) in pieces.iter().enumerate() {
        order.extend(stints.iter().enumerate().map(|(number, stint)| (stint.start, piece, number)));
    }
    order.sort_unstable();
    let empty = Arc::new(CallStack::default());
    let mut starts: Vec<_> = pieces.iter().map(|stints| vec![empty.clone(); stints.len()]).collect();
    let mut threads = BTreeMap::new();
    for (_, piece, number) in order {
        let Stint { runner, changes, .. } = &pieces[piece][number];
        // Each CPU has an idle task of its own.
        let cpu = if runner.task.tid == Tid::IDLE || runner.task.tid.is_none() { runner.cpu } else { Cpu::NONE };
        let stack = threads.entry((runner.task.tid, cpu, runner.program)).or_insert_with(|| empty.clone());
        starts[piece][number] = stack.clone();
        for change in changes {
            match *change {
                Change::Call { after } => Arc::make_mut(stack).call(after),
                Change::Return { from, to } => Arc::make_mut(stack).come_back(from, to),
                Change::Forget => *stack = empty.clone(),
            }
        }
    }
    starts
}
