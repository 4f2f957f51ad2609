//! Real recordings, made here, read by perf and by fastreport with the same flags.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::support::{Folder, cells, counts, fastreport, perf, stdout};

/// Two named threads and a child process, in the program and in a library.
const MIXED: &str = r#"
#define _GNU_SOURCE
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
#define KEEP __attribute__((noipa))
volatile long sink;
KEEP void spin(long n) { for (long i = 0; i < n; i++) sink++; }
KEEP void parses(void) { for (int i = 0; i < 100000; i++) sink += strtod("3.14159e7", 0); }
KEEP void faults(void) { memset(malloc(8 << 20), 1, 8 << 20); sink++; }
KEEP void *worker(void *name) { pthread_setname_np(pthread_self(), name); spin(8000000); faults(); return 0; }
int main(void) {
    pthread_t a, b;
    if (!fork()) { parses(); _exit(0); }
    pthread_create(&a, 0, worker, "left");
    pthread_create(&b, 0, worker, "right");
    spin(8000000);
    usleep(1000);
    pthread_join(a, 0); pthread_join(b, 0); wait(0);
    return 0;
}
"#;

/// Only frames of its own, none of which ends in a call, so that perf's stacks are right too.
const TREE: &str = r#"
#include <unistd.h>
#define KEEP __attribute__((noipa))
volatile long sink;
KEEP void leaf(long n) { for (long i = 0; i < n; i++) sink++; }
KEEP void again(int depth) { if (depth) again(depth - 1); else leaf(6000000); sink++; }
KEEP void first(void) { leaf(15000000); for (long i = 0; i < 8000000; i++) sink++; }
KEEP void second(void) { leaf(9000000); again(2); leaf(400000); sink++; }
KEEP void work(void) { first(); second(); sink++; }
void _start(void) { work(); _exit(0); }
"#;

const FRAME_POINTERS: [&str; 4] = ["-O0", "-g", "-fno-omit-frame-pointer", "-no-pie"];

fn mixed(folder: &Folder, name: &str, flags: &[&str]) -> Option<PathBuf> {
    folder.compile("gcc", "mixed", MIXED, &[&FRAME_POINTERS[..], &["-pthread", "-fno-plt"]].concat())?;
    let record = || folder.record(name, flags, &["./mixed"]);
    // perf's names for a backward buffer are wrong at any number of addresses, and are not compared.
    if flags.contains(&"--overwrite") { record() } else { without_strays(record) }
}

/// A recording without a stray sample at one of the few addresses of the system's code that have no one right name:
/// PLT stubs, and the gaps between symbols. Each perf names those in another way, or not at all.
///
/// Only strays are passed over. Names that differ at many addresses, or in the program itself, reach the comparison.
fn without_strays(record: impl Fn() -> Option<PathBuf>) -> Option<PathBuf> {
    const MOST_STRAYS: usize = 3;
    let mut strays = BTreeSet::new();
    for _ in 0..10 {
        let recording = record()?;
        let (theirs, ours) = both("script", &recording, &["-G", "-F", "ip,sym,dso"]);
        let theirs: BTreeSet<_> = theirs.lines().map(str::trim).collect();
        strays = ours.lines().map(str::trim).filter(|line| !theirs.contains(line)).map(str::to_owned).collect();
        if strays.is_empty() || strays.len() > MOST_STRAYS || strays.iter().any(|line| line.ends_with("/mixed)")) {
            return Some(recording);
        }
        std::fs::remove_dir_all(&recording).or_else(|_| std::fs::remove_file(&recording)).unwrap();
    }
    panic!("every recording has samples that perf names otherwise, as {strays:?}");
}

fn tree(folder: &Folder, flags: &[&str]) -> Option<PathBuf> {
    folder.compile("gcc", "tree", TREE, &[&FRAME_POINTERS[..], &["-static", "-nostartfiles"]].concat())?;
    folder.record("tree.data", &[&["-e", "cpu-clock:u"], flags].concat(), &["./tree"])
}

