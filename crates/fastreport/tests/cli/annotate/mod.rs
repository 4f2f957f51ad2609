//! `fastreport annotate`: made-up recordings of compiled code, whose right costs are known.

mod beside_others;
mod objects;
mod source;

use std::process::Command;

use fastreport_testkit::recording::{Recording, Shape};
use serde_json::Value;

use crate::binary::Binary;
use crate::support::{Folder, fastreport, stderr, stdout};

const BASE: u64 = 0x7f00_0000_0000;
const USER_MARKER: u64 = -512i64 as u64;

pub const SOURCE: &str = "\
static inline __attribute__((always_inline)) int mix(int x) {
    return x * 31 + 7;
}
int leaf(int n) {
    n += 1;
    n = mix(n);
    n += 2;
    n += 3;
    n += 4;
    n += 5;
    n += 6;
    n += 7;
    n += 8;
    return n;
}
int walk(int n) {
    if (n < 2)
        return leaf(n);
    // Two calls on one line.
    return walk(n - 1) + walk(n - 2);
}
";

/// The library of [`SOURCE`], with 10 samples on line 2, 5 on line 5 and 1 on line 17, under calls of `walk`.
pub struct Sampled {
    pub folder: Folder,
    library: Binary,
}

impl Sampled {
    pub fn new(compiler: &str) -> Option<Self> {
        let folder = Folder::new();
        let flags = ["-shared", "-fPIC", "-Wl,--build-id", "-fvisibility=hidden", "-gdwarf-5", "-O0"];
        let library = Binary::load(folder.compile(compiler, "demo", SOURCE, &flags)?, BASE);
        let sampled = Self { folder, library };
        sampled.record(&[(1, vec![sampled.library.at("leaf")]), (1, vec![sampled.library.at("walk")])]);
        let functions = json(&mut sampled.annotate(""));
        let instructions: Vec<_> = functions.iter().flat_map(|function| list(&function["instructions"])).collect();
        let on_line = |line: u64| {
            let first = instructions.iter().find(|instruction| instruction["frames"][0]["line"] == line);
            BASE + address(first.unwrap())
        };
        let returns = |name: &str| -> Vec<u64> {
            let calls = |pair: &&[&Value]| pair[0]["text"].as_str().unwrap().ends_with(&format!("<{name}>"));
            instructions.windows(2).filter(calls).map(|pair| BASE + address(pair[1])).collect()
        };
        let callers = [returns("leaf"), returns("walk")].concat();
        assert_eq!(callers.len(), 3);
        sampled.record(&[
            (10, [&[on_line(2)], &callers[..]].concat()),
            (5, vec![on_line(5), callers[0]]),
            (1, vec![on_line(17), callers[1], callers[1]]),
        ]);
        Some(sampled)
    }

    fn record(&self, stacks: &[(usize, Vec<u64>)]) {
        let mut recording = Recording::default();
        recording.exec(1, "app");
        self.library.map_by_build_id().add(&mut recording, 1);
        for (count, stack) in stacks {
            for _ in 0..*count {
                recording
                    .sample_with((1, 1), stack[0], |sample| sample.callchain = [&[USER_MARKER], &stack[..]].concat());
            }
        }
        recording.write(self.folder.path(), Shape::Directory(2));
    }

    pub fn annotate(&self, words: &str) -> Command {
        let mut command = fastreport();
        command.current_dir(self.folder.path()).arg("annotate").args(words.split_whitespace());
        command
    }

    fn text(&self, words: &str) -> String {
        stdout(&mut self.annotate(words))
    }
}

