//! What a simple reader knows after the records written so far: the name of each tid, and the hinted mappings.
//!
//! Where `perf report` and `perf script` differ, this knows only what both do.

use std::collections::BTreeMap;

use fastreport_format::TaskChange;
use fastreport_image::Span;
use foldhash::{HashMap, HashSet};

use super::needs::{Content, Need};
use crate::catalog::TextId;

#[derive(Clone, Copy)]
struct Thread {
    /// `None` once it holds mappings that its process has given up.
    pid: Option<u32>,
    name: Option<TextId>,
}

#[derive(Clone)]
struct Hinted {
    end: u64,
    content: Content,
    /// The threads that it was given to. Those that outlive their leader may not share their mappings.
    threads: HashSet<u32>,
}

#[derive(Default)]
struct Process {
    threads: Vec<u32>,
    has_lost_leader: bool,
    /// By start. They do not overlap.
    hinted: BTreeMap<u64, Hinted>,
}

impl Process {
    fn overlapping(&self, span: Span) -> impl Iterator<Item = (u64, &Hinted)> {
        let before_end = self.hinted.range(..span.end).rev();
        before_end.take_while(move |(_, hinted)| hinted.end > span.start).map(|(&start, hinted)| (start, hinted))
    }

    fn remove(&mut self, span: Span) {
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

pub(super) struct SimpleReader {
    threads: HashMap<u32, Thread>,
    processes: HashMap<u32, Process>,
}

impl SimpleReader {
    pub fn new(idle: TextId) -> Self {
        let threads = [(0, Thread { pid: Some(0), name: Some(idle) })].into_iter().collect();
        Self { threads, processes: HashMap::default() }
    }

    #[inline]
    pub fn knows(&self, (pid, tid): (u32, u32), name: TextId) -> bool {
        self.threads.get(&tid).is_some_and(|thread| thread.name == Some(name) && (thread.pid == Some(pid) || tid == 0))
    }

    /// Notes that a record mentions a task, and says whether the reader would take it for an earlier one of that tid.
    pub fn mistakes(&mut self, (pid, tid): (u32, u32)) -> bool {
        let known = self.threads.get(&tid).map(|thread| thread.pid);
        if known.is_none() {
            self.add((pid, tid), None);
        }
        tid != 0 && known.is_some_and(|known| known != Some(pid))
    }

    /// A FORK, which replaces the thread. That of a leader gives it mappings of its own, too.
    pub fn fork(&mut self, task: &TaskChange) {
        if let Some(process) = self.processes.get_mut(&task.pid).filter(|_| task.pid == task.tid) {
            process.forget_who_was_told();
            process.has_lost_leader = false;
            for tid in process.threads.drain(..).filter(|&tid| tid != task.tid) {
                self.threads.entry(tid).and_modify(|thread| thread.pid = thread.pid.filter(|&pid| pid != task.pid));
            }
        }
        let parent = self.threads.get(&task.parent_tid).filter(|parent| parent.pid == Some(task.parent_pid));
        self.add((task.pid, task.tid), parent.and_then(|parent| parent.name));
    }

    pub fn rename(&mut self, tid: u32, name: TextId) {
        self.threads.entry(tid).and_modify(|thread| thread.name = Some(name));
    }

    pub fn exit(&mut self, (pid, tid): (u32, u32)) {
        self.threads.entry(tid).and_modify(|thread| thread.name = None);
        let process = self.processes.entry(pid).or_default();
        process.forget_who_was_told();
        process.has_lost_leader |= pid == tid;
    }

    pub fn has_lost_leader(&self, pid: u32) -> bool {
        self.processes.get(&pid).is_some_and(|process| process.has_lost_leader)
    }

    /// A process starts again with no hinted mappings.
    pub fn clear(&mut self, pid: u32) {
        self.processes.entry(pid).and_modify(|process| process.hinted.clear());
    }

    /// A new process starts with the hinted mappings of its parent.
    pub fn inherit(&mut self, pid: u32, parent: u32) {
        match self.processes.get(&parent).map(|parent| parent.hinted.clone()).filter(|hinted| !hinted.is_empty()) {
            Some(hinted) => self.processes.entry(pid).or_default().hinted = hinted,
            None => self.clear(pid),
        }
    }

    /// A recorded mapping.
    pub fn map(&mut self, pid: u32, span: Span) {
        if let Some(process) = self.processes.get_mut(&pid).filter(|_| span.start < span.end) {
            process.remove(span);
        }
    }

    /// Whether a hinted mapping shows something else than `need` asks for.
    pub fn contradicts(&self, pid: u32, need: &Need) -> bool {
        let mut hinted = self.processes.get(&pid).into_iter().flat_map(|process| process.overlapping(need.span));
        hinted.any(|(_, hinted)| hinted.content != need.content)
    }

    /// Notes that a thread has been given what it needs. Returns the span to give it, unless it has that already.
    pub fn hint(&mut self, (pid, tid): (u32, u32), need: &Need) -> Option<Span> {
        let (process, mut span) = (self.processes.entry(pid).or_default(), need.span);
        if let Some((&start, hinted)) = process.hinted.range_mut(..=span.start).next_back()
            && hinted.end >= span.end
            && hinted.content == need.content
        {
            return hinted.threads.insert(tid).then_some(Span { start, end: hinted.end });
        }
        for (start, hinted) in process.overlapping(need.span).filter(|(_, hinted)| hinted.content == need.content) {
            span = Span { start: span.start.min(start), end: span.end.max(hinted.end) };
        }
        process.remove(span);
        let threads = [tid].into_iter().collect();
        process.hinted.insert(span.start, Hinted { end: span.end, content: need.content, threads });
        Some(span)
    }

    fn add(&mut self, (pid, tid): (u32, u32), name: Option<TextId>) {
        let known = self.threads.insert(tid, Thread { pid: Some(pid), name });
        if pid != tid && known.is_none_or(|known| known.pid != Some(pid)) {
            self.processes.entry(pid).or_default().threads.push(tid);
        }
    }
}
