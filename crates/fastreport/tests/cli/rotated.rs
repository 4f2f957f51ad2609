//! The files of one `perf record --switch-output` run.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use fastreport_testkit::elf::FUNCTION;
use fastreport_testkit::recording::{Recording, Shape};

use crate::binary::{Map, PAGE, run_at};
use crate::names::{symbols, warnings};
use crate::support::{Folder, counts, expect, fastreport, stdout};

const BASE: u64 = 0x7f00_0000_0000;
const SECOND: u64 = 1_000_000_000;
const COMMAND_LINE: u32 = 11;

/// File `number` of a run that began 100 s after the boot and switches each second. Its samples last that second.
fn part(number: u64, flag: &str, fill: impl FnOnce(&mut Recording)) -> Recording {
    let mut words = 2u32.to_le_bytes().to_vec();
    for word in ["perf", flag] {
        words.extend(32u32.to_le_bytes().into_iter().chain(word.bytes().chain([0; 32]).take(32)));
    }
    let mut r = Recording { features: vec![(COMMAND_LINE, words)], ..Recording::default() };
    fill(r.at((100 + number) * SECOND));
    r.at((101 + number) * SECOND - 1000).exit((99, 99));
    r
}

fn name_of(number: u64) -> String {
    format!("perf.data.202601011200{number:02}00")
}

fn write(folder: &Folder, name: &str, recording: &Recording) {
    fs::create_dir_all(folder.path().join("in")).unwrap();
    fs::rename(recording.write(folder.path(), Shape::File), folder.path().join("in").join(name)).unwrap();
}

fn report(folder: &Folder, names: &[String]) -> Command {
    let mut command = fastreport();
    command.current_dir(folder.path().join("in")).arg("report").args(names).arg("--symfs").arg(folder.path());
    command
}

/// A shell starts `app` and exits. `app` forks a worker in the second file, and there turns into `next` itself.
fn three_files(flag: &str) -> [Recording; 3] {
    let first = part(0, flag, |r| {
        r.exec(1, "sh").fork((2, 2), (1, 1)).exec(2, "app").mmap(2, BASE, PAGE, "/app").exit((1, 1));
        r.fork((2, 5), (2, 2)).rename((2, 5), "helper").sample((2, 2), BASE);
    });
    let second = part(1, flag, |r| {
        r.sample((2, 5), BASE + FUNCTION)
            .fork((3, 3), (2, 2))
            .exit((2, 5))
            .exec(2, "next")
            .mmap(2, BASE, PAGE, "/next");
    });
    let third = part(2, flag, |r| {
        // The recorder describes its workload anew in each file.
        r.at(0).rename((2, 2), "next").mmap(2, BASE, PAGE, "/next").at(102 * SECOND);
        r.sample((3, 3), BASE + 2 * FUNCTION).sample((2, 2), BASE);
    });
    [first, second, third]
}

fn whole_run() -> BTreeMap<String, u64> {
    expect(&[("app [.] app_0", 1), ("helper [.] app_1", 1), ("app [.] app_2", 1), ("next [.] next_0", 1)])
}

#[test]
fn files_given_together_share_their_processes_in_any_order_and_by_any_name() {
    let folder = Folder::with_objects(&["/app", "/next"]);
    for (flag, names) in
        [("--switch-output=1s", [0, 1, 2].map(name_of)), ("--switch-output", ["c", "b", "a"].map(String::from))]
    {
        names.iter().zip(three_files(flag)).for_each(|(name, file)| write(&folder, name, &file));
        for order in [[0, 1, 2], [2, 0, 1]] {
            assert_eq!(counts(&mut report(&folder, &order.map(|index| names[index].clone())), "comm,sym"), whole_run());
        }
    }
}

#[test]
fn generated_code_keeps_its_perf_map_in_later_files() {
    let folder = Folder::new();
    let flag = "--switch-output=1s";
    write(&folder, &name_of(0), &part(0, flag, |r| Map::code(BASE..BASE + PAGE, "//anon").add(r.exec(2, "vm"), 2)));
    write(&folder, &name_of(1), &part(1, flag, |_| {}));
    write(&folder, &name_of(2), &part(2, flag, |r| run_at(r, 2, &[(BASE, 3)])));
    fs::write(folder.path().join("in/perf-2.map"), format!("{BASE:x} 10 compiled\n")).unwrap();
    assert_eq!(symbols(&mut report(&folder, &[0, 1, 2].map(name_of))), expect(&[("compiled", 3)]));
}

