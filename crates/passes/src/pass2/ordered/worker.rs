//! The jobs of an ordered pass, and a worker's loop.

use crossbeam_channel::{Receiver, TryRecvError};
use fastreport_units::{TimeRange, Timestamp};

use super::bell::Bell;
use super::chores::Chores;
use super::text::{Item, Portion, Text, merge};
use crate::model::{Error, Location, Sample, SideBandEvent};
use crate::pass2::batch::SampleBatch;
use crate::pass2::pass::Pass;
use crate::pass2::resolver::Resolver;
use crate::pass2::sink::Sink;
use crate::pass2::tally::Tally;
use crate::pass2::units::{Job, Queue, Worker};
use crate::recording::Recording;
use crate::resolve::Locator;

/// An item that has grown so long is not added to.
const JOINED_BYTES: u32 = 8 << 10;

/// One worker's means of turning samples into bytes. It writes nothing for those it leaves out.
pub trait Formatter: Send {
    fn sample(&mut self, sample: &Sample<'_>, locator: &mut Locator<'_>, out: &mut Vec<u8>);
    /// Is told where the next samples lie, so that it can fetch ahead what it will need of them.
    fn look_ahead(&mut self, _locations: &[Location]) {}
    fn side_band(&mut self, _event: &SideBandEvent<'_>, _locator: &mut Locator<'_>, _out: &mut Vec<u8>) {}
}

/// Each job brings an empty text to fill.
pub(super) struct FormatJob {
    pub job: Job,
    pub text: Text,
}

pub(super) struct MergeJob {
    /// Merged texts are written in the order of these.
    pub number: usize,
    pub portion: Portion,
    pub text: Text,
}

pub(super) enum Done {
    Formatted { unit: usize, text: Text },
    Merged(MergeJob),
    Failed(Error),
    Panicked,
}

/// What a worker does as it leaves.
struct Farewell<'a> {
    deliver: &'a dyn Fn(Done),
    bell: &'a Bell,
}

impl Drop for Farewell<'_> {
    fn drop(&mut self) {
        // The job at hand will then never be done.
        if std::thread::panicking() {
            (self.deliver)(Done::Panicked);
        }
        // Those that wait have yet to find the queues closed.
        self.bell.ring_for_all();
    }
}

/// One reading, which gives what lies within `times`.
pub(super) struct Window<'a> {
    pub recording: &'a Recording,
    pub pass: &'a Pass,
    pub queue: Queue<'a>,
    pub times: TimeRange,
    /// Whether the writer needs to know where each item lies.
    pub with_items: bool,
    pub chores: &'a Chores,
}

impl Window<'_> {
    /// Does jobs until there are no more. The later stages come first, as they free memory and feed the writer.
    pub fn work<F: Formatter>(
        &self,
        make: &impl Fn() -> F,
        formats: &Receiver<FormatJob>,
        merges: &Receiver<MergeJob>,
        deliver: &dyn Fn(Done),
    ) -> Option<Tally> {
        let _farewell = Farewell { deliver, bell: &self.chores.bell };
        let mut state = None;
        let mut format = |FormatJob { job, text }| {
            let (worker, sink) = state.get_or_insert_with(|| {
                let timed = self.recording.machine.has_times();
                let joins_items = !self.with_items;
                let sink =
                    FormattingSink { formatter: make(), text: Text::default(), timed, joins_items, times: self.times };
                (Worker::new(Resolver::new(self.recording, self.pass)), sink)
            });
            sink.text = text;
            let unit = worker.run(&self.queue, job, sink);
            sink.text.items.sort_by_key(|item| (item.time, item.is_sample));
            unit.map_or_else(Done::Failed, |unit| Done::Formatted { unit, text: std::mem::take(&mut sink.text) })
        };
        loop {
            if let Ok(chore) = self.chores.waiting.try_recv() {
                chore();
            } else if let Ok(mut job) = merges.try_recv() {
                merge(&job.portion, self.with_items, &mut job.text);
                deliver(Done::Merged(job));
            } else {
                match formats.try_recv() {
                    Ok(job) => deliver(format(job)),
                    Err(TryRecvError::Empty) => self.chores.bell.wait(),
                    Err(TryRecvError::Disconnected) => return state.map(|(worker, _)| worker.resolver.tally),
                }
            }
        }
    }
}

struct FormattingSink<F> {
    formatter: F,
    text: Text,
    /// Without times, the order is that of the file.
    timed: bool,
    /// Whether successive items of one rank, as a hardware trace has many, may become one.
    joins_items: bool,
    times: TimeRange,
}

impl<F: Formatter> FormattingSink<F> {
    #[inline]
    fn add(&mut self, time: Timestamp, is_sample: bool, format: impl FnOnce(&mut F, &mut Vec<u8>)) {
        let (time, is_sample) = if self.timed { (time, is_sample) } else { (Timestamp::NONE, true) };
        let start = self.text.bytes.len();
        if self.times.contains(time) {
            format(&mut self.formatter, &mut self.text.bytes);
        }
        let length = (self.text.bytes.len() - start) as u32;
        let has_same_rank = |last: &Item| last.time == time && last.is_sample == is_sample;
        match self.text.items.last_mut() {
            _ if length == 0 => {}
            Some(last) if has_same_rank(last) && self.joins_items && last.length < JOINED_BYTES => {
                last.length += length
            }
            _ => self.text.items.push(Item { time, is_sample, start, length }),
        }
    }
}

impl<F: Formatter> Sink for FormattingSink<F> {
    #[inline]
    fn sample(&mut self, sample: &Sample<'_>, locator: &mut Locator<'_>) {
        self.add(sample.time, true, |formatter, out| formatter.sample(sample, locator, out));
    }

    fn batch(&mut self, batch: &mut SampleBatch<'_>, locator: &mut Locator<'_>) {
        self.formatter.look_ahead(batch.locations);
        batch.each(|sample| self.sample(sample, locator));
    }

    fn side_band(&mut self, event: &SideBandEvent<'_>, locator: &mut Locator<'_>) {
        self.add(event.stamp.time, false, |formatter, out| formatter.side_band(event, locator, out));
    }
}
