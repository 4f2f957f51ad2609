//! Walks the stacks of a batch for a sink, and gives each as its difference from the stack before.
//!
//! ```text
//! stack 1   main  run  parse  lex       kept 0, new [main, run, parse, lex]
//! stack 2   main  run  emit             kept 2, new [emit]
//! ```
//!
//! Successive stacks mostly share their outer frames, which then need no work. The other frames go through the frame
//! cache together, and those that it lacks are looked up together, so that cache misses overlap. A sink may
//! take [short stacks](super::short_stacks) whole instead.

mod root;

use std::convert::identity;
use std::hint::select_unpredictable;

use fastreport_format::CpuMode;
use fastreport_image::{MapsSnapshot, ObjectId, Spaces};
use fastreport_units::RuntimeAddr;

use self::root::Root;
use super::batch::SampleBatch;
use super::short_stacks::{SHORT_CALLERS, ShortStack, ShortStacks};
use crate::model::stack::FIRST_MARKER;
use crate::model::{Attribution, Frame, Location, Run};
use crate::resolve::{FrameCache, Locator, Machine, Scope, Tag};

#[derive(Clone, Copy)]
struct NewFrame {
    address: RuntimeAddr,
    tag: Tag,
    /// An index into `StackWalker::runs`.
    run: u32,
}

const _: () = assert!(size_of::<NewFrame>() == 16);

/// What the frames of a run have in common. The default stands for no run.
#[derive(Clone, Copy, Default)]
struct RunId {
    tag: Tag,
    /// Into `StackWalker::runs`.
    index: u32,
}

impl RunId {
    /// Its innermost frame.
    #[inline(always)]
    fn frame(self, address: RuntimeAddr) -> NewFrame {
        NewFrame { address, tag: self.tag, run: self.index }
    }
}

#[derive(Clone, Copy)]
struct TaggedRun {
    maps: MapsSnapshot,
    mode: CpuMode,
    tag: Tag,
}

#[derive(Clone, Copy)]
struct DeltaBounds {
    kept: u32,
    /// Where the stack's new frames end in `StackWalker::frames`.
    end: u32,
}

/// How a stack differs from the one before.
pub struct StackDelta<'a, T> {
    /// How many frames, from the root, the two have in common.
    pub kept: usize,
    /// The values of the rest, outermost first.
    pub new: &'a [T],
}

/// Turns frames into values of a sink's own, such as the numbers of rows. For each batch, call [`Self::begin`],
/// [`Self::add_if_short`] or [`Self::add`] for each sample, [`Self::resolve`], and then read [`Self::short_stacks`] and
/// [`Self::deltas`].
pub struct StackWalker<'a, T> {
    spaces: &'a Spaces,
    cache: FrameCache<T>,
    context: u32,
    /// The return addresses in the outermost run of the latest stack, and their tag.
    root: Root,
    root_tag: Tag,
    deltas: Vec<DeltaBounds>,
    runs: Vec<TaggedRun>,
    /// That of all the batch's samples in user mode, once one has needed it.
    user_run: RunId,
    short: ShortStacks,
    /// The new frames of the other stacks, and after them the callers of the short ones.
    frames: Vec<NewFrame>,
    values: Vec<T>,
    /// The frames that the cache lacks, by their indexes, and their locations and values. The first has room to spare.
    missed: Vec<u32>,
    locations: Vec<Location>,
    resolved: Vec<T>,
}

impl<'a, T: Copy + Default> StackWalker<'a, T> {
    pub fn new(machine: &'a Machine) -> Self {
        Self {
            spaces: &machine.image.spaces,
            cache: FrameCache::for_worker(),
            context: 0,
            root: Root::default(),
            root_tag: Tag::default(),
            deltas: Vec::new(),
            runs: Vec::new(),
            user_run: RunId::default(),
            short: ShortStacks::default(),
            frames: Vec::new(),
            values: Vec::new(),
            missed: Vec::new(),
            locations: Vec::new(),
            resolved: Vec::new(),
        }
    }

    /// Forgets all values. The next stack keeps no frame.
    pub fn clear(&mut self) {
        self.root.clear();
        self.cache.clear();
    }

    /// A frame's value must depend only on its location and on `context`.
    #[inline]
    pub fn begin(&mut self, context: u32) {
        if self.cache.renew_tags() {
            self.root.clear();
        }
        self.context = context;
        self.deltas.clear();
        self.runs.clear();
        self.user_run = RunId::default();
        self.short.clear();
        self.frames.clear();
    }

    /// For a sink that knows the value of the sample's own location. If the stack is short and in user mode, it is added
    /// to the [short stacks](Self::short_stacks). Returns whether it was.
    #[inline(always)]
    pub fn add_if_short(&mut self, batch: &SampleBatch<'_>, index: usize) -> bool {
        let own = &batch.locations[index].frame;
        let Some(chain) = batch.user_chain(index).filter(|_| own.mode == CpuMode::User) else { return false };
        let Some(callers) = self.short.add(index, own.address, chain) else { return false };
        let tag = self.user_run(batch, index).tag.of_callers();
        callers.into_iter().for_each(self.cache.prefetcher(tag));
        true
    }

