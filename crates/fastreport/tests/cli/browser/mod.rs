//! The browser, driven through a pseudo-terminal.

mod terminal;

use std::fs;
use std::os::unix::process::ExitStatusExt;

use fastreport_testkit::elf::{FUNCTION, X86_64, shared_object};
use fastreport_testkit::recording::{Recording, Shape};
use fastreport_testkit::records::{Event, field};

use self::terminal::{DOWN, END, ESC, RIGHT, Terminal, UP};
use crate::annotate::Sampled;
use crate::signals::signal;
use crate::support::{Folder, fastreport, stderr, stdout};

const APP: u64 = 0x40_0000;
const LIBRARY: u64 = 0x7f00_0000_0000;
const USER_MARKER: u64 = -512i64 as u64;
const LONG_NAME: &str =
    "store::Index<std::pair<std::string, std::vector<long> >, std::less<std::string> >::find(std::string const&)";
const OPEN: &str = "exec $0 --symfs .";

/// For a second, `server` runs main > parse > hash (40 samples) and main > parse (10). After a pause, `worker` runs
/// main > emit > hash (20) and main > emit > the long name (30). Only `hash` is in the library.
fn service() -> (Folder, Recording) {
    let folder = Folder::new();
    let write = |file: &str, names: &[&str]| {
        let functions: Vec<_> =
            (0..).zip(names).map(|(index, &name)| (name.into(), index * FUNCTION, FUNCTION)).collect();
        // Each function starts by setting up a frame pointer.
        let mut body = vec![0x55, 0x48, 0x89, 0xe5];
        body.resize(FUNCTION as usize, 0x90);
        fs::write(folder.path().join(file), shared_object(X86_64, &body.repeat(names.len()), &functions)).unwrap();
    };
    write("app", &["main", "parse", "emit", LONG_NAME]);
    write("libhash.so", &["hash"]);
    let [main, parse, emit, find] = [0, 1, 2, 3].map(|index| APP + index * FUNCTION + 16);
    let hash = LIBRARY + 16;
    let mut recording = Recording::default();
    let early = [(40, vec![hash, parse, main]), (10, vec![parse, main])];
    let late = [(20, vec![hash, emit, main]), (30, vec![find, emit, main])];
    for (pid, name, stacks) in [(1, "server", early), (2, "worker", late)] {
        recording.exec(pid, name).mmap(pid, APP, 4 * FUNCTION, "/app").mmap(pid, LIBRARY, FUNCTION, "/libhash.so");
        for (count, stack) in stacks {
            for _ in 0..count {
                let chain = [&[USER_MARKER], &stack[..]].concat();
                recording.wait_ms(20).sample_with((pid, pid), stack[0], |sample| sample.callchain = chain);
            }
        }
        recording.wait_ms(1000);
    }
    recording.write(folder.path(), Shape::File);
    (folder, recording)
}

fn open(folder: &Folder, flags: &str) -> Option<Terminal> {
    let mut terminal = Terminal::run(folder.path(), &format!("{OPEN} {flags}"))?;
    terminal.sees(&["> Samples: "]);
    Some(terminal)
}

#[test]
fn the_first_screen_has_the_table_the_trust_summary_and_the_keys() {
    let (folder, _) = service();
    let Some(mut terminal) = open(&folder, "") else { return };
    terminal.sees(&[
        "Samples: 100 of event 'cpu-clock'",
        "Trust: 100% of samples named",
        "Time █",
        "Children Self Command Shared Object Symbol",
        "> + 50.00% 10.00% server app [.] parse",
        "+ 40.00% 40.00% server libhash.so [.] hash",
        "+ 30.00% 30.00% worker app [.] store::Index<…>::find(…)",
        "h help q quit",
    ]);
    terminal.press("h").sees(&["Keys", "filter rows by name"]).press(ESC).sees(&["!Keys"]);
    terminal.press("i").sees(&["100 samples: 100 exact"]).press("q").sees(&["!100 exact"]);
    terminal.press("/Index\rV").sees(&["std::less<std::string>", "const&)"]);
    assert!(terminal.press("q").ends().success());
}

