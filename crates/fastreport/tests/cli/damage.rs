//! Recordings that were cut, zeroed, garbled or changed while they were read.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Read;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use fastreport_testkit::recording::{Compression, Recording, Shape};
use fastreport_testkit::records::{Body, Event, field, marker};
use fastreport_testkit::{Dice, machine};

use crate::support::{Folder, fastreport, fastreport_after, stderr, stdout};

pub const AT: u64 = 0x5500_0000_1000;

/// A shell and so many samples of it, on `cpus` CPUs in turn, with other records among them.
pub fn busy(samples: u32, cpus: u32) -> Recording {
    let (mut recording, mut dice) = (Recording::default(), Dice(samples.into()));
    recording.at(0).exec(100, "sh").mmap(100, AT, 0x4000, "/bin/sh").at(1_000_000_000);
    for number in 0..samples {
        let frames: Vec<_> = (0..=dice.below(6)).map(|_| AT + dice.below(0x4000)).collect();
        recording.on(number % cpus).sample_with((100, 100), frames[0], |sample| {
            sample.callchain = [&[marker::USER], &frames[..]].concat();
        });
        if dice.below(20) == 0 {
            recording.mmap(100, 0x7f00_0000_0000 + (dice.below(99) << 12), 0x1000, "/lib/other.so");
        }
    }
    recording
}

/// Runs a command on `path`, with the folder as the recorded machine's root.
pub fn on(folder: &Folder, command: &str, path: &Path) -> Command {
    let mut run = fastreport();
    run.arg(command).arg(path).arg("--symfs").arg(folder.path());
    run
}

/// Each sample's line, and the warnings.
fn survivors(folder: &Folder, path: &Path, flags: &[&str]) -> (Vec<String>, String) {
    let output =
        on(folder, "script", path).args(["-q", "-G", "--ns", "-F", "tid,time,period,ip"]).args(flags).output().unwrap();
    assert!(output.status.success(), "{}", stderr(&output));
    (String::from_utf8_lossy(&output.stdout).lines().map(str::to_owned).collect(), stderr(&output))
}

fn word(bytes: &[u8], at: usize) -> usize {
    u64::from_le_bytes(bytes[at..at + 8].try_into().unwrap()) as usize
}

/// Where the records of a seekable file lie.
fn data(bytes: &[u8]) -> Range<usize> {
    word(bytes, 40)..word(bytes, 40) + word(bytes, 48)
}

fn sample_spans(bytes: &[u8], data: Range<usize>) -> Vec<Range<usize>> {
    let next = |&at: &usize| Some(at + (word(bytes, at) >> 48)).filter(|&next| next < data.end);
    let starts = std::iter::successors(Some(data.start), next).filter(|&at| bytes[at] == 9);
    starts.map(|at| at..at + (word(bytes, at) >> 48)).collect()
}

fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

/// Cuts, zeroes or garbles `bytes` from somewhere in `within`, and returns the stretch that is lost.
fn spoil(bytes: &mut Vec<u8>, within: Range<usize>, dice: &mut Dice) -> Range<usize> {
    let start = within.start + dice.below(within.len() as u64) as usize;
    let lost = start..within.end.min(start + 200 + dice.below(5000) as usize);
    match dice.below(3) {
        0 => {
            bytes.truncate(start | 1);
            return start | 1..usize::MAX;
        }
        1 => bytes[lost.clone()].fill(0),
        _ => bytes[lost.clone()].fill_with(|| dice.below(256) as u8),
    }
    lost
}

