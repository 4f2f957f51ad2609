//! Tasks over time. A task is one use of a thread id: it keeps that id, dead or alive, until another takes it.

use fastreport_units::{Cpu, Moment, Pid, Span, TaskIds, Tid};
use smallvec::SmallVec;

use crate::clock::{Clock, GRACE_NS};
use crate::lists::Histories;

/// The caller's number for a command name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Name(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TaskId(pub u32);

/// What tells one CPU from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CpuKey {
    Number(Cpu),
    /// The index of the `data.N` that its ring buffer was written to.
    RingBuffer(u32),
}

impl CpuKey {
    /// `None` if a record says nothing of its CPU.
    pub fn of(cpu: Cpu, ring_buffer: Option<usize>) -> Option<Self> {
        if cpu.is_none() { ring_buffer.map(|index| Self::RingBuffer(index as u32)) } else { Some(Self::Number(cpu)) }
    }
}

#[derive(Clone, Debug)]
pub struct Task {
    pub ids: TaskIds,
    pub born: Moment,
    /// Whether a FORK marks its birth. Otherwise it ran for some time before `born`.
    pub forked: bool,
    /// Its first EXIT. An exec from a second thread brings a leader's id back to life after that.
    pub died: Option<Moment>,
    /// Each name and when it was given. The first also covers all earlier times.
    pub names: SmallVec<[(Moment, Name); 2]>,
}

impl Task {
    pub fn last_name(&self) -> Option<Name> {
        self.names.last().map(|&(_, name)| name)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NamedTask {
    pub task: Option<TaskId>,
    pub name: Option<Name>,
}

#[derive(Debug)]
pub struct Tasks {
    tasks: Vec<Task>,
    by_tid: Histories<Tid, TaskId>,
    /// For each CPU, the tasks that exited there and when.
    exits: Histories<CpuKey, (Moment, TaskId)>,
    clock: Clock,
}

impl Tasks {
    pub fn get(&self, id: TaskId) -> &Task {
        &self.tasks[id.0 as usize]
    }

    pub fn all(&self) -> &[Task] {
        &self.tasks
    }

    /// The task that had `tid` at `time`. Narrows `valid` to the times for which the answer is the same.
    pub fn at(&self, TaskIds { pid, tid }: TaskIds, time: Moment, valid: &mut Span<Moment>) -> NamedTask {
        let Some(history) = self.by_tid.get(&tid) else { return NamedTask::default() };
        let born = valid.count_until(time, history, |&id| self.get(id).born);
        let current = born.checked_sub(1).map(|index| history[index]);
        let unannounced =
            history.get(born).copied().filter(|&id| !self.get(id).forked || self.clock == Clock::Unordered);
        let task = current.into_iter().chain(unannounced).find(|&id| belongs(self.get(id), pid));
        let name = task.and_then(|id| {
            let names = &self.get(id).names;
            names.get(valid.count_until(time, names, |&(since, _)| since).saturating_sub(1)).map(|&(_, name)| name)
        });
        NamedTask { task, name }
    }

    /// The task that a sample without a tid came from: the last to exit on that CPU, if it has only just done so.
    pub fn reaped(&self, cpu: CpuKey, pid: Pid, time: Moment) -> Option<&Task> {
        let exits = self.exits.get(&cpu)?;
        let &(at, id) = exits[..exits.partition_point(|&(at, _)| at <= time)].last()?;
        Some(self.get(id)).filter(|task| time <= at.saturating_add(GRACE_NS) && belongs(task, pid))
    }
}

/// A known tid under another pid is a different task, whose FORK was lost. The idle task has no pid to speak of.
fn belongs(task: &Task, pid: Pid) -> bool {
    task.ids.pid == pid || pid.is_none() || task.ids.tid == Tid::IDLE
}

/// Building. Times never go back.
impl Tasks {
    pub(crate) fn new(clock: Clock) -> Self {
        Self { tasks: Vec::new(), by_tid: Histories::new(), exits: Histories::new(), clock }
    }

    pub(crate) fn fork(&mut self, time: Moment, ids: TaskIds, parent: TaskIds) {
        let name = self.current(parent).and_then(|parent| self.get(parent).last_name());
        let names = name.map(|name| (time, name)).into_iter().collect();
        self.add(Task { ids, born: time, forked: true, died: None, names });
    }

    pub(crate) fn rename(&mut self, time: Moment, ids: TaskIds, name: Name) {
        let id = self.current_or_new(time, ids);
        let task = &mut self.tasks[id.0 as usize];
        if task.last_name() != Some(name) {
            task.names.push((time, name));
        }
    }

    pub(crate) fn exit(&mut self, time: Moment, ids: TaskIds, cpu: Option<CpuKey>) {
        let id = self.current_or_new(time, ids);
        self.tasks[id.0 as usize].died.get_or_insert(time);
        if let Some(cpu) = cpu {
            self.exits.push(cpu, (time, id));
        }
    }

    pub(crate) fn freeze(&mut self) {
        self.by_tid.freeze();
        self.exits.freeze();
    }

    fn current(&self, ids: TaskIds) -> Option<TaskId> {
        self.by_tid.latest(&ids.tid).filter(|&id| belongs(self.get(id), ids.pid))
    }

    fn current_or_new(&mut self, time: Moment, ids: TaskIds) -> TaskId {
        let known = self.current(ids);
        known.unwrap_or_else(|| self.add(Task { ids, born: time, forked: false, died: None, names: SmallVec::new() }))
    }

    fn add(&mut self, task: Task) -> TaskId {
        let id = TaskId(self.tasks.len() as u32);
        self.by_tid.push(task.ids.tid, id);
        self.tasks.push(task);
        id
    }
}
