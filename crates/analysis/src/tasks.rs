//! The tree of a recording's processes and threads, and what each spent its life on.

use std::ops::AddAssign;
use std::sync::{Mutex, PoisonError};

use fastreport_format::{SideBand, kind};
use fastreport_passes::model::{Error, TextId};
use fastreport_passes::pass1::RecordIndex;
use fastreport_passes::recording::Recording;
use fastreport_passes::schedule::Life;
use fastreport_units::{Moment, Span, TaskIds, Tid, TimeRange};

/// Nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Spent {
    pub running: u64,
    pub waiting: u64,
    /// Across lost records.
    pub unknown: u64,
}

impl AddAssign for Spent {
    fn add_assign(&mut self, other: Self) {
        self.running = self.running.saturating_add(other.running);
        self.waiting = self.waiting.saturating_add(other.waiting);
        self.unknown = self.unknown.saturating_add(other.unknown);
    }
}

#[derive(Clone, Debug)]
pub struct TaskRow {
    pub ids: TaskIds,
    /// The thread that created it.
    pub parent: Tid,
    /// Its last name.
    pub name: TextId,
    /// When it exited, or the end of the recording.
    pub end: Moment,
    /// How many rows it lies below.
    pub depth: usize,
    /// When it lived. This and the sums are empty unless the recording was opened with its lives.
    pub times: TimeRange,
    pub own: Spent,
    /// Its own, and that of all the rows below it.
    pub with_children: Spent,
}

/// Each task is followed by those that it created, in order of their ids.
pub struct TaskTree {
    pub rows: Vec<TaskRow>,
}

impl TaskTree {
    pub fn of(recording: &Recording) -> Result<Self, Error> {
        let machine = &recording.machine;
        let tasks = &machine.image.tasks;
        let row = |ids: TaskIds, name| TaskRow {
            ids,
            parent: Tid::NONE,
            name,
            end: Moment::END,
            depth: 0,
            times: TimeRange::EMPTY,
            own: Spent::default(),
            with_children: Spent::default(),
        };
        let mut rows = Vec::new();
        for (task, number) in tasks.all().iter().zip(0..) {
            let name = machine.final_name(Some(fastreport_image::TaskId(number)), task.ids.tid);
            rows.push(TaskRow { end: task.died.unwrap_or(Moment::END), ..row(task.ids, name) });
        }
        let find = |ids, moment| tasks.at(ids, moment, &mut { Span::ALL }).task.map(|task| task.0 as usize);
        let mut parents = vec![None; rows.len()];
        let Some(index) = recording.records() else { return Ok(Self { rows: Vec::new() }) };
        for fork in forks(index, machine.has_times())? {
            if let Some(child) = find(fork.child, fork.moment) {
                rows[child].parent = fork.parent.tid;
                parents[child] = if fork.parent.tid == Tid::IDLE { None } else { find(fork.parent, fork.moment) };
            }
        }
        for life in index.schedule.lives.values().flatten() {
            let task = find(life.ids, Moment::at(life.times.first)).unwrap_or_else(|| {
                rows.push(row(life.ids, machine.placeholder_name(life.ids.tid)));
                rows.len() - 1
            });
            let &Life { running, waiting, unknown, times, .. } = life;
            rows[task].times = rows[task].times.hull(times);
            rows[task].own += Spent { running, waiting, unknown };
        }
        if rows.iter().all(|row| row.ids.tid != Tid::IDLE) {
            rows.push(row(TaskIds::IDLE, machine.catalog.add_text(b"swapper")));
        }
        parents.resize(rows.len(), None);
        Ok(Self { rows: arrange(&rows, &parents) })
    }
}

struct Fork {
    moment: Moment,
    child: TaskIds,
    parent: TaskIds,
}

fn forks(index: &RecordIndex, has_times: bool) -> Result<Vec<Fork>, Error> {
    let found = Mutex::new(Vec::new());
    index.visit_chunks(
        |chunk| !chunk.side_band_times.is_empty(),
        |chunk, records| {
            for (offset, record) in records.filter(|(_, record)| record.kind == kind::FORK) {
                let Some(SideBand::Fork(change)) = SideBand::parse(&record) else { continue };
                let moment = if has_times {
                    Moment::at(index.container.decoder.trailer(&record).time)
                } else {
                    index.stream_of(chunk).position(chunk.offset + offset as u64).moment()
                };
                let fork = Fork { moment, child: change.ids, parent: change.parent };
                found.lock().unwrap_or_else(PoisonError::into_inner).push(fork);
            }
        },
    )?;
    let mut forks = found.into_inner().unwrap_or_else(PoisonError::into_inner);
    forks.sort_unstable_by_key(|fork| (fork.moment, fork.child, fork.parent));
    Ok(forks)
}

/// Puts each row after its parent, and sums them upwards. In a damaged recording, tasks can be their own ancestors.
fn arrange(rows: &[TaskRow], parents: &[Option<usize>]) -> Vec<TaskRow> {
    let mut by_id: Vec<_> = (0..rows.len()).collect();
    by_id.sort_by_key(|&task| (rows[task].ids.tid, rows[task].times.first));
    let mut children = vec![Vec::new(); rows.len()];
    for &task in &by_id {
        parents[task].into_iter().for_each(|parent| children[parent].push(task));
    }
    let mut is_placed = vec![false; rows.len()];
    let mut placed = Vec::<TaskRow>::new();
    let mut rows_above = Vec::new();
    let roots = by_id.iter().filter(|&&task| parents[task].is_none());
    for &root in roots.chain(&by_id) {
        let mut pending = vec![(root, None::<usize>)];
        while let Some((task, above)) = pending.pop() {
            if std::mem::replace(&mut is_placed[task], true) {
                continue;
            }
            let depth = above.map_or(0, |above| placed[above].depth + 1);
            pending.extend(children[task].iter().rev().map(|&child| (child, Some(placed.len()))));
            placed.push(TaskRow { depth, with_children: rows[task].own, ..rows[task] });
            rows_above.push(above);
        }
    }
    for (index, above) in rows_above.into_iter().enumerate().rev() {
        let spent = placed[index].with_children;
        above.into_iter().for_each(|above| placed[above].with_children += spent);
    }
    placed
}
