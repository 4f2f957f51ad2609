//! Intel PT recordings without the hardware.
//!
//! [`single_step`] runs a real program and notes every instruction. A [`Recorder`] plays the trace unit, the kernel and
//! `perf record`: it encodes such an [`Execution`], or blocks written by hand, and keeps the truth beside the trace.

mod encoder;
mod execution;
#[cfg(all(target_arch = "x86_64", target_env = "gnu"))]
mod stepper;

use std::collections::BTreeMap;

pub use self::encoder::{Encoder, Packets};
use self::encoder::{MTC_SHIFT, RATIO, TICKS_PER_CRYSTAL};
pub use self::execution::{Action, Ending, Execution, Mapping};
#[cfg(all(target_arch = "x86_64", target_env = "gnu"))]
pub use self::stepper::single_step;
use super::file::{self, pair, record, text, ticks, words};

const PMU: u64 = 8;
const TRACE_ID: u64 = 1;
const SAMPLE_ID: u64 = 2;
/// How long the kernel takes over anything, in ticks.
const KERNEL_TICKS: u64 = 2000;

#[derive(Clone, Copy, Debug, Default)]
pub struct Setup {
    pub packets: Packets,
    /// Whether buffers belong to threads and not to CPUs.
    pub per_thread: bool,
    /// If set, the size of the ring of which [`Recorder::save`] takes a snapshot.
    pub snapshots: Option<usize>,
    pub pipe: bool,
    pub traces_kernel: bool,
    /// Whether there is an event for [`Recorder::sample`].
    pub has_samples: bool,
    /// Whether to leave [`Recorder::truth`] empty.
    pub is_large: bool,
}

/// An instruction that ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retired {
    pub time: u64,
    pub cpu: u32,
    pub tid: u32,
    pub ip: u64,
}

/// What the hardware has written for a CPU or a thread.
struct Queue {
    encoder: Encoder,
    /// The offset of the first byte of `claimed`, which AUX records have claimed and the recorder has not dropped.
    offset: u64,
    claimed: Vec<u8>,
    tid: u32,
}

pub struct Recorder {
    setup: Setup,
    /// In ticks of the TSC, of which each instruction takes one.
    now: u64,
    pub truth: Vec<Retired>,
    pub instructions: u64,
    data: Vec<u8>,
    index: Vec<usize>,
    queues: BTreeMap<u32, Queue>,
    /// The CPU and the task that run, if any. Each task is a process of its own.
    cpu: u32,
    tid: u32,
    is_running: bool,
    is_64_bit: BTreeMap<u32, bool>,
}

impl Recorder {
    pub fn new(setup: Setup) -> Self {
        let switches = if setup.per_thread || !setup.packets.tsc { 0 } else { 3 };
        let clock = [1, 1, 1000, 1];
        let buffers = [switches, setup.snapshots.is_some().into(), (!setup.per_thread).into()];
        let timing = [0x200, 0x3_c000, 2 * TICKS_PER_CRYSTAL, 2, 2, RATIO.into(), 0];
        let info = [&[1, PMU][..], &clock, &[0x400, 0x800], &buffers, &timing].concat();
        Self {
            setup,
            now: ticks(1_000_000_000),
            truth: Vec::new(),
            instructions: 0,
            data: [record(79, 0, &words(&[1, 1, 1000, 0, u64::MAX, 1])), record(70, 0, &words(&info))].concat(),
            index: Vec::new(),
            queues: BTreeMap::new(),
            cpu: 0,
            tid: 0,
            is_running: false,
            is_64_bit: BTreeMap::new(),
        }
    }

    /// In nanoseconds.
    pub fn time(&self) -> u64 {
        self.now / 2 + 1000
    }

    fn queue(&mut self) -> &mut Queue {
        let encoder = || Encoder::new(self.setup.packets);
        let number = if self.setup.per_thread { self.tid } else { self.cpu };
        self.queues.entry(number).or_insert_with(|| Queue {
            encoder: encoder(),
            offset: 0,
            claimed: Vec::new(),
            tid: self.tid,
        })
    }

    /// The trace unit of the task that runs.
    pub fn encoder(&mut self) -> &mut Encoder {
        &mut self.queue().encoder
    }

    /// Takes the running task off its CPU, and puts `tid` on `cpu`.
    pub fn switch_to(&mut self, cpu: u32, tid: u32) {
        self.stop(0);
        self.cpu = cpu;
        self.tid = tid;
        self.note(12, 0, &words(&[pair(tid, tid)]));
        self.start();
    }

