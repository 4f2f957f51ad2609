//! Remembers what a sink made of each frame.
//!
//! Stacks are mostly distinct, but their frames repeat. A lookup depends only on the address space and the address, so
//! a direct-mapped table keyed by those (and by whatever else the sink's answer depends on) is exact.
//!
//! A JIT maps more memory many times a second. That changes only what was unmapped, so the other values can outlast it.

use std::hash::BuildHasher;

use fastreport_format::CpuMode;
use fastreport_image::{MapsSnapshot, Spaces};
use fastreport_units::{AddressKind, RuntimeAddr};
use foldhash::fast::FixedState;
use prefetch_index::prefetch_index;

use crate::model::{Frame, Run, Sample};

const SCOPES: usize = 512;

/// All that a frame's value depends on, but for its address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Scope {
    pub maps: MapsSnapshot,
    pub mode: CpuMode,
    /// The sink's own number for what else its values depend on.
    pub context: u32,
}

/// A [`Scope`] and an [`AddressKind`] in one word. The default stands for no scope.
///
/// Bit 0 is the kind, bits 1 to 7 are the *step*, and the rest is a serial number. While an address space only grows, its
/// scopes keep the number and take steps from 1 up. Step 0 marks a value that holds at all later steps too.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Tag(u32);

impl Tag {
    const STEPS: u32 = 0xfe;
    const ONE_STEP: u32 = 2;
    const ONE_NUMBER: u32 = 0x100;

    /// The same at step 0.
    #[inline(always)]
    pub fn lasting(self) -> Self {
        Self(self.0 & !Self::STEPS)
    }

    /// The tag of return addresses in the same scope.
    #[inline(always)]
    pub fn of_callers(self) -> Self {
        Self(self.0 | 1)
    }

    #[inline(always)]
    pub fn kind(self) -> AddressKind {
        AddressKind::return_if(self.0 & 1 == 1)
    }
}

#[derive(Clone, Copy, Default)]
struct Slot<T> {
    address: RuntimeAddr,
    tag: Tag,
    value: T,
}

const _: () = assert!(size_of::<Slot<u32>>() == 16);

pub struct FrameCache<T> {
    slots: Box<[Slot<T>]>,
    shift: u32,
    scopes: Box<[(Scope, Tag)]>,
    /// The latest scope outside the kernel and the latest in it, which spare most searches of `scopes`.
    latest: [(Scope, Tag); 2],
    last_tag: u32,
}

impl<T: Copy + Default> FrameCache<T> {
    /// A cache of `1 << bits` slots.
    pub fn new(bits: u32) -> Self {
        let none = (Scope { maps: MapsSnapshot::EMPTY, mode: CpuMode::Unknown, context: 0 }, Tag::default());
        Self {
            slots: vec![Slot::default(); 1 << bits].into(),
            shift: 64 - bits,
            scopes: vec![none; SCOPES].into(),
            latest: [none; 2],
            last_tag: 0,
        }
    }

    /// A cache that is as large as is useful with few workers, and shrinks as they become many.
    pub fn for_worker() -> Self {
        Self::new(if rayon::current_num_threads() <= 8 { 15 } else { 14 })
    }

    /// Forgets everything, in time that does not depend on the size.
    pub fn clear(&mut self) {
        self.scopes.iter_mut().chain(&mut self.latest).for_each(|(_, tag)| *tag = Tag::default());
    }

    /// Calls `visit` with the value of each frame of the sample's stack, leaf first. `resolve` makes the values that
    /// are not cached, and must depend only on the frame's location and on `context`. Both are lent `state`.
    #[inline(always)]
    pub fn for_each_frame<S>(
        &mut self,
        sample: &Sample<'_>,
        context: u32,
        state: &mut S,
        resolve: impl FnMut(&mut S, Frame) -> T,
        visit: impl FnMut(&mut S, T),
    ) {
        self.for_frames(sample, false, context, state, resolve, visit);
    }

