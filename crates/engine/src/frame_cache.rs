//! Remembers what a sink made of each frame.
//!
//! Stacks are mostly distinct, but their frames repeat. A lookup depends only on the view and the address, so a
//! direct-mapped table keyed by those (and by whatever else the sink's answer depends on) is exact.

use std::hash::BuildHasher;

use fastreport_format::CpuMode;
use fastreport_image::View;
use foldhash::fast::FixedState;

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
    last_tag: u32,
}

impl<T: Copy + Default> FrameCache<T> {
    /// A cache of `1 << bits` entries.
    pub fn new(bits: u32) -> Self {
        let scopes = vec![((View::EMPTY, CpuMode::Unknown, 0), 0); SCOPES].into();
        Self { entries: vec![Entry::default(); 1 << bits].into(), shift: 64 - bits, scopes, last_tag: 0 }
    }

    /// A cache that is as large as is useful with few workers, and shrinks as they become many.
    pub fn for_worker() -> Self {
        let entries = (2 << 20) / rayon::current_num_threads().min(8) / size_of::<Entry<T>>();
        Self::new(entries.min(1 << 16).ilog2())
    }

    /// Forgets everything, in time that does not depend on the size.
    pub fn clear(&mut self) {
        self.scopes.iter_mut().for_each(|(_, tag)| *tag = 0);
    }

    /// Calls `visit` with the value of each frame of the sample's stack, leaf first. `resolve` makes the values that
    /// are not cached, and must depend only on the frame's place and on `context`. Both are lent `state`.
    #[inline(always)]
    pub fn walk<S>(
        &mut self,
        sample: &Sample<'_>,
        context: u32,
        state: &mut S,
        resolve: impl FnMut(&mut S, Frame) -> T,
        visit: impl FnMut(&mut S, T),
    ) {
        self.walk_from(false, sample, context, state, resolve, visit);
    }

    /// Like [`Self::walk`], but leaves out the first frame if `skip_leaf` is set. Leaves repeat far less than callers
    /// do, so a sink that knows the value of [`Sample::stack_starts_at_place`] keeps them out of the cache.
    #[inline(always)]
    pub fn walk_from<S>(
        &mut self,
        mut skip_leaf: bool,
        sample: &Sample<'_>,
        context: u32,
        state: &mut S,
        mut resolve: impl FnMut(&mut S, Frame) -> T,
        mut visit: impl FnMut(&mut S, T),
    ) {
        for run in sample.stack.runs() {
            let skipped = std::mem::take(&mut skip_leaf);
            let addresses = &run.addresses[usize::from(skipped)..];
            if addresses.is_empty() {
                continue;
            }
            let scope = self.tag((sample.view(run.mode), run.mode, context));
            let (mut tag, shift, entries) = (scope + u32::from(skipped), self.shift, &mut *self.entries);
            for &address in addresses {
                let slot = (address ^ u64::from(tag) << 40).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> shift;
                let entry = &mut entries[slot as usize];
                if entry.address != address || entry.tag != tag {
                    let value = resolve(state, Frame { address, mode: run.mode, is_return: tag != scope });
                    *entry = Entry { address, tag, value };
                }
                visit(state, entry.value);
                tag = scope + 1;
            }
        }
    }

    #[inline]
    fn tag(&mut self, scope: Scope) -> u32 {
        let slot = FixedState::default().hash_one(scope) as usize % SCOPES;
        if self.scopes[slot].1 == 0 || self.scopes[slot].0 != scope {
            if self.last_tag >= u32::MAX - 3 {
                self.entries.fill(Entry::default());
                self.clear();
                self.last_tag = 0;
            }
            self.last_tag += 2;
            self.scopes[slot] = (scope, self.last_tag);
        }
        self.scopes[slot].1
    }
}
