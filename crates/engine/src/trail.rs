//! The frames of several stacks at once, as moves from each stack to the next.
//!
//! Successive stacks mostly share their outer frames, which then need no work. The other frames go through the frame
//! cache together, and those that it lacks are looked up together, so that cache misses overlap.
//!
//! A round is [`Trail::start`], [`Trail::add`] for each sample, [`Trail::look_up`], [`Trail::fill`] and
//! [`Trail::moves`].

use fastreport_format::CpuMode;
use fastreport_image::View;

use crate::frame_cache::FrameCache;
use crate::locator::Locator;
use crate::sample::{Frame, Place, Sample};

#[derive(Clone, Copy)]
struct NewFrame {
    address: u64,
    /// As the frame cache has it.
    tag: u32,
    /// An index into `Trail::runs`.
    run: u32,
}

pub struct Trail<T> {
    cache: FrameCache<T>,
    context: u32,
    /// The return addresses in the outermost run of the latest stack, from the root, and their tag.
    root: (Vec<u64>, u32),
    /// For each stack, how many frames it keeps of the one before, and where its new ones end.
    moves: Vec<(u32, u32)>,
    runs: Vec<(View, CpuMode)>,
    frames: Vec<NewFrame>,
    values: Vec<T>,
    /// The frames that the cache lacks, and their places.
    unknown: Vec<u32>,
    places: Vec<Place>,
}

impl<T: Copy + Default> Trail<T> {
    pub fn new(cache: FrameCache<T>) -> Self {
        let (root, moves, runs, frames, values, unknown, places) = Default::default();
        Self { cache, context: 0, root, moves, runs, frames, values, unknown, places }
    }

    /// Forgets all values. The next stack keeps no frame.
    pub fn clear(&mut self) {
        self.root.0.clear();
        self.cache.clear();
    }

    /// A frame's value must depend only on its place and on `context`.
    #[inline]
    pub fn start(&mut self, context: u32) {
        if self.cache.renew_tags() {
            self.root.0.clear();
        }
        self.context = context;
        self.moves.clear();
        self.runs.clear();
        self.frames.clear();
    }

    /// Adds a sample's stack, without its first frame if `skip_leaf` is set. Leaves repeat far less than callers do, so
    /// a sink that knows the value of [`Sample::stack_starts_at_place`] keeps them out of the cache.
    #[inline(always)]
    pub fn add(&mut self, sample: &Sample<'_>, skip_leaf: bool) {
        let (mut kept, count) = (0, sample.stack.runs().len());
        if sample.stack.len() <= usize::from(skip_leaf) {
            return self.add_empty();
        }
        for (index, run) in sample.stack.runs().enumerate().rev() {
            let (view, number) = (sample.view(run.mode), self.runs.len() as u32);
            let tag = self.cache.tag((view, run.mode, self.context));
            self.runs.push((view, run.mode));
            let mut callers = &run.addresses[1..];
            if index + 1 == count {
                let (root, known) = (&mut self.root.0, std::mem::replace(&mut self.root.1, tag));
                if known == tag {
                    kept = callers.iter().rev().zip(&*root).take_while(|(new, old)| new == old).count();
                }
                callers = &callers[..callers.len() - kept];
                root.truncate(kept);
                callers.iter().rev().for_each(|&address| root.push(address));
            }
            let mut push = |address, tag| {
                self.cache.prefetch(address, tag);
                self.frames.push(NewFrame { address, tag, run: number });
            };
            callers.iter().rev().for_each(|&address| push(address, tag + 1));
            if index > 0 || !skip_leaf {
                push(run.addresses[0], tag);
            }
        }
        self.moves.push((kept as u32, self.frames.len() as u32));
    }

    /// Adds a stack that has no frames.
    #[inline(always)]
    pub fn add_empty(&mut self) {
        self.root.0.clear();
        self.moves.push((0, self.frames.len() as u32));
    }

    /// The places of the frames whose values are not known.
    #[inline(never)]
    pub fn look_up(&mut self, locator: &mut Locator<'_>) -> &[Place] {
        self.values.clear();
        self.unknown.resize(self.frames.len(), 0);
        let mut count = 0;
        self.values.extend(self.frames.iter().zip(0..).map(|(frame, index)| {
            let (value, is_known) = self.cache.peek(frame.address, frame.tag);
            self.unknown[count] = index;
            count += usize::from(!is_known);
            value
        }));
        self.unknown.truncate(count);
        let frame = |&index: &u32| {
            let NewFrame { address, tag, run } = self.frames[index as usize];
            let (view, mode) = self.runs[run as usize];
            (view, Frame { address, mode, is_return: tag % 2 == 1 })
        };
        locator.places_in(self.unknown.iter().map(frame), &mut self.places);
        &self.places
    }

    /// Takes the value of each of those places, in their order.
    #[inline(always)]
    pub fn fill(&mut self, mut value_of: impl FnMut(&Place) -> T) {
        for (&index, place) in self.unknown.iter().zip(&self.places) {
            let (NewFrame { address, tag, .. }, value) = (self.frames[index as usize], value_of(place));
            self.values[index as usize] = value;
            self.cache.put(address, tag, value);
        }
    }

    /// The values of all new frames.
    pub fn values(&self) -> &[T] {
        &self.values
    }

    /// For each stack: how many frames, from the root, it has in common with the one before, and the values of the
    /// rest, outermost first.
    #[inline(always)]
    pub fn moves(&self) -> impl Iterator<Item = (usize, &[T])> {
        let mut start = 0;
        self.moves.iter().map(move |&(kept, end)| {
            (kept as usize, &self.values[std::mem::replace(&mut start, end as usize)..end as usize])
        })
    }
}
