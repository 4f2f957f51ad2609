//! Unwinds the dumps of a real program, and compares with the backtraces that it took itself.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use fastreport_testkit::stack_dump::{Build, Dump, Linker, StackDumps, Target};
use fastreport_units::{AddressKind, FileOffset};
use fastreport_unwind::{Arch, Bytes, Code, End, Frame, Outcome, UnwindTable, Unwinder, UserState};
use object::{Object, ObjectSection, ObjectSymbol};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{RngSeed, TestRunner};

struct Process {
    target: Target,
    run: StackDumps,
    tables: HashMap<String, UnwindTable>,
}

fn read(path: impl AsRef<Path>) -> Option<Bytes> {
    fs::read(path).ok().map(|bytes| Arc::new(bytes) as Bytes)
}

fn build(target: Target, flags: &'static [&'static str]) -> Build<'static> {
    Build { target, linker: Linker::Gnu, flags, debug_frame_only: false }
}

impl Process {
    fn new(build: Build<'_>) -> Option<Self> {
        let run = build.run()?;
        let mut tables = HashMap::from([("[vdso]".into(), UnwindTable::new(Some(Arc::new(run.vdso.clone())), None))]);
        for path in run.mappings.iter().map(|mapping| &mapping.path).filter(|path| path.starts_with('/')) {
            tables.entry(path.clone()).or_insert_with(|| UnwindTable::new(read(path), None));
        }
        Some(Self { target: build.target, run, tables })
    }

    fn replace_executable(&mut self, binary: Option<Bytes>, debug_file: Option<Bytes>) {
        self.tables.insert(self.run.executable.to_str().unwrap().into(), UnwindTable::new(binary, debug_file));
    }

    fn objcopy(&self, flags: &[&str]) -> Option<Bytes> {
        let copy = self.run.executable.with_extension("copy");
        let mut command = Command::new(self.target.tool("objcopy"));
        assert!(command.args(flags).args([&self.run.executable, &copy]).status().unwrap().success());
        read(copy)
    }

    fn locate(&self, address: u64) -> Code<'_> {
        let Some(mapping) = self.run.mappings.iter().find(|mapping| (mapping.start..mapping.end).contains(&address))
        else {
            return Code::Unmapped;
        };
        let offset = FileOffset(address - mapping.start + mapping.offset);
        self.tables.get(&mapping.path).map_or(Code::NoTable, |table| Code::Object { table, offset })
    }

    fn dump(&self, place: &str) -> &Dump {
        self.run.dumps.iter().find(|dump| dump.place == place).unwrap()
    }

    fn unwind(&self, unwinder: &mut Unwinder, dump: &Dump) -> (Vec<Frame>, Outcome) {
        let arch = Arch::of(self.target.machine(), self.target.register_abi()).unwrap();
        let mask = self.target.register_mask();
        let state = UserState { arch, mask, registers: &dump.registers, stack: &dump.stack };
        let mut frames = Vec::new();
        let outcome = unwinder.unwind(&state, 127, |address| self.locate(address.0), |frame| frames.push(frame));
        (frames, outcome)
    }

    #[track_caller]
    fn check(&self, what: &str) {
        let mut unwinder = Unwinder::default();
        assert!(self.run.dumps.len() > 60, "{what}: stepping stopped early");
        for dump in &self.run.dumps {
            let (frames, outcome) = self.unwind(&mut unwinder, dump);
            let leaf = self.locate(dump.backtrace[0]);
            let context = format!("{what}: {} in {leaf:x?}: {frames:x?} for {:x?}", dump.place, dump.backtrace);
            assert!(addresses(&frames) == dump.backtrace, "{context}: {outcome:?}");
            assert_eq!(outcome, Outcome { end: End::Root, guessed_frames: 0 }, "{context}");
            let exact = frames.iter().filter(|frame| frame.kind == AddressKind::Exact).count();
            assert_eq!(exact, if dump.place == "signal" { 3 } else { 1 }, "{context}");
        }
    }

    /// The file offset of a function of the executable.
    fn offset_of(&self, name: &str) -> FileOffset {
        let bytes = fs::read(&self.run.executable).unwrap();
        let file = object::File::parse(&*bytes).unwrap();
        let text = file.section_by_name(".text").unwrap();
        FileOffset(file.symbol_by_name(name).unwrap().address() - text.address() + text.file_range().unwrap().0)
    }

    fn executable(&self) -> &UnwindTable {
        &self.tables[self.run.executable.to_str().unwrap()]
    }
}

