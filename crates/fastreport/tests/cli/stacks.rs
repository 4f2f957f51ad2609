//! Stacks unwound from their copies, and the inlined calls and source lines of their frames.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::process::Command;

use fastreport_testkit::recording::{Recording, Shape};
use fastreport_testkit::records::{Body, Event, field, marker};
use fastreport_testkit::stack_dump::{Build, Dump, Linker, StackDumps, Target};

use crate::binary::{Binary, shell};
use crate::names::warnings;
use crate::support::{Folder, cells, counts, fastreport, stdout};

const TASK: (u32, u32) = (1, 1);
/// A record holds under 64 KiB.
const LARGEST_COPY: usize = 60_000;

/// A recording with the mappings of a run, and no samples yet.
fn process(folder: &Folder, target: Target, run: &StackDumps, fields: u64, registers: u64) -> Recording {
    let event = Event { sample_regs_user: registers, ..Event::new("cpu-clock", field::USUAL | fields) };
    let mut recording = Recording { events: vec![event], arch: target.machine().into(), ..Recording::default() };
    let vdso = folder.path().join("vdso");
    fs::write(&vdso, &run.vdso).unwrap();
    recording.exec(1, "program");
    for mapping in &run.mappings {
        let path = match &mapping.path[..] {
            "" => "//anon",
            "[vdso]" => vdso.to_str().unwrap(),
            path => path,
        };
        let (start, length, offset) = (mapping.start, mapping.end - mapping.start, mapping.offset);
        recording.add(TASK, Body::Mmap { start, length, offset, path: path.into() });
    }
    recording
}

/// Each dump as a sample of `--call-graph dwarf,SIZE`.
fn with_copies(folder: &Folder, target: Target, run: &StackDumps, size: usize) -> Recording {
    let mut recording = process(folder, target, run, field::REGS_USER | field::STACK_USER, target.register_mask());
    for dump in &run.dumps {
        recording.sample_with(TASK, dump.backtrace[0], |sample| {
            sample.registers = (target.register_abi(), dump.registers.clone());
            sample.stack = dump.stack[..size.min(dump.stack.len())].to_vec();
        });
    }
    recording
}

fn on(folder: &Folder, command: &str, recording: &Recording) -> Command {
    let mut run = fastreport();
    run.arg(command).arg(recording.write(folder.path(), Shape::File));
    run
}

/// The trimmed lines of each stack that `script` prints.
fn stacks(script: &mut Command) -> Vec<Vec<String>> {
    let lines = |stack: &str| stack.lines().map(str::trim).filter(|line| !line.is_empty()).map(String::from).collect();
    stdout(script).split("\n\n").map(lines).filter(|stack: &Vec<_>| !stack.is_empty()).collect()
}

fn addresses(folder: &Folder, recording: &Recording) -> Vec<Vec<u64>> {
    let stacks = stacks(on(folder, "script", recording).args(["-F", "ip", "--no-inline"]));
    stacks.iter().map(|stack| stack.iter().map(|line| u64::from_str_radix(line, 16).unwrap()).collect()).collect()
}

/// Whether `stack` is the start of a dump's backtrace. Like perf, `script` shows an unwound return address less one.
fn begins(stack: &[u64], dump: &Dump) -> bool {
    let is_near = |(&shown, &real): (&u64, &u64)| shown == real || shown + 1 == real;
    stack.len() <= dump.backtrace.len() && stack.iter().zip(&dump.backtrace).all(is_near)
}

fn dumps_of(target: Target, linker: Linker, flags: &[&str]) -> Option<StackDumps> {
    Build { target, linker, flags, debug_frame_only: false }.run()
}

#[test]
fn unwound_stacks_equal_the_programs_own_backtraces() {
    for (target, linker, flags) in [
        (Target::X86_64, Linker::Mold, &[][..]),
        (Target::Aarch64, Linker::Gnu, &[]),
        (Target::Aarch64, Linker::Lld, &["-mbranch-protection=standard", "-fomit-frame-pointer"]),
    ] {
        let (folder, Some(run)) = (Folder::new(), dumps_of(target, linker, flags)) else { continue };
        let recording = with_copies(&folder, target, &run, LARGEST_COPY);
        let unwound = addresses(&folder, &recording);
        assert!(unwound.len() > 60 && unwound.len() == run.dumps.len());
        for (stack, dump) in unwound.iter().zip(&run.dumps) {
            let context = format!("{target:?} {linker:?} {}: {stack:x?} for {:x?}", dump.place, dump.backtrace);
            assert!(stack.len() == dump.backtrace.len() && begins(stack, dump), "{context}");
            let exact = stack.iter().zip(&dump.backtrace).filter(|(shown, real)| shown == real).count();
            assert_eq!(exact, if dump.place == "signal" { 3 } else { 1 }, "{context}");
        }
        let said = warnings(&mut on(&folder, "report", &recording));
        assert!(!said.contains("end early"), "{said}");
    }
}

