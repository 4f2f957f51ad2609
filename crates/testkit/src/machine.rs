//! Random histories of a machine: forks, threads, execs, overlapping mappings, exits, reused ids and late records.

use std::path::Path;

use crate::Dice;
use crate::elf::{FUNCTION, TEXT, write_object};
use crate::recording::Recording;
use crate::records::{Body, Record, marker};

const PROGRAMS: [&str; 3] = ["/bin/make", "/bin/cc", "/bin/server"];
const LIBRARIES: [&str; 5] = ["/lib/liba.so", "/lib/libb.so", "/lib/libc.so", "/jit/jitted-1-1.so", "//anon"];
const PROGRAM_AT: u64 = 0x40_0000;
const LIBRARIES_AT: u64 = 0x7f00_0000_1000;
/// Mappings and addresses lie within this many functions of their base.
const SLOTS: u64 = 24;

/// Writes the objects that generated machines map.
pub fn write_objects(symfs: &Path) {
    PROGRAMS.iter().chain(&LIBRARIES[..4]).for_each(|path| write_object(symfs, path, SLOTS));
}

/// A history of about `steps` events, with its records in order of time. No two side-band records share a time.
pub fn generate(seed: u64, steps: usize) -> Recording {
    let mut generator =
        Generator { dice: Dice(seed), out: Recording::default(), live: vec![(100, 100)], dead: Vec::new() };
    generator
        .out
        .at(0)
        .rename((100, 100), "init")
        .mmap(100, PROGRAM_AT, SLOTS * FUNCTION, PROGRAMS[0])
        .at(1_000_000_000);
    // Some machines map so much, or fork so deeply, that the image must index them.
    let bias = [None, None, Some(0), Some(4)][seed as usize % 4];
    for _ in 0..steps {
        let action = bias.filter(|_| generator.dice.below(2) == 0).unwrap_or_else(|| generator.dice.below(20));
        generator.step(action, bias.is_some());
    }
    generator.out
}

/// Follows some samples with many more of the same task, whose stacks drift from one to the next. They stay together in
/// the list, while their times run on past the records after them.
pub fn prolong(recording: &mut Recording, seed: u64) {
    let mut generator = Generator { dice: Dice(seed), out: Recording::default(), live: Vec::new(), dead: Vec::new() };
    for record in &recording.records {
        generator.out.records.push(record.clone());
        if matches!(record.body, Body::Sample(_)) && generator.dice.below(8) == 0 {
            let mut user = Vec::new();
            generator.out.at(record.time + 1000).on(record.cpu);
            for _ in 0..generator.pick(&[2, 5, 20, 80]) {
                user.drain(..user.len().min(1 + generator.dice.below(3) as usize));
                (0..=generator.dice.below(3)).for_each(|_| user.insert(0, generator.address()));
                generator.out.time += generator.pick(&[0, 0, 100_000, 2_000_000]);
                let in_kernel = generator.dice.below(4) == 0;
                generator.add_sample((record.pid, record.tid), in_kernel, user.clone());
            }
        }
    }
    recording.records = generator.out.records;
}

/// Moves records out of time order, as late writers and backward buffers do.
pub fn disorder(records: &mut [Record], seed: u64) {
    let mut dice = Dice(seed);
    let initial = records.partition_point(|record| record.time == 0);
    let records = &mut records[initial..];
    match dice.below(4) {
        0 => {}
        1 => records.reverse(),
        2 => records.sort_by_key(|record| matches!(record.body, Body::Mmap { .. })),
        _ => (1..records.len()).for_each(|index| records.swap(index, dice.below(index as u64 + 1) as usize)),
    }
}

struct Generator {
    dice: Dice,
    out: Recording,
    live: Vec<(u32, u32)>,
    dead: Vec<(u32, u32)>,
}

impl Generator {
    fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.dice.below(items.len() as u64) as usize]
    }

    /// An id that no live task has as its pid or tid. There are few, so that they are reused.
    fn free_id(&mut self) -> u32 {
        let start = 101 + self.dice.below(6) as u32;
        (start..).find(|&id| self.live.iter().all(|task| task.0 != id && task.1 != id)).unwrap()
    }

    fn address(&mut self) -> u64 {
        let base = self.pick(&[PROGRAM_AT, LIBRARIES_AT, LIBRARIES_AT]);
        base + self.dice.below(SLOTS + 1) * FUNCTION + self.pick(&[0, 0, 8, FUNCTION - 1])
    }

    fn step(&mut self, action: u64, prefers_newest: bool) {
        let pause = self.pick(&[0, 0, 0, 1, 4, 9, 60]);
        let cpu = self.dice.below(5) as u32;
        self.out.wait_ms(pause).on(cpu);
        let newest = prefers_newest && self.dice.below(4) > 0;
        let index = if newest { self.live.len() - 1 } else { self.dice.below(self.live.len() as u64) as usize };
        let task @ (pid, _) = self.live[index];
        match action {
            0..=3 => {
                let first = self.dice.below(SLOTS);
                let path = self.pick(&LIBRARIES);
                let length = 1 + self.dice.below((SLOTS - first).min(8));
                let skipped = self.dice.below(4);
                let start = LIBRARIES_AT + first * FUNCTION;
                let length = length * FUNCTION;
                let offset = TEXT + skipped * FUNCTION;
                self.out.add(task, Body::Mmap { start, length, offset, path: path.into() });
            }
            4..=6 => {
                let id = self.free_id();
                let child = if action == 6 { (pid, id) } else { (id, id) };
                let lost = self.dice.below(12) == 0;
                self.live.push(child);
                if !lost {
                    self.out.fork(child, task);
                }
            }
            7 if pid != 100 => {
                // An exec ends the other threads, and the one that called it takes the leader's id.
                let program = self.pick(&PROGRAMS);
                for other in self.live.extract_if(.., |other| other.0 == pid).filter(|&other| other != task) {
                    self.out.exit(other);
                }
                self.live.push((pid, pid));
                self.out.exec(pid, &program[5..]).mmap(pid, PROGRAM_AT, SLOTS * FUNCTION, program);
            }
            8 => _ = self.out.rename(task, format!("name{}", self.dice.below(4))),
            9 | 10 if index > 0 => {
                self.out.exit(self.live.remove(index));
                self.dead.push(task);
            }
            11 => self.sample((u32::MAX, u32::MAX)),
            12 => self.sample(*self.dead.last().unwrap_or(&task)),
            _ => self.sample(task),
        }
    }

    fn sample(&mut self, task: (u32, u32)) {
        let in_kernel = self.dice.below(3) == 0;
        let user: Vec<_> = (0..=self.dice.below(5)).map(|_| self.address()).collect();
        self.add_sample(task, in_kernel, user);
    }

    fn add_sample(&mut self, task: (u32, u32), in_kernel: bool, user: Vec<u64>) {
        let ip = if in_kernel { 0xffff_ffff_8100_0000 + self.dice.below(2) } else { user[0] };
        let period = 1 + self.dice.below(1000);
        let kernel = if in_kernel { vec![marker::KERNEL, ip] } else { Vec::new() };
        // A sample may share its time with the record before it.
        self.out.time -= self.pick(&[0, 1000]).min(self.out.time - 1_000_000_000);
        self.out.sample_with(task, ip, |sample| {
            (sample.period, sample.callchain) = (period, [kernel, vec![marker::USER], user].concat())
        });
    }
}
