//! Recordings with hardware trace, whose right samples are known by construction.
//!
//! A [`Tracer`] plays the kernel and the recorder: threads [`run`](Tracer::run) made-up [`Program`]s on its CPUs, and it
//! keeps both the trace and the truth. Those are Arm's; [`pt`] has Intel's.

mod etm;
mod file;
mod program;
pub mod pt;
mod spe;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use self::etm::Encoder;
use self::file::{pair, record, text, ticks, words};
pub use self::program::{Exit, Program, Stride, Walk};
pub use self::spe::Sampled;
use crate::Dice;
use crate::elf::TEXT;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hardware {
    /// ETMv4 in frames, with one sink for all CPUs.
    Etm,
    /// ETE without frames, with a sink for each CPU.
    Trbe,
    Spe,
    /// Only the label: the bytes are ETE's.
    IntelBts,
}

#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub hardware: Hardware,
    pub cpus: u32,
    /// Whether the kernel's records have times, and whether the trace has.
    pub times: bool,
    pub timestamps: bool,
    /// Whether the recording says that CoreSight's timestamps are the kernel's.
    pub kernel_clock: bool,
    pub context_ids: bool,
    /// Whether trace ids come from AUX_OUTPUT_HW_ID records.
    pub announces_ids: bool,
    /// Whether each CPU has a framing sink of its own, in which all have the same trace id.
    pub own_sinks: bool,
    /// Whether buffers belong to threads and not to CPUs.
    pub per_thread: bool,
    pub snapshots: bool,
    pub pipe: bool,
    /// The bytes between CoreSight's synchronizations.
    pub sync_period: usize,
    /// Whether [`Tracer::truth`] is kept.
    pub keeps_truth: bool,
}

impl Setup {
    pub fn new(hardware: Hardware) -> Self {
        Self {
            hardware,
            cpus: 2,
            times: true,
            timestamps: true,
            kernel_clock: true,
            context_ids: true,
            announces_ids: false,
            own_sinks: false,
            per_thread: false,
            snapshots: false,
            pipe: false,
            sync_period: 4096,
            keeps_truth: true,
        }
    }
}

/// A block that ran.
#[derive(Clone, Debug)]
pub struct Ran {
    /// When it ended.
    pub time: u64,
    pub cpu: u32,
    pub tid: u32,
    pub comm: String,
    /// The program's name, which is its file's.
    pub object: String,
    pub stride: Stride,
    /// Whether the trace went off after it.
    pub is_last: bool,
    /// For SPE, which samples each block once: the pc and the rest.
    pub sampled: Option<(u64, Sampled)>,
}

impl Ran {
    pub fn symbol(&self) -> String {
        format!("{}_{}", self.object, self.stride.function)
    }
}

pub struct Tracer {
    pub setup: Setup,
    /// Each instruction takes a nanosecond.
    pub now: u64,
    pub truth: Vec<Ran>,
    /// The files by their paths within the symfs.
    pub files: BTreeMap<String, Vec<u8>>,
    data: Vec<u8>,
    index: Vec<usize>,
    /// The process and name of each thread.
    threads: BTreeMap<u32, (u32, String)>,
    /// For each CPU, the trace not yet claimed by an AUX record and the last thread that ran.
    units: Vec<(Encoder, u32)>,
    /// For each queue, how much has been saved to the file and what has not.
    queues: BTreeMap<u32, (u64, Vec<u8>)>,
    dice: Dice,
}

fn trace_id(cpu: u32) -> u8 {
    0x10 + 2 * cpu as u8
}

impl Tracer {
    pub fn new(setup: Setup) -> Self {
        let mut tracer = Self {
            setup,
            now: 1_000_000_000,
            truth: Vec::new(),
            files: BTreeMap::new(),
            data: file::prologue(&setup),
            index: Vec::new(),
            threads: BTreeMap::new(),
            units: (0..setup.cpus).map(|_| (Encoder::new(setup.timestamps, setup.sync_period), 0)).collect(),
            queues: BTreeMap::new(),
            dice: Dice(0),
        };
        for cpu in (0..setup.cpus).filter(|_| setup.announces_ids || setup.own_sinks) {
            let in_own_sink = 1 << 56 | u64::from(cpu) << 8 | u64::from(trace_id(0));
            tracer.note(21, 0, cpu, 0, &words(&[if setup.own_sinks { in_own_sink } else { trace_id(cpu).into() }]));
        }
        tracer
    }

    /// The size of the recording so far, without what has not been [saved](Self::save).
    pub fn size(&self) -> usize {
        self.data.len()
    }

    /// Starts a process, or replaces its program. Nothing is mapped yet.
    pub fn exec(&mut self, pid: u32, comm: &str) {
        self.threads.insert(pid, (pid, comm.to_owned()));
        self.note(3, 1 << 13, 0, pid, &[words(&[pair(pid, pid)]), text(comm)].concat());
    }

    pub fn spawn_thread(&mut self, pid: u32, tid: u32) {
        self.threads.insert(tid, self.threads[&pid].clone());
        self.note(7, 0, 0, pid, &words(&[pair(pid, pid), pair(tid, pid), self.now]));
    }

