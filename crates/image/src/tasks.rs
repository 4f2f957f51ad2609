//! Tasks over time. A task is one use of a thread id: it keeps that id, dead or alive, until another takes it.

use foldhash::HashMap;

use crate::{Clock, GRACE_NS, Span};

/// The caller's number for a command name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Name(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TaskId(pub u32);

#[derive(Clone, Debug)]
pub struct Task {
    pub pid: u32,
    pub tid: u32,
    pub born: u64,
    /// Whether a FORK marks its birth. Otherwise it ran for some time before `born`.
    pub forked: bool,
    /// Its first EXIT. An exec from a second thread brings a leader's id back to life after that.
    pub died: Option<u64>,
    /// Each name and when it was given. The first also covers all earlier times.
    pub names: Vec<(u64, Name)>,
}

impl Task {
    pub fn last_name(&self) -> Option<Name> {
        self.names.last().map(|&(_, name)| name)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Who {
    pub task: Option<TaskId>,
    pub name: Option<Name>,
}

#[derive(Debug)]
pub struct Tasks {
    tasks: Vec<Task>,
    by_tid: HashMap<u32, Vec<TaskId>>,
    /// For each place (a CPU or a ring buffer), the tasks that exited there and when.
    exits: HashMap<u32, Vec<(u64, TaskId)>>,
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
    pub fn at(&self, pid: u32, tid: u32, time: u64, valid: &mut Span) -> Who {
        let Some(history) = self.by_tid.get(&tid) else { return Who::default() };
        let born = valid.count_until(time, history, |&id| self.get(id).born);
        let current = born.checked_sub(1).map(|index| history[index]);
        let unannounced =
            history.get(born).copied().filter(|&id| !self.get(id).forked || self.clock == Clock::Unordered);
        let task = current.into_iter().chain(unannounced).find(|&id| belongs(self.get(id), pid));
        let name = task.and_then(|id| {
            let names = &self.get(id).names;
            names.get(valid.count_until(time, names, |&(since, _)| since).saturating_sub(1)).map(|&(_, name)| name)
        });
        Who { task, name }
    }

    /// The task that a sample without a tid came from: the last to exit at that place, if it has only just done so.
    pub fn reaped(&self, place: u32, pid: u32, time: u64) -> Option<&Task> {
        let exits = self.exits.get(&place)?;
        let &(at, id) = exits[..exits.partition_point(|&(at, _)| at <= time)].last()?;
        Some(self.get(id)).filter(|task| time - at <= GRACE_NS && belongs(task, pid))
    }
}

/// A known tid under another pid is a different task, whose FORK was lost. The idle task has no pid to speak of.
fn belongs(task: &Task, pid: u32) -> bool {
    task.pid == pid || pid == u32::MAX || task.tid == 0
}

/// Building. Times never go back.
impl Tasks {
    pub(crate) fn new(clock: Clock) -> Self {
        Self { tasks: Vec::new(), by_tid: HashMap::default(), exits: HashMap::default(), clock }
    }

    pub(crate) fn fork(&mut self, time: u64, (pid, tid): (u32, u32), (parent_pid, parent_tid): (u32, u32)) {
        let name = self.current(parent_pid, parent_tid).and_then(|parent| self.get(parent).last_name());
        let names = name.map(|name| (time, name)).into_iter().collect();
        self.add(Task { pid, tid, born: time, forked: true, died: None, names });
    }

    pub(crate) fn rename(&mut self, time: u64, (pid, tid): (u32, u32), name: Name) {
        let id = self.current_or_new(time, pid, tid);
        let task = &mut self.tasks[id.0 as usize];
        if task.last_name() != Some(name) {
            task.names.push((time, name));
        }
    }

    pub(crate) fn exit(&mut self, time: u64, (pid, tid): (u32, u32), place: Option<u32>) {
        let id = self.current_or_new(time, pid, tid);
        self.tasks[id.0 as usize].died.get_or_insert(time);
        if let Some(place) = place {
            self.exits.entry(place).or_default().push((time, id));
        }
    }

    fn current(&self, pid: u32, tid: u32) -> Option<TaskId> {
        self.by_tid.get(&tid)?.last().copied().filter(|&id| belongs(self.get(id), pid))
    }

    fn current_or_new(&mut self, time: u64, pid: u32, tid: u32) -> TaskId {
        let known = self.current(pid, tid);
        known.unwrap_or_else(|| self.add(Task { pid, tid, born: time, forked: false, died: None, names: Vec::new() }))
    }

    fn add(&mut self, task: Task) -> TaskId {
        let id = TaskId(self.tasks.len() as u32);
        self.by_tid.entry(task.tid).or_default().push(id);
        self.tasks.push(task);
        id
    }
}
