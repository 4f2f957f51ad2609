//! Giving ordinary samples the call chains and branch stacks of a hardware trace.

use fastreport_format::{Attr, Extras, field};
use fastreport_hwtrace::{Lookback, StackBytes};

use crate::model::RawSample;
use crate::pass2::resolver::Resolver;
use crate::pass2::sink::Sink;

pub(in crate::pass2) struct AddedStacks<'a> {
    lookback: Lookback<'a>,
    bytes: StackBytes,
}

impl<'a> AddedStacks<'a> {
    pub fn new(lookback: Lookback<'a>) -> Self {
        Self { lookback, bytes: StackBytes::default() }
    }

    /// Resolves a sample, with the stacks that its event `attr` did not record.
    #[inline(never)]
    pub fn resolve(&mut self, attr: &Attr, raw: &RawSample<'_>, resolver: &mut Resolver<'_>, sink: &mut impl Sink) {
        let stacks = self.lookback.at(raw.cpu, raw.ids.tid, raw.time, raw.ip);
        let (callchain, branches) = self.bytes.encode(stacks.callchain, stacks.branches);
        let extras = if attr.samples(field::BRANCH_STACK) { raw.extras } else { &Extras { branches, ..*raw.extras } };
        let mut raw = RawSample { extras, ..*raw };
        if !attr.samples(field::CALLCHAIN) && !attr.copies_stacks() {
            raw.callchain[0] = callchain;
            // The chain owes nothing to frame pointers, by which those of records are judged.
            raw.record = None;
        }
        resolver.resolve(&raw, sink);
    }
}
