//! The default call graphs of a large recording come from the table's own reading, and are those of a second reading.

use std::process::Command;

use fastreport_testkit::Dice;
use fastreport_testkit::elf::FUNCTION;
use fastreport_testkit::recording::{Recording, Shape};
use fastreport_testkit::records::marker;

use crate::binary::Binary;
use crate::property::seeds;
use crate::support::{Folder, fastreport, stderr};

const SAMPLES: u32 = 4000;
/// The object has names for sixteen. The rest of its mapping has none.
const FUNCTIONS: u64 = 19;
/// So small that the recording counts as large.
const SMALL_CHUNKS: &str = "--chunk-bytes=8192";

/// Two processes have one program at different addresses. Its stacks are short and long, recursive, and have rare frames.
/// One sample has the `outlier` as its period, and a function that no other has.
fn recording(seed: u64, outlier: u64) -> Recording {
    let mut dice = Dice(seed);
    let mut recording = Recording::default();
    let base = |pid: u32| 0x40_0000 * u64::from(pid);
    for pid in [1, 2] {
        recording.exec(pid, "app").mmap(pid, base(pid), FUNCTIONS * FUNCTION, "/bin/app");
    }
    let mut stack = vec![0];
    for number in 0..SAMPLES {
        stack.truncate(stack.len().saturating_sub(dice.below(5) as usize).max(dice.below(2) as usize));
        stack.extend((0..1 + dice.below(3)).map(|_| match dice.below(100) {
            0 => FUNCTIONS + dice.below(1000),
            _ => FUNCTIONS - 1 - dice.below(FUNCTIONS - 2) * dice.below(FUNCTIONS - 2) / FUNCTIONS,
        }));
        stack.truncate(25);
        let is_outlier = number == SAMPLES / 2 + 7;
        let pid = 1 + number / 300 % 2;
        let frames = stack.iter().chain(is_outlier.then_some(&1)).rev();
        let addresses = frames.map(|function| base(pid) + function * FUNCTION + 8);
        let chain = Vec::from_iter([marker::USER].into_iter().chain(addresses));
        recording.on(number / 100 % 2).sample_with((pid, pid), chain[1], |sample| {
            sample.period = if is_outlier { outlier } else { 1 + dice.below(100) };
            sample.callchain = chain.clone();
        });
    }
    recording
}

fn report(recording: &Recording, flags: &[&str]) -> (String, bool) {
    let folder = Folder::with_objects(&["/bin/app"]);
    graphs(folder.run("report", recording, Shape::Directory(2)).args(["-g", "graph,2"]).args(flags))
}

/// A report, and whether the samples were read just once.
fn graphs(command: &mut Command) -> (String, bool) {
    let output = command.arg("--timings").output().unwrap();
    let timings = stderr(&output);
    assert!(output.status.success(), "{timings}");
    let readings = timings.lines().find(|line| line.starts_with("fastreport: samples")).unwrap();
    (String::from_utf8(output.stdout).unwrap(), !readings.ends_with("runs"))
}

#[test]
fn one_reading_gives_the_graphs_of_two() {
    const FLAGS: [&[&str]; 5] = [&[], &["-s", "sym"], &["-s", "pid,dso,sym"], &["-U"], &["--max-stack", "3"]];
    for seed in seeds(5) {
        let recording = recording(seed, 1);
        let flags = FLAGS[seed as usize % FLAGS.len()];
        let (expected, is_read_once) = report(&recording, flags);
        assert!(!is_read_once && expected.matches("%--").count() > 5, "{expected}");
        for threads in ["-j1", "-j3", "-j70"] {
            let found = report(&recording, &[flags, &[SMALL_CHUNKS, threads]].concat());
            assert_eq!(found, (expected.clone(), true), "seed {seed}, {threads}");
        }
    }
}

/// A leaf without debug information can end a short stack, whose callers may still have inlined calls.
#[test]
fn inlined_callers_count_the_same_in_short_stacks_and_in_one_reading() {
    let folder = Folder::new();
    let source = include_str!("../../../symbols/tests/programs/inlines.cpp");
    let Some(app) = folder.compile("g++", "app", source, &["-O2", "-g", "-pie", "-fPIE"]) else { return };
    let app = Binary::load(app, 1 << 40);
    let callers = Vec::from_iter(app.text().step_by(app.text().count() / 24));
    let mut recording = Recording { arch: std::env::consts::ARCH.into(), ..Recording::default() };
    app.map().add(recording.exec(1, "app"), 1);
    let mut dice = Dice(1);
    for _ in 0..SAMPLES {
        let leaf = 0x1000 + dice.below(2);
        let mut chain = vec![marker::USER, leaf];
        chain.extend((0..dice.below(6)).map(|_| callers[dice.below(callers.len() as u64) as usize]));
        recording.sample_with((1, 1), leaf, |sample| sample.callchain = chain.clone());
    }
    let path = recording.write(folder.path(), Shape::File);
    let report = |chunks| graphs(fastreport().arg(&path).args(["--inline", "-g", "graph,0.5", chunks]));
    let (expected, _) = report("--chunk-bytes=1");
    assert!(
        expected.lines().filter(|line| line.contains('|') && line.ends_with("(inlined)")).count() > 20,
        "{expected}"
    );
    assert_eq!(report("--chunk-bytes=1000000"), (expected.clone(), false));
    assert_eq!(report("--chunk-bytes=1024"), (expected, true));
}

#[test]
fn a_large_row_that_was_not_foreseen_takes_a_second_reading() {
    let recording = recording(1, 100_000);
    let (expected, _) = report(&recording, &[]);
    assert!(expected.contains("[.] app_1\n"), "{expected}");
    assert_eq!(report(&recording, &[SMALL_CHUNKS]), (expected, false));
}

#[test]
fn stacks_that_outgrow_their_memory_take_a_second_reading() {
    let recording = recording(1, 1);
    let (expected, _) = report(&recording, &[]);
    assert_eq!(report(&recording, &["--chunk-bytes=64", "-j1"]), (expected, false));
}

#[test]
fn callers_that_look_the_same_reach_the_threshold_together() {
    const CALLER: u64 = 0x40_0000 + 17 * FUNCTION;
    let mut recording = Recording::default();
    // The caller has one address in both processes, but is a row for each of its offsets in the file.
    let base = |pid: u32| 0x40_0000 - FUNCTION * u64::from(pid);
    for pid in [1, 2] {
        recording.exec(pid, "app").mmap(pid, base(pid), 24 * FUNCTION, "/bin/app");
    }
    for number in 0..2 * SAMPLES {
        let pid = 1 + number % 2;
        let leaf = base(pid) + FUNCTION * if number % 199 < 6 { 2 } else { 3 };
        recording.sample_with((pid, pid), leaf, |sample| sample.callchain = vec![marker::USER, leaf, CALLER]);
    }
    let (expected, _) = report(&recording, &[]);
    let graph = expected.split_once("[.] app_2\n").unwrap().1;
    assert!(graph.lines().nth(1).unwrap().ends_with(&format!("---{CALLER:#x}")), "{expected}");
    assert_eq!(report(&recording, &[SMALL_CHUNKS]), (expected, true));
}