#[test]
fn rows_open_into_callees_and_callers() {
    let (folder, _) = service();
    let Some(mut terminal) = open(&folder, "-s sym") else { return };
    terminal.press("+").sees(&["> - 100.00% 0.00% [.] main", "+ 50.00% emit", "+ 50.00% parse", "!40.00% hash"]);
    terminal.press(DOWN).press("+").sees(&["> - 50.00% emit", "30.00% store::Index", "20.00% hash", "+ 50.00% parse"]);
    terminal.press(UP).press("e").sees(&["20.00% hash", "- 50.00% parse", "40.00% hash"]);
    terminal.press("P").sees(&["Saved as perf.hist.0"]);
    let saved = fs::read_to_string(folder.path().join("perf.hist.0")).unwrap();
    assert!(saved.contains(&format!("30.00% {LONG_NAME}")), "{saved}");
    terminal.press("C").sees(&["> + 100.00%", "!50.00% emit"]);
    terminal.press(DOWN).press("v+").sees(&["> - 60.00% 60.00% [.] hash", "+ 40.00% parse", "+ 20.00% emit"]);
    terminal.press("E").sees(&[
        "[.] hash",
        "- 40.00% parse",
        "40.00% main",
        "- 50.00% 10.00% [.] parse",
        "50.00% main",
    ]);
}

#[test]
fn under_self_the_callers_are_those_of_the_rows_own_samples() {
    let (folder, _) = service();
    let Some(mut terminal) = open(&folder, "-s sym") else { return };
    terminal.press("x").sees(&["Overhead Symbol", "> + 60.00% [.] hash", "!main"]);
    terminal.press(END).press("+").sees(&["> - 10.00% [.] parse", "10.00% main"]);
    terminal.press("x").sees(&["Children Self", "> + 100.00% 0.00% [.] main"]);
}

#[test]
fn zooms_and_patterns_filter_and_esc_takes_them_back() {
    let (folder, _) = service();
    let Some(mut terminal) = open(&folder, "--no-children") else { return };
    terminal.press("d").sees(&["Only: object libhash.so", "40.00% server", "20.00% worker", "!parse"]);
    terminal.press("\r").sees(&["Annotate hash", "Zoom out of the object"]);
    terminal.press("t").sees(&["Only: command server; object libhash.so", "40.00% server", "!worker"]);
    terminal.press("F").sees(&["100.00% server"]).press("F").sees(&["40.00% server"]);
    terminal.press(ESC).sees(&["20.00% worker"]).press(ESC).sees(&["parse", "!Only"]);
    terminal.press("femit\r").sees(&["Samples: 50 ", "Only: focus emit", "60.00% worker", "!server"]);
    terminal.press("Ihash\r").sees(&["Samples: 30 ", "100.00% worker"]);
    terminal.press("f(\r").sees(&["is not a regular expression"]);
    terminal.press(ESC).sees(&["Samples: 50 "]).press(ESC).sees(&["Samples: 100 "]);
    terminal.press("/^h.s").sees(&["Rows with `^h.s`: 2", "!parse"]).press(ESC).sees(&["parse"]);
    terminal.press("L25\r").sees(&["Rows of at least 25%: 2", "!parse"]);
}

#[test]
fn sort_keys_change_and_a_wrong_one_keeps_the_table() {
    let (folder, _) = service();
    let Some(mut terminal) = open(&folder, "--no-children") else { return };
    terminal.press("o\x15nonsense\r").sees(&["[.] hash", "unknown sort key `nonsense`"]);
    terminal.press("o\x15pid\r").sees(&["Pid:Command", "50.00% 1:server", "50.00% 2:worker"]);
    terminal.press(DOWN).press("t").sees(&["Only: thread 2", "!server"]);
    let Some(mut hierarchy) = open(&folder, "--no-children -H -s dso,sym") else { return };
    hierarchy.sees(&[
        "Shared Object / Symbol",
        "60.00% libhash.so",
        "60.00% [.] hash",
        "40.00% app",
        "10.00% [.] parse",
    ]);
}

