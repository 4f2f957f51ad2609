//! A compiled `print fmt`: literal text and conversions, in turn.

use std::sync::Arc;

use crate::conversion::{Conversion, take_while};
use crate::data::Kernel;
use crate::slot::Slot;
use crate::{Field, KernelSymbol, parser};

/// The most text that one sample can yield.
pub(crate) const MAX_OUTPUT: usize = 1 << 16;
const MAX_CONVERSIONS: usize = 1024;
/// The most conversions that make up one field's value.
const MAX_IN_VALUE: usize = 16;

#[derive(Clone, Debug)]
pub(crate) struct Program {
    /// Each conversion, with the text before it.
    steps: Vec<(Arc<[u8]>, Arc<Conversion>)>,
    tail: Arc<[u8]>,
    kernel: Arc<Kernel>,
}

impl Program {
    pub fn compile(text: &str, fields: &[Field], kernel: &Arc<Kernel>) -> Option<Self> {
        let (template, arguments) = parser::parse(text, fields, kernel)?;
        let mut template = template.as_slice();
        let mut arguments = arguments.into_iter();
        let mut steps = Vec::new();
        let mut literal = Vec::new();
        while steps.len() <= MAX_CONVERSIONS {
            literal.extend_from_slice(take_while(&mut template, |byte| *byte != b'%'));
            if template.split_off_first().is_none() {
                return Some(Self { steps, tail: literal.into(), kernel: kernel.clone() });
            } else if let Some(rest) = template.strip_prefix(b"%") {
                literal.push(b'%');
                template = rest;
            } else {
                let conversion = Conversion::parse(&mut template, &mut arguments, kernel.long_size)?;
                steps.push((std::mem::take(&mut literal).into(), Arc::new(conversion)));
            }
        }
        None
    }

    pub fn print(&self, raw: &[u8], kernel_symbol: &mut KernelSymbol<'_>, out: &mut Vec<u8>) {
        let limit = out.len() + MAX_OUTPUT;
        for (literal, conversion) in &self.steps {
            out.extend_from_slice(literal);
            conversion.print(raw, &self.kernel, kernel_symbol, out);
            if out.len() > limit {
                break;
            }
        }
        out.extend_from_slice(&self.tail);
        out.truncate(limit);
    }

    /// The part that prints from `name=` to the next space of the format.
    pub fn labelled(&self, name: &str) -> Option<Self> {
        let (index, prefix) = self.steps.iter().enumerate().find_map(|(index, (literal, _))| {
            let mut words = literal.rsplit(|byte| *byte == b' ');
            let value = words.next()?.strip_prefix(name.as_bytes())?;
            let starts_word = index == 0 || words.next().is_some();
            let prefix = value.strip_prefix(b"=").or_else(|| value.strip_prefix(b":"))?;
            starts_word.then_some((index, prefix))
        })?;
        let mut steps = vec![(prefix.into(), self.steps[index].1.clone())];
        let joined = self.steps[index + 1..].iter().take_while(|(literal, _)| !literal.contains(&b' '));
        steps.extend(joined.take(MAX_IN_VALUE).cloned());
        let mut after = &**self.steps.get(index + steps.len()).map_or(&self.tail, |(literal, _)| literal);
        let tail = take_while(&mut after, |byte| *byte != b' ').into();
        Some(Self { steps, tail, kernel: self.kernel.clone() })
    }

    /// The first conversion whose argument is just this field, with its `0x`.
    pub fn conversion_of(&self, slot: Slot) -> Option<Self> {
        let (literal, conversion) = self.steps.iter().find(|(_, step)| step.argument.slot() == Some(slot))?;
        let prefix: &[u8] = if literal.ends_with(b"0x") { b"0x" } else { b"" };
        Some(Self { steps: vec![(prefix.into(), conversion.clone())], tail: [].into(), kernel: self.kernel.clone() })
    }
}
