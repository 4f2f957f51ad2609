//! Takes the messages in order and writes them, with whatever more a simple reader must be told.

use std::io;

use fastreport_format::write::{HINT, without_trailer};
use fastreport_format::{CpuMode, FileId, Ksymbol, Mmap, Record, SideBand, Stamp, TaskChange, kind};
use fastreport_image::{MappingClass, Route};
use fastreport_passes::model::{Catalog, TextId};
use fastreport_passes::pass1::{ObjectKey, ObjectKind, base_name, is_anonymous, is_dump, is_named_memory};
use fastreport_units::{Moment, Pid, RuntimeAddr, Span, TaskIds};

use crate::batch::Batch;
use crate::message::{Message, SampleMessage, misc_of};
use crate::output::Output;
use crate::plan::Plan;
use crate::required::{RequiredMapping, whole_space};
use crate::simple_reader::SimpleReader;

/// Bit 13 of `misc`: a FORK that hands down no mappings, the COMM of an exec, or a mapping of data.
const VARIANT: u16 = 1 << 13;
const HAS_BUILD_ID: u16 = 1 << 14;

pub(crate) struct HintWriter<'a> {
    plan: &'a Plan<'a>,
    catalog: &'a Catalog,
    output: Output<'a>,
    reader: SimpleReader,
    /// The mark of the records that samples need. If the mappings are made anew, fastreport needs those too.
    mark: u16,
    has_injected_code: bool,
    /// The time and the CPU of what is being written.
    stamp: Stamp,
}

