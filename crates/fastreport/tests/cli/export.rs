//! Output files, the formats that need no other program to check, and choosing and splitting samples.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use fastreport_testkit::elf::{FUNCTION, X86_64, shared_object};
use fastreport_testkit::machine;
use fastreport_testkit::recording::{Recording, Shape};
use fastreport_testkit::records::{Event, field, marker};
use serde_json::{Value, json};

use crate::support::{Folder, fastreport, fastreport_after, stderr, stdout};

const AT: u64 = 0x5500_0000_1000;
/// The functions of `/bin/app`. All but the first would break some format that did not escape them.
pub const NAMES: [&str; 5] = [
    "main",
    "f([u8; 8], \"a b\")",
    "</script><img src=x onerror=\"document.title='run'\"><!--",
    "=1+1",
    "step\x1b[2J\n 12",
];

/// A folder with `/bin/app`, and `perf.data` with these stacks of `cpu-clock` and one `page-faults` sample of period 7:
///
/// | task | CPU | stack | samples | period of each |
/// |---|---|---|---|---|
/// | 100 `app` | 0 | 0;1 | 4 | 1000 |
/// | 100 `app` | 1 | 0;1;2;1 | 3 | 100 |
/// | 101 `a; b 2` | 1 | 0;3 | 2 | 10 |
/// | 101 `a; b 2` | 2 | 0;4 | 1 | 1 |
pub fn awkward() -> Folder {
    let folder = Folder::new();
    let functions: Vec<_> =
        (0..).zip(NAMES).map(|(index, name)| (name.to_owned(), index * FUNCTION, FUNCTION)).collect();
    fs::create_dir(folder.path().join("bin")).unwrap();
    fs::write(folder.path().join("bin/app"), shared_object(X86_64, &[0x90; 5 * FUNCTION as usize], &functions))
        .unwrap();

    let mut recording = Recording::default();
    recording.events.push(Event::new("page-faults", field::USUAL));
    recording
        .exec(100, "app")
        .mmap(100, AT, 5 * FUNCTION, "/bin/app")
        .fork((100, 101), (100, 100))
        .rename((100, 101), "a; b 2");
    let rows: [(_, _, _, &[u64], _, _); 5] = [
        (0, 100, 0, &[0, 1], 4, 1000),
        (0, 100, 1, &[0, 1, 2, 1], 3, 100),
        (0, 101, 1, &[0, 3], 2, 10),
        (0, 101, 2, &[0, 4], 1, 1),
        (1, 100, 0, &[0], 1, 7),
    ];
    for (event, tid, cpu, stack, samples, period) in rows {
        let chain: Vec<_> =
            [marker::USER].into_iter().chain(stack.iter().rev().map(|index| AT + index * FUNCTION + 8)).collect();
        for _ in 0..samples {
            recording.wait_ms(5).on(cpu).sample_with((100, tid), chain[1], |sample| {
                (sample.event, sample.period, sample.callchain) = (event, period, chain.clone());
            });
        }
    }
    recording.write(folder.path(), Shape::File);
    folder
}

/// fastreport in `folder`, which is also its `--symfs`. `words` are split at spaces.
pub fn run_in(folder: &Folder, words: &str) -> Command {
    let mut command = fastreport();
    command.current_dir(folder.path()).args(words.split(' ')).args(["--symfs", "."]);
    command
}

pub fn json_of(command: &mut Command) -> Value {
    serde_json::from_str(&stdout(command.args(["--format", "json"]))).unwrap()
}

/// The own period of each row that has one, by its event and its cells.
pub fn periods(report: &Value) -> BTreeMap<String, u64> {
    let mut periods = BTreeMap::new();
    for table in report["tables"].as_array().unwrap() {
        for row in table["rows"].as_array().unwrap().iter().filter(|row| row["period"] != 0) {
            let cells = report["columns"].as_array().unwrap().iter().map(|column| &row[column.as_str().unwrap()]);
            let key: Vec<_> = [&table["event"]].into_iter().chain(cells).map(|cell| cell.as_str().unwrap()).collect();
            *periods.entry(key.join(" ")).or_default() += row["period"].as_u64().unwrap();
        }
    }
    periods
}

/// Asserts a command's exit status, and that it gives this reason.
#[track_caller]
pub fn fails(command: &mut Command, status: i32, reason: &str) {
    let output = command.output().unwrap();
    assert!(
        output.status.code() == Some(status) && stderr(&output).contains(reason),
        "{}: {}",
        output.status,
        stderr(&output)
    );
}