    /// Adds the stack of one of the batch's samples. Leaves repeat far less than callers do, so a sink that `knows_own`,
    /// the value of the sample's own location, keeps it out of the cache. Returns whether the stack started there, and
    /// that frame was left out.
    #[inline(always)]
    pub fn add(&mut self, batch: &mut SampleBatch<'_>, index: usize, knows_own: bool) -> bool {
        let address = |word| RuntimeAddr(u64::from_le_bytes(word));
        let own = &batch.locations[index].frame;
        // Most stacks lie wholly in user mode, and are read where they are.
        if let Some([leaf, callers @ ..]) = batch.user_chain(index)
            && let leaf = address(*leaf)
            && (leaf.0 < FIRST_MARKER) & (own.mode == CpuMode::User)
        {
            let is_left_out = knows_own & (own.address == leaf);
            if callers.is_empty() & is_left_out {
                self.add_empty();
                return true;
            }
            let run = self.user_run(batch, index);
            let kept = self.shared(run, callers, address);
            let start = self.frames.len();
            if self.push_root(run, callers, kept, address).0 < FIRST_MARKER {
                if !is_left_out {
                    self.frames.push(run.frame(leaf));
                }
                self.end_stack(kept);
                return is_left_out;
            }
            self.frames.truncate(start);
            self.root.replace(kept, 0);
        }
        self.add_runs(batch, index, knows_own)
    }

    /// Adds a stack that has no frames.
    #[inline(always)]
    pub fn add_empty(&mut self) {
        self.root.clear();
        self.end_stack(0);
    }