/// perf 7 changed some of `script`'s columns, and added keys.
fn perf_is_recent() -> bool {
    let version = stdout(perf().unwrap().arg("--version"));
    version.split([' ', '.']).nth(2).and_then(|major| major.parse::<u32>().ok()) >= Some(7)
}

/// The output of (perf, fastreport).
pub fn both(command: &str, recording: &Path, flags: &[&str]) -> (String, String) {
    let run = |mut program: Command| {
        program.args([command, "-f", "--no-demangle", "--no-inline", "-i"]).arg(recording);
        stdout(program.args(Some("--stdio").filter(|_| command == "report")).args(flags))
    };
    (run(perf().unwrap()), run(fastreport()))
}

/// For each table, the samples and period of each row. Rows that look alike are added up, and the empty
/// columns that perf appends to some keys are left out.
fn tables(report: &str, keys: usize) -> Vec<BTreeMap<Vec<String>, Vec<u64>>> {
    let table = |text: &str| {
        let mut rows = BTreeMap::<_, Vec<u64>>::new();
        for row in cells(text.split_once('\n').unwrap().1) {
            let numbers: Vec<u64> =
                row[..2].iter().flat_map(|cell| cell.split_whitespace()).map(|n| n.parse().unwrap()).collect();
            let sums = rows.entry(row[2..2 + keys].to_vec()).or_insert_with(|| vec![0; numbers.len()]);
            sums.iter_mut().zip(numbers).for_each(|(sum, number)| *sum += number);
        }
        rows
    };
    report.split("# Samples:").skip(1).map(table).filter(|rows| !rows.is_empty()).collect()
}

/// Compares the rows by `keys`, and returns how many there are.
#[track_caller]
pub fn same_rows(recording: &Path, keys: &str, flags: &[&str]) -> usize {
    // perf cuts names short unless it is given a width.
    let widths = keys
        .split(',')
        .fold("0,0".to_owned(), |widths, key| widths + if key == "cpu" || key == "socket" { ",0" } else { ",400" });
    let layout =
        ["--no-children", "-t", "\t", "-s", keys, "-F", &format!("sample,period,{keys}"), "-w", &widths, "-g", "none"];
    let (theirs, ours) = both("report", recording, &[&layout, flags].concat());
    // perf marks a kernel address at the end of a branch as a hypervisor's if nothing is mapped there.
    let [theirs, ours] =
        [theirs.replace("[H] 0xffff", "[k] 0xffff"), ours].map(|report| tables(&report, keys.split(',').count()));
    assert_eq!(ours, theirs, "-s {keys} {flags:?}");
    ours.iter().map(BTreeMap::len).sum()
}

/// The lines of a report, each with the row that it is under, in an order that does not depend on ties.
fn lines_by_row(report: &str) -> Vec<(String, String)> {
    let (mut row, mut lines) = (String::new(), Vec::new());
    for line in report.lines().filter(|line| !line.trim().is_empty() && !line.starts_with('#')) {
        let is_row = line.contains("[.] ") || (line.contains("%  ") && !line.contains("--"));
        if is_row {
            row = line.split_whitespace().collect::<Vec<_>>().join(" ");
        }
        // The last of several branches has no line going down beside it.
        lines.push((row.clone(), if is_row { String::new() } else { line.replace('|', " ").trim_end().to_owned() }));
    }
    lines.retain(|(row, _)| !row.contains("0x0") && !row.contains("00000000") && !row.contains("[unknown]"));
    lines.sort();
    lines
}