fn addresses(frames: &[Frame]) -> Vec<u64> {
    frames.iter().map(|frame| frame.address.0).collect()
}

fn check(build: Build<'_>) {
    if let Some(process) = Process::new(build) {
        process.check(&format!("{build:?}"));
    }
}

fn check_each_linker(build: Build<'_>) {
    for linker in [Linker::Gnu, Linker::Lld, Linker::Mold] {
        check(Build { linker, ..build });
    }
}

#[test]
fn x86_64() {
    check_each_linker(build(Target::X86_64, &[]));
}

#[test]
fn x86_64_at_a_fixed_address_with_frame_pointers_and_branch_tracking() {
    let flags = &["-fno-pie", "-no-pie", "-fno-omit-frame-pointer", "-fcf-protection"];
    check(build(Target::X86_64, flags));
    check(Build { linker: Linker::Lld, ..build(Target::X86_64, &["-fcf-protection", "-Wl,-z,force-ibt"]) });
}

#[test]
fn aarch64() {
    check_each_linker(build(Target::Aarch64, &[]));
}

#[test]
fn aarch64_with_pointer_authentication() {
    check(build(Target::Aarch64, &["-mbranch-protection=standard", "-fomit-frame-pointer"]));
}

#[test]
fn i386() {
    check_each_linker(build(Target::I386, &[]));
}

#[test]
fn debug_frame_wherever_it_is() {
    for (target, linker) in
        [(Target::X86_64, Linker::Gnu), (Target::X86_64, Linker::Lld), (Target::Aarch64, Linker::Mold)]
    {
        let Some(mut process) = Process::new(Build { linker, debug_frame_only: true, ..build(target, &[]) }) else {
            continue;
        };
        process.check("in the executable");
        for format in ["zlib", "zlib-gnu", "zstd"] {
            process.replace_executable(process.objcopy(&[&format!("--compress-debug-sections={format}")]), None);
            process.check(format);
        }
        let (stripped, debug_file) = (process.objcopy(&["--strip-all"]), process.objcopy(&["--only-keep-debug"]));
        process.replace_executable(stripped.clone(), debug_file.clone());
        process.check("in a debug file");

        let step = process.dump("step").clone();
        let has_rule = |process: &Process| {
            let (frames, outcome) = process.unwind(&mut Unwinder::default(), &step);
            frames.get(1).is_some_and(|frame| frame.address.0 == step.backtrace[1]) && outcome.end != End::Unmapped
        };
        process.replace_executable(None, debug_file);
        assert!(has_rule(&process), "{target:?} {linker:?} with only the debug file");
        process.replace_executable(stripped, None);
        assert!(!has_rule(&process), "{target:?} {linker:?} with no .debug_frame");
    }
}

#[test]
fn either_kind_of_header_finds_eh_frame() {
    let Some(mut process) = Process::new(build(Target::X86_64, &[])) else { return };
    let original = fs::read(&process.run.executable).unwrap();
    let file = object::File::parse(&*original).unwrap();

    let mut bytes = original.clone();
    let header = file.section_by_name(".eh_frame_hdr").unwrap().file_range().unwrap().0 as usize;
    bytes[header + 2..header + 4].fill(0xff);
    process.replace_executable(Some(Arc::new(bytes)), None);
    process.check("no search table");

    let mut bytes = original.clone();
    bytes[0x28..0x30].fill(0);
    bytes[0x3c..0x40].fill(0);
    process.replace_executable(Some(Arc::new(bytes)), None);
    process.check("no section headers");
}

