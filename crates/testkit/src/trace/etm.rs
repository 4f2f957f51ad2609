//! Writing ETMv4 and ETE packets, and the frames that interleave them.

use super::program::{Exit, Stride};

const EXCEPTION_CALL: u8 = 2;
const EXCEPTION_IRQ: u8 = 14;
/// A timestamp follows at most so many blocks.
const TIMESTAMP_PERIOD: u32 = 128;

/// One trace unit, tracing user code only.
#[derive(Default)]
pub struct Encoder {
    pub bytes: Vec<u8>,
    pub has_timestamps: bool,
    /// The bytes between synchronizations.
    pub sync_period: usize,
    tid: u32,
    atoms: Vec<bool>,
    synchronized_at: usize,
    /// What addresses and timestamps are compressed against. A synchronization forgets both.
    last_address: Option<u64>,
    last_ticks: Option<u64>,
    unstamped: u32,
    is_on: bool,
}

impl Encoder {
    pub fn new(has_timestamps: bool, sync_period: usize) -> Self {
        Self { has_timestamps, sync_period, ..Self::default() }
    }

    /// Traces a block that ended at `ticks`.
    pub fn stride(&mut self, tid: u32, stride: &Stride, ticks: u64) {
        if self.bytes.is_empty() || self.bytes.len() - self.synchronized_at >= self.sync_period {
            self.synchronize();
        }
        if !std::mem::replace(&mut self.is_on, true) {
            self.bytes.push(0x04);
            self.tid = tid;
            self.last_address = None;
            self.address(stride.start);
        }
        if stride.exit == Exit::Syscall {
            return self.exception(EXCEPTION_CALL, stride.next, ticks);
        }
        self.atoms.push(stride.is_taken);
        // After a synchronization the hardware takes its time over the address, so a branch comes first.
        if matches!(stride.exit, Exit::IndirectCall | Exit::Return) || self.last_address.is_none() {
            self.address(stride.next);
        }
        self.unstamped += 1;
        if self.unstamped == TIMESTAMP_PERIOD {
            self.timestamp(ticks);
        }
    }

    /// An interrupt takes the thread away before it has run `next`.
    pub fn interrupt(&mut self, next: u64, ticks: u64) {
        if self.is_on {
            self.exception(EXCEPTION_IRQ, next, ticks);
        }
    }

    fn synchronize(&mut self) {
        self.flush_atoms();
        self.synchronized_at = self.bytes.len();
        self.bytes.extend([0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0x80, 0x01, 0x01, 0x00]);
        self.last_address = None;
        self.last_ticks = None;
    }

    fn exception(&mut self, number: u8, resume: u64, ticks: u64) {
        self.flush_atoms();
        self.bytes.extend([0x06, number << 1 | 1]);
        self.address(resume);
        self.timestamp(ticks);
        self.is_on = false;
    }

    fn address(&mut self, address: u64) {
        self.flush_atoms();
        let low = (address >> 2) as u8 & 0x7f;
        let middle = (address >> 9) as u8;
        let last = self.last_address.replace(address);
        match last.map(|last| last ^ address) {
            Some(0..0x200) => self.bytes.extend([0x95, low]),
            Some(0x200..0x2_0000) => self.bytes.extend([0x95, low | 0x80, middle]),
            _ => {
                self.bytes.extend([if last.is_some() { 0x9d } else { 0x85 }, low, middle & 0x7f]);
                self.bytes.extend(&address.to_le_bytes()[2..]);
            }
        }
        if last.is_none() {
            // EL0, 64-bit, non-secure, with a context id.
            self.bytes.push(0xb0);
            self.bytes.extend(self.tid.to_le_bytes());
        }
    }

    fn timestamp(&mut self, ticks: u64) {
        self.flush_atoms();
        self.unstamped = 0;
        if self.has_timestamps {
            let changed = ticks ^ self.last_ticks.replace(ticks).unwrap_or(0);
            let groups = (64 - changed.leading_zeros()).div_ceil(7).clamp(1, 8);
            self.bytes.push(0x02);
            let group = |index| (ticks >> (7 * index)) as u8 & 0x7f | if index + 1 < groups { 0x80 } else { 0 };
            self.bytes.extend((0..groups).map(group));
        }
    }

    fn flush_atoms(&mut self) {
        let mut rest = self.atoms.as_slice();
        while !rest.is_empty() {
            // Format 6 is 3 to 23 taken branches and one more; formats 1 to 3 are so many of any kind.
            let taken = rest.iter().take(23).take_while(|&&is_taken| is_taken).count().min(rest.len() - 1);
            let count = if taken >= 3 { taken + 1 } else { rest.len().min(3) };
            let bits = || rest[..count].iter().rev().fold(0, |bits, &is_taken| bits << 1 | u8::from(is_taken));
            self.bytes.push(match count {
                1..=3 => [0xf6, 0xd8, 0xf8][count - 1] | bits(),
                _ => (if rest[taken] { 0xc0 } else { 0xe0 }) | (taken - 3) as u8,
            });
            rest = &rest[count..];
        }
        self.atoms.clear();
    }
}

/// Interleaves sources, given with their trace ids, into 16-byte frames.
pub fn frames(sources: &[(u8, Vec<u8>)]) -> Vec<u8> {
    const BURST: usize = 101;
    let longest = sources.iter().map(|(_, bytes)| bytes.len()).max().unwrap_or(0);
    let bursts = (0..longest).step_by(BURST).flat_map(|at| {
        sources.iter().flat_map(move |(id, bytes)| bytes.iter().skip(at).take(BURST).map(move |&byte| (*id, byte)))
    });
    let mut data = bursts.peekable();
    let mut out = Vec::new();
    let mut current = 0xff;
    while data.peek().is_some() {
        let mut frame = [0; 16];
        for at in (0..16).step_by(2) {
            let upcoming = |next: Option<&(u8, u8)>| next.map_or(0, |&(id, _)| id);
            let id = upcoming(data.peek());
            if id != current {
                frame[at] = id << 1 | 1;
                current = id;
                if at < 14 {
                    frame[at + 1] = data.next().map_or(0, |(_, byte)| byte);
                }
                continue;
            }
            let byte = data.next().map_or(0, |(_, byte)| byte);
            let id = upcoming(data.peek());
            if at < 14 && id != current {
                // The change of source must be in an even byte, so it goes first and is marked to wait.
                frame[at] = id << 1 | 1;
                frame[at + 1] = byte;
                current = id;
                frame[15] |= 1 << (at / 2);
                continue;
            }
            frame[at] = byte & 0xfe;
            frame[15] |= (byte & 1) << (at / 2);
            if at < 14 {
                frame[at + 1] = data.next().map_or(0, |(_, byte)| byte);
            }
        }
        out.extend(frame);
    }
    out
}
