//! `fastreport batch` on one machine. The tests of `--scheduler` that need Dask are in `python/tests`.
#![cfg(feature = "parquet")]

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, symlink};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use fastreport_testkit::machine;
use fastreport_testkit::recording::{Recording, Shape};
use serde_json::{Value, json};

use crate::export::{fails, json_of, periods, run_in};
use crate::support::{Folder, fastreport_after, stdout};

/// Writes a recording to `in/NAME`.
fn add(folder: &Folder, name: impl AsRef<Path>, seed: u64, shape: Shape) -> PathBuf {
    let (mut recording, path) = (machine::generate(seed, 200), folder.path().join("in").join(name));
    recording.hostname = format!("host{}", seed % 2);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::rename(recording.write(folder.path(), shape), &path).unwrap();
    path
}

/// Recordings from `in/0.data` up.
fn night(count: u64) -> Folder {
    let folder = Folder::new();
    machine::write_objects(folder.path());
    (0..count).for_each(|seed| _ = add(&folder, format!("{seed}.data"), seed, Shape::File));
    folder
}

fn read(folder: &Folder, path: &str) -> String {
    fs::read_to_string(folder.path().join(path)).unwrap()
}

fn parse(folder: &Folder, path: &str) -> Value {
    serde_json::from_str(&read(folder, path)).unwrap()
}

/// One field of each input, by its path.
fn column(index: &Value, field: &str) -> Value {
    let inputs = index["inputs"].as_array().unwrap().iter();
    inputs.map(|entry| (entry["path"].as_str().unwrap(), entry[field].clone())).collect()
}

/// The files under a folder, with their contents.
fn tree(root: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let below = |name: PathBuf| match root.join(&name) {
        path if path.is_dir() => tree(&path).into_iter().map(|(inner, bytes)| (name.join(inner), bytes)).collect(),
        path => vec![(name, fs::read(path).unwrap())],
    };
    fs::read_dir(root).unwrap().flat_map(|entry| below(entry.unwrap().file_name().into())).collect()
}

/// The periods of a report whose last key is the symbol, with the addresses of unnamed code left out as in a profile.
fn saved_periods(report: &Value) -> BTreeMap<String, u64> {
    let mut sums = BTreeMap::new();
    for (row, period) in periods(report) {
        let named = row.rsplit_once(" 0").filter(|(_, address)| address.len() >= 15).map_or(&*row, |(rest, _)| rest);
        *sums.entry(named.to_owned()).or_default() += period;
    }
    sums
}

fn tar_of(name: &str, bytes: &[u8]) -> Vec<u8> {
    let (mut archive, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_gnu());
    header.set_size(bytes.len() as u64);
    archive.append_data(&mut header, name, bytes).unwrap();
    archive.into_inner().unwrap()
}

#[test]
fn each_report_is_that_of_its_recording_and_the_merged_one_is_their_sum() {
    let folder = night(5);
    for (flags, keys) in [("-n", "host,comm,dso,sym"), ("--no-children --cpu 0-1 --max-stack 3", "pid,cpu,sym")] {
        let flags = format!("{flags} --sort {keys}");
        stdout(&mut run_in(&folder, &format!("batch in -o out --format text,json -j 3 {flags}")));
        let (mut sums, mut samples) = (BTreeMap::new(), 0);
        for seed in 0..5 {
            let alone = || run_in(&folder, &format!("in/{seed}.data {flags}"));
            assert_eq!(read(&folder, &format!("out/reports/{seed}.data/report.txt")), stdout(&mut alone()));
            let report = json_of(&mut alone());
            saved_periods(&report).into_iter().for_each(|(row, period)| *sums.entry(row).or_default() += period);
            samples += report["trust"]["samples"].as_u64().unwrap();
        }
        assert!(sums.len() > 5);
        assert_eq!(saved_periods(&parse(&folder, "out/merged/report.json")), sums, "{flags}");
        assert_eq!(
            saved_periods(&json_of(&mut run_in(&folder, &format!("out/merged/report.parquet -s {keys}")))),
            sums
        );
        assert_eq!(parse(&folder, "out/index.json")["merged"]["samples"], samples);
    }
}

