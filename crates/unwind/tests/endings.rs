//! Walks over stacks built by hand, through code without unwind data.

use std::sync::Arc;

use fastreport_units::{FileOffset, RuntimeAddr};
use fastreport_unwind::{Arch, Code, End, Outcome, UnwindTable, Unwinder, UserState};

const STACK: u64 = 0x7f_0000_0000;
const JIT: u64 = 0x55_0000_0000;

fn bytes(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn walk(arch: Arch, [fp, pc]: [u64; 2], stack: &[u64], max_frames: usize) -> (Vec<u64>, End, u32) {
    let mask = if arch == Arch::Aarch64 { 0b1101 << 29 } else { 0b111 << 6 };
    let state = UserState { arch, mask, registers: &bytes(&[fp, STACK, pc]), stack: &bytes(stack) };
    let not_elf = UnwindTable::new(Some(Arc::new(b"#!/bin/sh".to_vec())), None);
    let locate = |address: RuntimeAddr| match address.0.wrapping_sub(JIT) {
        0..0x10 => Code::NoTable,
        offset @ 0x10..0x20 => Code::Object { table: &not_elf, offset: FileOffset(offset) },
        _ => Code::Unmapped,
    };
    let mut frames = Vec::new();
    let Outcome { end, guessed_frames } =
        Unwinder::default().unwind(&state, max_frames, locate, |frame| frames.push(frame.address.0));
    (frames, end, guessed_frames)
}

#[test]
fn a_chain_of_frame_pointers_is_followed_and_reported() {
    let stack = [STACK + 16, JIT + 0x18, STACK + 4096, JIT + 2];
    let walk = |max_frames| walk(Arch::X86_64, [STACK, JIT], &stack, max_frames);
    assert_eq!(walk(127), (vec![JIT, JIT + 0x18, JIT + 2], End::CopyRanOut, 2));
    assert_eq!(walk(2), (vec![JIT, JIT + 0x18], End::TooDeep, 1));
    assert_eq!(walk(0), (vec![], End::TooDeep, 0));
}

#[test]
fn an_unsound_frame_pointer_adds_no_frame() {
    let stack = [JIT + 1, JIT + 1, 0, 0x1234];
    for frame_pointer in [0, STACK - 16, STACK + 1, STACK + 16, STACK + 4096, u64::MAX - 7] {
        assert_eq!(walk(Arch::X86_64, [frame_pointer, JIT], &stack, 127), (vec![JIT], End::NoUnwindData, 0));
    }
    let circle = [STACK, JIT + 1];
    assert_eq!(walk(Arch::X86_64, [STACK, JIT], &circle, 127), (vec![JIT, JIT + 1], End::NoUnwindData, 1));
}

#[test]
fn a_chain_that_leaves_the_reach_of_any_copy_says_so() {
    let stack = [STACK + (1 << 20), JIT + 2];
    assert_eq!(walk(Arch::X86_64, [STACK, JIT], &stack, 127), (vec![JIT, JIT + 2], End::BeyondAnyCopy, 1));
}

#[test]
fn an_unmapped_leaf_is_still_a_frame() {
    assert_eq!(walk(Arch::X86_64, [STACK, 0x1234], &[0, JIT + 1], 127), (vec![0x1234], End::Unmapped, 0));
}

#[test]
fn authentication_bits_are_stripped_in_a_small_address_space() {
    let signed = 0x0023_ab80_0000_0000 | (JIT + 4);
    assert_eq!(walk(Arch::Aarch64, [STACK, JIT], &[0, signed], 127).0, [JIT, JIT + 4]);
}

#[test]
fn without_an_instruction_pointer_there_is_no_frame() {
    let state = UserState { arch: Arch::X86_64, mask: u64::MAX, registers: &[0; 20], stack: &[] };
    let outcome = Unwinder::default().unwind(&state, 127, |_| Code::NoTable, |frame| panic!("{frame:?}"));
    assert_eq!(outcome.end, End::MissingRegister);
}

#[test]
fn the_sample_decides_the_word_size() {
    let of = [("x86_64", 2), ("x86_64", 1), ("x86_64", 0), ("aarch64", 2), ("aarch64", 1), ("s390x", 2)];
    let expected = [Some(Arch::X86_64), Some(Arch::I386), None, Some(Arch::Aarch64), None, None];
    assert_eq!(of.map(|(machine, abi)| Arch::of(machine, abi)), expected);
}