#[test]
fn every_whole_sample_survives_and_none_is_invented() {
    let folder = Folder::with_objects(&["/bin/sh"]);
    for shape in [Shape::File, Shape::Directory(1)] {
        let path = busy(600, 1).write(folder.path(), shape);
        let victim = if shape == Shape::File { path.clone() } else { path.join("data.0") };
        let (whole, (lines, _)) = (fs::read(&victim).unwrap(), survivors(&folder, &path, &[]));
        let records = if shape == Shape::File { data(&whole) } else { 0..whole.len() };
        let spans = sample_spans(&whole, records.clone());
        assert_eq!((lines.len(), spans.len()), (600, 600));
        for seed in 0..30 {
            let mut bytes = whole.clone();
            let lost = spoil(&mut bytes, records.start..records.end - 300, &mut Dice(seed));
            fs::write(&victim, bytes).unwrap();
            let (kept, warnings) = survivors(&folder, &path, &[]);
            let context = format!("{shape:?}, seed {seed}, {lost:?}: {warnings}");
            let untouched = |(span, _): &(&Range<usize>, _)| span.end <= lost.start || span.start >= lost.end;
            let due: BTreeSet<_> = spans.iter().zip(&lines).filter(untouched).map(|(_, line)| line).collect();
            let found: BTreeSet<_> = kept.iter().collect();
            assert!(found.is_superset(&due) && found.is_subset(&lines.iter().collect()), "{context}");
            assert!(kept.len() <= due.len() + 1, "{context}");
            assert!(
                warnings.contains(victim.to_str().unwrap())
                    && (warnings.contains("bytes lost at offset") || warnings.contains("cannot be known (at offset")),
                "{context}"
            );
            assert_eq!(survivors(&folder, &path, &["-j3", "--chunk-bytes=40"]), (kept, warnings), "{context}");
        }
    }
}

#[test]
fn damage_to_compressed_records_leaves_the_samples_before_it() {
    let folder = Folder::with_objects(&["/bin/sh"]);
    for compression in [Compression::Unpadded, Compression::Padded] {
        let path = Recording { compression, ..busy(2000, 1) }.write(folder.path(), Shape::Directory(1));
        let (whole, (lines, _)) = (fs::read(path.join("data.0")).unwrap(), survivors(&folder, &path, &[]));
        for seed in 0..10 {
            let mut bytes = whole.clone();
            let lost = spoil(&mut bytes, whole.len() / 2..whole.len() - 1000, &mut Dice(seed));
            fs::write(path.join("data.0"), bytes).unwrap();
            let (kept, warnings) = survivors(&folder, &path, &[]);
            assert!(lines.starts_with(&kept) && warnings.contains("data.0"), "seed {seed}: {warnings}");
            assert!(kept.len() + 100 > 2000 * lost.start / whole.len(), "seed {seed}: {} kept", kept.len());
        }
    }
}

#[test]
fn any_corruption_gives_a_result_or_an_error_that_names_the_file() {
    let folder = Folder::new();
    machine::write_objects(folder.path());
    for seed in 0..120 {
        let mut dice = Dice(seed);
        let compression = [Compression::None, Compression::None, Compression::Padded][dice.below(3) as usize];
        let recording = Recording { compression, big_endian: dice.below(4) == 0, ..machine::generate(seed, 60) };
        let path = recording.write(folder.path(), [Shape::File, Shape::Pipe][dice.below(2) as usize]);
        edit(&path, |bytes| {
            for _ in 0..=dice.below(8) {
                let reach = if dice.below(4) == 0 { 500 } else { bytes.len() as u64 - 8 };
                let at = dice.below(reach) as usize / 4 * 4;
                let value =
                    [0, u64::MAX, 1 << 63, 1 << 32, dice.below(256), dice.below(u64::MAX)][dice.below(6) as usize];
                bytes[at..at + 8].copy_from_slice(&value.to_le_bytes());
            }
        });
        let command = ["report", "script", "info"][seed as usize % 3];
        let output = on(&folder, command, &path).output().unwrap();
        let is_refused = output.status.code() == Some(1) && stderr(&output).contains("perf.data: ");
        assert!(output.status.success() || is_refused, "seed {seed}: {}\n{}", output.status, stderr(&output));
    }
}

/// Damages a file of 100 samples, and checks how many are left and what is said.
#[track_caller]
fn check(recording: &Recording, change: impl FnOnce(&mut Vec<u8>), samples: usize, warning: &str) {
    let folder = Folder::with_objects(&["/bin/sh"]);
    let path = recording.write(folder.path(), Shape::File);
    edit(&path, change);
    let (kept, warnings) = survivors(&folder, &path, &[]);
    assert!(kept.len() == samples && warnings.contains(warning), "{} samples; {warnings}", kept.len());
}

#[test]
fn a_killed_recorder_loses_no_sample() {
    let kill = |bytes: &mut Vec<u8>| {
        bytes.truncate(data(bytes).end);
        bytes[48..56].fill(0);
    };
    check(&busy(100, 1), kill, 100, "the recorder was killed");
}

