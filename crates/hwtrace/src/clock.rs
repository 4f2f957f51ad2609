//! From the trace hardware's ticks to the recording's nanoseconds.

use fastreport_format::Reader;
use fastreport_units::Timestamp;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Clock {
    shift: u32,
    multiplier: u64,
    zero: u64,
    /// A counter narrower than 64 bits is extended from its value `cycles` at the start of the recording.
    cycles: u64,
    mask: u64,
}

impl Clock {
    pub const IDENTITY: Self = Self { shift: 0, multiplier: 1, zero: 0, cycles: 0, mask: u64::MAX };

    /// `None` for numbers that cannot work.
    pub fn new(shift: u64, multiplier: u64, zero: u64) -> Option<Self> {
        (shift < 64 && multiplier != 0).then_some(Self { shift: shift as u32, multiplier, zero, ..Self::IDENTITY })
    }

    /// Reads the body of a TIME_CONV record.
    pub fn parse(mut from: Reader<'_>) -> Option<Self> {
        let clock = Self::new(from.u64()?, from.u64()?, from.u64()?)?;
        Some(match (from.u64(), from.u64(), from.take(2)) {
            (Some(cycles), Some(mask), Some(&[_, is_short])) if is_short != 0 => Self { cycles, mask, ..clock },
            _ => clock,
        })
    }

    /// `None` for a timestamp of zero, which is what hardware without a running counter writes.
    #[inline]
    pub fn time(&self, ticks: u64) -> Option<Timestamp> {
        let extended = self.cycles.wrapping_add(ticks.wrapping_sub(self.cycles) & self.mask);
        let time = self.zero.wrapping_add(((u128::from(extended) * u128::from(self.multiplier)) >> self.shift) as u64);
        (ticks != 0 && Timestamp(time).is_known()).then_some(Timestamp(time))
    }

    pub fn ticks_in(&self, nanoseconds: u64) -> u64 {
        u64::try_from((u128::from(nanoseconds) << self.shift) / u128::from(self.multiplier)).unwrap_or(u64::MAX)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use fastreport_format::Endian;

    fn parse(words: &[u64]) -> Option<Clock> {
        let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        Clock::parse(Reader::new(&bytes, Endian::Little))
    }

    #[test]
    fn the_product_may_exceed_64_bits_and_the_zero_may_be_negative() {
        let clock = parse(&[22, 40 << 22, 1000u64.wrapping_neg()]).unwrap();
        assert_eq!(clock.time(1 << 50), Some(Timestamp((40 << 50) - 1000)));
    }

    #[test]
    fn a_short_counter_is_extended_across_its_wrap() {
        assert_eq!(parse(&[0, 1, 0, 0x1fff0, 0xffff, 0x101]).unwrap().time(0x10), Some(Timestamp(0x20010)));
        assert_eq!(parse(&[0, 1, 0, 0x1fff0, 0xffff, 0x001]).unwrap().time(0x10), Some(Timestamp(0x10)));
    }

    #[test]
    fn a_conversion_that_cannot_work_is_refused() {
        assert!(parse(&[64, 1, 0]).is_none() && parse(&[0, 0, 0]).is_none() && parse(&[0, 1]).is_none());
    }
}
