//! Where the stacks of real programs end, and what is said about that.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::binary::shell;
use crate::names::warnings;
use crate::support::{Folder, fastreport, stdout};

const SPIN: &str = r#"
    #define _GNU_SOURCE
    #include <pthread.h>
    #include <signal.h>
    #include <stdlib.h>
    #include <string.h>
    #include <ucontext.h>
    #define OPAQUE __attribute__((noipa))
    volatile long sink;
    OPAQUE void spin(void) { for (long i = 0; i < 200000000; i++) __asm__ volatile("" : "+r"(i)); }
"#;

/// Records `./app`.
pub fn record(folder: &Folder, call_graph: &str) -> Option<PathBuf> {
    folder.record("perf.data", &["-e", "cpu-clock:u", "-F", "2000", "--call-graph", call_graph], &["./app"])
}

/// Compiles `SPIN` and `source`, and records them.
pub fn record_c(folder: &Folder, compiler: &str, source: &str, flags: &[&str], call_graph: &str) -> Option<PathBuf> {
    folder.compile(compiler, "app", &format!("{SPIN}{source}"), &[&["-O2"], flags].concat())?;
    record(folder, call_graph)
}

/// The distinct stacks of the samples in one function, as `leaf;caller;...`. There is at least one.
#[track_caller]
pub fn stacks_in(recording: &Path, leaf: &str) -> BTreeSet<String> {
    let script = stdout(fastreport().arg("script").arg(recording).args(["-F", "ip,sym", "--no-inline"]));
    let functions = |stack: &str| -> Vec<String> {
        stack.lines().filter_map(|line| Some(line.trim().split_once(' ')?.1.replace(".abi0", ""))).collect()
    };
    let stacks = script.split("\n\n").map(functions).filter(|stack| stack.first().is_some_and(|first| first == leaf));
    let stacks: BTreeSet<_> = stacks.map(|stack| stack.join(";")).collect();
    assert!(!stacks.is_empty(), "no sample in {leaf}");
    stacks
}

/// The share of the stacks that is counted as broken.
fn broken_share(recording: &Path) -> f64 {
    let info: Value = serde_json::from_str(&stdout(fastreport().args(["info", "--json"]).arg(recording))).unwrap();
    let trust = &info["trust"];
    let counts = ["cut_stacks", "missing_frame_pointers"].map(|key| trust[key].as_object().unwrap().values());
    counts.into_iter().flatten().filter_map(Value::as_f64).sum::<f64>() / trust["samples"].as_f64().unwrap()
}

/// The few samples that a program may get while it starts or ends do not count.
#[track_caller]
pub fn assert_whole(recording: &Path) {
    assert!(broken_share(recording) < 0.25, "{}", said_of(recording));
}

fn said_of(recording: &Path) -> String {
    warnings(fastreport().arg("script").arg(recording))
}

#[test]
fn a_coroutines_stack_is_whole_at_its_entry() {
    const SOURCE: &str = "
        OPAQUE void coroutine(void) { spin(); sink++; }
        int main(void) {
            ucontext_t scheduler, task;
            getcontext(&task);
            task.uc_stack = (stack_t){.ss_sp = memset(malloc(1 << 16), 0x5a, 1 << 16), .ss_size = 1 << 16};
            task.uc_link = &scheduler;
            makecontext(&task, coroutine, 0);
            swapcontext(&scheduler, &task);
        }";
    let folder = Folder::new();
    let Some(path) = record_c(&folder, "gcc", SOURCE, &["-static"], "dwarf") else { return };
    let stacks = stacks_in(&path, "spin");
    assert!(stacks.iter().all(|stack| stack.replace('_', "") == "spin;coroutine;startcontext"), "{stacks:?}");
    assert_whole(&path);
}

#[test]
fn musls_stacks_are_whole_at_its_start_up_code() {
    const SOURCE: &str = "
        OPAQUE void *worker(void *unused) { spin(); return NULL; }
        int main(void) { pthread_t id; pthread_create(&id, NULL, worker, NULL); pthread_join(id, NULL); spin(); }";
    for flags in [&[][..], &["-static"]] {
        let folder = Folder::new();
        let Some(path) = record_c(&folder, "musl-gcc", SOURCE, flags, "dwarf") else { return };
        let stacks = stacks_in(&path, "spin");
        let callers: BTreeSet<_> = stacks.iter().map(|stack| stack.split(';').nth(1).unwrap()).collect();
        assert_eq!(callers, ["main", "worker"].into());
        assert_whole(&path);
    }
}

