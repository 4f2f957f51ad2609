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
        let entries = (2 << 20) / rayon::current_num_threads().min(8) / size_of::<Entry<T>>();
        Self::new(entries.min(1 << 16).ilog2())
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
            let mut tag = scope + u32::from(skipped);
            for &address in addresses {
                let value = self.value(address, tag, run.mode, |frame| resolve(state, frame));
                visit(state, value);
                tag = scope + 1;
            }
        }
    }

    #[inline(always)]
    fn slot(&self, address: u64, tag: u32) -> usize {
        ((address ^ u64::from(tag) << 40).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> self.shift) as usize
    }

    #[inline(always)]
    fn value(&mut self, address: u64, tag: u32, mode: CpuMode, resolve: impl FnOnce(Frame) -> T) -> T {
        let entry = &mut self.entries[self.slot(address, tag)];
        if entry.address != address || entry.tag != tag {
            *entry = Entry { address, tag, value: resolve(Frame { address, mode, is_return: tag % 2 == 1 }) };
        }
        entry.value
    }

    #[inline(always)]
    fn tag(&mut self, scope: Scope) -> u32 {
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

/// A frame cache that also remembers the latest stack. Successive stacks mostly share their outer frames, and those
/// need no work at all.
pub struct Trail<T> {
    cache: FrameCache<T>,
    /// From the root.
    frames: Vec<Entry<T>>,
}

impl<T: Copy + Default> Trail<T> {
    pub fn new(cache: FrameCache<T>) -> Self {
        Self { cache, frames: Vec::new() }
    }

    /// Leaves every frame, and forgets all values.
    pub fn clear(&mut self, leave: impl FnMut(T)) {
        self.frames.drain(..).rev().map(|frame| frame.value).for_each(leave);
        self.cache.clear();
    }

    /// Moves from the latest stack to the sample's: calls `leave` for each frame that they do not share, innermost
    /// first, and then `enter` for each new one, outermost first. The rest is as in [`FrameCache::walk_from`].
    #[inline(always)]
    pub fn follow<S>(
        &mut self,
        (sample, skip_leaf, context): (&Sample<'_>, bool, u32),
        state: &mut S,
        mut resolve: impl FnMut(&mut S, Frame) -> T,
        mut leave: impl FnMut(&mut S, T),
        mut enter: impl FnMut(&mut S, T),
    ) {
        let mut depth = 0;
        for (index, run) in sample.stack.runs().enumerate().rev() {
            let skipped = usize::from(skip_leaf && index == 0);
            let addresses = &run.addresses[skipped..];
            if addresses.is_empty() {
                continue;
            }
            let scope = self.cache.tag((sample.view(run.mode), run.mode, context));
            // A run's first address is exact. It is rarely shared, and so not worth a test in the loop.
            let pairs = run.addresses[1..].iter().rev().zip(&self.frames[depth..]);
            let shared = pairs.take_while(|&(&address, old)| (old.address, old.tag) == (address, scope + 1)).count();
            let new = &addresses[..addresses.len() - shared];
            depth += shared;
            if new.is_empty() {
                continue;
            }
            let tag = |index: usize| scope + u32::from(index + skipped > 0);
            for &address in new {
                prefetch_index(&self.cache.entries, self.cache.slot(address, scope + 1));
            }
            self.frames.drain(depth..).rev().for_each(|frame| leave(state, frame.value));
            for (index, &address) in new.iter().enumerate().rev() {
                let value = self.cache.value(address, tag(index), run.mode, |frame| resolve(state, frame));
                self.frames.push(Entry { address, tag: tag(index), value });
                enter(state, value);
            }
            depth = self.frames.len();
        }
        self.frames.drain(depth..).rev().for_each(|frame| leave(state, frame.value));
    }
}
