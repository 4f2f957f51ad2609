//! Memory and descriptors follow the answer, not the inputs. Each limit is the kernel's, so no test measures.

use std::fs;
use std::process::Output;

use fastreport_testkit::elf::FUNCTION;
use fastreport_testkit::recording::{Recording, Shape};
use fastreport_testkit::records::marker;
use fastreport_testkit::{Dice, stress};

use crate::damage::limited;
use crate::support::{Folder, fastreport, stderr, stdout};

const TASK: (u32, u32) = (9, 9);
const BASE: u64 = 0x40_0000;

/// A sample for each stack, whose functions are numbered from the leaf.
fn recording_of(stacks: impl Iterator<Item = Vec<u64>>) -> Recording {
    let mut recording = Recording::default();
    recording.exec(TASK.0, "app").mmap(TASK.0, BASE, 16 * FUNCTION, "/bin/app");
    for (number, functions) in (0..).zip(stacks) {
        let addresses = functions.iter().map(|function| BASE + function * FUNCTION + 8);
        let chain = Vec::from_iter([marker::USER].into_iter().chain(addresses));
        recording.on(number).sample_with(TASK, chain[1], |sample| sample.callchain = chain.clone());
    }
    recording
}

/// Stacks that rarely repeat, though their outer frames do.
fn wandering(samples: usize) -> Recording {
    let mut dice = Dice(1);
    let mut stack = vec![0];
    recording_of((0..samples).map(|_| {
        stack.truncate(1 + dice.below(30) as usize);
        stack.resize_with(30, || 1 + dice.below(6).pow(2) % 15);
        stack.iter().rev().copied().collect()
    }))
}

fn text(output: &Output) -> String {
    assert!(output.status.success(), "{}", stderr(output));
    String::from_utf8(output.stdout.clone()).unwrap()
}

#[test]
fn call_graphs_are_the_same_when_their_stacks_do_not_fit_in_memory() {
    let folder = Folder::with_objects(&["/bin/app"]);
    let recording = wandering(1000);
    let flat = ["--no-children", "-g", "flat,0.1,caller"];
    for flags in [&["-g", "graph,0.5"][..], &["-g", "graph,1,callee"], &["-g", "fractal,20"], &flat] {
        let report =
            |more: &[&str]| stdout(folder.run("report", &recording, Shape::Directory(3)).args(flags).args(more));
        let whole = report(&[]);
        assert!(whole.lines().count() > 25, "{whole}");
        // The budget for stacks follows the size of a chunk.
        for more in [["--chunk-bytes", "64", "-j1"], ["--chunk-bytes", "300", "-j3"]] {
            assert_eq!(report(&more), whole, "{flags:?} {more:?}");
        }
    }
}

#[test]
fn the_text_of_call_graphs_may_be_larger_than_memory() {
    let folder = Folder::with_objects(&["/bin/app"]);
    let recursion = |number: u64| [vec![2 + number % 14], vec![1; number as usize / 14], vec![0]].concat();
    let mut command = folder.run("report", &recording_of((0..14 * 500).map(recursion)), Shape::File);
    let report = text(&limited("-d 100000", command.args(["-j2", "--max-stack", "1000", "-g", "graph,0"])));
    assert!(report.len() > 100_000 << 10, "{}", report.len());
}

#[test]
fn any_number_of_recordings_opens_with_few_descriptors() {
    let folder = Folder::with_objects(&["/bin/app"]);
    let path = wandering(200).write(folder.path(), Shape::Directory(100));
    let report = |copies: usize, flags: &[&str]| {
        let mut command = fastreport();
        text(&limited("-n 600", command.args(vec![&path; copies]).arg("--symfs").arg(folder.path()).args(flags)))
    };

    let table = report(12, &["-q", "-n", "--no-children", "-g", "none", "-s", "comm"]);
    assert_eq!(Vec::from_iter(table.split_whitespace()), ["100.00%", "2400", "app"]);
    let rows = |report: String| Vec::from_iter(report.lines().filter(|line| !line.starts_with('#')).map(str::to_owned));
    assert_eq!(rows(report(12, &[])), rows(report(2, &[])));
    assert_eq!(report(12, &["--header"]).matches("# captured on").count(), 12);
    let total = |folded: String| {
        folded.lines().map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum::<u64>()
    };
    assert_eq!(total(report(12, &["--format", "folded"])), 12 * total(report(1, &["--format", "folded"])));
}

#[test]
#[cfg(feature = "parquet")]
fn many_saved_profiles_merge_in_the_memory_of_a_few() {
    let folder = Folder::with_objects(&["/bin/app"]);
    let saved = folder.path().join("one.parquet");
    stdout(folder.run("report", &wandering(600), Shape::File).arg("-o").arg(&saved));
    let copies = Vec::from_iter((0..120).map(|number| folder.path().join(format!("{number}.parquet"))));
    copies.iter().for_each(|copy| fs::hard_link(&saved, copy).unwrap());
    let folded = text(&limited("-d 60000", fastreport().args(&copies).args(["-j2", "--format", "folded"])));
    let once = stdout(fastreport().arg(&saved).args(["--format", "folded"]));
    let times_120 = |line: &str| {
        let (stack, period) = line.rsplit_once(' ').unwrap();
        format!("{stack} {}\n", 120 * period.parse::<u64>().unwrap())
    };
    assert!(folded == once.lines().map(times_120).collect::<String>());
}

#[test]
fn running_out_of_memory_is_one_line_and_status_1() {
    let folder = Folder::new();
    let mut command = folder.run("report", &stress::mappings(250_000), Shape::File);
    let output = limited("-d 16000", command.arg("-j1"));
    let message = stderr(&output);
    assert_eq!((output.status.code(), message.lines().count()), (Some(1), 1), "{message}");
    assert!(message.starts_with("fastreport: out of memory"), "{message}");
}
