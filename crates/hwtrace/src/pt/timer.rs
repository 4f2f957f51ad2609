//! The time and the count of core cycles, from the timing packets.
//!
//! TSC packets give the time outright. Between them, MTC packets count the crystal clock, and between those, CYC
//! packets count core cycles. All of it starts afresh at a PSB, and no estimate passes the next PSB's time. So time
//! never steps back, although the stretches between PSBs are decoded apart.

use super::packet::{Packet, parse};
use crate::info::PtSetup;

/// The bits of the TSC that its packet holds.
const TSC_BITS: u32 = 56;
/// How many bytes after an MTC packet are searched for the next, to measure the length of a cycle.
const LOOKAHEAD: usize = 8192;

/// The value of the TSC that ends in the bits of a packet and is the nearest to `reference`.
pub(super) fn extend_tsc(low: u64, reference: u64) -> u64 {
    let unused = 64 - TSC_BITS;
    let distance = (low.wrapping_sub(reference) << unused).cast_signed() >> unused;
    if reference == 0 { low } else { reference.checked_add_signed(distance).unwrap_or(low) }
}

/// The crystal clock, tied to the TSC by a TMA packet.
#[derive(Clone, Copy)]
struct Crystal {
    /// The TSC when the crystal clock last passed a multiple of the MTC period, before that packet.
    origin: u64,
    elapsed: u64,
    last_mtc: u8,
    /// The bits of `last_mtc` that are known. A TMA packet has only the clock's lowest 16.
    known_bits: u8,
}

#[derive(Clone, Copy)]
pub(super) struct Timer {
    setup: PtSetup,
    /// In ticks of the TSC; 0 until the first TSC packet.
    pub now: u64,
    ceiling: u64,
    last_tsc: u64,
    crystal: Option<Crystal>,
    /// The core's frequency as a multiple of the bus's; 0 until it is known.
    pub ratio: u8,
    /// The core cycles while the trace was on. Without CYC packets they are estimated from the time.
    pub cycles: u64,
    pub has_cyc: bool,
    pub is_tracing: bool,
    /// The time and `cycles` from which that estimate runs.
    estimate_from: u64,
    estimate_base: u64,
    /// The time from which CYC packets count, and their sum since.
    cyc_origin: u64,
    cyc_sum: u64,
    /// The ticks in a cycle, as measured up to the next MTC packet.
    measured: Option<f64>,
    follows_cyc: bool,
    /// Whether `now` is that of a PSB's TSC packet that has yet to come. Cycles before that lead up to it.
    is_ahead: bool,
}

impl Timer {
    pub fn new(setup: PtSetup) -> Self {
        Self {
            setup,
            now: 0,
            ceiling: u64::MAX,
            last_tsc: 0,
            crystal: None,
            ratio: 0,
            cycles: 0,
            has_cyc: false,
            is_tracing: false,
            estimate_from: 0,
            estimate_base: 0,
            cyc_origin: 0,
            cyc_sum: 0,
            measured: None,
            follows_cyc: false,
            is_ahead: false,
        }
    }

    /// Starts at a PSB, with its TSC and that of the next one.
    pub fn synchronize(&mut self, tsc: u64, next_tsc: Option<u64>) {
        self.now = tsc;
        self.is_ahead = true;
        self.estimate_cycles();
        self.ceiling = next_tsc.filter(|&next| next >= tsc).unwrap_or(u64::MAX);
        self.crystal = None;
        self.follows_cyc = false;
        self.count_cycles_from(tsc);
        self.restart_estimate();
    }

    pub fn set_tracing(&mut self, is_tracing: bool) {
        if !std::mem::replace(&mut self.is_tracing, is_tracing) {
            self.restart_estimate();
        }
    }