    /// The same on one CPU while the trace goes on, as in a recording of the whole machine.
    pub fn note_switch(&mut self, tid: u32) {
        self.note(15, 1 << 13, &words(&[pair(tid, tid)]));
    }

    /// From here on the instructions are those of `tid`.
    pub fn become_task(&mut self, tid: u32) {
        self.tid = tid;
    }

    fn start(&mut self) {
        let now = self.now;
        let is_64_bit = self.is_64_bit.get(&self.tid) != Some(&false);
        self.encoder().is_64_bit = is_64_bit;
        self.encoder().start(now);
        self.is_running = true;
    }

    /// Stops the trace unit, and claims what it has written with an AUX record that has these flags.
    pub fn stop(&mut self, flags: u64) {
        if !std::mem::take(&mut self.is_running) {
            return;
        }
        let queue = self.queue();
        let offset = queue.offset + queue.claimed.len() as u64;
        let mut bytes = queue.encoder.take();
        let size = bytes.len() as u64;
        queue.claimed.append(&mut bytes);
        self.now += KERNEL_TICKS;
        if self.setup.snapshots.is_none() {
            self.note(11, 0, &words(&[offset, size, flags]));
        }
    }

    /// The running task starts a program. Nothing is mapped yet.
    pub fn exec(&mut self, comm: &str, is_64_bit: bool) {
        self.is_64_bit.insert(self.tid, is_64_bit);
        self.encoder().is_64_bit = is_64_bit;
        self.note(3, 1 << 13, &[words(&[pair(self.tid, self.tid)]), text(comm)].concat());
    }

    pub fn map(&mut self, mapping: &Mapping) {
        let Mapping { addresses, offset, path } = mapping;
        let is_kernel = addresses.start >> 63 != 0;
        let task = if is_kernel { pair(u32::MAX, 0) } else { pair(self.tid, self.tid) };
        let body = words(&[task, addresses.start, addresses.end - addresses.start, *offset]);
        self.note(1, if is_kernel { 1 } else { 2 }, &[body, text(path)].concat());
    }

    /// The kernel changes its own code.
    pub fn poke(&mut self, address: u64, old: &[u8], new: &[u8]) {
        let lengths = [old.len() as u16, new.len() as u16].map(u16::to_le_bytes).concat();
        let mut body = [&address.to_le_bytes()[..], &lengths, old, new].concat();
        body.resize(body.len().next_multiple_of(8), 0);
        self.note(20, 1, &body);
    }

    /// An ordinary sample of the running task, whose trace has been interrupted for it.
    pub fn sample(&mut self, ip: u64) {
        self.pass(KERNEL_TICKS);
        let time = if self.setup.packets.tsc { vec![self.time()] } else { Vec::new() };
        let fields = [&[SAMPLE_ID, ip, pair(self.tid, self.tid)][..], &time, &[self.cpu.into()]].concat();
        self.data.extend(record(9, 2, &words(&fields)));
    }

    /// Instructions run, none of which is a branch unless it is the last.
    #[inline]
    pub fn run(&mut self, ips: &[u64]) {
        self.encoder().arrive(ips[0]);
        if !self.setup.is_large {
            let retired = |(&ip, now): (&u64, u64)| Retired { time: now / 2 + 1000, cpu: self.cpu, tid: self.tid, ip };
            let retired: Vec<_> = ips.iter().zip(self.now + 1..).map(retired).collect();
            self.truth.extend(retired);
        }
        self.instructions += ips.len() as u64;
        self.pass(ips.len() as u64);
    }

    /// Instructions run, and the last branches to `next`.
    #[inline]
    pub fn block(&mut self, ips: &[u64], ending: Ending, next: u64) {
        self.run(ips);
        if ending == Ending::Far && !self.setup.traces_kernel {
            self.encoder().leave(None);
            self.pass(KERNEL_TICKS);
        } else {
            self.encoder().branch(ending, next);
        }
    }

    /// An interrupt before the instruction at `ip`, in a trace without the kernel.
    pub fn interrupt(&mut self, ip: u64) {
        self.encoder().arrive(ip);
        self.encoder().interrupt(ip, None);
        self.pass(KERNEL_TICKS);
    }

