//! What a simple reader knows after the records written so far: the name of each tid, and the hinted mappings.
//!
//! Where `perf report` and `perf script` differ, this knows only what both do.

use std::collections::BTreeMap;

use fastreport_format::TaskChange;
use fastreport_passes::model::TextId;
use fastreport_units::{Pid, RuntimeAddr, Span, TaskIds, Tid};
use foldhash::{HashMap, HashSet};

use crate::required::{Content, RequiredMapping};

#[derive(Clone, Copy)]
struct Thread {
    /// `None` once it holds mappings that its process has given up.
    pid: Option<Pid>,
    name: Option<TextId>,
}

#[derive(Clone)]
struct Hinted {
    end: RuntimeAddr,
    content: Content,
    /// The threads that it was given to. Those that outlive their leader may not share their mappings.
    threads: HashSet<Tid>,
}

#[derive(Default)]
struct Process {
    threads: Vec<Tid>,
    has_lost_leader: bool,
    /// By start. They do not overlap.
    hinted: BTreeMap<RuntimeAddr, Hinted>,
}

impl Process {
    fn overlapping(&self, span: Span<RuntimeAddr>) -> impl Iterator<Item = (RuntimeAddr, &Hinted)> {
        let before_end = self.hinted.range(..span.end).rev();
        before_end.take_while(move |(_, hinted)| hinted.end > span.start).map(|(&start, hinted)| (start, hinted))
    }

    fn remove(&mut self, span: Span<RuntimeAddr>) {
        let covered: Vec<_> = self.overlapping(span).map(|(start, hinted)| (start, hinted.clone())).collect();
        for (start, hinted) in covered {
            self.hinted.remove(&start);
            self.hinted.extend((start < span.start).then(|| (start, Hinted { end: span.start, ..hinted.clone() })));
            self.hinted.extend((hinted.end > span.end).then_some((span.end, hinted)));
        }
    }

    fn forget_who_was_told(&mut self) {
        self.hinted.values_mut().for_each(|hinted| hinted.threads.clear());
    }
}

pub(crate) struct SimpleReader {
    threads: HashMap<Tid, Thread>,
    processes: HashMap<Pid, Process>,
    /// The tids for which [`Self::knows`] may have a new answer, until the caller takes them.
    pub changed: Vec<Tid>,
}

impl SimpleReader {
    pub fn new(idle: TextId) -> Self {
        let threads = [(Tid::IDLE, Thread { pid: Some(TaskIds::IDLE.pid), name: Some(idle) })].into_iter().collect();
        Self { threads, processes: HashMap::default(), changed: Vec::new() }
    }

    #[inline]
    pub fn knows(&self, TaskIds { pid, tid }: TaskIds, name: TextId) -> bool {
        self.threads
            .get(&tid)
            .is_some_and(|thread| thread.name == Some(name) && (thread.pid == Some(pid) || tid == Tid::IDLE))
    }

    /// Notes that a record mentions a task, and says whether the reader would take it for an earlier one of that tid.
    pub fn mistakes(&mut self, TaskIds { pid, tid }: TaskIds) -> bool {
        let known = self.threads.get(&tid).map(|thread| thread.pid);
        if known.is_none() {
            self.add(TaskIds { pid, tid }, None);
        }
        tid != Tid::IDLE && known.is_some_and(|known| known != Some(pid))
    }

    /// A FORK, which replaces the thread. That of a leader gives it mappings of its own, too.
    pub fn fork(&mut self, task: &TaskChange) {
        if let Some(process) = self.processes.get_mut(&task.ids.pid)
            && task.ids.is_leader()
        {
            process.forget_who_was_told();
            process.has_lost_leader = false;
            for tid in process.threads.drain(..).filter(|&tid| tid != task.ids.tid) {
                self.changed.push(tid);
                self.threads.entry(tid).and_modify(|thread| thread.pid = thread.pid.filter(|&pid| pid != task.ids.pid));
            }
        }
        let parent = self.threads.get(&task.parent.tid).filter(|parent| parent.pid == Some(task.parent.pid));
        self.add(task.ids, parent.and_then(|parent| parent.name));
    }

    pub fn rename(&mut self, tid: Tid, name: TextId) {
        self.changed.push(tid);
        self.threads.entry(tid).and_modify(|thread| thread.name = Some(name));
    }

    pub fn exit(&mut self, TaskIds { pid, tid }: TaskIds) {
        self.changed.push(tid);
        self.threads.entry(tid).and_modify(|thread| thread.name = None);
        let process = self.processes.entry(pid).or_default();
        process.forget_who_was_told();
        process.has_lost_leader |= pid.leader() == tid;
    }

    pub fn has_lost_leader(&self, pid: Pid) -> bool {
        self.processes.get(&pid).is_some_and(|process| process.has_lost_leader)
    }

    /// A process starts again with no hinted mappings.
    pub fn clear(&mut self, pid: Pid) {
        self.processes.entry(pid).and_modify(|process| process.hinted.clear());
    }

    /// A new process starts with the hinted mappings of its parent.
    pub fn inherit(&mut self, pid: Pid, parent: Pid) {
        match self.processes.get(&parent).map(|parent| parent.hinted.clone()).filter(|hinted| !hinted.is_empty()) {
            Some(hinted) => self.processes.entry(pid).or_default().hinted = hinted,
            None => self.clear(pid),
        }
    }

    /// A recorded mapping.
    pub fn map(&mut self, pid: Pid, span: Span<RuntimeAddr>) {
        if let Some(process) = self.processes.get_mut(&pid)
            && !span.is_empty()
        {
            process.remove(span);
        }
    }

    /// Whether a hinted mapping shows something else than `required` asks for.
    pub fn contradicts(&self, pid: Pid, required: &RequiredMapping) -> bool {
        let mut hinted = self.processes.get(&pid).into_iter().flat_map(|process| process.overlapping(required.span));
        hinted.any(|(_, hinted)| hinted.content != required.content)
    }

    /// Notes that a thread has been given what it needs. Returns the span to give it, unless it has that already.
    pub fn hint(&mut self, TaskIds { pid, tid }: TaskIds, required: &RequiredMapping) -> Option<Span<RuntimeAddr>> {
        let process = self.processes.entry(pid).or_default();
        let mut span = required.span;
        if let Some((&start, hinted)) = process.hinted.range_mut(..=span.start).next_back()
            && hinted.end >= span.end
            && hinted.content == required.content
        {
            return hinted.threads.insert(tid).then_some(Span { start, end: hinted.end });
        }
        for (start, hinted) in
            process.overlapping(required.span).filter(|(_, hinted)| hinted.content == required.content)
        {
            span = span.hull(Span { start, end: hinted.end });
        }
        process.remove(span);
        let threads = [tid].into_iter().collect();
        process.hinted.insert(span.start, Hinted { end: span.end, content: required.content, threads });
        Some(span)
    }

    fn add(&mut self, TaskIds { pid, tid }: TaskIds, name: Option<TextId>) {
        self.changed.push(tid);
        let known = self.threads.insert(tid, Thread { pid: Some(pid), name });
        if pid.leader() != tid && known.is_none_or(|known| known.pid != Some(pid)) {
            self.processes.entry(pid).or_default().threads.push(tid);
        }
    }
}
