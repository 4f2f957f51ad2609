//! How to get from a frame's registers to its caller's.
//!
//! The CFA (canonical frame address) is the stack pointer before the call. Nearly every address has a [`Simple`]
//! rule, which is small enough to cache by the thousand; a [`General`] one can hold all that DWARF can say.

use gimli::{CfaRule, RegisterRule, UnwindExpression};

use crate::arch::{Arch, LINK_REGISTER};
use crate::cfi::Row;
use crate::end::End;
use crate::expression::evaluate;
use crate::machine::Machine;
use crate::signal::SavedContext;

/// AArch64 has the most registers for a callee to save: x19 to x30.
const MAX_SAVED: usize = 12;
const MAX_EXPRESSION_SIZE: usize = 512;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Rule {
    Simple(Simple),
    /// Read from the instructions of a function without CFI. It holds only if it leads to a return address.
    Inferred(Simple),
    /// Kept elsewhere, as a [`General`].
    General,
    /// The trampoline that a signal handler returns to, known by its code.
    Sigreturn(SavedContext),
    Root,
    /// The caller's frame is on another stack.
    OtherStack,
    /// What was taken for a return address follows no call, and is in the middle of a function. A runtime stopped the
    /// code there, as Go's does to preempt a goroutine.
    Stopped,
    /// It follows no call, and starts a piece of code. It was put on a new stack, for a coroutine to return to.
    Planted,
    /// No unwind data, at the object's entry point.
    EntryPoint,
    Missing,
    Bad,
}

/// The CFA is a register plus an offset, and saved registers are at offsets from it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Simple {
    cfa_offset: i32,
    cfa_column: u8,
    saved: u8,
    columns: [u8; MAX_SAVED],
    offsets: [i16; MAX_SAVED],
}

impl Simple {
    /// For code that has pushed some words since it was called, and changed no register that its caller needs.
    pub fn frameless(arch: Arch, pushed: u8) -> Self {
        let word = arch.word_size();
        let cfa_offset = i32::from(pushed) * i32::from(word);
        let mut rule = Self { cfa_column: arch.stack_pointer(), cfa_offset, ..Self::default() };
        if arch != Arch::Aarch64 {
            rule.cfa_offset += i32::from(word);
            rule.columns[0] = arch.return_address();
            rule.offsets[0] = -i16::from(word);
            rule.saved = 1;
        }
        rule
    }

    /// For code that will have moved the stack pointer up by `used` when it returns. `frame_pointer` is where it has saved
    /// that register, from the present stack pointer.
    pub fn of_leaf(arch: Arch, used: i32, frame_pointer: Option<i32>) -> Option<Self> {
        let mut rule = Self::frameless(arch, 0);
        rule.cfa_offset = rule.cfa_offset.checked_add(used)?;
        if let Some(position) = frame_pointer {
            rule.columns[usize::from(rule.saved)] = arch.frame_pointer();
            rule.offsets[usize::from(rule.saved)] = (position - rule.cfa_offset).try_into().ok()?;
            rule.saved += 1;
        }
        Some(rule)
    }

    pub fn from_row(arch: Arch, row: &Row) -> Option<Self> {
        let CfaRule::RegisterAndOffset { register, offset } = *row.cfa() else { return None };
        let cfa_offset = offset.try_into().ok()?;
        let mut rule = Self { cfa_column: arch.column(register)?, cfa_offset, ..Self::default() };
        for (register, how) in row.registers() {
            match (arch.column(*register), how) {
                (None, _) | (_, RegisterRule::SameValue) => {}
                (Some(column), RegisterRule::Offset(offset)) if column != arch.stack_pointer() => {
                    *rule.columns.get_mut(usize::from(rule.saved))? = column;
                    rule.offsets[usize::from(rule.saved)] = (*offset).try_into().ok()?;
                    rule.saved += 1;
                }
                _ => return None,
            }
        }
        Some(rule)
    }

    fn saved(&self) -> impl Iterator<Item = (u8, i64)> {
        let pairs = self.columns.iter().zip(&self.offsets).take(self.saved.into());
        pairs.map(|(&column, &offset)| (column, offset.into()))
    }

    pub fn returns_by_link_register(&self, arch: Arch) -> bool {
        arch == Arch::Aarch64 && self.offset_of(LINK_REGISTER).is_none()
    }

    fn offset_of(&self, column: u8) -> Option<i64> {
        self.saved().find(|saved| saved.0 == column).map(|saved| saved.1)
    }

