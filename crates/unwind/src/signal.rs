//! The frames that the kernel builds for signal handlers, for trampolines that have no usable CFI.

use crate::arch::Arch;
use crate::end::End;
use crate::machine::Machine;

/// How far above the stack pointer the first of the interrupted registers is stored.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SavedContext(u16);

struct Trampoline {
    arch: Arch,
    code: &'static [u8],
    /// Where each instruction starts, and where the context is when it runs.
    instructions: &'static [(usize, u16)],
}

const TRAMPOLINES: [Trampoline; 4] = [
    // mov $15, %rax; syscall
    Trampoline { arch: Arch::X86_64, code: b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05", instructions: &[(0, 40), (7, 40)] },
    // mov x8, #139; svc #0
    Trampoline {
        arch: Arch::Aarch64,
        code: b"\x68\x11\x80\xd2\x01\0\0\xd4",
        instructions: &[(0, AARCH64_CONTEXT), (4, AARCH64_CONTEXT)],
    },
    // pop %eax; mov $119, %eax; int $0x80
    Trampoline { arch: Arch::I386, code: b"\x58\xb8\x77\0\0\0\xcd\x80", instructions: &[(0, 20), (1, 16), (6, 16)] },
    // mov $173, %eax; int $0x80
    Trampoline { arch: Arch::I386, code: b"\xb8\xad\0\0\0\xcd\x80", instructions: &[(0, 176), (5, 176)] },
];

/// Where `rt_sigframe` has x0 to x30, sp and pc.
const AARCH64_CONTEXT: u16 = 312;
const AARCH64_SAVED_LINK: u64 = AARCH64_CONTEXT as u64 + 8 * 30;
/// Where it has its first extension, and how that starts: `FPSIMD_MAGIC` and a size of 528.
const AARCH64_EXTENSIONS: u64 = 592;
const FPSIMD_HEADER: u64 = 0x0000_0210_4650_8001;

impl SavedContext {
    /// For the instruction at this offset of a file, if it belongs to a trampoline.
    pub fn from_code(arch: Arch, file: &[u8], offset: usize) -> Option<Self> {
        TRAMPOLINES.iter().filter(|trampoline| trampoline.arch == arch).find_map(|trampoline| {
            trampoline.instructions.iter().find_map(|&(position, context)| {
                file.get(offset.checked_sub(position)?..)?.starts_with(trampoline.code).then_some(Self(context))
            })
        })
    }

    /// Recognises an AArch64 signal frame by its contents, since a recording often comes without its vdso.
    pub fn from_stack(machine: &Machine<'_>) -> Option<Self> {
        let frame = machine.stack_pointer().ok()?;
        let record = machine.frame_pointer().ok()?;
        let field = |offset| machine.word(frame.wrapping_add(offset));
        // The kernel points x29 at a copy of the interrupted x29 and x30, above the extensions.
        let found = machine.arch == Arch::Aarch64
            && field(AARCH64_EXTENSIONS) == Ok(FPSIMD_HEADER)
            && record.saturating_sub(frame) > AARCH64_EXTENSIONS
            && machine.word(record.wrapping_add(8)).ok().is_none_or(|link| field(AARCH64_SAVED_LINK) == Ok(link));
        found.then_some(Self(AARCH64_CONTEXT))
    }

    /// Restores the interrupted registers and returns the interrupted address.
    pub fn restore(self, machine: &mut Machine<'_>) -> Result<u64, End> {
        let arch = machine.arch;
        let start = machine.stack_pointer()?.wrapping_add(self.0.into());
        for column in 0..=arch.program_counter() {
            let index = match arch {
                Arch::X86_64 => [13, 12, 14, 11, 9, 8, 10, 15, 0, 1, 2, 3, 4, 5, 6, 7, 16][usize::from(column)],
                Arch::I386 => [7, 6, 5, 4, 3, 2, 1, 0, 10][usize::from(column)],
                Arch::Aarch64 => u64::from(column),
            };
            machine.assign(column, machine.word(start.wrapping_add(index * u64::from(arch.word_size()))));
        }
        machine.get(arch.program_counter())
    }
}
