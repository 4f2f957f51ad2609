//! What a program did, instruction by instruction.

use std::borrow::Cow;
use std::ops::Range;

/// How a stretch of instructions ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Conditional {
        is_taken: bool,
    },
    Jump,
    IndirectJump,
    /// With the address after it.
    Call(u64),
    IndirectCall(u64),
    Return,
    /// A system call, or the way back from one or from an interrupt.
    Far,
}

#[derive(Clone, Debug)]
pub enum Action {
    /// Instructions up to a branch, as indices into [`Execution::ips`], and where the program went on.
    Block {
        ips: Range<usize>,
        ending: Ending,
        next: u64,
    },
    Exec {
        comm: String,
        is_64_bit: bool,
    },
    Map(Mapping),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    pub addresses: Range<u64>,
    pub offset: u64,
    pub path: String,
}

#[derive(Clone, Debug, Default)]
pub struct Execution {
    /// The address of every instruction that ran.
    pub ips: Vec<u64>,
    pub actions: Vec<Action>,
}

impl Execution {
    /// The same, up to the first end of a block that is at least `count` instructions in.
    pub fn first(&self, count: u64) -> Cow<'_, Self> {
        let is_beyond = |action: &Action| matches!(action, Action::Block { ips, .. } if ips.start as u64 >= count);
        match self.actions.last() {
            Some(last) if is_beyond(last) => {
                let actions = self.actions.iter().take_while(|action| !is_beyond(action)).cloned().collect();
                Cow::Owned(Self { ips: self.ips.clone(), actions })
            }
            _ => Cow::Borrowed(self),
        }
    }
}

/// The ending that the instruction in `bytes` at `ip` makes, if it is a branch. `next` is where the program went on,
/// and `stack_top` what it then had on its stack. This owes nothing to the disassembler that is being tested.
pub(super) fn classify(
    bytes: &[u8],
    is_64_bit: bool,
    ip: u64,
    next: u64,
    stack_top: impl FnOnce() -> u64,
) -> Option<Ending> {
    let is_prefix = |byte: &&u8| {
        matches!(**byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3)
            || (is_64_bit && **byte >> 4 == 4)
    };
    let prefixes = bytes.iter().take_while(is_prefix).count();
    let conditional = |length: u64| Ending::Conditional { is_taken: next != ip + prefixes as u64 + length };
    Some(match bytes[prefixes..] {
        [0x70..=0x7f | 0xe0..=0xe3, ..] => conditional(2),
        [0x0f, 0x80..=0x8f, ..] => conditional(6),
        [0xe9 | 0xeb, ..] => Ending::Jump,
        [0xe8, ..] => Ending::Call(stack_top()),
        [0xc2 | 0xc3, ..] => Ending::Return,
        [0xff, modrm, ..] if modrm >> 3 & 7 == 2 => Ending::IndirectCall(stack_top()),
        [0xff, modrm, ..] if modrm >> 3 & 7 == 4 => Ending::IndirectJump,
        [0x0f, 0x05, ..] | [0xcd, 0x80, ..] => Ending::Far,
        _ => return None,
    })
}
