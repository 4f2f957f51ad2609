//! What the instructions around a return address say about it.

use crate::arch::Arch;

/// No call instruction is longer, but for its prefixes.
const LONGEST_CALL: usize = 7;

/// Whether `code` ends in a call instruction. x86 cannot be decoded backwards, so other bytes may pass for one.
///
/// If the code before an address on the stack does not, then no call left it there: a signal, `makecontext` or a
/// runtime did, and it is the address of the instruction itself.
pub(crate) fn ends_in_call(arch: Arch, code: &[u8]) -> bool {
    if arch == Arch::Aarch64 {
        // bl, and blr with or without authentication
        let is_call = |word: u32| word & 0xfc00_0000 == 0x9400_0000 || word & 0xfeff_f000 == 0xd63f_0000;
        return code.last_chunk().is_some_and(|word| is_call(u32::from_le_bytes(*word)));
    }
    (2..=LONGEST_CALL.min(code.len())).any(|length| x86_call_length(&code[code.len() - length..]) == Some(length))
}

fn x86_call_length(code: &[u8]) -> Option<usize> {
    match *code {
        [0xe8, ..] => Some(5),
        [0xff, modrm, ref rest @ ..] if matches!(modrm >> 3 & 7, 2 | 3) => {
            let mode = modrm >> 6;
            let has_index = mode != 3 && modrm & 7 == 4;
            let base = if has_index { rest.first()? & 7 } else { modrm & 7 };
            let displacement = match (mode, base) {
                (1, _) => 1,
                (2, _) | (0, 5) => 4,
                _ => 0,
            };
            Some(2 + usize::from(has_index) + displacement)
        }
        _ => None,
    }
}

/// Whether `code` ends the thread, as that which follows the call in musl's `clone` does. It has no CFI to say that it
/// is a root.
pub(crate) fn exits_thread(arch: Arch, code: &[u8]) -> bool {
    code.starts_with(match arch {
        // mov %eax, %edi; xor %eax, %eax; mov $60, %al; syscall
        Arch::X86_64 => b"\x89\xc7\x31\xc0\xb0\x3c\x0f\x05",
        // mov %eax, %ebx; xor %eax, %eax; inc %eax; int $0x80
        Arch::I386 => b"\x89\xc3\x31\xc0\x40\xcd\x80",
        // mov x8, #93; svc #0
        Arch::Aarch64 => b"\xa8\x0b\x80\xd2\x01\0\0\xd4",
    })
}
