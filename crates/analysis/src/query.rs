//! What every kind of result is asked with.

use fastreport_passes::model::{Error, InlineFrame, Location};
use fastreport_passes::pass2::{self, Pass, Sink};
use fastreport_passes::recording::Recording;
use fastreport_passes::resolve::Locator;
use fastreport_passes::session::CancelToken;
use fastreport_profile::Trust;

use crate::selection::{Selection, WithoutCallees};

/// Which samples count, and how their stacks are read.
#[derive(Clone, Debug)]
pub struct Query {
    pub selection: Selection,
    /// The frames nearest the leaf are the ones kept.
    pub max_stack: usize,
    /// Leaves inlined functions out of stacks.
    pub no_inline: bool,
    /// Reads stacks even if the result has no use for them, so that the trust summary counts the broken ones.
    pub judge_stacks: bool,
    /// Divides each period by the number of threads that were running. A table gets Latency columns instead.
    pub by_latency: bool,
    /// Makes two samples of a wait whose wake-up was recorded: the sleep, and then the wait for a CPU.
    pub splits_waits: bool,
    pub cancel: CancelToken,
}

impl Default for Query {
    fn default() -> Self {
        Self {
            selection: Selection::default(),
            max_stack: Pass::DEFAULT_MAX_STACK,
            no_inline: false,
            judge_stacks: false,
            by_latency: false,
            splits_waits: false,
            cancel: CancelToken::default(),
        }
    }
}

impl Query {
    /// The pass for a result that does or does not need `stacks` itself.
    pub fn pass(&self, stacks: bool) -> Pass {
        Pass {
            times: self.selection.times.clone(),
            cpus: self.selection.cpus.clone(),
            stacks: stacks || self.judge_stacks || self.selection.needs_stacks(),
            max_stack: self.max_stack,
            side_band: false,
            splits_waits: self.splits_waits || !self.selection.states.is_empty(),
            by_latency: self.by_latency,
            sums_repeats: false,
            memo: None,
            cancel: self.cancel.clone(),
        }
    }

    /// [`pass2::run_to_end`], for a result that `ignore_callees` applies to.
    pub(crate) fn run<S: Sink>(
        &self,
        recording: &Recording,
        pass: &Pass,
        make: impl Fn() -> S + Sync,
    ) -> Result<Trust, Error> {
        pass2::run_to_end(recording, pass, || self.sink(recording, make()))
    }

    /// Applies `ignore_callees` to what a `sink` is given.
    pub(crate) fn sink<'a, S: Sink>(&'a self, recording: &'a Recording, sink: S) -> WithoutCallees<'a, S> {
        WithoutCallees::new(self.selection.ignore_callees.as_ref(), recording, sink)
    }

    /// The trust summary alone.
    pub fn trust(&self, recording: &Recording) -> Result<Trust, Error> {
        pass2::run_to_end(recording, &self.pass(false), || ())
    }

    /// How a frame shows in a stack. Source lines are looked up only if `lines` are wanted.
    #[inline]
    pub fn inline_frames<'a>(&self, location: &Location, locator: &Locator<'a>, lines: bool) -> InlineFrames<'a> {
        let inlines = !self.no_inline && location.function.is_some();
        let stack = match (lines, inlines) {
            (true, _) => locator.inline_stack(location),
            (false, true) => locator.inlined_calls(location),
            (false, false) => None,
        };
        let frames = stack.map_or(&[][..], |stack| locator.catalog().inline_stack(stack));
        if inlines && !frames.is_empty() { InlineFrames::Levels(frames) } else { InlineFrames::Whole(frames.first()) }
    }
}

/// How a frame shows in a stack.
pub enum InlineFrames<'a> {
    /// As its function alone, at the innermost source line if that is known.
    Whole(Option<&'a InlineFrame>),
    /// As these levels, innermost first.
    Levels(&'a [InlineFrame]),
}