    /// Maps a program's code at `base`, from the file `/NAME`.
    pub fn map<'a>(&mut self, pid: u32, program: &'a Program, base: u64) -> Walk<'a> {
        self.files.insert(program.name.clone(), program.elf());
        let body = words(&[pair(pid, pid), base, program.size().next_multiple_of(0x1000), TEXT]);
        self.note(1, 2, 0, pid, &[body, text(&format!("/{}", program.name))].concat());
        Walk::new(program, base, self.now)
    }

    /// Adds an ordinary sample of the tracing event. Not for SPE, whose samples have more fields, nor without times.
    pub fn sample(&mut self, tid: u32, ip: u64) {
        self.data.extend(record(9, 2, &words(&[1, ip, pair(self.threads[&tid].0, tid), self.now, 0])));
    }

    /// Runs a thread for some blocks, until an interrupt.
    pub fn run(&mut self, cpu: u32, tid: u32, walk: &mut Walk<'_>, blocks: usize) {
        let setup = self.setup;
        let (pid, comm) = self.threads[&tid].clone();
        match self.units[cpu as usize] {
            (ref unit, _) if unit.bytes.is_empty() => self.note(12, 0, cpu, tid, &words(&[pair(pid, tid)])),
            (_, last) if last != tid => self.note(15, 1 << 13, cpu, last, &words(&[pair(pid, tid)])),
            _ => {}
        }
        let (unit, last) = &mut self.units[cpu as usize];
        *last = tid;
        for left in (0..blocks).rev() {
            let stride = walk.stride();
            let mut sampled = None;
            self.now += stride.length;
            if setup.hardware == Hardware::Spe {
                let tid = setup.context_ids.then_some(tid);
                let ticks = setup.timestamps.then(|| ticks(self.now));
                sampled = Some(spe::sample(&mut unit.bytes, &stride, tid, ticks, &mut self.dice));
            } else {
                unit.stride(if setup.context_ids { tid } else { 0 }, &stride, ticks(self.now));
                if left == 0 {
                    unit.interrupt(stride.next, ticks(self.now));
                }
            }
            if setup.keeps_truth {
                let time = self.now;
                let comm = comm.clone();
                let object = walk.program.name.clone();
                let is_last = left == 0 || stride.exit == Exit::Syscall;
                self.truth.push(Ran { time, cpu, tid, comm, object, stride, is_last, sampled });
            }
        }
        self.now += 1000;
    }

    /// Stops the sink of `cpu`: an AUX record claims what it has gathered.
    pub fn stop(&mut self, cpu: u32) {
        self.stop_with(cpu, 0, |_| {});
    }

    /// The same with further AUX flags, and after `alter` has had its way with the bytes.
    pub fn stop_with(&mut self, cpu: u32, mut flags: u64, alter: impl FnOnce(&mut Vec<u8>)) {
        let setup = self.setup;
        let tid = self.units[cpu as usize].1;
        let mut take = |cpu: u32| {
            std::mem::replace(&mut self.units[cpu as usize].0, Encoder::new(setup.timestamps, setup.sync_period)).bytes
        };
        let mut bytes = match setup.hardware {
            Hardware::Etm if setup.own_sinks => etm::frames(&[(trace_id(0), take(cpu))]),
            Hardware::Etm => etm::frames(&(0..setup.cpus).map(|cpu| (trace_id(cpu), take(cpu))).collect::<Vec<_>>()),
            _ => take(cpu),
        };
        alter(&mut bytes);
        let (saved, unsaved) = self.queues.entry(if setup.per_thread { tid } else { cpu }).or_default();
        let start = *saved + unsaved.len() as u64;
        let size = bytes.len() as u64;
        unsaved.append(&mut bytes);
        flags |= if setup.hardware == Hardware::Trbe { 0x100 } else { 0 } | if setup.snapshots { 2 } else { 0 };
        self.note(11, 0, cpu, tid, &words(&[if setup.snapshots { start + size } else { start }, size, flags]));
    }

    /// The recorder copies what has been claimed into the file.
    pub fn save(&mut self) {
        for (number, (&queue, (saved, unsaved))) in self.queues.iter_mut().enumerate() {
            if unsaved.is_empty() {
                continue;
            }
            let (number, tid, cpu) =
                if self.setup.per_thread { (number as u32, queue, u32::MAX) } else { (queue, u32::MAX, queue) };
            let length = unsaved.len() as u64;
            let padded = unsaved.len().next_multiple_of(8);
            self.index.push(self.data.len());
            self.data.extend(record(71, 0, &words(&[padded as u64, *saved, 0, pair(number, tid), cpu.into()])));
            unsaved.resize(padded, 0);
            self.data.append(unsaved);
            *saved += length;
        }
        self.data.extend(record(68, 0, &[]));
    }

    /// Saves, and writes `perf.data` and `symfs/` into `folder`. Returns the path of the former.
    pub fn write(&mut self, folder: &Path) -> io::Result<PathBuf> {
        self.save();
        fs::create_dir_all(folder.join("symfs"))?;
        for (name, bytes) in &self.files {
            fs::write(folder.join("symfs").join(name), bytes)?;
        }
        let path = folder.join("perf.data");
        fs::write(&path, file::assemble(&self.setup, &self.data, &self.index)).map(|()| path)
    }

    /// Adds a record of the kernel's, with its trailer.
    fn note(&mut self, kind: u32, misc: u16, cpu: u32, tid: u32, body: &[u8]) {
        let pid = self.threads.get(&tid).map_or(tid, |&(pid, _)| pid);
        let time = if self.setup.times { words(&[self.now]) } else { Vec::new() };
        let trailer = [words(&[pair(pid, tid)]), time, words(&[cpu.into(), 1])].concat();
        self.data.extend(record(kind, misc, &[body, &trailer].concat()));
        self.now += 1000;
    }
}
