//! `fastreport diff`, on made-up runs and on real ones.

use std::fs;

use fastreport_testkit::elf::{FUNCTION, X86_64, shared_object};
use fastreport_testkit::recording::{Recording, Shape};
use fastreport_testkit::records::marker;
use serde_json::{Value, json};

use crate::export::{fails, json_of, run_in};
use crate::support::{Folder, fastreport, stdout};

const AT: u64 = 0x5500_0000_1000;

/// Writes a run of `program` to `name`. Each function lies at its place in `costs`, and is called by the last.
fn write_run(folder: &Folder, name: &str, program: &str, costs: &[(&str, u64)]) {
    let functions: Vec<_> =
        (0..).zip(costs).map(|(index, cost)| (cost.0.to_owned(), index * FUNCTION, FUNCTION)).collect();
    let size = costs.len() as u64 * FUNCTION;
    fs::write(folder.path().join(program), shared_object(X86_64, &vec![0x90; size as usize], &functions)).unwrap();
    let mut recording = Recording::default();
    recording.exec(100, program).mmap(100, AT, size, format!("/{program}"));
    for (index, &(_, samples)) in (0..).zip(costs) {
        let ip = AT + index * FUNCTION;
        for _ in 0..samples {
            recording.sample_with((100, 100), ip, |sample| sample.callchain = vec![marker::USER, ip, AT + size - 8]);
        }
    }
    let path = folder.path().join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::rename(recording.write(folder.path(), Shape::File), path).unwrap();
}

/// The program was renamed and laid out anew, and `parse` does five times the work.
fn regressed() -> Folder {
    let folder = Folder::new();
    write_run(&folder, "before", "app-1", &[("parse", 200), ("sort", 500), ("emit", 300), ("main", 0)]);
    write_run(&folder, "after", "app-2", &[("emit", 290), ("sort.isra.0", 520), ("parse", 1000), ("main", 0)]);
    folder
}

/// The stacks whose change is beyond noise, each with its verdict.
fn blamed(diff: &Value) -> Value {
    let rows = diff["events"][0]["rows"].as_array().unwrap().iter().filter(|row| row["verdict"] != "noise");
    rows.map(|row| json!([row["stack"], row["verdict"]])).collect()
}

#[test]
fn absolute_cost_is_blamed_and_a_smaller_share_is_not() {
    let folder = regressed();
    let diff = json_of(&mut run_in(&folder, "diff before after"));
    assert_eq!(blamed(&diff), json!([[["parse"], "more"]]));
    let sort = &diff["events"][0]["rows"][1];
    let figures = ["symbol", "dso", "before", "after", "before_percent", "after_percent"].map(|field| &sort[field]);
    assert_eq!(json!(figures), json!(["sort", "app-1, app-2", 500000.0, 520000.0, 50.0, 28.7293]));
    assert_eq!(
        blamed(&json_of(&mut run_in(&folder, "diff after before --by stack"))),
        json!([[["main", "parse"], "less"]])
    );
    assert_eq!(blamed(&json_of(&mut run_in(&folder, "diff before after --ignore parse"))), json!([]));

    let text = stdout(&mut run_in(&folder, "diff before after"));
    let line = text.lines().find(|line| line.contains("parse")).unwrap();
    assert!(line.split_whitespace().take(8).eq("more 200.0 us 1000.0 us +800.0 us 5.00x".split(' ')), "{text}");
    let csv = stdout(&mut run_in(&folder, "diff before after --format csv"));
    assert!(
        csv.lines().nth(1).unwrap().starts_with("cpu-clock,parse,\"app-1, app-2\",more,200000,1000000,800000,"),
        "{csv}"
    );
}

#[test]
fn the_threshold_sets_the_exit_status() {
    let folder = regressed();
    fails(&mut run_in(&folder, "diff before after --threshold 5"), 3, "parse grew by 80.0%");
    stdout(&mut run_in(&folder, "diff before after --threshold 90"));
    stdout(&mut run_in(&folder, "diff after before --threshold 0"));
    stdout(&mut run_in(&folder, "diff before before --threshold 0"));
    // A comparison that cannot be made must not pass for one that found nothing.
    write_run(&folder, "empty", "app-2", &[("main", 0)]);
    fails(&mut run_in(&folder, "diff before empty --threshold 5"), 1, "empty: no samples");
    fails(&mut run_in(&folder, "diff before after --focus nothing --threshold 5"), 1, "leave no samples");
}

#[test]
fn differential_flame_graphs_hold_both_costs() {
    let folder = regressed();
    let folded = stdout(&mut run_in(&folder, "diff before after --format folded"));
    assert_eq!(folded, "main;emit 300000 290000\nmain;parse 200000 1000000\nmain;sort 500000 520000\n");
    if cfg!(feature = "flamegraph") {
        let svg = stdout(&mut run_in(&folder, "diff before after --format svg"));
        assert!(svg.contains("<title>parse (1,000,000 ns, 55.25%; +44.20%)</title>"), "{svg}");
    }
}

