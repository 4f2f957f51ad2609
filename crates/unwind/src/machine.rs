//! The registers of one frame, and the stack copy that they point into.

use crate::arch::{Arch, COLUMNS};
use crate::end::End;

/// The most bytes of a stack that perf can be asked to copy.
const LARGEST_COPY: u64 = 65_528;

/// What a sample holds of its task's user mode.
#[derive(Clone, Copy, Debug)]
pub struct UserState<'a> {
    pub arch: Arch,
    /// The event's `sample_regs_user`.
    pub mask: u64,
    /// A little-endian 64-bit word for each bit of the mask.
    pub registers: &'a [u8],
    /// The valid part of the copy, which starts at the sampled stack pointer.
    pub stack: &'a [u8],
}

#[derive(Clone, Copy)]
pub(crate) struct Machine<'a> {
    pub arch: Arch,
    values: [u64; COLUMNS],
    /// A bit for each column that has a value.
    known: u64,
    /// Why the other columns have none.
    loss: End,
    stack: &'a [u8],
    stack_start: u64,
}

impl<'a> Machine<'a> {
    pub fn new(state: &UserState<'a>) -> Self {
        let UserState { arch, mut mask, registers, stack } = *state;
        let mut machine = Self { arch, values: [0; _], known: 0, loss: End::MissingRegister, stack, stack_start: 0 };
        for word in registers.as_chunks().0.iter().take(mask.count_ones() as usize) {
            if let Some(column) = arch.sampled_column(mask.trailing_zeros()) {
                machine.set(column, u64::from_le_bytes(*word) & u64::MAX >> (64 - 8 * arch.word_size()));
            }
            mask &= mask - 1;
        }
        machine.stack_start = machine.stack_pointer().unwrap_or(0);
        machine
    }

    #[inline(always)]
    pub fn get(&self, column: u8) -> Result<u64, End> {
        if self.known >> column & 1 != 0 { Ok(self.values[usize::from(column)]) } else { Err(self.loss) }
    }

    #[inline(always)]
    pub fn set(&mut self, column: u8, value: u64) {
        self.values[usize::from(column)] = value;
        self.known |= 1 << column;
    }

    /// A register that cannot be recovered ends the walk only if a later rule needs it.
    pub fn assign(&mut self, column: u8, value: Result<u64, End>) {
        match value {
            Ok(value) => self.set(column, value),
            Err(reason) => {
                self.known &= !(1 << column);
                self.loss = reason;
            }
        }
    }

    pub fn forget_all(&mut self) {
        self.known = 0;
        self.loss = End::MissingRegister;
    }

    /// Loads a register from where a function saved it.
    #[inline(always)]
    pub fn restore(&mut self, column: u8, address: u64) {
        match self.word(address) {
            Ok(value) => self.set(column, value),
            // Compilers leave a register's rule in force after the epilogue has popped it.
            Err(_) if self.was_popped(address) && column != self.arch.program_counter() => {}
            failure => self.assign(column, failure),
        }
    }

    #[cold]
    fn was_popped(&self, address: u64) -> bool {
        address < self.stack_start && self.stack_pointer().is_ok_and(|pointer| pointer >= self.stack_start)
    }

    /// Whether a large enough copy would hold `address`.
    pub fn could_be_copied(&self, address: u64) -> bool {
        address.wrapping_sub(self.stack_start) < LARGEST_COPY
    }

    pub fn stack_pointer(&self) -> Result<u64, End> {
        self.get(self.arch.stack_pointer())
    }

    pub fn frame_pointer(&self) -> Result<u64, End> {
        self.get(self.arch.frame_pointer())
    }

    #[inline(always)]
    pub fn word(&self, address: u64) -> Result<u64, End> {
        let bytes = self.bytes_from(address);
        let word = match self.arch {
            Arch::I386 => bytes.first_chunk().map(|word| u32::from_le_bytes(*word).into()),
            _ => bytes.first_chunk().map(|word| u64::from_le_bytes(*word)),
        };
        word.ok_or(End::CopyRanOut)
    }

    #[inline(always)]
    pub fn bytes_from(&self, address: u64) -> &'a [u8] {
        let offset = usize::try_from(address.wrapping_sub(self.stack_start)).ok();
        offset.and_then(|offset| self.stack.get(offset..)).unwrap_or_default()
    }
}
