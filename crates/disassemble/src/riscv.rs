//! RISC-V's lengths and control flow. They follow from the base encoding, whatever extensions a program uses.

use crate::instruction::{Flow, Instruction, relative};

pub(crate) fn decode(bytes: &[u8], address: u64, is_64_bit: bool) -> Instruction {
    match *bytes {
        [low, high, ..] if low & 3 != 3 => compressed(u16::from_le_bytes([low, high]).into(), address, is_64_bit),
        [a, b, c, d, ..] => full(u32::from_le_bytes([a, b, c, d]), address),
        _ => Instruction::new(bytes.len() as u8, Flow::Unknown),
    }
}

fn full(word: u32, address: u64) -> Instruction {
    let destination = word >> 7 & 31;
    let source = word >> 15 & 31;
    let (flow, target) = match word & 0x7f {
        0x6f => {
            let offset = gather(word, &[(31, 1, 20), (21, 10, 1), (20, 1, 11), (12, 8, 12)]);
            (if is_link(destination) { Flow::Call } else { Flow::Jump }, Some(relative(address, offset, 21)))
        }
        0x63 => {
            let offset = gather(word, &[(31, 1, 12), (25, 6, 5), (8, 4, 1), (7, 1, 11)]);
            (Flow::ConditionalJump, Some(relative(address, offset, 13)))
        }
        0x67 if is_link(destination) => (Flow::Call, None),
        0x67 => (if is_link(source) { Flow::Return } else { Flow::Jump }, None),
        _ if word == 0x0000_0073 => (Flow::SystemCall, None),
        _ if word == 0x0010_0073 => (Flow::Interrupt, None),
        _ if matches!(word, 0x1020_0073 | 0x3020_0073) => (Flow::InterruptReturn, None),
        _ => (Flow::Next, None),
    };
    Instruction { target, ..Instruction::new(4, flow) }
}

fn compressed(word: u32, address: u64, is_64_bit: bool) -> Instruction {
    let far = || {
        let fields = [(12, 1, 11), (11, 1, 4), (9, 2, 8), (8, 1, 10), (7, 1, 6), (6, 1, 7), (3, 3, 1), (2, 1, 5)];
        Some(relative(address, gather(word, &fields), 12))
    };
    let source = word >> 7 & 31;
    let (flow, target) = match word & 0xe003 {
        0xa001 => (Flow::Jump, far()),
        0x2001 if !is_64_bit => (Flow::Call, far()),
        0xc001 | 0xe001 => {
            let offset = gather(word, &[(12, 1, 8), (10, 2, 3), (5, 2, 6), (3, 2, 1), (2, 1, 5)]);
            (Flow::ConditionalJump, Some(relative(address, offset, 9)))
        }
        _ if word == 0x9002 => (Flow::Interrupt, None),
        _ if word & 0xf07f == 0x9002 => (Flow::Call, None),
        _ if word & 0xf07f == 0x8002 => (if is_link(source) { Flow::Return } else { Flow::Jump }, None),
        _ => (Flow::Next, None),
    };
    Instruction { target, ..Instruction::new(2, flow) }
}

/// Whether a register is one of the two that hold return addresses.
fn is_link(register: u32) -> bool {
    matches!(register, 1 | 5)
}

/// Puts a scattered number together. Each field is its lowest bit in `word`, its width, and its lowest bit in the result.
fn gather(word: u32, fields: &[(u32, u32, u32)]) -> u32 {
    fields.iter().map(|&(from, width, to)| (word >> from & ((1 << width) - 1)) << to).sum()
}
