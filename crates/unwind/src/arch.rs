//! Registers of each architecture.
//!
//! A register is known by its column: its DWARF number, but for AArch64's vector length, which is moved down.

/// The instruction set of a sampled program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arch {
    X86_64,
    Aarch64,
    I386,
}

pub(crate) const COLUMNS: usize = 34;
pub(crate) const LINK_REGISTER: u8 = 30;
const VECTOR_LENGTH: u8 = 33;
const DWARF_VECTOR_LENGTH: u16 = 46;

impl Arch {
    /// From the recording's `uname -m` and the ABI word of a sample's user registers (1: 32-bit, 2: 64-bit).
    pub fn of(uname_arch: &str, regs_abi: u64) -> Option<Self> {
        match (uname_arch, regs_abi) {
            ("x86_64" | "amd64" | "x86" | "i386" | "i486" | "i586" | "i686", 1) => Some(Self::I386),
            ("x86_64" | "amd64" | "x86" | "i386" | "i486" | "i586" | "i686", 2) => Some(Self::X86_64),
            ("aarch64" | "arm64", 2) => Some(Self::Aarch64),
            _ => None,
        }
    }

    pub(crate) fn word_size(self) -> u8 {
        if self == Self::I386 { 4 } else { 8 }
    }

    pub(crate) fn stack_pointer(self) -> u8 {
        match self {
            Self::X86_64 => 7,
            Self::Aarch64 => 31,
            Self::I386 => 4,
        }
    }

    pub(crate) fn frame_pointer(self) -> u8 {
        match self {
            Self::X86_64 => 6,
            Self::Aarch64 => 29,
            Self::I386 => 5,
        }
    }

    pub(crate) fn program_counter(self) -> u8 {
        match self {
            Self::X86_64 => 16,
            Self::Aarch64 => 32,
            Self::I386 => 8,
        }
    }

    /// The column that ordinary functions keep their return address in.
    pub(crate) fn return_address(self) -> u8 {
        if self == Self::Aarch64 { LINK_REGISTER } else { self.program_counter() }
    }

    /// `None` for registers that unwinding never needs, such as the vector registers.
    pub(crate) fn column(self, register: gimli::Register) -> Option<u8> {
        match register.0 {
            DWARF_VECTOR_LENGTH if self == Self::Aarch64 => Some(VECTOR_LENGTH),
            number => u8::try_from(number).ok().filter(|&number| number <= self.program_counter()),
        }
    }

    /// The column of a bit of `sample_regs_user`.
    pub(crate) fn sampled_column(self, bit: u32) -> Option<u8> {
        match (self, bit) {
            // perf's order is ax, bx, cx, dx, si, di, bp, sp, ip.
            (Self::X86_64, 0..=8) => Some([0, 3, 2, 1, 4, 5, 6, 7, 16][bit as usize]),
            (Self::I386, 0..=8) => Some([0, 3, 1, 2, 6, 7, 5, 4, 8][bit as usize]),
            (Self::X86_64, 16..=23) => Some(bit as u8 - 8),
            (Self::Aarch64, _) => self.column(gimli::Register(bit as u16)),
            _ => None,
        }
    }
}