#[test]
fn every_container_gives_perfs_rows() {
    let folder = Folder::new();
    for (name, flags) in
        [("file", ""), ("dir", "--threads=cpu"), ("zfile", "-z"), ("zdir", "--threads=cpu -z"), ("back", "--overwrite")]
    {
        let flags: Vec<_> = ["-e", "cpu-clock"].into_iter().chain(flags.split_whitespace()).collect();
        let Some(recording) = mixed(&folder, name, &flags) else { return };
        // perf takes a backward buffer's side-band records as they come, so only its count of samples is right.
        assert!(same_rows(&recording, if name == "back" { "cpu" } else { "comm,dso,sym" }, &[]) > 0);
    }

    let record_to_pipe = || {
        let pipe = folder.path().join("pipe");
        let mut record = perf()?;
        record.current_dir(folder.path()).args(["record", "-q", "-N", "-e", "cpu-clock", "-o", "-", "./mixed"]);
        assert!(record.stdout(std::fs::File::create(&pipe).unwrap()).status().unwrap().success());
        Some(pipe)
    };
    let pipe = without_strays(record_to_pipe).unwrap();
    assert!(same_rows(&pipe, "comm,dso,sym", &[]) > 5);
    assert!(same_rows(&pipe, "comm,dso,sym", &["--symbol-filter", "spi"]) > 2);
    let mut cat = Command::new("cat").arg(&pipe).stdout(Stdio::piped()).spawn().unwrap();
    let piped = stdout(fastreport().args(["-i", "-"]).stdin(cat.stdout.take().unwrap()));
    assert!(cat.wait().unwrap().success());
    assert_eq!(piped, stdout(fastreport().arg(&pipe)));
}

#[test]
fn every_sort_key_and_filter_gives_perfs_rows() {
    let folder = Folder::new();
    let flags = [
        "-e",
        "cpu-clock",
        "-e",
        "page-faults/period=50/",
        "--sample-cpu",
        "--all-cgroups",
        "--namespaces",
        "-g",
        "--no-buildid-mmap",
    ];
    let Some(recording) = mixed(&folder, "perf.data", &flags) else { return };
    let recent = if perf_is_recent() { "tgid dso,symoff" } else { "" };
    for keys in
        "comm pid dso dso,sym cpu socket time cgroup cgroup_id comm,cpu,dso".split(' ').chain(recent.split_whitespace())
    {
        assert!(same_rows(&recording, keys, &[]) > 0, "{keys}");
    }
    assert!(same_rows(&recording, "time", &["--time-quantum", "1ms"]) > 4);
    assert!(same_rows(&recording, "parent", &["-p", "^worker$"]) > 2);
    assert!(same_rows(&recording, "parent", &["-p", "^worker$", "-x"]) > 0);

    let script =
        stdout(fastreport().args(["script", "-G", "-F", "pid,tid,time", "--comms", "left", "-i"]).arg(&recording));
    let line = |index: usize| {
        script.lines().nth(index).unwrap().split([' ', '/', ':']).filter(|word| !word.is_empty()).collect::<Vec<_>>()
    };
    let (pid, tid, times) = (line(0)[0], line(0)[1], format!("{},{}", line(1)[2], line(script.lines().count() - 2)[2]));
    let (all, keys) = (same_rows(&recording, "comm,pid,dso,sym", &[]), "comm,pid,dso,sym");
    let filters: [&[&str]; 10] = [
        &["--comms", "left,right"],
        &["--pid", pid],
        &["--tid", &format!("{tid},1")],
        &["--dsos", "mixed,libc.so.6"],
        &["--symbols", "spin,parses"],
        &["--time", &times],
        &["--time", "50%/2"],
        &["--time", "0%-10%,30%-40%"],
        &["--comms", "left,right", "--percentage", "relative"],
        &["--dsos", "mixed,libc.so.6", "-U"],
    ];
    for filter in filters {
        assert!((1..all).contains(&same_rows(&recording, keys, filter)), "{filter:?}");
    }
    let cpu =
        stdout(fastreport().args(["script", "-G", "-F", "cpu", "-i"]).arg(&recording))[1..4].parse::<u32>().unwrap();
    assert!(same_rows(&recording, "cpu,comm", &["--cpu", &cpu.to_string()]) > 0);
}

#[test]
fn groups_and_leader_sampling_give_perfs_rows() {
    let folder = Folder::new();
    for (name, events) in [("group", "{cpu-clock,page-faults}"), ("leader", "{cpu-clock,task-clock,page-faults}:S")] {
        let Some(recording) = mixed(&folder, name, &["-e", events]) else { return };
        for flag in ["--group", "--no-group"] {
            assert!(same_rows(&recording, "dso,sym", &[flag]) > 0);
        }
    }
}

