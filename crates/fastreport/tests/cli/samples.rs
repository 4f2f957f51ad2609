//! `script` as data. Python's tests read the binary formats with the libraries that they are meant for.

use std::collections::BTreeMap;
use std::fs;

use fastreport_testkit::machine;
use fastreport_testkit::recording::{Recording, Shape};
use fastreport_testkit::records::{Event, field};
use serde_json::{Value, json};

use crate::export::{NAMES, awkward, run_in};
use crate::support::{Folder, stderr, stdout};

fn rows(lines: &str) -> Vec<Value> {
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn a_row_has_the_columns_of_a_saved_profile_and_those_asked_for() {
    let folder = awkward();
    stdout(&mut run_in(&folder, "script -F +ip,+symoff,-host -o a.jsonl"));
    let text = fs::read_to_string(folder.path().join("a.jsonl")).unwrap();
    assert!(!text.contains('\x1b'));
    let all = rows(&text);
    let expected = json!({
        "event": "cpu-clock", "recording": "perf.data", "comm": "a; b 2", "process_name": "app",
        "thread_name": "a; b 2", "pid": 100, "tid": 101, "cpu": 2, "time": 1_050_013_000, "samples": 1, "period": 1,
        "dso": "app", "symbol": NAMES[4], "stack": ["main", NAMES[4]], "ip": 0x5500_0000_2008_u64, "symoff": 8,
        "schema_version": 1,
    });
    assert_eq!((all.len(), &all[9]), (11, &expected));

    let csv = stdout(&mut run_in(&folder, "script --format csv --columns tid,sym,stack,srcline --cpu 1"));
    let lines: Vec<_> = csv.lines().collect();
    assert_eq!(lines[0], "tid,symbol,stack,srcline,schema_version");
    assert!(lines[1].starts_with(r#"100,"f([u8; 8], ""a b"")","main;f([u8: 8], ""a b"");</script>"#), "{csv}");
    assert_eq!(lines[4..], ["101,'=1+1,main;'=1+1,,1"; 2]);
}

#[test]
fn rows_come_in_order_of_time_and_sum_to_the_folded_stacks() {
    let folder = Folder::new();
    machine::write_objects(folder.path());
    for seed in 0..3 {
        let recording = machine::generate(seed, 1500);
        let run = |command, flags: &[&str]| stdout(folder.run(command, &recording, Shape::Directory(3)).args(flags));
        let text = run("script", &["--format", "jsonl", "-j", "1"]);
        assert!(text == run("script", &["--format", "jsonl", "-j", "3", "--chunk-bytes", "700"]));
        let all = rows(&text);
        assert!(all.len() > 200, "seed {seed}: {} rows", all.len());
        assert!(all.is_sorted_by_key(|row| row["time"].as_u64().unwrap()));

        let mut sums = BTreeMap::<String, u64>::new();
        for row in &all {
            let names = [&row["comm"]].into_iter().chain(row["stack"].as_array().unwrap());
            let stack = Vec::from_iter(names.map(|name| name.as_str().unwrap())).join(";").replace("tid ", "tid_");
            *sums.entry(stack).or_default() += row["period"].as_u64().unwrap();
        }
        let folded = run("report", &["--format", "folded"]);
        let lines = folded.lines().map(|line| line.rsplit_once(' ').unwrap());
        let expected = lines.map(|(stack, sum)| (stack.to_owned(), sum.parse().unwrap())).collect();
        assert_eq!(sums, expected, "seed {seed}");
    }
}

/// More samples than a batch of any format holds, and more names than a byte can tell apart.
#[cfg(feature = "parquet")]
#[test]
fn duckdb_reads_the_rows_of_many_batches() {
    use fastreport_testkit::elf::{FUNCTION, write_object};
    use fastreport_testkit::records::marker;
    use std::process::Command;

    let Some(python) = fastreport_testkit::find_program("python3") else { return };
    if !Command::new(&python).args(["-c", "import duckdb"]).output().unwrap().status.success() {
        return fastreport_testkit::skip("the Python package duckdb is not installed");
    }
    let folder = Folder::new();
    write_object(folder.path(), "/bin/app", 400);
    let mut recording = Recording::default();
    recording.exec(9, "app").mmap(9, 0x40_0000, 400 * FUNCTION, "/bin/app");
    for index in 0..18_000 {
        let frames = (index..index + 70 + index % 57).map(|function| 0x40_0008 + function % 400 * FUNCTION);
        let chain: Vec<_> = [marker::USER].into_iter().chain(frames).collect();
        recording.sample_with((9, 9), chain[1], |sample| sample.callchain = chain.clone());
    }
    for name in ["a.parquet", "a.csv"] {
        stdout(folder.run("script", &recording, Shape::File).arg("-o").arg(folder.path().join(name)));
    }
    let script = r#"
import duckdb
wrong = """SELECT count(*), count(*) FILTER (time != 1000002000 + 1000 * i OR len(stack) != 70 + i % 57
        OR stack[-1] != symbol OR symbol != 'app_' || i % 400 OR stack[1] != 'app_' || (i + 69 + i % 57) % 400)
    FROM (SELECT row_number() OVER () - 1 AS i, time, symbol, {} AS stack FROM '{}')"""
for stack, file in [("stack", "a.parquet"), ("split(stack, ';')", "a.csv")]:
    print(duckdb.sql(wrong.format(stack, file)).fetchall())
print(duckdb.sql("SELECT max(row_group_id) FROM parquet_metadata('a.parquet')").fetchall())"#;
    let counts = stdout(Command::new(python).current_dir(folder.path()).args(["-c", script]));
    assert_eq!(counts, "[(18000, 0)]\n[(18000, 0)]\n[(1,)]\n");
}

#[test]
fn the_fields_of_tracepoints_are_typed() {
    let format = "name: demo\nID: 7\nformat:\n\
        \tfield:char comm[8];\toffset:0;\tsize:8;\tsigned:0;\n\
        \tfield:int error;\toffset:8;\tsize:4;\tsigned:1;\n\
        \tfield:__u8 address[4];\toffset:12;\tsize:4;\tsigned:0;\n\
        \tfield:void * site;\toffset:16;\tsize:8;\tsigned:0;\n\nprint fmt: \"error=%d\", REC->error\n";
    let sized = |text: &str| [&(text.len() as u64).to_le_bytes()[..], text.as_bytes()].concat();
    let tracing_data: [&[u8]; 7] = [
        b"\x17\x08\x44tracing0.5\0\0\x08\0\x10\0\0header_page\0",
        &sized(""),
        b"header_event\0",
        &sized(""),
        b"\0\0\0\0\x01\0\0\0test\0\x01\0\0\0",
        &sized(format),
        &[0; 8],
    ];
    let mut recording = Recording::default();
    recording.events.push(Event { kind: 2, config: 7, ..Event::new("test:demo", field::USUAL | field::RAW) });
    recording.features.push((1, tracing_data.concat()));
    recording.exec(9, "app").sample((9, 9), 0x1000).sample_with((9, 9), 0x1000, |sample| {
        sample.event = 1;
        sample.raw = [&b"b\xffd\0junk"[..], &(-2i32).to_le_bytes(), &[127, 0, 0, 1], &[0xff; 8], &[0; 4]].concat();
    });
    let folder = Folder::new();
    let run = |columns| {
        rows(&stdout(folder.run("script", &recording, Shape::File).args(["--format", "jsonl", "--columns", columns])))
    };
    let expected = [
        json!({"comm": "app", "trace": null, "trace_comm": null, "error": null, "address": [], "site": null,
            "schema_version": 1}),
        json!({"comm": "app", "trace": "error=-2", "trace_comm": "b\\xffd", "error": -2, "address": [127, 0, 0, 1],
            "site": u64::MAX, "schema_version": 1}),
    ];
    assert_eq!(run("comm,trace"), expected);
    assert_eq!(run("error")[1], json!({"error": -2, "schema_version": 1}));
}

#[test]
fn what_cannot_be_given_is_refused_and_leaves_no_file() {
    let folder = awkward();
    for (flags, status, said) in [
        ("-F nonsense -o a.csv", 2, "there is no column `nonsense`"),
        ("-F addr -o a.csv", 1, "no event's samples have `addr`"),
        ("--reltime -o a.csv", 2, "--reltime"),
        ("--columns time", 2, "--columns"),
        ("-o a.xlsx", 2, ".parquet"),
        ("--format csv -o perf.data", 2, "overwrite"),
        ("--format csv -o /dev/full", 1, "/dev/full: No space"),
    ] {
        let output = run_in(&folder, &format!("script {flags}")).output().unwrap();
        assert!(output.status.code() == Some(status) && stderr(&output).contains(said), "{flags}: {}", stderr(&output));
    }
    assert!(!folder.path().join("a.csv").exists());
    stdout(&mut run_in(&folder, "script -o a.txt"));
    assert_eq!(fs::read_to_string(folder.path().join("a.txt")).unwrap(), stdout(&mut run_in(&folder, "script")));
}
