//! The two ways to write an instruction: as objdump does, and as perf's browser shortens that.

use std::fmt::Write;

use fastreport_analysis::annotation::{Flow, Instruction, Listing, Target};

/// `name+0x10`, if the address lies in a symbol.
pub(super) fn name(listing: &Listing, target: Target) -> Option<String> {
    let mut name = listing.catalog.function_name(target.symbol?).safe_string();
    if target.offset > 0 {
        _ = write!(name, "+{:#x}", target.offset);
    }
    Some(name)
}

/// With every address, and its name after it.
pub fn full(listing: &Listing, instruction: &Instruction) -> String {
    let mut text = instruction.text.clone();
    if let Some(reference) = instruction.reference {
        _ = write!(text, "        # {:x}", reference.address);
    }
    if let Some(name) = instruction.target.or(instruction.reference).and_then(|target| name(listing, target)) {
        _ = write!(text, " <{name}>");
    }
    text
}

/// With names in place of addresses, and offsets for jumps within the function. The mnemonic fills `width`.
pub fn short(listing: &Listing, instruction: &Instruction, width: usize) -> String {
    let (mnemonic, operands) = instruction.text.split_once(' ').unwrap_or((&instruction.text, ""));
    if instruction.text.split(' ').any(|word| matches!(word, "nop" | "nopw" | "nopl")) {
        return "nop".to_owned();
    }
    let mut operands = operands.trim_start().to_owned();
    if let Some(target) = instruction.target {
        let label = target.instruction.map(|index| format!("{:x}", listing.instructions[index].bytes.start));
        if let Some(label) = label.or_else(|| name(listing, target)) {
            operands.replace_range(operands.rfind([' ', ',']).map_or(0, |before| before + 1).., &label);
        }
    } else if let Some(reference) = instruction.reference {
        match (name(listing, reference), operands.find("(%rip)")) {
            (Some(name), Some(at)) => {
                let start = operands[..at].rfind([' ', ',', '*', ':']).map_or(0, |before| before + 1);
                operands.replace_range(start..at + "(%rip)".len(), &name);
            }
            (Some(name), None) => _ = write!(operands, "  # {name}"),
            (None, _) => _ = write!(operands, "  # {:x}", reference.address),
        }
    }
    if operands.is_empty() { mnemonic.to_owned() } else { format!("{mnemonic:width$} {operands}") }
}

/// The width at which [`short`] lines up the operands of a whole function.
pub fn mnemonic_width(listing: &Listing) -> usize {
    let mnemonics = listing.instructions.iter().filter_map(|instruction| instruction.text.split(' ').next());
    mnemonics.map(str::len).max().unwrap_or(0)
}

/// Where the instruction with this index leads.
pub fn arrow(listing: &Listing, index: usize) -> char {
    let instruction = &listing.instructions[index];
    match (instruction.flow, instruction.target.and_then(|target| target.instruction)) {
        (_, Some(target)) if target > index => '↓',
        (_, Some(_)) => '↑',
        (Flow::Call | Flow::Jump | Flow::ConditionalJump, None) => '→',
        (Flow::Return, None) => '←',
        _ => ' ',
    }
}

/// The bytes in hexadecimal, with spaces between them.
pub fn bytes(listing: &Listing, instruction: &Instruction) -> String {
    let bytes = listing.bytes[instruction.bytes.clone()].iter().map(|byte| format!("{byte:02x}"));
    bytes.collect::<Vec<_>>().join(" ")
}
