//! The names of generated code: perf maps and jitdump files, made up and from real runtimes.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use fastreport_testkit::find_program;
use fastreport_testkit::recording::{Recording, Shape};
use fastreport_testkit::records::Event;

use crate::binary::{Map, PAGE, run_at, shell};
use crate::names::{symbols, warnings};
use crate::support::{Folder, counts, expect, fastreport, perf, stdout};

const CODE: u64 = 0x7f00_0000_0000;
const MONOTONIC: u32 = 1;
const MONOTONIC_RAW: u32 = 4;

/// Process 10, with a page of generated code.
fn runtime(memory: &str) -> Recording {
    let mut recording = Recording::default();
    Map { offset: 7 * PAGE, ..Map::code(CODE..CODE + PAGE, memory) }.add(recording.exec(10, "vm"), 10);
    recording
}

fn write_map(folder: &Folder, pid: u32, functions: &[(u64, &str)]) {
    let lines: String = functions.iter().map(|(offset, name)| format!("{:x} 10 {name}\n", CODE + offset)).collect();
    fs::write(folder.path().join(format!("perf-{pid}.map")), lines).unwrap();
}

#[test]
fn later_lines_of_a_perf_map_win_in_any_kind_of_memory() {
    let folder = Folder::new();
    let (first, second) = (CODE, CODE + 0x100);
    let text = format!("{first:x} 800 freed\nnot a line\n\n{first:X} 10 a b\r\n{second:#x} 0x10 f\n7f00");
    fs::write(folder.path().join("perf-10.map"), text).unwrap();
    let kinds = ["//anon", "[anon:code]", "[anon_shmem:code]", "/memfd:code (deleted)", "/dev/shm/code (deleted)"];
    for memory in kinds.into_iter().chain(["/dev/zero (deleted)", "/SYSV00000000 (deleted)"]) {
        let mut r = runtime(memory);
        run_at(&mut r, 10, &[(first + 4, 2), (second, 1), (CODE + 0x900, 4)]);
        let expected = expect(&[("a b", 2), ("f", 1), ("?", 4)]);
        assert_eq!(symbols(&mut folder.run("report", &r, Shape::File)), expected, "{memory}");
    }
}

#[test]
fn a_forked_child_has_its_own_perf_map_and_then_its_parents() {
    for (memory, is_protected_anew) in [("//anon", false), ("//anon", true), ("/memfd:code (deleted)", false)] {
        let (folder, mut r) = (Folder::new(), runtime(memory));
        r.fork((11, 11), (10, 10)).fork((12, 12), (11, 11));
        if is_protected_anew {
            Map::code(CODE..CODE + PAGE, memory).add(&mut r, 11);
        }
        for (pid, count) in [(10, 1), (11, 10), (12, 100)] {
            run_at(&mut r, pid, &[(CODE, count), (CODE + 0x20, count)]);
        }
        write_map(&folder, 10, &[(0, "shared"), (0x20, "parents")]);
        assert_eq!(symbols(&mut folder.run("report", &r, Shape::File)), expect(&[("shared", 111), ("parents", 111)]));
        write_map(&folder, 11, &[(0x20, "childs")]);
        let rows =
            [("[JIT] tid 10 [.] shared", 111), ("[JIT] tid 10 [.] parents", 1), ("[JIT] tid 11 [.] childs", 110)];
        assert_eq!(counts(&mut folder.run("report", &r, Shape::File), "dso,sym"), expect(&rows), "{memory}");
    }
}

#[test]
fn a_parents_perf_map_says_nothing_of_memory_that_it_did_not_hand_down() {
    let (folder, mut r) = (Folder::new(), runtime("//anon"));
    r.fork((11, 11), (10, 10)).fork((12, 12), (10, 10)).exec(12, "vm");
    for pid in [10, 11, 12] {
        Map::code(CODE + PAGE..CODE + 2 * PAGE, "//anon").add(&mut r, pid);
        run_at(&mut r, pid, &[(CODE + PAGE, 1)]);
    }
    write_map(&folder, 10, &[(PAGE, "later")]);
    assert_eq!(symbols(&mut folder.run("report", &r, Shape::File)), expect(&[("later", 1), ("?", 2)]));
}

/// A recording of process 10, and the jitdump that grows along with it.
struct Logged {
    recording: Recording,
    dump: Vec<u8>,
}

impl Logged {
    fn new(clock: Option<u32>) -> Self {
        let mut recording = runtime("//anon");
        if let Some(clock) = clock {
            recording.events[0].flags |= Event::USE_CLOCK_ID;
            recording.events[0].clock_id = clock;
        }
        recording.mmap(10, CODE - PAGE, PAGE, "/gone/jit-10.dump");
        Self {
            recording,
            dump: [0x4a69_5444, 1, 40, 62, 0, 10, 0, 0, 0, 0].map(u32::to_le_bytes).as_flattened().into(),
        }
    }