#[test]
fn musls_leaves_have_their_callers_without_unwind_data() {
    const SOURCE: &str = "
        char text[1 << 20], copy[1 << 20];
        OPAQUE void work(long size) { memset(text, 1, size); memcpy(copy, text, size); sink = strlen(text + size * 7 / 8); }
        int main(void) { for (int i = 0; i < 3000; i++) work(sizeof text - 1); }";
    for flags in [&[][..], &["-static"]] {
        let folder = Folder::new();
        let Some(path) = record_c(&folder, "musl-gcc", SOURCE, flags, "dwarf") else { return };
        for leaf in ["memset", "strlen"] {
            let stacks = stacks_in(&path, leaf);
            assert!(stacks.iter().any(|stack| stack.starts_with(&format!("{leaf};work;main;"))), "{stacks:?}");
        }
        assert_whole(&path);
    }
}

#[test]
fn a_stack_that_ends_short_of_the_start_up_code_is_not_whole() {
    const SOURCE: &str = "
        OPAQUE void caller(void) { spin(); sink++; }
        int main(void) { caller(); }";
    let folder = Folder::new();
    let flags = ["-static", "-fno-asynchronous-unwind-tables", "-fomit-frame-pointer"];
    let Some(path) = record_c(&folder, "musl-gcc", SOURCE, &flags, "dwarf") else { return };
    assert!(broken_share(&path) > 0.75 && said_of(&path).contains("end early: no unwind data; supply"));
}

#[test]
fn a_larger_copy_is_not_advised_where_it_cannot_help() {
    const SIGNAL_STACK: &str = "
        OPAQUE void handler(int signal) { spin(); sink++; }
        int main(void) {
            sigaltstack(&(stack_t){.ss_sp = malloc(1 << 16), .ss_size = 1 << 16}, NULL);
            sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, NULL);
            raise(SIGUSR1);
        }";
    let frame = |size: u32, touched: u32| {
        format!(
            "OPAQUE void large(void) {{ char a[{size}]; memset(a, 1, {touched}); sink = (long)a; spin(); sink++; }}
            int main(void) {{ large(); }}"
        )
    };
    // A thread's stack is new, so the pages that it has not touched are missing.
    let untouched = frame(30_000, 1)
        .replace("large(); }", "pthread_t id; pthread_create(&id, 0, (void *)large, 0); pthread_join(id, 0); }");
    for (source, size, reason) in [
        (SIGNAL_STACK, "dwarf,16384", "the callers are on another stack"),
        (&frame(100_000, 100_000), "dwarf", "the callers lie beyond the largest stack copy"),
        (&untouched, "dwarf,40000", "the kernel could copy only part of the stack"),
        (&frame(20_000, 20_000), "dwarf", "the stack copy ran out (record with a larger"),
    ] {
        let folder = Folder::new();
        let Some(path) = record_c(&folder, "gcc", source, &["-fno-stack-clash-protection"], size) else { return };
        let said = said_of(&path);
        assert!(said.contains(reason) && broken_share(&path) > 0.75, "{reason}: {said}");
    }
}

#[test]
fn go_keeps_frame_pointers_and_calls_c_on_another_stack() {
    const SOURCE: &str = r#"package main
        // __attribute__((noinline)) void in_c(void) { for (long i = 0; i < 200000000; i++) __asm__ volatile("" : "+r"(i)); }
        import "C"
        var sink int
        //go:noinline
        func spin() { for i := 0; i < 200000000; i++ { sink += i } }
        func main() { spin(); C.in_c() }
    "#;
    let folder = Folder::new();
    fs::write(folder.path().join("app.go"), SOURCE.replace("\n        ", "\n")).unwrap();
    let Some(_) = shell(&folder, &["go", "gcc"], "go build -o app app.go") else { return };

    let Some(path) = record(&folder, "fp") else { return };
    assert_whole(&path);

    let Some(path) = record(&folder, "dwarf") else { return };
    let in_c = stacks_in(&path, "in_c");
    assert!(in_c.iter().all(|stack| stack.ends_with(";runtime.asmcgocall")), "{in_c:?}");
    assert_eq!(stacks_in(&path, "main.spin"), ["main.spin;main.main;runtime.main;runtime.goexit".into()].into());
    assert!(said_of(&path).contains("the callers are on another stack, as under sigaltstack or cgo; keep frame"));
}
