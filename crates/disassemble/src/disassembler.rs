//! One face on all the architectures.

use std::fmt::Write;

use capstone::{Capstone, ExtraMode, Mode};

use crate::instruction::{Arch, Flow, Instruction, Syntax};
use crate::{aarch64, riscv, x86};

/// The instruction that `bytes` start with, which lie at `address`. `None` only if there are no bytes.
///
/// On AArch64 and RISC-V this looks at no more than the control flow needs, so it takes undefined bytes for an
/// instruction that leads to the next.
#[inline]
pub fn decode(arch: Arch, bytes: &[u8], address: u64) -> Option<Instruction> {
    bytes.first()?;
    Some(match arch {
        Arch::I386 => x86::decode(bytes, address, 32).0,
        Arch::X86_64 => x86::decode(bytes, address, 64).0,
        Arch::Aarch64 => aarch64::decode(bytes, address),
        Arch::Riscv32 => riscv::decode(bytes, address, false),
        Arch::Riscv64 => riscv::decode(bytes, address, true),
    })
}

/// Writes instructions as text. It cannot move between threads, and takes microseconds to make.
pub struct Disassembler {
    arch: Arch,
    backend: Backend,
}

enum Backend {
    X86 { writer: x86::Writer, bits: u32 },
    Capstone(Capstone),
}

impl Disassembler {
    pub fn new(arch: Arch, syntax: Syntax) -> Self {
        let capstone = |arch, mode, extra: Option<ExtraMode>| {
            Backend::Capstone(Capstone::new_raw(arch, mode, extra.into_iter(), None).expect("the mode is built in"))
        };
        let backend = match arch {
            Arch::I386 => Backend::X86 { writer: x86::Writer::new(syntax), bits: 32 },
            Arch::X86_64 => Backend::X86 { writer: x86::Writer::new(syntax), bits: 64 },
            Arch::Aarch64 => capstone(capstone::Arch::ARM64, Mode::Arm, None),
            Arch::Riscv32 => capstone(capstone::Arch::RISCV, Mode::RiscV32, Some(ExtraMode::RiscVC)),
            Arch::Riscv64 => capstone(capstone::Arch::RISCV, Mode::RiscV64, Some(ExtraMode::RiscVC)),
        };
        Self { arch, backend }
    }

    pub fn arch(&self) -> Arch {
        self.arch
    }

    /// As [`decode`], and appends the text to `out`. An unknown instruction is written as `.byte 0x62,0xf4`.
    pub fn write(&mut self, bytes: &[u8], address: u64, out: &mut String) -> Option<Instruction> {
        bytes.first()?;
        let instruction = match &mut self.backend {
            Backend::X86 { writer, bits } => {
                let (instruction, decoded) = x86::decode(bytes, address, *bits);
                if instruction.flow != Flow::Unknown {
                    writer.write(&instruction, &decoded, out);
                }
                instruction
            }
            Backend::Capstone(capstone) => {
                let instruction = decode(self.arch, bytes, address)?;
                match write_with_capstone(capstone, &instruction, bytes, address, out) {
                    Some(()) => instruction,
                    None => Instruction::new(instruction.length, Flow::Unknown),
                }
            }
        };
        if instruction.flow == Flow::Unknown {
            for (index, byte) in bytes[..instruction.length.into()].iter().enumerate() {
                let _ = write!(out, "{}{byte:#04x}", if index == 0 { ".byte " } else { "," });
            }
        }
        Some(instruction)
    }
}

/// `None` if capstone does not know the instruction.
fn write_with_capstone(
    capstone: &Capstone,
    instruction: &Instruction,
    bytes: &[u8],
    address: u64,
    out: &mut String,
) -> Option<()> {
    let found = capstone.disasm_count(&bytes[..instruction.length.into()], address, 1).ok()?;
    let found = found.first()?;
    let mnemonic = found.mnemonic()?;
    let operands = found.op_str()?;
    match instruction.target {
        // capstone writes the target as an immediate, and on RISC-V as a distance.
        Some(target) => {
            let others = operands.rfind(' ').map_or("", |space| &operands[..=space]);
            write!(out, "{mnemonic:<6} {others}{target:x}").ok()
        }
        None if operands.is_empty() => out.write_str(mnemonic).ok(),
        None => write!(out, "{mnemonic:<6} {operands}").ok(),
    }
}
