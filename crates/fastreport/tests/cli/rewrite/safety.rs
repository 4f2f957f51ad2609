//! The input stays as it is, and the output is whole or absent.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, symlink};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};

use fastreport_testkit::recording::Shape;
use rustix::fs::OFlags;

use super::{AT, FORMS, MAIN, folder, ours, rewrite, shell};
use crate::signals::{signal, stop};
use crate::support::{Folder, counts, expect, fastreport, fastreport_after, isolated, stderr, stdout};

fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut files = BTreeMap::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        files.extend(if path.is_dir() { contents(&path) } else { BTreeMap::new() });
        files.insert(path.clone(), fs::read(path).unwrap_or_default());
    }
    files
}

fn busy(folder: &Folder, samples: u32, files: u32) -> PathBuf {
    let mut recording = shell();
    (0..samples).for_each(|step| _ = recording.on(step % files).sample(MAIN, AT + u64::from(step * 37 % 1000)));
    recording.write(folder.path(), Shape::Directory(files))
}

#[test]
fn no_output_changes_the_input_or_an_existing_directory() {
    let folder = folder();
    busy(&folder, 10, 2);
    symlink("perf.data/data.1", folder.path().join("link")).unwrap();
    let before = contents(folder.path());
    for words in [
        "perf.data -o perf.data",
        "perf.data -o perf.data --split",
        "perf.data -o perf.data/data",
        "perf.data -o perf.data/data.7",
        "perf.data/data -o perf.data/data.0",
        "perf.data/data -o link",
        "perf.data -o bin --split",
        "perf.data -o bin/sh --split",
        "perf.data -o bin",
        "perf.data -o new/",
        "perf.data -o -",
        "perf.data -o /dev/null",
        "perf.data -o nowhere/copy",
        "perf.data -o copy -z",
        "bin/sh -o copy",
    ] {
        let output = fastreport().current_dir(folder.path()).arg("rewrite").args(words.split(' ')).output().unwrap();
        assert!(matches!(output.status.code(), Some(1 | 2)) && !output.stderr.is_empty(), "{words}");
        assert!(contents(folder.path()) == before, "{words}");
    }
}

#[test]
fn a_copy_is_private_and_may_come_from_standard_input() {
    let folder = folder();
    let input = shell().sample(MAIN, AT).write(folder.path(), Shape::Pipe);
    let copy = folder.path().join("copy");
    fs::write(&copy, "an older file").unwrap();
    stdout(fastreport().args(["rewrite", "-i", "-", "-o"]).arg(&copy).stdin(fs::File::open(&input).unwrap()));
    assert_eq!(counts(&mut ours(&folder, "report", &copy), "sym"), expect(&[("[.] sh_0", 1)]));
    for flags in FORMS {
        assert_eq!(rewrite(&folder, &input, flags).metadata().unwrap().permissions().mode() & 0o077, 0);
    }
}

#[test]
fn running_out_of_room_is_an_error_that_leaves_nothing() {
    let folder = folder();
    let input = busy(&folder, 5000, 2);
    let before = contents(folder.path());
    for flags in FORMS {
        let output = fastreport_after("ulimit -f 4")
            .arg("rewrite")
            .arg(&input)
            .arg("-o")
            .arg(folder.path().join("copy"))
            .args(flags)
            .output()
            .unwrap();
        assert!(
            output.status.code() == Some(1) && stderr(&output).contains("copy: File too large"),
            "{}",
            stderr(&output)
        );
        assert!(contents(folder.path()) == before);
    }
}

/// Starts a rewrite to `copy`, and returns it stopped, with a draft open and nothing published.
fn stopped_midway(input: &Path, copy: &Path, flags: &[&str]) -> Child {
    let folder = copy.parent().unwrap().canonicalize().unwrap();
    for _ in 0..10 {
        // Whoever started the tests may have had signals ignored.
        let mut command = isolated("env");
        command.args(["--default-signal", env!("CARGO_BIN_EXE_fastreport"), "rewrite", "-j1", "--chunk-bytes=64"]);
        let mut child = command.arg(input).arg("-o").arg(copy).args(flags).stderr(Stdio::null()).spawn().unwrap();
        let descriptors = format!("/proc/{}/fd", child.id());
        let is_writing = || {
            let open = fs::read_dir(&descriptors).into_iter().flatten().flatten().map(|entry| entry.path());
            open.filter(|path| path.metadata().is_ok_and(|file| file.is_file()))
                .any(|path| fs::read_link(path).is_ok_and(|path| path.starts_with(&folder) && !path.ends_with("lock")))
        };
        while !is_writing() && child.try_wait().unwrap().is_none() {
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        if child.try_wait().unwrap().is_none() && stop(&child) && !copy.exists() {
            return child;
        }
        _ = child.kill();
        child.wait().unwrap();
        _ = fs::remove_dir_all(copy).or_else(|_| fs::remove_file(copy));
    }
    panic!("every run ended before it was stopped");
}

#[test]
fn a_signal_leaves_nothing() {
    let folder = folder();
    let input = busy(&folder, 100_000, 2);
    for (flags, number) in FORMS.into_iter().zip([2, 15, 1]) {
        let target = Folder::new();
        let mut child = stopped_midway(&input, &target.path().join("copy"), flags);
        signal(&child, &number.to_string());
        signal(&child, "CONT");
        assert_eq!(child.wait().unwrap().signal(), Some(number));
        assert_eq!(fs::read_dir(target.path()).unwrap().count(), 0);
    }
}

#[test]
fn what_a_killed_run_leaves_is_removed_by_the_next_and_a_live_draft_is_not() {
    let (large, small) = (folder(), folder());
    let input = busy(&large, 100_000, 2);
    let other = busy(&small, 10, 2);
    for flags in FORMS {
        let target = Folder::new();
        let entries = || fs::read_dir(target.path()).unwrap().count();
        let write_beside = || stdout(ours(&small, "report", &other).arg("-o").arg(target.path().join("other.txt")));
        let mut child = stopped_midway(&input, &target.path().join("copy"), flags);
        let drafts = entries();
        let mut nameless = fs::File::options();
        nameless.write(true).custom_flags(OFlags::TMPFILE.bits().cast_signed());
        let needs_name = flags.contains(&"--split") || nameless.open(target.path()).is_err();
        assert_eq!(drafts, usize::from(needs_name), "{flags:?}");
        write_beside();
        assert_eq!(entries(), drafts + 1, "{flags:?}");

        child.kill().unwrap();
        child.wait().unwrap();
        write_beside();
        assert_eq!(entries(), 1, "{flags:?}");
    }
}

#[test]
fn a_split_recording_may_have_more_files_than_descriptors() {
    let folder = folder();
    let (input, copy) = (busy(&folder, 300, 300), folder.path().join("copy"));
    stdout(fastreport_after("ulimit -n 200").args(["rewrite", "--split", "-z"]).arg(&input).arg("-o").arg(&copy));
    assert_eq!(counts(fastreport_after("ulimit -n 200").arg(&copy), "comm"), expect(&[("sh", 300)]));
}
