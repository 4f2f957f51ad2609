//! The samples of a pass, kept for the next one if adding up repeats has left few of them.
//!
//! Call graphs take a second reading. Millions of waits, or a hardware trace, often come to a few thousand sums, and that
//! reading then needs no file and no decoder.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, LazyLock, OnceLock};

use fastreport_format::{Endian, Extras, Words};
use fastreport_profile::Trust;

use crate::model::RawSample;
use crate::schedule::Scheduling;
use crate::session::Session;

/// Workers share as much memory as this many chunks: 4 MB, unless a test has made chunks small.
const BUDGET_CHUNKS: u64 = 32;
/// Further workers each get as much as these, since all meet the same sums.
const MOST_SHARES: u64 = 8;

static NO_EXTRAS: LazyLock<Extras<'static>> = LazyLock::new(Extras::default);

/// It may be shared only by equal passes over one recording.
#[derive(Clone, Default)]
pub struct Memo(pub(super) Arc<OnceLock<Kept>>);

pub(super) struct Kept {
    pub logs: Vec<Log>,
    pub trust: Trust,
}

impl fmt::Debug for Memo {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Memo").finish_non_exhaustive()
    }
}

/// All that one worker gave to its sink.
pub(super) struct Log {
    entries: Vec<Entry>,
    chains: Vec<u8>,
    most_bytes: usize,
}

struct Entry {
    /// Without its call chain.
    sample: RawSample<'static>,
    scheduling: Scheduling,
    chain: [Range<usize>; 2],
    endian: Endian,
}

impl Log {
    pub fn new(session: &Session) -> Self {
        let shares = (rayon::current_num_threads() as u64).min(MOST_SHARES);
        let most_bytes = session.options.chunk_bytes.saturating_mul(BUDGET_CHUNKS).min(1 << 30) / shares;
        Self { entries: Vec::new(), chains: Vec::new(), most_bytes: most_bytes as usize }
    }

    /// Keeps the fields that sums of repeats have. Returns whether there was room.
    pub fn add(&mut self, raw: &RawSample<'_>, scheduling: Scheduling) -> bool {
        let chain = raw.callchain.map(|part| {
            let start = self.chains.len();
            self.chains.extend_from_slice(part.bytes());
            start..self.chains.len()
        });
        let sample = RawSample {
            event: raw.event,
            time: raw.time,
            moment: raw.moment,
            cpu: raw.cpu,
            ids: raw.ids,
            comm: raw.comm,
            provenance: raw.provenance,
            mode: raw.mode,
            ip: raw.ip,
            addr: raw.addr,
            count: raw.count,
            period: raw.period,
            callchain: Default::default(),
            extras: &NO_EXTRAS,
            flags: raw.flags,
            record: None,
            buffer: raw.buffer,
        };
        self.entries.push(Entry { sample, scheduling, chain, endian: raw.callchain[0].endian() });
        size_of_val(&self.entries[..]) + self.chains.len() <= self.most_bytes
    }

    pub fn samples(&self) -> impl Iterator<Item = (RawSample<'_>, Scheduling)> {
        self.entries.iter().map(|entry| {
            let callchain = entry.chain.clone().map(|part| Words::new(&self.chains[part], entry.endian));
            (RawSample { callchain, ..entry.sample }, entry.scheduling)
        })
    }
}
