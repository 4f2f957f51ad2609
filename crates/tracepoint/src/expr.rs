//! The arguments of a `print fmt`, and their values as numbers or as text.
//!
//! Evaluation cannot fail: what lies outside the sample is zero or empty. The parser bounds the depth of a tree.

use crate::data::Kernel;
use crate::slot::{Integer, Shape, Slot, read_unsigned};
use crate::text::{decimal, digits, hex_bytes, joined, prefixed_hex, until_nul};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operator {
    Multiply,
    Divide,
    Remainder,
    Add,
    Subtract,
    ShiftLeft,
    ShiftRight,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    Equal,
    NotEqual,
    BitAnd,
    BitXor,
    BitOr,
    And,
    Or,
}

impl Operator {
    /// Results keep all 64 bits, since the width of an operand cast to an unknown typedef is a guess.
    pub fn apply(self, operands: Integer, left: u64, right: u64) -> u64 {
        let exact = |value| {
            let value = operands.convert(value);
            if operands.signed { i128::from(value.cast_signed()) } else { i128::from(value) }
        };
        match self {
            Self::Multiply => left.wrapping_mul(right),
            Self::Divide => exact(left).checked_div(exact(right)).unwrap_or(0) as u64,
            Self::Remainder => exact(left).checked_rem(exact(right)).unwrap_or(0) as u64,
            Self::Add => left.wrapping_add(right),
            Self::Subtract => left.wrapping_sub(right),
            Self::ShiftLeft => left << (right % 64),
            Self::ShiftRight => (exact(left) >> (right % 64)) as u64,
            Self::Less => (exact(left) < exact(right)).into(),
            Self::LessOrEqual => (exact(left) <= exact(right)).into(),
            Self::Greater => (exact(left) > exact(right)).into(),
            Self::GreaterOrEqual => (exact(left) >= exact(right)).into(),
            Self::Equal => (exact(left) == exact(right)).into(),
            Self::NotEqual => (exact(left) != exact(right)).into(),
            Self::BitAnd => left & right,
            Self::BitXor => left ^ right,
            Self::BitOr => left | right,
            Self::And => (left != 0 && right != 0).into(),
            Self::Or => (left != 0 || right != 0).into(),
        }
    }
}

pub(crate) type Names = Vec<(u64, Vec<u8>)>;

#[derive(Debug)]
pub(crate) enum Expr {
    Constant(u64),
    /// A kernel variable or enumerator, whose value the recording does not hold. It counts as zero.
    Unknown,
    Text(Vec<u8>),
    Field(Slot),
    Element(Slot, Box<Expr>),
    Length(Slot),
    Cast(Integer, Box<Expr>),
    SwapBytes(Integer, Box<Expr>),
    Binary(Operator, Integer, Box<[Expr; 2]>),
    Choice(Box<[Expr; 3]>),
    Flags {
        value: Box<Expr>,
        width: Integer,
        separator: Vec<u8>,
        names: Names,
    },
    Symbolic {
        value: Box<Expr>,
        width: Integer,
        names: Names,
    },
    Hex {
        data: Slot,
        length: Box<Expr>,
        separator: &'static [u8],
    },
    Array {
        data: Slot,
        count: Box<Expr>,
        element_size: u8,
    },
    Bitmask(Slot),
    CpuList(Slot),
}

impl Expr {
    /// The field that this is, casts aside.
    pub fn slot(&self) -> Option<Slot> {
        match self {
            Self::Field(slot) => Some(*slot),
            Self::Cast(_, inner) => inner.slot(),
            _ => None,
        }
    }

    pub fn number(&self, raw: &[u8]) -> u64 {
        match self {
            Self::Constant(value) => *value,
            Self::Field(slot) => slot.integer(raw).unwrap_or(0),
            Self::Element(slot, index) => slot.element_at(raw, index.number(raw)).unwrap_or(0),
            Self::Length(slot) => slot.bytes(raw).len() as u64,
            Self::Cast(to, inner) => to.convert(inner.number(raw)),
            Self::SwapBytes(width, inner) => inner.number(raw).swap_bytes() >> (64 - 8 * width.size),
            Self::Binary(operator, operands, sides) => {
                operator.apply(*operands, sides[0].number(raw), sides[1].number(raw))
            }
            Self::Choice(parts) => choose(parts, raw).number(raw),
            _ => 0,
        }
    }