#[test]
fn the_merged_profile_grows_with_the_inputs_only_if_asked_to() {
    let folder = night(1);
    let rows = |flags: &str| {
        stdout(&mut run_in(&folder, &format!("batch in -o out{flags}")));
        periods(&json_of(&mut run_in(&folder, "out/merged/report.parquet -s host,recording,sym"))).len()
    };
    let one = rows("");
    (1..4).for_each(|copy| _ = add(&folder, format!("{copy}.data"), 0, Shape::File));
    assert_eq!((rows(""), rows(" --keep recording")), (one, 4 * one));
    assert!(parse(&folder, "out/index.json")["inputs"].as_array().unwrap().iter().all(|entry| entry["reused"] == true));

    stdout(&mut run_in(&folder, "batch in -o out --sort symoff"));
    assert!(parse(&folder, "out/index.json")["merged"]["warnings"].to_string().contains("the default rows"));
}

#[test]
fn inputs_are_found_by_content_and_a_bad_one_stops_no_other() {
    let folder = night(1);
    let (input, whole) = (folder.path().join("in"), fs::read(folder.path().join("in/0.data")).unwrap());
    add(&folder, "deep/er/no-ending", 1, Shape::Pipe);
    add(&folder, "threads", 2, Shape::Directory(3));
    add(&folder, "perf.data.old", 3, Shape::File);
    add(&folder, ".0.data.partial", 3, Shape::File);
    add(&folder, OsStr::from_bytes(b"<b>\xff\n\"#?"), 4, Shape::File);
    add(&folder, "../elsewhere/far.data", 5, Shape::File);
    stdout(&mut run_in(&folder, "in/0.data -o in/saved.parquet"));
    let saved = fs::read(input.join("saved.parquet")).unwrap();
    for (name, bytes) in [
        ("packed", zstd::encode_all(&tar_of("perf.data", &whole)[..], 1).unwrap()),
        ("sources.tar", tar_of("main.c", b"int main() {}")),
        ("notes.txt", b"nothing".to_vec()),
        ("empty.data", Vec::new()),
        ("cut.data", whole[..whole.len() / 2].to_vec()),
        ("cut.parquet", saved[..saved.len() / 2].to_vec()),
    ] {
        fs::write(input.join(name), bytes).unwrap();
    }
    for (target, link) in [("0.data", "latest"), (".", "loop"), ("../elsewhere", "more"), ("gone", "dangling.data")] {
        symlink(target, input.join(link)).unwrap();
    }

    // The second run must not take the first one's results for inputs.
    for _ in 0..2 {
        fails(&mut run_in(&folder, "batch in -o in/out"), 1, "failed: empty.data: not a perf recording: it is empty");
        let index = parse(&folder, "in/out/index.json");
        let expected = json!({
            "0.data": "ok", "deep/er/no-ending": "ok", "threads": "ok", "<b>\\xff\n\"#?": "ok", "more/far.data": "ok",
            "packed": "ok", "saved.parquet": "ok", "cut.data": "damaged", "perf.data.old": "skipped",
            "sources.tar": "skipped", "empty.data": "failed", "dangling.data": "failed", "cut.parquet": "failed",
        });
        assert_eq!(column(&index, "status"), expected);
        let samples = index["inputs"].as_array().unwrap().iter().map(|entry| entry["samples"].as_u64().unwrap());
        assert_eq!(index["merged"]["samples"], samples.sum::<u64>());
        assert_eq!(column(&index, "path_hex")["<b>\\xff\n\"#?"], "3c623eff0a22233f");
    }
    let page = read(&folder, "in/out/index.html");
    assert!(!page.contains("<b>") && page.contains("&#60;b&#62;\\xff\\x0a"));
    let links: Vec<_> = page.split("href=\"").skip(1).map(|rest| rest.split('"').next().unwrap()).collect();
    assert_eq!(links.len(), 8 * 2 + 3);
    assert!(links.iter().all(|link| !link.contains(['#', '?']) && input.join("out").join(link).is_file()));
}