fn json(command: &mut Command) -> Vec<Value> {
    let all: Value = serde_json::from_str(&stdout(command.args(["--format", "json"]))).unwrap();
    list(&all["functions"]).to_vec()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn address(instruction: &Value) -> u64 {
    u64::from_str_radix(&instruction["address"].as_str().unwrap()[2..], 16).unwrap()
}

/// The lines of a text, with one space between their words.
fn squeezed(text: &str) -> Vec<String> {
    text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

#[track_caller]
fn has_lines(text: &str, wanted: &[&str]) {
    let mut lines = squeezed(text).into_iter();
    for wanted in wanted {
        assert!(lines.any(|line| line.starts_with(wanted)), "no `{wanted}`, in its order, in\n{text}");
    }
}

#[track_caller]
fn fails_with(command: &mut Command, message: &str) {
    let output = command.output().unwrap();
    assert!(output.status.code() == Some(1) && stderr(&output).contains(message), "{}", stderr(&output));
}

#[test]
fn inlined_cost_is_on_the_calling_line_and_a_recursive_sample_counts_once() {
    let Some(sampled) = Sampled::new("gcc") else { return };
    let leaf = sampled.text("--by-line -n leaf");
    has_lines(
        &leaf,
        &["Self Line", "5 5 n += 1;", "10 6 n = mix(n);", "10 ↳ demo.c:2 return x * 31 + 7;", "... 6 lines"],
    );
    has_lines(&sampled.text("--by-line --no-fold leaf"), &["33.33 5 n += 1;", "66.67 6 n = mix(n);", "12 n += 7;"]);
    has_lines(
        &sampled.text("--by-line -n walk"),
        &[
            "cpu-clock: 1 samples (6.25%), 16 (100.00%) with its calls",
            "Total Self Line",
            "1 1 17 if (n < 2)",
            "15 18 return leaf(n);",
            "19 // Two calls",
            "11 20 return walk(n - 1) + walk(n - 2);",
        ],
    );
}

#[test]
fn json_has_the_costs_of_instructions_and_lines() {
    let Some(sampled) = Sampled::new("gcc") else { return };
    let functions = json(&mut sampled.annotate(""));
    assert_eq!(functions.iter().map(|function| &function["name"]).collect::<Vec<_>>(), ["leaf", "walk"]);
    let samples = |items: &Value, cost: &str| -> Vec<u64> {
        list(items).iter().map(|item| item[cost][0]["samples"].as_u64().unwrap()).filter(|&count| count > 0).collect()
    };
    assert_eq!(samples(&functions[0]["instructions"], "self"), [5, 10]);
    assert_eq!(samples(&functions[1]["instructions"], "callees"), [15, 11, 10]);
    assert_eq!(samples(&functions[1]["lines"], "total"), [1, 15, 11]);
    assert_eq!(functions, json(&mut sampled.annotate("-j 3 --chunk-bytes 100")));
}

#[test]
fn perfs_layouts_and_flags() {
    let Some(sampled) = Sampled::new("gcc") else { return };
    let title = "Percent | Source code & Disassembly of demo for cpu-clock (15 samples, percent: local period)";
    has_lines(&sampled.text("--stdio leaf"), &[title, ": 5 n += 1;", "33.33 :", ": 2 return x * 31 + 7;", "66.67 :"]);
    assert!(!sampled.text("--no-source leaf").contains("n += 1"));
    has_lines(&sampled.text("-l -s leaf"), &["Sorted summary for file", "66.67 demo.c:2", "33.33 demo.c:5"]);
    has_lines(&sampled.text("--percent-type global-hits leaf"), &["31.25 :", "62.50 :"]);
    has_lines(&sampled.text("-n --fold leaf"), &["Samples |", "5 :", "10 :", ": ... "]);
    has_lines(&sampled.text("--stdio2 leaf"), &["Samples: 15 of event 'cpu-clock',", "leaf() /", "Percent", "66.67"]);
    let short = sampled.text("--stdio2 walk");
    assert!(short.contains('↓') && short.contains('←') && !short.contains(" 0.00"), "{short}");
    assert!(squeezed(&short).iter().any(|line| line.contains("→ ") && line.ends_with(" leaf")), "{short}");
    assert_eq!(sampled.text("").matches("Disassembly of").count(), 2);
    assert_eq!(sampled.text("perf.data --percent-limit 10").matches("Disassembly of").count(), 1);
    fails_with(&mut sampled.annotate("--comms other"), "no chosen samples");
}

#[test]
fn perfs_configuration_gives_defaults_under_the_name_perf() {
    use std::os::unix::process::CommandExt;

    let Some(sampled) = Sampled::new("gcc") else { return };
    let settings = "[annotate]\nhide_src_code = true\nshow_nr_samples = on\n";
    std::fs::write(sampled.folder.path().join("config"), settings).unwrap();
    let text = |name: &str, words: &str| stdout(sampled.annotate(words).arg0(name).env("PERF_CONFIG", "config"));
    assert_eq!(text("perf", "leaf"), sampled.text("leaf -n --no-source"));
    assert_eq!(text("perf", "leaf --source"), sampled.text("leaf -n"));
    assert_eq!(text("fastreport", "leaf"), sampled.text("leaf"));
}

#[test]
fn a_name_without_samples_gets_a_way_forward() {
    let Some(sampled) = Sampled::new("gcc") else { return };
    fails_with(&mut sampled.annotate("laef"), "the nearest names are: leaf\n");
    fails_with(&mut sampled.annotate("mix"), "`mix` is inlined; annotate a function that holds it: leaf\n");
    fails_with(&mut sampled.annotate("walk --focus mix"), "--by-line shows the cost of its calls");
    fails_with(&mut sampled.annotate("zzzzzz"), "`fastreport report -s sym`");
}
