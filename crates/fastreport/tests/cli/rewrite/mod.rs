//! `fastreport rewrite`: our rows stay as they are, and other readers get them too.

mod inputs;
mod readers;
mod safety;
mod split;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use fastreport_testkit::elf::FUNCTION;
use fastreport_testkit::recording::{Compression, Recording, Shape};
use fastreport_testkit::records::field;
use fastreport_testkit::{Dice, machine};

use crate::property::seeds;
use crate::support::{Folder, fastreport, stdout};

const AT: u64 = 0x5500_0000_1000;
const LIB: u64 = 0x7f00_0000_1000;
const SIZE: u64 = 16 * FUNCTION;
const MAIN: (u32, u32) = (100, 100);
/// Each form of output.
const FORMS: [&[&str]; 3] = [&[], &["--split"], &["--split", "-z"]];

fn folder() -> Folder {
    Folder::with_objects(&["/bin/sh", "/bin/ls", "/lib/old.so", "/lib/new.so", "/jit/jitted-100-1.so"])
}

fn machine_folder() -> Folder {
    let folder = Folder::new();
    machine::write_objects(folder.path());
    folder
}

/// A shell that has just started.
fn shell() -> Recording {
    let mut recording = Recording::default();
    recording.exec(100, "sh").mmap(100, AT, SIZE, "/bin/sh");
    recording
}

/// A command of fastreport on a recording whose objects are in `folder`.
fn ours(folder: &Folder, command: &str, path: &Path) -> Command {
    let mut run = fastreport();
    run.args([command, "-i"]).arg(path).arg("--symfs").arg(folder.path());
    run
}

/// Rewrites `input` to `name` in the folder, in place of what was there.
#[track_caller]
fn rewrite_to(folder: &Folder, input: &Path, name: &str, flags: &[&str]) -> PathBuf {
    let output = folder.path().join(name);
    _ = fs::remove_dir_all(&output).or_else(|_| fs::remove_file(&output));
    stdout(ours(folder, "rewrite", input).arg("-o").arg(&output).args(flags));
    output
}

#[track_caller]
fn rewrite(folder: &Folder, input: &Path, flags: &[&str]) -> PathBuf {
    rewrite_to(folder, input, "copy", flags)
}

/// Every row with its call graph, and every sample with its stack.
fn results(folder: &Folder, path: &Path, script_fields: &str) -> [String; 2] {
    [
        stdout(ours(folder, "report", path).args([
            "-n",
            "--show-total-period",
            "-g",
            "graph,0",
            "-s",
            "pid,comm,dso,sym",
        ])),
        stdout(ours(folder, "script", path).args(["--ns", "-F", script_fields])),
    ]
}

#[track_caller]
fn assert_same(wanted: &str, got: &str, what: &str) {
    let first = wanted.lines().zip(got.lines()).enumerate().find(|(_, (wanted, got))| wanted != got);
    assert!(wanted == got, "{what}: (line, (wanted, got)): {first:#?}");
}

/// Checks that every form of copy gives the results of the original, and returns those.
#[track_caller]
fn check_copies(folder: &Folder, input: &Path, script_fields: &str) -> [String; 2] {
    let wanted = results(folder, input, script_fields);
    for flags in FORMS {
        let got = results(folder, &rewrite(folder, input, flags), script_fields);
        wanted.iter().zip(&got).for_each(|(wanted, got)| assert_same(wanted, got, &format!("{flags:?}")));
    }
    wanted
}

fn random_container(dice: &mut Dice, recording: &mut Recording) -> Shape {
    recording.big_endian = dice.below(4) == 0;
    recording.compression =
        [Compression::Padded, Compression::Unpadded, Compression::None][dice.below(5).min(2) as usize];
    recording.events[0].sample_type &= !(dice.below(2) * field::CPU + dice.below(2) * field::IDENTIFIER);
    [Shape::File, Shape::Pipe, Shape::Directory(1 + dice.below(7) as u32)][dice.below(4).min(2) as usize]
}

#[test]
fn rewriting_never_changes_our_results() {
    const FIELDS: &str = "comm,pid,tid,time,period,event,ip,sym,symoff,dso";
    let folder = machine_folder();
    for seed in seeds(24) {
        let (mut dice, mut recording) = (Dice(seed), machine::generate(seed, 600));
        machine::disorder(&mut recording.records, seed);
        let shape = random_container(&mut dice, &mut recording);
        let input = recording.write(folder.path(), shape);
        let wanted = results(&folder, &input, FIELDS);
        assert!(wanted[0].lines().count() > 100);
        let (jobs, chunk) = (format!("-j{}", 1 + dice.below(4)), format!("--chunk-bytes={}", 1 + dice.below(2000)));
        let copy = rewrite(&folder, &input, &[FORMS[seed as usize % 3], &[&jobs, &chunk]].concat());
        let again = rewrite_to(&folder, &copy, "again", FORMS[dice.below(3) as usize]);
        for path in [copy, again] {
            for (wanted, got) in wanted.iter().zip(results(&folder, &path, FIELDS)) {
                assert_same(wanted, &got, &format!("seed {seed}, {shape:?}, {}", path.display()));
            }
        }
    }
}

#[test]
fn made_up_times_change_no_result() {
    const FIELDS: &str = "comm,pid,tid,period,ip,sym,symoff,dso";
    let folder = machine_folder();
    for seed in seeds(12) {
        let (mut dice, mut recording) = (Dice(seed), machine::generate(seed, 600));
        let shape = random_container(&mut dice, &mut recording);
        recording.events[0].sample_type &= !field::TIME;
        let input = recording.write(folder.path(), shape);
        let script = |path| stdout(ours(&folder, "script", path).args(["-F", FIELDS]));
        let copy = rewrite(&folder, &input, FORMS[seed as usize % 3]);
        assert_same(&script(&input), &script(&copy), &format!("seed {seed}, {shape:?}"));
    }
}

#[test]
fn the_bytes_depend_on_neither_threads_nor_chunks() {
    let folder = machine_folder();
    let input = machine::generate(5, 2000).write(folder.path(), Shape::Directory(4));
    let first = rewrite_to(&folder, &input, "first", &["-j1"]);
    let bytes = fs::read(&first).unwrap();
    assert!(bytes == fs::read(rewrite(&folder, &input, &["-j5", "--chunk-bytes=300"])).unwrap());
}

#[test]
fn blocks_that_many_workers_write_lie_in_order() {
    let (folder, mut r) = (folder(), shell());
    (0..60_000).for_each(|step| _ = r.on(step % 3).sample(MAIN, AT + u64::from(step * 37 % 1000)));
    let input = r.write(folder.path(), Shape::Directory(3));
    let samples = |path: &Path| stdout(ours(&folder, "script", path).args(["--ns", "-F", "time,ip"]));
    for flags in FORMS {
        let copy = rewrite(&folder, &input, &[flags, &["-j7", "--chunk-bytes=500"]].concat());
        assert_same(&samples(&input), &samples(&copy), &format!("{flags:?}"));
    }
}
