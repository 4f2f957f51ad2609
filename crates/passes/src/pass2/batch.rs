//! Samples that one task left in a row.
//!
//! What they have in common is worked out once. The rest is done for all of them a step at a time, so that the cache
//! misses of one overlap with those of the others.

use fastreport_format::{CpuMode, PlainSample, Words};
use fastreport_profile::Weight;
use fastreport_units::{Moment, RuntimeAddr, Timestamp};

use crate::model::stack::{FIRST_MARKER, USER_MARKER};
use crate::model::{AddressSpaces, Frame, Location, RawSample, Sample, Stack};
use crate::resolve::{Locator, Machine};

pub(super) const MAX_SAMPLES: usize = 64;

/// Samples of one event, task and CPU, between which nothing in the image changed for that task.
pub struct SampleBatch<'a> {
    /// The first sample, for what they have in common. Only [`Self::each`] gives its stack.
    pub first: &'a Sample<'a>,
    /// Where each sample was taken.
    pub locations: &'a [Location],
    /// Empty in a batch made by [`Self::of`], where `first` has everything.
    pub(super) samples: &'a [PlainSample<'a>],
    /// As samples in the kernel see them.
    pub(super) spaces: AddressSpaces,
    /// Room for the stack of one of `samples`, and the machine to read it by.
    pub(super) stack: Option<(&'a mut Stack, &'a Machine)>,
    /// Zero if stacks are not read.
    pub(super) max_stack: usize,
}

impl<'a> SampleBatch<'a> {
    /// A batch of one sample, of any kind.
    #[inline]
    pub fn of(sample: &'a Sample<'a>) -> Self {
        let locations = std::slice::from_ref(&sample.location);
        Self { first: sample, locations, samples: &[], spaces: sample.spaces, stack: None, max_stack: 0 }
    }

    #[inline(always)]
    pub fn weight(&self, index: usize) -> Weight {
        match self.samples.get(index) {
            Some(own) => Weight { samples: 1, period: own.period },
            None => Weight { samples: self.first.count, period: self.first.period },
        }
    }

    /// The sum of all weights, which saturates.
    #[inline(always)]
    pub fn total_weight(&self) -> Weight {
        if self.samples.is_empty() {
            return self.weight(0);
        }
        let period: u128 = self.samples.iter().map(|sample| u128::from(sample.period)).sum();
        Weight { samples: self.samples.len() as u64, period: period.try_into().unwrap_or(u64::MAX) }
    }

    #[inline(always)]
    pub fn time(&self, index: usize) -> Timestamp {
        self.samples.get(index).map_or(self.first.time, |own| own.time)
    }

    /// What lies at a frame of a sample.
    pub fn locate(&self, index: usize, frame: Frame, locator: &mut Locator<'_>) -> Location {
        locator.locate_in(self.spaces(index).of(frame.mode), frame)
    }

    /// The innermost frame of a sample's stack.
    pub fn first_frame(&mut self, index: usize) -> Option<Frame> {
        match self.user_chain(index).and_then(<[_]>::first).copied().map(u64::from_le_bytes) {
            Some(leaf @ ..FIRST_MARKER) => Some(Frame::exact(RuntimeAddr(leaf), CpuMode::User)),
            _ => self.stack(index).first_frame(),
        }
    }

    /// Calls `visit` with each sample in full.
    #[inline(always)]
    pub fn each(&mut self, mut visit: impl FnMut(&Sample<'_>)) {
        let first = self.first;
        for (index, &location) in self.locations.iter().enumerate() {
            let Some(plain @ &PlainSample { ip, time, period, .. }) = self.samples.get(index) else {
                return visit(first);
            };
            let moment = Moment::at(time);
            let spaces = self.spaces(index);
            let record = Some(&plain.record());
            let callchain = [plain.callchain(), Words::default()];
            let raw =
                &RawSample { time, moment, mode: location.frame.mode, ip, period, callchain, record, ..*first.raw };
            visit(&Sample { time, moment, period, location, stack: self.stack(index), record, raw, spaces, ..*first });
        }
    }

    #[inline(always)]
    pub(super) fn spaces(&self, index: usize) -> AddressSpaces {
        self.spaces.seen_from(self.locations[index].frame.mode)
    }

    #[inline(always)]
    pub(super) fn stack(&mut self, index: usize) -> &Stack {
        let (Some(sample), Some((stack, machine))) = (self.samples.get(index), &mut self.stack) else {
            return self.first.stack;
        };
        stack.clear();
        stack.push_chain(sample.callchain(), self.max_stack, || machine.interrupt_entries());
        stack
    }

    /// The words after the first marker in a sample's call chain, if it starts in user mode and is short enough to be
    /// read whole. Unless they hold further markers, they are its stack.
    #[inline(always)]
    pub(super) fn user_chain(&self, index: usize) -> Option<&'a [[u8; 8]]> {
        let (&marker, rest) = self.samples.get(index)?.callchain().bytes().as_chunks().0.split_first()?;
        (i64::from_le_bytes(marker) == USER_MARKER && rest.len() <= self.max_stack).then_some(rest)
    }
}
