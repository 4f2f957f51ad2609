//! The columns that come from context switches: which a table gets, and whether its recordings can fill them.

use fastreport_passes::recording::Recording;
use fastreport_passes::schedule::{Schedule, View};

use super::key::{Column, Key, Measure};
use super::options::{Columns, TableQuery};
use super::spec::TableSpec;

/// A column, by its name, that a recording cannot fill.
#[derive(Debug, thiserror::Error)]
pub enum SchedulingError {
    #[error("the column `{0}` is one of waits")]
    NeedsWaits(String),
    #[error("no wake-ups were recorded")]
    NeedsWakeUps,
    #[error("the column `{0}` needs the number of running threads")]
    NeedsParallelism(String),
    #[error("{recording}: a saved profile does not keep what the column `{column}` needs; use the recording")]
    NotKept { recording: String, column: String },
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Need {
    /// Periods that are nanoseconds, which a saved profile keeps.
    Durations,
    Waits,
    WakeUps,
    Parallelism,
}

fn need(column: &Column) -> Option<Need> {
    match column {
        Column::Measure(Measure::Duration | Measure::Waits) => Some(Need::Durations),
        Column::Key(Key::State) | Column::Measure(Measure::Longest) => Some(Need::Waits),
        Column::Key(Key::Waker) => Some(Need::WakeUps),
        Column::Key(Key::Parallelism) | Column::Measure(Measure::Latency | Measure::ChildrenLatency) => {
            Some(Need::Parallelism)
        }
        _ => None,
    }
}

/// Whether all of a recording's samples are those of a view, be they saved or not.
fn is_of(view: View, recording: &Recording) -> bool {
    !recording.events.is_empty() && recording.events.iter().all(|event| Some(&*event.name) == view.event_name())
}

fn check(column: &Column, recording: &Recording) -> Result<(), SchedulingError> {
    let name = || column.name().to_owned();
    let has_durations = is_of(View::OffCpu, recording) || is_of(View::Wall, recording);
    match (need(column), recording.schedule()) {
        (None, _) => Ok(()),
        (Some(Need::Durations), _) if has_durations => Ok(()),
        (Some(_), None) => Err(SchedulingError::NotKept { recording: recording.name.clone(), column: name() }),
        (Some(Need::Parallelism), Some(schedule)) if schedule.view == View::Parallelism => Ok(()),
        (Some(Need::Parallelism), _) => Err(SchedulingError::NeedsParallelism(name())),
        _ if !has_durations => Err(SchedulingError::NeedsWaits(name())),
        (Some(Need::WakeUps), Some(schedule)) if !schedule.has_wakers => Err(SchedulingError::NeedsWakeUps),
        _ => Ok(()),
    }
}

impl TableQuery {
    /// Whether it may need the number of running threads, which is counted when a recording is opened.
    pub fn names_parallelism(&self) -> bool {
        let split = self.split_by.clone().map(Column::Key);
        let mut columns = self.sort.listed().iter().chain(self.fields.listed()).chain(&split);
        columns.any(|column| need(column) == Some(Need::Parallelism))
    }