#[test]
fn every_call_graph_mode_gives_perfs_lines() {
    let folder = Folder::new();
    let Some(recording) = tree(&folder, &["-g"]) else { return };
    let mut settings: Vec<String> = Vec::new();
    for kind in ["graph", "fractal", "flat", "folded"] {
        for rest in ["0.5,caller,function,percent", "0,callee,function,count", "12,caller,function,period"] {
            settings.extend(["--children", "--no-children"].map(|children| format!("-g {kind},{rest} {children}")));
        }
    }
    let others = [
        "",
        "--no-children",
        "-G --no-children",
        "-g none",
        "-s sym",
        "-s comm,dso --no-children",
        "--percent-limit 20",
        "-n --show-total-period",
        "--max-stack 2 --no-children",
        "--hierarchy --no-children -g none -s dso,sym",
        "--show-cpu-utilization",
        "-F overhead,sym",
    ];
    // Older perfs hide the callers' rows too.
    settings.extend(perf_is_recent().then(|| "-S leaf".into()));
    for flags in settings.iter().map(String::as_str).chain(others) {
        let (theirs, ours) = both("report", &recording, &flags.split_whitespace().collect::<Vec<_>>());
        assert!(lines_by_row(&ours).len() > 1, "{flags}");
        assert_eq!(lines_by_row(&ours), lines_by_row(&theirs), "{flags}\n{ours}\n{theirs}");
    }
    // Which of two equal entries a limit keeps is open, so only their figures are compared.
    let (theirs, ours) = both("report", &recording, &["-g", "folded,0.5,1,caller,count"]);
    let figures = |report| {
        let mut lines = lines_by_row(report);
        lines.iter_mut().for_each(|(_, line)| line.truncate(line.find(' ').unwrap_or(0)));
        lines
    };
    assert_eq!(figures(&ours), figures(&theirs));
    // perf gives a caller the line after its call, so only the leaves are compared.
    for key in ["address", "srcline"] {
        let (theirs, ours) = both(
            "report",
            &recording,
            &["--no-children", "--max-stack", "1", "-g", &format!("folded,0,callee,{key},count")],
        );
        assert!(ours.contains("leaf tree.c:5"), "{ours}");
        assert_eq!(lines_by_row(&ours), lines_by_row(&theirs), "{key}");
    }
    assert!(same_rows(&recording, "srcline", &[]) > 1);
    assert_eq!(same_rows(&recording, "srcfile", &["-S", "leaf,first"]), 1);
}

/// The lines of `script`. Under an older perf, without the padding and the frame addresses that have changed since.
fn script_lines(text: &str, exact: bool) -> Vec<String> {
    let loose =
        |line: &str| line.split_whitespace().skip(usize::from(line.starts_with('\t'))).collect::<Vec<_>>().join(" ");
    text.lines().map(|line| if exact { line.to_owned() } else { loose(line) }).collect()
}

/// Whether perf gives the records in order of time, and those of different CPUs never have the same.
fn has_one_right_order(recording: &Path) -> bool {
    let flags = "--ns -F cpu,time --show-task-events --show-mmap-events --show-switch-events";
    let (text, _) = both("script", recording, &Vec::from_iter(flags.split(' ')));
    let cpu_and_time = |line| {
        let (cpu, rest) = str::split_once(line, ']')?;
        let time: u64 = rest.split_once(':')?.0.trim().replace('.', "").parse().ok()?;
        (time > 0).then_some((cpu, time))
    };
    let records = Vec::from_iter(text.lines().filter_map(cpu_and_time));
    assert!(records.len() > 5, "{text}");
    records.is_sorted_by(|(cpu, time), (next_cpu, next)| time < next || (time == next && cpu == next_cpu))
}