    /// Returns the return address. `after_guess` says that the last step followed a frame pointer.
    #[inline(always)]
    pub fn apply(&self, machine: &mut Machine<'_>, after_guess: bool) -> Result<u64, End> {
        let arch = machine.arch;
        let cfa = match after_guess.then(|| self.cfa_from_frame_record(machine)).flatten() {
            Some(cfa) => cfa,
            None => machine.get(self.cfa_column)?.wrapping_add_signed(self.cfa_offset.into()),
        };
        for (column, offset) in self.saved() {
            machine.restore(column, cfa.wrapping_add_signed(offset));
        }
        machine.set(arch.stack_pointer(), cfa);
        machine.get(arch.return_address())
    }

    /// An AArch64 frame record can lie anywhere in its frame, so following one gives only a lower bound for the
    /// stack pointer. This frame's own record then places it.
    fn cfa_from_frame_record(&self, machine: &Machine<'_>) -> Option<u64> {
        let record = self.offset_of(machine.arch.frame_pointer())?;
        let frame_pointer = machine.frame_pointer().ok()?;
        let is_record =
            self.offset_of(LINK_REGISTER)? == record + 8 && frame_pointer >= machine.stack_pointer().ok()?;
        is_record.then(|| frame_pointer.wrapping_add_signed(-record))
    }
}

/// A copy of a row and its expressions. Its buffers are reused.
#[derive(Debug, Default)]
pub(crate) struct General {
    cfa: CfaRule<usize>,
    registers: Vec<(u8, RegisterRule<usize>)>,
    expressions: Vec<u8>,
    return_column: u8,
    pub is_signal_frame: bool,
}

impl General {
    pub fn fill(&mut self, arch: Arch, row: &Row, return_column: u8, section: &[u8]) -> Option<()> {
        self.registers.clear();
        self.expressions.clear();
        self.return_column = return_column;
        self.cfa = row.cfa().clone();
        if let CfaRule::Expression(expression) = self.cfa {
            self.cfa = CfaRule::Expression(self.keep(expression, section)?);
        }
        for (register, how) in row.registers() {
            let Some(column) = arch.column(*register) else { continue };
            let mut how = how.clone();
            if let RegisterRule::Expression(expression) | RegisterRule::ValExpression(expression) = &mut how {
                *expression = self.keep(*expression, section)?;
            }
            self.registers.push((column, how));
        }
        Some(())
    }

    fn keep(&mut self, expression: UnwindExpression<usize>, section: &[u8]) -> Option<UnwindExpression<usize>> {
        let code = section.get(expression.offset..)?.get(..expression.length)?;
        let offset = self.expressions.len();
        if code.len() > MAX_EXPRESSION_SIZE {
            return None;
        }
        self.expressions.extend_from_slice(code);
        Some(UnwindExpression { offset, ..expression })
    }

    pub fn apply(&self, machine: &mut Machine<'_>) -> Result<u64, End> {
        let callee = *machine;
        let register = |register| callee.get(callee.arch.column(register).ok_or(End::MissingRegister)?);
        let run =
            |at: UnwindExpression<usize>, cfa| evaluate(&self.expressions[at.offset..][..at.length], cfa, &callee);
        let cfa = match self.cfa {
            CfaRule::RegisterAndOffset { register: base, offset } => register(base)?.wrapping_add_signed(offset),
            CfaRule::Expression(expression) => run(expression, None)?,
        };
        machine.set(callee.arch.stack_pointer(), cfa);
        for &(column, ref how) in &self.registers {
            match *how {
                RegisterRule::SameValue => {}
                RegisterRule::Offset(offset) => machine.restore(column, cfa.wrapping_add_signed(offset)),
                RegisterRule::ValOffset(offset) => machine.set(column, cfa.wrapping_add_signed(offset)),
                RegisterRule::Register(other) => machine.assign(column, register(other)),
                RegisterRule::Expression(expression) => match run(expression, Some(cfa)) {
                    // In the epilogue of a realigned frame, GCC's expressions go on using the frame pointer after it
                    // has been restored. They then point outside the frame, and the registers are already right.
                    Ok(address) if address >= cfa && !self.is_signal_frame && column != self.return_column => {}
                    Ok(address) => machine.restore(column, address),
                    failure => machine.assign(column, failure),
                },
                RegisterRule::ValExpression(expression) => machine.assign(column, run(expression, Some(cfa))),
                RegisterRule::Constant(value) => machine.set(column, value),
                _ if column == callee.arch.stack_pointer() => {}
                _ => machine.assign(column, Err(End::MissingRegister)),
            }
        }
        machine.get(self.return_column)
    }
}