    /// Plays an execution as the running task. About every `interval` instructions it is interrupted, within a block
    /// where it can be, and `in_kernel` is called with the address.
    pub fn play(&mut self, execution: &Execution, interval: usize, mut in_kernel: impl FnMut(&mut Self, u64)) {
        let mut next_interrupt = interval;
        for action in &execution.actions {
            match action {
                Action::Exec { comm, is_64_bit } => self.change_code(|recorder| recorder.exec(comm, *is_64_bit)),
                Action::Map(mapping) => self.change_code(|recorder| recorder.map(mapping)),
                Action::Block { ips, ending, next } if ips.end > next_interrupt => {
                    let (before, after) = execution.ips[ips.clone()].split_at(ips.len() / 2);
                    if !before.is_empty() {
                        self.run(before);
                    }
                    self.interrupt(after[0]);
                    in_kernel(self, after[0]);
                    self.block(after, *ending, *next);
                    next_interrupt = ips.end.saturating_add(interval);
                }
                Action::Block { ips, ending, next } => self.block(&execution.ips[ips.clone()], *ending, *next),
            }
        }
    }

    /// Without fine timestamps only the task's leaving the CPU tells the trace before a change from that after it.
    fn change_code(&mut self, change: impl FnOnce(&mut Self)) {
        let is_coarse = !self.setup.packets.mtc;
        if is_coarse {
            self.stop(0);
        }
        change(self);
        if is_coarse {
            self.start();
        }
    }

    #[inline]
    fn pass(&mut self, ticks: u64) {
        self.now += ticks;
        if self.is_running {
            let now = self.now;
            self.encoder().advance(now);
        }
    }

    /// The recorder copies what has been claimed into the file, or takes a snapshot of it.
    pub fn save(&mut self) {
        for (index, (&number, queue)) in
            self.queues.iter_mut().enumerate().filter(|(_, (_, queue))| !queue.claimed.is_empty())
        {
            let (slot, cpu) = if self.setup.per_thread {
                (pair(index as u32, queue.tid), u32::MAX)
            } else {
                (pair(number, u32::MAX), number)
            };
            let mut offset = queue.offset;
            let mut bytes = match self.setup.snapshots {
                Some(ring) => {
                    let overwritten = queue.claimed.len().saturating_sub(ring);
                    offset = (overwritten % ring) as u64;
                    queue.claimed[overwritten..].to_vec()
                }
                None => {
                    queue.offset += queue.claimed.len() as u64;
                    std::mem::take(&mut queue.claimed)
                }
            };
            bytes.resize(bytes.len().next_multiple_of(8), 0);
            self.index.push(self.data.len());
            self.data.extend(record(71, 0, &words(&[bytes.len() as u64, offset, self.now, slot, cpu.into()])));
            self.data.append(&mut bytes);
        }
        self.data.extend(record(68, 0, &[]));
    }

    /// Stops and saves, and returns the bytes of `perf.data`.
    pub fn finish(&mut self) -> Vec<u8> {
        self.stop(0);
        self.save();
        let Setup { packets, .. } = self.setup;
        let when = |is_set: bool, bits: u64| if is_set { bits } else { 0 };
        // `pt`, `pwr_evt`, `ptw` and `branch`, and then the terms that vary.
        let config = 0x3011
            | when(packets.cyc, 2)
            | when(packets.mtc, 0x200 | MTC_SHIFT << 14)
            | when(packets.tsc, 0x400)
            | when(!packets.compresses_returns, 0x800);
        // IP, TID, CPU and IDENTIFIER, and TIME.
        let fields = 0x1_0083 | when(packets.tsc, 4);
        // mmap, comm, task, sample_id_all, exclude_guest and context_switch, and exclude_kernel and exclude_hv.
        let flags = 0x414_2300 | when(!self.setup.traces_kernel, 0x60);
        let mut attrs = vec![[PMU | 128 << 32, config, 1, fields, 0, flags]];
        attrs.extend(self.setup.has_samples.then_some([128 << 32, 1, 10_000, fields, 0, flags & !0x400_2300]));
        let cpus = if self.setup.per_thread { 4 } else { self.queues.keys().max().map_or(1, |cpu| cpu + 1) };
        file::wrap(&attrs, "x86_64", cpus, self.setup.pipe, &self.data, &self.index)
    }

    /// Adds a record of the kernel's, with its trailer.
    fn note(&mut self, kind: u32, misc: u16, body: &[u8]) {
        let time = if self.setup.packets.tsc { vec![self.time()] } else { Vec::new() };
        let trailer = [&[pair(self.tid, self.tid)][..], &time, &[self.cpu.into(), TRACE_ID]].concat();
        self.data.extend(record(kind, misc, &[body, &words(&trailer)].concat()));
        self.pass(KERNEL_TICKS);
    }
}
