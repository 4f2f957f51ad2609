//! Charging some functions with all that they call.

use fastreport_passes::model::{Frame, Sample, SideBandEvent, Stack};
use fastreport_passes::pass2::{SampleBatch, Sink};
use fastreport_passes::recording::Recording;
use fastreport_passes::resolve::{FrameCache, Locator};
use regex::bytes::Regex;

/// Hands a sink each sample as if it had been taken in the outermost function of its stack that matches a pattern.
pub(crate) struct WithoutCallees<'a, S> {
    sink: S,
    cutter: Option<Box<Cutter<'a>>>,
}

struct Cutter<'a> {
    pattern: &'a Regex,
    has_addresses: bool,
    matches: FrameCache<bool>,
    stack: Stack,
}

impl<'a, S> WithoutCallees<'a, S> {
    /// Without a pattern, samples pass as they are.
    pub fn new(pattern: Option<&'a Regex>, recording: &Recording, sink: S) -> Self {
        let has_addresses = recording.capabilities.addresses;
        let cutter =
            |pattern| Cutter { pattern, has_addresses, matches: FrameCache::for_worker(), stack: Stack::default() };
        Self { sink, cutter: pattern.map(|pattern| Box::new(cutter(pattern))) }
    }
}

impl Cutter<'_> {
    /// Leaves what remains of a sample's stack in `self.stack`, and returns its first frame. `None` if all remains.
    fn cut(&mut self, sample: &Sample<'_>, locator: &mut Locator<'_>) -> Option<Frame> {
        let is_match = |_: &mut usize, frame| {
            let function = locator.locate(sample, frame).function;
            function.is_some_and(|id| self.pattern.is_match(locator.catalog().function_name(id).bytes()))
        };
        let mut callees = 0;
        self.matches.for_each_frame(sample, 0, &mut 0, is_match, |depth, is_match| {
            if is_match {
                callees = *depth;
            }
            *depth += 1;
        });
        if callees == 0 {
            return None;
        }
        let mut frames = sample.stack.frames().skip(callees);
        let call = frames.next()?;
        let leaf = Frame::exact(if self.has_addresses { call.lookup_address() } else { call.address }, call.mode);
        self.stack.clear();
        std::iter::once(leaf).chain(frames).for_each(|frame| self.stack.push(frame));
        self.stack.unwound_from = sample.stack.unwound_from.map(|start| start.saturating_sub(callees));
        Some(leaf)
    }
}

impl<S: Sink> Sink for WithoutCallees<'_, S> {
    #[inline]
    fn sample(&mut self, sample: &Sample<'_>, locator: &mut Locator<'_>) {
        if let Some(cutter) = &mut self.cutter
            && let Some(leaf) = cutter.cut(sample, locator)
        {
            let location = locator.locate(sample, leaf);
            self.sink.sample(&Sample { location, stack: &cutter.stack, ..*sample }, locator);
        } else {
            self.sink.sample(sample, locator);
        }
    }

    #[inline]
    fn batch(&mut self, batch: &mut SampleBatch<'_>, locator: &mut Locator<'_>) {
        match self.cutter {
            Some(_) => batch.each(|sample| self.sample(sample, locator)),
            None => self.sink.batch(batch, locator),
        }
    }

    fn side_band(&mut self, event: &SideBandEvent<'_>, locator: &mut Locator<'_>) {
        self.sink.side_band(event, locator);
    }

    fn finish(&mut self) {
        self.sink.finish();
    }
}
