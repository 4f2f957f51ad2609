//! The input stays as it is, and the output is whole or absent.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use fastreport_testkit::recording::Shape;

use super::{AT, FORMS, MAIN, folder, ours, rewrite, shell};
use crate::support::{Folder, counts, expect, fastreport, isolated, stderr, stdout};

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

/// fastreport, in a shell that has first run `setup`.
fn after(setup: &str) -> Command {
    let mut command = isolated("sh");
    command.args(["-c", &format!("{setup} && exec \"$@\""), "sh", env!("CARGO_BIN_EXE_fastreport")]);
    command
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
        let output = after("ulimit -f 4")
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

#[test]
fn a_signal_leaves_nothing() {
    let (folder, target) = (folder(), Folder::new());
    let (input, copy) = (busy(&folder, 100_000, 2), target.path().join("copy"));
    let entries = || fs::read_dir(target.path()).unwrap().count();
    for (flags, signal) in FORMS.into_iter().zip([2, 15, 1]) {
        let was_interrupted = || {
            // Whoever started the tests may have had the signal ignored.
            let mut command = isolated("env");
            command.args(["--default-signal", env!("CARGO_BIN_EXE_fastreport"), "rewrite", "-j1", "--chunk-bytes=64"]);
            let mut child = command.arg(&input).arg("-o").arg(&copy).args(flags).stderr(Stdio::null()).spawn().unwrap();
            while entries() == 0 {
                assert!(child.try_wait().unwrap().is_none_or(|status| status.success()));
                std::thread::sleep(std::time::Duration::from_millis(1));
            }
            isolated("sh").args(["-c", &format!("kill -{signal} {}", child.id())]).output().unwrap();
            let (status, is_whole) = (child.wait().unwrap(), copy.exists());
            _ = fs::remove_dir_all(&copy).or_else(|_| fs::remove_file(&copy));
            assert!(entries() == 0 && (is_whole || status.signal() == Some(signal)), "{status}");
            !is_whole
        };
        assert!((0..10).any(|_| was_interrupted()), "every run ended before its signal came");
    }
}

#[test]
fn a_split_recording_may_have_more_files_than_descriptors() {
    let folder = folder();
    let (input, copy) = (busy(&folder, 300, 300), folder.path().join("copy"));
    stdout(after("ulimit -n 200").args(["rewrite", "--split", "-z"]).arg(&input).arg("-o").arg(&copy));
    assert_eq!(counts(after("ulimit -n 200").arg(&copy), "comm"), expect(&[("sh", 300)]));
}