#[test]
fn repeated_runs_show_what_one_cannot() {
    let folder = Folder::new();
    for (run, jitter) in [0, 20, 5, 15, 10].into_iter().enumerate() {
        for (side, parse) in [("old", 1000), ("new", 1300)] {
            write_run(
                &folder,
                &format!("{side}/{run}"),
                "app",
                &[("parse", parse + jitter), ("sort", 900 - jitter), ("main", 0)],
            );
        }
    }
    assert_eq!(blamed(&json_of(&mut run_in(&folder, "diff old/0 new/0"))), json!([]));
    let diff = json_of(&mut run_in(&folder, "diff old new"));
    assert_eq!((blamed(&diff), &diff["events"][0]["before_runs"]), (json!([[["parse"], "more"]]), &json!(5)));
    assert_eq!(json_of(&mut run_in(&folder, "diff --before old/0 old/1 old/2 old/3 old/4 --after new")), diff);
    if cfg!(feature = "parquet") {
        stdout(&mut run_in(&folder, "old/0 old/1 old/2 old/3 old/4 -o old.parquet"));
        assert_eq!(json_of(&mut run_in(&folder, "diff old.parquet new")), diff);
    }
}

/// Four functions that compute, branch or wait for memory. `WORK` scales `parse`.
const PROGRAM: &str = "
    #include <stdlib.h>
    #define FUNCTION __attribute__((noinline)) unsigned long
    static unsigned table[1 << 18];
    FUNCTION parse(unsigned long x) { for (long i = 0; i < WORK * 600000; i++) x = x * 6364136223846793005 + (x >> 29); return x; }
    FUNCTION hash(unsigned long x) { for (long i = 0; i < 500000; i++) x ^= x << 13, x ^= x >> 7, x ^= x << 17; return x; }
    FUNCTION look_up(unsigned long x) { for (long i = 0; i < 40000; i++) x = x * 31 + table[x >> 8 & 0x3ffff]++; return x; }
    FUNCTION divide(unsigned long x) { for (long i = 1; i < 200000; i++) x += ~x / i; return x; }
    int main() { unsigned long x = 1; for (int i = 0; i < 50; i++) x = divide(look_up(hash(parse(x)))); return x == 42; }";

/// In how many of `trials` exactly the right functions are blamed, if `parse` does `work` times as much.
#[expect(clippy::print_stdout, reason = "a test shows what it got wrong")]
fn right_in(trials: usize, runs: usize, work: f64) -> Option<usize> {
    let folder = Folder::new();
    let build = |name, work: f64| folder.compile("gcc", name, PROGRAM, &["-O1", &format!("-DWORK={work}")]);
    let after = if work == 1.0 { "./one" } else { "./two" };
    build("one", 1.0).and(build("two", work))?;
    let (truth, mut right) = (if work == 1.0 { json!([]) } else { json!([[["parse"], "more"]]) }, 0);
    for trial in 0..trials {
        // All runs of one side and then all of the other, which leaves the machine the most room to drift.
        let sides = [(format!("before{trial}"), "./one"), (format!("after{trial}"), after)];
        for (side, program) in &sides {
            fs::create_dir(folder.path().join(side)).unwrap();
            (0..runs).try_for_each(|run| {
                folder
                    .record(&format!("{side}/{run}"), &["-B", "--no-bpf-event", "-e", "cpu-clock"], &[program])
                    .map(drop)
            })?;
        }
        let found = blamed(&json_of(fastreport().current_dir(folder.path()).args(["diff", &sides[0].0, &sides[1].0])));
        if found == truth {
            right += 1;
        } else {
            println!("trial {trial} of {runs} runs at {work} times the work blamed {found}");
        }
    }
    Some(right)
}

/// Page faults, unlike time, are the same on every run and every machine.
#[test]
fn a_real_regression_is_found() {
    const TOUCHES_PAGES: &str = "
        #include <sys/mman.h>
        #define TOUCH(name, count) __attribute__((noinline)) void name(void) { \\
            char *pages = mmap(0, (count) * 65536, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); \\
            madvise(pages, (count) * 65536, MADV_NOHUGEPAGE); \\
            for (int i = 0; i < (count); i++) ((volatile char *)pages)[i * 65536] = 1; }
        TOUCH(parse, WORK * 400) TOUCH(hash, 1000) TOUCH(emit, 600)
        int main(void) { parse(); hash(); emit(); }";
    let folder = Folder::new();
    for (name, work) in [("one", "-DWORK=1"), ("same", "-DWORK=1"), ("five", "-DWORK=5")] {
        let Some(program) = folder.compile("gcc", name, TOUCHES_PAGES, &["-O1", work]) else { return };
        let flags = ["-B", "--no-bpf-event", "-e", "page-faults:u", "-c", "1"];
        let Some(_) = folder.record(&format!("{name}.data"), &flags, &[program.to_str().unwrap()]) else { return };
    }
    let diff = |after| json_of(fastreport().current_dir(folder.path()).args(["diff", "one.data", after]));
    assert_eq!(blamed(&diff("same.data")), json!([]));
    assert_eq!(blamed(&diff("five.data")), json!([[["parse"], "more"]]));
}

/// A measurement for the docs, which depends on how busy the machine is.
#[test]
#[ignore = "records 240 runs, which takes minutes"]
fn real_trials_are_right_nine_times_in_ten() {
    let cases = std::thread::scope(|scope| {
        let start = |(runs, work)| scope.spawn(move || (runs, work, right_in(10, runs, work)));
        [(1, 5.0), (5, 1.5), (1, 1.0), (5, 1.0)].map(start).map(|case| case.join().unwrap())
    });
    println!("runs a side, times the work, right of 10: {cases:?}");
    assert!(cases.iter().all(|(_, _, right)| right.is_none_or(|right| right >= 9)));
}
