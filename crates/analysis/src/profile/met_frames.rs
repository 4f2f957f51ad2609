//! The frames of the functions that any worker has met, so that the others need neither a lock nor a copy of their own.

use fastreport_format::CpuMode;
use fastreport_image::ObjectId;
use fastreport_parallel::OnceTable;
use fastreport_passes::model::{FunctionId, Location, ModuleId};
use fastreport_profile::FrameId;
use fastreport_units::{ObjectAddr, Span};

/// The functions that find no room here are left to each worker.
const NAMED_SLOTS: usize = 1 << 19;
const UNNAMED_BITS: u32 = 16;
/// A function without a name is entered for each block of this many bytes that is sampled, in one of a few slots.
const BLOCK_BYTES: u64 = 256;
const SLOTS_PER_BLOCK: usize = 8;

#[derive(Clone, Copy)]
struct Named {
    module: ModuleId,
    mode: CpuMode,
    frame: FrameId,
}

#[derive(Clone, Copy)]
struct Unnamed {
    code: Span<ObjectAddr>,
    object: ObjectId,
    mode: CpuMode,
    frame: FrameId,
}

pub(crate) struct MetFrames {
    /// By the catalog's number. A function nearly always has just one frame.
    named: OnceTable<Named>,
    unnamed: OnceTable<Unnamed>,
}

impl Default for MetFrames {
    fn default() -> Self {
        Self { named: OnceTable::new(NAMED_SLOTS), unnamed: OnceTable::new((1 << UNNAMED_BITS) + SLOTS_PER_BLOCK) }
    }
}

impl MetFrames {
    #[inline(always)]
    pub(super) fn prefetch(&self, at: &Location) {
        match at.function {
            Some(function) => self.named.prefetch(function.index() as usize),
            None => self.unnamed.prefetch(slots_of(at).start),
        }
    }

    /// The frame of a function that lies at a location, or is inlined there.
    #[inline(always)]
    pub(super) fn named(&self, at: &Location, function: FunctionId) -> Option<FrameId> {
        let named = self.named.get(function.index() as usize)?;
        (named.module == at.module && named.mode == at.frame.mode).then_some(named.frame)
    }

    /// The frame of the function without a name at a location.
    #[inline(always)]
    pub(super) fn unnamed(&self, at: &Location) -> Option<FrameId> {
        let holds = |unnamed: &&Unnamed| {
            unnamed.code.contains(at.lookup_offset()) && unnamed.object == at.object && unnamed.mode == at.frame.mode
        };
        slots_of(at).map_while(|slot| self.unnamed.get(slot)).find(holds).map(|unnamed| unnamed.frame)
    }

    /// Enters the `frame` of a function and returns it, if there is room.
    pub(super) fn add_named(
        &self,
        at: &Location,
        function: FunctionId,
        frame: impl FnOnce() -> FrameId,
    ) -> Option<FrameId> {
        let slot = function.index() as usize;
        let named = || Named { module: at.module, mode: at.frame.mode, frame: frame() };
        Some(self.named.add(slot..slot + 1, named)?.frame)
    }

    /// The same for the function without a name whose `code` is around a location.
    pub(super) fn add_unnamed(
        &self,
        at: &Location,
        code: Span<ObjectAddr>,
        frame: impl FnOnce() -> FrameId,
    ) -> Option<FrameId> {
        let unnamed = || Unnamed { code, object: at.object, mode: at.frame.mode, frame: frame() };
        Some(self.unnamed.add(slots_of(at), unnamed)?.frame)
    }
}

#[inline(always)]
fn slots_of(at: &Location) -> std::ops::Range<usize> {
    let block = (at.lookup_offset().0 / BLOCK_BYTES) ^ u64::from(at.object.0) << 32;
    let first = (block.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - UNNAMED_BITS)) as usize;
    first..first + SLOTS_PER_BLOCK
}
