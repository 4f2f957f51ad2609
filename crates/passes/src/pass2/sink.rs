//! What receives the samples of a pass.

use super::batch::SampleBatch;
use crate::model::{Sample, SideBandEvent};
use crate::resolve::Locator;

/// One worker's share of a result. Samples reach it in no particular order.
pub trait Sink: Send {
    fn sample(&mut self, sample: &Sample<'_>, locator: &mut Locator<'_>);
    /// Takes several samples at once. A sink can do here, once, what depends only on their event, task and CPU.
    fn batch(&mut self, batch: &mut SampleBatch<'_>, locator: &mut Locator<'_>) {
        batch.each(|sample| self.sample(sample, locator));
    }
    fn side_band(&mut self, _event: &SideBandEvent<'_>, _locator: &mut Locator<'_>) {}
    /// Called once, on the worker's thread, when there are no more samples.
    fn finish(&mut self) {}
}

impl<A: Sink, B: Sink> Sink for (A, B) {
    #[inline]
    fn sample(&mut self, sample: &Sample<'_>, locator: &mut Locator<'_>) {
        self.0.sample(sample, locator);
        self.1.sample(sample, locator);
    }

    fn batch(&mut self, batch: &mut SampleBatch<'_>, locator: &mut Locator<'_>) {
        self.0.batch(batch, locator);
        self.1.batch(batch, locator);
    }

    fn side_band(&mut self, event: &SideBandEvent<'_>, locator: &mut Locator<'_>) {
        self.0.side_band(event, locator);
        self.1.side_band(event, locator);
    }

    fn finish(&mut self) {
        self.0.finish();
        self.1.finish();
    }
}

impl<S: Sink> Sink for Option<S> {
    #[inline]
    fn sample(&mut self, sample: &Sample<'_>, locator: &mut Locator<'_>) {
        if let Some(sink) = self {
            sink.sample(sample, locator);
        }
    }

    fn batch(&mut self, batch: &mut SampleBatch<'_>, locator: &mut Locator<'_>) {
        self.iter_mut().for_each(|sink| sink.batch(batch, locator));
    }

    fn side_band(&mut self, event: &SideBandEvent<'_>, locator: &mut Locator<'_>) {
        self.iter_mut().for_each(|sink| sink.side_band(event, locator));
    }

    fn finish(&mut self) {
        self.iter_mut().for_each(Sink::finish);
    }
}

impl<S: Sink> Sink for Vec<S> {
    #[inline]
    fn sample(&mut self, sample: &Sample<'_>, locator: &mut Locator<'_>) {
        for sink in self {
            sink.sample(sample, locator);
        }
    }

    fn batch(&mut self, batch: &mut SampleBatch<'_>, locator: &mut Locator<'_>) {
        self.iter_mut().for_each(|sink| sink.batch(batch, locator));
    }

    fn side_band(&mut self, event: &SideBandEvent<'_>, locator: &mut Locator<'_>) {
        self.iter_mut().for_each(|sink| sink.side_band(event, locator));
    }

    fn finish(&mut self) {
        self.iter_mut().for_each(Sink::finish);
    }
}

/// For passes that are made only for the trust summary.
impl Sink for () {
    fn sample(&mut self, _: &Sample<'_>, _: &mut Locator<'_>) {}
    fn batch(&mut self, _: &mut SampleBatch<'_>, _: &mut Locator<'_>) {}
}
