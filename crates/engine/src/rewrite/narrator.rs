//! Takes the entries in order and writes them, with whatever more a simple reader must be told.

use std::io;

use fastreport_format::write::{HINT, without_trailer};
use fastreport_format::{CpuMode, FileId, Ksymbol, Mmap, Record, SideBand, Stamp, TaskChange, kind};
use fastreport_image::{Class, Route, Span};

use super::entry::{Entry, SampleEntry, misc_of};
use super::needs::{Need, whole_space};
use super::output::Output;
use super::plan::Plan;
use super::simple_reader::SimpleReader;
use crate::catalog::{Catalog, TextId};
use crate::pass1::{Key, Kind, base_name, is_anonymous, is_dump, is_named_memory};

/// Bit 13 of `misc`: a FORK that hands down no mappings, the COMM of an exec, or a mapping of data.
const VARIANT: u16 = 1 << 13;
const HAS_BUILD_ID: u16 = 1 << 14;
/// The pid of the kernel's mappings, and what stands for an unknown pid or tid.
const NOBODY: u32 = u32::MAX;

pub(super) struct Narrator<'a> {
    plan: &'a Plan<'a>,
    catalog: &'a Catalog,
    output: Output<'a>,
    reader: SimpleReader,
    /// The mark of the records that samples need. If the mappings are made anew, fastreport needs those too.
    mark: u16,
    has_injected_code: bool,
    /// The time and the CPU of what is being told.
    stamp: Stamp,
}

impl<'a> Narrator<'a> {
    pub fn new(plan: &'a Plan<'a>, output: Output<'a>) -> Self {
        let catalog = &plan.recording.machine.catalog;
        let mut paths = plan.records.keys.iter().map(|key| catalog.text(key.path).bytes());
        Self {
            plan,
            catalog,
            output,
            reader: SimpleReader::new(catalog.add_text(b"swapper")),
            mark: if plan.remaps { 0 } else { HINT },
            has_injected_code: paths.any(|path| base_name(path).starts_with(b"jitted-")),
            stamp: Stamp::NONE,
        }
    }

    #[inline]
    pub fn tell(&mut self, time: u64, entry: Entry<'_>) -> io::Result<()> {
        match entry {
            Entry::Sample(sample) => {
                self.output.catch_up(sample.moment)?;
                self.stamp = Stamp { time: self.output.time_ahead_of_sample(time), cpu: sample.cpu, ..Stamp::NONE };
                self.prepare_for(&sample)?;
                self.output.sample(time, &sample)
            }
            Entry::Note(record, moment) => {
                self.output.catch_up(moment)?;
                self.stamp = Stamp { time, ..self.plan.container.decoder.trailer(&record) };
                self.note(&record, moment)
            }
        }
    }

    /// Returns the number of samples written.
    pub fn finish(self) -> io::Result<u64> {
        self.output.finish()
    }

    #[inline]
    fn prepare_for(&mut self, sample: &SampleEntry<'_>) -> io::Result<()> {
        let task = (sample.pid, sample.tid);
        if sample.pid == NOBODY || sample.tid == NOBODY {
            return Ok(());
        }
        // Nothing records an unmapping, but an exec does away with all mappings.
        if self.plan.remaps && sample.needs().any(|need| self.reader.contradicts(sample.pid, &need)) {
            self.introduce(task)?;
            self.replace((sample.pid, sample.pid), sample.pid)?;
            self.rename((sample.pid, sample.pid), sample.comm, VARIANT)?;
            self.reader.clear(sample.pid);
        }
        if !self.reader.knows(task, sample.comm) {
            self.introduce(task)?;
            self.rename(task, sample.comm, self.mark)?;
        }
        sample.needs().try_for_each(|need| self.satisfy(task, &need))
    }

