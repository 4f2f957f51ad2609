//! The kinds of recording that random machines do not cover.

use std::fs::{self, File};
use std::process::Command;
use std::time::{Duration, SystemTime};

use fastreport_format::Endian;
use fastreport_format::write::Writer;
use fastreport_testkit::elf::FUNCTION;
use fastreport_testkit::machine;
use fastreport_testkit::recording::{Compression, Shape};
use fastreport_testkit::records::{Body, Event, field, marker};
use fastreport_testkit::trace::{Hardware, Program, Setup, Tracer};

use super::readers::{their_rows, theirs};
use super::{AT, FORMS, LIB, MAIN, SIZE, check_copies, folder, machine_folder, ours, results, rewrite, shell};
use crate::support::{Folder, counts, expect, fastreport, stderr, stdout};

const FIELDS: &str = "comm,tid,time,period,event,ip,sym,dso";
const KERNEL: u64 = 0xffff_ffff_8100_0000;

#[test]
fn leader_sampling_becomes_plain_samples() {
    let (folder, mut r) = (folder(), shell());
    r.events = ["cycles", "misses"].map(|name| Event::new(name, field::USUAL | field::READ)).into();
    r.grouped = true;
    for (function, counters) in [[10, 1], [30, 1], [70, 5]].into_iter().enumerate() {
        r.sample_with(MAIN, AT + function as u64 * FUNCTION, |sample| sample.counters = counters.into());
    }
    r.records.reverse();
    let input = r.write(folder.path(), Shape::File);
    check_copies(&folder, &input, FIELDS);
    let Some(mut script) = theirs(&folder, "script", &rewrite(&folder, &input, &[])) else { return };
    let text = stdout(script.args(["-F", "period,event"])).split_whitespace().collect::<Vec<_>>().join(" ");
    assert_eq!(text, "10 cycles: 1 misses: 20 cycles: 40 cycles: 4 misses:");
}

#[test]
fn deferred_call_chains_are_joined() {
    let (folder, mut r) = (folder(), shell());
    r.events[0].flags |= Event::DEFER_CALLCHAIN;
    for cookie in [7, 7, 8] {
        r.sample_with(MAIN, KERNEL, |sample| sample.callchain = vec![marker::KERNEL, KERNEL, marker::DEFERRED, cookie]);
    }
    r.on(1).add(MAIN, Body::Deferred { cookie: 7, callchain: vec![AT, AT + 3 * FUNCTION + 8] });
    let input = r.write(folder.path(), Shape::Directory(2));
    assert_eq!(check_copies(&folder, &input, FIELDS)[1].matches("sh_3").count(), 2);
    let Some(mut script) = theirs(&folder, "script", &rewrite(&folder, &input, &[])) else { return };
    assert_eq!(stdout(&mut script).matches("sh_3").count(), 2);
}

#[test]
fn samples_of_an_event_without_times_get_them_and_keep_their_other_fields() {
    let (folder, mut r) = (folder(), shell());
    r.events.push(Event::new("branches", field::USUAL & !field::TIME | field::BRANCH_STACK | field::RAW));
    r.at(5_000_000_000).sample(MAIN, AT).sample_with(MAIN, AT, |sample| {
        (sample.event, sample.raw, sample.branches) = (1, vec![1, 2, 3], vec![(AT, AT + FUNCTION, true, 9)]);
    });
    for big_endian in [false, true] {
        r.big_endian = big_endian;
        let copy = rewrite(&folder, &r.write(folder.path(), Shape::File), &[]);
        let script = stdout(ours(&folder, "script", &copy).args(["-F", "time,event"]));
        assert_eq!(script.matches("5.000000:").count(), 2, "{script}");
        let report = stdout(ours(&folder, "report", &copy).args(["-b", "-s", "symbol_to,mispredict,cycles"]));
        assert!(report.lines().any(|row| row.split_whitespace().skip(1).eq(["[.]", "sh_1", "Y", "9"])), "{report}");
    }
}

#[test]
fn a_sample_of_the_greatest_size_gives_up_some_of_its_stack_copy_for_a_time() {
    let (folder, mut r) = (folder(), shell());
    r.events[0].sample_type = field::IP | field::TID | field::STACK_USER;
    r.sample_with(MAIN, AT, |sample| sample.stack = vec![7; 65528 - 40]);
    let copy = rewrite(&folder, &r.write(folder.path(), Shape::File), &[]);
    assert_eq!(counts(&mut ours(&folder, "report", &copy), "sym"), expect(&[("[.] sh_0", 1)]));
}

