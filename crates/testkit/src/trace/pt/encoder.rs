//! One CPU's trace unit.

use super::execution::Ending;

/// The ticks of the TSC in one of the crystal clock, and the bit of that clock from which MTC packets count.
pub(super) const TICKS_PER_CRYSTAL: u64 = 50;
pub(super) const MTC_SHIFT: u64 = 3;
/// The core runs at the TSC's frequency.
pub(super) const RATIO: u8 = 20;
const RETURN_STACK: usize = 64;

const TIP: u8 = 0x0d;
const ENABLE: u8 = 0x11;
const DISABLE: u8 = 0x01;
const FUP: u8 = 0x1d;

/// What the trace unit is set to write.
#[derive(Clone, Copy, Debug)]
pub struct Packets {
    pub tsc: bool,
    pub mtc: bool,
    pub cyc: bool,
    pub compresses_returns: bool,
    pub long_tnt: bool,
    /// Whether a TIP waits for the TNT packet before it to fill up.
    pub defers_tips: bool,
    /// The bytes between PSBs.
    pub psb_period: usize,
}

impl Packets {
    /// As `perf record -e intel_pt//` sets it.
    pub const USUAL: Self = Self {
        tsc: true,
        mtc: true,
        cyc: false,
        compresses_returns: true,
        long_tnt: false,
        defers_tips: false,
        psb_period: 16 << 10,
    };
}

impl Default for Packets {
    fn default() -> Self {
        Self::USUAL
    }
}

pub struct Encoder {
    pub bytes: Vec<u8>,
    packets: Packets,
    pub is_on: bool,
    pub is_64_bit: bool,
    told_64_bit: bool,
    in_transaction: bool,
    /// The outcomes not yet written, under a stop bit, and the targets that wait for them.
    outcomes: u64,
    deferred: Vec<u64>,
    last_ip: u64,
    returns: Vec<u64>,
    /// The bytes since the last PSB, not counting those in `bytes` from `counted` on. `None` before the first.
    since_psb: Option<usize>,
    counted: usize,
    now: u64,
    last_mtc: u64,
    last_cyc: u64,
}

impl Encoder {
    pub(super) fn new(packets: Packets) -> Self {
        Self {
            bytes: Vec::new(),
            packets,
            is_on: false,
            is_64_bit: true,
            told_64_bit: true,
            in_transaction: false,
            outcomes: 1,
            deferred: Vec::new(),
            last_ip: 0,
            returns: Vec::new(),
            since_psb: None,
            counted: 0,
            now: 0,
            last_mtc: 0,
            last_cyc: 0,
        }
    }

    /// Hands over what has been written.
    pub(super) fn take(&mut self) -> Vec<u8> {
        self.flush();
        self.since_psb = self.since_psb.map(|count| count + self.bytes.len() - self.counted);
        self.counted = 0;
        std::mem::take(&mut self.bytes)
    }

    /// Writes a packet as it is, after all that is pending.
    pub fn raw(&mut self, packet: &[u8]) {
        self.flush();
        self.bytes.extend(packet);
    }

    /// The kernel starts the trace unit, for a task that has come onto the CPU.
    pub(super) fn start(&mut self, now: u64) {
        self.now = now;
        if self.since_psb.is_none() {
            self.psb(None);
        } else {
            self.timestamp();
        }
    }

    /// Time passes.
    #[inline]
    pub(super) fn advance(&mut self, now: u64) {
        let period = TICKS_PER_CRYSTAL << MTC_SHIFT;
        while self.packets.mtc && (self.last_mtc + 1) * period <= now {
            self.flush();
            self.last_mtc += 1;
            self.now = self.last_mtc * period;
            self.cycles();
            self.bytes.extend([0x59, self.last_mtc as u8]);
        }
        self.now = now;
    }

    /// Comes before the instruction at `ip`: begins the trace, or synchronizes it if that is due.
    #[inline]
    pub(super) fn arrive(&mut self, ip: u64) {
        if self.since_psb.is_some_and(|count| count + self.bytes.len() - self.counted >= self.packets.psb_period) {
            self.psb(self.is_on.then_some(ip));
        }
        if !std::mem::replace(&mut self.is_on, true) {
            if self.told_64_bit != self.is_64_bit {
                self.mode();
            }
            self.cycles();
            self.address(ENABLE, Some(ip));
        }
    }

    /// A branch within what is traced.
    #[inline]
    pub(super) fn branch(&mut self, ending: Ending, next: u64) {
        if let Ending::Call(after) | Ending::IndirectCall(after) = ending
            && (after != next || ending != Ending::Call(after))
        {
            if self.returns.len() == RETURN_STACK {
                self.returns.remove(0);
            }
            self.returns.push(after);
        }
        match ending {
            Ending::Jump | Ending::Call(_) => {}
            Ending::Conditional { is_taken } => self.outcome(is_taken),
            Ending::Return if self.returns.pop() == Some(next) && self.packets.compresses_returns => self.outcome(true),
            Ending::IndirectJump | Ending::IndirectCall(_) if self.packets.defers_tips && self.outcomes != 1 => {
                self.deferred.push(next)
            }
            _ => self.after_outcomes(TIP, Some(next)),
        }
    }

    /// A branch out of what is traced. An address filter gives its target.
    pub fn leave(&mut self, target: Option<u64>) {
        self.after_outcomes(DISABLE, target);
        self.is_on = false;
    }

