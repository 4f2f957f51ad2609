//! The text that lines repeat. Most start like the one before, and in a hardware trace most take a branch seen before.

use fastreport_format::CpuMode;
use fastreport_passes::model::{AddressSpaces, Sample, TextId};
use fastreport_units::{Cpu, RuntimeAddr, TaskIds, Timestamp};

const SLOTS: usize = 1 << 12;
/// The text of branches is kept until there is this much.
const BRANCH_TEXT_BYTES: usize = 512 << 10;

/// All that the fields before the time depend on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct TaskKey {
    event: usize,
    ids: TaskIds,
    cpu: Cpu,
    comm: TextId,
    mode: CpuMode,
}

impl TaskKey {
    #[inline(always)]
    pub fn of(sample: &Sample<'_>) -> Self {
        let &Sample { ids, cpu, comm, .. } = sample;
        Self { event: sample.event.index, ids, cpu, comm, mode: sample.location.frame.mode }
    }
}

/// All that the fields up to the event's name depend on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct StartKey {
    time: Timestamp,
    period: u64,
    task: TaskKey,
}

impl StartKey {
    #[inline(always)]
    pub fn of(sample: &Sample<'_>) -> Self {
        Self { time: sample.time, period: sample.period, task: TaskKey::of(sample) }
    }
}

/// A part of the latest line.
pub(super) struct Latest<Key> {
    key: Option<Key>,
    text: Vec<u8>,
}

impl<Key: Copy + Eq> Latest<Key> {
    pub fn new() -> Self {
        Self { key: None, text: Vec::new() }
    }

    /// Appends what `write` would.
    #[inline(always)]
    pub fn write(&mut self, out: &mut Vec<u8>, key: Key, write: impl FnOnce(&mut Vec<u8>)) {
        if self.key != Some(key) {
            self.key = Some(key);
            self.text.clear();
            write(&mut self.text);
        }
        out.extend_from_slice(&self.text);
    }
}

#[derive(Clone, Copy, Default)]
struct Slot {
    from: RuntimeAddr,
    to: RuntimeAddr,
    /// Zero while it is empty.
    generation: u64,
    start: u32,
    end: u32,
}

/// The addresses and names at both ends of the branches that were taken lately.
#[derive(Default)]
pub(super) struct BranchTexts {
    /// What else the texts depend on. When it changes, a new generation begins.
    scope: Option<(usize, CpuMode, AddressSpaces)>,
    generation: u64,
    slots: Vec<Slot>,
    text: Vec<u8>,
}

impl BranchTexts {
    /// Appends what `write` would.
    #[inline(always)]
    pub fn write(&mut self, out: &mut Vec<u8>, sample: &Sample<'_>, write: impl FnOnce(&mut Vec<u8>)) {
        let frame = sample.location.frame;
        let scope = Some((sample.event.index, frame.mode, sample.spaces));
        if self.scope != scope || self.text.len() > BRANCH_TEXT_BYTES {
            self.scope = scope;
            self.generation += 1;
            self.slots.resize(SLOTS, Slot::default());
            self.text.clear();
        }
        let hash = (frame.address.0 ^ sample.addr.0 << 20).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let slot = &mut self.slots[(hash >> 48) as usize % SLOTS];
        if slot.from != frame.address || slot.to != sample.addr || slot.generation != self.generation {
            let start = self.text.len() as u32;
            write(&mut self.text);
            let end = self.text.len() as u32;
            *slot = Slot { from: frame.address, to: sample.addr, generation: self.generation, start, end };
        }
        out.extend_from_slice(&self.text[slot.start as usize..slot.end as usize]);
    }
}
