//! What one reading of the samples covers.

use fastreport_units::{Cpu, Moment, Span, TimeRange, Timestamp};

use super::memo::Memo;
use crate::session::CancelToken;

/// The CPUs from `first` to `last`, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CpuRange {
    pub first: Cpu,
    pub last: Cpu,
}

/// Which samples a pass reads, and how much of each. The trust summary counts just these.
#[derive(Clone, Debug)]
pub struct Pass {
    /// None at all means any time.
    pub times: Vec<TimeRange>,
    /// Likewise.
    pub cpus: Vec<CpuRange>,
    pub stacks: bool,
    /// The frames nearest the leaf are the ones kept.
    pub max_stack: usize,
    /// Whether the kernel's other records are wanted too.
    pub side_band: bool,
    /// Whether a wait whose wake-up was recorded is two samples: the sleep, and then the wait for a CPU.
    pub splits_waits: bool,
    /// Whether periods are divided by the number of threads that were running.
    pub by_latency: bool,
    /// Whether samples may come as one, with their count and the sum of their periods, if they have the same event,
    /// task, CPU, stack, state and parallelism. Of their other fields the sinks must need none. Unless they are waits,
    /// their periods are equal too. It is for passes in any order only.
    pub sums_repeats: bool,
    /// Where a pass that sums repeats may leave its samples for the next, or finds those of the last.
    pub memo: Option<Memo>,
    pub cancel: CancelToken,
}

impl Default for Pass {
    fn default() -> Self {
        Self {
            times: Vec::new(),
            cpus: Vec::new(),
            stacks: false,
            max_stack: Self::DEFAULT_MAX_STACK,
            side_band: false,
            splits_waits: false,
            by_latency: false,
            sums_repeats: false,
            memo: None,
            cancel: CancelToken::default(),
        }
    }
}

impl Pass {
    pub const DEFAULT_MAX_STACK: usize = 127;

    /// Whether any of these times is wanted. Records without a time always are.
    #[inline]
    pub(super) fn wants_times(&self, times: TimeRange) -> bool {
        self.times.is_empty() || times.first == Timestamp::NONE || self.times.iter().any(|range| range.overlaps(times))
    }

    /// The known times around `time` that are all wanted. There are none if it is not wanted itself.
    #[inline]
    pub(super) fn wanted_around(&self, time: Timestamp) -> Span<Moment> {
        let span = |range: &TimeRange| Span {
            start: Moment::at(range.first.max(Timestamp(1))),
            end: Moment::at(range.last.saturating_add(1)),
        };
        let ranges = if self.times.is_empty() { &[TimeRange::ALL] } else { &self.times[..] };
        ranges.iter().map(span).find(|span| span.contains(Moment::at(time))).unwrap_or(Span::EMPTY)
    }

    #[inline]
    pub fn wants_cpu(&self, cpu: Cpu) -> bool {
        self.cpus.is_empty() || self.cpus.iter().any(|range| (range.first..=range.last).contains(&cpu))
    }

    #[inline]
    pub(super) fn wants(&self, time: Timestamp, cpu: Cpu) -> bool {
        self.wants_times(TimeRange::at(time)) && self.wants_cpu(cpu)
    }
}