    /// The same, perhaps without the leaf. Leaves repeat far less than callers do, and would crowd them out.
    #[inline(always)]
    pub fn for_frames<S>(
        &mut self,
        sample: &Sample<'_>,
        mut skips_leaf: bool,
        context: u32,
        state: &mut S,
        mut resolve: impl FnMut(&mut S, Frame) -> T,
        mut visit: impl FnMut(&mut S, T),
    ) {
        self.renew_tags();
        for run in sample.stack.runs() {
            let mut tag = self.tag(Scope { maps: sample.spaces.of(run.mode), mode: run.mode, context }, None);
            let callers = tag.of_callers();
            let mut addresses = run.addresses;
            if std::mem::take(&mut skips_leaf) {
                addresses = &addresses[1..];
                tag = callers;
            }
            for &address in addresses {
                let slot = &mut self.slots[index_of(address, tag, self.shift)];
                if slot.address != address || slot.tag != tag {
                    let value = resolve(state, Frame { address, mode: run.mode, kind: tag.kind() });
                    *slot = Slot { address, tag, value };
                }
                visit(state, slot.value);
                tag = callers;
            }
        }
    }

    /// Makes the start of a later [`Self::for_frames`] quicker. The innermost callers repeat least.
    #[inline(always)]
    pub fn prefetch_callers(&mut self, sample: &Sample<'_>, context: u32) {
        if let Some(Run { mode, addresses: [_, first, later @ ..] }) = sample.stack.runs().next() {
            let tag = self.tag(Scope { maps: sample.spaces.of(mode), mode, context }, None);
            [*first, *later.first().unwrap_or(first)].into_iter().for_each(self.prefetcher(tag.of_callers()));
        }
    }

    /// Fetches the slot of a frame ahead.
    #[inline(always)]
    pub(crate) fn prefetcher(&self, tag: Tag) -> impl Fn(RuntimeAddr) {
        let slots = &self.slots[..];
        let shift = self.shift;
        move |address| {
            let index = index_of(address, tag, shift);
            prefetch_index(slots, index);
            // It may end in the cache line that the next starts in.
            if !size_of::<Slot<T>>().is_power_of_two() {
                prefetch_index(slots, index + 1);
            }
        }
    }

    /// Gives the value in a frame's slot, and whether it is that frame's.
    #[inline(always)]
    pub(crate) fn peeker(&self) -> impl Fn(RuntimeAddr, Tag) -> (T, bool) {
        let slots = &self.slots[..];
        let shift = self.shift;
        move |address, tag| {
            let slot = &slots[index_of(address, tag, shift)];
            (slot.value, (slot.address == address) & ((slot.tag == tag) | (slot.tag == tag.lasting())))
        }
    }

    #[inline(always)]
    pub(crate) fn put(&mut self, address: RuntimeAddr, tag: Tag, value: T) {
        self.slots[index_of(address, tag, self.shift)] = Slot { address, tag, value };
    }

    /// Starts afresh if half of all tags have been used, and says whether it did.
    #[inline(always)]
    pub(crate) fn renew_tags(&mut self) -> bool {
        let is_due = self.last_tag >= 1 << 31;
        if is_due {
            *self = Self::new(64 - self.shift);
        }
        is_due
    }

    /// The tag of exact addresses in a scope. With the `spaces`, it follows on from an earlier scope's if it can.
    #[inline(always)]
    pub(crate) fn tag(&mut self, scope: Scope, spaces: Option<&Spaces>) -> Tag {
        let side = usize::from(scope.mode == CpuMode::Kernel);
        if self.latest[side].1 == Tag::default() || self.latest[side].0 != scope {
            self.latest[side] = (scope, self.find_tag(scope, spaces));
        }
        self.latest[side].1
    }

    #[inline(never)]
    fn find_tag(&mut self, scope: Scope, spaces: Option<&Spaces>) -> Tag {
        let hash = FixedState::default().hash_one((scope.maps.family(), scope.mode, scope.context));
        let (known, tag) = &mut self.scopes[hash as usize % SCOPES];
        let is_used = *tag != Tag::default();
        if is_used && *known == scope {
            return *tag;
        }
        let may_step = is_used && tag.0 & Tag::STEPS != Tag::STEPS && *known == Scope { maps: known.maps, ..scope };
        if may_step && spaces.is_some_and(|spaces| spaces.only_grows(known.maps, scope.maps)) {
            tag.0 += Tag::ONE_STEP;
        } else {
            self.last_tag += Tag::ONE_NUMBER;
            *tag = Tag(self.last_tag + Tag::ONE_STEP);
        }
        *known = scope;
        *tag
    }
}

#[inline(always)]
fn index_of(address: RuntimeAddr, tag: Tag, shift: u32) -> usize {
    ((address.0 ^ u64::from(tag.lasting().0)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> shift) as usize
}
