//! The traced program's bytes. CoreSight records only which way branches went, so decoding walks the code.

use std::ops::Range;

use crate::sample::Thread;

pub trait Code: Sync {
    /// The code around `address` as `thread` saw it at `time`.
    fn region(&self, thread: Thread, time: u64, address: u64) -> Option<Region<'_>>;
}

#[derive(Clone, Debug)]
pub struct Region<'a> {
    /// The address of the first byte.
    pub start: u64,
    pub bytes: &'a [u8],
    /// When the thread had these bytes there.
    pub times: Range<u64>,
}

const SLOTS: usize = 64;
const NOTHING: (u64, &[u8]) = (0, &[]);

/// Reads code for one thread at one time, and remembers the answers while they hold.
pub(crate) struct Fetcher<'a> {
    code: &'a dyn Code,
    thread: Option<Thread>,
    time: u64,
    times: Range<u64>,
    regions: [(u64, &'a [u8]); SLOTS],
}

impl<'a> Fetcher<'a> {
    pub fn new(code: &'a dyn Code) -> Self {
        Self { code, thread: None, time: 0, times: 0..0, regions: [NOTHING; SLOTS] }
    }

    /// With no thread, nothing can be read.
    pub fn look_at(&mut self, thread: Option<Thread>, time: u64) {
        if thread != self.thread || !self.times.contains(&time) {
            (self.thread, self.times, self.regions) = (thread, 0..u64::MAX, [NOTHING; SLOTS]);
        }
        self.time = time;
    }

    #[inline]
    pub fn read<const N: usize>(&mut self, address: u64) -> Option<[u8; N]> {
        let slot = (address >> 12) as usize % SLOTS;
        within(self.regions[slot], address).or_else(|| within(self.load(slot, address)?, address))
    }

    #[cold]
    fn load(&mut self, slot: usize, address: u64) -> Option<(u64, &'a [u8])> {
        let region = self.code.region(self.thread?, self.time, address)?;
        self.times = self.times.start.max(region.times.start)..self.times.end.min(region.times.end);
        self.regions[slot] = (region.start, region.bytes);
        Some(self.regions[slot])
    }
}

#[inline]
fn within<const N: usize>((start, bytes): (u64, &[u8]), address: u64) -> Option<[u8; N]> {
    bytes.get(usize::try_from(address.wrapping_sub(start)).ok()?..)?.first_chunk().copied()
}
