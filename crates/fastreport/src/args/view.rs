//! The flags that choose which time counts, and what to say when a recording cannot give it.

use std::ops::RangeInclusive;

use anyhow::anyhow;
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use fastreport_analysis::Query;
use fastreport_analysis::table::SchedulingError;
use fastreport_passes::recording::Recording;
use fastreport_passes::schedule::{ThreadState, View};

use crate::failure::Failure;

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Waiting and wall-clock time (record with --switch-events)")]
pub struct ViewArgs {
    /// Count the time that threads waited, in nanoseconds, by where they left the CPU
    #[arg(long, group = "waits")]
    off_cpu: bool,
    /// Count each thread's running and waiting time together, in nanoseconds
    #[arg(long, group = "waits")]
    wall: bool,
    /// With --off-cpu or --wall, only the time in these states
    #[arg(long, value_name = "STATE,...", value_delimiter = ',', requires = "waits")]
    #[arg(value_parser = PossibleValuesParser::new(ThreadState::ALL.map(ThreadState::name)).try_map(state))]
    state: Vec<ThreadState>,
    /// Weigh samples by the elapsed time that they cost: the fewer threads ran, the more
    #[arg(long, conflicts_with = "waits")]
    latency: bool,
    /// Only samples taken while this many threads ran, such as 1 or 1-2,8
    #[arg(long, value_name = "COUNTS", value_delimiter = ',', value_parser = counts, conflicts_with = "waits")]
    parallelism: Vec<RangeInclusive<u32>>,
}

fn state(name: String) -> Result<ThreadState, &'static str> {
    ThreadState::ALL.into_iter().find(|state| state.name() == name).ok_or("not a state")
}

fn counts(text: &str) -> Result<RangeInclusive<u32>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first @ 1..), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err("expected a number of threads from 1 up, or a range such as 1-4"),
    }
}

impl ViewArgs {
    pub fn view(&self) -> View {
        if self.off_cpu {
            View::OffCpu
        } else if self.wall {
            View::Wall
        } else if self.latency || !self.parallelism.is_empty() {
            View::Parallelism
        } else {
            View::Samples
        }
    }

    pub fn complete(&self, mut query: Query) -> Query {
        query.selection.states = self.state.clone();
        query.selection.parallelism = self.parallelism.clone();
        Query { by_latency: self.latency, ..query }
    }
}

/// A saved profile holds one view, and nothing that another could be worked out from.
pub fn refuse_saved(query: &Query, recordings: &[Recording]) -> Result<(), Failure> {
    for saved in recordings.iter().filter(|recording| recording.saved().is_some()) {
        let view = saved.session.options.view;
        let flag = match view {
            View::Parallelism if query.by_latency => "--latency",
            View::Parallelism => "--parallelism",
            _ if !query.selection.states.is_empty() => "--state",
            _ if saved.events.iter().all(|event| Some(&*event.name) == view.event_name()) => continue,
            View::OffCpu => "--off-cpu",
            View::Wall => "--wall",
            _ => continue,
        };
        return Err(anyhow!("{}: {flag} needs the recording; this saved profile keeps no switches", saved.name).into());
    }
    Ok(())
}

pub fn advice(error: &SchedulingError) -> String {
    match error {
        SchedulingError::NeedsWaits(_) => format!("{error}; add --off-cpu or --wall"),
        SchedulingError::NeedsWakeUps => String::from(
            "the key `waker` needs wake-ups; record with `perf record -a -g --switch-events -e cpu-clock \
             -e sched:sched_switch -e sched:sched_waking -e sched:sched_wakeup_new`",
        ),
        SchedulingError::NeedsParallelism(_) => format!(
            "{error}; record with `perf record --switch-events`, and report with --latency, not --off-cpu or --wall"
        ),
        SchedulingError::NotKept { .. } => error.to_string(),
    }
}