    /// Takes any packet, with the bytes that follow it. Returns whether it told the time.
    #[inline]
    pub fn take(&mut self, packet: Packet, rest: &[u8]) -> bool {
        let follows_cyc = self.follows_cyc;
        if packet != Packet::Ignored {
            self.follows_cyc = matches!(packet, Packet::Cyc(_));
        }
        match packet {
            Packet::Cyc(count) => self.cyc(count),
            Packet::Mtc(bits) => return self.mtc(bits, follows_cyc, rest),
            Packet::Tsc(low) => {
                self.last_tsc = extend_tsc(low, self.now);
                self.is_ahead = false;
                self.crystal = None;
                self.advance(self.last_tsc);
                self.count_cycles_from(self.now);
            }
            Packet::Tma { crystal, fast_counter } => self.tma(crystal, fast_counter),
            Packet::Cbr(ratio) if ratio != self.ratio => {
                self.ratio = ratio;
                self.count_cycles_from(self.now);
                self.restart_estimate();
            }
            _ => return false,
        }
        true
    }

    /// Notes a packet that is known to tell no time.
    #[inline]
    pub fn pass(&mut self) {
        self.follows_cyc = false;
    }

    #[inline]
    fn advance(&mut self, ticks: u64) {
        self.now = self.now.max(ticks.min(self.ceiling));
    }

    fn crystal_to_tsc(&self, crystal: u64) -> u64 {
        crystal.wrapping_mul(self.setup.tsc_ticks.into()) / u64::from(self.setup.crystal_ticks)
    }

    fn tma(&mut self, crystal: u16, fast_counter: u16) {
        if self.setup.crystal_ticks == 0 {
            return;
        }
        let shift = self.setup.mtc_shift;
        let since_mtc = self.crystal_to_tsc(u64::from(crystal) & ((1 << shift) - 1));
        self.crystal = Some(Crystal {
            origin: self.last_tsc.saturating_sub(u64::from(fast_counter) + since_mtc),
            elapsed: 0,
            last_mtc: (crystal >> shift) as u8,
            known_bits: (u16::MAX >> shift) as u8,
        });
        self.restart_estimate();
    }

    /// The crystal clock after an MTC packet, and the TSC then.
    #[inline]
    fn at_mtc(&self, bits: u8) -> Option<(Crystal, u64)> {
        let crystal = self.crystal?;
        let periods = u64::from(bits.wrapping_sub(crystal.last_mtc).wrapping_sub(1) & crystal.known_bits) + 1;
        let elapsed = crystal.elapsed.wrapping_add(periods << self.setup.mtc_shift);
        let ticks = crystal.origin.saturating_add(self.crystal_to_tsc(elapsed));
        Some((Crystal { elapsed, last_mtc: bits, known_bits: u8::MAX, ..crystal }, ticks))
    }

    fn mtc(&mut self, bits: u8, follows_cyc: bool, rest: &[u8]) -> bool {
        let Some((crystal, ticks)) = self.at_mtc(bits) else { return false };
        self.crystal = Some(crystal);
        self.advance(ticks);
        self.estimate_cycles();
        if follows_cyc {
            self.count_cycles_from(ticks);
            self.measured = self.measure_cycle(rest);
        }
        true
    }

    /// The ticks in a cycle, going by the cycles up to the next MTC packet.
    fn measure_cycle(&self, rest: &[u8]) -> Option<f64> {
        let mut rest = &rest[..rest.len().min(LOOKAHEAD)];
        let mut sum = 0u64;
        loop {
            let (packet, length) = parse(rest)?;
            rest = &rest[length..];
            match packet {
                Packet::Cyc(count) => sum = sum.saturating_add(count),
                Packet::Mtc(bits) if sum != 0 => {
                    let measured = self.at_mtc(bits)?.1.checked_sub(self.now)? as f64 / sum as f64;
                    // A core that slept has counted too few cycles for the time.
                    return (self.nominal_cycle().is_none_or(|nominal| measured <= 1.25 * nominal)).then_some(measured);
                }
                Packet::Cbr(ratio) if ratio == self.ratio => {}
                Packet::Mtc(_) | Packet::Cbr(_) | Packet::Tsc(_) | Packet::Disable(_) | Packet::Overflow => {
                    return None;
                }
                _ => {}
            }
        }
    }

