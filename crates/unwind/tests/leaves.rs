//! Leaf functions without unwind data, whose instructions show where the return address is.

use std::sync::Arc;

use fastreport_testkit::elf::{AARCH64, TEXT, X86_64, shared_object};
use fastreport_units::{FileOffset, RuntimeAddr};
use fastreport_unwind::{Arch, Code, UnwindTable, Unwinder, UserState};

const STACK: u64 = 0x7f_0000_0000;
const LEAF: u64 = TEXT + 0x200;
/// These follow calls.
const CALLER: u64 = TEXT + 0x108;
const STALE: u64 = TEXT + 0x188;
/// This does not.
const FUNCTION: u64 = TEXT + 0x140;

/// The caller that is found for a sample at the start of `code`.
fn caller(arch: Arch, code: &[u8], stack: &[u64]) -> Option<u64> {
    let is_arm = arch == Arch::Aarch64;
    let call: &[u8] = if is_arm { &[0, 0, 0, 0x94] } else { &[0xff, 0xd0] };
    let mut text = vec![0; (LEAF - TEXT) as usize];
    for after in [CALLER, STALE].map(|address| (address - TEXT) as usize) {
        text[after - call.len()..after].copy_from_slice(call);
    }
    text.extend(code);
    let file = shared_object(if is_arm { AARCH64 } else { X86_64 }, &text, &[]);
    let table = UnwindTable::new(Some(Arc::new(file)), None);

    let (mask, registers) =
        if is_arm { (0b1111 << 29, vec![0, CALLER, STACK, LEAF]) } else { (0b111 << 6, vec![0, STACK, LEAF]) };
    let bytes = |words: &[u64]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
    let state = UserState { arch, mask, registers: &bytes(&registers), stack: &bytes(stack) };
    let locate = |address: RuntimeAddr| match address.0 {
        offset @ TEXT..0x2000 => Code::Object { table: &table, offset: FileOffset(offset) },
        _ => Code::Data,
    };
    let mut frames = Vec::new();
    Unwinder::default().unwind(&state, 2, locate, |frame| frames.push(frame.address.0));
    frames.get(1).copied()
}

#[test]
fn x86_64_follows_the_stack_pointer_to_a_return() {
    for (what, code, stack) in [
        ("rep stos; ret", &b"\xf3\x48\xab\xc3"[..], &[CALLER, STALE][..]),
        ("a loop that is left by a branch", b"\x74\x04\xff\xc0\xeb\xfa\xc3", &[CALLER]),
        ("push; pop; ret", b"\x53\x5b\xc3", &[CALLER, STALE]),
        ("add $8, %rsp; pop; ret", b"\x48\x83\xc4\x08\x5b\xc3", &[STALE, STALE, CALLER]),
        ("a call that a branch goes around", b"\x74\x03\x5b\xff\xd0\xc3", &[CALLER, STALE]),
    ] {
        assert_eq!(caller(Arch::X86_64, code, stack), Some(CALLER), "{what}");
    }
}

#[test]
fn x86_64_takes_no_word_on_trust() {
    for (what, code, stack) in [
        ("data", &b"\x90\xc3"[..], [STACK]),
        ("an address that follows no call", b"\x90\xc3", [FUNCTION]),
        ("a call", b"\xff\xd0\xc3", [STALE]),
        ("leave", b"\xc9\xc3", [STALE]),
        ("mov %rbx, %rsp", b"\x48\x89\xdc\xc3", [STALE]),
        ("a frame pointer that is loaded", b"\x48\x8b\x2f\xc3", [STALE]),
        ("an endless loop", b"\x90\xeb\xfd\xc3", [STALE]),
    ] {
        assert_eq!(caller(Arch::X86_64, code, &stack), None, "{what}");
    }
}

#[test]
fn aarch64_trusts_the_link_register_if_the_code_will_return_by_it() {
    const RET: u32 = 0xd65f_03c0;
    for (what, code, expected) in [
        ("stp q0, q0, [x3]; subs; b.hi back", &[0xad00_0060, 0xf101_0042, 0x54ff_ffc8, RET][..], Some(CALLER)),
        ("cbz around a call", &[0xb400_0040, 0x9400_0000, RET], Some(CALLER)),
        ("ldp x29, x30, [sp], #16", &[0xa8c1_7bfd, RET], None),
        ("add sp, sp, #16", &[0x9100_43ff, RET], None),
        ("mov x30, x1", &[0xaa01_03fe, RET], None),
        ("bl", &[0x9400_0000, RET], None),
    ] {
        let code: Vec<u8> = code.iter().flat_map(|word: &u32| word.to_le_bytes()).collect();
        assert_eq!(caller(Arch::Aarch64, &code, &[0]), expected, "{what}");
    }
}