    /// Finds the value of every frame that was added. `make` is given the locations of those that the cache lacks, and
    /// pushes a value for each.
    #[inline(always)]
    pub fn resolve(&mut self, locator: &mut Locator<'_>, make: impl FnOnce(&[Location], &Locator<'_>, &mut Vec<T>)) {
        self.look_up(locator);
        self.resolved.clear();
        make(&self.locations, locator, &mut self.resolved);
        debug_assert_eq!(self.resolved.len(), self.locations.len());
        for ((&index, &value), location) in self.missed.iter().zip(&self.resolved).zip(&self.locations) {
            let NewFrame { address, tag, .. } = self.frames[index as usize];
            self.values[index as usize] = value;
            // A later mapping can fill a gap, or make exact what a rule has recovered.
            let lasts =
                (location.object != ObjectId::UNMAPPED) & !matches!(location.attribution, Attribution::Recovered(_));
            self.cache.put(address, select_unpredictable(lasts, tag.lasting(), tag), value);
        }
    }

    /// The values of the new frames of all [deltas](Self::deltas), and those of the short stacks' callers.
    #[inline(always)]
    pub fn values(&self) -> (&[T], &[T]) {
        self.values[..self.frames.len()].split_at(self.frames.len() - self.short.callers().len())
    }

    #[inline(always)]
    pub fn short_stacks(&self) -> impl Iterator<Item = ShortStack<'_, T>> {
        self.short.with_values(&self.values[self.values().0.len()..])
    }

    /// One for each stack that was added, but for the short ones.
    #[inline(always)]
    pub fn deltas(&self) -> impl Iterator<Item = StackDelta<'_, T>> {
        let mut start = 0;
        self.deltas.iter().map(move |&DeltaBounds { kept, end }| StackDelta {
            kept: kept as usize,
            new: &self.values[std::mem::replace(&mut start, end as usize)..end as usize],
        })
    }

    #[inline(never)]
    fn add_runs(&mut self, batch: &mut SampleBatch<'_>, index: usize, knows_own: bool) -> bool {
        let own = batch.locations[index].frame;
        let spaces = batch.spaces(index);
        let stack = batch.stack(index);
        let Some(first) = stack.first_frame() else {
            self.add_empty();
            return false;
        };
        let is_left_out = knows_own && first == own;
        let mut kept = None;
        for (number, Run { mode, addresses }) in stack.runs().enumerate().rev() {
            let run = self.start_run(spaces.of(mode), mode);
            let callers = &addresses[1..];
            if kept.is_none() {
                self.push_root(run, callers, *kept.insert(self.shared(run, callers, identity)), identity);
            } else {
                self.push_callers(run, callers);
            }
            if number > 0 || !is_left_out {
                self.frames.push(run.frame(addresses[0]));
            }
        }
        self.end_stack(kept.unwrap_or(0));
        is_left_out
    }

    #[inline(always)]
    fn end_stack(&mut self, kept: usize) {
        self.deltas.push(DeltaBounds { kept: kept as u32, end: self.frames.len() as u32 });
    }

    /// For a sample in user mode.
    #[inline(always)]
    fn user_run(&mut self, batch: &SampleBatch<'_>, index: usize) -> RunId {
        if self.user_run.tag == Tag::default() {
            self.user_run = self.start_run(batch.spaces(index).user, CpuMode::User);
        }
        self.user_run
    }

    #[inline(always)]
    fn start_run(&mut self, maps: MapsSnapshot, mode: CpuMode) -> RunId {
        match self.runs.last() {
            Some(last) if last.maps == maps && last.mode == mode => {
                RunId { tag: last.tag, index: self.runs.len() as u32 - 1 }
            }
            _ => self.start_other_run(maps, mode),
        }
    }

    #[inline(never)]
    fn start_other_run(&mut self, maps: MapsSnapshot, mode: CpuMode) -> RunId {
        let tag = self.cache.tag(Scope { maps, mode, context: self.context }, Some(self.spaces));
        self.runs.push(TaggedRun { maps, mode, tag });
        RunId { tag, index: self.runs.len() as u32 - 1 }
    }

    /// How many of an outermost run's `callers`, from the root, the latest stack has too.
    #[inline(always)]
    fn shared<W: Copy>(&self, run: RunId, callers: &[W], address: impl Fn(W) -> RuntimeAddr) -> usize {
        let root = if self.root_tag == run.tag { self.root.addresses() } else { &[] };
        let all_equal = |(new, old): &(&[W; 4], &[RuntimeAddr; 4])| {
            (0..4).fold(0, |differ, at| differ | (address(new[at]).0 ^ old[at].0)) == 0
        };
        let fours = callers.as_rchunks().1.iter().rev().zip(root.as_rchunks().1.iter().rev());
        let count = 4 * fours.take_while(all_equal).count();
        let rest = callers[..callers.len() - count].iter().rev().zip(root[..root.len() - count].iter().rev());
        count + rest.take_while(|&(&new, &old)| address(new) == old).count()
    }

    /// Adds those of an outermost run's `callers` that are not `shared`, and returns the highest. It does all in one loop,
    /// as the end of each is a branch that cannot be predicted.
    #[inline(always)]
    fn push_root<W: Copy>(
        &mut self,
        run: RunId,
        callers: &[W],
        shared: usize,
        address: impl Fn(W) -> RuntimeAddr,
    ) -> RuntimeAddr {
        let new = &callers[..callers.len() - shared];
        let tag = run.tag.of_callers();
        let prefetch = self.cache.prefetcher(tag);
        let mut highest = RuntimeAddr(0);
        self.root_tag = run.tag;
        self.frames.extend(new.iter().zip(self.root.replace(shared, new.len())).rev().map(|(&word, place)| {
            let address = address(word);
            *place = address;
            highest = highest.max(address);
            prefetch(address);
            NewFrame { address, tag, run: run.index }
        }));
        highest
    }

    #[inline(always)]
    fn push_callers(&mut self, run: RunId, callers: &[RuntimeAddr]) {
        let tag = run.tag.of_callers();
        let prefetch = self.cache.prefetcher(tag);
        self.frames.extend(callers.iter().rev().map(move |&address| {
            prefetch(address);
            NewFrame { address, tag, run: run.index }
        }));
    }

    /// Takes what values the cache has, and locates the other frames.
    #[inline(never)]
    fn look_up(&mut self, locator: &mut Locator<'_>) {
        let RunId { tag, index: run } = self.user_run;
        let tag = tag.of_callers();
        self.frames.extend(self.short.callers().iter().map(|&address| NewFrame { address, tag, run }));
        self.values.resize(self.frames.len() + SHORT_CALLERS, T::default());
        if self.missed.len() < self.frames.len() {
            self.missed.resize(self.frames.len(), 0);
        }
        let count = peek_all(&self.cache, &self.frames, &mut self.values, &mut self.missed);
        let frame = |&index: &u32| {
            let NewFrame { address, tag, run } = self.frames[index as usize];
            let TaggedRun { maps, mode, .. } = self.runs[run as usize];
            (maps, Frame { address, mode, kind: tag.kind() })
        };
        locator.locate_all(&self.missed[..count], frame, &mut self.locations);
    }
}

/// Fills in `values` from the cache, lists the frames that it lacks in `missed`, and returns how many those are. Without
/// branches, the loop's cache misses overlap.
#[inline(never)]
fn peek_all<T: Copy + Default>(
    cache: &FrameCache<T>,
    frames: &[NewFrame],
    values: &mut [T],
    missed: &mut [u32],
) -> usize {
    let peek = cache.peeker();
    let mut count = 0;
    for (index, (frame, value)) in frames.iter().zip(values).enumerate() {
        let is_known;
        (*value, is_known) = peek(frame.address, frame.tag);
        missed[count] = index as u32;
        count += usize::from(!is_known);
    }
    count
}
