//! Under perf's name: what goes to the real perf, and the commands and flags that its users have in their fingers.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use fastreport_testkit::machine;
use fastreport_testkit::recording::{Compression, Recording, Shape};
use fastreport_testkit::records::Body;

use crate::export::{NAMES, awkward, run_in};
use crate::support::{Folder, counts, expect, fastreport, isolated, perf, stderr, stdout};

/// Makes a folder that has a link named `perf` to fastreport.
pub fn link_as_perf(folder: &Folder) -> PathBuf {
    let links = folder.path().join("links");
    fs::create_dir(&links).unwrap();
    symlink(env!("CARGO_BIN_EXE_fastreport"), links.join("perf")).unwrap();
    links
}

/// Makes a folder that has a script named `perf`. A shell writes it, as a file that this process had open for writing
/// could still be open in a child that another test is starting, and could then not be run.
pub fn script_as_perf(folder: &Folder, name: &str, line: &str) -> PathBuf {
    let scripts = folder.path().join(name);
    fs::create_dir(&scripts).unwrap();
    let write = "printf '#!/bin/sh\\n%s\\n' \"$0\" > perf";
    stdout(Command::new("sh").current_dir(&scripts).args(["-c", write, line]));
    fs::set_permissions(scripts.join("perf"), fs::Permissions::from_mode(0o755)).unwrap();
    scripts
}

#[test]
fn perfs_commands_reach_the_real_perf_past_links_and_wrappers() {
    let folder = awkward();
    let links = link_as_perf(&folder);
    let wrapper = script_as_perf(&folder, "wrapper", &format!("'{}' \"$@\"", env!("CARGO_BIN_EXE_fastreport")));
    let real = script_as_perf(&folder, "real", "printf '[%s]' \"$@\"; exit 7");
    let run = |program: &Path, path: &[&PathBuf], words: &[&str]| {
        let path = std::env::join_paths(path).unwrap();
        isolated(program).current_dir(folder.path()).env("PATH", path).args(words).output().unwrap()
    };
    let ours = Path::new(env!("CARGO_BIN_EXE_fastreport"));
    let link = links.join("perf");
    fs::create_dir(folder.path().join("bench")).unwrap();
    fs::write(folder.path().join("stat"), "not a recording").unwrap();
    let handed: [(&Path, &[&str]); 9] = [
        (ours, &["record", "-g", "--", "my app", ""]),
        (ours, &["--buildid-dir", "cache", "sched", "timehist"]),
        (ours, &["bench", "mem"]),
        (ours, &["stat"]),
        (ours, &["help", "record"]),
        (ours, &["version", "--build-options"]),
        (ours, &["buildid-list", "-i", "bin/app"]),
        (&link, &["record"]),
        (&link, &["a-later-command"]),
    ];
    for (program, words) in handed {
        let output = run(program, &[&links, &wrapper, &real], words);
        let expected: String = words.iter().map(|word| format!("[{word}]")).collect();
        assert_eq!((output.status.code(), String::from_utf8_lossy(&output.stdout)), (Some(7), expected.into()));
    }

    let alone = run(&link, &[&links, &wrapper], &["record"]);
    assert!(alone.status.code() == Some(2) && stderr(&alone).contains("no real perf"), "{}", stderr(&alone));
    let refused = run(&link, &[&real], &["script", "--guest-code"]);
    assert!(refused.status.code() == Some(2) && stderr(&refused).contains("--guest-code"), "{}", stderr(&refused));
    assert_eq!(run(ours, &[&real], &["a-later-command"]).status.code(), Some(1));
    for name in ["record", "evlist", "version"] {
        fs::copy(folder.path().join("perf.data"), folder.path().join(name)).unwrap();
        assert!(String::from_utf8_lossy(&run(&link, &[&real], &[name]).stdout).contains("# Samples: 10"), "{name}");
    }
}

#[test]
fn options_may_come_before_the_command() {
    let folder = awkward();
    let run = |words: &str| fastreport().current_dir(folder.path()).args(words.split(' ')).output().unwrap();
    let plain = run("report").stdout;
    for options in ["--no-pager", "-p", "--debug verbose=1 -j 2", "--buildid-dir bin", "--buildid-dir=none"] {
        let output = run(&format!("{options} report"));
        assert!(output.status.success() && output.stdout == plain, "{options}: {}", stderr(&output));
        assert_eq!(stderr(&output).contains("none does not exist"), options.ends_with("none"));
        assert_eq!(run(&format!("{options} evlist")).stdout, b"cpu-clock\npage-faults\n");
    }
    assert!(run("report --stat").stdout.starts_with(b"\nAggregated stats"));
    assert_eq!(run("version").stdout, run("--version").stdout);
}

