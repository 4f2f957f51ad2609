//! Choosing the instructions to sample, and measuring what lies between samples.

use crate::clock::Clock;
use crate::options::Period;
use crate::sample::Ipc;
use crate::tally::Carry;

/// Counts down to the next instruction sample.
#[derive(Clone, Copy, Debug)]
pub(super) enum Countdown {
    Never,
    Instructions { period: u64, left: u64 },
    Ticks(TickPeriod),
}

/// Samples the first instruction in each period of the TSC through whose start the trace ran. Between timing packets
/// an instruction is taken to last a tick, as in perf.
#[derive(Clone, Copy, Debug)]
pub(super) struct TickPeriod {
    /// A power of two.
    length: u64,
    now: u64,
    /// The start of the last period that was sampled or missed.
    done: u64,
    is_continuous: bool,
}

impl Countdown {
    /// `clock` is that of the trace, and `is_timed` says whether its timestamps are used.
    pub fn new(period: Period, clock: Option<Clock>, is_timed: bool) -> Self {
        let ticks = match period {
            Period::Instructions(period) => return Self::Instructions { period, left: period },
            Period::Ticks(ticks) => ticks,
            Period::Nanoseconds(nanoseconds) => clock.map_or(nanoseconds, |clock| clock.ticks_in(nanoseconds)),
        };
        let length = 1 << ticks.max(1).ilog2();
        if is_timed {
            Self::Ticks(TickPeriod { length, now: 0, done: 0, is_continuous: false })
        } else {
            Self::Instructions { period: length, left: length }
        }
    }

    /// Whether it depends on how many instructions the earlier pieces have.
    pub fn needs_count(&self) -> bool {
        matches!(self, Self::Instructions { period: 2.., .. })
    }

    /// The same, after so many instructions.
    pub fn after(self, count: u64) -> Self {
        match self {
            Self::Instructions { period, .. } => Self::Instructions { period, left: period - count % period },
            other => other,
        }
    }

    /// Which of the coming instructions is sampled, the first being number 1.
    #[inline]
    pub fn left(&mut self) -> u64 {
        match self {
            Self::Never => u64::MAX,
            Self::Instructions { left, .. } => *left,
            Self::Ticks(ticks) => ticks.left(),
        }
    }

    /// So many instructions have run, and none was sampled.
    #[inline]
    pub fn pass(&mut self, count: u64) {
        match self {
            Self::Never => {}
            Self::Instructions { left, .. } => *left -= count,
            Self::Ticks(ticks) => ticks.now = ticks.now.wrapping_add(count),
        }
    }

    /// So many instructions have run, and the last was sampled.
    #[inline]
    pub fn sample(&mut self, count: u64) {
        match self {
            Self::Never => {}
            Self::Instructions { period, left } => *left = *period,
            Self::Ticks(ticks) => {
                ticks.now = ticks.now.wrapping_add(count);
                let start = ticks.now & !(ticks.length - 1);
                ticks.done = if start > ticks.done { start } else { ticks.done.wrapping_add(ticks.length) };
            }
        }
    }

    #[inline]
    pub fn set_ticks(&mut self, now: u64) {
        if let Self::Ticks(ticks) = self {
            ticks.now = now;
        }
    }

    /// The trace has stopped.
    pub fn interrupt(&mut self) {
        if let Self::Ticks(ticks) = self {
            ticks.is_continuous = false;
        }
    }
}

impl TickPeriod {
    fn left(&mut self) -> u64 {
        let now = self.now.wrapping_add((!self.is_continuous).into());
        let start = now & !(self.length - 1);
        if start > self.done {
            if self.is_continuous {
                return 1;
            }
            self.done = start;
            self.is_continuous = true;
        }
        if start < self.done { self.length } else { self.length - (now - start) }
    }
}

/// What has run since the last sample of some kind.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Meter {
    /// Whether it was read within the piece.
    restarted: bool,
    /// What earlier pieces have left on it.
    carried: Ipc,
    /// The piece's counts when it was last read.
    start: Ipc,
}

impl Meter {
    /// Reads and restarts it, given the piece's counts.
    #[inline]
    pub fn take(&mut self, now: Ipc) -> Ipc {
        let since = self.since(now);
        *self = Self { restarted: true, carried: Ipc::default(), start: now };
        since
    }

    /// The same if the piece has seen cycles pass since the last reading. Otherwise it gives nothing.
    #[inline]
    pub fn take_cycles(&mut self, now: Ipc) -> Ipc {
        if now.cycles == self.start.cycles { Ipc::default() } else { self.take(now) }
    }

    #[inline]
    fn since(&self, now: Ipc) -> Ipc {
        Ipc {
            instructions: self
                .carried
                .instructions
                .wrapping_add(now.instructions.wrapping_sub(self.start.instructions)),
            cycles: self.carried.cycles.wrapping_add(now.cycles.wrapping_sub(self.start.cycles)),
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Meters {
    /// The periods of instruction samples and of cycle samples.
    pub instructions: Meter,
    pub cycles: Meter,
    /// The IPC of instruction samples and of branch samples.
    pub instruction_ipc: Meter,
    pub branch_ipc: Meter,
}

impl Meters {
    fn each(&mut self) -> [&mut Meter; 4] {
        [&mut self.instructions, &mut self.cycles, &mut self.instruction_ipc, &mut self.branch_ipc]
    }

    /// A piece takes over, at these counts.
    pub fn start(&mut self, now: Ipc) {
        for meter in self.each() {
            *meter = Meter { restarted: false, start: now, ..*meter };
        }
    }

    /// What is left on them at the end of a piece.
    pub fn finish(mut self, now: Ipc) -> Self {
        for meter in self.each() {
            *meter = Meter { carried: meter.since(now), start: Ipc::default(), ..*meter };
        }
        self
    }
}

impl Carry for Meters {
    fn then(mut self, mut later: Self) -> Self {
        for (meter, later) in self.each().into_iter().zip(later.each()) {
            meter.carried = if later.restarted { later.carried } else { meter.since(later.carried) };
        }
        self
    }
}