#[test]
fn unrelated_recordings_are_never_joined() {
    let folder = Folder::with_objects(&["/app", "/next"]);
    let named = |names: [String; 2], first: &Recording, second: &Recording| {
        write(&folder, &names[0], first);
        write(&folder, &names[1], second);
        symbols(&mut report(&folder, &names)).contains_key("app_1")
    };
    let names = || [0, 1].map(name_of);
    let [first, second, _] = three_files("--switch-output=1s");
    assert!(named(names(), &first, &second));
    assert!(!named(names(), &first, &Recording { hostname: "another".into(), ..second.clone() }));
    let more_events = [second.events.clone(), second.events.clone()].concat();
    assert!(!named(names(), &first, &Recording { events: more_events, ..second.clone() }));
    // After a new boot, a service has the same event ids and similar times.
    assert!(!named([name_of(0), "perf.data.2026010212000100".into()], &first, &second));
    let [first, second, _] = three_files("--all-cpus");
    assert!(!named(["a", "b"].map(String::from), &first, &second));
}

#[test]
fn a_missing_file_breaks_the_chain_and_is_reported() {
    let folder = Folder::with_objects(&["/app", "/next"]);
    for flag in ["--switch-output=1s", "--switch-output=10M"] {
        let [first, ..] = three_files(flag);
        write(&folder, &name_of(0), &first);
        write(&folder, &name_of(2), &part(2, flag, |r| run_at(r, 2, &[(BASE, 4)])));
        let names = [0, 2].map(name_of);
        assert_eq!(symbols(&mut report(&folder, &names)), expect(&[("app_0", 1), ("?", 4)]));
        assert!(warnings(&mut report(&folder, &names)).contains("a file of its run seems to be missing"));
    }
}

#[test]
fn a_batch_joins_them_and_reads_later_files_again_when_an_earlier_one_arrives() {
    let folder = Folder::with_objects(&["/app", "/next"]);
    let files = three_files("--switch-output=1s");
    let batch = || {
        stdout(fastreport().current_dir(folder.path()).args(["batch", "in", "-o", "out", "--symfs", "."]));
        counts(fastreport().arg(folder.path().join("out/merged/report.parquet")), "comm,sym")
    };
    write(&folder, &name_of(1), &files[1]);
    write(&folder, &name_of(2), &files[2]);
    assert_ne!(batch().get("app [.] app_2"), Some(&1));
    write(&folder, &name_of(0), &files[0]);
    assert_eq!(batch(), whole_run());
}

#[test]
fn a_real_run_is_named_in_all_its_files() {
    let folder = Folder::new();
    // perf names files by the hundredth of a second, so the program must outlast the switch or both get one name.
    let source = "#include <glob.h>\n#include <signal.h>\n#include <stdlib.h>\n#include <unistd.h>\n\
        void await_file(void) { glob_t all; alarm(120); while (glob(\"perf.data.2*\", 0, 0, &all)) usleep(1000); }\n\
        void spin(void) { for (volatile long i = 0; i < 100000000; i++); }\n\
        int main(int count, char **words) { spin(); kill(atoi(words[1]), SIGUSR2); await_file(); spin(); spin(); }\n";
    let Some(_) = folder.compile("gcc", "app", source, &[]) else { return };
    let flags = ["-e", "cpu-clock:u", "--switch-output=signal"];
    let Some(_) = folder.record("perf.data", &flags, &["sh", "-c", "./app $PPID; true"]) else { return };
    let paths = fs::read_dir(folder.path()).unwrap().map(|entry| entry.unwrap().path());
    let parts: Vec<_> = paths.filter(|path| path.to_str().unwrap().contains("perf.data.2")).collect();
    assert_eq!(parts.len(), 2);
    let objects = counts(fastreport().arg("report").args(parts), "dso");
    assert!(objects["app"] > 100 && !objects.contains_key("[unknown]"), "{objects:?}");
}
