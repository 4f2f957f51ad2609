//! The order in which units are started, so that their items can be merged as they come.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use fastreport_units::{TimeRange, Timestamp};

use super::text::Rank;
use crate::pass2::pass::Pass;
use crate::pass2::units::{Queue, UnitTimes};
use crate::recording::Recording;

/// How many units may overlap, beyond a few for each CPU, before time is cut into windows that are read in turn.
const MAX_OVERLAP: usize = 256;

/// For each unit, a rank that none of its items precedes, in the order that the units are to be started.
pub(super) fn schedule(recording: &Recording, queue: &Queue<'_>) -> Vec<Rank> {
    let mut ranks = Vec::<Rank>::with_capacity(queue.len());
    for (index, unit) in queue.units.iter().enumerate().rev() {
        let UnitTimes { samples, side_band } = queue.times(index);
        let earliest = (samples.first, true).min((side_band.first, false));
        let (time, is_sample) = if recording.machine.has_times() { earliest } else { (Timestamp::NONE, true) };
        let mut rank = Rank { time, is_sample, unit: index as u32 };
        // A compressed unit must start before the rest of its stream, however early they reach.
        if let Some(next) = ranks.last()
            && unit.sequence.is_some()
            && queue.units[index + 1].sequence == unit.sequence
        {
            rank = rank.min(Rank { unit: rank.unit, ..*next });
        }
        ranks.push(rank);
    }
    ranks.sort_unstable();
    ranks
}

/// All of time, unless the records are in such disorder that merging them at once would hold too many.
pub(super) fn windows(recording: &Recording, pass: &Pass) -> Vec<TimeRange> {
    if !recording.machine.has_times() {
        return vec![TimeRange::ALL];
    }
    let queue = Queue::new(recording, pass);
    let mut open = BinaryHeap::new();
    let mut overlap = 0;
    let mut times = TimeRange::EMPTY;
    for rank in schedule(recording, &queue) {
        let UnitTimes { samples, side_band } = queue.times(rank.unit as usize);
        let last = samples.last.max(side_band.last);
        while open.peek().is_some_and(|&Reverse(last)| last <= rank.time) {
            open.pop();
        }
        open.push(Reverse(last));
        overlap = overlap.max(open.len());
        times = times.hull(TimeRange { first: samples.first, last });
    }
    let cpus = recording.container().map_or(0, |container| {
        container.streams.len().max(container.features.cpus().map_or(0, |(cpus, _)| cpus.min(4096) as usize))
    });
    let count = overlap.div_ceil(MAX_OVERLAP + 4 * cpus).max(1) as u64;
    let step = (times.nanoseconds() / count).saturating_add(1);
    let edge = |index: u64| times.first.saturating_add(step.saturating_mul(index));
    let window = |index| TimeRange {
        first: if index == 0 { Timestamp::NONE } else { edge(index) },
        last: if index + 1 == count { Timestamp::MAX } else { edge(index + 1).saturating_sub(1) },
    };
    (0..count).map(window).collect()
}
