//! Samples that one task left in a row.
//!
//! What they have in common is worked out once. The rest is done for all of them a step at a time, so that the cache
//! misses of one overlap with those of the others.

use fastreport_format::{CpuMode, Plain, Words};
use fastreport_image::View;
use fastreport_profile::Weight;

use super::RawSample;
use crate::locator::Locator;
use crate::sample::{Frame, Place, Sample};
use crate::stack::{Stack, USER_MARKER};

/// The most samples in a streak.
pub(super) const LONGEST: usize = 64;

/// Samples of one event, task and CPU, between which nothing in the image changed for that task.
pub struct Streak<'a> {
    /// The first sample, for what they have in common. Only [`Self::each`] gives its stack.
    pub first: &'a Sample<'a>,
    /// Where each sample was taken.
    pub places: &'a [Place],
    /// Empty in a streak made by [`Self::of`], where `first` has everything.
    pub(super) samples: &'a [Plain<'a>],
    /// The user address space, as samples in the kernel see it.
    pub(super) user: View,
    /// Room for the stack of one of `samples`.
    pub(super) stack: Option<&'a mut Stack>,
    /// Zero if stacks are not read.
    pub(super) max_stack: usize,
}

impl<'a> Streak<'a> {
    /// A streak of one sample, of any kind.
    #[inline]
    pub fn of(sample: &'a Sample<'a>) -> Self {
        let places = std::slice::from_ref(&sample.place);
        Self { first: sample, places, samples: &[], user: sample.user, stack: None, max_stack: 0 }
    }

    #[inline(always)]
    pub fn weight(&self, index: usize) -> Weight {
        let (samples, period) =
            self.samples.get(index).map_or((self.first.count, self.first.period), |own| (1, own.period));
        Weight { samples, period }
    }

    #[inline(always)]
    pub fn time(&self, index: usize) -> u64 {
        self.samples.get(index).map_or(self.first.time, |own| own.time)
    }

    /// What lies at a frame of a sample.
    pub fn place(&self, index: usize, frame: Frame, locator: &mut Locator<'_>) -> Place {
        locator.place_in(self.views(index)(frame.mode), frame)
    }

    /// Calls `visit` with each sample in full.
    #[inline(always)]
    pub fn each(&mut self, mut visit: impl FnMut(&Sample<'_>)) {
        let first = self.first;
        for (index, &place) in self.places.iter().enumerate() {
            let Some(plain @ &Plain { ip, time, period, .. }) = self.samples.get(index) else { return visit(first) };
            let (mode, user) = (place.frame.mode, self.views(index)(CpuMode::User));
            let (record, callchain) = (Some(&plain.record()), [plain.callchain(), Words::default()]);
            let raw = &RawSample { time, moment: time, mode, ip, period, callchain, record, ..*first.raw };
            visit(&Sample { time, moment: time, period, place, stack: self.stack(index), record, raw, user, ..*first });
        }
    }

    /// The address space that a sample's addresses of each mode lie in.
    #[inline(always)]
    pub(crate) fn views(&self, index: usize) -> impl Fn(CpuMode) -> View + use<> {
        let in_kernel = self.places[index].frame.mode == CpuMode::Kernel;
        let (user, kernel) = (if in_kernel { self.user } else { self.user.in_user_mode() }, self.first.kernel);
        move |mode| match mode {
            CpuMode::User => user,
            CpuMode::Kernel => kernel,
            _ => View::EMPTY,
        }
    }

    #[inline(always)]
    pub(crate) fn stack(&mut self, index: usize) -> &Stack {
        let (Some(sample), Some(stack)) = (self.samples.get(index), &mut self.stack) else { return self.first.stack };
        stack.clear();
        stack.push_chain(sample.callchain(), self.max_stack);
        stack
    }

    /// The words after the first marker in a sample's call chain, if it starts in user mode and is short enough to be
    /// read whole. Unless they hold further markers, they are its stack.
    #[inline(always)]
    pub(crate) fn user_chain(&self, index: usize) -> Option<&'a [[u8; 8]]> {
        let (&marker, rest) = self.samples.get(index)?.callchain().bytes().as_chunks().0.split_first()?;
        (i64::from_le_bytes(marker) == USER_MARKER && rest.len() <= self.max_stack).then_some(rest)
    }
}
