//! Each export in the program that it is meant for. The totals must be those of our own table.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use fastreport_testkit::find_program;
use serde_json::{Value, json};

use crate::export::{NAMES, awkward, json_of, run_in};
use crate::support::{Folder, stdout};

/// Writes `name`, and returns the table by symbol of the first event.
fn export(name: &str) -> (Folder, Value) {
    let folder = awkward();
    stdout(&mut run_in(&folder, &format!("-o {name}")));
    let table = json_of(&mut run_in(&folder, "--sort sym"))["tables"][0].take();
    (folder, table)
}

/// Two fields of each row, by its symbol.
fn by_symbol(rows: &Value, name: &str, fields: [&str; 2]) -> Value {
    let entry = |row: &Value| (row[name].as_str().unwrap().to_owned(), json!(fields.map(|field| &row[field])));
    rows.as_array().unwrap().iter().map(entry).collect()
}

/// The formats that hold names unchanged differ from a table in this one.
fn unescaped(mut rows: Value) -> Value {
    let row = rows.as_object_mut().unwrap().remove("step\\x1b[2J\\x0a 12").unwrap();
    rows[NAMES[4]] = row;
    rows
}

#[test]
fn go_tool_pprof_reads_pprof() {
    let Some(go) = find_program("go") else { return };
    let (folder, table) = export("a.pb.gz");
    let top = |flags: &[&str]| {
        let mut pprof = Command::new(&go);
        stdout(
            pprof
                .current_dir(folder.path())
                .args(["tool", "pprof", "-top", "-nodefraction=0"])
                .args(flags)
                .arg("a.pb.gz"),
        )
    };
    let text = top(&["-unit=ns"]);
    let rows = text.lines().skip_while(|line| !line.contains("flat%")).skip(1).map(|line| {
        let number =
            |column| line.split_whitespace().nth(column).unwrap().trim_end_matches("ns").parse::<u64>().unwrap();
        (line.rsplit_once("%  ").unwrap().1.to_owned(), json!([number(0), number(3)]))
    });
    assert_eq!(rows.collect::<Value>(), by_symbol(&table["rows"], "symbol", ["period", "children_period"]));
    assert!(top(&["-sample_index=page-faults"]).contains("100% of 7 total"));
    assert!(
        top(&["-sample_index=cpu-clock_samples", "-tagfocus=cpu=^0$"]).contains("accounting for 4, 40.00% of 10 total")
    );
}

#[cfg(feature = "parquet")]
#[test]
fn duckdb_reads_parquet() {
    let Some(python) = find_program("python3") else { return };
    if !Command::new(&python).args(["-c", "import duckdb"]).output().unwrap().status.success() {
        return fastreport_testkit::skip("the Python package duckdb is not installed");
    }
    let (folder, table) = export("a.parquet");
    let query = "SELECT name, [sum(CASE WHEN name = symbol THEN period ELSE 0 END), sum(period)]
        FROM (SELECT unnest(list_distinct(stack)) AS name, * FROM 'a.parquet')
        WHERE event = 'cpu-clock' AND stack[1] = 'main' AND dso = 'app' GROUP BY name";
    let script = "import duckdb, json, sys; print(json.dumps(dict(duckdb.sql(sys.argv[1]).fetchall())))";
    let rows = stdout(Command::new(python).current_dir(folder.path()).args(["-c", script, query]));
    let expected = unescaped(by_symbol(&table["rows"], "symbol", ["period", "children_period"]));
    assert_eq!(serde_json::from_str::<Value>(&rows).unwrap(), expected);
}

#[cfg(feature = "flamegraph")]
#[test]
fn inferno_reads_folded_stacks() {
    let (folder, table) = export("a.folded");
    let (folded, mut svg) = (fs::read_to_string(folder.path().join("a.folded")).unwrap(), Vec::new());
    inferno::flamegraph::from_lines(&mut Default::default(), folded.lines(), &mut svg).unwrap();
    let svg = String::from_utf8(svg).unwrap();
    assert!(svg.contains(&format!("total_samples=\"{}\"", table["period"])));
    assert!(svg.contains("<title>=1+1 (20 samples, 0.46%)</title>"));
    // All, two commands, two of main and five more frames: no name was split, and none taken for a count.
    assert_eq!(svg.matches("fg:w=").count(), 10);
}

#[test]
fn the_firefox_profiler_reads_its_format() {
    let Some(program) = find_program("profiler-cli") else { return };
    let (folder, table) = export("a.firefox.json");
    let cli = |words: &str| {
        let mut cli = Command::new(&program);
        cli.current_dir(folder.path()).env("PROFILER_CLI_SESSION_DIR", folder.path());
        cli.args(words.split(' ')).args(["--session", "test"]);
        cli
    };
    // `load` would detach the session, and give it only half a second to start.
    let mut session = cli("--daemon a.firefox.json").spawn().unwrap();
    // A client that comes while the session starts takes it for a stale one, and deletes its socket.
    let log = || fs::read_to_string(folder.path().join("test.log")).unwrap_or_default();
    let is_settled = |log: String| log.contains("Profile loaded successfully") || log.contains("[ERROR]");
    let start = Instant::now();
    while !is_settled(log()) && session.try_wait().unwrap().is_none() && start.elapsed().as_secs() < 120 {
        std::thread::sleep(Duration::from_millis(20));
    }
    let [selected, outputs @ ..] = ["thread select t-0,t-1", "thread functions --json", "thread list --json"]
        .map(|words| cli(words).output().unwrap());
    session.kill().and_then(|()| session.wait()).unwrap();
    let succeeded = outputs.iter().chain([&selected]).all(|output| output.status.success());
    assert!(succeeded, "{selected:?}\n{outputs:?}\n{}", log());

    let [functions, threads] = outputs.map(|output| serde_json::from_slice::<Value>(&output.stdout).unwrap());
    let mut expected = unescaped(by_symbol(&table["rows"], "symbol", ["samples", "children_samples"]));
    // The profiler shortens names by what it takes for template arguments.
    expected["--"] = expected.as_object_mut().unwrap().remove(NAMES[2]).unwrap();
    assert_eq!(by_symbol(&functions["functions"], "name", ["selfSamples", "totalSamples"]), expected);
    assert_eq!(
        by_symbol(&threads["threads"], "tid", ["name", "pid"]),
        json!({"100": ["app", "100"], "101": ["a; b 2", "100"]})
    );
    let range = &functions["context"]["rootRange"];
    assert!((45.0..51.0).contains(&(range["end"].as_f64().unwrap() - range["start"].as_f64().unwrap())), "{range}");
}

/// The document after Chromium has run its scripts, with no network to be had.
fn in_chromium(page: &Path) -> Option<String> {
    let mut chromium = Command::new(find_program("chromium")?);
    chromium.args(["--headless", "--disable-gpu", "--disable-background-networking", "--window-size=1400,900"]);
    // Chromium's sandbox does not start for root.
    chromium.args((fs::metadata(page).unwrap().uid() == 0).then_some("--no-sandbox"));
    chromium.args(["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND", "--dump-dom"]);
    Some(stdout(chromium.arg(format!("--user-data-dir={}", page.with_file_name("chromium").display())).arg(page)))
}

#[cfg(feature = "flamegraph")]
#[test]
fn chromium_draws_the_flame_graph() {
    let (folder, table) = export("a.svg");
    let Some(document) = in_chromium(&folder.path().join("a.svg")) else { return };
    assert!(!document.contains("parsererror") && !document.contains("<img"));
    assert!(document.contains(&format!("total_samples=\"{}\"", table["period"])));
    assert_eq!(document.matches("fg:w=").count(), 10);
}
