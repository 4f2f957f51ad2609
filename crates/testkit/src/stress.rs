//! Recordings whose side-band records are as many, or as awkward, as a machine can make them.

use crate::Dice;
use crate::elf::FUNCTION;
use crate::recording::Recording;

/// The one object that they all map. It needs [`FUNCTIONS`] functions.
pub const OBJECT: &str = "/lib/libstress.so";
pub const FUNCTIONS: u64 = 4;
const SIZE: u64 = FUNCTIONS * FUNCTION;
const FIRST: (u32, u32) = (100, 100);

fn address(slot: u64) -> u64 {
    0x7f00_0000_0000 + 2 * SIZE * slot
}

fn started(mappings: u64) -> Recording {
    let mut recording = Recording::default();
    recording.exec(FIRST.0, "stress");
    (0..mappings).for_each(|slot| _ = recording.mmap(FIRST.0, address(slot), SIZE, OBJECT));
    recording
}

/// A process with so many mappings forks so many children, each of which is sampled in one of them.
pub fn forks(children: u32, mappings: u64) -> Recording {
    let mut recording = started(mappings);
    let mut dice = Dice(1);
    for child in (1..=children).map(|number| (FIRST.0 + number, FIRST.0 + number)) {
        recording.on(child.0 % 2).fork(child, FIRST).sample(child, address(dice.below(mappings)));
    }
    recording
}

/// One process makes so many mappings, every tenth at one address, and is sampled after each in any of those so far.
pub fn mappings(count: u64) -> Recording {
    let mut recording = started(0);
    let mut dice = Dice(2);
    let slot = |number: u64| if number.is_multiple_of(10) { 0 } else { number };
    for number in 0..count {
        recording.on(number as u32 % 2).mmap(FIRST.0, address(slot(number)), SIZE, OBJECT);
        recording.sample(FIRST, address(slot(dice.below(number + 1))));
    }
    recording
}

/// Each process maps something and forks the next, which is sampled in the mapping of any of its ancestors.
pub fn chain(depth: u32) -> Recording {
    let mut recording = started(0);
    let mut dice = Dice(3);
    for level in 0..depth {
        let parent = FIRST.0 + level;
        let child = FIRST.0 + level + 1;
        recording
            .on(level % 2)
            .mmap(parent, address(level.into()), SIZE, OBJECT)
            .fork((child, child), (parent, parent));
        recording.sample((child, child), address(dice.below(u64::from(level) + 1)));
    }
    recording
}

/// So many short processes, each of which execs, maps some objects, is sampled four times and exits.
pub fn processes(count: u32, mappings: u64) -> Recording {
    let mut recording = started(1);
    let mut dice = Dice(4);
    for task in (1..=count).map(|number| (FIRST.0 + number, FIRST.0 + number)) {
        let base = dice.below(1 << 20);
        recording.on(task.0 % 2).fork(task, FIRST).exec(task.0, "stress");
        (0..mappings).for_each(|slot| _ = recording.mmap(task.0, address(base + slot), SIZE, OBJECT));
        (0..4).for_each(|_| _ = recording.sample(task, address(base + dice.below(mappings))));
        recording.exit(task);
    }
    recording
}

/// One process with so many samples, whose stacks of about twenty frames wander through 2,000 functions. Its object is
/// written under `symfs`.
pub fn busy(symfs: &std::path::Path, samples: u64) -> Recording {
    const COUNT: u64 = 2000;
    crate::elf::write_object(symfs, "/bin/busy", COUNT);
    let mut recording = started(0);
    let mut dice = Dice(5);
    recording.mmap(FIRST.0, address(0), COUNT * FUNCTION, "/bin/busy");
    for number in 0..samples {
        let mut function = 0;
        let mut chain = Vec::new();
        for _ in 0..10 + dice.below(20) {
            // Each function mostly calls one other, and now and then one of a few more.
            function = (7 * function + 1 + dice.below(24).saturating_sub(19)) % COUNT;
            chain.push(address(0) + function * FUNCTION + 16);
        }
        let ip = address(0) + function * FUNCTION + dice.below(FUNCTION);
        chain.extend([ip, crate::records::marker::USER]);
        chain.reverse();
        recording.on(number as u32 % 2).sample_with(FIRST, ip, |sample| sample.callchain = chain);
    }
    recording
}

/// So many samples of so many processes, which take turns at random from one sample to the next, as on a machine with
/// far more tasks than CPUs. Each has a stack of eight frames. The object is written under `symfs`.
pub fn switching(symfs: &std::path::Path, processes: u32, samples: u64) -> Recording {
    const COUNT: u64 = 2000;
    crate::elf::write_object(symfs, "/bin/server", COUNT);
    let mut recording = started(0);
    let mut dice = Dice(6);
    let pid = |number: u64| FIRST.0 + 1 + number as u32;
    let base = |number: u64| address(number * COUNT);
    for number in 0..processes.into() {
        recording.fork((pid(number), pid(number)), FIRST).exec(pid(number), "server");
        recording.mmap(pid(number), base(number), COUNT * FUNCTION, "/bin/server");
    }
    for index in 0..samples {
        let number = dice.below(processes.into());
        let leaf = dice.below(COUNT);
        let frames = (0..8).map(|depth| base(number) + (leaf >> depth) * FUNCTION + 16);
        let chain = Vec::from_iter([crate::records::marker::USER].into_iter().chain(frames));
        recording
            .on(index as u32 % 2)
            .sample_with((pid(number), pid(number)), chain[1], |sample| sample.callchain = chain);
    }
    recording
}

/// So many processes, each of which runs a binary of its own and is sampled ten times. They are written under `symfs`.
pub fn binaries(symfs: &std::path::Path, count: u32) -> Recording {
    let mut recording = started(0);
    let mut dice = Dice(7);
    for pid in (1..=count).map(|number| FIRST.0 + number) {
        let path = format!("/bin/test{pid}");
        crate::elf::write_object(symfs, &path, FUNCTIONS);
        recording.on(pid % 2).fork((pid, pid), FIRST).exec(pid, "test").mmap(pid, address(0), SIZE, path);
        (0..10).for_each(|_| _ = recording.sample((pid, pid), address(0) + dice.below(SIZE)));
        recording.exit((pid, pid));
    }
    recording
}