#[test]
fn a_stretch_of_time_filters_every_view() {
    let (folder, _) = service();
    let Some(mut terminal) = open(&folder, "") else { return };
    terminal.press("T\r").press(&RIGHT.repeat(34)).press("\r").sees(&[
        "Samples: 50 ",
        "Only: time 0.000s-1.5",
        "!worker",
    ]);
    terminal.press("g").sees(&["Flame graph of 50 samples", "server", "!worker"]);
    terminal.drag(2, 40, 79).sees(&["Flame graph of 50 samples", "worker", "!server"]);
    terminal.press("q").sees(&["Samples: 50 ", "worker", "!server"]);
}

#[test]
fn one_function_has_its_callers_above_its_callees() {
    let (folder, _) = service();
    let Some(mut terminal) = open(&folder, "--no-children") else { return };
    terminal.press("b").sees(&[
        "hash Children 60.00%, Self 60.00%",
        "Called by",
        "> + 40.00% parse",
        "20.00% emit",
        "Calls: none",
    ]);
    terminal.press("\r").sees(&["parse Children 50.00%, Self 10.00%", "50.00% main", "Calls", "40.00% hash"]);
    terminal.press(ESC).sees(&["hash Children"]).press("q").sees(&["Samples: 100"]);
}

#[test]
fn the_flame_graph_zooms_and_searches_without_colour_too() {
    let (folder, _) = service();
    let Some(mut terminal) = Terminal::run(folder.path(), &format!("NO_COLOR=1 {OPEN}")) else { return };
    terminal.sees(&["[.] main"]).press("g").sees(&["[all", &format!("{:-<40}{:-<40}", "[parse", "[emit")]);
    terminal.press("/emit\r").sees(&["50.00%, 50 samples: emit"]).press("\r").sees(&["!parse"]);
    terminal.press(DOWN).press(RIGHT).sees(&["20.00%, 20 samples: hash"]);
    terminal.press("#n").sees(&["40.00%, 40 samples: hash"]);
    terminal.press("a").sees(&["hash libhash.so, 60 samples", "> 100.00 nop"]);
    let written = String::from_utf8_lossy(&terminal.written);
    assert!(["\x1b[38;", "\x1b[48;", "\x1b[31m", "\x1b[32m"].iter().all(|colour| !written.contains(colour)));
}

#[test]
fn annotation_leads_from_a_row_to_its_hot_source_line() {
    let Some(sampled) = Sampled::new("gcc") else { return };
    let Some(mut terminal) = Terminal::run(sampled.folder.path(), "exec $0 --children") else { return };
    terminal.sees(&["> + 100.00% 6.25% app demo [.] walk"]);
    terminal.press("a").sees(&["walk demo, 1 samples", "17 if (n < 2)", "> 100.00"]);
    terminal.press("\t").sees(&["18 return leaf(n);", "> 93.75 → call leaf"]);
    terminal.press("\r").sees(&["leaf demo, 15 samples", "2 return x * 31 + 7;", "> 66.67"]);
    terminal.press("s").sees(&["!return x"]).press("tt").sees(&["[Samples]", "> 10 "]).press("tp").sees(&["> 62.50"]);
    terminal.press("v").sees(&["31.25 5 n += 1;", "> 62.50 6 n = mix(n);", "↳ demo.c:2"]);
    terminal.press("/\\+= 7\r").sees(&["> 12 n += 7;"]).press("Hz").sees(&["> 62.50 6", "6 without samples"]);
    terminal.press("qq").sees(&["Children Self"]);

    let Some(mut direct) = Terminal::run(sampled.folder.path(), "exec $0 annotate leaf") else { return };
    assert!(direct.sees(&["leaf demo, 15 samples", "> 66.67"]).press("q").ends().success());
    let Some(mut misspelt) = Terminal::run(sampled.folder.path(), "exec $0 annotate laef") else { return };
    assert_eq!(misspelt.ends().code(), Some(1));
    assert!(String::from_utf8_lossy(&misspelt.written).contains("the nearest names are: leaf"));
}

