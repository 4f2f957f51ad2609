//! Remembers what a sink made of each frame.
//!
//! Stacks are mostly distinct, but their frames repeat. A lookup depends only on the view and the address, so a
//! direct-mapped table keyed by those (and by whatever else the sink's answer depends on) is exact.

use std::hash::BuildHasher;

use fastreport_format::CpuMode;
use fastreport_image::View;
use foldhash::fast::FixedState;
use prefetch_index::prefetch_index;

use crate::sample::{Frame, Sample};

const SCOPES: usize = 512;

#[derive(Clone, Copy, Default)]
struct Entry<T> {
    address: u64,
    /// The scope's tag, plus one for a return address. Zero marks an empty entry.
    tag: u32,
    value: T,
}

type Scope = (View, CpuMode, u32);

pub struct FrameCache<T> {
    entries: Box<[Entry<T>]>,
    shift: u32,
    scopes: Box<[(Scope, u32)]>,
    /// The latest scope outside the kernel and the latest in it, which spare most searches of `scopes`.
    latest: [(Scope, u32); 2],
    last_tag: u32,
}

impl<T: Copy + Default> FrameCache<T> {
    /// A cache of `1 << bits` entries.
    pub fn new(bits: u32) -> Self {
        let none = ((View::EMPTY, CpuMode::Unknown, 0), 0);
        let (entries, scopes) = (vec![Entry::default(); 1 << bits].into(), vec![none; SCOPES].into());
        Self { entries, shift: 64 - bits, scopes, latest: [none; 2], last_tag: 0 }
    }

    /// A cache that is as large as is useful with few workers, and shrinks as they become many.
    pub fn for_worker() -> Self {
        Self::new(if rayon::current_num_threads() <= 8 { 15 } else { 14 })
    }

    /// Forgets everything, in time that does not depend on the size.
    pub fn clear(&mut self) {
        self.scopes.iter_mut().chain(&mut self.latest).for_each(|(_, tag)| *tag = 0);
    }

    /// Calls `visit` with the value of each frame of the sample's stack, leaf first. `resolve` makes the values that
    /// are not cached, and must depend only on the frame's place and on `context`. Both are lent `state`.
    #[inline(always)]
    pub fn walk<S>(
        &mut self,
        sample: &Sample<'_>,
        context: u32,
        state: &mut S,
        mut resolve: impl FnMut(&mut S, Frame) -> T,
        mut visit: impl FnMut(&mut S, T),
    ) {
        self.renew_tags();
        for run in sample.stack.runs() {
            let scope = self.tag((sample.view(run.mode), run.mode, context));
            let mut tag = scope;
            for &address in run.addresses {
                let entry = &mut self.entries[slot(address, tag, self.shift)];
                if entry.address != address || entry.tag != tag {
                    let value = resolve(state, Frame { address, mode: run.mode, is_return: tag != scope });
                    *entry = Entry { address, tag, value };
                }
                visit(state, entry.value);
                tag = scope + 1;
            }
        }
    }

    #[inline(always)]
    pub(crate) fn prefetch(&self, addresses: impl Iterator<Item = u64>, tag: u32) {
        addresses.for_each(|address| prefetch_index(&self.entries, slot(address, tag, self.shift)));
    }

    /// Gives the value in a frame's slot, and whether it is that frame's.
    #[inline(always)]
    pub(crate) fn peeker(&self) -> impl Fn(u64, u32) -> (T, bool) {
        let (entries, shift) = (&self.entries[..], self.shift);
        move |address, tag| {
            let entry = &entries[slot(address, tag, shift)];
            (entry.value, (entry.address == address) & (entry.tag == tag))
        }
    }

    #[inline(always)]
    pub(crate) fn put(&mut self, address: u64, tag: u32, value: T) {
        self.entries[slot(address, tag, self.shift)] = Entry { address, tag, value };
    }

    /// Starts afresh if half of all tags have been used, and says whether it did.
    #[inline(always)]
    pub(crate) fn renew_tags(&mut self) -> bool {
        let is_due = self.last_tag > u32::MAX / 2;
        if is_due {
            *self = Self::new(64 - self.shift);
        }
        is_due
    }

    /// An even number that stands for a scope.
    #[inline(always)]
    pub(crate) fn tag(&mut self, scope: Scope) -> u32 {
        let side = usize::from(scope.1 == CpuMode::Kernel);
        if self.latest[side].1 == 0 || self.latest[side].0 != scope {
            self.latest[side] = (scope, self.find_tag(scope));
        }
        self.latest[side].1
    }

    #[inline(never)]
    fn find_tag(&mut self, scope: Scope) -> u32 {
        let slot = FixedState::default().hash_one(scope) as usize % SCOPES;
        if self.scopes[slot].1 == 0 || self.scopes[slot].0 != scope {
            self.last_tag += 2;
            self.scopes[slot] = (scope, self.last_tag);
        }
        self.scopes[slot].1
    }
}

#[inline(always)]
fn slot(address: u64, tag: u32, shift: u32) -> usize {
    ((address ^ u64::from(tag) << 40).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> shift) as usize
}