#[test]
fn a_word_after_report_is_a_filter() {
    let folder = awkward();
    let by_symbol = |words| counts(run_in(&folder, words).args(["--event", "cpu-clock"]), "sym");
    assert_eq!(by_symbol("report =1"), expect(&[("[.] =1+1", 2)]));
    assert_eq!(by_symbol("-i perf.data =1"), expect(&[("[.] =1+1", 2)]));
    for words in ["=1", "report missing.data"] {
        let output = run_in(&folder, words).output().unwrap();
        assert!(output.status.code() == Some(1) && stderr(&output).contains("No such file"), "{words}");
    }
}

#[test]
fn perfs_keys_work_or_are_called_unsupported() {
    let folder = awkward();
    let by = |keys| counts(&mut run_in(&folder, "--event cpu-clock"), keys);
    assert_eq!(by("tid"), expect(&[("100:app", 7), ("101:a; b 2", 3)]));
    assert_eq!(by("symbol_size"), expect(&[("1024", 10)]));
    assert_eq!(by("symbol_size,sym")["1024 [.] =1+1"], 2);
    for (key, said) in
        [("typeoff", "`typeoff` is not supported"), ("addr", "`addr` is not supported"), ("zz", "unknown")]
    {
        let output = run_in(&folder, &format!("-s {key}")).output().unwrap();
        assert!(output.status.code() == Some(2) && stderr(&output).contains(said), "{}", stderr(&output));
    }
}

#[test]
fn ignored_callees_are_charged_to_the_outermost_match() {
    let folder = awkward();
    let pruned = |more: &str| run_in(&folder, &format!("--event cpu-clock --ignore-callees ^f {more}"));
    let rows = counts(&mut pruned("-q"), "sym");
    assert_eq!((rows[&format!("[.] {}", NAMES[1])], rows.len()), (7, 3));
    let folded = stdout(&mut pruned("--format folded"));
    assert!(folded.contains("app;main;f([u8: 8], \"a b\") 4300\n") && !folded.contains("script"), "{folded}");
    let graphs = stdout(&mut pruned("-g graph,0"));
    assert!(graphs.contains("--main") && !graphs.contains("script"), "{graphs}");

    let everything =
        |input: &str| counts(&mut run_in(&folder, &format!("{input} --event cpu-clock --ignore-callees main")), "sym");
    assert_eq!(everything("perf.data"), expect(&[("[.] main", 10)]));
    if cfg!(feature = "parquet") {
        stdout(&mut run_in(&folder, "-o saved.parquet"));
        assert_eq!(everything("saved.parquet"), expect(&[("[.] main", 10)]));
    }
}

#[test]
fn the_dump_has_a_line_for_each_record() {
    let folder = Folder::new();
    let mut recording = machine::generate(3, 400);
    recording.exec(7, "two\nlines\x1b").add((7, 7), Body::FinishedRound);
    let is_sample = |line: &&str| line.contains(" PERF_RECORD_SAMPLE ");
    let samples = recording.records.iter().filter(|record| matches!(record.body, Body::Sample(_))).count();
    for (shape, compression) in
        [(Shape::File, Compression::None), (Shape::Directory(3), Compression::None), (Shape::File, Compression::Padded)]
    {
        recording.compression = compression;
        let dump = stdout(folder.run("report", &recording, shape).args(["-D", "--chunk-bytes", "500"]));
        let written = dump.lines().filter(|line| !line.contains("FINISHED_INIT"));
        assert_eq!(written.count(), recording.records.len(), "{shape:?}");
        assert_eq!(dump.lines().filter(is_sample).count(), samples);
        assert!(dump.contains(" 7/7 PERF_RECORD_COMM exec: two\\x0alines\\x1b:7/7\n"));
        assert_eq!(dump, stdout(folder.run("script", &recording, shape).arg("-D")));
    }
}

