//! Samples that one task left in a row.
//!
//! What they have in common is worked out once. The rest is done for all of them a step at a time, so that the cache
//! misses of one overlap with those of the others.

use fastreport_format::{CpuMode, Plain, Words};
use fastreport_image::View;

use super::RawSample;
use crate::sample::{Place, Sample};
use crate::stack::Stack;

/// The most samples in a streak.
pub(super) const LONGEST: usize = 64;

/// Samples of one event, task and CPU, between which nothing in the image changed for that task.
pub struct Streak<'a> {
    /// The first sample, but for its stack.
    pub first: &'a Sample<'a>,
    /// Where each sample was taken.
    pub places: &'a [Place],
    pub(super) samples: &'a [Plain<'a>],
    /// The user address space, as samples in the kernel see it.
    pub(super) user: View,
    pub(super) stack: &'a mut Stack,
    /// Zero if stacks are not read.
    pub(super) max_stack: usize,
}

impl Streak<'_> {
    /// The place and the period of each sample.
    #[inline(always)]
    pub fn periods(&self) -> impl Iterator<Item = (&Place, u64)> {
        self.places.iter().zip(self.samples.iter().map(|sample| sample.period))
    }

    /// Calls `visit` with each sample's place, and the sample in full. Where it is inlined and lends only the former
    /// to other functions, the parts of the latter that it does not read are never built.
    #[inline(always)]
    pub fn each(&mut self, mut visit: impl FnMut(&Place, &Sample<'_>)) {
        for (plain, own) in self.samples.iter().zip(self.places) {
            let (&Plain { ip, time, period, .. }, place, mode) = (plain, *own, own.frame.mode);
            if self.max_stack > 0 {
                self.stack.clear();
                self.stack.push_chain(plain.callchain(), self.max_stack);
            }
            let (record, callchain) = (Some(&plain.record()), [plain.callchain(), Words::default()]);
            let raw = &RawSample { time, moment: time, mode, ip, period, callchain, record, ..*self.first.raw };
            let user = if mode == CpuMode::Kernel { self.user } else { self.user.in_user_mode() };
            visit(
                own,
                &Sample { time, moment: time, period, place, stack: self.stack, record, raw, user, ..*self.first },
            );
        }
    }
}
