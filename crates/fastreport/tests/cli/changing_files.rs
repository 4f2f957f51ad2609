//! Files that are overwritten, cut or replaced while a run reads them.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::{Command, Output, Stdio};

use fastreport_testkit::elf::{FUNCTION, write_object};
use fastreport_testkit::recording::{Recording, Shape};

use crate::binary::{Binary, Map, PAGE, run_at};
use crate::support::{Folder, fastreport, stderr, stdout};

const BASE: u64 = 0x7f00_0000_0000;
/// Their text is far more than a pipe and the run's own buffers hold.
const EARLY_SAMPLES: usize = 30_000;

/// Runs `script` and makes the change while it waits for us to read. What comes after the early samples is then unread.
fn script_during(mut script: Command, change: impl FnOnce()) -> Output {
    script.args(["-G", "-j1", "--chunk-bytes=4096"]).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = script.spawn().unwrap();
    let mut first = [0];
    child.stdout.as_mut().unwrap().read_exact(&mut first).unwrap();
    change();
    let mut output = child.wait_with_output().unwrap();
    output.stdout.insert(0, first[0]);
    output
}

fn text(output: &Output) -> String {
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// Process 1 runs the first function of `/bin/old` for long, and then one more at each address.
fn late_samples(late: &[u64]) -> Recording {
    let mut r = Recording::default();
    r.exec(1, "app").mmap(1, BASE, 16 * FUNCTION, "/bin/old").mmap(1, 2 * BASE, 16 * FUNCTION, "/lib/old");
    Map::code(3 * BASE..3 * BASE + PAGE, "//anon").add(&mut r, 1);
    run_at(&mut r, 1, &[(BASE, EARLY_SAMPLES)]);
    late.iter().for_each(|&address| _ = r.sample((1, 1), address));
    r
}

/// A file of the same size and layout as `/bin/old`, whose names start with `new`.
fn rebuilt(folder: &Folder) -> Vec<u8> {
    write_object(folder.path(), "/new", 16);
    fs::read(folder.path().join("new")).unwrap()
}

fn open_to_write(path: &Path) -> File {
    File::options().write(true).open(path).unwrap()
}

#[test]
fn an_overwritten_binary_gives_no_wrong_name_and_no_signal() {
    type Change = fn(&Path, &[u8]);
    let copy_with_time: Change = |path, new| {
        let time = path.metadata().unwrap().modified().unwrap();
        fs::write(path, new).unwrap();
        open_to_write(path).set_modified(time).unwrap();
    };
    let changes: [(&str, Change); 5] = [
        ("cp", |path, new| fs::write(path, new).unwrap()),
        ("cp -p", copy_with_time),
        ("cut to nothing", |path, _| open_to_write(path).set_len(0).unwrap()),
        ("cut short", |path, _| open_to_write(path).set_len(2 * PAGE).unwrap()),
        ("in place", |path, new| open_to_write(path).write_all(&[&new[..900], b"id", &new[902..]].concat()).unwrap()),
    ];
    for (name, change) in changes {
        let folder = Folder::with_objects(&["/bin/old"]);
        let path = folder.path().join("bin/old");
        let script = folder.run("script", &late_samples(&[BASE + FUNCTION, BASE]), Shape::File);
        let output = script_during(script, || change(&path, &rebuilt(&folder)));
        assert!(output.status.success(), "{name}: {}", output.status);
        assert!(stderr(&output).contains("bin/old: the file changed"), "{name}: {}", stderr(&output));
        assert_eq!(text(&output).matches("old_0").count(), EARLY_SAMPLES + 1, "{name}");
        assert_eq!(text(&output).matches("[unknown]").count(), 1, "{name}");
    }
}

#[test]
fn an_edit_in_the_middle_of_a_binary_fails_a_strict_run() {
    let folder = Folder::with_objects(&["/bin/old"]);
    let mut script = folder.run("script", &late_samples(&[]), Shape::File);
    script.arg("--strict");
    let edit = || open_to_write(&folder.path().join("bin/old")).write_all_at(b"edit", 2 * PAGE).unwrap();
    let output = script_during(script, edit);
    assert_eq!(output.status.code(), Some(1));
    assert!(stderr(&output).contains("bin/old: the file changed"), "{}", stderr(&output));
}

#[test]
fn a_binary_that_is_replaced_or_removed_keeps_its_names() {
    for is_removed in [false, true] {
        let folder = Folder::with_objects(&["/bin/old", "/new"]);
        let path = folder.path().join("bin/old");
        let script = folder.run("script", &late_samples(&[BASE + FUNCTION]), Shape::File);
        let change = || if is_removed { fs::remove_file(&path) } else { fs::rename(folder.path().join("new"), &path) };
        let output = script_during(script, || change().unwrap());
        assert_eq!((text(&output).matches("old_1").count(), stderr(&output).as_str()), (1, ""));
    }
}

#[test]
fn a_file_without_identity_that_changes_before_its_first_use_is_refused() {
    let folder = Folder::with_objects(&["/bin/old", "/lib/old"]);
    let map = folder.path().join("perf-1.map");
    fs::write(&map, format!("{:x} 10 old_jit\n", 3 * BASE)).unwrap();
    let output = script_during(folder.run("script", &late_samples(&[2 * BASE, 3 * BASE]), Shape::File), || {
        // A file's time may lag the clock by a tick.
        std::thread::sleep(std::time::Duration::from_millis(30));
        fs::write(folder.path().join("lib/old"), rebuilt(&folder)).unwrap();
        fs::write(&map, format!("{:x} 10 new_jit\n", 3 * BASE)).unwrap();
    });
    assert_eq!(text(&output).matches("[unknown]").count(), 2);
    for file in ["lib/old", "perf-1.map"] {
        assert!(stderr(&output).contains(&format!("{file}: changed during this run")), "{}", stderr(&output));
    }
}

#[test]
fn an_overwritten_debug_file_gives_no_wrong_line() {
    let folder = Folder::new();
    let source = "const char large[40000] = {1};\nvoid early(void) {}\nvoid late(void) {}\n";
    let flags = ["-g", "-shared", "-fPIC", "-Wl,--build-id"];
    let Some(path) = folder.compile("gcc", "old", source, &flags) else { return };
    let new = folder.compile("gcc", "new", source, &flags).unwrap();
    let binary = Binary::load(&path, BASE);
    let split = "objcopy --only-keep-debug --add-section .pad=old old old.debug; strip old
        objcopy --only-keep-debug --add-section .pad=new new new.debug";
    let Some(_) = crate::binary::shell(&folder, &["objcopy", "strip"], split) else { return };
    let mut r = Recording::default();
    binary.map_by_build_id().add(r.exec(1, "app"), 1);
    run_at(&mut r, 1, &[(binary.at("early"), EARLY_SAMPLES), (binary.at("late"), 1)]);
    let mut script = fastreport();
    script.args(["script", "-F", "+srcline", "-i"]).arg(r.write(folder.path(), Shape::File));
    let copy = || _ = fs::copy(new.with_extension("debug"), path.with_extension("debug")).unwrap();
    let output = script_during(script, copy);
    assert!(stderr(&output).contains("old.debug: the file changed"), "{}", stderr(&output));
    assert_eq!(text(&output).matches("old.c:2").count(), EARLY_SAMPLES);
    assert!(!text(&output).contains("new.c") && !text(&output).contains(" late"));
}

/// Two recordings that differ in every sample, and whose files have the same sizes.
fn twins(files: u32) -> [Recording; 2] {
    [0, 1].map(|function| {
        let mut r = Recording::default();
        r.exec(1, "app").mmap(1, BASE, 16 * FUNCTION, "/bin/old");
        for index in 0..EARLY_SAMPLES as u32 {
            r.on(index * files / EARLY_SAMPLES as u32).sample((1, 1), BASE + function * FUNCTION);
        }
        r.events = vec![fastreport_testkit::records::Event::new("cpu-clock", 0b111)];
        r
    })
}

#[test]
fn a_recording_that_is_copied_over_is_an_error() {
    for more in [0, 100] {
        let folder = Folder::with_objects(&["/bin/old"]);
        let [old, mut new] = twins(1);
        run_at(&mut new, 1, &[(BASE, more)]);
        let other = Folder::new();
        let new = new.write(other.path(), Shape::File);
        let copy = || _ = fs::copy(&new, folder.path().join("perf.data")).unwrap();
        let output = script_during(folder.run("script", &old, Shape::File), copy);
        assert_eq!(output.status.code(), Some(1));
        assert!(stderr(&output).contains("perf.data: the file changed"), "{}", stderr(&output));
        assert!(!text(&output).contains("old_1"));
    }
}

#[test]
fn a_rotated_recording_is_never_mixed_with_its_successor() {
    for (files, shape) in [(1, Shape::File), (4, Shape::Directory(4)), (200, Shape::Directory(200))] {
        let folder = Folder::with_objects(&["/bin/old"]);
        let [old, new] = twins(files);
        let output = script_during(folder.run("script", &old, shape), || {
            fs::rename(folder.path().join("perf.data"), folder.path().join("perf.data.old")).unwrap();
            new.write(folder.path(), shape);
        });
        assert!(!text(&output).contains("old_1"), "{files}");
        if files > 128 {
            assert_eq!(output.status.code(), Some(1));
            assert!(stderr(&output).contains(": the file changed"), "{}", stderr(&output));
        } else {
            assert_eq!((text(&output).matches("old_0").count(), stderr(&output).as_str()), (EARLY_SAMPLES, ""));
        }
    }
}

#[test]
fn a_saved_profile_that_is_parts_of_two_is_an_error() {
    let folder = Folder::with_objects(&["/bin/old"]);
    let path = folder.path().join("saved.parquet");
    let [old, new] = twins(1).map(|recording| {
        stdout(folder.run("report", &recording, Shape::File).arg("-o").arg(&path));
        fs::read(&path).unwrap()
    });
    let differs = old.iter().zip(&new).position(|(old, new)| old != new).unwrap();
    fs::write(&path, [&old[..=differs], &new[differs + 1..]].concat()).unwrap();
    let output = fastreport().arg(&path).output().unwrap();
    assert!(output.status.code() == Some(1) && stderr(&output).contains("saved.parquet"), "{}", stderr(&output));
}