    /// Takes a name such as `state` for a tracepoint's field if only that can be meant, and reports waits that have no
    /// stacks by thread.
    pub(super) fn fit_scheduling(mut self, recordings: &[Recording]) -> Self {
        let events = || recordings.iter().flat_map(|recording| &recording.events);
        let fit = |column: &mut Column| {
            let name = column.name();
            if need(column).is_some()
                && events().any(|event| event.tracepoint.iter().any(|it| it.field(name).is_some()))
            {
                *column = Column::Key(Key::Field { event: None, name: name.to_owned() });
            }
        };
        for columns in [&mut self.sort, &mut self.fields] {
            if let Columns::Also(columns) | Columns::Only(columns) = columns {
                columns.iter_mut().for_each(fit);
            }
        }
        let mut split = self.split_by.take().map(Column::Key);
        split.iter_mut().for_each(fit);
        self.split_by = split.and_then(|column| column.key().cloned());

        let has_no_stacks = |schedule: &Schedule| schedule.view.event_name().is_some() && !schedule.locates_waits;
        if self.sort == Columns::Default
            && !matches!(self.fields, Columns::Only(_))
            && !recordings.is_empty()
            && recordings.iter().all(|recording| recording.schedule().is_some_and(has_no_stacks))
        {
            self.sort = Columns::Only(vec![Column::Key(Key::Thread), Column::Key(Key::State)]);
        }
        self
    }
}

impl TableSpec {
    /// Adds the columns that a view has unasked, and checks all.
    pub(super) fn with_scheduling(mut self, recordings: &[Recording]) -> Result<Self, SchedulingError> {
        // A table has both weights, and takes its totals from the periods.
        let is_by_latency = std::mem::take(&mut self.query.by_latency);
        if !self.children {
            self.columns.retain(|column| *column != Column::Measure(Measure::ChildrenLatency));
            self.order.retain(|column| *column != Column::Measure(Measure::ChildrenLatency));
        }
        if !matches!(self.asked.fields, Columns::Only(_)) {
            if is_by_latency {
                self.add_before(Measure::Children, Measure::ChildrenLatency);
                self.add_before(Measure::Overhead, Measure::Latency);
            } else if self.asked.sort.listed().contains(&Column::Measure(Measure::Latency)) {
                self.drop_unasked_shares();
            }
            self.add_times(recordings);
        }
        let split = self.asked.split_by.clone().map(Column::Key);
        for column in self.columns.iter().chain(&split) {
            recordings.iter().try_for_each(|recording| check(column, recording))?;
        }
        self.query.splits_waits |= self.columns.iter().chain(&split).any(|column| column.key() == Some(&Key::State));
        Ok(self)
    }

    pub fn has_latency(&self) -> bool {
        self.has(Measure::Latency) || self.has(Measure::ChildrenLatency)
    }

    pub(crate) fn has(&self, measure: Measure) -> bool {
        self.columns.contains(&Column::Measure(measure))
    }

    fn add_before(&mut self, share: Measure, latency: Measure) {
        for list in [&mut self.columns, &mut self.order] {
            if let Some(index) = list.iter().position(|column| *column == Column::Measure(share)) {
                let later = list.split_off(index);
                list.retain(|column| *column != Column::Measure(latency));
                list.push(Column::Measure(latency));
                list.extend(later.into_iter().filter(|column| *column != Column::Measure(latency)));
            }
        }
    }

    /// As in perf, latency among the sort keys takes the place of the usual shares.
    fn drop_unasked_shares(&mut self) {
        let asked = &self.asked;
        let is_kept = |column: &Column| {
            !matches!(column, Column::Measure(Measure::Children | Measure::Overhead))
                || asked.sort.listed().contains(column)
                || asked.fields.listed().contains(column)
        };
        self.columns.retain(is_kept);
        self.order.retain(is_kept);
    }

    fn add_times(&mut self, recordings: &[Recording]) {
        let all_are = |view| !recordings.is_empty() && recordings.iter().all(|recording| is_of(view, recording));
        // `perf record --off-cpu` sums short waits, so their number and their longest are not known.
        let has_each_wait = recordings.iter().all(Recording::has_switches);
        let added: &[Measure] = match (all_are(View::OffCpu), all_are(View::Wall)) {
            (true, _) if has_each_wait => &[Measure::Duration, Measure::Waits, Measure::Longest],
            (true, _) | (_, true) => &[Measure::Duration],
            _ => &[],
        };
        let added: Vec<_> = added.iter().filter(|&&measure| !self.has(measure)).copied().map(Column::Measure).collect();
        let shares = self.columns.iter().position(|column| *column == Column::Measure(Measure::Overhead));
        let at = shares.map_or(0, |index| index + 1);
        self.columns.splice(at..at, added.iter().cloned());
        self.order.extend(added);
    }
}
