//! What is known of an instruction, on any architecture.

/// An instruction set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Arch {
    I386,
    X86_64,
    Aarch64,
    Riscv32,
    Riscv64,
}

impl Arch {
    /// From an ELF header's `e_machine` and class.
    pub fn of_elf(machine: u16, is_64_bit: bool) -> Option<Self> {
        match machine {
            3 => Some(Self::I386),
            62 => Some(Self::X86_64),
            183 => Some(Self::Aarch64),
            243 if is_64_bit => Some(Self::Riscv64),
            243 => Some(Self::Riscv32),
            _ => None,
        }
    }

    /// From what `uname -m` prints, for code that is in no ELF file.
    pub fn of_uname(name: &str) -> Option<Self> {
        match name {
            "x86_64" | "amd64" => Some(Self::X86_64),
            "x86" | "i386" | "i486" | "i586" | "i686" => Some(Self::I386),
            "aarch64" | "arm64" => Some(Self::Aarch64),
            "riscv32" => Some(Self::Riscv32),
            "riscv64" => Some(Self::Riscv64),
            _ => None,
        }
    }
}

/// The notation for x86. The other architectures have only one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Syntax {
    #[default]
    Att,
    Intel,
}

/// How control leaves an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// To the instruction after it.
    Next,
    Jump,
    ConditionalJump,
    Call,
    Return,
    SystemCall,
    SystemReturn,
    /// A software interrupt or breakpoint.
    Interrupt,
    InterruptReturn,
    /// Into a virtual machine.
    VmEntry,
    /// The bytes are no instruction that is known here.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instruction {
    /// In bytes; never zero.
    pub length: u8,
    pub flow: Flow,
    /// Where a direct jump or call leads. The text ends with it, in bare hexadecimal, so a name can follow.
    pub target: Option<u64>,
    /// The data that it addresses relative to itself, which objdump names in a comment.
    pub reference: Option<u64>,
}

impl Instruction {
    pub(crate) fn new(length: u8, flow: Flow) -> Self {
        Self { length, flow, target: None, reference: None }
    }
}

/// The address `offset` bytes from `address`, where `offset` is a signed number of `bits` bits.
pub(crate) fn relative(address: u64, offset: u32, bits: u32) -> u64 {
    let unused = 32 - bits;
    address.wrapping_add_signed(i64::from((offset << unused) as i32 >> unused))
}