    fn log(&mut self, kind: u64, words: &[u64], text: &str) -> &mut Self {
        let size = 17 + 8 * words.len() + text.len();
        let head = [kind | (size as u64) << 32, self.recording.wait_ms(1).time];
        self.dump.extend(head.iter().chain(words).flat_map(|word| word.to_le_bytes()).chain(text.bytes()).chain([0]));
        self.recording.wait_ms(1);
        self
    }

    fn load(&mut self, pid: u64, offset: u64, index: u64, name: &str) -> &mut Self {
        self.log(0, &[pid, CODE + offset, CODE + offset, 0x10, index], name)
    }

    fn run(&mut self, pid: u32, offset: u64, count: usize) -> &mut Self {
        run_at(&mut self.recording, pid, &[(CODE + offset, count)]);
        self
    }

    fn report(&self, folder: &Folder) -> Command {
        fs::write(folder.path().join("jit-10.dump"), &self.dump).unwrap();
        folder.run("report", &self.recording, Shape::Directory(2))
    }
}

#[test]
fn a_jitdump_follows_moves_and_reuse() {
    let (folder, mut jit) = (Folder::new(), Logged::new(Some(MONOTONIC)));
    jit.run(10, 0, 1).load(10, 0, 1, "first").run(10, 0, 2);
    jit.log(1, &[10, CODE + 0x40, CODE, CODE + 0x40, 0x10, 1], "").load(10, 0, 2, "second");
    Map::code(CODE..CODE + PAGE, "//anon").add(&mut jit.recording, 10);
    jit.run(10, 0x44, 4).run(10, 0, 8);
    assert_eq!(symbols(&mut jit.report(&folder)), expect(&[("?", 1), ("first", 6), ("second", 8)]));
    assert_eq!(stdout(jit.report(&folder).args(["-g", "none"])).matches("first").count(), 1);
}

#[test]
fn a_forked_child_keeps_the_loads_before_it_and_may_log_its_own() {
    let (folder, mut jit) = (Folder::new(), Logged::new(Some(MONOTONIC)));
    jit.load(10, 0, 1, "before").recording.fork((11, 11), (10, 10));
    jit.load(10, 0, 2, "parents").run(11, 0, 1).load(11, 0, 2, "childs").run(10, 0, 2).run(11, 0, 4);
    // This is how a process in a pid namespace calls itself.
    jit.load(1, 0, 3, "contained").run(10, 0, 8);
    let expected = expect(&[("before", 1), ("parents", 2), ("childs", 4), ("contained", 8)]);
    assert_eq!(symbols(&mut jit.report(&folder)), expected);
}

#[test]
fn on_another_clock_only_reused_addresses_lose_their_names() {
    for clock in [None, Some(0), Some(MONOTONIC_RAW)] {
        let (folder, mut jit) = (Folder::new(), Logged::new(clock));
        jit.load(10, 0, 1, "first").run(10, 8, 1).load(10, 8, 2, "second").run(10, 8, 1);
        jit.load(10, 0x18, 3, "alone").run(10, 0x18, 4);
        assert_eq!(symbols(&mut jit.report(&folder)), expect(&[("?", 2), ("alone", 4)]));
        assert!(warnings(&mut jit.report(&folder)).contains("-k mono"));
    }
}

#[test]
fn a_jitdump_gives_source_lines() {
    let (folder, mut jit) = (Folder::new(), Logged::new(Some(MONOTONIC)));
    jit.log(2, &[CODE, 1, CODE + 4, 27], "/src/main.js").load(10, 0, 1, "main").run(10, 2, 1).run(10, 6, 2);
    assert_eq!(counts(&mut jit.report(&folder), "srcline"), expect(&[("main+2", 1), ("main.js:27", 2)]));
}

#[test]
fn file_names_that_v8_garbled_are_taken_from_the_functions_name() {
    let (folder, mut jit) = (Folder::new(), Logged::new(Some(MONOTONIC)));
    jit.dump[16..20].copy_from_slice(&0xdead_beef_u32.to_le_bytes());
    let garbage = u64::from_le_bytes(*b"=\xd6\x01\0\0\0s\0");
    jit.log(2, &[CODE, 2, CODE + 0x40, 5, garbage, CODE + 0x44, 6, garbage], "");
    jit.load(10, 0, 1, "JS:*get x /app.js:4:9").run(10, 2, 1).run(10, 6, 2);
    assert_eq!(counts(&mut jit.report(&folder), "srcline"), expect(&[("app.js:5", 1), ("app.js:6", 2)]));
}

fn report(folder: &Folder, name: &str) -> Command {
    let mut command = fastreport();
    command.arg("report").arg(folder.path().join(name));
    command
}

/// Checks that nearly all samples in generated code have a name, and that most of those hold `name`.
#[track_caller]
fn check_generated(command: &mut Command, name: &str) {
    let rows: BTreeMap<_, _> =
        counts(command, "dso,sym").into_iter().filter(|row| row.0.starts_with("[JIT]")).collect();
    let sum = |text: &str| rows.iter().filter(|row| row.0.contains(text)).map(|row| row.1).sum::<u64>();
    assert!(sum("") >= 20 && sum(name) * 2 > sum("") && sum("] 0x") * 10 < sum(""), "{rows:#?}");
}