    fn note(&mut self, record: &Record<'_>, moment: u64) -> io::Result<()> {
        let (mut misc, mut orphan) = (record.misc, None);
        match SideBand::parse(record) {
            Some(SideBand::Fork(task)) => {
                self.introduce((task.parent_pid, task.parent_tid))?;
                if task.pid != task.tid {
                    self.introduce((task.pid, task.pid))?;
                } else if task.pid != task.parent_pid && (task.synthesized || self.plan.remaps) {
                    self.reader.clear(task.pid);
                } else if task.pid != task.parent_pid {
                    self.reader.inherit(task.pid, task.parent_pid);
                    orphan = self.reader.has_lost_leader(task.parent_pid).then_some(task.pid);
                }
                self.reader.fork(&task);
                misc |= if self.plan.remaps { VARIANT } else { 0 };
            }
            Some(SideBand::Comm(comm)) => {
                self.introduce((comm.pid, comm.tid))?;
                if comm.exec {
                    // perf keeps the old program's mappings. It decodes trace against those that it has at the end, so
                    // there they do more good than harm.
                    if comm.pid == comm.tid && !self.plan.keeps_trace {
                        self.replace((comm.pid, comm.tid), comm.pid)?;
                    }
                    self.reader.clear(comm.pid);
                }
                self.reader.rename(comm.tid, self.catalog.add_text(comm.name));
            }
            Some(SideBand::Exit(task)) => self.reader.exit((task.pid, task.tid)),
            Some(SideBand::Namespaces { pid, tid, .. }) => self.introduce((pid, tid))?,
            Some(SideBand::Switch { .. }) => self.introduce((self.stamp.pid, self.stamp.tid))?,
            Some(SideBand::Ksymbol(symbol)) => self.reader.map(NOBODY, span_of(symbol.start, symbol.length.into())),
            Some(SideBand::Mmap(mmap)) if matches!(record.mode(), CpuMode::User | CpuMode::Unknown) => {
                if self.plan.remaps && !is_dump(mmap.path) {
                    return Ok(());
                }
                self.introduce((mmap.pid, mmap.tid))?;
                if let Some(pieces) = self.around_injected_code(&mmap, moment) {
                    return pieces.into_iter().try_for_each(|piece| self.piece_of(record, &mmap, piece));
                }
                self.reader.map(mmap.pid, span_of(mmap.start, mmap.length));
            }
            _ => {}
        }
        let body = self.body_of(record);
        self.output.side_band(record.kind, misc, self.stamp, |to| _ = to.padded(body))?;
        // In `perf script`, a parent that has lost its leader may have no mappings to hand down.
        let Some(pid) = orphan else { return Ok(()) };
        whole_space(self.plan, pid, moment).try_for_each(|need| self.satisfy((pid, pid), &need))
    }

