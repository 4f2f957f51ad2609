//! Writing numbers and padding into byte buffers. `write!` would double the time that `script` takes.

use std::fmt;
use std::io::Write;

use fastreport_passes::model::{Catalog, FunctionId, Text};

const INLINED: &str = " (inlined)";

pub(crate) trait Append {
    fn bytes(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self;
    fn spaces(&mut self, count: usize) -> &mut Self;
    /// Right-aligned in `width`, filled with `fill`.
    fn digits(&mut self, value: u64, width: usize, fill: u8) -> &mut Self;
    fn hex(&mut self, value: u64, width: usize, fill: u8) -> &mut Self;
    fn format(&mut self, arguments: fmt::Arguments<'_>) -> &mut Self;

    #[inline]
    fn decimal(&mut self, value: u64) -> &mut Self {
        self.digits(value, 0, b' ')
    }

    /// A pid or tid, which is -1 when absent.
    #[inline(always)]
    fn id(&mut self, id: i32, width: usize) -> &mut Self {
        match u64::try_from(id) {
            Ok(id) => self.digits(id, width, b' '),
            Err(_) => self.format(format_args!("{id:width$}")),
        }
    }

    /// As C's `%#x` writes it.
    fn address(&mut self, value: u64) -> &mut Self {
        self.bytes(if value == 0 { "" } else { "0x" }).hex(value, 0, b' ')
    }

    /// Nanoseconds as seconds, right-aligned in `width`, with six or nine decimals.
    #[inline(always)]
    fn seconds(&mut self, time: u64, width: usize, nanoseconds: bool) -> &mut Self {
        let whole = time / 1_000_000_000;
        let part = time % 1_000_000_000;
        let (part, decimals) = if nanoseconds { (part, 9) } else { (part / 1000, 6) };
        self.digits(whole, width, b' ').bytes(".").digits(part, decimals, b'0')
    }
}

impl Append for Vec<u8> {
    #[inline(always)]
    fn bytes(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.extend_from_slice(bytes.as_ref());
        self
    }

    #[inline]
    fn spaces(&mut self, count: usize) -> &mut Self {
        self.resize(self.len() + count, b' ');
        self
    }

    #[inline(always)]
    fn digits(&mut self, value: u64, width: usize, fill: u8) -> &mut Self {
        const HALF: u64 = 100_000_000;
        if value >= HALF * HALF || width > 16 {
            return many_digits(self, value, width, fill);
        }
        // Eight digits at once: split into halves of four digits, then of two, then of one.
        let spread = |eight: u64| {
            let fours = (eight / 10_000) << 32 | (eight % 10_000);
            let high = ((fours * 10_486) >> 20) & 0x0000_007f_0000_007f;
            let twos = high << 16 | (fours - 100 * high);
            let high = ((twos * 103) >> 10) & 0x000f_000f_000f_000f;
            high << 8 | (twos - 10 * high)
        };
        let digits = if value < HALF {
            spread(value).into()
        } else {
            u128::from(spread(value / HALF)) << 64 | u128::from(spread(value % HALF))
        };
        right_align(
            self,
            digits | u128::from_ne_bytes([b'0'; 16]),
            (digits | 1).leading_zeros() as usize / 8,
            width,
            fill,
        )
    }

    #[inline]
    fn hex(&mut self, value: u64, width: usize, fill: u8) -> &mut Self {
        // All sixteen digits at once: spread the nibbles over bytes, and add '0' or 'a' - 10 to each.
        let spread = |half: u64| {
            let half = (half | half << 16) & 0x0000_ffff_0000_ffff;
            let half = (half | half << 8) & 0x00ff_00ff_00ff_00ff;
            let half = (half | half << 4) & 0x0f0f_0f0f_0f0f_0f0f;
            half + 0x3030_3030_3030_3030 + ((half + 0x0606_0606_0606_0606) >> 4 & 0x0101_0101_0101_0101) * 39
        };
        let digits = u128::from(spread(value >> 32)) << 64 | u128::from(spread(value & 0xffff_ffff));
        right_align(self, digits, (value | 1).leading_zeros() as usize / 4, width, fill)
    }

    fn format(&mut self, arguments: fmt::Arguments<'_>) -> &mut Self {
        // Writing to a vector cannot fail.
        _ = self.write_fmt(arguments);
        self
    }
}

#[cold]
fn many_digits(out: &mut Vec<u8>, value: u64, width: usize, fill: u8) -> &mut Vec<u8> {
    if fill == b'0' { out.format(format_args!("{value:0width$}")) } else { out.format(format_args!("{value:width$}")) }
}

/// Appends sixteen `digits`, of which the first `unused` are leading zeros, in `width` or as many columns as they need.
#[inline(always)]
fn right_align(out: &mut Vec<u8>, digits: u128, unused: usize, width: usize, fill: u8) -> &mut Vec<u8> {
    let used = u128::MAX >> (8 * unused);
    let filled = digits & used | u128::from_ne_bytes([fill; 16]) & !used;
    let skipped = unused.min(16 - width.min(16));
    out.extend_from_slice(&(filled << (8 * skipped)).to_be_bytes());
    out.truncate(out.len() - skipped);
    out
}

/// Text from a recording's header, made safe to print.
pub(crate) fn safe(text: &str) -> String {
    let mut bytes = Vec::new();
    Text::escape(text.as_bytes(), &mut bytes);
    String::from_utf8_lossy(&bytes).into_owned()
}

pub(crate) fn function_name(out: &mut Vec<u8>, catalog: &Catalog, function: FunctionId) {
    out.bytes(catalog.function_name(function).safe());
    if catalog.function(function).inlined {
        out.bytes(INLINED);
    }
}

pub(crate) fn function_name_length(catalog: &Catalog, function: FunctionId) -> usize {
    catalog.function_name(function).safe().len() + usize::from(catalog.function(function).inlined) * INLINED.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_equal_those_of_format() {
        for value in (0..64)
            .flat_map(|bit| [(1u64 << bit) - 1, 0xfedc_ba98_7654_3210 >> bit])
            .chain([u64::MAX, 99_999_999, 100_000_000])
            .chain(0..20_000)
        {
            for width in [0, 3, 16] {
                let mut out = Vec::new();
                out.hex(value, width, b' ').bytes("|").hex(value, width, b'0').bytes("|").digits(value, width, b' ');
                assert_eq!(String::from_utf8_lossy(&out), format!("{value:width$x}|{value:0width$x}|{value:width$}"));
            }
        }
    }
}
