//! Frames of a call chain that no call left there, and that so are not looked up minus one.

use std::fs;

use fastreport_testkit::elf::{X86_64, shared_object};
use fastreport_testkit::recording::{Recording, Shape};
use fastreport_testkit::records::{Body, marker};

use crate::support::{Folder, stdout};

const KERNEL: u64 = 0xffff_ffff_9000_0000;
const LIBRARY: u64 = 0x7f00_0000_0000;
const SIZE: u64 = 0x100;

/// The functions of a chain, leaf first. They must be the same in `script`, which takes samples one at a time, and in
/// folded stacks, where samples in a row are taken together.
#[track_caller]
fn functions_of(folder: &Folder, mut recording: Recording, chain: &[u64]) -> Vec<String> {
    for _ in 0..5 {
        recording.sample_with((1, 1), chain[1], |sample| sample.callchain = chain.into());
    }
    let run = |command| {
        let mut run = folder.run(command, &recording, Shape::File);
        run.arg("--kallsyms").arg(folder.path().join("kallsyms"));
        run
    };
    let script = stdout(run("script").args(["-F", "ip,sym"]));
    let lines = script.trim().split("\n\n").next().unwrap().lines();
    let functions: Vec<String> = lines.map(|line| line.split_whitespace().nth(1).unwrap().into()).collect();

    let folded = stdout(run("report").args(["--format", "folded"])).replace("_[k]", "");
    let [line] = folded.lines().collect::<Vec<_>>()[..] else { panic!("{folded}") };
    assert!(line.split(' ').next().unwrap().split(';').skip(1).eq(functions.iter().rev()), "{folded}{functions:?}");
    functions
}

/// A kernel whose functions lie end to end.
fn kernel(folder: &Folder, arch: &str, functions: &[&str]) -> Recording {
    let names = ["_text"].iter().chain(functions).chain(&["_etext"]);
    let list: String = names.zip(0..).map(|(name, at)| format!("{:x} T {name}\n", KERNEL + at * SIZE)).collect();
    fs::write(folder.path().join("kallsyms"), list).unwrap();
    let mut recording = Recording { arch: arch.into(), ..Recording::default() };
    let path = b"[kernel.kallsyms]_text".to_vec();
    recording.add((u32::MAX, 0), Body::Mmap { start: KERNEL, length: 1 << 20, offset: KERNEL, path }).exec(1, "app");
    recording
}

/// A handler's frame, that of `entry`, and then the first byte of `stopped` twice: where `before` ends.
fn after_entry(arch: &str, entry: &str, other: &str) -> Vec<String> {
    let folder = Folder::new();
    let recording = kernel(&folder, arch, &["handler", entry, "before", "stopped", other]);
    let chain = [SIZE + 8, 2 * SIZE + 8, 4 * SIZE, 4 * SIZE].map(|offset| KERNEL + offset);
    functions_of(&folder, recording, &[&[marker::KERNEL], &chain[..]].concat())
}

#[test]
fn the_frame_after_an_interrupts_entry_is_the_stopped_instruction() {
    for (arch, entry) in [
        ("x86_64", "asm_sysvec_apic_timer_interrupt"),
        ("x86_64", "asm_common_interrupt"),
        ("x86_64", "asm_exc_page_fault"),
        ("x86_64", "end_repeat_nmi"),
        ("x86_64", "asm_fred_entrypoint_kernel"),
        ("x86_64", "apic_timer_interrupt"),
        ("x86_64", "common_interrupt"),
        ("aarch64", "el1h_64_irq"),
        ("aarch64", "el1h_64_sync"),
        ("aarch64", "el1_irq"),
    ] {
        assert_eq!(after_entry(arch, entry, "other"), ["handler", entry, "stopped", "before"]);
    }
}

#[test]
fn a_handler_that_the_entry_calls_has_an_ordinary_caller() {
    for (arch, handler, entry) in [
        ("x86_64", "common_interrupt", "asm_common_interrupt"),
        ("x86_64", "sysvec_apic_timer_interrupt", "asm_sysvec_apic_timer_interrupt"),
        ("aarch64", "el1h_64_irq_handler", "el1h_64_irq"),
    ] {
        assert_eq!(after_entry(arch, handler, entry), ["handler", handler, "before", "before"]);
    }
}

#[test]
fn interrupts_nest_and_can_be_the_leaf() {
    let folder = Folder::new();
    let recording = kernel(&folder, "x86_64", &["asm_exc_nmi", "before", "asm_common_interrupt", "stopped"]);
    let chain = [marker::KERNEL, KERNEL + SIZE + 8, KERNEL + 3 * SIZE, KERNEL + 4 * SIZE, KERNEL + 3 * SIZE];
    assert_eq!(functions_of(&folder, recording, &chain), ["asm_exc_nmi", "asm_common_interrupt", "stopped", "before"]);
}

#[test]
fn a_trampoline_that_is_returned_to_keeps_its_name() {
    let folder = Folder::new();
    for name in ["__restore_rt", "__kernel_rt_sigreturn", "__start_context", "__startcontext", "ordinary"] {
        let functions = [("handler".into(), 0, SIZE), ("before".into(), SIZE, SIZE), (name.into(), 2 * SIZE, SIZE)];
        fs::write(folder.path().join("libc.so"), shared_object(X86_64, &[0; 0x1000], &functions)).unwrap();
        let mut recording = kernel(&folder, "x86_64", &[]);
        recording.mmap(1, LIBRARY, 0x1000, "/libc.so");
        let functions = functions_of(&folder, recording, &[marker::USER, LIBRARY, LIBRARY + 2 * SIZE]);
        assert_eq!(functions, ["handler", if name == "ordinary" { "before" } else { name }]);
    }
    let recording = kernel(&folder, "x86_64", &["probed", "before", "return_to_handler"]);
    let chain = [marker::KERNEL, KERNEL + SIZE, KERNEL + 3 * SIZE];
    assert_eq!(functions_of(&folder, recording, &chain), ["probed", "return_to_handler"]);
}