#[test]
fn tab_goes_through_the_events() {
    let (folder, mut recording) = service();
    recording.events.push(Event::new("page-faults", field::USUAL));
    recording.sample_with((1, 1), APP + FUNCTION, |sample| sample.event = 1).write(folder.path(), Shape::File);
    let Some(mut terminal) = Terminal::run(folder.path(), OPEN) else { return };
    terminal
        .sees(&["[1/2] Samples: 100 of event 'cpu-clock'"])
        .press("\t")
        .sees(&["[2/2] Samples: 1 of event 'page-faults'"]);
    terminal.press("a").sees(&["parse app, 1 samples (100.00%)"]);
}

#[test]
fn where_most_stacks_are_broken_it_opens_on_self_with_stripped_code_by_function() {
    let folder = Folder::new();
    let source =
        "static __attribute__((noinline)) int spin(int n) { volatile int sum = 0; while (n--) sum += n; return sum; }
        int main(int count, char **words) { return spin(100000000 * count) == 1; }";
    let Some(_) = folder.compile("gcc", "app", source, &["-O2", "-s"]) else { return };
    let Some(_) = folder.record("perf.data", &["-e", "cpu-clock:u", "--call-graph", "dwarf,8"], &["./app"]) else {
        return;
    };
    let Some(mut terminal) = Terminal::run(folder.path(), "exec $0") else { return };
    terminal.sees(&["of stacks broken", "Overhead", "app app [.] function@0x", "Most stacks are broken"]);
    terminal.press("x").sees(&["Children Self"]);
}

#[test]
fn the_mouse_chooses_opens_scrolls_and_presses_keys() {
    let (folder, _) = service();
    let Some(mut terminal) = open(&folder, "-s sym") else { return };
    let row = terminal.sees(&["[.] emit"]).row_of("[.] emit");
    terminal.drag(row, 30, 30).sees(&["> + 50.00% 0.00% [.] emit"]).drag(row, 30, 30).sees(&["20.00% hash"]);
    terminal.press("\x1b[<64;5;9M").sees(&["> + 100.00%"]);
    terminal.drag(23, 3, 3).sees(&["main app, 0 samples"]);
}

#[test]
fn every_view_survives_any_size() {
    let (folder, _) = service();
    let Some(mut terminal) = open(&folder, "-s sym") else { return };
    for (keys, title) in
        [("e", "40.00% hash"), ("b", "Called by"), ("g", "samples: all"), ("qqa", "[local period]"), ("h", "Keys")]
    {
        terminal.press(keys).sees(&[title]);
        for (rows, columns) in [(2, 2), (3, 12), (6, 30)] {
            terminal.resize(rows, columns);
        }
        terminal.resize(40, 150).sees(&[title, "h help"]);
    }
    terminal.press("qq").sees(&[LONG_NAME]);
    assert!(terminal.press("q").ends().success());
}

#[test]
fn it_reads_standard_input_and_saved_profiles() {
    let (folder, recording) = service();
    stdout(fastreport().current_dir(folder.path()).args(["--symfs", ".", "-o", "saved.parquet"]));
    recording.write(folder.path(), Shape::Pipe);
    let Some(mut piped) = Terminal::run(folder.path(), "cat perf.data | $0 --symfs . -s sym -i -") else { return };
    assert!(piped.sees(&["[.] main"]).press("+").sees(&["50.00% emit"]).press("q").ends().success());
    let Some(mut saved) = open(&folder, "-s sym saved.parquet") else { return };
    saved.press("+").sees(&["50.00% emit", "!Time"]).press("a").sees(&["a saved profile keeps no addresses"]);
    saved.press("g").sees(&["Flame graph of 100 samples"]);
}

