//! AArch64's control flow, which a few fixed bit patterns give.

use crate::instruction::{Flow, Instruction, relative};

pub(crate) fn decode(bytes: &[u8], address: u64) -> Instruction {
    let Some(word) = bytes.first_chunk().copied().map(u32::from_le_bytes) else {
        return Instruction::new(bytes.len() as u8, Flow::Unknown);
    };
    let words_away = |shift: u32, bits: u32| Some(relative(address, word >> shift << 2, bits + 2));
    let direct = |flow, target| Instruction { target, ..Instruction::new(4, flow) };
    let refers = |reference| Instruction { reference, ..Instruction::new(4, Flow::Next) };
    let adr_offset = word >> 5 << 2 | word >> 29 & 3;
    match word {
        _ if word >> 26 == 0b00_0101 => direct(Flow::Jump, words_away(0, 26)),
        _ if word >> 26 == 0b10_0101 => direct(Flow::Call, words_away(0, 26)),
        // b.cond, then cbz and cbnz, then tbz and tbnz.
        _ if word >> 24 == 0x54 || word >> 25 & 0x3f == 0x1a => direct(Flow::ConditionalJump, words_away(5, 19)),
        _ if word >> 25 & 0x3f == 0x1b => direct(Flow::ConditionalJump, words_away(5, 14)),
        // Through a register, with or without pointer authentication.
        _ if word >> 25 == 0x6b => Instruction::new(4, through_register(word)),
        _ if word & 0xffe0_001c == 0xd400_0000 && word & 3 != 0 => Instruction::new(4, Flow::SystemCall),
        _ if word & 0xffe0_001f == 0xd420_0000 => Instruction::new(4, Flow::Interrupt),
        // adr, then adrp, then a load of a literal.
        _ if word & 0x9f00_0000 == 0x1000_0000 => refers(Some(relative(address, adr_offset, 21))),
        _ if word & 0x9f00_0000 == 0x9000_0000 => refers(Some(relative(address >> 12, adr_offset, 21) << 12)),
        _ if word & 0x3b00_0000 == 0x1800_0000 => refers(words_away(5, 19)),
        _ => Instruction::new(4, Flow::Next),
    }
}

fn through_register(word: u32) -> Flow {
    match word >> 21 & 7 {
        0 => Flow::Jump,
        1 => Flow::Call,
        2 => Flow::Return,
        _ => Flow::InterruptReturn,
    }
}