#[test]
fn an_old_recording_without_trailers_keeps_its_order_and_cannot_be_split() {
    let (folder, mut r) = (folder(), shell());
    (r.events[0].flags, r.old_magic, r.attr_size) = (0, true, 72);
    r.sample(MAIN, AT).exec(100, "ls").mmap(100, AT, SIZE, "/bin/ls").at(5).sample(MAIN, AT);
    let input = r.write(folder.path(), Shape::File);
    assert_eq!(results(&folder, &rewrite(&folder, &input, &[]), FIELDS), results(&folder, &input, FIELDS));
    let output =
        ours(&folder, "rewrite", &input).args(["--split", "-o"]).arg(folder.path().join("split")).output().unwrap();
    assert!(output.status.code() == Some(1) && stderr(&output).contains("cannot be split"), "{}", stderr(&output));
}

#[test]
fn jitdump_names_survive_and_a_split_recording_takes_the_dump_along() {
    let (folder, mut r) = (folder(), shell());
    r.mmap(100, LIB + SIZE, 0x1000, "/gone/jit-100.dump").mmap(100, LIB, SIZE, "//anon").wait_ms(1).sample(MAIN, LIB);
    let input = r.write(folder.path(), Shape::Directory(2));
    let dump = Writer::collect(Endian::Little, |to| {
        to.u32(0x4a69_5444).u32(1).u32(40).u32(62).u32(0).u32(100).words([0, 0]);
        to.u32(0).u32(72).u64(0).u32(100).u32(100).words([LIB, LIB, 8, 1]).name(b"jitted").u64(0);
    });
    fs::write(input.join("jit-100.dump"), dump).unwrap();
    let names = |path| counts(&mut ours(&folder, "report", path), "sym");
    let (wanted, split) = (expect(&[("[.] jitted", 1)]), rewrite(&folder, &input, &["--split"]));
    assert_eq!([names(&input), names(&split)], [wanted.clone(), wanted.clone()]);

    let file = folder.path().join("file");
    let warnings = || stderr(&ours(&folder, "rewrite", &input).arg("-o").arg(&file).output().unwrap());
    assert!(warnings().contains("jit-100.dump"));
    fs::copy(input.join("jit-100.dump"), folder.path().join("jit-100.dump")).unwrap();
    assert!(!warnings().contains("jit-100.dump"));
    assert_eq!(names(&file), wanted);
}

#[test]
fn a_program_that_was_rewritten_after_the_recording_is_still_refused() {
    let folder = Folder::new();
    let source = "int main(void) { for (volatile long i = 0; i < 100000000; i++) {} }";
    let Some(program) = folder.compile("cc", "spin", source, &["-Wl,--build-id=none"]) else { return };
    let Some(input) = folder.record("perf.data", &["-e", "cpu-clock:u", "--threads"], &["./spin"]) else { return };
    let is_named = |path| stdout(fastreport().arg(path)).contains("[.] main");
    assert!(is_named(input.clone()));
    std::thread::sleep(Duration::from_millis(30));
    File::options().write(true).open(program).unwrap().set_modified(SystemTime::now()).unwrap();
    std::thread::sleep(Duration::from_millis(30));
    assert!(!is_named(input.clone()));
    FORMS.into_iter().for_each(|flags| assert!(!is_named(rewrite(&folder, &input, flags)), "{flags:?}"));
}