#[test]
fn damaged_descriptions_lose_no_sample() {
    let recording = busy(100, 1);
    check(&recording, |bytes| bytes.truncate(data(bytes).end + 20), 100, "the sections after the data");
    let zero_table = |bytes: &mut Vec<u8>| {
        let end = data(bytes).end;
        bytes[end..end + 64].fill(0);
    };
    check(&recording, zero_table, 100, "the sections after the data");
    let zero_events = |bytes: &mut Vec<u8>| {
        let (start, end) = (word(bytes, 24), data(bytes).start);
        bytes[start..end].fill(0);
    };
    check(&recording, zero_events, 100, "the table of events is unreadable");
    check(&recording, |bytes| bytes[48..56].copy_from_slice(&999u64.to_le_bytes()), 100, "the sections after the data");
}

#[test]
fn a_wrong_size_that_leads_to_a_later_record_costs_one_sample() {
    let mut recording = Recording {
        events: vec![Event::new("cpu-clock", field::IP | field::TID | field::TIME | field::PERIOD)],
        ..Recording::default()
    };
    (0..100).for_each(|_| _ = recording.sample((100, 100), AT));
    let stretch = |bytes: &mut Vec<u8>| {
        let at = data(bytes).start + 10 * 40;
        bytes[at + 6] = 5 * 40;
    };
    check(&recording, stretch, 99, "(40 bytes lost at offset");
}

#[test]
fn bytes_that_look_like_a_header_hide_no_records() {
    let decoy = |bytes: &mut Vec<u8>| {
        let spans = sample_spans(bytes, data(bytes));
        bytes[spans[10].clone()].fill(0xee);
        let (at, size) = (spans[10].start + 16, spans[40].start - spans[10].start - 16);
        bytes[at..at + 8].copy_from_slice(&(73 | (size as u64) << 48).to_le_bytes());
    };
    check(&busy(100, 1), decoy, 99, "garbled bytes");
}

#[test]
fn garbled_fields_between_sound_headers_make_no_sample() {
    let garble = |bytes: &mut Vec<u8>| {
        let at = sample_spans(bytes, data(bytes))[10].start;
        bytes[at + 24..at + 40].fill(0xee);
    };
    check(&busy(100, 1), garble, 99, "does not hold the fields of its event");
}

#[test]
fn nothing_is_believed_of_a_compressed_block_that_holds_garbage() {
    let folder = Folder::new();
    let path = busy(100, 1).write(folder.path(), Shape::Directory(1));
    let mut bytes = fs::read(path.join("data.0")).unwrap();
    let spans = sample_spans(&bytes, 0..bytes.len());
    bytes[spans[80].clone()].fill(0xee);
    let pieces = [&bytes[..spans[50].start], &bytes[spans[50].start..]].map(|part| {
        let packed = zstd::encode_all(part, 1).unwrap();
        [&(81 | (packed.len() as u64 + 8) << 48).to_le_bytes()[..], &packed].concat()
    });
    fs::write(path.join("data.0"), pieces.concat()).unwrap();
    let (kept, warnings) = survivors(&folder, &path, &[]);
    assert!(kept.len() == 50 && warnings.contains(&format!("at offset {:#x}", pieces[0].len() + 8)), "{warnings}");
}

#[test]
fn a_wrong_length_of_trace_data_loses_no_sample() {
    let mut recording = busy(100, 1);
    let mut trace = recording.records[5].clone();
    trace.body = Body::Other { kind: 71, misc: 0, words: vec![1 << 40, 0, 0, 0, 0] };
    recording.records.insert(5, trace);
    check(&recording, |_| {}, 100, "garbled bytes");
}

fn make_fifo(path: &Path) {
    stdout(Command::new("mkfifo").arg(path));
}

