//! The frames of several stacks at once, as moves from each stack to the next.
//!
//! Successive stacks mostly share their outer frames, which then need no work. The other frames go through the frame
//! cache together, and those that it lacks are looked up together, so that cache misses overlap.
//!
//! A round is [`Trail::start`], [`Trail::add`] for each sample, [`Trail::look_up`], [`Trail::fill`] and
//! [`Trail::moves`].

use std::convert::identity;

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
    /// The return addresses in the outermost run of the latest stack, and their tag.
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
            if callers.is_empty() && known == Some(leaf) {
                self.add_empty();
                return known;
            }
            let run = self.start_run(streak.views(index)(CpuMode::User), CpuMode::User);
            let kept = self.shared(run, callers, u64::from_le_bytes);
            let new = &callers[..callers.len() - kept];
            if new.iter().all(|&word| u64::from_le_bytes(word) < FIRST_MARKER) {
                self.set_root(run, callers, u64::from_le_bytes);
                self.push_callers(run, new, u64::from_le_bytes);
                if known != Some(leaf) {
                    self.frames.push(NewFrame { address: leaf.address, ..run });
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
            let (run, mut callers) = (self.start_run(views(mode), mode), &addresses[1..]);
            if kept.is_none() {
                let shared = *kept.insert(self.shared(run, callers, identity));
                self.set_root(run, callers, identity);
                callers = &callers[..callers.len() - shared];
            }
            self.push_callers(run, callers, identity);
            if number > 0 || known != Some(first) {
                self.frames.push(NewFrame { address: addresses[0], ..run });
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
    fn shared<W: Copy>(&self, run: NewFrame, callers: &[W], address: impl Fn(W) -> u64) -> usize {
        let root = if self.root.1 == run.tag { &self.root.0[..] } else { &[] };
        let all_equal =
            |(new, old): &(&[W; 4], &[u64; 4])| (0..4).fold(0, |differ, at| differ | (address(new[at]) ^ old[at])) == 0;
        let fours = callers.as_rchunks().1.iter().rev().zip(root.as_rchunks().1.iter().rev());
        let count = 4 * fours.take_while(all_equal).count();
        let rest = callers[..callers.len() - count].iter().rev().zip(root[..root.len() - count].iter().rev());
        count + rest.take_while(|&(&new, &old)| address(new) == old).count()
    }

    #[inline(always)]
    fn set_root<W: Copy>(&mut self, run: NewFrame, callers: &[W], address: impl Fn(W) -> u64) {
        self.root.0.clear();
        self.root.0.extend(callers.iter().map(|&word| address(word)));
        self.root.1 = run.tag;
    }

    #[inline(always)]
    fn push_callers<W: Copy>(&mut self, run: NewFrame, callers: &[W], address: impl Fn(W) -> u64) {
        self.cache.prefetch(callers.iter().map(|&word| address(word)), run.tag + 1);
        self.frames.extend(callers.iter().rev().map(|&word| NewFrame {
            address: address(word),
            tag: run.tag + 1,
            ..run
        }));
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
        self.values.resize(self.frames.len(), T::default());
        self.unknown.resize(self.frames.len(), 0);
        // Without branches, the loop's cache misses overlap.
        let (peek, unknown, mut count) = (self.cache.peeker(), &mut self.unknown[..], 0);
        for ((frame, value), index) in self.frames.iter().zip(&mut self.values).zip(0..) {
            let is_known;
            (*value, is_known) = peek(frame.address, frame.tag);
            unknown[count] = index;
            count += usize::from(!is_known);
        }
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
