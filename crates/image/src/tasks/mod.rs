//! Tasks over time. A task is one use of a thread id: it keeps that id, dead or alive, until another takes it.

mod build;

use fastreport_units::{Cpu, Moment, Pid, Span, TaskIds, Tid};
use smallvec::SmallVec;

pub(crate) use self::build::{TaskEvent, TaskEventKind};
use crate::clock::{Clock, GRACE_NS};
use crate::histories::{BLOCK_IDS, Histories, Id};

/// The caller's number for a command name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Name(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TaskId(pub u32);

/// What tells one CPU from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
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

impl Id for CpuKey {
    /// There are few, with long lists, so each has a block to itself and can be sorted by another worker.
    fn number(self) -> u32 {
        let number = match self {
            Self::Number(cpu) => cpu.raw(),
            Self::RingBuffer(index) => !index,
        };
        number.rotate_left(BLOCK_IDS.ilog2())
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
    /// Whether an EXIT is the last that is known of it.
    pub(crate) is_gone: bool,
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

    /// All that have had a thread id, in order.
    pub(crate) fn with_id(&self, tid: Tid) -> impl DoubleEndedIterator<Item = &Task> {
        self.by_tid.get(tid).iter().map(|&id| self.get(id))
    }

    /// The task that had `tid` at `time`. Narrows `valid` to the times for which the answer is the same.
    pub fn at(&self, TaskIds { pid, tid }: TaskIds, time: Moment, valid: &mut Span<Moment>) -> NamedTask {
        let history = self.by_tid.get(tid);
        let born = valid.count_until(time, history, |&id| self.get(id).born);
        let belongs = |&&id: &&TaskId| belongs(self.get(id).ids, pid);
        let is_unannounced = |&&id: &&TaskId| !self.get(id).forked || self.clock == Clock::Unordered;
        let current = history[..born].last().filter(belongs);
        let task = current.or_else(|| history.get(born).filter(is_unannounced).filter(belongs)).copied();
        let name = task.and_then(|id| {
            let names = &self.get(id).names;
            names.get(valid.count_until(time, names, |&(since, _)| since).saturating_sub(1)).map(|&(_, name)| name)
        });
        NamedTask { task, name }
    }

    /// The task that a sample without a tid came from: the last to exit on that CPU, if it has only just done so.
    pub fn reaped(&self, cpu: CpuKey, pid: Pid, time: Moment) -> Option<&Task> {
        let &(at, id) = self.exits.latest(cpu, |&(at, _)| at <= time)?;
        Some(self.get(id)).filter(|task| time <= at.saturating_add(GRACE_NS) && belongs(task.ids, pid))
    }
}

/// A known tid under another pid is a different task, whose FORK was lost. The idle task has no pid to speak of.
fn belongs(task: TaskIds, pid: Pid) -> bool {
    task.pid == pid || pid.is_none() || task.tid == Tid::IDLE
}
