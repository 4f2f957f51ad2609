//! The samples of `perf record --off-cpu`.
//!
//! In the old layout they are ordinary samples. In the new one, what counts lies in their raw bytes, and their own
//! fields are those of whichever task was leaving the CPU. In both, short waits are summed by thread and stack, and
//! written at the end with made-up times.

use fastreport_format::{Endian, Reader, Sample, Words};
use fastreport_units::{RuntimeAddr, TaskIds, TimeRange};

/// The times of sums count up from here.
pub(crate) const FIRST_MADE_UP_TIME: u64 = 0xffff_ffff_0000_0000;

pub(crate) struct BpfWait<'a> {
    /// In the raw bytes of a single wait, the two may be exchanged.
    pub ids: TaskIds,
    pub nanoseconds: u64,
    /// [`TimeRange::UNTIMED`] for a sum.
    pub times: TimeRange,
    pub ip: RuntimeAddr,
    pub callchain: Words<'a>,
    pub cgroup: Option<u64>,
}

impl<'a> BpfWait<'a> {
    pub fn of(sample: &Sample<'a>, raw: &'a [u8], endian: Endian) -> Self {
        let mut wait = Self::in_raw_bytes(raw, endian).unwrap_or(Self {
            ids: sample.ids,
            nanoseconds: sample.period,
            times: TimeRange::UNTIMED,
            ip: sample.ip,
            callchain: sample.callchain,
            cgroup: None,
        });
        // A single wait is written as it ends.
        if (1..FIRST_MADE_UP_TIME).contains(&sample.time.0) {
            let first = sample.time.saturating_sub(wait.nanoseconds.min(sample.time.0 - 1));
            wait.times = TimeRange { first, last: sample.time };
        }
        wait
    }

    fn in_raw_bytes(raw: &'a [u8], endian: Endian) -> Option<Self> {
        let mut from = Reader::new(raw, endian);
        let ids = from.task_ids()?;
        let nanoseconds = from.u64()?;
        let words = from.u64()?;
        let callchain = from.words(words)?;
        // The first word is the marker of user mode.
        let ip = RuntimeAddr(callchain.get(1).unwrap_or(0));
        Some(Self { ids, nanoseconds, times: TimeRange::UNTIMED, ip, callchain, cgroup: from.u64() })
    }
}