    /// The ticks in a cycle, going by the frequency.
    #[inline]
    fn nominal_cycle(&self) -> Option<f64> {
        (self.ratio != 0).then(|| f64::from(self.setup.nominal_ratio) / f64::from(self.ratio))
    }

    #[inline]
    fn cyc(&mut self, count: u64) {
        self.has_cyc = true;
        self.cyc_sum = self.cyc_sum.saturating_add(count);
        if self.is_tracing {
            self.cycles = self.cycles.wrapping_add(count);
        }
        if !self.is_ahead
            && let Some(ticks) = self.measured.or_else(|| self.nominal_cycle())
        {
            self.advance(self.cyc_origin.saturating_add((self.cyc_sum as f64 * ticks) as u64));
        }
    }

    fn count_cycles_from(&mut self, ticks: u64) {
        self.cyc_origin = ticks;
        self.cyc_sum = 0;
        self.measured = None;
    }

    fn restart_estimate(&mut self) {
        self.estimate_from = self.now;
        self.estimate_base = self.cycles;
    }

    #[inline]
    fn estimate_cycles(&mut self) {
        if self.is_tracing && !self.has_cyc && self.setup.nominal_ratio != 0 {
            let ticks = self.now.saturating_sub(self.estimate_from);
            let cycles = ticks.wrapping_mul(self.ratio.into()) / u64::from(self.setup.nominal_ratio);
            self.cycles = self.estimate_base.wrapping_add(cycles);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn times(mtc_shift: u32, ceiling: u64, packets: &[Packet]) -> Vec<u64> {
        let mut timer = Timer::new(PtSetup {
            mtc_shift,
            tsc_ticks: 100,
            crystal_ticks: 1,
            nominal_ratio: 20,
            ..PtSetup::default()
        });
        timer.synchronize(1_000_000, Some(ceiling));
        timer.take(Packet::Tsc(1_000_000), &[]);
        let after = |&packet| {
            timer.take(packet, &[]);
            timer.now
        };
        packets.iter().map(after).collect()
    }

    #[test]
    fn mtc_counts_on_from_the_last_period_and_wraps() {
        let packets = [Packet::Tma { crystal: 0xfe << 3 | 5, fast_counter: 30 }, Packet::Mtc(0xff), Packet::Mtc(1)];
        assert_eq!(times(3, u64::MAX, &packets), [1_000_000, 1_000_270, 1_001_870]);
    }

    #[test]
    fn a_long_mtc_period_has_bits_that_tma_lacks() {
        let packets = [Packet::Tma { crystal: 0x7f << 9, fast_counter: 0 }, Packet::Mtc(0x00), Packet::Mtc(0x81)];
        assert_eq!(times(9, u64::MAX, &packets), [1_000_000, 1_051_200, 1_000_000 + 130 * 51_200]);
    }

    #[test]
    fn cycles_go_by_the_frequency_and_stop_at_the_next_psb() {
        let packets = [Packet::Cbr(40), Packet::Cyc(100), Packet::Cyc(1000), Packet::Tsc(1_000_010)];
        assert_eq!(times(0, 1_000_300, &packets), [1_000_000, 1_000_050, 1_000_300, 1_000_300]);
    }

    #[test]
    fn the_top_byte_of_the_tsc_is_the_nearest_to_the_reference() {
        assert_eq!(extend_tsc(5, 3 << 56 | 9), 3 << 56 | 5);
        assert_eq!(extend_tsc((1 << 56) - 2, 3 << 56 | 9), (3 << 56) - 2);
        assert_eq!(extend_tsc(1, (3 << 56) - 9), 3 << 56 | 1);
    }
}