#[test]
fn script_gives_perfs_lines() {
    let folder = Folder::new();
    let Some(stacks) = tree(&folder, &["-g", "--sample-cpu", "--no-buildid-mmap"]) else { return };
    let flags =
        ["-e", "cpu-clock", "-e", "page-faults/period=50/", "--switch-events", "-d", "--sample-cpu", "--threads=cpu"];
    let mut recordings = (0..10).map(|number| mixed(&folder, &format!("mixed{number}.data"), &flags).unwrap());
    let plain = recordings.find(|recording| has_one_right_order(recording)).expect("every recording has ties");
    let exact = perf_is_recent();
    let cases = [
        (&stacks, ""),
        (&stacks, "-G"),
        (&stacks, "--ns -F comm,pid,tid,time,ip,sym"),
        (&stacks, "-F -period,+pid --max-stack 2"),
        (&stacks, "--stop-bt second"),
        (&stacks, "-G -F +srcline"),
        (&stacks, "-S first --time 10%-90%"),
        (&plain, ""),
        (&plain, "-F +misc,-cpu"),
        (&plain, "-F sw:tid,event,addr,ip"),
        (&plain, "--comms left,right --dsos mixed"),
        (&plain, "--reltime"),
        (&plain, "--deltatime"),
        (&plain, "--show-task-events --show-mmap-events --show-switch-events --show-lost-events"),
    ];
    for (recording, flags) in cases {
        let (theirs, ours) = both("script", recording, &flags.split_whitespace().collect::<Vec<_>>());
        let (theirs, ours) = (script_lines(&theirs, exact), script_lines(&ours, exact));
        assert!(ours.len() > 5, "{flags}");
        // perf forgets a task at its EXIT, and names it only by its id from then on.
        let forgotten = |line: &str| line.trim_start().starts_with(':');
        let differing = ours.iter().zip(&theirs).find(|(ours, theirs)| ours != theirs && !forgotten(theirs));
        assert_eq!((differing, ours.len()), (None, theirs.len()), "{flags}");
    }
}

#[test]
fn header_and_stats_give_perfs_lines() {
    let folder = Folder::new();
    let Some(recording) = mixed(&folder, "perf.data", &["-e", "cpu-clock", "--no-buildid-mmap"]) else { return };
    for (flag, starts) in [
        (
            "--header-only",
            "# hostname|# os release|# arch|# nrcpus|# cpudesc|# total mem|# cmdline|# time of|# sample dur",
        ),
        ("--stats", "SAMPLE|COMM|MMAP|FORK|EXIT|TOTAL"),
    ] {
        let (theirs, ours) = both("report", &recording, &[flag]);
        let chosen = |text: &str| -> Vec<String> {
            text.lines()
                .map(str::trim)
                .filter(|line| starts.split('|').any(|start| line.starts_with(start)))
                .map(str::to_owned)
                .collect()
        };
        assert!(chosen(&ours).len() >= 7, "{ours}");
        assert_eq!(chosen(&ours), chosen(&theirs));
    }
}

/// The functions that perf gets wrong or takes frames from, and the number of stacks that it drops.
///
/// It looks up return addresses as they are, so a call that ends a function goes to whatever comes next. It keeps the
/// maps from before an exec, leaves some PLT stubs unnamed, and drops a stack whose garbage looks like a marker.
fn faults_of_perf(recording: &Path) -> (BTreeSet<String>, u64) {
    let (theirs, ours) = both("script", recording, &["-F", "tid,ip,sym,symoff"]);
    let (_, objects) = both("script", recording, &["-F", "tid,ip,dso"]);
    let objects: Vec<Vec<_>> = objects.split("\n\n").map(|stack| stack.lines().skip(1).collect()).collect();
    let has_mapping = |stack: usize, depth: usize| !objects[stack][depth].ends_with("([unknown])");
    let mut names = BTreeSet::new();
    let mut dropped = 0;
    assert_eq!(theirs.split("\n\n").count(), ours.split("\n\n").count());
    for (index, (theirs, ours)) in theirs.split("\n\n").zip(ours.split("\n\n")).enumerate() {
        let [theirs, ours] = [theirs, ours]
            .map(|stack| stack.lines().skip(1).map(|line| line.trim().split_once(' ').unwrap().1).collect::<Vec<_>>());
        assert!(theirs.len() == ours.len() || theirs.is_empty());
        dropped += u64::from(theirs.len() != ours.len());
        for (depth, (theirs, ours)) in theirs.into_iter().zip(ours).enumerate().filter(|(_, pair)| pair.0 != pair.1) {
            let explained = theirs.ends_with("+0x0") || ours.contains("plt+") || theirs == "[unknown]";
            // Garbage in a chain can lie in the program from before an exec. That is all that perf may name and we not.
            let is_before_exec = ours == "[unknown]" && !has_mapping(index, depth);
            assert!(explained || is_before_exec, "perf has {theirs}, fastreport {ours}");
            names.extend([theirs, ours].map(|name| name.rsplit_once("+0x").map_or(name, |pair| pair.0).to_owned()));
        }
    }
    (names, dropped)
}

