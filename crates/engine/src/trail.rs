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
use crate::pass2::Streak;
use crate::sample::{Frame, Place};
use crate::stack::{FIRST_MARKER, Run};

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
    /// Each with its tag.
    runs: Vec<(View, CpuMode, u32)>,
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

    /// Adds the stack of one of a streak's samples, and returns its first frame. That is left out if it is `known`: leaves
    /// repeat far less than callers do, so a sink that has the value of the sample's own place keeps it out of the cache.
    #[inline(always)]
    pub fn add(&mut self, streak: &mut Streak<'_>, index: usize, known: Option<Frame>) -> Option<Frame> {
        // Most stacks lie wholly in user mode, and are read where they are.
        if let Some([leaf, callers @ ..]) = streak.user_chain(index)
            && let leaf = Frame::exact(u64::from_le_bytes(*leaf), CpuMode::User)
            && leaf.address < FIRST_MARKER
        {
            let run = self.start_run(streak.views(index)(CpuMode::User), CpuMode::User);
            let callers = callers.iter().rev().map(|&word| u64::from_le_bytes(word));
            let kept = self.shared(run, callers.clone());
            if callers.clone().skip(kept).all(|address| address < FIRST_MARKER) {
                self.root.0.truncate(kept);
                self.root.1 = run.tag;
                for address in callers.skip(kept) {
                    self.root.0.push(address);
                    self.push(NewFrame { address, tag: run.tag + 1, ..run });
                }
                if known != Some(leaf) {
                    self.push(NewFrame { address: leaf.address, ..run });
                }
                self.moves.push((kept as u32, self.frames.len() as u32));
                return Some(leaf);
            }
        }
        self.add_runs(streak, index, known)
    }

    #[inline(never)]
    fn add_runs(&mut self, streak: &mut Streak<'_>, index: usize, known: Option<Frame>) -> Option<Frame> {
        let (views, stack) = (streak.views(index), streak.stack(index));
        let Some(first) = stack.runs().next().map(|run| Frame::exact(run.addresses[0], run.mode)) else {
            self.add_empty();
            return None;
        };
        let mut kept = None;
        for (number, Run { mode, addresses }) in stack.runs().enumerate().rev() {
            let (run, callers) = (self.start_run(views(mode), mode), addresses[1..].iter().rev().copied());
            let mut shared = 0;
            if kept.is_none() {
                shared = *kept.insert(self.shared(run, callers.clone()));
                self.root.0.truncate(shared);
                self.root.0.extend(callers.clone().skip(shared));
                self.root.1 = run.tag;
            }
            callers.skip(shared).for_each(|address| self.push(NewFrame { address, tag: run.tag + 1, ..run }));
            if number > 0 || known != Some(first) {
                self.push(NewFrame { address: addresses[0], ..run });
            }
        }
        self.moves.push((kept.unwrap_or(0) as u32, self.frames.len() as u32));
        Some(first)
    }

    /// What the frames of a run have in common.
    #[inline(always)]
    fn start_run(&mut self, view: View, mode: CpuMode) -> NewFrame {
        match self.runs.last() {
            Some(&(known, known_mode, tag)) if known == view && known_mode == mode => {
                NewFrame { address: 0, tag, run: self.runs.len() as u32 - 1 }
            }
            _ => self.start_other_run(view, mode),
        }
    }

    #[inline(never)]
    fn start_other_run(&mut self, view: View, mode: CpuMode) -> NewFrame {
        let tag = self.cache.tag((view, mode, self.context));
        self.runs.push((view, mode, tag));
        NewFrame { address: 0, tag, run: self.runs.len() as u32 - 1 }
    }

    /// How many of an outermost run's `callers`, from the root, the latest stack has too.
    #[inline(always)]
    fn shared(&self, run: NewFrame, callers: impl Iterator<Item = u64>) -> usize {
        let root = if self.root.1 == run.tag { &self.root.0[..] } else { &[] };
        callers.zip(root).take_while(|&(new, &old)| new == old).count()
    }

    #[inline(always)]
    fn push(&mut self, frame: NewFrame) {
        self.cache.prefetch(frame.address, frame.tag);
        self.frames.push(frame);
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
            let (view, mode, _) = self.runs[run as usize];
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
