//! Stacks through jitted code that keeps no frame pointer, by the unwind records of its jitdump.

use std::fs;

use fastreport_testkit::recording::{Recording, Shape};
use fastreport_testkit::records::{Event, field};

use crate::binary::{Map, PAGE};
use crate::support::{Folder, stdout};

const CODE: u64 = 0x7f00_0000_0000;
const STACK: u64 = 0x7ffc_0000_0000;
/// Each function is `sub $8, %rsp; call *%rcx; add $8, %rsp; ret`, as Python's trampolines are.
const SIZE: u64 = 11;
const AFTER_CALL: u64 = 6;

fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn record(kind: u64, body: &[u8]) -> Vec<u8> {
    [&words(&[kind | (16 + body.len() as u64) << 32, 0]), body].concat()
}

/// The record of a function that starts `distance` bytes before the `.eh_frame`.
fn unwind_record(distance: i32) -> Vec<u8> {
    // The CFA is rsp + 8, and the return address is below it.
    let cie = b"\x14\0\0\0\0\0\0\0\x01zR\0\x01\x78\x10\x01\x1b\x0c\x07\x08\x90\x01\0\0";
    // From byte 4 to byte 10 it is rsp + 16.
    let rules = b"\0\x44\x0e\x10\x46\x0e\x08\0";
    let fde = [20, 28, -32 - distance, SIZE as i32].map(i32::to_le_bytes);
    let header = [0; 20];
    let data = [cie, fde.as_flattened(), rules, &header].concat();
    record(4, &[words(&[data.len() as u64, header.len() as u64, 0]), data].concat())
}

fn load(number: u64, name: &str) -> Vec<u8> {
    let address = CODE + number * 0x100;
    record(0, &[&words(&[10, address, address, SIZE, number]), name.as_bytes(), &[0; 1 + SIZE as usize]].concat())
}

/// The functions of a sample at `offset` in function 0, which function 1 called, which function 2 called.
fn functions(records: &[Vec<u8>], offset: u64) -> Vec<String> {
    let folder = Folder::new();
    let header = [0x4a69_5444, 1, 40, 62, 0, 10, 0, 0, 0, 0].map(u32::to_le_bytes);
    fs::write(folder.path().join("jit-10.dump"), [header.as_flattened(), &records.concat()].concat()).unwrap();

    let fields = field::USUAL | field::REGS_USER | field::STACK_USER;
    let event = Event { sample_regs_user: 0b111 << 6, ..Event::new("cpu-clock", fields) };
    let mut recording = Recording { events: vec![event], ..Recording::default() };
    Map::code(CODE..CODE + PAGE, "//anon").add(recording.exec(10, "vm"), 10);
    recording.mmap(10, CODE - PAGE, PAGE, "/gone/jit-10.dump");
    let stack = [1, CODE + 0x100 + AFTER_CALL, 1, CODE + 0x200 + AFTER_CALL];
    let has_frame = (4..10).contains(&offset);
    recording.sample_with((10, 10), CODE + offset, |sample| {
        sample.registers = (2, words(&[0, STACK, CODE + offset]));
        sample.stack = words(&stack[usize::from(!has_frame)..]);
    });
    let script = stdout(folder.run("script", &recording, Shape::File).args(["-F", "ip,sym"]));
    script.lines().filter_map(|line| Some(line.split_whitespace().nth(1)?.into())).collect()
}

#[test]
fn unwind_records_lead_from_each_instruction_to_the_callers() {
    let records = [unwind_record(16), load(0, "inner"), unwind_record(16), load(1, "middle"), load(2, "outer")];
    for offset in [0, 4, 6, 10] {
        assert_eq!(functions(&records, offset), ["inner", "middle", "outer"], "{offset}");
    }
}

#[test]
fn a_record_serves_only_the_next_load_and_only_if_it_fits() {
    let rest = [load(0, "inner"), load(1, "middle"), load(2, "outer")];
    let with = |first: Vec<u8>| functions(&[&[first], &rest[..]].concat(), 4);
    assert_eq!(with(unwind_record(16)), ["inner", "middle"]);
    assert_eq!(with(unwind_record(18)), ["inner"]);
    assert_eq!(with(record(4, &words(&[u64::MAX, 20, 0]))), ["inner"]);
}

#[test]
fn code_that_moves_keeps_its_record() {
    let moved = record(1, &words(&[10, 0, CODE + 0x300, CODE, SIZE, 3]));
    let records = [unwind_record(16), load(3, "inner"), moved, load(1, "middle")];
    assert_eq!(functions(&records, 4), ["inner", "middle"]);
}
