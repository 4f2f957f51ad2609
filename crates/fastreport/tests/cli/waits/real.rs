//! Real recordings, beside perf.

use super::periods;
use crate::support::{Folder, fastreport, perf, stdout};

/// Prints how long its sleep took.
const PROGRAM: &str = r#"
#include <pthread.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>
static long now(clockid_t clock) { struct timespec t; clock_gettime(clock, &t); return t.tv_sec * 1000000000 + t.tv_nsec; }
static void burn(long ms) {
    for (long end = now(CLOCK_THREAD_CPUTIME_ID) + ms * 1000000; now(CLOCK_THREAD_CPUTIME_ID) < end;)
        for (volatile int i = 0; i < 100000; i++) {}
}
__attribute__((noipa)) void nap(void) { usleep(100000); }
static void *together(void *p) { burn(40); return p; }
int main(void) {
    pthread_t other;
    long from = now(CLOCK_MONOTONIC);
    nap();
    long took = now(CLOCK_MONOTONIC) - from;
    pthread_create(&other, 0, together, 0);
    burn(60);
    pthread_join(other, 0);
    burn(10);
    FILE *out = fopen("took", "w");
    return fprintf(out, "%ld", took) < 0;
}
"#;

#[test]
fn a_real_sleep_is_found_with_its_callers() {
    let folder = Folder::new();
    let Some(_) = folder.compile("gcc", "app", PROGRAM, &["-O0", "-pthread"]) else { return };
    let flags = ["-e", "context-switches/period=1/", "--switch-events", "--call-graph", "dwarf,4096", "-m", "4M"];
    let Some(input) = folder.record("perf.data", &flags, &["./app"]) else { return };
    let took: u64 = std::fs::read_to_string(folder.path().join("took")).unwrap().parse().unwrap();
    let waited: u64 = periods(fastreport().arg(input).args(["--off-cpu", "--focus", "^nap$"]), "comm")["app"];
    // The timer starts before the thread leaves its CPU, and the recording's clock is another one.
    assert!(waited > took / 2 && waited < took + took / 50, "{waited} of {took}");
}

#[test]
fn latency_and_tasks_are_as_beside_perf() {
    let folder = Folder::new();
    let Some(_) = folder.compile("gcc", "app", PROGRAM, &["-O0", "-pthread"]) else { return };
    let flags = ["-e", "cpu-clock:u", "--switch-events", "-g"];
    // The last run ends with one thread alone, so some samples have a parallelism of 1.
    let Some(input) = folder.record("perf.data", &flags, &["sh", "-c", "./app & ./app; wait; ./app"]) else { return };
    let help = perf().unwrap().args(["report", "-h"]).output().unwrap();
    if !String::from_utf8_lossy(&[help.stdout, help.stderr].concat()).contains("--parallelism") {
        // Older versions have no latency, and list tasks in the order of a hash table.
        return;
    }
    let cases = [
        "--tasks",
        "--latency --no-children -s pid,parallelism",
        // With the key `parallelism`, perf counts a sample once for each frame, and its Children pass 100%.
        "--latency --children -s comm",
        "--no-children -F latency,overhead,sample,comm --parallelism 1",
        "-s latency,parallelism",
    ];
    for case in cases {
        let lines = |mut command: std::process::Command| {
            let text =
                stdout(command.args(["report", "--stdio", "-g", "none", "-i"]).arg(&input).args(case.split(' ')));
            let is_table = |line: &&str| !line.trim().is_empty() && (!line.starts_with('#') || line.contains("  "));
            // Rows that tie are in no particular order.
            let mut lines: Vec<_> = text.lines().filter(is_table).map(|line| line.trim_end().to_owned()).collect();
            lines.sort();
            lines
        };
        assert_eq!(lines(fastreport()), lines(perf().unwrap()), "{case}");
    }
}