#[test]
fn what_report_can_read_of_a_damaged_recording_becomes_a_sound_one() {
    type Damage = fn(&mut Vec<u8>);
    let killed: Damage = |bytes| {
        let [offset, size] = [40, 48].map(|at| u64::from_le_bytes(bytes[at..at + 8].try_into().unwrap()) as usize);
        bytes[48..56].fill(0);
        bytes.truncate(offset + size - 20);
    };
    let cut: Damage = |bytes| bytes.truncate((bytes.len() * 2 / 3) | 1);
    let zeroed: Damage = |bytes| bytes[4096..5120].fill(0);
    let features_cut: Damage = |bytes| bytes.truncate(bytes.len() - 100);
    let cases = [
        (Shape::File, "", killed),
        (Shape::File, "", cut),
        (Shape::File, "", zeroed),
        (Shape::File, "", features_cut),
        (Shape::Pipe, "", cut),
        (Shape::Directory(3), "/data.1", cut),
        (Shape::Directory(3), "/data", features_cut),
    ];
    let folder = machine_folder();
    for (number, (shape, file, damage)) in cases.into_iter().enumerate() {
        let mut recording = machine::generate(4, 1000);
        recording.compression = if number % 4 == 1 { Compression::Padded } else { Compression::None };
        let input = recording.write(folder.path(), shape);
        let path = format!("{}{file}", input.display());
        let mut bytes = fs::read(&path).unwrap();
        damage(&mut bytes);
        fs::write(path, bytes).unwrap();
        let is_sound = |path| ours(&folder, "report", path).arg("--strict").output().unwrap().status.success();
        let (wanted, copy) = (results(&folder, &input, FIELDS), rewrite(&folder, &input, FORMS[number % 3]));
        assert!(wanted[1].len() > 1000 && results(&folder, &copy, FIELDS) == wanted, "case {number}");
        assert!(!is_sound(&input) && is_sound(&copy), "case {number}");
        let samples = counts(&mut ours(&folder, "report", &input), "comm").into_values().sum::<u64>();
        assert!(
            their_rows(&folder, &copy).is_none_or(|rows| rows.into_values().sum::<u64>() == samples),
            "case {number}"
        );
    }
}

#[test]
fn perf_opens_the_copy_of_tracepoint_samples_whose_formats_were_lost() {
    let (folder, mut r) = (folder(), shell());
    r.events[0] = Event { kind: 2, config: 300, ..Event::new("sched:sched_switch", field::USUAL | field::RAW) };
    r.sample_with(MAIN, AT, |sample| sample.raw = vec![1; 12]);
    let copy = rewrite(&folder, &r.write(folder.path(), Shape::File), &[]);
    assert!(stdout(&mut ours(&folder, "script", &copy)).contains("sched:sched_switch"));
    assert!(their_rows(&folder, &copy).is_none_or(|rows| rows == expect(&[("sh sh [.] sh_0", 1)])));
}

#[test]
fn trace_is_kept_decodable_or_replaced_by_samples() {
    let hardware = [Hardware::Spe, Hardware::Etm, Hardware::Trbe];
    for usual in hardware.into_iter().take(if cfg!(feature = "coresight") { 3 } else { 1 }).map(Setup::new) {
        let timeless = Setup { per_thread: true, timestamps: false, ..usual };
        for setup in [usual, timeless, Setup { pipe: true, ..usual }, Setup { snapshots: true, ..usual }] {
            let (folder, mut tracer) = (Folder::new(), Tracer::new(setup));
            for (name, seed) in [("shell", 1), ("tool", 2)] {
                tracer.exec(100, name);
                let program = Program::new(name, 12, seed);
                let mut walk = tracer.map(100, &program, 0x5500_0000_0000);
                tracer.run(0, 100, &mut walk, 200);
                tracer.stop(0);
            }
            tracer.write(folder.path()).unwrap();
            let run = |words: &[&str]| -> Command {
                let mut run = fastreport();
                run.current_dir(folder.path()).args(words).args(["--symfs", "symfs"]);
                run
            };
            let rows = |path| counts(&mut run(&["report", "--itrace=i1i", path]), "comm,dso,sym");
            let wanted = rows("perf.data");
            assert!(wanted.len() > 4);
            stdout(&mut run(&["rewrite", "-o", "kept"]));
            stdout(&mut run(&["rewrite", "-o", "decoded", "--itrace=i1i"]));
            stdout(&mut run(&["rewrite", "-o", "split", "--itrace=i1i", "--split", "-z"]));
            ["kept", "decoded", "split"]
                .into_iter()
                .for_each(|path| assert_eq!(rows(path), wanted, "{path}, {setup:?}"));
            let has_trace = |path| stdout(&mut run(&["report", "--stats", path])).contains("AUXTRACE");
            assert!(has_trace("kept") && !has_trace("decoded"));
            stdout(&mut run(&["rewrite", "-o", "calls", "--itrace=c"]));
            stdout(&mut run(&["report", "calls", "--max-unresolved=0%"]));
            let Some(mut report) = crate::support::perf() else { continue };
            report.current_dir(folder.path()).args(["report", "-f", "-i", "decoded", "--symfs", "symfs"]);
            assert_eq!(counts(&mut report, "comm,dso,sym"), wanted, "{setup:?}");
        }
    }
}
