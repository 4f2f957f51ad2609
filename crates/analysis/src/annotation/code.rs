//! A function's bytes as instructions, with their source lines and the names of what they refer to.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::ops::Range;

use fastreport_disassemble::{Arch, Disassembler, Flow, Syntax};
use fastreport_image::ObjectId;
use fastreport_passes::model::{FunctionId, InlineStackId};
use fastreport_passes::recording::Recording;
use fastreport_passes::resolve::Object;
use fastreport_units::{ElfAddr, ObjectAddr, Span};

/// Nothing that a compiler makes is larger. A damaged symbol table can claim gigabytes.
const LARGEST_FUNCTION: u64 = 16 << 20;

pub struct Instruction {
    /// Its bytes, counted from the start of the function.
    pub bytes: Range<usize>,
    /// As objdump writes it, without the names of addresses.
    pub text: String,
    pub flow: Flow,
    /// Where a direct jump or call leads. The text ends with its address.
    pub target: Option<Target>,
    /// The data that it addresses relative to itself.
    pub reference: Option<Target>,
    /// Its source line, and the calls that it is inlined through.
    pub lines: Option<InlineStackId>,
    /// How many jumps of the function lead here.
    pub jumps_here: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct Target {
    pub address: ElfAddr,
    /// The function or variable that it lies in.
    pub symbol: Option<FunctionId>,
    /// From the start of that.
    pub offset: u64,
    /// For a jump within the function, the index of the instruction that it leads to.
    pub instruction: Option<usize>,
}

/// The code of one function.
pub(super) struct Code<'a> {
    object: &'a Object,
    span: Span<ObjectAddr>,
    arch: Arch,
    pub start: ElfAddr,
    pub bytes: &'a [u8],
}

pub(super) fn locate(recording: &Recording, object: ObjectId, span: Span<ObjectAddr>) -> Result<Code<'_>, String> {
    let machine = &recording.machine;
    let object = machine.object(object);
    let code = object.function_code(span)?;
    let arch = match code.machine {
        Some(machine) => Arch::of_elf(machine.number, machine.is_64_bit),
        None => Arch::of_uname(&machine.arch),
    };
    let arch = arch.ok_or("only x86, AArch64 and RISC-V code can be disassembled")?;
    if span.length() > LARGEST_FUNCTION {
        return Err(format!("its symbol table claims a function of {} bytes", span.length()));
    }
    Ok(Code { object, span, arch, start: code.start, bytes: code.bytes })
}

impl Code<'_> {
    /// `sampled` are offsets at which instructions are known to start.
    pub fn disassemble(
        &self,
        recording: &Recording,
        function: FunctionId,
        sampled: &BTreeSet<usize>,
        syntax: Syntax,
    ) -> Vec<Instruction> {
        let catalog = &*recording.machine.catalog;
        let name = |address: u64| {
            let address = ElfAddr(address);
            let offset = address.offset_from(self.start);
            let found = if offset < self.span.length() {
                Some((function, offset))
            } else {
                self.object.symbol_at(catalog, address)
            };
            let (symbol, offset) = found.unzip();
            Target { address, symbol, offset: offset.unwrap_or(0), instruction: None }
        };
        let mut disassembler = Disassembler::new(self.arch, syntax);
        let mut instructions = Vec::new();
        // After bytes that mean nothing, x86 may be read out of step, until a sample shows where an instruction starts.
        let mut is_in_doubt = false;
        let mut start = 0;
        let mut text = String::new();
        while let Some(mut decoded) =
            disassembler.write(&self.bytes[start..], self.start.wrapping_add(start as u64).0, &mut text)
        {
            let mut end = self.bytes.len().min(start + usize::from(decoded.length));
            is_in_doubt = decoded.flow == Flow::Unknown || (is_in_doubt && !sampled.contains(&start));
            if is_in_doubt && let Some(&known) = sampled.range(start + 1..end).next() {
                end = known;
                text = as_data(&self.bytes[start..end]);
                decoded.flow = Flow::Unknown;
                decoded.target = None;
                decoded.reference = None;
            }
            instructions.push(Instruction {
                bytes: start..end,
                text: std::mem::take(&mut text),
                flow: decoded.flow,
                target: decoded.target.map(name),
                reference: decoded.reference.map(name),
                lines: self.object.inline_stack(
                    catalog,
                    self.span.start.wrapping_add(start as u64),
                    Some(function),
                    true,
                ),
                jumps_here: 0,
            });
            start = end;
        }
        link_jumps(&mut instructions, function);
        instructions
    }
}

fn as_data(bytes: &[u8]) -> String {
    let mut text = String::new();
    for byte in bytes {
        let before = if text.is_empty() { ".byte " } else { "," };
        _ = write!(text, "{before}{byte:#04x}");
    }
    text
}

fn link_jumps(instructions: &mut [Instruction], function: FunctionId) {
    for index in 0..instructions.len() {
        if matches!(instructions[index].flow, Flow::Jump | Flow::ConditionalJump)
            && let Some(target) = instructions[index].target
            && target.symbol == Some(function)
            && let Some(found) = index_at(instructions, target.offset)
        {
            instructions[index].target = Some(Target { instruction: Some(found), ..target });
            instructions[found].jumps_here += 1;
        }
    }
}

/// The instruction that holds the byte at `offset`.
pub(super) fn index_at(instructions: &[Instruction], offset: u64) -> Option<usize> {
    let index = instructions.partition_point(|instruction| instruction.bytes.end as u64 <= offset);
    (index < instructions.len()).then_some(index)
}