#[test]
fn each_task_has_the_mappings_that_it_ended_with() {
    let mut recording = Recording::default();
    recording
        .exec(5, "parent")
        .mmap(5, 0x10000, 0x4000, "/bin/a")
        .fork((6, 6), (5, 5))
        .mmap(5, 0x11000, 0x1000, "/lib/b");
    recording
        .wait_ms(500)
        .exit((6, 6))
        .wait_ms(500)
        .fork((6, 6), (5, 5))
        .exec(6, "again")
        .mmap(6, 0x50000, 0x1000, "/bin/c");
    let text = stdout(Folder::new().run("report", &recording, Shape::File).arg("--mmaps"));
    let brief = |line: &str| match Vec::from_iter(line.split_whitespace())[..] {
        [span, "r-xp", offset, _, path] => format!("{span} {offset} {path}"),
        ref task => task[task.len() - 1].to_owned(),
    };
    let parents = ["10000-11000 00001000 /bin/a", "11000-12000 00001000 /lib/b", "12000-14000 00003000 /bin/a"];
    let children = ["parent", "10000-14000 00001000 /bin/a", "again", "50000-51000 00001000 /bin/c"];
    assert_eq!(Vec::from_iter(text.lines().skip(2).map(brief)), [&["parent"][..], &parents, &children].concat());
}

const THREADS: &str = "
#include <pthread.h>
__attribute__((noipa)) void *spin(void *unused) { for (volatile long i = 0; i < 20000000; i++); return 0; }
int main(void) {
    pthread_t threads[2];
    for (int i = 0; i < 2; i++) pthread_create(threads + i, 0, spin, 0);
    for (int i = 0; i < 2; i++) pthread_join(threads[i], 0);
}";

#[test]
fn lists_and_headers_equal_perfs() {
    let folder = Folder::new();
    let Some(_) = folder.compile("gcc", "app", THREADS, &["-O1", "-g", "-pthread", "-Wl,--build-id"]) else { return };
    let flags = ["-s", "-k", "mono", "-e", "{cpu-clock:u,page-faults:u}"];
    let Some(_) = folder.record("perf.data", &flags, &["./app"]) else { return };
    let both = |words: &str| {
        [perf().unwrap(), fastreport()]
            .map(|mut program| stdout(program.current_dir(folder.path()).args(words.split(' '))))
    };
    let same = |words: &str, keep: &dyn Fn(&str) -> bool| {
        let [theirs, ours] =
            both(words).map(|text| Vec::from_iter(text.lines().filter(|line| keep(line)).map(str::to_owned)));
        assert!(!ours.is_empty(), "{words}");
        assert_eq!(ours, theirs, "{words}");
    };
    for words in ["evlist", "evlist -g", "evlist -F"] {
        same(words, &|line| !line.starts_with("# Tip"));
    }
    // perf 6.1 names neither the type nor the configuration.
    let [theirs, ours] =
        both("evlist -v").map(|text| text.lines().next().unwrap().split_once("{ sample").unwrap().1.to_owned());
    assert_eq!(ours, theirs);
    same("buildid-list", &|line| line.ends_with("/app"));
    same("buildid-list --with-hits", &|line| line.ends_with("/app"));
    let source = stdout(fastreport().current_dir(folder.path()).args(["script", "-F", "ip,srccode", "-S", "spin"]));
    assert!(source.contains(&format!("\n|3        {}\n", THREADS.lines().nth(2).unwrap())), "{source}");
    let topology = ["# sibling", "# CPU ", "# node", "#  L", "# memory nodes", "#    0 ["];
    let is_topology = |line: &str| topology.iter().any(|start| line.starts_with(start)) && !line.contains("not avail");
    same("report --header-only -I", &is_topology);
    same("script --header -I", &is_topology);
    assert!(!both("report --header-only")[1].lines().any(is_topology));

    // perf has threads and events in the order that it met them.
    let counts = both("report -T --stdio").map(|text| {
        let rows = text.split_once("TID").unwrap().1.lines().filter(|row| !row.is_empty());
        BTreeSet::from_iter(rows.map(|row| BTreeSet::from_iter(row.split_whitespace().map(str::to_owned))))
    });
    assert!(counts[1].len() >= 3, "{counts:?}");
    assert_eq!(counts[1], counts[0]);
}
