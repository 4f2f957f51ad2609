//! The trust summary, `info`, `explain`, and the flags that make doubts an exit status.

use std::fs;
use std::process::{Command, Stdio};

use fastreport_testkit::elf::FUNCTION;
use fastreport_testkit::recording::{Recording, Shape};
use fastreport_testkit::records::{Body, marker};
use serde_json::{Value, json};

use crate::damage::{AT, busy, on};
use crate::support::{Folder, fastreport, stderr, stdout};

const MAIN: (u32, u32) = (100, 100);
const LIB: u64 = 0x7e00_0000_1000;

fn info(command: &mut Command) -> Value {
    serde_json::from_str(&stdout(command.arg("--json"))).unwrap()
}

/// Of 100 samples, 90 are exact, one is recovered, 6 lie in a missing file and 3 in nothing.
fn mixed() -> Recording {
    let mut r = busy(90, 2);
    r.sample(MAIN, LIB).mmap(100, LIB, FUNCTION, "/bin/sh").mmap(100, LIB + FUNCTION, FUNCTION, "/lib/gone\x1b[2J.so");
    (0..9).for_each(|number| _ = r.sample(MAIN, if number < 6 { LIB + FUNCTION } else { 0x1234 }));
    r
}

#[test]
fn the_buckets_add_up_and_say_why() {
    let folder = Folder::with_objects(&["/bin/sh"]);
    let info = info(&mut folder.run("info", &mixed(), Shape::Directory(2)));
    assert_eq!(
        [&info["schema"], &info["layout"], &info["header"]["hostname"]],
        ["fastreport.info", "directory", "testkit"]
    );
    let trust = &info["trust"];
    assert_eq!([&trust["samples"], &info["events"][0]["samples"], &trust["exact"]], [100, 100, 90]);
    assert_eq!(trust["recovered"], json!({"mapping stamped after the sample": 1}));
    let unresolved =
        trust["unresolved"].as_array().unwrap().iter().map(|entry| json!([entry["reason"], entry["samples"]]));
    assert_eq!(unresolved.collect::<Value>(), json!([["file not found", 6], ["no mapping", 3]]));
    assert_eq!(info["objects"][0]["symbol_source"], folder.path().join("bin/sh").to_str().unwrap());

    let warnings = stderr(&folder.run("report", &mixed(), Shape::File).output().unwrap());
    assert!(
        warnings.contains("6.0% of samples, in gone\\x1b[2J.so, have no name") && warnings.contains("--symfs"),
        "{warnings}"
    );
    let text = stdout(&mut folder.run("info", &mixed(), Shape::File));
    assert!(text.contains(" 9   9.00%  unresolved") && !text.contains('\x1b') && !warnings.contains('\x1b'), "{text}");
}

#[test]
fn a_clean_recording_gets_no_warning() {
    let folder = Folder::with_objects(&["/bin/sh"]);
    let output = folder
        .run("report", &busy(100, 2), Shape::Directory(2))
        .args(["--strict", "--max-unresolved=0"])
        .output()
        .unwrap();
    assert_eq!((output.status.code(), stderr(&output).as_str()), (Some(0), ""));
}

#[test]
fn checks_set_the_exit_status_and_the_result_is_still_written() {
    let folder = Folder::with_objects(&["/bin/sh"]);
    let mut lossy = busy(90, 1);
    lossy.add(MAIN, Body::Other { kind: 2, misc: 0, words: vec![0, 10] });
    for command in ["report", "script", "info"] {
        let status = |recording: &Recording, flags: &[&str]| {
            let output = folder.run(command, recording, Shape::File).args(flags).output().unwrap();
            assert!(output.status.code() == Some(2) || !output.stdout.is_empty(), "{command} {flags:?}");
            output.status.code().unwrap()
        };
        assert_eq!(status(&mixed(), &["--strict", "--max-unresolved", "9%"]), 0);
        assert_eq!(status(&mixed(), &["--max-unresolved", "8.9%"]), 1);
        assert_eq!(status(&mixed(), &["--max-unresolved", "101%"]), 2);
        assert_eq!(status(&lossy, &[]), 0);
        assert_eq!(status(&lossy, &["--strict"]), 1);
        assert_eq!(status(&lossy, &["--strict", "--max-lost", "10%"]), 0);
        assert_eq!(status(&lossy, &["--max-lost", "9%"]), 1);
        let empty = folder.run(command, &busy(0, 1), Shape::File).arg("--strict").output().unwrap();
        assert!(empty.status.code() == Some(1) && stderr(&empty).contains("there are no samples"));

        // A reader that leaves early does not hide the verdict.
        let path = busy(100, 2).write(folder.path(), Shape::Directory(2));
        fs::remove_file(path.join("data.0")).unwrap();
        let (_, closed) = std::io::pipe().map(|(reader, writer)| (drop(reader), Stdio::from(writer))).unwrap();
        let damaged = on(&folder, command, &path).arg("--strict").stdout(closed).output().unwrap();
        assert!(damaged.status.code() == Some(1) && stderr(&damaged).contains("--strict: the recording is damaged"));
    }
}