impl<'a> HintWriter<'a> {
    pub fn new(plan: &'a Plan<'a>, output: Output<'a>) -> Self {
        let catalog = &plan.recording.machine.catalog;
        let mut paths = plan.records.keys.iter().map(|(_, key)| catalog.text(key.path).bytes());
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

    /// Takes a batch that has been prepared.
    pub fn write(&mut self, batch: &mut Batch) -> io::Result<()> {
        let endian = self.plan.endian;
        let mut next = 0;
        while let Some(due) = batch.next_due(next) {
            self.output.samples_before(due, batch)?;
            let (time, bytes) = batch.messages.get(due);
            match Message::decode(bytes, endian)? {
                Message::Sample(sample) => {
                    self.output.catch_up(sample.moment)?;
                    self.stamp = Stamp { time: self.output.time_ahead_of_sample(time), cpu: sample.cpu, ..Stamp::NONE };
                    self.prepare_for(&sample)?;
                    if let Some(time) = self.output.made_up_sample_time() {
                        batch.set_time(sample.shard, due, time, &self.plan.events[sample.event].attr, endian);
                    }
                }
                Message::SideBand(record, moment) => {
                    self.output.catch_up(moment)?;
                    self.stamp = Stamp { time, ..self.plan.container.decoder.trailer(&record) };
                    self.side_band(&record, moment)?;
                }
            }
            self.reader.changed.drain(..).for_each(|tid| batch.recheck(tid, due));
            next = due + 1;
        }
        self.output.rest_of(batch)
    }

    /// Returns the number of samples written.
    pub fn finish(self) -> io::Result<u64> {
        self.output.finish()
    }

    #[inline]
    fn prepare_for(&mut self, sample: &SampleMessage<'_>) -> io::Result<()> {
        let task = sample.ids;
        if !task.is_known() {
            return Ok(());
        }
        // Nothing records an unmapping, but an exec does away with all mappings.
        if self.plan.remaps && sample.required_mappings().any(|required| self.reader.contradicts(task.pid, &required)) {
            self.introduce(task)?;
            self.replace(TaskIds::leader_of(task.pid), task.pid)?;
            self.rename(TaskIds::leader_of(task.pid), sample.comm, VARIANT)?;
            self.reader.clear(task.pid);
        }
        if !self.reader.knows(task, sample.comm) {
            self.introduce(task)?;
            self.rename(task, sample.comm, self.mark)?;
        }
        sample.required_mappings().try_for_each(|required| self.satisfy(task, &required))
    }

    fn side_band(&mut self, record: &Record<'_>, moment: Moment) -> io::Result<()> {
        let mut misc = record.misc;
        let mut orphan = None;
        match SideBand::parse(record) {
            Some(SideBand::Fork(task)) => {
                let TaskChange { ids, parent, synthesized } = task;
                self.introduce(parent)?;
                if !ids.is_leader() {
                    self.introduce(TaskIds::leader_of(ids.pid))?;
                } else if ids.pid != parent.pid && (synthesized || self.plan.remaps) {
                    self.reader.clear(ids.pid);
                } else if ids.pid != parent.pid {
                    self.reader.inherit(ids.pid, parent.pid);
                    orphan = self.reader.has_lost_leader(parent.pid).then_some(ids.pid);
                }
                self.reader.fork(&task);
                misc |= if self.plan.remaps { VARIANT } else { 0 };
            }
            Some(SideBand::Comm(comm)) => {
                self.introduce(comm.ids)?;
                if comm.exec {
                    // perf keeps the old program's mappings. It decodes trace against those that it has at the end, so
                    // there they do more good than harm.
                    if comm.ids.is_leader() && !self.plan.keeps_trace {
                        self.replace(comm.ids, comm.ids.pid)?;
                    }
                    self.reader.clear(comm.ids.pid);
                }
                self.reader.rename(comm.ids.tid, self.catalog.add_text(comm.name));
            }
            Some(SideBand::Exit(task)) => self.reader.exit(task.ids),
            Some(SideBand::Namespaces { ids, .. }) => self.introduce(ids)?,
            Some(SideBand::Switch { .. }) => self.introduce(self.stamp.ids)?,
            Some(SideBand::Ksymbol(symbol)) => self.reader.map(Pid::NONE, symbol.span()),
            Some(SideBand::Mmap(mmap)) if matches!(record.mode(), CpuMode::User | CpuMode::Unknown) => {
                if self.plan.remaps && !is_dump(mmap.path) {
                    return Ok(());
                }
                self.introduce(mmap.ids)?;
                if let Some(pieces) = self.around_injected_code(&mmap, moment) {
                    return pieces.into_iter().try_for_each(|piece| self.piece_of(record, &mmap, piece));
                }
                self.reader.map(mmap.ids.pid, mmap.span());
            }
            _ => {}
        }
        let body = self.body_of(record);
        self.output.side_band(record.kind, misc, self.stamp, |to| _ = to.padded(body))?;
        // In `perf script`, a parent that has lost its leader may have no mappings to hand down.
        let Some(pid) = orphan else { return Ok(()) };
        whole_space(self.plan, pid, moment).try_for_each(|required| self.satisfy(TaskIds::leader_of(pid), &required))
    }

    fn body_of<'r>(&self, record: &Record<'r>) -> &'r [u8] {
        let container = self.plan.container;
        without_trailer(&container.decoder, record, &container.events[self.stamp.event].attr).unwrap_or(record.body)
    }

    /// Makes sure that a task, and its leader, are not taken for earlier users of their ids, as after a lost FORK.
    fn introduce(&mut self, ids: TaskIds) -> io::Result<()> {
        if !ids.is_known() {
            return Ok(());
        }
        for task in [TaskIds::leader_of(ids.pid), ids] {
            if self.reader.mistakes(task) {
                // perf 6.1 crashes if a task forks itself while it is known under another pid.
                self.replace(task, if task.is_leader() { TaskIds::IDLE.pid } else { ids.pid })?;
            }
        }
        Ok(())
    }

    /// A FORK that makes perf drop what it knew of a tid, and start a leader without mappings. If the parent is the
    /// process itself, other readers see a thread of a process that they know, and leave its earlier samples alone.
    fn replace(&mut self, ids: TaskIds, parent: Pid) -> io::Result<()> {
        let task = TaskChange { ids, parent: TaskIds::leader_of(parent), synthesized: true };
        self.reader.fork(&task);
        let stamp = self.stamp_of(ids);
        self.output.side_band(kind::FORK, HINT | VARIANT, stamp, |to| _ = to.task_change(&task, stamp.time))
    }

    fn rename(&mut self, ids: TaskIds, name: TextId, misc: u16) -> io::Result<()> {
        self.reader.rename(ids.tid, name);
        let name = self.catalog.text(name).bytes();
        let stamp = self.stamp_of(ids);
        self.output.side_band(kind::COMM, misc, stamp, |to| _ = to.task_ids(ids).name(name))
    }

    fn satisfy(&mut self, ids: TaskIds, required: &RequiredMapping) -> io::Result<()> {
        let content = required.content;
        // No record takes a mapping away, so an earlier hint is covered with one that has perf's name for nothing.
        let nothing =
            ObjectKey { path: TextId::UNKNOWN, kind: ObjectKind::File, build_id: None, inode: None, writable: false };
        let key = self.plan.key(content.object).unwrap_or(&nothing);
        let owner = if key.kind == ObjectKind::KernelSymbol { TaskIds::NONE } else { ids };
        if required.is_recorded && !self.reader.contradicts(owner.pid, required) {
            return Ok(());
        }
        let Some(Span { start, end }) = self.reader.hint(owner, required) else { return Ok(()) };
        let path = self.catalog.text(key.path).bytes();
        let stamp = self.stamp_of(ids);
        let perf_map = match key.kind {
            ObjectKind::KernelSymbol => {
                const BPF: u16 = 1;
                let symbol =
                    Ksymbol { start, length: end.offset_from(start) as u32, kind: BPF, removed: false, name: path };
                return self.output.side_band(kind::KSYMBOL, self.mark, stamp, |to| _ = to.ksymbol(&symbol));
            }
            ObjectKind::Generated { pid } => Some(pid),
            ObjectKind::NamedMemory { pid } => content.by_perf_map.then_some(pid),
            _ => None,
        };
        // A forked child goes on using its parent's perf map, which only that file's name can say.
        let generated =
            perf_map.map(|owner| if owner == ids.pid { "//anon".into() } else { format!("/tmp/perf-{owner}.map") });
        let file = match (&key.build_id, key.inode) {
            _ if generated.is_some() => FileId::None,
            (Some(id), _) => FileId::BuildId(id.as_bytes()),
            (_, Some(it)) => FileId::Inode {
                major: it.device.major,
                minor: it.device.minor,
                number: it.number,
                generation: it.generation,
            },
            _ => FileId::None,
        };
        const READ_WRITE: u32 = 3;
        const READ_EXECUTE: u32 = 5;
        const PRIVATE: u32 = 2;
        let (protection, data) = if key.kind == ObjectKind::Data { (READ_WRITE, VARIANT) } else { (READ_EXECUTE, 0) };
        // A part of some generated code must not pass for a copy of the library that used to be there.
        let protection = if generated.is_some() { protection | READ_WRITE } else { protection };
        let misc = self.mark
            | misc_of(CpuMode::User)
            | data
            | if matches!(file, FileId::BuildId(_)) { HAS_BUILD_ID } else { 0 };
        let path = generated.as_ref().map_or(path, String::as_bytes);
        let offset = content.bias.apply(start).file_offset();
        let mmap = Mmap { ids, start, length: end.offset_from(start), offset, file, protection, flags: PRIVATE, path };
        self.output.side_band(kind::MMAP2, misc, stamp, |to| _ = to.mmap(&mmap))
    }

    /// The parts of an anonymous mapping that are to be written, if it lies over `jitted-*.so` mappings.
    fn around_injected_code(&self, mmap: &Mmap<'_>, moment: Moment) -> Option<Vec<Span<RuntimeAddr>>> {
        if !self.has_injected_code || !(is_anonymous(mmap) || is_named_memory(mmap)) {
            return None;
        }
        let spaces = &self.plan.recording.machine.image.spaces;
        let whole = mmap.span();
        let [before, maps] =
            [moment.saturating_sub(1), moment].map(|at| spaces.process_at(mmap.ids.pid, at, &mut { Span::ALL }));
        let shown = |maps, address| {
            let found = spaces.find(maps, address);
            (found.mapping.and_then(|id| (found.route == Route::Exact).then(|| spaces.mapping(id))), found)
        };
        let mut pieces = Vec::<Span<RuntimeAddr>>::new();
        let mut covers_code = false;
        let mut start = whole.start;
        while start < whole.end {
            let (new, now) = shown(maps, start);
            let (old, earlier) = shown(before, start);
            let end = whole.end.min(now.range.end).min(earlier.range.end).max(start.saturating_add(1));
            let is_code =
                new.is_some_and(|new| new.class == MappingClass::Jitted && self.plan.key(new.object).is_some());
            // A runtime may map its whole code cache again and again. Each gap in it is worth writing only once.
            let is_repeat = old.zip(new).is_some_and(|(old, new)| {
                let is_same_memory = is_anonymous(mmap) && old.object == new.object && now.beneath.is_none();
                is_same_memory && old.made < moment && before.hint() == maps.hint()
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
    fn piece_of(&mut self, record: &Record<'_>, mmap: &Mmap<'_>, piece: Span<RuntimeAddr>) -> io::Result<()> {
        self.reader.map(mmap.ids.pid, piece);
        let rest = self.body_of(record).get(32..).unwrap_or_default();
        let extent = [piece.start.0, piece.length(), mmap.offset.wrapping_add(piece.start.offset_from(mmap.start)).0];
        self.output
            .side_band(record.kind, record.misc, self.stamp, |to| _ = to.task_ids(mmap.ids).words(extent).padded(rest))
    }

    fn stamp_of(&self, ids: TaskIds) -> Stamp {
        Stamp { event: 0, ids, ..self.stamp }
    }
}
