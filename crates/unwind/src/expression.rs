//! DWARF expressions over a frame's registers and the stack copy.

use gimli::{Encoding, Evaluation, EvaluationResult, EvaluationStorage, Format, LittleEndian, Location, Piece, Value};

use crate::cfi::Slice;
use crate::end::End;
use crate::machine::Machine;

const MAX_OPERATIONS: u32 = 256;

struct Inline;

impl<'a> EvaluationStorage<Slice<'a>> for Inline {
    type Stack = [Value; 16];
    type ExpressionStack = [(Slice<'a>, Slice<'a>); 0];
    type Result = [Piece<Slice<'a>>; 1];
}

/// A register's expression starts with the frame address on its stack; that of the frame address with nothing.
pub(crate) fn evaluate(code: &[u8], cfa: Option<u64>, machine: &Machine<'_>) -> Result<u64, End> {
    let encoding = Encoding { address_size: machine.arch.word_size(), format: Format::Dwarf32, version: 4 };
    let mut evaluation = Evaluation::<_, Inline>::new_in(Slice::new(code, LittleEndian), encoding);
    evaluation.set_max_iterations(MAX_OPERATIONS);
    if let Some(cfa) = cfa {
        evaluation.set_initial_value(cfa);
    }
    let mut progress = evaluation.evaluate();
    loop {
        progress = match progress.map_err(|_| End::BadRule)? {
            EvaluationResult::Complete => break,
            EvaluationResult::RequiresRegister { register, .. } => {
                let column = machine.arch.column(register).ok_or(End::MissingRegister)?;
                evaluation.resume_with_register(Value::Generic(machine.get(column)?))
            }
            EvaluationResult::RequiresMemory { address, size, .. } => {
                let bytes = machine.bytes_from(address).get(..size.into()).ok_or(End::CopyRanOut)?;
                let value = bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte));
                evaluation.resume_with_memory(Value::Generic(value))
            }
            _ => return Err(End::BadRule),
        };
    }
    match evaluation.as_result() {
        [Piece { location: Location::Address { address }, .. }] => Ok(*address),
        _ => Err(End::BadRule),
    }
}