#[test]
#[cfg(feature = "flamegraph")]
fn no_input_in_any_format_stops_the_rest() {
    let folder = night(1);
    for (name, samples, period) in [("none.data", 0, 1), ("weightless.data", 3, 0), ("enormous.data", 3, u64::MAX)] {
        let mut recording = Recording::default();
        recording.exec(7, "app");
        (0..samples).for_each(|step| _ = recording.sample_with((7, 7), 0x1000 + step, |sample| sample.period = period));
        fs::rename(recording.write(folder.path(), Shape::File), folder.path().join("in").join(name)).unwrap();
    }
    let batch = "batch in -o out --format text,json,csv,folded,svg,pprof,firefox,html";
    stdout(&mut run_in(&folder, batch));
    let index = parse(&folder, "out/index.json");
    assert_eq!((&index["complete"], &index["counts"]), (&json!(true), &json!({"ok": 4})));
    let files = |report: &str| tree(&folder.path().join("out").join(report)).len();
    assert_eq!(["reports/0.data", "reports/enormous.data", "merged", "reports/none.data"].map(files), [10, 10, 10, 9]);
    let warnings = column(&index, "warnings")["none.data"].to_string();
    assert!(warnings.contains("report.svg was not made") && warnings.contains("no samples to report"), "{warnings}");
    assert!(read(&folder, "out/reports/enormous.data/report.svg").contains("x 1e3 ns, 100"));
    fails(&mut run_in(&folder, batch), 0, "4 ok (4 from an earlier run)");

    fails(&mut run_in(&folder, &format!("{batch} --comms nobody")), 0, "merged report: no samples to report");
    assert!(
        column(&parse(&folder, "out/index.json"), "warnings")["0.data"].to_string().contains("--comms leaves none")
    );
}

#[test]
fn a_full_disk_is_not_blamed_on_an_input() {
    let folder = night(1);
    let mut command = fastreport_after("ulimit -f 16");
    command.current_dir(folder.path()).args("batch in -o out --format html --symfs .".split(' '));
    fails(&mut command, 1, "report.html: File too large");
    assert_eq!(parse(&folder, "out/index.json")["complete"], false);
}

#[test]
fn checks_reject_an_input_on_every_run() {
    let folder = night(2);
    let path = folder.path().join("in/1.data");
    File::options().write(true).open(&path).unwrap().set_len(path.metadata().unwrap().len() / 2).unwrap();
    fails(&mut run_in(&folder, "batch in -o out"), 0, "damaged: 1.data");
    for _ in 0..2 {
        fails(&mut run_in(&folder, "batch in -o out --strict"), 1, "rejected: 1.data: --strict");
        assert_eq!(column(&parse(&folder, "out/index.json"), "status"), json!({"0.data": "ok", "1.data": "rejected"}));
    }
}

#[test]
fn a_second_run_redoes_only_what_is_new_changed_or_unfinished() {
    let folder = night(5);
    let directory = add(&folder, "threads", 5, Shape::Directory(2));
    let redone = |flags: &str| {
        stdout(&mut run_in(&folder, &format!("batch in -o out{flags}")));
        let index = parse(&folder, "out/index.json");
        let entries = index["inputs"].as_array().unwrap().iter().chain([&index["merged"]]);
        let redone = entries.filter(|entry| entry["reused"] == false).map(|entry| entry["path"].as_str().unwrap());
        Vec::from_iter(redone).join(" ")
    };
    let age = || {
        let file = folder.path().join("out/reports/0.data/report.txt").metadata().unwrap();
        (file.ino(), file.modified().unwrap())
    };
    assert_eq!(redone(""), "0.data 1.data 2.data 3.data 4.data threads merged");
    let first = age();
    assert_eq!(redone(" -j 1 -q"), "");

    // The same size and modification time, but other bytes.
    let path = folder.path().join("in/1.data");
    let (modified, mut bytes) = (path.metadata().unwrap().modified().unwrap(), fs::read(&path).unwrap());
    let host = bytes.windows(5).position(|text| text == b"host1").unwrap();
    bytes[host] = b'p';
    fs::write(&path, bytes).unwrap();
    File::open(&path).unwrap().set_modified(modified).unwrap();
    fs::write(folder.path().join("out/reports/2.data/report.txt"), "").unwrap();
    fs::write(directory.join("data.2"), "").unwrap();
    add(&folder, "9.data", 9, Shape::File);
    assert_eq!(redone(""), "1.data 2.data 9.data threads merged");
    fs::remove_file(folder.path().join("in/3.data")).unwrap();
    assert_eq!(redone(""), "merged");
    assert_eq!(age(), first);

    stdout(&mut run_in(&folder, "batch in -o fresh"));
    for part in ["reports", "merged"] {
        assert!(tree(&folder.path().join("out").join(part)) == tree(&folder.path().join("fresh").join(part)), "{part}");
    }
    for flags in [" --redo", " --sort dso", " --sort dso --no-demangle"] {
        assert_eq!(redone(flags), "0.data 1.data 2.data 4.data 9.data threads merged", "{flags}");
    }
}

