//! Random schedules, with reused ids and lost records, must give the rows of a naive replay.

use std::collections::{BTreeMap, BTreeSet};

use fastreport_testkit::Dice;
use fastreport_testkit::elf::FUNCTION;
use fastreport_testkit::recording::{Compression, Recording, Shape};
use fastreport_testkit::records::{Body, Record};

use super::{BASE, NOWHERE, OBJECT, Switches, listed_rows, periods, recording, rows};
use crate::property::seeds;
use crate::support::{Folder, stdout};

const PID: u32 = 100;
const CPUS: u32 = 4;

/// A recording, and the nanoseconds that each id was in use for.
fn simulate(dice: &mut Dice, loses: bool) -> (Recording, BTreeMap<u32, u64>) {
    let mut recording = recording();
    let mut born = BTreeMap::from([(PID, recording.time)]);
    let mut lives = BTreeMap::<u32, u64>::new();
    recording.start(PID);
    let mut running = [Some(PID), None, None, None];
    let mut to_lose = [0; CPUS as usize];
    for _ in 0..500 {
        let cpu = dice.below(CPUS.into()) as usize;
        let time = recording.time + dice.below(50_000);
        let kept = recording.records.len();
        recording.on(cpu as u32).at(time);
        let other = PID + dice.below(7) as u32;
        match (running[cpu], dice.below(12)) {
            (None, _) if born.contains_key(&other) && !running.contains(&Some(other)) => {
                running[cpu] = Some(other);
                recording.switch_in((PID, other));
            }
            (Some(tid), 0..3) if !born.contains_key(&other) => {
                born.insert(other, time);
                recording.fork((PID, other), (PID, tid));
            }
            (Some(tid), 3) if tid != PID => {
                running[cpu] = None;
                *lives.entry(tid).or_default() += time - born.remove(&tid).unwrap();
                recording.exit((PID, tid));
            }
            (Some(tid), 4..9) => {
                running[cpu] = None;
                if dice.below(8) > 0 {
                    recording.sample_in((PID, tid), 1, 1 + dice.below(4), 1);
                }
                recording.switch_out((PID, tid), dice.below(3) == 0);
            }
            (Some(tid), _) => _ = recording.sample_in((PID, tid), 0, 9, 150_000).at(time + 1000),
            (None, _) => {}
        }
        if to_lose[cpu] > 0 {
            recording.records.truncate(kept);
            to_lose[cpu] -= 1;
            if to_lose[cpu] == 0 {
                recording.lost();
            }
        } else if loses && dice.below(60) == 0 {
            to_lose[cpu] = 1 + dice.below(8);
        }
    }
    for cpu in (0..CPUS).filter(|&cpu| to_lose[cpu as usize] > 0) {
        recording.on(cpu).lost();
    }
    let end = recording.records.last().unwrap().time;
    born.into_iter().for_each(|(tid, time)| *lives.entry(tid).or_default() += end - time);
    (recording, lives)
}

#[derive(Clone)]
struct Thread {
    state: &'static str,
    function: Option<u64>,
    cpu: u32,
    is_in_doubt: bool,
}

#[derive(Default)]
struct Replay {
    /// Nanoseconds by tid, state and function. Running time has no function here.
    times: BTreeMap<String, u64>,
    /// Samples of the clock, by the number of threads that were running.
    ticks: BTreeMap<String, u64>,
}

/// Goes from each record to the next, and gives the time between them to every thread that is alive.
fn replay(records: &[Record]) -> Replay {
    let is_lost = |record: &Record| matches!(record.body, Body::Other { kind: 2, .. });
    let mut replay = Replay::default();
    let mut threads = BTreeMap::<u32, Thread>::new();
    for (index, record) in records.iter().enumerate() {
        let running = Thread { state: "running", function: None, cpu: record.cpu, is_in_doubt: false };
        let stack = threads.get(&record.tid).filter(|thread| !thread.is_in_doubt).and_then(|thread| thread.function);
        let next = match &record.body {
            Body::Fork { .. } => Some(Thread { state: "runnable", ..running }),
            Body::Comm { .. } | Body::Other { kind: 14, misc: 0, .. } => Some(running),
            Body::Other { kind: 14, misc, .. } => Some(Thread {
                state: if misc >> 14 == 1 { "runnable" } else { "sleeping" },
                function: stack,
                ..running
            }),
            Body::Sample(sample) => {
                Some(Thread { function: (sample.event == 1).then(|| (sample.ip - BASE) / FUNCTION), ..running })
            }
            Body::Exit => threads.remove(&record.tid).and(None),
            _ => None,
        };
        threads.extend(next.map(|thread| (record.tid, thread)));
        if matches!(&record.body, Body::Sample(sample) if sample.event == 0) {
            let count = threads.values().filter(|thread| thread.state == "running").count();
            *replay.ticks.entry(count.to_string()).or_default() += 1;
        }
        let rest = &records[index + 1..];
        let Some(length @ 1..) = rest.first().map(|next| next.time - record.time) else { continue };
        let is_losing = |cpu: u32| rest.iter().find(|record| record.cpu == cpu).is_some_and(is_lost);
        for (tid, thread) in &mut threads {
            let is_running = thread.state == "running";
            thread.is_in_doubt |= if is_running { is_losing(thread.cpu) } else { (0..CPUS).any(is_losing) };
            let row = match thread.function {
                _ if thread.is_in_doubt => format!("{tid} unknown {NOWHERE}"),
                Some(number) if !is_running => format!("{tid} {} app_{number}", thread.state),
                _ => format!("{tid} {} {NOWHERE}", thread.state),
            };
            *replay.times.entry(row).or_default() += length;
        }
    }
    replay
}

