//! Code of every kind: other architectures, unknown instructions, the kernel and a JIT's.

use std::fs;

use fastreport_testkit::elf::{AARCH64, TEXT, X86_64, shared_object};
use fastreport_testkit::recording::{Recording, Shape};
use fastreport_testkit::records::{Body, Event, KERNEL_MODE};

use super::{BASE, fails_with, has_lines};
use crate::binary::{Map, PAGE, run_at};
use crate::support::{Folder, stdout};

const RISCV: u16 = 243;
const MONOTONIC: u32 = 1;

/// The listing of a function that is all of `code`, with so many samples at each offset.
fn listing(machine: u16, name: &str, code: &[u8], samples: &[(u64, usize)], flags: &[&str]) -> String {
    let folder = Folder::new();
    fs::write(folder.path().join("app"), shared_object(machine, code, &[(name.into(), 0, code.len() as u64)])).unwrap();
    let arch = match machine {
        AARCH64 => "aarch64",
        RISCV => "riscv64",
        _ => "x86_64",
    };
    let mut recording = Recording { arch: arch.into(), ..Recording::default() };
    recording.exec(1, "app").mmap(1, BASE, PAGE, "/app");
    samples.iter().for_each(|&(offset, count)| run_at(&mut recording, 1, &[(BASE + offset, count)]));
    stdout(folder.run("annotate", &recording, Shape::File).arg("-n").args(flags))
}

#[test]
fn each_architecture_is_disassembled() {
    let x86 = [0xff, 0xc0, 0x75, 0xfc, 0xc3];
    has_lines(&listing(X86_64, "f", &x86, &[(2, 3)], &[]), &["0 : 1000: inc %eax", "3 : 1002: jne 1000 <f>"]);
    has_lines(&listing(X86_64, "f", &x86, &[(2, 3)], &["-M", "intel", "--asm-raw"]), &["0 : 1000: ff c0 inc eax"]);
    has_lines(&listing(X86_64, "f", &x86, &[(2, 3)], &["--stdio2"]), &["Samples 0: inc %eax", "3 ↑ jne 0", "← ret"]);
    let arm = [0x9100_0400u32, 0xb5ff_ffe0, 0xd65f_03c0].map(u32::to_le_bytes);
    has_lines(
        &listing(AARCH64, "f", arm.as_flattened(), &[(4, 2)], &[]),
        &["2 : 1004: cbnz x0, 1000 <f>", "0 : 1008: ret"],
    );
    let riscv = [0x05, 0x05, 0xe3, 0x1f, 0xb5, 0xfe, 0x82, 0x80];
    has_lines(&listing(RISCV, "f", &riscv, &[(2, 2)], &[]), &["2 : 1002: bne a0, a1, 1000 <f>", "0 : 1006: "]);
}

#[test]
fn an_unknown_instruction_shows_its_bytes_and_the_listing_resumes_at_a_sample() {
    // The bytes after the unknown one read as a move of five bytes, which would swallow the sampled instruction.
    let code = [0x06, 0xb8, 0x01, 0xff, 0xc0, 0x90, 0xc3];
    let wanted = ["1 : 1000: .byte 0x06", "0 : 1001: .byte 0xb8,0x01", "4 : 1003: inc %eax", "0 : 1006: ret"];
    has_lines(&listing(X86_64, "f", &code, &[(0, 1), (3, 4)], &[]), &wanted);
}

#[test]
fn a_jump_over_a_prefix_is_charged_to_the_whole_instruction() {
    let code = [0x74, 0x01, 0xf0, 0xff, 0x07, 0xc3];
    has_lines(&listing(X86_64, "f", &code, &[(2, 1), (3, 4)], &[]), &["5 : 1002: lock incl (%rdi)"]);
}

