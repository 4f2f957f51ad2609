//! One `field:` line of a format.

use crate::KernelSymbol;
use crate::data::Kernel;
use crate::lexer::is_word;
use crate::program::Program;
use crate::slot::{Integer, Shape, Slot};
use crate::text::{decimal, hex_bytes, prefixed_hex, until_nul};

/// What a field holds, by its declaration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueType {
    Integer { signed: bool },
    Integers { signed: bool },
    Text,
}

/// A named value in a tracepoint's samples.
#[derive(Clone, Debug)]
pub struct Field {
    name: Box<str>,
    pub(crate) slot: Slot,
    may_be_text: bool,
    is_char: bool,
    prefers_hex: bool,
    /// What the event's text shows after `name=`.
    labelled: Option<Program>,
    /// How the event's text converts the bare value.
    conversion: Option<Program>,
}

impl Field {
    /// Parses `unsigned long args[6]; offset:16; size:48; signed:0;`. Old kernels omit the last part.
    pub(crate) fn parse(line: &str, kernel: &Kernel) -> Option<Self> {
        let (declaration, attributes) = line.split_once(';')?;
        let attribute = |key| attributes.split(';').find_map(|part| part.trim().strip_prefix(key)?.parse::<u32>().ok());
        let offset = attribute("offset:")?;
        let size = attribute("size:")?;
        let declaration = declaration.trim();
        let bounds = declaration.strip_suffix(']').and_then(|open| open.split_once('['));
        let head = bounds.map_or(declaration, |(head, _)| head.trim_end());
        let (kind, name) = head.split_at(head.trim_end_matches(is_word).len());
        let shape = match kind.split(' ').next() {
            Some("__data_loc") => Shape::DataLoc,
            Some("__rel_loc") => Shape::RelLoc,
            _ if declaration.contains('[') || !matches!(size, 1 | 2 | 4 | 8) => Shape::Array,
            _ => Shape::Scalar,
        };
        let is_pointer = kind.contains('*');
        let words = kind.split(|c| !is_word(c)).filter(|word| !word.is_empty() && !word.ends_with("_loc"));
        let named = Integer::named(words, kernel.long_size);
        let element_size = match shape {
            Shape::Scalar => Some(size),
            _ if is_pointer => Some(kernel.long_size.into()),
            _ if shape == Shape::Array => bounds.and_then(|(_, count)| size.checked_div(count.parse().ok()?)),
            _ => None,
        };
        let element_size = element_size.filter(|size| matches!(size, 1 | 2 | 4 | 8)).map(|size| size as u8);
        let element = Integer {
            size: element_size.or(named.map(|named| named.size)).unwrap_or(1),
            signed: attribute("signed:").map_or(named.is_some_and(|named| named.signed), |signed| signed != 0),
        };
        Some(Self {
            name: name.into(),
            slot: Slot { offset, size, shape, element, big_endian: kernel.big_endian },
            may_be_text: ["char", "u8", "s8"].iter().any(|word| kind.contains(word)),
            is_char: !is_pointer
                && kind.split(|c| !is_word(c)).any(|word| word == "char")
                && !kind.contains("unsigned"),
            prefers_hex: is_pointer || (kind.contains("long") && !(element.signed && size == 8)),
            labelled: None,
            conversion: None,
        })
    }

    pub(crate) fn follow(&mut self, program: &Program) {
        self.labelled = program.labelled(&self.name);
        self.conversion = (self.slot.shape == Shape::Scalar).then(|| program.conversion_of(self.slot)).flatten();
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The value, sign-extended if the field is signed. `None` for arrays and strings, or if the sample is too short.
    #[inline]
    pub fn integer(&self, raw: &[u8]) -> Option<i64> {
        if self.slot.shape == Shape::Scalar { self.slot.integer(raw).map(u64::cast_signed) } else { None }
    }

    pub fn value_type(&self) -> ValueType {
        let signed = self.slot.element.signed;
        match self.slot.shape {
            Shape::Scalar => ValueType::Integer { signed },
            _ if self.is_char => ValueType::Text,
            _ => ValueType::Integers { signed },
        }
    }

    /// The elements of an array, as far as the sample has them.
    pub fn integers(&self, raw: &[u8]) -> impl Iterator<Item = i64> {
        (0..).map_while(|index| self.slot.element_at(raw, index)).map(u64::cast_signed)
    }

    /// The bytes of a string, without its NUL.
    pub fn text<'a>(&self, raw: &'a [u8]) -> &'a [u8] {
        until_nul(self.slot.bytes(raw))
    }

    /// Appends the cell of `perf report -s FIELD`: what the event's text shows after `FIELD=`, else the value.
    pub fn print(&self, raw: &[u8], out: &mut Vec<u8>) {
        self.print_with_symbols(raw, &mut |_, _| None, out);
    }

    /// As [`print`](Self::print), but names the address in a field shown with `%ps` or `%pS`.
    pub fn print_with_symbols(&self, raw: &[u8], kernel_symbol: &mut KernelSymbol<'_>, out: &mut Vec<u8>) {
        match self.labelled.as_ref().or(self.conversion.as_ref()) {
            Some(program) => program.print(raw, kernel_symbol, out),
            None => self.print_by_type(raw, out),
        }
    }

    /// Appends the cell of `perf report -s FIELD/raw`: the value, with no flag or state turned into a name.
    pub fn print_raw(&self, raw: &[u8], kernel_symbol: &mut KernelSymbol<'_>, out: &mut Vec<u8>) {
        match &self.conversion {
            Some(program) => program.print(raw, kernel_symbol, out),
            None => self.print_by_type(raw, out),
        }
    }

    fn print_by_type(&self, raw: &[u8], out: &mut Vec<u8>) {
        if self.slot.shape != Shape::Scalar {
            let bytes = self.slot.bytes(raw);
            let is_text = |text: &str| text.chars().all(|c| !c.is_control() || c.is_ascii_whitespace());
            if self.may_be_text && str::from_utf8(until_nul(bytes)).is_ok_and(is_text) {
                out.extend_from_slice(until_nul(bytes));
            } else {
                out.extend_from_slice(b"ARRAY[");
                hex_bytes(bytes, b", ", out);
                out.push(b']');
            }
            return;
        }
        let Some(value) = self.slot.integer(raw) else { return };
        let Integer { size, signed } = self.slot.element;
        if self.prefers_hex {
            prefixed_hex(self.slot.element.unsigned().convert(value), out);
        } else if signed && value.cast_signed() < 0 {
            out.push(b'-');
            decimal(value.wrapping_neg(), out);
        } else {
            // perf gives a `short` two columns.
            out.extend((signed && size == 2 && value < 10).then_some(b' '));
            decimal(value, out);
        }
    }
}
