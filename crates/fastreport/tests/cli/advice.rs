//! Warnings whose remedy depends on the case.

use std::fs;

use fastreport_testkit::elf::FUNCTION;
use fastreport_testkit::recording::{Recording, Shape};
use fastreport_testkit::records::{Body, Event, field, marker};

use crate::binary::{Map, PAGE, run_at};
use crate::names::warnings;
use crate::support::{Folder, stdout};

const CODE: u64 = 0x7f00_0000_0000;
const STACK: u64 = 0x7ffc_0000_0000;

fn said(folder: &Folder, recording: &Recording) -> String {
    warnings(&mut folder.run("report", recording, Shape::File))
}

#[test]
fn unnamed_generated_code_is_told_of_perf_maps() {
    for memory in ["//anon", "[anon:code]", "/memfd:code (deleted)"] {
        let folder = Folder::new();
        let mut recording = Recording::default();
        Map::code(CODE..CODE + PAGE, memory).add(recording.exec(10, "vm"), 10);
        run_at(&mut recording, 10, &[(CODE + 0x100, 3)]);
        let without_map = said(&folder, &recording);
        assert!(without_map.contains("have the runtime write a perf map"), "{memory}: {without_map}");

        fs::write(folder.path().join("perf-10.map"), format!("{CODE:x} 10 other\n")).unwrap();
        let with_map = said(&folder, &recording);
        assert!(with_map.contains("perf map does not list") && with_map.contains("jitdump"), "{memory}: {with_map}");
        assert!(!format!("{without_map}{with_map}").contains("debug symbols"));
    }
}

#[test]
fn a_scan_of_mappings_that_timed_out_is_reported() {
    const TIMED_OUT: u16 = 1 << 12;
    let folder = Folder::new();
    let mut recording = Recording::default();
    Map::code(CODE..CODE + PAGE, "/bin/app").add(recording.exec(10, "app"), 10);
    run_at(&mut recording, 10, &[(CODE + PAGE, 3)]);
    assert!(!said(&folder, &recording).contains("--proc-map-timeout"));

    let Body::Other { misc, .. } = &mut recording.records[1].body else { panic!("no mapping") };
    *misc |= TIMED_OUT;
    let said = said(&folder, &recording);
    assert!(said.contains("ran out of time while reading the mappings of process 10"), "{said}");
    assert!(said.lines().any(|line| line.contains("have no name") && line.contains("--proc-map-timeout")), "{said}");
}

/// One sample in generated code, whose frame pointer leads to `return_address`.
fn with_stack_copy(arch: &str, return_address: u64) -> Recording {
    let fields = field::USUAL | field::REGS_USER | field::STACK_USER;
    let event = Event { sample_regs_user: 0b111 << 6, ..Event::new("cpu-clock", fields) };
    let mut recording = Recording { events: vec![event], arch: arch.into(), ..Recording::default() };
    recording.exec(10, "vm");
    for (page, path, protection) in [(0, "//anon", 7), (1, "//anon", 3), (2, "/var/table", 1)] {
        let start = CODE + page * PAGE;
        Map { protection, ..Map::code(start..start + PAGE, path) }.add(&mut recording, 10);
    }
    recording.sample_with((10, 10), CODE, |sample| {
        sample.callchain = vec![marker::KERNEL];
        sample.registers = (2, [STACK, STACK, CODE].map(u64::to_le_bytes).concat());
        sample.stack = [0, return_address].map(u64::to_le_bytes).concat();
    });
    recording
}

#[test]
fn a_return_address_must_lie_in_code() {
    let folder = Folder::new();
    for (page, frames) in [(0, 2), (1, 1), (2, 1), (3, 1)] {
        let recording = with_stack_copy("x86_64", CODE + page * PAGE + FUNCTION);
        let script = stdout(folder.run("script", &recording, Shape::File).args(["-F", "ip"]));
        assert_eq!(script.split_whitespace().count(), frames, "{page}: {script}");
    }
}

#[test]
fn stack_copies_that_cannot_be_unwound_are_reported() {
    let said = said(&Folder::new(), &with_stack_copy("riscv64", CODE));
    assert!(said.contains("100.0% of stacks end early: stack copies of this architecture cannot be"), "{said}");
}
