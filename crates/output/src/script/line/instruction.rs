//! The fields `insnlen`, `insn` and `disasm`: the instruction at a sample's address.

use fastreport_passes::instructions::InstructionReader;
use fastreport_passes::model::Sample;
use fastreport_passes::recording::Recording;
use fastreport_passes::resolve::Locator;

use crate::script::fields::{Field, Fields};
use crate::text::Append;

pub(super) struct InstructionPrinter<'a> {
    reader: InstructionReader<'a>,
    text: String,
}

impl<'a> InstructionPrinter<'a> {
    pub fn new(recording: &'a Recording) -> Self {
        Self { reader: InstructionReader::new(recording), text: String::new() }
    }

    #[inline]
    pub fn is_needed(fields: Fields) -> bool {
        fields.has(Field::InstructionLength) || fields.has(Field::InstructionBytes) || fields.has(Field::Disassembly)
    }

    /// An instruction whose code is not to be had has the length 0, and neither bytes nor text.
    pub fn write(&mut self, out: &mut Vec<u8>, fields: Fields, sample: &Sample<'_>, locator: &mut Locator<'_>) {
        let instruction = self.reader.read(sample);
        if fields.has(Field::InstructionLength) {
            out.bytes(" ilen: ").decimal(instruction.as_ref().map_or(0, |instruction| instruction.bytes.len() as u64));
        }
        let Some(instruction) = instruction else { return };
        if fields.has(Field::InstructionBytes) {
            out.bytes(" insn:");
            for &byte in instruction.bytes {
                out.bytes(" ").hex(byte.into(), 2, b'0');
            }
        }
        if !fields.has(Field::Disassembly) {
            return;
        }
        self.text.clear();
        instruction.write(&mut self.text);
        out.bytes("\t\t").bytes(&self.text);
        let target = instruction.target.map(|target| locator.locate_in_either_mode(sample, target));
        if let Some((function, offset)) = target.and_then(|target| Some((target.function?, target.symbol_offset))) {
            out.bytes(" <").bytes(locator.catalog().function_name(function).safe());
            if offset != 0 {
                out.bytes("+0x").hex(offset.into(), 0, b' ');
            }
            out.bytes(">");
        }
    }
}
