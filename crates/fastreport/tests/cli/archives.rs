//! Recordings as people send them, files that are something else, and input past the limits.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use fastreport_testkit::find_program;
use fastreport_testkit::recording::{Recording, Shape};
use fastreport_testkit::records::Body;
use tar::{Builder, EntryType, Header};

use crate::damage::{AT, busy, limited, on};
use crate::support::{Folder, counts, expect, stderr, stdout};

fn shell(folder: &Folder, line: &str) {
    stdout(Command::new("sh").args(["-ec", line]).current_dir(folder.path()));
}

#[track_caller]
fn refusal(folder: &Folder, path: &Path) -> String {
    let output = on(folder, "report", path).output().unwrap();
    let message = stderr(&output);
    assert!(
        output.status.code() == Some(1) && message.contains(path.to_str().unwrap()),
        "{}: {message}",
        output.status
    );
    message
}

#[test]
fn compressed_files_and_archives_are_known_by_content() {
    let folder = Folder::with_objects(&["/bin/sh"]);
    let (sent, scratch) = (folder.path().join("sent"), Folder::new());
    let long = "a".repeat(200);
    let cases = [
        (Shape::File, "gzip", "gzip <perf.data".to_owned()),
        (Shape::File, "gzip", "(head -c 999 perf.data | gzip; tail -c +1000 perf.data | gzip)".into()),
        (Shape::Pipe, "zstd", "zstd <perf.data".into()),
        (Shape::File, "xz", "xz <perf.data".into()),
        (Shape::File, "bzip2", "bzip2 <perf.data".into()),
        (Shape::File, "tar", "cp perf.data perf.data.old; tar -c perf.data.old bin perf.data".into()),
        (Shape::Directory(3), "tar", "tar -c -C perf.data .".into()),
        (Shape::Directory(3), "gzip", format!("tar -cz --format=gnu --transform s,^,{long}/, perf.data")),
        (Shape::Directory(3), "zstd", format!("tar -c --format=pax --transform s,^,{long}/, perf.data | zstd")),
    ];
    for (shape, _, line) in cases.into_iter().filter(|case| find_program(case.1).is_some()) {
        let path = busy(300, 3).write(folder.path(), shape);
        let report = stdout(&mut on(&folder, "report", &path));
        shell(&folder, &format!("{line} >sent"));
        assert_eq!(
            stdout(on(&folder, "report", &sent).arg("--strict").env("TMPDIR", scratch.path())),
            report,
            "{line}"
        );
        let mut cat = Command::new("cat").arg(&sent).stdout(Stdio::piped()).spawn().unwrap();
        assert_eq!(stdout(on(&folder, "report", Path::new("-")).stdin(cat.stdout.take().unwrap())), report, "{line}");
        cat.wait().unwrap();
    }
    assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 0);
}

#[test]
fn a_cut_archive_gives_what_precedes_the_cut() {
    let folder = Folder::with_objects(&["/bin/sh"]);
    busy(20_000, 1).write(folder.path(), Shape::Directory(1));
    let sent = folder.path().join("sent");
    for tool in ["cat", "gzip", "zstd", "xz"].into_iter().filter(|tool| find_program(tool).is_some()) {
        shell(&folder, &format!("tar -c --sort=name perf.data | {tool} >sent"));
        let file = File::options().write(true).open(&sent).unwrap();
        file.set_len(file.metadata().unwrap().len() * 3 / 4).unwrap();
        let kept = counts(&mut on(&folder, "report", &sent), "comm")["sh"];
        assert!((11_000..16_000).contains(&kept), "{tool}: {kept}");
        let warnings = stderr(&on(&folder, "report", &sent).output().unwrap());
        assert!(warnings.contains("sent/perf.data/data.0: the file is cut short"), "{tool}: {warnings}");
        if tool != "cat" {
            shell(&folder, &format!("{tool} -dc <sent >expanded || true"));
            let by_its_own_tool = counts(&mut on(&folder, "report", &folder.path().join("expanded")), "comm")["sh"];
            assert!(kept + 20 >= by_its_own_tool, "{tool}: {kept} of {by_its_own_tool}");
        }
    }
}

