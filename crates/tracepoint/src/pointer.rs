//! The kernel's extensions of `%p`.

use std::io::Write;
use std::net::Ipv6Addr;

use crate::KernelSymbol;
use crate::data::Kernel;
use crate::expr::{Bitmap, Expr};
use crate::slot::{Integer, Shape, read_unsigned};
use crate::text::{decimal, digits, hex_bytes, joined, prefixed_hex};

const AF_INET: u64 = 2;
const AF_INET6: u64 = 10;

#[derive(Debug)]
pub(crate) enum Pointer {
    Plain,
    Symbol { offset: bool },
    Mac { separator: &'static [u8], reversed: bool },
    Ipv4(IpStyle),
    Ipv6(IpStyle),
    Socket(IpStyle),
    Uuid { little_endian: bool, upper: bool },
    Bytes { separator: &'static [u8] },
    Bitmap { list: bool },
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct IpStyle {
    /// `%pi`: leading zeros in IPv4, no colons in IPv6.
    contiguous: bool,
    compressed: bool,
    port: bool,
    host_order: bool,
    little_endian: bool,
}

impl Pointer {
    pub fn parse(letters: &[u8]) -> Self {
        let has = |letter| letters.iter().skip(1).any(|other| *other == letter);
        let style = IpStyle {
            contiguous: letters.starts_with(b"i"),
            compressed: has(b'c'),
            port: has(b'p'),
            host_order: has(b'h'),
            little_endian: has(b'l'),
        };
        match letters {
            [b's' | b'f', ..] => Self::Symbol { offset: false },
            [b'S' | b'F' | b'B', ..] => Self::Symbol { offset: true },
            [b'M', ..] => Self::Mac { separator: if has(b'F') { b"-" } else { b":" }, reversed: has(b'R') },
            [b'm', ..] => Self::Mac { separator: b"", reversed: has(b'R') },
            [b'I' | b'i', b'4', ..] => Self::Ipv4(style),
            [b'I' | b'i', b'6', ..] => Self::Ipv6(style),
            [b'I' | b'i', b'S', ..] => Self::Socket(style),
            [b'U', ..] => Self::Uuid { little_endian: has(b'l') || has(b'L'), upper: has(b'B') || has(b'L') },
            b"hC" => Self::Bytes { separator: b":" },
            b"hD" => Self::Bytes { separator: b"-" },
            b"hN" => Self::Bytes { separator: b"" },
            b"h" => Self::Bytes { separator: b" " },
            [b'b', ..] => Self::Bitmap { list: has(b'l') },
            _ => Self::Plain,
        }
    }

    pub fn width_is_length(&self) -> bool {
        matches!(self, Self::Bytes { .. } | Self::Bitmap { .. })
    }

    pub fn print(
        &self,
        argument: &Expr,
        width: Option<usize>,
        raw: &[u8],
        kernel: &Kernel,
        kernel_symbol: &mut KernelSymbol<'_>,
        out: &mut Vec<u8>,
    ) {
        let address = || Integer { size: kernel.long_size, signed: false }.convert(argument.number(raw));
        let start = out.len();
        match self {
            Self::Plain => match address() {
                0 => out.extend_from_slice(b"(nil)"),
                address => prefixed_hex(address, out),
            },
            Self::Symbol { offset: wanted } => match kernel_symbol(address(), out) {
                Some(offset) if *wanted => {
                    out.push(b'+');
                    prefixed_hex(offset, out);
                }
                Some(_) => {}
                None => {
                    out.truncate(start);
                    prefixed_hex(address(), out);
                }
            },
            _ => {
                if self.pointee(argument.bytes(raw), width, kernel, out).is_none() {
                    // Only the pointer was recorded, or too few bytes.
                    match argument.slot() {
                        Some(slot) if slot.shape == Shape::Scalar => prefixed_hex(address(), out),
                        _ => hex_bytes(argument.bytes(raw), b"", out),
                    }
                }
            }
        }
    }

    /// Prints nothing when it fails.
    fn pointee(&self, bytes: &[u8], width: Option<usize>, kernel: &Kernel, out: &mut Vec<u8>) -> Option<()> {
        match *self {
            Self::Mac { separator, reversed: false } => hex_bytes(bytes.get(..6)?, separator, out),
            Self::Mac { separator, reversed: true } => hex_bytes(bytes.get(..6)?.iter().rev(), separator, out),
            Self::Ipv4(style) => style.v4(*bytes.first_chunk()?, kernel, out),
            Self::Ipv6(style) => style.v6(*bytes.first_chunk()?, out),
            Self::Socket(style) => style.socket(bytes, kernel, out)?,
            Self::Uuid { little_endian, upper } => {
                let mut uuid: [u8; 16] = *bytes.first_chunk()?;
                let groups = [0..4, 4..6, 6..8, 8..10, 10..16];
                if little_endian {
                    groups[..3].iter().for_each(|group| uuid[group.clone()].reverse());
                }
                let start = out.len();
                joined(groups, b"-", out, |group, out| hex_bytes(&uuid[group], b"", out));
                if upper {
                    out[start..].make_ascii_uppercase();
                }
            }
            Self::Bytes { separator } => hex_bytes(bytes.iter().take(width.unwrap_or(1)), separator, out),
            Self::Bitmap { list: true } => Bitmap::new(bytes, width, kernel).list(out),
            Self::Bitmap { list: false } => Bitmap::new(bytes, width, kernel).hex(out),
            Self::Plain | Self::Symbol { .. } => return None,
        }
        Some(())
    }
}

impl IpStyle {
    fn v4(self, mut address: [u8; 4], kernel: &Kernel, out: &mut Vec<u8>) {
        if self.little_endian || (self.host_order && !kernel.big_endian) {
            address.reverse();
        }
        let at_least = if self.contiguous { 3 } else { 1 };
        joined(address, b".", out, |byte, out| digits::<10>(byte.into(), at_least, out));
    }

    fn v6(self, address: [u8; 16], out: &mut Vec<u8>) {
        if self.compressed && !self.contiguous {
            // Writing to a vector cannot fail.
            let _ = write!(out, "{}", Ipv6Addr::from(address));
        } else {
            let separator: &[u8] = if self.contiguous { b"" } else { b":" };
            joined(address.chunks(2), separator, out, |pair, out| hex_bytes(pair, b"", out));
        }
    }

    fn socket(self, bytes: &[u8], kernel: &Kernel, out: &mut Vec<u8>) -> Option<()> {
        let port = read_unsigned(bytes.get(2..4)?, true);
        match read_unsigned(&bytes[..2], kernel.big_endian) {
            AF_INET => self.v4(*bytes[4..].first_chunk()?, kernel, out),
            AF_INET6 => {
                let address = *bytes.get(8..)?.first_chunk()?;
                out.extend(self.port.then_some(b'['));
                self.v6(address, out);
                out.extend(self.port.then_some(b']'));
            }
            _ => return Some(()),
        }
        if self.port {
            out.push(b':');
            decimal(port, out);
        }
        Some(())
    }
}
