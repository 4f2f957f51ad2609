//! The state and the index, as version 1 has them on disk.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use fastreport_batch::{Index, IndexedInput, Input, Kind, Out, Outcome, Slot, Stamp, Status, Total};
use tempfile::TempDir;

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../testdata/batch-v1");

fn inputs() -> [Input; 3] {
    [&b"a.data"[..], b"web/\xff.data", b"bad.data"].map(|path| Input {
        path: OsString::from_vec(path.to_vec()),
        kind: Kind::Recording,
        stamp: Stamp::of(path),
        bytes: 4096,
        files: 1,
    })
}

fn slots() -> [Slot; 3] {
    inputs().map(|input| Slot::of(&input, Stamp::of("settings")))
}

fn publish(out: &Out, slot: &Slot, text: &str) {
    let mut staged = out.stage().unwrap();
    staged.write("report.txt", |out| out.write_all(text.as_bytes())).unwrap();
    let events = [("cycles".to_owned(), Total { samples: 3, period: 3000 })].into();
    let outcome = Outcome { status: Status::Ok, hosts: vec!["web".into()], events, samples: 3, ..Outcome::default() };
    out.publish(slot, staged, outcome).unwrap();
}

fn write_index(out: &Out) {
    let entry = |(input, slot)| IndexedInput::of(input, &slot, out.outcome(&slot).unwrap(), false);
    let inputs = inputs();
    let inputs = inputs.iter().zip(slots()).map(entry).collect();
    out.write_index(&Index { folder: "night".into(), complete: true, merged: None, inputs }).unwrap();
}

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if from.is_dir() { copy(&from, &to) } else { _ = fs::copy(from, to).unwrap() }
    }
}

/// The recipe of the fixture. Once the version has risen, the files must stay as they are.
#[test]
#[ignore = "writes testdata/batch-v1"]
fn write_the_batch_of_version_1() {
    let (root, [first, second, bad]) = (Path::new(FIXTURE), slots());
    let (out, _lock) = Out::lock(root, || ()).unwrap();
    publish(&out, &first, "first\n");
    publish(&out, &second, "second\n");
    out.publish(&bad, out.stage().unwrap(), Outcome::without_report(Status::Failed, "it is empty")).unwrap();
    write_index(&out);
    ["index.html", ".fastreport-batch/lock"].iter().for_each(|name| fs::remove_file(root.join(name)).unwrap());
}

#[test]
fn a_batch_of_version_1_is_resumed_and_a_later_one_refused() {
    let folder = TempDir::new().unwrap();
    copy(Path::new(FIXTURE), folder.path());
    let (out, lock) = Out::lock(folder.path(), || ()).unwrap();
    write_index(&out);
    let index = |root: &Path| fs::read_to_string(root.join("index.json")).unwrap();
    assert_eq!(index(folder.path()), index(Path::new(FIXTURE)));
    assert_eq!(out.keep_only(&slots()).unwrap(), [true, true, false]);
    drop(lock);

    fs::write(folder.path().join(".fastreport-batch/version"), "2\n").unwrap();
    assert!(Out::lock(folder.path(), || ()).err().unwrap().to_string().contains("has version 2"));
}

#[test]
fn the_first_of_two_twins_wins_and_a_worker_of_a_past_run_cannot_publish() {
    let (folder, [slot, other, _]) = (TempDir::new().unwrap(), slots());
    let (out, lock) = Out::lock(folder.path(), || ()).unwrap();
    publish(&out, &slot, "first");
    publish(&out, &slot, "second");
    assert_eq!(fs::read_to_string(out.path(&slot).join("report.txt")).unwrap(), "first");
    drop(lock);

    // What a run that was killed leaves behind.
    fs::create_dir(out.work()).unwrap();
    let staged = out.stage().unwrap();
    let (next, _lock) = Out::lock(folder.path(), || ()).unwrap();
    assert!(out.publish(&other, staged, Outcome::default()).is_err());
    assert!(!next.path(&other).exists() && !out.work().exists());
}