    /// The bytes that this points to.
    pub fn bytes<'a>(&self, raw: &'a [u8]) -> &'a [u8] {
        match self {
            Self::Field(slot) => slot.bytes(raw),
            Self::Cast(_, inner) => inner.bytes(raw),
            Self::Choice(parts) => choose(parts, raw).bytes(raw),
            _ => &[],
        }
    }

    pub fn text(&self, raw: &[u8], kernel: &Kernel, out: &mut Vec<u8>) {
        match self {
            Self::Text(text) => out.extend_from_slice(text),
            Self::Field(slot) if slot.shape == Shape::Scalar && slot.size == u32::from(kernel.long_size) => {
                let address = slot.element.unsigned().convert(self.number(raw));
                match kernel.strings.get(&address) {
                    Some(string) => out.extend_from_slice(string),
                    None => digits::<16>(address, 1, out),
                }
            }
            Self::Field(slot) => out.extend_from_slice(until_nul(slot.bytes(raw))),
            Self::Cast(_, inner) => inner.text(raw, kernel, out),
            Self::Choice(parts) => choose(parts, raw).text(raw, kernel, out),
            Self::Flags { value, width, separator, names } => {
                flags(width.convert(value.number(raw)), separator, names, out);
            }
            Self::Symbolic { value, width, names } => {
                let value = width.convert(value.number(raw));
                match names.iter().find(|(known, _)| *known == value) {
                    Some((_, name)) => out.extend_from_slice(name),
                    None => prefixed_hex(value, out),
                }
            }
            Self::Hex { data, length, separator } => {
                hex_bytes(data.bytes(raw).iter().take(length.count(raw)), separator, out);
            }
            Self::Array { data, count, element_size } => {
                let elements = data.bytes(raw).chunks_exact((*element_size).into()).take(count.count(raw));
                out.push(b'{');
                joined(elements, b",", out, |bytes, out| prefixed_hex(read_unsigned(bytes, kernel.big_endian), out));
                out.push(b'}');
            }
            Self::Bitmask(slot) => Bitmap::new(slot.bytes(raw), None, kernel).hex(out),
            Self::CpuList(slot) => Bitmap::new(slot.bytes(raw), None, kernel).list(out),
            _ => {}
        }
    }

    fn count(&self, raw: &[u8]) -> usize {
        usize::try_from(self.number(raw) as i32).unwrap_or(0)
    }
}

fn choose<'a>([test, yes, no]: &'a [Expr; 3], raw: &[u8]) -> &'a Expr {
    if test.number(raw) != 0 { yes } else { no }
}

fn flags(all: u64, separator: &[u8], names: &Names, out: &mut Vec<u8>) {
    let mut left = all;
    for (mask, name) in names {
        if *mask != 0 && left & mask == *mask {
            if left != all {
                out.extend_from_slice(separator);
            }
            out.extend_from_slice(name);
            left &= !mask;
        }
    }
    if left != 0 {
        if left != all {
            out.extend_from_slice(separator);
        }
        prefixed_hex(left, out);
    }
}

/// A kernel bitmap: an array of `long`, lowest bits first.
pub(crate) struct Bitmap<'a> {
    bytes: &'a [u8],
    bits: usize,
    /// What to xor a byte's index with to undo the byte order.
    flip: usize,
}

impl<'a> Bitmap<'a> {
    pub fn new(bytes: &'a [u8], bits: Option<usize>, kernel: &Kernel) -> Self {
        let flip = if kernel.big_endian { usize::from(kernel.long_size) - 1 } else { 0 };
        Self { bytes, bits: bits.unwrap_or(usize::MAX).min(bytes.len() * 8), flip }
    }

    fn byte(&self, index: usize) -> u8 {
        self.bytes.get(index ^ self.flip).copied().unwrap_or(0)
    }

    pub fn hex(&self, out: &mut Vec<u8>) {
        for index in (0..self.bits.div_ceil(8)).rev() {
            digits::<16>(self.byte(index).into(), 2, out);
            if index > 0 && index % 4 == 0 {
                out.push(b',');
            }
        }
    }

    pub fn list(&self, out: &mut Vec<u8>) {
        let mut set = (0..self.bits).filter(|bit| self.byte(bit / 8) >> (bit % 8) & 1 != 0).peekable();
        let runs = std::iter::from_fn(|| {
            let first = set.next()?;
            let mut last = first;
            while set.next_if_eq(&(last + 1)).is_some() {
                last += 1;
            }
            Some((first, last))
        });
        joined(runs, b",", out, |(first, last), out| {
            decimal(first as u64, out);
            if last > first {
                out.push(b'-');
                decimal(last as u64, out);
            }
        });
    }
}