#[test]
fn frame_pointers_lead_through_code_without_unwind_data() {
    for target in [Target::X86_64, Target::Aarch64] {
        let Some(mut process) = Process::new(build(target, &["-fno-omit-frame-pointer"])) else { continue };
        process.replace_executable(None, None);
        let dump = process.dump("plain");
        let (frames, outcome) = process.unwind(&mut Unwinder::default(), dump);
        assert_eq!(addresses(&frames), dump.backtrace, "{target:?}");
        assert_eq!(outcome, Outcome { end: End::NoUnwindData, guessed_frames: 5 }, "{target:?}");
    }
}

#[test]
fn a_short_copy_gives_the_start_of_the_stack() {
    for target in [Target::X86_64, Target::Aarch64] {
        let Some(process) = Process::new(build(target, &[])) else { continue };
        let (mut unwinder, mut dump) = (Unwinder::default(), process.dump("signal").clone());
        for size in (0..dump.stack.len()).step_by(7).rev() {
            dump.stack.truncate(size);
            let (frames, outcome) = process.unwind(&mut unwinder, &dump);
            assert!(dump.backtrace.starts_with(&addresses(&frames)), "{target:?} at {size}");
            assert_eq!(outcome.end == End::Root, frames.len() == dump.backtrace.len());
            assert!(outcome.end == End::Root || outcome.end == End::CopyRanOut || target == Target::Aarch64);
        }
        assert_eq!(process.unwind(&mut unwinder, &dump).1.end, End::CopyRanOut);
    }
}

#[test]
fn a_stack_ends_at_a_coroutines_entry_and_at_the_edge_of_a_signal_stack() {
    for target in [Target::X86_64, Target::Aarch64, Target::I386] {
        let Some(process) = Process::new(build(target, &["-DOTHER_STACKS", "-fno-omit-frame-pointer"])) else {
            continue;
        };
        // Each has the frames of `dump`, `recurse` and its own function, and then those that no call left.
        for (place, exact_frames, end) in [("coroutine", 1, End::Root), ("signal stack", 2, End::OtherStack)] {
            let dump = process.dump(place);
            let (frames, outcome) = process.unwind(&mut Unwinder::default(), dump);
            let context = format!("{target:?} {place}: {frames:x?} for {:x?}", dump.backtrace);
            assert_eq!(outcome, Outcome { end, guessed_frames: 0 }, "{context}");
            assert_eq!(addresses(&frames), dump.backtrace[..3 + exact_frames], "{context}");
            assert!(frames[3..].iter().all(|frame| frame.kind == AddressKind::Exact), "{context}");
        }
    }
}

#[test]
fn the_way_to_its_return_shows_the_caller_of_code_without_unwind_data() {
    for target in [Target::X86_64, Target::Aarch64, Target::I386] {
        let build = Build { debug_frame_only: true, ..build(target, &["-fomit-frame-pointer"]) };
        let Some(mut process) = Process::new(build) else { continue };
        let leaf = process.executable().function_range(process.offset_of("leaf")).unwrap();
        process.replace_executable(process.objcopy(&["--strip-all"]), None);
        let mut unwinder = Unwinder::default();
        let mut in_leaf = 0;
        for dump in process.run.dumps.iter().filter(|dump| dump.place == "step") {
            let (frames, outcome) = process.unwind(&mut unwinder, dump);
            let context = format!("{target:?}: {frames:x?} for {:x?}", dump.backtrace);
            let found = addresses(&frames[..frames.len() - outcome.guessed_frames as usize]);
            assert!(found.len() == 1 || outcome.guessed_frames > 0 || found[1] == dump.backtrace[1], "{context}");
            if let Code::Object { table, offset } = process.locate(dump.backtrace[0])
                && std::ptr::eq(table, process.executable())
                && leaf.contains(offset)
                && target != Target::I386
            {
                assert_eq!(frames.get(1).map(|frame| frame.address.0), Some(dump.backtrace[1]), "{context}");
                in_leaf += 1;
            }
        }
        // On i386 it calls a thunk to find its data.
        assert!(in_leaf > 1 || target == Target::I386);
    }
}