#[test]
fn folded_stacks_hold_one_event_and_keep_each_name_one_frame() {
    let folder = awkward();
    let output = run_in(&folder, "--format folded").output().unwrap();
    let (f, page) = ("f([u8: 8], \"a b\")", NAMES[2]);
    let expected = format!(
        "a:_b_2;main;=1+1 20\na:_b_2;main;step\\x1b[2J\\x0a_12 1\napp;main;{f} 4000\napp;main;{f};{page};{f} 300\n"
    );
    assert_eq!(String::from_utf8_lossy(&output.stdout), expected);
    assert!(stderr(&output).contains("--event chooses another of: page-faults"));
    assert_eq!(stdout(&mut run_in(&folder, "--format folded --event page-faults")), "app;main 7\n");
    fails(&mut run_in(&folder, "--event cycles"), 2, "the events are cpu-clock, page-faults");
}

#[test]
fn json_has_its_documented_shape() {
    let report = json_of(&mut run_in(&awkward(), "--sort sym"));
    assert_eq!((&report["schema"], &report["schema_version"]), (&json!("fastreport.table"), &json!(1)));
    assert_eq!((&report["trust"]["samples"], &report["trust"]["exact"]), (&json!(11), &json!(11)));
    let table = &report["tables"][0];
    assert_eq!((&table["event"], &table["samples"], &table["period"]), (&json!("cpu-clock"), &json!(10), &json!(4321)));
    let recursive = json!({"symbol": NAMES[1], "samples": 7, "period": 4300, "percent": 99.514,
        "children_samples": 7, "children_period": 4300, "children_percent": 99.514});
    assert_eq!(table["rows"][1], recursive);
    assert_eq!(report["tables"][1]["period"], 7);
}

#[test]
fn csv_quotes_names_and_disarms_formulas() {
    let csv = stdout(&mut run_in(&awkward(), "--format csv --sort sym --no-children --split-by cpu"));
    let lines: Vec<_> = csv.lines().collect();
    assert!(lines[0].starts_with("event,cpu,symbol,samples,period,percent,trust_samples,"), "{csv}");
    assert_eq!(lines[1], "cpu-clock,0,\"f([u8; 8], \"\"a b\"\")\",4,4000,100,11,11,0,0,0,0,0,1");
    assert!(lines[3].starts_with("cpu-clock,1,'=1+1,2,20,6.25,"), "{csv}");
    assert_eq!(lines.len(), 6);
}

#[test]
fn focus_and_ignore_look_at_whole_stacks() {
    let folder = awkward();
    let total = |flags: &str| {
        let table = json_of(&mut run_in(&folder, &format!("--event cpu-clock --no-children -g none {flags}")));
        let folded = stdout(&mut run_in(&folder, &format!("--event cpu-clock --format folded {flags}")));
        let folded: u64 = folded.lines().map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum();
        assert_eq!(table["tables"][0]["period"].as_u64().unwrap_or(0), folded, "{flags}");
        folded
    };
    assert_eq!(total("--focus script"), 300);
    assert_eq!(total("--ignore script"), 4021);
    assert_eq!(total("--focus ^main$ --ignore u8|step"), 20);
    assert_eq!(total("--ignore ^app$"), 0);
    fails(&mut run_in(&folder, "--focus ("), 2, "unclosed group");
}

#[test]
fn split_tables_equal_separate_reports() {
    let folder = awkward();
    let split = json_of(&mut run_in(&folder, "--event cpu-clock --split-by cpu"));
    assert_eq!(split["tables"].as_array().unwrap().len(), 3);
    for (cpu, table) in split["tables"].as_array().unwrap().iter().enumerate() {
        assert_eq!(table["split"], json!({"key": "cpu", "value": cpu.to_string()}));
        let alone = json_of(&mut run_in(&folder, &format!("--event cpu-clock --cpu {cpu}")));
        assert_eq!(table["rows"], alone["tables"][0]["rows"]);
    }
    fails(&mut run_in(&folder, "--split-by cpu -o a.folded"), 2, "--split-by applies only to");
}

#[test]
fn no_output_depends_on_threads_or_on_the_other_outputs() {
    let folder = Folder::new();
    machine::write_objects(folder.path());
    machine::generate(3, 3000).write(folder.path(), Shape::Directory(3));
    let mut endings = vec!["txt", "json", "csv", "folded", "pprof", "firefox.json", "html"];
    endings.extend(
        cfg!(feature = "parquet").then_some("parquet").into_iter().chain(cfg!(feature = "flamegraph").then_some("svg")),
    );
    let all: Vec<_> = endings.iter().map(|ending| format!("-o all.{ending}")).collect();
    stdout(&mut run_in(&folder, &format!("-j 5 --chunk-bytes 512 {}", all.join(" "))));
    for ending in endings {
        stdout(&mut run_in(&folder, &format!("-j 1 -o one.{ending}")));
        let [all, one] = ["all", "one"].map(|name| fs::read(folder.path().join(format!("{name}.{ending}"))).unwrap());
        assert!(all == one && all.len() > 1000, "{ending}");
    }
}