#[test]
fn stacks_that_end_early_are_counted_by_reason() {
    let target = Target::X86_64;
    let (folder, Some(run)) = (Folder::new(), dumps_of(target, Linker::Gnu, &["-fomit-frame-pointer"])) else { return };
    let short = with_copies(&folder, target, &run, 64);
    let unwound = addresses(&folder, &short);
    assert!(unwound.iter().zip(&run.dumps).all(|(stack, dump)| begins(stack, dump)));
    let said = warnings(&mut on(&folder, "report", &short));
    assert!(said.contains("100.0% of stacks end early: the stack copy ran out"), "{said}");

    let whole = with_copies(&folder, target, &run, LARGEST_COPY);
    let status = |recording| on(&folder, "report", recording).arg("--max-broken-stacks=5%").output().unwrap().status;
    assert!(status(&whole).success() && !status(&short).success());
    fs::remove_file(&run.executable).unwrap();
    let said = warnings(&mut on(&folder, "report", &whole));
    assert!(said.contains("% of stacks end early: no unwind data"), "{said}");
}

/// The first frames that the kernel finds by following the frame pointer, and the link register.
fn walk_frame_pointers(dump: &Dump) -> (Vec<u64>, u64) {
    let word = |bytes: &[u8], at: u64| u64::from_le_bytes(*bytes[at as usize..].first_chunk().unwrap());
    let [record, link, stack] = [29, 30, 31].map(|number| word(&dump.registers, 8 * number));
    let records = [record, word(&dump.stack, record - stack)];
    let callers = records.map(|record| word(&dump.stack, record + 8 - stack));
    ([&dump.backtrace[..1], &callers].concat(), link)
}

#[test]
fn the_link_register_supplies_the_caller_of_an_aarch64_leaf() {
    let (folder, target) = (Folder::new(), Target::Aarch64);
    let Some(run) = dumps_of(target, Linker::Gnu, &["-fno-omit-frame-pointer", "-Wl,-z,now"]) else { return };
    let mut recording = process(&folder, target, &run, field::REGS_USER, 1 << 30);
    let steps: Vec<_> = run.dumps.iter().filter(|dump| dump.place == "step").collect();
    for dump in &steps {
        let (walked, link) = walk_frame_pointers(dump);
        recording.sample_with(TASK, walked[0], |sample| {
            sample.callchain = [&[marker::USER], &walked[..]].concat();
            sample.registers = (2, link.to_le_bytes().into());
        });
    }
    let mut mended = 0;
    for (stack, dump) in addresses(&folder, &recording).iter().zip(steps) {
        let is_mended = *stack != walk_frame_pointers(dump).0;
        assert!(!is_mended || dump.backtrace.starts_with(stack), "{stack:x?} for {:x?}", dump.backtrace);
        mended += usize::from(is_mended);
    }
    assert!(mended >= 10, "{mended}");
}

#[test]
fn a_default_rust_build_unwinds_to_the_roots_of_its_threads() {
    let source = "use std::hint::black_box;
        #[inline(never)] fn grind() { for i in 0..150_000_000u64 { black_box(i); } }
        fn main() { let other = std::thread::spawn(grind); grind(); other.join().unwrap(); }";
    let folder = Folder::new();
    let flags = ["-e", "cpu-clock:u", "-F", "1000", "--call-graph", "dwarf"];
    let built = folder.compile("rustc", "app", source, &["--edition=2021", "-O"]);
    let Some(path) = built.and_then(|_| folder.record("perf.data", &flags, &["./app"])) else { return };
    let stacks = stacks(fastreport().arg("script").arg(path).args(["-F", "ip,sym,dso", "--no-inline"]));
    // The C library's root function has a name only where its debug symbols are installed.
    let mut roots = BTreeSet::new();
    for stack in stacks.iter().filter(|stack| stack[0].contains("app::grind")) {
        let is_main = stack.last().unwrap().contains(" _start ");
        let is_thread =
            matches!(&stack[..], [.., start, _, root] if start.contains("thread_start") && root.contains("libc"));
        assert!(is_main || is_thread, "{stack:#?}");
        roots.insert(is_main);
    }
    assert_eq!(roots.len(), 2);
}

/// One level of an address: the function if it is inlined, and the `FILE:LINE` if there is one.
type Level = (Option<String>, Option<String>);