    fn body_of<'r>(&self, record: &Record<'r>) -> &'r [u8] {
        let container = self.plan.container;
        without_trailer(&container.decoder, record, &container.events[self.stamp.event].attr).unwrap_or(record.body)
    }

    /// Makes sure that a task, and its leader, are not taken for earlier users of their ids, as after a lost FORK.
    fn introduce(&mut self, (pid, tid): (u32, u32)) -> io::Result<()> {
        for task in [(pid, pid), (pid, tid)].into_iter().filter(|_| pid != NOBODY && tid != NOBODY) {
            if self.reader.mistakes(task) {
                // perf 6.1 crashes if a task forks itself while it is known under another pid.
                self.replace(task, if task.1 == pid { 0 } else { pid })?;
            }
        }
        Ok(())
    }

    /// A FORK that makes perf drop what it knew of a tid, and start a leader without mappings. If the parent is the
    /// process itself, other readers see a thread of a process that they know, and leave its earlier samples alone.
    fn replace(&mut self, (pid, tid): (u32, u32), parent: u32) -> io::Result<()> {
        let task = TaskChange { pid, tid, parent_pid: parent, parent_tid: parent, synthesized: true };
        self.reader.fork(&task);
        let stamp = self.stamp_of((pid, tid));
        self.output.side_band(kind::FORK, HINT | VARIANT, stamp, |to| _ = to.task_change(&task, stamp.time))
    }

    fn rename(&mut self, (pid, tid): (u32, u32), name: TextId, misc: u16) -> io::Result<()> {
        self.reader.rename(tid, name);
        let (name, stamp) = (self.catalog.text(name).bytes(), self.stamp_of((pid, tid)));
        self.output.side_band(kind::COMM, misc, stamp, |to| _ = to.u32(pid).u32(tid).name(name))
    }

    fn satisfy(&mut self, (pid, tid): (u32, u32), need: &Need) -> io::Result<()> {
        let content = need.content;
        // No record takes a mapping away, so an earlier hint is covered with one that has perf's name for nothing.
        let nothing = Key { path: TextId::UNKNOWN, kind: Kind::File, build_id: None, inode: None, writable: false };
        let key = self.plan.key(content.object).unwrap_or(&nothing);
        let owner = if key.kind == Kind::KernelSymbol { (NOBODY, NOBODY) } else { (pid, tid) };
        if need.is_recorded && !self.reader.contradicts(owner.0, need) {
            return Ok(());
        }
        let Some(Span { start, end }) = self.reader.hint(owner, need) else { return Ok(()) };
        let (path, stamp) = (self.catalog.text(key.path).bytes(), self.stamp_of((pid, tid)));
        let perf_map = match key.kind {
            Kind::KernelSymbol => {
                const BPF: u16 = 1;
                let symbol = Ksymbol { start, length: (end - start) as u32, kind: BPF, removed: false, name: path };
                return self.output.side_band(kind::KSYMBOL, self.mark, stamp, |to| _ = to.ksymbol(&symbol));
            }
            Kind::Generated { pid } => Some(pid),
            Kind::NamedMemory { pid } => content.by_perf_map.then_some(pid),
            _ => None,
        };
        // A forked child goes on using its parent's perf map, which only that file's name can say.
        let generated =
            perf_map.map(|owner| if owner == pid { "//anon".into() } else { format!("/tmp/perf-{owner}.map") });
        let file = match (&key.build_id, key.inode) {
            _ if generated.is_some() => FileId::None,
            (Some(id), _) => FileId::BuildId(id.as_bytes()),
            (_, Some(it)) => {
                FileId::Inode { major: it.major, minor: it.minor, number: it.number, generation: it.generation }
            }
            _ => FileId::None,
        };
        const READ_WRITE: u32 = 3;
        const READ_EXECUTE: u32 = 5;
        const PRIVATE: u32 = 2;
        let (protection, data) = if key.kind == Kind::Data { (READ_WRITE, VARIANT) } else { (READ_EXECUTE, 0) };
        // A part of some generated code must not pass for a copy of the library that used to be there.
        let protection = if generated.is_some() { protection | READ_WRITE } else { protection };
        let misc = self.mark
            | misc_of(CpuMode::User)
            | data
            | if matches!(file, FileId::BuildId(_)) { HAS_BUILD_ID } else { 0 };
        let (path, offset) = (generated.as_ref().map_or(path, String::as_bytes), start.wrapping_add(content.bias));
        let mmap = Mmap { pid, tid, start, length: end - start, offset, file, protection, flags: PRIVATE, path };
        self.output.side_band(kind::MMAP2, misc, stamp, |to| _ = to.mmap(&mmap))
    }

    /// The parts of an anonymous mapping that are to be written, if it lies over `jitted-*.so` mappings.
    fn around_injected_code(&self, mmap: &Mmap<'_>, moment: u64) -> Option<Vec<Span>> {
        if !self.has_injected_code || !(is_anonymous(mmap) || is_named_memory(mmap)) {
            return None;
        }
        let (spaces, whole) = (&self.plan.recording.machine.image.spaces, span_of(mmap.start, mmap.length));
        let [before, view] =
            [moment.saturating_sub(1), moment].map(|at| spaces.process_at(mmap.pid, at, &mut { Span::ALL }));
        let shown = |view, address| {
            let found = spaces.find(view, address);
            (found.mapping.filter(|_| found.route == Route::Exact).map(|id| spaces.mapping(id)), found)
        };
        let (mut pieces, mut covers_code, mut start) = (Vec::<Span>::new(), false, whole.start);
        while start < whole.end {
            let ((new, now), (old, earlier)) = (shown(view, start), shown(before, start));
            let end = whole.end.min(now.range.end).min(earlier.range.end).max(start + 1);
            let is_code = new.is_some_and(|new| new.class == Class::Jitted && self.plan.key(new.object).is_some());
            // A runtime may map its whole code cache again and again. Each gap in it is worth writing only once.
            let is_repeat = old.zip(new).is_some_and(|(old, new)| {
                let is_same_memory = is_anonymous(mmap) && old.object == new.object && now.beneath.is_none();
                is_same_memory && old.time < moment && before.hint() == view.hint()
            });
            covers_code |= is_code;
            match pieces.last_mut() {
                _ if is_code || is_repeat => {}
                Some(last) if last.end == start => last.end = end,
                _ => pieces.push(Span { start, end }),
            }
            start = end;
        }
        covers_code.then_some(pieces)
    }

    /// Writes a mapping record for a part of its addresses.
    fn piece_of(&mut self, record: &Record<'_>, mmap: &Mmap<'_>, piece: Span) -> io::Result<()> {
        self.reader.map(mmap.pid, piece);
        let rest = self.body_of(record).get(32..).unwrap_or_default();
        let place = [piece.start, piece.end - piece.start, mmap.offset.wrapping_add(piece.start - mmap.start)];
        self.output.side_band(record.kind, record.misc, self.stamp, |to| {
            _ = to.u32(mmap.pid).u32(mmap.tid).words(place).padded(rest)
        })
    }

    fn stamp_of(&self, (pid, tid): (u32, u32)) -> Stamp {
        Stamp { event: 0, pid, tid, ..self.stamp }
    }
}

fn span_of(start: u64, length: u64) -> Span {
    Span { start, end: start.saturating_add(length) }
}