#[test]
fn an_input_is_never_overwritten() {
    let folder = awkward();
    let recording = fs::read(folder.path().join("perf.data")).unwrap();
    std::os::unix::fs::symlink("perf.data", folder.path().join("link.json")).unwrap();
    fails(&mut run_in(&folder, "--format json -o ./perf.data"), 2, "would overwrite an input");
    fails(&mut run_in(&folder, "-o link.json"), 2, "would overwrite an input");
    assert_eq!(fs::read(folder.path().join("perf.data")).unwrap(), recording);
    machine::generate(1, 50).write(folder.path(), Shape::Directory(2));
    fails(&mut run_in(&folder, "--format json -o perf.data/data.1"), 2, "would overwrite an input");
}

#[test]
fn wrong_outputs_are_refused_before_anything_is_written() {
    let folder = awkward();
    fails(&mut run_in(&folder, "-o a.json -o a.jsn"), 2, "a.jsn: give --format");
    fails(&mut run_in(&folder, "-o a.json -o ./a.json"), 2, "twice");
    fails(&mut run_in(&folder, "-o a.json -o missing/a.csv"), 1, "missing/a.csv: No such file");
    assert!(!folder.path().join("a.json").exists());
}

#[test]
fn a_failed_write_is_an_error_and_leaves_the_old_file() {
    let folder = awkward();
    for format in ["text", "json", "csv", "folded", "pprof", "firefox", "html"] {
        fails(&mut run_in(&folder, &format!("--format {format} -o /dev/full")), 1, "No space left");
    }
    fs::write(folder.path().join("a.html"), "old").unwrap();
    let mut limited = fastreport_after("trap '' XFSZ; ulimit -f 4");
    fails(limited.args(["-o", "a.html"]).current_dir(folder.path()), 1, "a.html: File too large");
    assert_eq!(fs::read_to_string(folder.path().join("a.html")).unwrap(), "old");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 3, "a draft was left behind");
}

#[test]
fn stripped_code_is_grouped_by_function() {
    let folder = Folder::new();
    let source =
        "__attribute__((noinline)) void spin(void) { for (volatile long i = 0; i < 5e7; i++); } int main() { spin(); }";
    let Some(_) = folder.compile("gcc", "app", source, &["-s"]) else { return };
    let Some(_) = folder.record("perf.data", &["-e", "cpu-clock:u"], &["./app"]) else { return };
    let folded = stdout(fastreport().current_dir(folder.path()).args(["--format", "folded"]));
    let weight = |line: &str| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap();
    let hottest = folded.lines().max_by_key(|line| weight(line)).unwrap();
    assert!(
        hottest.starts_with("app;app+0x") && weight(hottest) * 10 > folded.lines().map(weight).sum::<u64>() * 9,
        "{folded}"
    );
}

#[test]
fn every_filter_applies_to_stacks_as_it_does_to_a_table() {
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/../../testdata/perf.data.dir");
    let run = |flags: &str, format: &str| {
        crate::support::stdout(
            crate::support::fastreport().arg(example).args(flags.split(' ')).args(["--format", format]),
        )
    };
    let in_stacks = |flags| {
        run(flags, "folded").lines().map(|line| line.rsplit_once(' ').unwrap().1.parse::<u64>().unwrap()).sum::<u64>()
    };
    let in_table = |flags: &str| {
        let table: serde_json::Value = serde_json::from_str(&run(&format!("--no-children {flags}"), "json")).unwrap();
        table["tables"][0]["rows"].as_array().unwrap().iter().map(|row| row["period"].as_u64().unwrap()).sum::<u64>()
    };
    let all = in_stacks("-q");
    for flags in
        ["--symbol-filter check", "--exclude-other --parent ^parse", "--comms writer", "--focus parse --ignore token"]
    {
        assert_eq!(in_stacks(flags), in_table(flags), "{flags}");
        assert!((1..all).contains(&in_stacks(flags)), "{flags}");
    }
    assert_eq!([in_stacks("--socket-filter 0"), in_stacks("--socket-filter 7")], [all, 0]);
}