#[test]
fn a_saved_profile_that_has_rotted_is_made_again() {
    let folder = night(2);
    stdout(&mut run_in(&folder, "batch in -o out"));
    let (out, path) = (folder.path().join("out"), folder.path().join("out/reports/1.data/report.parquet"));
    let (merged, mut bytes) = (tree(&out.join("merged")), fs::read(&path).unwrap());
    bytes[40] ^= 1;
    fs::write(&path, bytes).unwrap();
    fs::remove_dir_all(out.join("merged")).unwrap();
    fails(&mut run_in(&folder, "batch in -o out"), 1, "the next run makes it again");
    fails(&mut run_in(&folder, "batch in -o out"), 0, "2 ok (1 from an earlier run)");
    assert!(tree(&out.join("merged")) == merged);
}

#[test]
fn a_run_that_was_killed_is_finished_by_two_at_once() {
    let folder = night(30);
    let (out, fresh) = (folder.path().join("out"), folder.path().join("fresh"));
    let start = || run_in(&folder, "batch in -o out -j 1").stderr(Stdio::piped()).spawn().unwrap();
    let done = || fs::read_dir(out.join("reports")).map_or(0, Iterator::count);
    // A run that gets to its end before the signal shows nothing, and is tried again.
    let kill_midway = || {
        _ = fs::remove_dir_all(&out);
        let mut killed = start();
        while done() < 3 && killed.try_wait().unwrap().is_none() {
            std::thread::sleep(Duration::from_millis(1));
        }
        killed.kill().unwrap();
        killed.wait().unwrap().signal() == Some(9) && done() < 30
    };
    assert!((0..10).any(|_| kill_midway()), "every run ended before it was killed");
    let kept = done();
    assert!((3..30).contains(&kept));
    assert_eq!(parse(&folder, "out/index.json")["complete"], false);
    let state = || fs::read_dir(out.join(".fastreport-batch")).unwrap().count();
    assert_eq!(state(), 3, "the version, the lock and the work in progress");

    let lock = File::open(out.join(".fastreport-batch/lock")).unwrap();
    lock.lock().unwrap();
    let rivals = [start(), start()].map(|mut rival| {
        let mut lines = BufReader::new(rival.stderr.take().unwrap()).lines().map(Result::unwrap);
        assert!(lines.next().unwrap().contains("waiting for another batch"));
        (rival, lines)
    });
    assert_eq!(done(), kept);
    lock.unlock().unwrap();
    let summaries = rivals.map(|(mut rival, lines)| {
        let summary = lines.last().unwrap();
        assert!(rival.wait().unwrap().success());
        summary
    });
    for reused in [kept, 30] {
        assert!(summaries.concat().contains(&format!("30 ok ({reused} from an earlier run)")), "{summaries:?}");
    }
    assert_eq!(state(), 2);
    stdout(&mut run_in(&folder, "batch in -o fresh"));
    for part in ["reports", "merged", ".fastreport-batch"] {
        assert!(tree(&out.join(part)) == tree(&fresh.join(part)), "{part}");
    }
}

#[test]
fn what_would_lose_files_or_cannot_work_is_refused() {
    let folder = night(1);
    fs::create_dir_all(folder.path().join("mine/reports")).unwrap();
    fails(&mut run_in(&folder, "batch in -o mine"), 1, "mine/reports: would be replaced");
    stdout(&mut run_in(&folder, "batch in -o out"));
    fails(&mut run_in(&folder, "batch mine -o out"), 1, "holds no recordings");
    fails(&mut run_in(&folder, "batch out/reports -o out"), 1, "among the results");
    fails(&mut run_in(&folder, "batch in -o out --sort smybol"), 2, "unknown sort key `smybol`");
    fails(&mut run_in(&folder, "batch in -o out --event cycles"), 2, "`cycles` was not recorded");
    assert!(folder.path().join("out/reports/0.data/report.txt").exists());
    stdout(&mut run_in(&folder, "batch in -o out --event cpu-clock"));

    let mut remote = run_in(&folder, "batch in -o other --scheduler unused");
    fails(remote.env("FASTREPORT_PYTHON", "/nonexistent/python"), 1, "needs the Python package");
    fails(remote.env("FASTREPORT_PYTHON", "/bin/false"), 1, "needs the Python package");
}