/// Records a runtime that writes its pid to the file `pid`, and moves its perf map beside the recording.
fn record_runtime(folder: &Folder, command: &[&str]) -> Option<()> {
    find_program(command[0])?;
    let wrapped = [&["sh", "-c", "echo $$ > pid; exec \"$@\"", "sh"], command].concat();
    folder.record("perf.data", &["-e", "cpu-clock:u", "-F", "1000", "-k", "mono"], &wrapped)?;
    let map = "map=/tmp/perf-$(cat pid).map; if [ $map -nt pid ]; then mv $map .; fi";
    shell(folder, &[], map).map(drop)
}

#[test]
fn node_names_its_code_either_way() {
    let source = "function churn(n) {\n  let x = 1;\n  for (let i = 0; i < n; i++) x = (x * 31 + i) | 0;\n  return x;\n}\n\
                  let sum = 0;\nfor (let i = 0; i < 20; i++) sum += churn(4e6);\nconsole.log(sum);\n";
    for flag in ["--perf-basic-prof", "--perf-prof"] {
        let folder = Folder::new();
        fs::write(folder.path().join("work.js"), source).unwrap();
        let Some(()) = record_runtime(&folder, &["node", flag, "--no-turbo-inlining", "work.js"]) else { return };
        check_generated(&mut report(&folder, "perf.data"), "churn");
        if flag == "--perf-prof" {
            let lines = counts(&mut report(&folder, "perf.data"), "srcline");
            assert!(lines.get("work.js:3") >= Some(&10), "{lines:#?}");
        }
    }
}

#[test]
fn a_jvm_names_its_code_in_a_perf_map() {
    let folder = Folder::new();
    let source = "class Work {
        static int churn(int n) { int x = 1; for (int i = 0; i < n; i++) x = (x * 31 + i) ^ (x >> 3); return x; }
        public static void main(String[] none) { int sum = 0; for (int i = 0; i < 20; i++) sum += churn(10000000); System.out.println(sum); }
    }";
    fs::write(folder.path().join("Work.java"), source).unwrap();
    let flags = ["-XX:+UnlockDiagnosticVMOptions", "-XX:+DumpPerfMapAtExit", "-XX:-Inline", "-XX:-UsePerfData"];
    let compiled = shell(&folder, &["javac"], "javac -J-XX:TieredStopAtLevel=1 Work.java");
    if compiled
        .and_then(|_| record_runtime(&folder, &[&["java"], &flags[..], &["-cp", ".", "Work"]].concat()))
        .is_some()
    {
        check_generated(&mut report(&folder, "perf.data"), "Work.churn");
    }
}

/// Runs a copy of one function under two names, one after the other, at one address.
const COPYING_JIT: &str = r#"
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>
__attribute__((section("model"), used)) void count(void) { for (volatile long i = 0; i < 40000000; i++); }
extern char __start_model[], __stop_model[];
long now(void) { struct timespec t; clock_gettime(CLOCK_MONOTONIC, &t); return t.tv_sec * 1000000000 + t.tv_nsec; }
int main(void) {
    char path[32], names[][8] = {"first", "second"};
    long pid = getpid(), size = __stop_model - __start_model;
    sprintf(path, "jit-%ld.dump", pid);
    FILE *dump = fopen(path, "w+");
    fwrite((long[]){0x14a695444, 40 | 62L << 32, pid << 32, now(), 0}, 8, 5, dump);
    mmap(0, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(dump), 0);
    char *code = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    __builtin___clear_cache(memcpy(code, __start_model, size), code + size);
    for (int i = 0; i < 2; i++) {
        fwrite((long[]){(64 + size) << 32, now(), pid | pid << 32, (long)code, (long)code, size, i}, 8, 7, dump);
        fwrite(names[i], 8, 1, dump);
        fwrite(code, size, 1, dump);
        ((void (*)(void))code)();
    }
    return fclose(dump);
}
"#;

#[test]
fn injecting_a_jitdump_changes_no_name() {
    let folder = Folder::new();
    let built = folder.compile("gcc", "jit", COPYING_JIT, &["-O1", "-fno-stack-protector"]);
    let Some(_) = built.and_then(|_| folder.record("perf.data", &["-e", "cpu-clock:u", "-k", "mono"], &["./jit"]))
    else {
        return;
    };
    let direct = symbols(&mut report(&folder, "perf.data"));
    assert!(direct["first"] > 10 && direct["second"] > 10, "{direct:?}");
    let perf = perf().unwrap();
    let inject = format!("'{}' inject --jit -i perf.data -o injected; rm jit-*.dump", perf.get_program().display());
    shell(&folder, &[], &inject);
    let injected = symbols(&mut report(&folder, "injected"));
    assert_eq!([injected["first"], injected["second"]], [direct["first"], direct["second"]]);
}
