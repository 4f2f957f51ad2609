//! The frames that the kernel builds for signal handlers, for trampolines that have no usable CFI.

use crate::machine::Machine;
use crate::{Arch, End};

/// `mov $15, %rax; syscall`
const X86_64_TRAMPOLINE: &[u8] = b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05";
/// Where `ucontext_t` has its registers, and their columns in order.
const X86_64_REGISTERS: u64 = 40;
const X86_64_COLUMNS: [u8; 17] = [8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7, 16];

/// `mov x8, #139; svc #0`
const AARCH64_TRAMPOLINE: &[u8] = b"\x68\x11\x80\xd2\x01\0\0\xd4";
/// Where `rt_sigframe` has x0 to x30, sp and pc.
const AARCH64_REGISTERS: u64 = 312;
/// Where it has its first extension, and how that starts: `FPSIMD_MAGIC` and a size of 528.
const AARCH64_EXTENSIONS: u64 = 592;
const FPSIMD_HEADER: u64 = 0x0000_0210_4650_8001;

/// Whether the instruction at this offset of a file is one of a trampoline's two.
pub(crate) fn is_trampoline(arch: Arch, file: &[u8], offset: usize) -> bool {
    let (code, second) = match arch {
        Arch::X86_64 => (X86_64_TRAMPOLINE, 7),
        Arch::Aarch64 => (AARCH64_TRAMPOLINE, 4),
        Arch::I386 => return false,
    };
    [offset, offset.wrapping_sub(second)].iter().any(|&at| file.get(at..).is_some_and(|rest| rest.starts_with(code)))
}

/// Recognises an AArch64 signal frame by its contents, since a recording often comes without its vdso.
pub(crate) fn is_on_stack(machine: &Machine<'_>) -> bool {
    let (Arch::Aarch64, Ok(frame), Ok(record)) = (machine.arch, machine.stack_pointer(), machine.frame_pointer())
    else {
        return false;
    };
    let field = |offset| machine.word(frame.wrapping_add(offset));
    // The kernel points x29 at a copy of the interrupted x29 and x30, above the extensions.
    field(AARCH64_EXTENSIONS) == Ok(FPSIMD_HEADER)
        && record.saturating_sub(frame) > AARCH64_EXTENSIONS
        && machine.word(record.wrapping_add(8)).ok().is_none_or(|link| field(AARCH64_REGISTERS + 8 * 30) == Ok(link))
}

/// Restores the interrupted registers and returns the interrupted address.
pub(crate) fn restore(machine: &mut Machine<'_>) -> Result<u64, End> {
    let arch = machine.arch;
    let frame = machine.stack_pointer()?;
    let mut load = |start: u64, columns: &mut dyn Iterator<Item = u8>| {
        for (column, index) in columns.zip(0..) {
            machine.assign(column, machine.word(frame.wrapping_add(start + 8 * index)));
        }
    };
    match arch {
        Arch::Aarch64 => load(AARCH64_REGISTERS, &mut (0..=arch.program_counter())),
        _ => load(X86_64_REGISTERS, &mut X86_64_COLUMNS.into_iter()),
    }
    machine.get(arch.program_counter())
}
