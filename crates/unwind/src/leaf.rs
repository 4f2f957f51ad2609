//! Rules for leaf functions that have no CFI, such as `memset` in musl.
//!
//! The instructions from the sampled one to a return show where the return address is. Any one way there will do, so
//! long as it makes no call and does nothing to the stack pointer that cannot be followed.

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};

use crate::arch::{Arch, LINK_REGISTER};
use crate::rule::Simple;

/// How many instructions are read, and how many branches followed, in the search for a return.
const MAX_INSTRUCTIONS: usize = 512;
const MAX_BRANCHES: usize = 32;

/// What an instruction does with the flow of control. Targets are file offsets.
enum Flow {
    Next(usize),
    Branch {
        target: usize,
        next: usize,
    },
    Return,
    /// This way shows nothing.
    Unknown,
}

/// What a way through the code has done to the stack so far.
#[derive(Clone, Copy, Default)]
struct Effects {
    /// The stack pointer, from its value in the sample.
    stack: i32,
    /// Where the frame pointer was popped from, if it was on the stack already in the sample.
    saved_frame_pointer: Option<i32>,
    /// The frame pointer has been changed and not popped since.
    frame_pointer_is_lost: bool,
}

/// The rule at `start` in a file.
pub(crate) fn rule(arch: Arch, file: &[u8], start: usize) -> Option<Simple> {
    // Each place is tried once. Those up to `tried` have been.
    let mut places = [(start, Effects::default()); MAX_BRANCHES];
    let mut count = 1;
    let mut tried = 1;
    let (mut at, mut effects) = places[0];
    for _ in 0..MAX_INSTRUCTIONS {
        let flow = if arch == Arch::Aarch64 { aarch64(file, at) } else { x86(arch, file, at, &mut effects) };
        let (next, target) = match flow {
            Flow::Return if effects.stack >= 0 && !effects.frame_pointer_is_lost => {
                return Simple::of_leaf(arch, effects.stack, effects.saved_frame_pointer);
            }
            Flow::Return | Flow::Unknown => (None, None),
            // Only a jump can lead backwards, and so into a loop.
            Flow::Next(target) if target <= at => (None, Some(target)),
            Flow::Next(next) => (Some(next), None),
            Flow::Branch { target, next } => (Some(next), Some(target)),
        };
        if let Some(target) = target
            && count < MAX_BRANCHES
            && places[..count].iter().all(|place| place.0 != target)
        {
            places[count] = (target, effects);
            count += 1;
        }
        if let Some(next) = next {
            at = next;
        } else {
            (at, effects) = *places[..count].get(tried)?;
            tried += 1;
        }
    }
    None
}

fn x86(arch: Arch, file: &[u8], at: usize, effects: &mut Effects) -> Flow {
    let word = i32::from(arch.word_size());
    let code = file.get(at..).unwrap_or_default();
    let instruction = Decoder::with_ip(8 * word as u32, code, at as u64, DecoderOptions::NONE).decode();
    let next = at + instruction.len();
    let target = instruction.near_branch_target() as usize;
    let is_direct = matches!(instruction.op0_kind(), OpKind::NearBranch32 | OpKind::NearBranch64);
    let first = instruction.op0_register();
    let sets_stack_pointer = matches!(first, Register::RSP | Register::ESP | Register::SP | Register::SPL);
    let sets_frame_pointer = matches!(first, Register::RBP | Register::EBP | Register::BP | Register::BPL);
    let moved = match instruction.mnemonic() {
        Mnemonic::Ret if instruction.op_count() == 0 => return Flow::Return,
        Mnemonic::Jmp if is_direct => return Flow::Next(target),
        Mnemonic::Cmp | Mnemonic::Test => Some(0),
        // A push after a pop would overwrite what the sample's stack holds.
        Mnemonic::Push if effects.stack <= 0 => Some(-word),
        Mnemonic::Pop if !sets_stack_pointer => {
            if sets_frame_pointer {
                effects.frame_pointer_is_lost = false;
                effects.saved_frame_pointer = (effects.stack >= 0).then_some(effects.stack);
            }
            Some(word)
        }
        Mnemonic::Add if sets_stack_pointer => immediate(&instruction),
        Mnemonic::Sub if sets_stack_pointer => immediate(&instruction).and_then(i32::checked_neg),
        mnemonic if sets_stack_pointer || ends_way(mnemonic) => None,
        _ if is_direct => return Flow::Branch { target, next },
        _ => {
            effects.frame_pointer_is_lost |= sets_frame_pointer;
            Some(0)
        }
    };
    let Some(stack) = moved.and_then(|moved| effects.stack.checked_add(moved)) else { return Flow::Unknown };
    effects.stack = stack;
    Flow::Next(next)
}

fn immediate(instruction: &Instruction) -> Option<i32> {
    instruction.try_immediate(1).ok().map(|value| value as i32)
}

/// Calls, indirect jumps, traps, and the rarer ways to move the stack pointer.
fn ends_way(mnemonic: Mnemonic) -> bool {
    use Mnemonic::*;
    matches!(
        mnemonic,
        INVALID
            | Call
            | Jmp
            | Ret
            | Retf
            | Iretd
            | Iretq
            | Hlt
            | Int3
            | Ud0
            | Ud1
            | Ud2
            | Sysenter
            | Enter
            | Leave
            | Push
            | Pushad
            | Pushfd
            | Pushfq
            | Popad
            | Popfd
            | Popfq
    )
}

/// Follows only code that leaves the stack pointer and the link register alone.
fn aarch64(file: &[u8], at: usize) -> Flow {
    const STACK_POINTER: u32 = 31;
    let Some(word) = file.get(at..).and_then(<[u8]>::first_chunk) else { return Flow::Unknown };
    let word = u32::from_le_bytes(*word);
    let register = |bit: u32| word >> bit & 31;
    let is_link = |bit| register(bit) == u32::from(LINK_REGISTER);
    let target = |low: u32, bits: u32| {
        let instructions = (word << (32 - low - bits)).cast_signed() >> (32 - bits);
        at.wrapping_add_signed(4 * instructions as isize)
    };
    let next = at + 4;
    let is_harmless = match word >> 24 {
        // ret, retaa and retab
        _ if matches!(word, 0xd65f_03c0 | 0xd65f_0bff | 0xd65f_0fff) => return Flow::Return,
        // b; b.cond, cbz and cbnz; tbz and tbnz
        0x14..=0x17 => return Flow::Next(target(0, 26)),
        0x54 | 0x34 | 0x35 | 0xb4 | 0xb5 => return Flow::Branch { target: target(5, 19), next },
        0x36 | 0x37 | 0xb6 | 0xb7 => return Flow::Branch { target: target(5, 14), next },
        // udf, bl, and branches to a register
        0x00 | 0x94..=0x97 | 0xd6 | 0xd7 => false,
        // Of the exceptions, only svc comes back.
        0xd4 => word & 0x00e0_001f == 1,
        // Loads and stores: of pairs, and of single registers.
        top if top & 0x3a == 0x28 => register(5) != STACK_POINTER && !is_link(0) && !is_link(10),
        top if top & 0x0a == 0x08 => register(5) != STACK_POINTER && !is_link(0),
        // In these, register 31 is the stack pointer: add and sub, logic with an immediate, and addvl.
        top if matches!(top & 0x3f, 0x11 | 0x0b) || matches!(top & 0x7f, 0x12 | 0x32 | 0x52) || top == 0x04 => {
            register(0) != STACK_POINTER && !is_link(0)
        }
        _ => !is_link(0),
    };
    if is_harmless { Flow::Next(next) } else { Flow::Unknown }
}
