//! When each thread ran and waited, as plain data. `sources::waits` works it out, and pass two makes samples of it.

mod bpf;
mod entry;
mod file;

use fastreport_units::{TaskIds, Tid, TimeRange, Timestamp};
use foldhash::HashMap;

pub(crate) use self::bpf::{BpfWait, FIRST_MADE_UP_TIME};
pub(crate) use self::entry::{Interval, Meaning, ScheduleEntry, Wake};
pub(crate) use self::file::{EntryFile, Segment};

/// What the samples of a recording are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum View {
    /// Those that were recorded.
    #[default]
    Samples,
    /// The same, with those of `perf record --off-cpu` left as they lie in the file.
    Records,
    /// Those that were recorded, each with the number of threads that were running.
    Parallelism,
    /// Those that were recorded, and [`Schedule::lives`] beside them.
    Lives,
    /// One for each wait, with its nanoseconds as the period.
    OffCpu,
    /// The waits and the running time, which together are each thread's life.
    Wall,
}

impl View {
    /// The name of the one event that takes the place of the recorded ones.
    pub fn event_name(self) -> Option<&'static str> {
        match self {
            Self::OffCpu => Some("off-cpu"),
            Self::Wall => Some("wall-clock"),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ThreadState {
    Running,
    /// Waiting for a CPU: preempted, just woken or just created.
    Runnable,
    /// Blocked. Only `sched_switch` tells uninterruptible sleep from this.
    Sleeping,
    Uninterruptible,
    /// Records that would tell were lost.
    Unknown,
}

impl ThreadState {
    pub const ALL: [Self; 5] = [Self::Running, Self::Runnable, Self::Sleeping, Self::Uninterruptible, Self::Unknown];

    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Runnable => "runnable",
            Self::Sleeping => "sleeping",
            Self::Uninterruptible => "uninterruptible",
            Self::Unknown => "unknown",
        }
    }
}

/// What ended a sleep.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Waker {
    Unknown,
    Interrupt,
    Task { ids: TaskIds, time: Timestamp },
}

/// What the switches say of one sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scheduling {
    pub state: ThreadState,
    pub waker: Waker,
    /// How many threads were running. It is 1 outside [`View::Parallelism`].
    pub parallelism: u32,
    /// Whether a recorded sample gives it an address and a stack.
    pub is_located: bool,
    /// The longest period among the samples that it stands for, if those are several.
    pub longest: u64,
}

impl Scheduling {
    pub const RUNNING: Self =
        Self { state: ThreadState::Running, waker: Waker::Unknown, parallelism: 1, is_located: true, longest: 0 };
}

/// One use of a thread id, from its first record to its exit or the end of the recording. The first three sums are
/// nanoseconds, and add up to `times`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Life {
    pub ids: TaskIds,
    pub times: TimeRange,
    pub running: u64,
    pub waiting: u64,
    pub unknown: u64,
    /// The periods of its samples of CPU time.
    pub(crate) sampled: u64,
}

#[derive(Default)]
pub struct Schedule {
    pub view: View,
    /// Whether waits have stacks, or at least addresses.
    pub locates_waits: bool,
    pub has_wakers: bool,
    /// Each id's lives, in order.
    pub lives: HashMap<Tid, Vec<Life>>,
    /// The times of the samples, where the recording's header does not give them rightly.
    pub(crate) times: Option<TimeRange>,
    /// The recorded event that holds the waits of `perf record --off-cpu`.
    pub(crate) bpf_event: Option<usize>,
    /// Whether the periods of the samples of CPU time are nanoseconds.
    pub(crate) has_clock: bool,
    pub(crate) entries: Option<EntryFile>,
}

impl Schedule {
    /// What a closed recording keeps of it.
    pub(crate) fn outline(&self) -> Self {
        Self { view: self.view, locates_waits: self.locates_waits, has_wakers: self.has_wakers, ..Self::default() }
    }
}
