//! Lengths of time, for the eye.

use crate::text::Append;

/// Appends nanoseconds in the largest unit that they fill, right-aligned in `width`. Units take two columns, so that
/// decimal points line up.
pub fn write_duration(out: &mut Vec<u8>, nanoseconds: u64, width: usize) {
    let (unit, size) = match nanoseconds {
        ..999_995 => ("us", 1e3),
        999_995..999_995_000 => ("ms", 1e6),
        _ => ("s ", 1e9),
    };
    let width = width.saturating_sub(3);
    out.format(format_args!("{:width$.2} {unit}", nanoseconds as f64 / size));
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_duration_takes_the_unit_that_it_fills_once_rounded() {
        let text = |nanoseconds| {
            let mut out = Vec::new();
            super::write_duration(&mut out, nanoseconds, 10);
            String::from_utf8(out).unwrap()
        };
        let texts = [40, 999_994, 999_995, 700_000_000, 7_200_000_000].map(text);
        assert_eq!(texts, ["   0.04 us", " 999.99 us", "   1.00 ms", " 700.00 ms", "   7.20 s "]);
    }
}