#[test]
fn a_wrong_checksum_is_damage() {
    let folder = Folder::with_objects(&["/bin/sh"]);
    busy(300, 1).write(folder.path(), Shape::File);
    shell(&folder, "gzip <perf.data | head -c -8 >sent; printf 12345678 >>sent");
    let output = on(&folder, "report", &folder.path().join("sent")).arg("--strict").output().unwrap();
    assert!(output.status.code() == Some(1) && stderr(&output).contains("the compression is damaged"));
}

#[test]
fn names_come_from_files_in_the_archive() {
    const KERNEL: u64 = 0xffff_ffff_8100_0000;
    let (folder, mut recording) = (Folder::new(), Recording::default());
    let kernel = Body::Mmap { start: KERNEL, length: 0x1000, offset: KERNEL, path: b"[kernel.kallsyms]_text".into() };
    recording.add((u32::MAX, 0), kernel).exec(100, "node").mmap(100, AT, 0x1000, "//anon");
    recording.sample((100, 100), AT).sample((100, 100), KERNEL + 0x100);
    let path = recording.write(folder.path(), Shape::Directory(1));
    fs::create_dir(path.join("kcore_dir")).unwrap();
    let symbols = format!("{KERNEL:x} T _text\n{:x} T schedule\n{:x} T _etext\n", KERNEL + 0x100, KERNEL + 0x1000);
    fs::write(path.join("kcore_dir/kallsyms"), symbols).unwrap();
    fs::write(folder.path().join("perf-100.map"), format!("{AT:x} 10 hot_loop\n")).unwrap();
    shell(&folder, "tar -czf sent --remove-files perf.data perf-100.map");
    let sent = folder.path().join("sent");
    assert_eq!(counts(&mut on(&folder, "report", &sent), "sym"), expect(&[("[.] hot_loop", 1), ("[k] schedule", 1)]));
    assert!(stdout(&mut on(&folder, "info", &sent)).contains("sent/perf-100.map\n"));
}

fn entry(name: &str, kind: EntryType, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_cksum();
    header
}

#[test]
fn names_and_links_in_an_archive_lead_nowhere() {
    let (folder, outside) = (Folder::new(), Folder::new());
    let path = busy(100, 2).write(outside.path(), Shape::Directory(2));
    let sent = folder.path().join("sent");
    let mut archive = Builder::new(File::create(&sent).unwrap());
    for name in ["data", "data.1"] {
        let bytes = fs::read(path.join(name)).unwrap();
        archive.append(&entry(&format!("../{name}"), EntryType::Regular, bytes.len() as u64), &bytes[..]).unwrap();
    }
    archive.append_link(&mut entry("", EntryType::Symlink, 0), "data.0", path.join("data.0")).unwrap();
    archive.finish().unwrap();
    let scratch = folder.path().join("scratch");
    fs::create_dir(&scratch).unwrap();
    assert_eq!(counts(on(&folder, "report", &sent).env("TMPDIR", &scratch), "comm"), expect(&[("sh", 50)]));
    assert_eq!((fs::read_dir(folder.path()).unwrap().count(), fs::read_dir(scratch).unwrap().count()), (2, 0));
}

#[test]
fn a_run_that_is_killed_leaves_no_copy() {
    let (folder, scratch) = (Folder::new(), Folder::new());
    let bytes = fs::read(busy(10_000, 1).write(folder.path(), Shape::Pipe)).unwrap();
    let mut child =
        on(&folder, "report", Path::new("-")).env("TMPDIR", scratch.path()).stdin(Stdio::piped()).spawn().unwrap();
    // This is more than the pipe and the buffers hold, so the copy has been begun.
    child.stdin.as_mut().unwrap().write_all(&bytes).unwrap();
    let descriptors = fs::read_dir(format!("/proc/{}/fd", child.id())).unwrap();
    assert!(descriptors.flat_map(|fd| fs::read_link(fd?.path())).any(|target| target.starts_with(scratch.path())));
    child.kill().and_then(|()| child.wait()).unwrap();
    assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 0);
}