#[test]
fn walks_through_code_without_frame_pointers_are_noticed() {
    const SOURCE: &str = "
        volatile long sink;
        __attribute__((noinline)) void leaf(void) { for (int i = 0; i < 1000; i++) sink++; }
        __attribute__((noinline)) void caller(void) { for (int i = 0; i < 1000; i++) leaf(); }
        int main(void) { for (int i = 0; i < 300; i++) caller(); }";
    let folder = Folder::new();
    for (name, flag, is_broken) in
        [("kept", "-fno-omit-frame-pointer", false), ("omitted", "-fomit-frame-pointer", true)]
    {
        let Some(program) = folder.compile("gcc", name, SOURCE, &["-O1", flag]) else { return };
        let flags = ["-g", "-e", "cpu-clock:u", "-c", "50000"];
        let Some(path) = folder.record("perf.data", &flags, &[program.to_str().unwrap()]) else { return };
        let output = fastreport().arg(&path).args(["--no-children", "--max-broken-stacks=50%"]).output().unwrap();
        assert_eq!(!output.status.success(), is_broken, "{}", stderr(&output));
        assert_eq!(stderr(&output).contains(&format!("without frame pointers ({name}")), is_broken);
        let trust = |flags: &[&str]| info(fastreport().arg("info").arg(&path).args(flags))["trust"].clone();
        assert_eq!(trust(&["-j1"]), trust(&["-j4", "--chunk-bytes=500"]));
    }
}

/// A shell that maps a library and forks. The child then maps another at the same place.
fn family() -> Recording {
    let mut r = Recording::default();
    r.exec(100, "sh").mmap(100, LIB, 2 * FUNCTION, "/lib/old.so").on(1).fork((200, 200), MAIN);
    r.on(0).mmap(100, LIB, FUNCTION, "/lib/unrelated.so");
    r.on(1).at(2_000_000_123).sample((200, 200), LIB + 8).at(3_000_000_000).mmap(200, LIB, FUNCTION, "/lib/new.so");
    r.at(4_000_000_000)
        .sample_with((200, 200), LIB + 8, |sample| sample.callchain = vec![marker::USER, LIB + 8, LIB + FUNCTION]);
    r
}

fn explain(recording: &Recording, address: u64, flags: &[&str]) -> String {
    let folder = Folder::with_objects(&["/bin/sh", "/lib/old.so", "/lib/new.so"]);
    let text = stdout(
        folder.run("explain", recording, Shape::Directory(2)).args(["--addr", &format!("{address:x}")]).args(flags),
    );
    text.replace(folder.path().to_str().unwrap(), "")
}

#[track_caller]
fn has_line(text: &str, parts: &[&str]) {
    assert!(text.lines().any(|line| parts.iter().all(|part| line.contains(part))), "{parts:?} in\n{text}");
}

#[test]
fn explain_follows_a_mapping_back_to_the_parent() {
    let text = explain(&family(), LIB + 8, &["--pid", "200"]);
    has_line(&text, &["Symbol", "old_0+0x8"]);
    has_line(&text, &["Names from", "/lib/old.so"]);
    has_line(&text, &["data.0 at 0x38", "MMAP2", "100/100", "/lib/old.so", "the mapping used"]);
    has_line(&text, &["data.1 at 0x0", "FORK", "started by 100/100"]);
    has_line(&text, &["> ", "2.000000123", "the sample"]);
    has_line(&text, &["4.000000000", "new_0+0x8 in new.so: exact"]);
    assert!(!text.contains("unrelated"), "{text}");
    assert_eq!(explain(&family(), LIB + 8, &["--pid", "200", "--time", "2.000000"]), text);
}

#[test]
fn explain_goes_by_time_and_knows_return_addresses() {
    let later = explain(&family(), LIB + 8, &["--pid", "200", "--time", "3.5"]);
    has_line(&later, &["data.1", "/lib/new.so", "the mapping used"]);
    has_line(&later, &["Time", "no sample has the address then"]);
    has_line(&explain(&family(), LIB + FUNCTION, &["--pid", "200"]), &["Symbol", "new_0+0x400"]);
}

#[test]
fn explain_names_the_rule_or_the_reason() {
    has_line(&explain(&mixed(), LIB, &["--pid", "100"]), &["Bucket", "recovered (mapping stamped after the sample)"]);
    has_line(&explain(&mixed(), LIB + FUNCTION, &["--pid", "100"]), &["MMAP2", "gone\\x1b[2J.so"]);
    has_line(&explain(&mixed(), 0x1234, &["--pid", "100"]), &["Bucket", "unresolved (no mapping)"]);
    let unknown = Folder::new()
        .run("explain", &mixed(), Shape::File)
        .args(["--pid=7", &format!("--addr={AT:x}")])
        .output()
        .unwrap();
    assert!(unknown.status.code() == Some(1) && stderr(&unknown).contains("nothing is known of a task 7"));
}
