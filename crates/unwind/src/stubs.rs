//! Rules read from the instructions of linker stubs, to which only GNU ld on x86 gives CFI.

use crate::arch::Arch;
use crate::rule::Simple;

/// The rule at `offset` in a PLT section.
pub(crate) fn in_plt(arch: Arch, section: &[u8], offset: usize) -> Simple {
    let pushed = if arch == Arch::Aarch64 { aarch64_pushed(section, offset) } else { x86_pushed(section, offset) };
    Simple::frameless(arch, pushed)
}

/// Replays the 16-byte slot that holds `offset`. A lazy entry pushes its index, then the header pushes the object.
fn x86_pushed(section: &[u8], offset: usize) -> u8 {
    let mut at = offset & !15;
    let mut pushed = 0;
    loop {
        let (length, before, after) = match section.get(at..).unwrap_or_default() {
            // push from the GOT
            [0xff, 0x35 | 0xb3, ..] => (6, 1, 2),
            [0xff, 0x31, ..] => (2, 1, 2),
            // push of the index, which mold passes in a register
            [0x68, ..] => (5, 0, 1),
            [0x41, 0x53, ..] => (2, 0, 1),
            [0x51, ..] => (1, 0, 1),
            // endbr, jmp through the GOT, and loads of a register
            [0xf3, 0x0f, 0x1e, ..] => (4, pushed, pushed),
            [0xff, 0x25 | 0xa3, ..] | [0x41, 0xbb, ..] | [0x8d, 0x8b, ..] => (6, pushed, pushed),
            [0xb9, ..] => (5, pushed, pushed),
            _ => return pushed,
        };
        at += length;
        if at > offset {
            return before;
        }
        pushed = after;
    }
}

/// Only the 32-byte header pushes, with `stp x16, x30, [sp, #-16]!`.
fn aarch64_pushed(section: &[u8], offset: usize) -> u8 {
    if offset < 32 && instructions(section).take(offset / 4).any(|word| word == 0xa9bf_7bf0) { 2 } else { 0 }
}

/// Whether the code that is about to run shows that no frame is set up.
pub(crate) fn is_frameless(arch: Arch, code: &[u8]) -> bool {
    if arch != Arch::Aarch64 {
        // `ret`, i386's `get_pc_thunk`, or the start of a frame-pointer prologue.
        return matches!(
            code,
            [0xc3, ..] | [0x8b, _, 0x24, 0xc3, ..] | [0x55, 0x48, 0x89, 0xe5, ..] | [0x55, 0x89, 0xe5, ..]
        );
    }
    // `ret`, or a range-extension thunk: adrp, adr, add or ldr into x16 or x17, then a branch there.
    let computes_target =
        |word: &u32| word & 0x1e == 16 && matches!(word >> 24 & 0x9f, 0x90 | 0x10 | 0x91 | 0x8b | 0x99 | 0x18);
    let last = instructions(code).take(5).find(|word| !computes_target(word));
    matches!(last, Some(0xd65f_03c0 | 0xd61f_0200 | 0xd61f_0220))
}

fn instructions(code: &[u8]) -> impl Iterator<Item = u32> {
    code.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word))
}