#[test]
fn names_stay_text() {
    for layout in ["--stdio", "--stdio2", "--by-line", "--format=json"] {
        let text = listing(X86_64, "f\x1b[2J", &[0xe8, 0xfb, 0xff, 0xff, 0xff], &[(0, 1)], &[layout]);
        assert!(text.contains("x1b[2J") && !text.contains('\x1b'), "{text}");
    }
}

#[test]
fn the_kernel_needs_its_code_and_is_listed_at_the_addresses_of_vmlinux() {
    const LOADED: u64 = 0xffff_ffff_9a00_0000;
    let folder = Folder::new();
    let functions = [("_text".into(), 0, 1), ("schedule".into(), 1, 6)];
    let vmlinux = shared_object(X86_64, &[0x90, 0xe8, 0xfa, 0xff, 0xff, 0xff, 0xc3], &functions);
    fs::write(folder.path().join("image"), vmlinux).unwrap();
    let list = format!("{LOADED:x} T _text\n{:x} T schedule\n{:x} T _etext\n", LOADED + 1, LOADED + 7);
    fs::write(folder.path().join("list"), list).unwrap();
    let mut recording = Recording::default();
    let mut words = vec![u64::from(u32::MAX), LOADED, PAGE, LOADED];
    words.extend(b"[kernel.kallsyms]_text\0\0".as_chunks().0.iter().copied().map(u64::from_le_bytes));
    recording.add((0, 0), Body::Other { kind: 1, misc: KERNEL_MODE, words }).exec(1, "app");
    run_at(&mut recording, 1, &[(LOADED + 6, 3)]);
    let run = |flag: &str, file: &str| {
        let mut command = folder.run("annotate", &recording, Shape::File);
        command.args(["-n", flag]).arg(folder.path().join(file));
        command
    };
    fails_with(&mut run("--kallsyms", "list"), "give --vmlinux, or record with --kcore");
    let wanted = [&format!("0 : 1001: call {TEXT:x} <_text>"), "3 : 1006: ret"];
    has_lines(&stdout(&mut run("--vmlinux", "image")), &wanted);
}

#[test]
fn generated_code_is_that_of_the_samples_time() {
    let folder = Folder::new();
    let mut recording = Recording::default();
    recording.events[0].flags |= Event::USE_CLOCK_ID;
    recording.events[0].clock_id = MONOTONIC;
    Map::code(BASE..BASE + PAGE, "//anon").add(recording.exec(10, "vm"), 10);
    recording.mmap(10, BASE - PAGE, PAGE, "/gone/jit-10.dump");
    let mut dump = [0x4a69_5444, 1, 40, 62, 0, 10, 0, 0, 0, 0].map(u32::to_le_bytes).as_flattened().to_vec();
    let mut log = |recording: &mut Recording, kind: u64, words: &[u64], tail: &[u8]| {
        let head = [kind | ((16 + 8 * words.len() + tail.len()) as u64) << 32, recording.wait_ms(1).time];
        dump.extend(head.iter().chain(words).flat_map(|word| word.to_le_bytes()).chain(tail.iter().copied()));
        recording.wait_ms(1);
    };
    log(&mut recording, 0, &[10, BASE, BASE, 3, 1], b"old\0\xff\xc0\xc3");
    run_at(&mut recording, 10, &[(BASE, 2)]);
    log(&mut recording, 1, &[10, BASE + 0x100, BASE, BASE + 0x100, 3, 1], b"");
    log(&mut recording, 0, &[10, BASE, BASE, 3, 2], b"new\0\xff\xc8\xc3");
    run_at(&mut recording, 10, &[(BASE, 1), (BASE + 0x100, 5)]);
    fs::write(folder.path().join("jit-10.dump"), dump).unwrap();
    let text = stdout(folder.run("annotate", &recording, Shape::Directory(2)).arg("-n"));
    has_lines(&text, &[": 00007f0000000000 <old>:", "7 : 7f0000000000: inc %eax", "1 : 7f0000000000: dec %eax"]);
}
