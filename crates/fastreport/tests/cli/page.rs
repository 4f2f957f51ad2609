//! The HTML report in real browsers. This makes the recordings, and `../browser/use_pages.js` uses their pages.

use std::fs;
use std::path::Path;

use fastreport_testkit::elf::{FUNCTION, write_object};
use fastreport_testkit::recording::{Recording, Shape};
use fastreport_testkit::records::{Event, field, marker};
use fastreport_testkit::{find_program, skip};

use crate::export::{awkward, fails, run_in};
use crate::support::{Folder, isolated, stdout};
use crate::waits::two_sleeps;

const AT: u64 = 0x40_0000;
const KERNEL: u64 = 0xffff_ffff_8100_0000;
const MS: u64 = 1_000_000;
const NRCPUS: u32 = 7;

const SOURCE: &str = "
#include <unistd.h>
volatile long sink;
static inline __attribute__((always_inline)) void stir(void) {
    for (long i = 0; i < 60000000; i++) sink += i; // a secret
}
__attribute__((noipa)) void work(void) { stir(); }
void _start(void) { work(); _exit(0); }
";

/// Two CPUs for 101 ms. The first is busy for a quarter of it, and the second idle throughout.
fn idle_machine() -> Recording {
    let events = vec![Event::new("cpu-clock", field::USUAL & !field::CALLCHAIN)];
    let mut recording = Recording { events, ..Recording::default() };
    recording.features.push((NRCPUS, [2u32, 2].map(u32::to_le_bytes).concat()));
    recording.exec(100, "tool").mmap(100, AT, 16 * FUNCTION, "/bin/tool");
    let start = recording.time;
    for tick in 0..=100 {
        for cpu in 0..2 {
            let (task, ip) = if cpu == 0 && tick % 4 == 1 { ((100, 100), AT + 8) } else { ((0, 0), KERNEL) };
            recording.at(start + tick * MS).on(cpu).sample_with(task, ip, |sample| sample.period = MS);
        }
    }
    recording
}

/// 192 CPUs, of which the last has no samples. Each of the others runs a process of its own.
fn wide_machine() -> Recording {
    let mut recording = Recording::default();
    recording.events.push(Event::new("page-faults", field::USUAL));
    recording.features.push((NRCPUS, [192u32, 192].map(u32::to_le_bytes).concat()));
    for cpu in 0..191 {
        let pid = 1000 + cpu;
        recording.on(cpu).exec(pid, format!("job{}", cpu % 3)).mmap(pid, AT, 16 * FUNCTION, "/bin/tool");
        for function in 0..=u64::from(cpu % 5) {
            let ip = AT + (1 + function) * FUNCTION + 8;
            let chain = vec![marker::USER, ip, AT + 8];
            recording.wait_ms(1).sample_with((pid, pid), ip, |sample| sample.callchain = chain);
        }
    }
    recording
}

/// Writes `NAME/perf.data`, with the objects that it maps.
fn write_in(folder: &Folder, name: &str, recording: &Recording) {
    let own = folder.path().join(name);
    fs::create_dir(&own).unwrap();
    recording.write(&own, Shape::File);
    ["/bin/tool", "/bin/app"].iter().for_each(|object| write_object(&own, object, 16));
}

fn use_pages(folder: &Folder, browser: &str, scenario: &str) {
    let scripts = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/browser");
    if !scripts.join("node_modules").exists() {
        return skip("run `npm install` in crates/fastreport/tests/browser");
    }
    let (Some(node), Some(browser)) = (find_program("node"), find_program(browser)) else { return };
    let mut command = isolated(node);
    command.current_dir(folder.path()).env("HOME", folder.path()).arg(scripts.join("use_pages.js"));
    stdout(command.arg(env!("CARGO_BIN_EXE_fastreport")).arg(browser).arg(scenario));
}

#[test]
fn firefox_goes_back_and_forward_and_reloads() {
    use_pages(&awkward(), "firefox-esr", "history");
}

#[test]
fn every_view_agrees_with_the_command_line() {
    let folder = awkward();
    write_in(&folder, "idle", &idle_machine());
    write_in(&folder, "wide", &wide_machine());
    write_in(&folder, "waits", &two_sleeps());
    use_pages(&folder, "chromium", "views");
}

#[test]
fn hot_code_agrees_with_annotate_and_has_source_only_on_request() {
    let folder = Folder::new();
    let flags = ["-O1", "-g", "-fno-omit-frame-pointer", "-static", "-nostartfiles"];
    let Some(_) = folder.compile("gcc", "app", SOURCE, &flags) else { return };
    let Some(_) = folder.record("perf.data", &["-e", "cpu-clock:u", "-g"], &["./app"]) else { return };
    fails(&mut run_in(&folder, "--html-source"), 2, "--html-source applies only to html output");
    use_pages(&folder, "chromium", "code");
}