#[test]
fn missing_files_are_named_and_fifos_are_never_opened() {
    let folder = Folder::new();
    let mut recording = busy(100, 4);
    let index = (0..4).flat_map(|buffer| [Event::id(0, buffer), buffer.into(), buffer.into(), 100]);
    recording.at(0).add((0, 0), Body::Other { kind: 69, misc: 0, words: [4].into_iter().chain(index).collect() });
    let path = recording.write(folder.path(), Shape::Directory(4));
    ["data.1", "data.3"].iter().for_each(|name| fs::remove_file(path.join(name)).unwrap());
    fs::copy(path.join("data.0"), path.join("data.0.bak")).unwrap();
    fs::create_dir(folder.path().join("bin")).unwrap();
    make_fifo(&path.join("data.1"));
    make_fifo(&folder.path().join("bin/sh"));

    let (kept, warnings) = survivors(&folder, &path, &[]);
    assert_eq!(kept.len(), 50);
    assert!(warnings.contains("data.1: the file is missing") && warnings.contains("data.3: the file is missing"));
    assert!(stderr(&on(&folder, "report", &path).output().unwrap()).contains("bin/sh: not a regular file"));

    File::create(path.join("data.60000")).unwrap();
    assert_eq!(survivors(&folder, &path, &[]).1.lines().count(), 17);
}

/// Runs a command of fastreport's under a shell's `ulimit`.
pub fn limited(limit: &str, command: &Command) -> Output {
    fastreport_after(&format!("ulimit {limit}")).args(command.get_args()).output().unwrap()
}

#[test]
fn more_files_than_descriptors_by_any_name_of_the_directory() {
    let folder = Folder::new();
    let path = folder.path().join(std::ffi::OsStr::from_bytes(b"odd \xff\x1b[2J\n"));
    let mut recording = busy(2000, 1);
    recording.events = vec![Event::new("cpu-clock", field::IP | field::TID | field::TIME)];
    recording.records.iter_mut().zip(0..).for_each(|(record, cpu)| record.cpu = cpu);
    fs::rename(recording.write(folder.path(), Shape::Directory(600)), &path).unwrap();
    std::os::unix::fs::symlink(path.join("data"), folder.path().join("link")).unwrap();
    for name in [path.clone(), path.join(""), path.join("data"), folder.path().join("link")] {
        let output = limited("-n 256", &on(&folder, "info", &name));
        let text = String::from_utf8(output.stdout).unwrap();
        assert!(text.contains("2000 100.00%  in all") && text.contains("odd \\xff\\x1b[2J\\x0a"), "{text}");
    }
}

/// Lets `change` happen between the two passes' ends: `script` is held up by a reader that has not read yet.
fn changed_while_read(change: impl FnOnce(PathBuf)) -> Output {
    let folder = Folder::with_objects(&["/bin/sh"]);
    let path = busy(100_000, 1).write(folder.path(), Shape::Directory(1));
    let mut script = on(&folder, "script", &path);
    let mut child =
        script.args(["-j1", "--chunk-bytes=4096"]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    change(path.join("data.0"));
    child.wait_with_output().unwrap()
}

#[test]
fn a_file_that_shrinks_is_an_error_and_one_that_grows_is_not() {
    let shrunk = changed_while_read(|path| File::options().write(true).open(path).unwrap().set_len(1000).unwrap());
    assert!(
        shrunk.status.code() == Some(1) && stderr(&shrunk).contains("data.0: the file changed"),
        "{}",
        stderr(&shrunk)
    );
    let grow = |path| File::options().write(true).open(path).unwrap().set_len(1 << 30).unwrap();
    let grown = changed_while_read(grow);
    assert!(grown.status.success(), "{}", stderr(&grown));
    assert_eq!(String::from_utf8_lossy(&grown.stdout).matches("cpu-clock").count(), 100_000);
}

#[test]
fn a_full_disk_is_an_error() {
    let folder = Folder::with_objects(&["/bin/sh"]);
    let path = busy(500, 1).write(folder.path(), Shape::File);
    for command in ["report", "script", "info"] {
        let output = on(&folder, command, &path)
            .stdout(File::options().write(true).open("/dev/full").unwrap())
            .output()
            .unwrap();
        assert!(output.status.code() == Some(1) && stderr(&output).contains("No space left"), "{command}");
    }
    let target = folder.path().join("report.txt");
    let output = limited("-f 1", on(&folder, "report", &path).arg("-o").arg(&target));
    assert!(output.status.code() == Some(1) && !target.exists(), "{}: {}", output.status, stderr(&output));
}