/// Samples a few thousand addresses of `app`, and compares each output that shows inlines or lines.
fn compare_with_llvm_symbolizer(compiler: &str, source: &str, flags: &[&str]) {
    let folder = Folder::new();
    let Some(app) = folder.compile(compiler, "app", source, flags).map(|path| Binary::load(path, 1 << 40)) else {
        return;
    };
    let all: Vec<u64> = app.text().step_by((app.text().count() / 2000) | 1).collect();
    fs::write(folder.path().join("list"), all.iter().map(|at| format!("{:#x}\n", at - app.base)).collect::<String>())
        .unwrap();
    let Some(answers) = shell(&folder, &["llvm-symbolizer"], "llvm-symbolizer --no-demangle --obj=app < list") else {
        return;
    };
    let mut recording = Recording { arch: std::env::consts::ARCH.into(), ..Recording::default() };
    app.map().add(recording.exec(1, "app"), 1);
    let mut expected: Vec<Vec<Level>> = Vec::new();
    for (&address, answer) in all.iter().zip(answers.split("\n\n")) {
        let lines: Vec<_> = answer.lines().collect();
        let host = lines[lines.len() - 2];
        let level = |pair: &[&str]| {
            let place = pair[1].rsplit_once(':').unwrap().0;
            ((pair[0] != host).then(|| pair[0].into()), (!place.ends_with(":0")).then(|| place.into()))
        };
        // The padding between functions has no line.
        if level(&lines[..2]).1.is_some() {
            expected.push(lines.chunks(2).map(level).collect());
            recording.sample_with(TASK, address, |sample| sample.callchain = vec![marker::USER, address]);
        }
    }
    assert!(expected.iter().filter(|levels| levels.len() > 2).count() > 200);
    let run = |command| {
        let mut run = on(&folder, command, &recording);
        run.args(["--no-demangle", "--full-source-path"]);
        run
    };

    let inlined_name = |line: &str, mark: &str| {
        mark.ends_with("(inlined)").then(|| line.split_once(' ').unwrap().1.trim_end_matches(" (inlined)").into())
    };
    let (plain, with_lines) =
        (stacks(run("script").args(["-F", "ip,sym"])), stacks(run("script").args(["-F", "ip,sym,srcline"])));
    assert_eq!([plain.len(), with_lines.len()], [expected.len(); 2]);
    for ((plain, with_lines), levels) in plain.iter().zip(&with_lines).zip(&expected) {
        let level = |pair: &[String]| {
            let place = pair[1].trim_end_matches(" (inlined)");
            (inlined_name(&pair[0], &pair[1]), (!place.ends_with(']')).then(|| place.into()))
        };
        assert_eq!(with_lines.chunks(2).map(level).collect::<Vec<Level>>(), *levels);
        let names: Vec<String> = plain.iter().filter_map(|line| inlined_name(line, line)).collect();
        assert!(names.iter().eq(levels.iter().flat_map(|level| &level.0)), "{plain:?} for {levels:?}");
    }

    let tally = |keys: &dyn Fn(&[Level]) -> BTreeSet<String>| {
        let mut counts = BTreeMap::new();
        expected.iter().flat_map(|levels| keys(levels)).for_each(|key| *counts.entry(key).or_default() += 1);
        counts
    };
    let line_of = |levels: &[Level]| levels[0].1.clone().unwrap();
    assert_eq!(counts(&mut run("report"), "srcline"), tally(&|levels| [line_of(levels)].into()));
    let files = tally(&|levels| [line_of(levels).rsplit_once(':').unwrap().0.into()].into());
    assert_eq!(counts(&mut run("report"), "srcfile"), files);

    let inlined = tally(&|levels| levels.iter().filter_map(|level| level.0.clone()).collect());
    let layout = ["--inline", "--children", "-s", "sym", "-g", "none", "-t", "\t"];
    let mut shares = BTreeMap::<String, (f64, f64)>::new();
    for row in cells(&stdout(run("report").args(layout))) {
        if let Some(name) = row[2][4..].strip_suffix(" (inlined)") {
            let (share, rounding) = shares.entry(name.into()).or_default();
            (*share, *rounding) = (*share + row[0].trim_end_matches('%').parse::<f64>().unwrap(), *rounding + 0.0051);
        }
    }
    assert!(shares.keys().eq(inlined.keys()));
    for ((name, (share, rounding)), count) in shares.iter().zip(inlined.values()) {
        assert!((share - 100.0 * *count as f64 / expected.len() as f64).abs() < *rounding, "{name}");
    }
    let graphs = stdout(run("report").args(["--no-children", "-s", "sym", "-g", "graph,0,callee"]));
    let names = graphs.lines().filter_map(|line| line.trim_end().strip_suffix(" (inlined)"));
    let nodes: BTreeSet<_> =
        names.map(|line| line.trim_start_matches(|sign| " |-.%0123456789".contains(sign))).collect();
    assert_eq!(nodes, inlined.keys().map(String::as_str).collect());
}

#[test]
fn the_inlines_and_lines_of_cpp_are_llvm_symbolizers() {
    let source = include_str!("../../../symbols/tests/programs/inlines.cpp");
    compare_with_llvm_symbolizer("g++", source, &["-O2", "-g", "-pie", "-fPIE", "-fno-partial-inlining"]);
}

#[test]
fn the_inlines_and_lines_of_rust_are_llvm_symbolizers() {
    let source = include_str!("../../../symbols/tests/programs/inlines.rs");
    compare_with_llvm_symbolizer("rustc", source, &["--edition=2021", "-O", "-g"]);
}