#[test]
fn cfi_shows_which_functions_keep_a_frame_pointer() {
    for target in [Target::X86_64, Target::Aarch64] {
        for (flags, expected) in [(&["-fno-omit-frame-pointer"], true), (&["-fomit-frame-pointer"], false)] {
            let Some(process) = Process::new(build(target, flags)) else { continue };
            let keeps = |name| process.executable().keeps_frame_pointer(process.offset_of(name));
            assert_eq!((keeps("recurse"), keeps("realigned")), (Some(expected), Some(true)), "{target:?}");
            assert_eq!(process.executable().keeps_frame_pointer(FileOffset(u64::MAX)), None);
        }
    }
}

#[test]
fn the_link_register_holds_the_caller_whenever_that_is_claimed() {
    let Some(process) = Process::new(build(Target::Aarch64, &[])) else { return };
    let mut unwinder = Unwinder::default();
    let mut claims = 0;
    for dump in process.run.dumps.iter().filter(|dump| dump.place == "step") {
        let Code::Object { table, offset } = process.locate(dump.backtrace[0]) else { panic!("unmapped") };
        if unwinder.leaf_caller_is_in_link_register(table, offset) {
            assert_eq!(dump.registers[30 * 8..][..8], dump.backtrace[1].to_le_bytes());
            claims += 1;
        }
    }
    assert!(claims > 20);
    assert!(unwinder.leaf_caller_is_in_link_register(process.executable(), process.offset_of("leaf")));
}

#[test]
fn damaged_objects_and_stacks_still_give_the_leaf() {
    let Some(process) = Process::new(Build { debug_frame_only: true, ..build(Target::X86_64, &[]) }) else { return };
    let original = fs::read(&process.run.executable).unwrap();
    let file = object::File::parse(&*original).unwrap();
    let sections = [".eh_frame_hdr", ".eh_frame", ".debug_frame", ".plt"]
        .map(|name| file.section_by_name(name).unwrap().file_range().unwrap());
    let regions = sections.into_iter().chain([(0, 900), (original.len() as u64 - 2000, 2000)]);
    let places: Vec<_> = regions.flat_map(|(start, size)| start as usize..(start + size) as usize).collect();
    let dumps: Vec<_> = process.run.dumps.iter().take(60).cloned().collect();
    let process = std::cell::RefCell::new(process);

    let edits = || prop::collection::vec((any::<Index>(), prop_oneof![Just(0xff), any::<u8>()]), 0..40);
    let config = ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() };
    let result = TestRunner::new(config).run(&(edits(), edits()), |(file_edits, state_edits)| {
        let mut bytes = original.clone();
        file_edits.iter().for_each(|(index, byte)| bytes[*index.get(&places)] = *byte);
        process.borrow_mut().replace_executable(Some(Arc::new(bytes)), None);
        let mut unwinder = Unwinder::default();
        for mut dump in dumps.iter().cloned() {
            state_edits.iter().for_each(|(index, byte)| *index.get_mut(&mut dump.stack) = *byte);
            state_edits.iter().take(1).for_each(|(index, byte)| *index.get_mut(&mut dump.registers[..64]) = *byte);
            let (frames, _) = process.borrow().unwind(&mut unwinder, &dump);
            prop_assert_eq!(frames[0].address.0, dump.backtrace[0]);
        }
        Ok(())
    });
    result.unwrap();
}