#[test]
fn the_terminal_is_restored_after_a_signal_and_taken_again_after_a_stop() {
    let (folder, _) = service();
    for (name, number) in [("TERM", 15), ("INT", 2), ("HUP", 1)] {
        let Some(mut terminal) = open(&folder, "") else { return };
        assert!(!terminal.is_restored());
        signal(&terminal.child, name);
        assert_eq!(terminal.ends().signal(), Some(number));
    }
    let Some(mut terminal) = open(&folder, "") else { return };
    terminal.press("\x1a").until("the shell's screen", |terminal| !terminal.screen().alternate_screen());
    while !fs::read_to_string(format!("/proc/{}/stat", terminal.child.id())).unwrap().contains(") T ") {
        std::thread::yield_now();
    }
    signal(&terminal.child, "CONT");
    assert!(terminal.sees(&["[.] parse"]).press("\x03").ends().success());
}

#[test]
fn a_query_that_waits_shows_its_progress_and_can_be_cancelled() {
    let Some(sampled) = Sampled::new("gcc") else { return };
    if !cfg!(feature = "debuginfod") {
        return;
    }
    // It accepts connections, and never answers.
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    fs::remove_file(sampled.folder.path().join("demo.c")).unwrap();
    let settings = "DEBUGINFOD_CACHE_PATH=cache DEBUGINFOD_TIMEOUT=1000";
    let line = format!("{settings} exec $0 --children --debuginfod=http://{}", server.local_addr().unwrap());
    let Some(mut terminal) = Terminal::run(sampled.folder.path(), &line) else { return };
    terminal.sees(&["[.] walk"]).press("a").sees(&["Annotating", "Esc cancels"]);
    assert!(terminal.press(ESC).sees(&["[.] walk", "Cancelled"]).press("q").ends().success());
}

#[test]
fn names_stay_text() {
    let (folder, mut recording) = service();
    fs::write(folder.path().join("odd"), shared_object(X86_64, &[0x90; 32], &[("f\x1b]0;x\x07".into(), 0, 32)]))
        .unwrap();
    recording.exec(3, "c\x1b[9m").mmap(3, APP, 32, "/odd");
    for _ in 0..200 {
        recording.sample_with((3, 3), APP + 16, |sample| sample.callchain = vec![USER_MARKER, APP + 16]);
    }
    recording.write(folder.path(), Shape::File);
    let Some(mut terminal) = open(&folder, "--no-children") else { return };
    terminal.sees(&["c\\x1b[9m odd [.] f\\x1b]0;x\\x07"]).press("t").sees(&["Only: command c\\x1b[9m", "!server"]);
    terminal.press("a").sees(&["f\\x1b]0;x\\x07 odd"]).press("g").sees(&["Flame graph", "f\\x1b]0;x\\x07"]);
    assert!(!terminal.written.contains(&7));
}

#[test]
fn pipes_files_and_stdio_get_text() {
    let (folder, _) = service();
    for line in ["$0 --stdio", "$0 | cat", "$0 -o -", "$0 --format text", "TERM=dumb $0", "$0 --header"] {
        let Some(mut terminal) = Terminal::run(folder.path(), line) else { return };
        assert!(terminal.ends().success());
        assert!(String::from_utf8_lossy(&terminal.written).contains("# Samples: 100"), "{line}");
    }
    let output = fastreport().current_dir(folder.path()).arg("--tui").output().unwrap();
    assert!(output.status.code() == Some(2) && stderr(&output).contains("--tui needs a terminal"));
}