    /// An interrupt before the instruction at `ip`. Its `handler` is given if the kernel is traced.
    pub fn interrupt(&mut self, ip: u64, handler: Option<u64>) {
        self.after_outcomes(FUP, Some(ip));
        if handler.is_some() { self.after_outcomes(TIP, handler) } else { self.leave(None) }
    }

    /// A transaction begins or commits at `ip`, or aborts there and goes on at `fallback`.
    pub fn transaction(&mut self, ip: u64, is_open: bool, fallback: Option<u64>) {
        self.in_transaction = is_open;
        self.raw(&[0x99, 0x20 | u8::from(is_open) | u8::from(fallback.is_some()) << 1]);
        self.address(FUP, Some(ip));
        if fallback.is_some() {
            self.address(TIP, fallback);
        }
    }

    pub fn ptwrite(&mut self, payload: u64, ip: Option<u64>) {
        self.raw(&[&[2, 0x32 | u8::from(ip.is_some()) << 7][..], &payload.to_le_bytes()].concat());
        if ip.is_some() {
            self.address(FUP, ip);
        }
    }

    /// The core sleeps in the `mwait` at `ip`, and wakes.
    pub fn sleep(&mut self, ip: u64) {
        self.raw(&[2, 0xc2, 0x20, 0, 0, 0, 1, 0, 0, 0, 2, 0x22, 0, 0x21, 2, 0xe2]);
        self.address(FUP, Some(ip));
        self.raw(&[2, 0xa2, 0x25, 1, 0, 0, 0]);
    }

    /// What has been written since `bytes` had this length is lost, and the trace goes on at `ip`.
    pub fn overflow(&mut self, length: usize, ip: u64) {
        self.flush();
        self.bytes.truncate(length);
        self.counted = self.counted.min(length);
        self.returns.clear();
        self.bytes.extend([2, 0xf3, FUP | 6 << 5]);
        self.bytes.extend(ip.to_le_bytes());
        self.last_ip = ip;
    }

    fn psb(&mut self, ip: Option<u64>) {
        self.raw(&[2, 0x82].repeat(8));
        self.since_psb = Some(0);
        self.counted = self.bytes.len();
        self.last_ip = 0;
        self.returns.clear();
        self.timestamp();
        self.mode();
        if ip.is_some() {
            self.bytes.extend([0x99, 0x20 | u8::from(self.in_transaction)]);
            self.address(FUP, ip);
        }
        self.bytes.extend([2, 0x23]);
    }

    fn mode(&mut self) {
        self.told_64_bit = self.is_64_bit;
        self.bytes.extend([0x99, if self.is_64_bit { 1 } else { 2 }]);
    }

    fn timestamp(&mut self) {
        let crystal = self.now / TICKS_PER_CRYSTAL;
        if self.packets.cyc && self.is_on {
            self.cycles();
        }
        if self.packets.tsc {
            self.bytes.push(0x19);
            self.bytes.extend(&self.now.to_le_bytes()[..7]);
        }
        if self.packets.mtc {
            self.bytes.extend([
                2,
                0x73,
                crystal as u8,
                (crystal >> 8) as u8,
                0,
                (self.now % TICKS_PER_CRYSTAL) as u8,
                0,
            ]);
        }
        self.bytes.extend([2, 3, RATIO, 0]);
        self.last_mtc = crystal >> MTC_SHIFT;
        self.last_cyc = self.now;
    }

    #[inline]
    fn cycles(&mut self) {
        if !self.packets.cyc {
            return;
        }
        let mut count = self.now - std::mem::replace(&mut self.last_cyc, self.now);
        self.bytes.push((count as u8) << 3 | u8::from(count > 31) << 2 | 3);
        count >>= 5;
        while count != 0 {
            self.bytes.push((count as u8) << 1 | u8::from(count > 127));
            count >>= 7;
        }
    }

    #[inline]
    fn outcome(&mut self, is_taken: bool) {
        // The cycles before a TNT packet are those of its first branch.
        if self.outcomes == 1 {
            self.cycles();
        }
        self.outcomes = self.outcomes << 1 | u64::from(is_taken);
        if self.outcomes.ilog2() == if self.packets.long_tnt { 47 } else { 6 } {
            self.flush();
        }
    }

    #[inline]
    fn flush(&mut self) {
        match std::mem::replace(&mut self.outcomes, 1) {
            1 => {}
            short @ ..128 => self.bytes.push((short as u8) << 1),
            long => self.bytes.extend([&[2, 0xa3], &long.to_le_bytes()[..6]].concat()),
        }
        for target in std::mem::take(&mut self.deferred) {
            self.address(TIP, Some(target));
        }
    }

    fn after_outcomes(&mut self, kind: u8, ip: Option<u64>) {
        self.flush();
        if kind != FUP {
            self.cycles();
        }
        self.address(kind, ip);
    }

    fn address(&mut self, kind: u8, ip: Option<u64>) {
        let Some(ip) = ip else { return self.bytes.push(kind) };
        let (form, length) = match ip ^ std::mem::replace(&mut self.last_ip, ip) {
            ..0x1_0000 => (1, 2),
            0x1_0000..0x1_0000_0000 => (2, 4),
            _ => (3, 6),
        };
        self.bytes.push(kind | form << 5);
        self.bytes.extend(&ip.to_le_bytes()[..length]);
    }
}
