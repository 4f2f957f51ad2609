//! From forks, new names and exits to tasks. Only the handing down of names has to go in order.

use fastreport_parallel::{JOB_ITEMS, sort_light};
use fastreport_units::{Moment, TaskIds};
use rayon::prelude::*;
use smallvec::SmallVec;

use super::{CpuKey, Name, Task, TaskId, Tasks, belongs};
use crate::clock::Clock;
use crate::histories::{Entry, Histories, groups, sort_by_id};

#[derive(Clone, Copy, Debug)]
pub(crate) struct TaskEvent {
    pub time: Moment,
    pub ids: TaskIds,
    pub kind: TaskEventKind,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum TaskEventKind {
    Fork { parent: TaskIds },
    Rename(Name),
    Exit(Option<CpuKey>),
}

impl TaskEvent {
    fn is_fork(&self) -> bool {
        matches!(self.kind, TaskEventKind::Fork { .. })
    }
}

impl Tasks {
    /// `events` are in order of time.
    pub(crate) fn of(events: &[TaskEvent], clock: Clock) -> Self {
        let births = births(events);
        let newborn = |&birth: &u32| {
            let event = &events[birth as usize];
            Task {
                ids: event.ids,
                born: event.time,
                forked: event.is_fork(),
                died: None,
                is_gone: false,
                names: SmallVec::new(),
            }
        };
        let mut tasks = Vec::from_par_iter(births.par_iter().with_min_len(JOB_ITEMS).map(newborn));
        let by_tid = Histories::of(&tasks, |task| Some(task.ids.tid), TaskId);

        // For a fork it is the parent, if that is known.
        let subject = |(index, event): (usize, &TaskEvent)| {
            let (ids, born_before) = match event.kind {
                TaskEventKind::Fork { parent } => (parent, index),
                _ => (event.ids, index + 1),
            };
            let &task = by_tid.latest(ids.tid, |task| (births[task.0 as usize] as usize) < born_before)?;
            belongs(tasks[task.0 as usize].ids, ids.pid).then_some(task)
        };
        let subjects = Vec::from_par_iter(events.par_iter().enumerate().with_min_len(JOB_ITEMS).map(subject));
        let exit_cpu = |event: &TaskEvent| if let TaskEventKind::Exit(cpu) = event.kind { cpu } else { None };
        let exit = |index: u32| {
            let task = subjects[index as usize].expect("an exit of an unknown task is that task's birth");
            (events[index as usize].time, task)
        };
        let (exits, ()) = rayon::join(
            || Histories::of(events, exit_cpu, exit),
            || name_and_end(&mut tasks, events, &subjects, &births),
        );
        Self { tasks, by_tid, exits, clock }
    }
}

/// The positions of the events that begin a task: forks, and whatever else is first heard of one.
fn births(events: &[TaskEvent]) -> Vec<u32> {
    let births_among = |entries: &[Entry]| {
        let mut births = Vec::new();
        for group in groups(entries) {
            let mut current = None;
            for &Entry { at: index, .. } in group {
                let event = &events[index as usize];
                if event.is_fork() || !current.is_some_and(|task| belongs(task, event.ids.pid)) {
                    current = Some(event.ids);
                    births.push(index);
                }
            }
        }
        births
    };
    let mut births = sort_by_id(events, |event| Some(event.ids.tid), births_among).concat();
    sort_light(&mut births, |&birth| birth);
    births
}

fn name_and_end(tasks: &mut [Task], events: &[TaskEvent], subjects: &[Option<TaskId>], births: &[u32]) {
    let mut born = 0;
    for ((index, event), subject) in (0..).zip(events).zip(subjects) {
        born += usize::from(births.get(born) == Some(&index));
        let Some(subject) = subject.map(|task| &mut tasks[task.0 as usize]) else { continue };
        match event.kind {
            TaskEventKind::Fork { .. } => {
                if let Some(name) = subject.last_name() {
                    tasks[born - 1].names.push((event.time, name));
                }
            }
            TaskEventKind::Rename(name) => {
                subject.is_gone = false;
                if subject.last_name() != Some(name) {
                    subject.names.push((event.time, name));
                }
            }
            TaskEventKind::Exit(_) => {
                subject.is_gone = true;
                subject.died.get_or_insert(event.time);
            }
        }
    }
}
