//! The programs that turn a recording into a faster build: BOLT, llvm-profgen and Go, and pprof's views of code.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use fastreport_testkit::recording::{Recording, Shape};
use fastreport_testkit::records::{Body, Event, field};
use fastreport_testkit::{find_program, skip};
use object::{Object, ObjectSection};

use crate::stand_in::{link_as_perf, script_as_perf};
use crate::support::{Folder, fastreport, isolated, perf, stderr, stdout};

const PROGRAM: &str = "
static inline __attribute__((always_inline)) void count(long limit) {
    for (long i = 0; i < limit; i++) __asm__ volatile(\"imul %0, %0; imul %0, %0\" : \"+r\"((long){i}));
}
__attribute__((noipa)) void work(long limit) {
    count(limit);
}
int main(void) { work(100000000); }";

fn llvm_tool(name: &str) -> Option<PathBuf> {
    let path = Path::new("/usr/lib/llvm-19/bin").join(name);
    if !path.exists() || !cfg!(target_arch = "x86_64") {
        skip(&format!("there is no {} for x86-64", path.display()));
        return None;
    }
    Some(path)
}

/// What a converter writes to `profile` through perf, having checked that it writes the same through us.
fn converted(folder: &Folder, tool: &Path, words: &str) -> String {
    let path = std::env::var_os("PATH").unwrap();
    let through = |first: &str| {
        let folders = [folder.path().join(first)].into_iter().chain(std::env::split_paths(&path));
        let mut command = isolated(tool);
        command.current_dir(folder.path()).env("PATH", std::env::join_paths(folders).unwrap());
        let output = command.args(words.split(' ')).output().unwrap();
        assert!(output.status.success() && !stderr(&output).contains("ERROR"), "{first}: {}", stderr(&output));
        let profile = fs::read_to_string(folder.path().join("profile")).unwrap();
        fs::remove_file(folder.path().join("profile")).unwrap();
        let mut lines: Vec<_> = profile.lines().collect();
        lines.sort_unstable();
        lines.join("\n")
    };
    let theirs = through("real");
    assert_eq!(through("links"), theirs);
    theirs
}

/// A folder with `app`, and with a `perf` in each of `links` and `real`.
fn prepared(flags: &[&str]) -> Option<Folder> {
    let folder = Folder::new();
    let real = std::path::absolute(perf()?.get_program()).unwrap();
    folder.compile("gcc", "app", PROGRAM, &[&["-O1", "-g"], flags].concat())?;
    link_as_perf(&folder);
    script_as_perf(&folder, "real", &format!("exec '{}' \"$@\"", real.display()));
    Some(folder)
}

#[test]
fn bolt_converts_plain_samples() {
    let Some(bolt) = llvm_tool("perf2bolt") else { return };
    let Some(folder) = prepared(&["-Wl,--emit-relocs,--build-id"]) else { return };
    let Some(_) = folder.record("perf.data", &["-e", "cpu-clock:u"], &["./app"]) else { return };
    assert!(converted(&folder, &bolt, "-nl -p perf.data -o profile app").contains(" work "));
}

/// Few machines for tests record branches, so this writes those of the program's loop by hand.
#[test]
fn bolt_and_llvm_profgen_convert_branch_stacks() {
    let Some((bolt, profgen)) = llvm_tool("perf2bolt").zip(llvm_tool("llvm-profgen")) else { return };
    let Some(folder) = prepared(&["-no-pie", "-Wl,--emit-relocs,--build-id=none"]) else { return };
    let Some(objdump) = find_program("objdump") else { return };
    let app = folder.path().join("app");
    let listing = stdout(Command::new(objdump).args(["--disassemble=work", "--no-show-raw-insn"]).arg(&app));
    let jump = |line: &str| {
        let [from, name, to, ..] = Vec::from_iter(line.split_whitespace())[..] else { return None };
        let [from, to] = [from.trim_end_matches(':'), to].map(|hex| u64::from_str_radix(hex, 16).ok());
        (name.starts_with('j') && to < from).then_some((from?, to?))
    };
    let (from, to) = listing.lines().find_map(jump).unwrap();
    let bytes = fs::read(&app).unwrap();
    let file = object::File::parse(&bytes[..]).unwrap();
    let text = file.section_by_name(".text").unwrap();
    let start = text.address() & !0xfff;
    let offset = text.file_range().unwrap().0 & !0xfff;

    let sampled = field::IP | field::TID | field::TIME | field::PERIOD | field::IDENTIFIER | field::BRANCH_STACK;
    let events = vec![Event { kind: 0, branch_sample_type: 9, ..Event::new("cycles:u", sampled) }];
    let mut recording = Recording { events, ..Recording::default() };
    let path = app.as_os_str().as_encoded_bytes().into();
    recording.exec(100, "app").add((100, 100), Body::Mmap { start, length: 0x1000, offset, path });
    for _ in 0..50 {
        recording.sample_with((100, 100), to, |sample| {
            sample.branches = (0..16).map(|index| (from, to, index == 3, 5)).collect();
        });
    }
    recording.write(folder.path(), Shape::File);
    let branches = converted(&folder, &bolt, "-p perf.data -o profile app");
    assert!(branches.lines().any(|line| line.starts_with("1 work ") && line.ends_with(" 50 800")), "{branches}");
    let lines = converted(&folder, &profgen, "--perfdata perf.data --binary app --format text --output profile");
    assert!(lines.contains("work:") && lines.contains("count:"), "{lines}");
}

/// `$GO`, or else the one on the `PATH`, if it has profile-guided optimization.
fn current_go(folder: &Folder) -> Option<impl Fn(&str) -> Command> {
    let go = std::env::var_os("GO").map(PathBuf::from).or_else(|| find_program("go"))?;
    let version = stdout(Command::new(&go).arg("version"));
    if version.split(['.', ' ']).nth(3).and_then(|minor| minor.parse::<u32>().ok()) < Some(22) {
        skip(&format!("{} is too old; set GO", version.trim()));
        return None;
    }
    Some(move |words: &str| {
        let mut command = Command::new(&go);
        command
            .current_dir(folder.path())
            .envs([("CGO_ENABLED", "0"), ("GOTOOLCHAIN", "local")])
            .args(words.split(' '));
        command
    })
}

#[test]
fn go_inlines_the_hot_call() {
    const SOURCE: &str = "package main

import \"math/bits\"

func mix(n uint64) (sum uint64) {
	for i := 0; i < 40; i++ {
		n = bits.RotateLeft64(n*0x9e3779b97f4a7c15, 13) ^ n>>7 ^ n<<3
		sum += n%7 + n%11 + n%13 + n%17 + n%19 + n%23 + n%29 + n%31 + n%37 + n%41 + n%43 + n%47 + n%53 + n%59
	}
	return
}

func main() {
	total := uint64(0)
	for i := uint64(0); i < 300000; i++ {
		total += mix(i)
	}
	println(total)
}
";
    let folder = Folder::new();
    let Some(go) = current_go(&folder) else { return };
    fs::write(folder.path().join("app.go"), SOURCE).unwrap();
    stdout(&mut go("build -o app app.go"));
    let flags = ["-e", "cpu-clock:u", "--call-graph", "dwarf,512"];
    let Some(_) = folder.record("perf.data", &flags, &["./app"]) else { return };
    stdout(fastreport().current_dir(folder.path()).args(["-o", "cpu.pprof"]));
    // `go build -pgo` would compile the runtime again too, which takes a minute.
    let output =
        go("build -o tuned").args(["-gcflags=-pgoprofile=cpu.pprof -d=pgodebug=1", "app.go"]).output().unwrap();
    let log = stderr(&output);
    assert!(output.status.success() && log.contains("hot-budget check allows inlining for call main.mix"), "{log}");
}

#[test]
fn pprof_has_inlined_calls_and_instructions() {
    let folder = Folder::new();
    let Some(go) = current_go(&folder) else { return };
    if !cfg!(target_arch = "x86_64") {
        return skip("the program is written for x86-64");
    }
    let Some(_) = folder.compile("gcc", "app", PROGRAM, &["-O1", "-g"]) else { return };
    for (stacks, leaf) in [(&["-g"][..], "count (inline)"), (&[], "work")] {
        let Some(_) = folder.record("perf.data", &[&["-e", "cpu-clock:u"], stacks].concat(), &["./app"]) else {
            return;
        };
        stdout(fastreport().current_dir(folder.path()).args(["-o", "a.pprof"]));
        let pprof = |flags: &str| stdout(&mut go(&format!("tool pprof {flags} a.pprof")));
        let hottest =
            |flags| pprof(flags).lines().skip_while(|line| !line.contains("flat%")).nth(1).unwrap().to_owned();
        assert!(hottest("-top").ends_with(leaf), "{}", pprof("-top"));
        assert!(hottest("-top -noinlines").ends_with(" work"), "{}", pprof("-top -noinlines"));

        let raw = pprof("-raw");
        let types = "cpu-clock:u_samples/count cpu-clock:u/nanoseconds[dflt] samples/count cpu/nanoseconds\n";
        assert!(
            raw.contains(types) && raw.lines().any(|line| line.contains(" work ") && line.contains("s=5")),
            "{raw}"
        );
        let listing = pprof("-disasm=work");
        let is_sampled =
            |line: &&str| line.contains(": ") && line.trim_start().starts_with(|c: char| c.is_ascii_digit());
        assert!(
            listing.lines().filter(is_sampled).any(|line| line.contains(": IMUL") || line.contains(": ADD")),
            "{listing}"
        );
    }
}