/// Set `FASTREPORT_RECORDING` to compare on a recording of your own.
#[test]
fn children_and_whole_stacks_equal_perfs() {
    let folder = Folder::new();
    let compile = "echo '#include <map>\n#include <string>\nstd::map<std::string, int> m{{\"a\", 1}};' | g++ -O2 -c -x c++ - -o /dev/null";
    let record = || {
        folder.record("perf.data", &["-e", "cpu-clock", "-F", "10000", "-g", "--threads=cpu"], &["sh", "-c", compile])
    };
    let Some(recording) = std::env::var_os("FASTREPORT_RECORDING").map(PathBuf::from).or_else(record) else { return };
    let (misplaced, dropped) = faults_of_perf(&recording);

    let flags =
        ["--children", "--max-stack", "1000", "-g", "none", "-t", "\t", "-s", "comm,dso,sym", "-w", "0,0,64,0,0"];
    let (theirs, ours) = both("report", &recording, &flags);
    let named = |report: &str| -> Vec<(String, f64)> {
        let rows =
            cells(report).into_iter().filter(|row| !row[4][4..].starts_with('0') && !misplaced.contains(&row[4][4..]));
        rows.map(|row| {
            (format!("{} {} {}", row[2], row[3], &row[4][4..]), row[0].trim_end_matches('%').parse().unwrap())
        })
        .collect()
    };
    let (theirs, ours) = (named(&theirs), named(&ours));
    let samples: u64 = counts(fastreport().arg(&recording), "comm").values().sum();
    let tolerance = 0.05 + 100.0 * dropped as f64 / samples as f64;
    assert!(theirs.len() >= 200, "only {} rows", theirs.len());
    for (key, share) in &theirs[..200] {
        assert!(ours.iter().any(|row| row.0 == *key && (row.1 - share).abs() <= tolerance), "{key}: perf has {share}%");
    }

    let (theirs, ours) = both(
        "report",
        &recording,
        &["--no-children", "--max-stack", "1000", "-s", "comm", "-g", "folded,0,caller,count"],
    );
    let stacks = |report: &str| {
        let mut stacks = BTreeMap::<String, u64>::new();
        for (count, stack) in report
            .lines()
            .filter_map(|line| line.split_once(' '))
            .filter_map(|(count, stack)| Some((count.parse::<u64>().ok()?, stack)))
        {
            // Older perfs print an unnamed frame as its offset, and newer ones as its address.
            let frames = stack
                .split(';')
                .map(|frame| if frame.starts_with('0') || misplaced.contains(frame) { "?" } else { frame });
            *stacks.entry(frames.collect::<Vec<_>>().join(";")).or_default() += count;
        }
        stacks
    };
    let (theirs, ours) = (stacks(&theirs), stacks(&ours));
    let lacking: Vec<_> = theirs.iter().filter(|&(stack, count)| ours.get(stack) < Some(count)).take(4).collect();
    assert!(lacking.is_empty() && ours.len() > 200, "{lacking:#?}");
    assert_eq!(ours.values().sum::<u64>(), theirs.values().sum::<u64>() + dropped);
    println!("{} stacks are equal; perf dropped {dropped} and misplaced {} names", theirs.len(), misplaced.len());
}