/// Adds up the rows of a report by `pid,state,sym` as [`Replay::times`] has them.
fn by_tid(command: &mut std::process::Command) -> BTreeMap<String, u64> {
    let mut sums = BTreeMap::new();
    for (name, period) in periods(command, "pid,state,sym") {
        let cells: Vec<_> = name.split(' ').collect();
        let tid = cells[0].split(':').next().unwrap();
        let function = if cells[1] == "running" { NOWHERE } else { cells[2] };
        *sums.entry(format!("{tid} {} {function}", cells[1])).or_default() += period;
    }
    sums.retain(|_, period| *period > 0);
    sums
}

#[test]
fn waits_equal_a_naive_replay() {
    let folder = Folder::with_objects(&[OBJECT]);
    let mut has_seen_unknown_time = false;
    for seed in seeds(24) {
        let mut dice = Dice(seed);
        let loses = seed % 2 == 1;
        let (mut recording, lives) = simulate(&mut dice, loses);
        let wanted = replay(&recording.records);
        let shape = [Shape::File, Shape::Pipe, Shape::Directory(CPUS), Shape::Directory(3)][dice.below(4) as usize];
        if dice.below(3) == 0 {
            recording.compression = Compression::Padded;
        }
        if dice.below(2) == 0 {
            // As the recorder writes them: one CPU's records after another's.
            recording.records.chunks_mut(60).for_each(|round| round.sort_by_key(|record| record.cpu));
        }
        let mut run = |flag: &str| {
            let mut command = folder.run("report", &recording, shape);
            let jobs = [1, 2, 3, 8][dice.below(4) as usize];
            let chunk_bytes = [1, 200, 3000, 1 << 20][dice.below(4) as usize];
            command.args([flag, &format!("-j{jobs}"), &format!("--chunk-bytes={chunk_bytes}")]);
            command
        };

        let wall = by_tid(&mut run("--wall"));
        assert_eq!(wall, wanted.times, "seed {seed}");
        let mut waits = wanted.times.clone();
        waits.retain(|row, _| row.contains("runnable") || row.contains("sleeping"));
        assert_eq!(by_tid(&mut run("--off-cpu")), waits, "seed {seed}");
        let ticks = rows(run("--latency").args(["--event", "cpu-clock"]), "parallelism");
        let ticks = ticks.into_iter().map(|(count, row)| (count, row["samples"].as_u64().unwrap()));
        assert_eq!(BTreeMap::from_iter(ticks), wanted.ticks, "seed {seed}");

        has_seen_unknown_time |= wall.keys().any(|row| row.contains("unknown"));
        for (tid, life) in if loses { BTreeMap::new() } else { lives } {
            let own = wall.iter().filter(|(row, _)| row.starts_with(&format!("{tid} ")));
            assert_eq!(own.map(|(_, period)| period).sum::<u64>(), life, "seed {seed}, thread {tid}");
        }
    }
    assert!(has_seen_unknown_time);
}

/// Repeated samples are added up before they are resolved, unless a key such as `time` needs each by itself.
#[test]
fn repeats_give_what_single_samples_give() {
    let folder = Folder::with_objects(&[OBJECT]);
    for seed in seeds(4) {
        let (recording, _) = simulate(&mut Dice(seed), seed % 2 == 1);
        for (view, figure) in [("--off-cpu", "longest_wait"), ("--wall", "children_period"), ("--latency", "latency")] {
            let [summed, single] = ["comm,cpu,sym", "comm,cpu,sym,time"].map(|keys| {
                let mut command = folder.run("report", &recording, Shape::File);
                let rows = listed_rows(command.args([view, "--time-quantum=1000s"]), keys).into_iter();
                let without_time = rows.map(|(_, mut row)| {
                    row.as_object_mut().unwrap().remove("time");
                    row.to_string()
                });
                BTreeSet::from_iter(without_time)
            });
            assert!(summed.len() > 3 && summed.iter().all(|row| row.contains(figure)), "{summed:?}");
            assert_eq!(summed, single, "seed {seed}, {view}");
        }
    }
}

/// Call graphs are cut from the sums of the first reading, unless those are too many for the size of a chunk.
#[test]
fn call_graphs_from_kept_sums_are_those_of_a_second_reading() {
    let folder = Folder::with_objects(&[OBJECT]);
    for seed in seeds(4) {
        let (recording, _) = simulate(&mut Dice(seed), seed % 2 == 1);
        for view in ["--off-cpu", "--wall", "--latency"] {
            let [kept, read_again] = ["--chunk-bytes=131072", "--chunk-bytes=1"].map(|chunks| {
                stdout(folder.run("report", &recording, Shape::File).args([view, chunks, "-s", "comm,cpu,sym"]))
            });
            assert!(kept.contains("---app_"), "{kept}");
            assert_eq!(kept, read_again, "seed {seed}, {view}");
        }
    }
}
