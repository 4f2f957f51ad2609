//! One `%` conversion of a printf string, with its arguments.

use crate::KernelSymbol;
use crate::data::Kernel;
use crate::expr::Expr;
use crate::pointer::Pointer;
use crate::slot::Integer;
use crate::text::{digits, insert};

/// The most padding that a format or a sample can ask for.
const MAX_WIDTH: usize = 1024;

#[derive(Debug)]
enum Kind {
    Number { letter: u8, kind: Integer },
    Char,
    String,
    Pointer(Pointer),
}

#[derive(Debug, Default)]
struct Flags {
    left: bool,
    zeros: bool,
    alternate: bool,
    /// What precedes a signed number that is not negative.
    plus: Option<u8>,
}

#[derive(Debug)]
pub(crate) struct Conversion {
    flags: Flags,
    width: Option<Expr>,
    precision: Option<Expr>,
    kind: Kind,
    pub argument: Expr,
}

impl Conversion {
    /// Takes what follows a `%` from `text`, and what it needs from `arguments`.
    pub fn parse(text: &mut &[u8], arguments: &mut impl Iterator<Item = Expr>, long_size: u8) -> Option<Self> {
        let mut flags = Flags::default();
        for flag in take_while(text, |byte| b"-0#+ ".contains(byte)) {
            match flag {
                b'-' => flags.left = true,
                b'0' => flags.zeros = true,
                b'#' => flags.alternate = true,
                _ => flags.plus = flags.plus.max(Some(*flag)),
            }
        }
        let width = amount(text, arguments);
        let has_precision = !take_while(text, |byte| *byte == b'.').is_empty();
        let precision = has_precision.then(|| amount(text, arguments).unwrap_or(Expr::Constant(0)));
        let size = match take_while(text, |byte| b"hlLqjzZt".contains(byte)) {
            b"" => 4,
            b"hh" => 1,
            b"h" => 2,
            b"l" | b"z" | b"Z" | b"t" => long_size,
            _ => 8,
        };
        let kind = match *text.split_off_first()? {
            b'd' | b'i' => Kind::Number { letter: b'd', kind: Integer { size, signed: true } },
            letter @ (b'u' | b'o' | b'x' | b'X') => Kind::Number { letter, kind: Integer { size, signed: false } },
            b'c' => Kind::Char,
            b's' => Kind::String,
            b'p' => Kind::Pointer(Pointer::parse(take_while(text, u8::is_ascii_alphanumeric))),
            _ => return None,
        };
        Some(Self { flags, width, precision, kind, argument: arguments.next()? })
    }

    pub fn print(&self, raw: &[u8], kernel: &Kernel, kernel_symbol: &mut KernelSymbol<'_>, out: &mut Vec<u8>) {
        let start = out.len();
        let asked = self.width.as_ref().map(|width| width.number(raw) as i32);
        let width = asked.map(|width| width.unsigned_abs() as usize);
        let left = self.flags.left || asked.is_some_and(i32::is_negative);
        let padded = width.unwrap_or(0).min(MAX_WIDTH);
        let precision = self.precision.as_ref().and_then(|amount| usize::try_from(amount.number(raw) as i32).ok());
        match &self.kind {
            Kind::Number { letter, kind } => {
                let value = kind.convert(self.argument.number(raw));
                let first_digit = self.number(*letter, value, precision.unwrap_or(1).min(MAX_WIDTH), out);
                if self.flags.zeros && !left && precision.is_none() {
                    insert(b'0', padded.saturating_sub(out.len() - start), first_digit, out);
                }
            }
            Kind::Char => out.extend(Some(self.argument.number(raw) as u8).filter(|&byte| byte != 0)),
            Kind::String => {
                self.argument.text(raw, kernel, out);
                out.truncate(start.saturating_add(precision.unwrap_or(usize::MAX)));
            }
            Kind::Pointer(pointer) => {
                pointer.print(&self.argument, width, raw, kernel, kernel_symbol, out);
                if pointer.width_is_length() {
                    return;
                }
            }
        }
        let missing = padded.saturating_sub(out.len().saturating_sub(start));
        if missing > 0 {
            insert(b' ', missing, if left { out.len() } else { start }, out);
        }
    }

    /// Returns where the digits start, after any sign or prefix.
    fn number(&self, letter: u8, mut value: u64, at_least: usize, out: &mut Vec<u8>) -> usize {
        match letter {
            b'd' if value.cast_signed() < 0 => {
                out.push(b'-');
                value = value.wrapping_neg();
            }
            b'd' => out.extend(self.flags.plus),
            b'x' | b'X' if self.flags.alternate && value != 0 => out.extend([b'0', letter]),
            _ => {}
        }
        let start = out.len();
        match letter {
            b'd' | b'u' => digits::<10>(value, at_least, out),
            b'o' => digits::<8>(value, at_least, out),
            _ => digits::<16>(value, at_least, out),
        }
        match letter {
            b'X' => out[start..].make_ascii_uppercase(),
            b'o' if self.flags.alternate && out.get(start) != Some(&b'0') => out.insert(start, b'0'),
            _ => {}
        }
        start
    }
}

pub(crate) fn take_while<'a>(text: &mut &'a [u8], wanted: impl Fn(&u8) -> bool) -> &'a [u8] {
    let (taken, rest) = text.split_at(text.iter().take_while(|byte| wanted(byte)).count());
    *text = rest;
    taken
}

/// A width or precision: digits, or `*` and an argument.
fn amount(text: &mut &[u8], arguments: &mut impl Iterator<Item = Expr>) -> Option<Expr> {
    if let Some(rest) = text.strip_prefix(b"*") {
        *text = rest;
        return arguments.next();
    }
    let digits = str::from_utf8(take_while(text, u8::is_ascii_digit)).ok()?;
    digits.parse::<u16>().ok().map(|amount| Expr::Constant(amount.into()))
}