#[test]
fn no_room_for_the_copy_is_an_error() {
    let folder = Folder::new();
    busy(1000, 1).write(folder.path(), Shape::File);
    shell(&folder, "gzip perf.data");
    let output = limited("-f 8", &on(&folder, "report", &folder.path().join("perf.data.gz")));
    assert!(output.status.code() == Some(1) && stderr(&output).contains("set TMPDIR"), "{}", output.status);
}

#[test]
fn other_files_are_told_apart() {
    let folder = Folder::with_objects(&["/bin/sh"]);
    busy(10, 1).write(folder.path(), Shape::Directory(1));
    for (line, verdict) in [
        (":", "it is empty"),
        ("echo 'sh 100 [000] 1.000000: cycles'", "`perf script`"),
        ("echo 'sh 100 [000] 1.000000: cycles' | gzip", "`perf script`"),
        ("printf '\\n Performance counter stats for'", "`perf stat`"),
        ("cat bin/sh", "an ELF file"),
        ("cat perf.data/data.0", "give the whole directory"),
        ("head -c 60 perf.data/data", "ends inside its header"),
        ("head -c 4096 /dev/zero", "starts with zeros"),
        ("gzip <perf.data/data | gzip", "compressed twice"),
        ("gzip <perf.data/data | head -c 12", "cannot be decoded"),
        ("tar -c bin", "no recording in it"),
        ("cp perf.data/data second; tar -c perf.data second", "2 recordings"),
    ] {
        shell(&folder, &format!("({line}) >other"));
        let message = refusal(&folder, &folder.path().join("other"));
        assert!(message.contains(verdict), "{line}: {message}");
    }
    let counts = Recording { features: vec![(19, Vec::new())], ..Recording::default() };
    assert!(refusal(&folder, &counts.write(folder.path(), Shape::File)).contains("perf stat report"));
}

/// A zstd file of `start`, then `count` times `part`.
fn bomb(folder: &Folder, start: &[u8], part: &[u8], count: usize) -> PathBuf {
    let (path, [start, part]) =
        (folder.path().join("bomb"), [start, part].map(|bytes| zstd::encode_all(bytes, 1).unwrap()));
    fs::write(&path, [start, part.repeat(count)].concat()).unwrap();
    path
}

#[test]
fn input_past_a_limit_is_refused() {
    let folder = Folder::new();
    let path = busy(10, 1).write(folder.path(), Shape::File);
    let whole = fs::read(&path).unwrap();
    assert!(refusal(&folder, &bomb(&folder, &whole, &vec![0; 16 << 20], 4096)).contains("is over the limit"));

    let empty = entry("empty", EntryType::Directory, 0);
    let many = bomb(&folder, empty.as_bytes(), &empty.as_bytes().repeat(1000), 201);
    assert!(refusal(&folder, &many).contains("the number of entries in the archive is over the limit"));
    let long_name = bomb(&folder, entry("name", EntryType::GNULongName, 1 << 32).as_bytes(), &[b'a'; 999], 1);
    assert!(refusal(&folder, &long_name).contains("the length of a name in the archive is over the limit"));

    let mut bytes = whole.clone();
    bytes[32..40].fill(0x7f);
    bytes.truncate(600);
    fs::write(&path, bytes).unwrap();
    assert!(refusal(&folder, &path).contains("the number of events is over the limit"));
}

#[test]
fn a_small_file_cannot_fill_memory_with_side_band() {
    let folder = Folder::new();
    let path = Recording::default().write(folder.path(), Shape::Directory(1));
    let record = [&(67u64 | 8008 << 48).to_le_bytes()[..], &[7; 8000]].concat();
    let packed = zstd::encode_all(&record.repeat(100)[..], 1).unwrap();
    let stream = [&(81 | (packed.len() as u64 + 8) << 48).to_le_bytes()[..], &packed].concat();
    fs::write(path.join("data.0"), stream.repeat(5000)).unwrap();
    assert!(refusal(&folder, &path).contains("task and mapping records is over the limit"));
}
