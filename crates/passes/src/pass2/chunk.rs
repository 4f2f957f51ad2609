//! Turning the records of a chunk into raw samples.

mod added_stacks;
mod scheduled;

use fastreport_format::{self as format, Attr, Cause, Extras, Layout, PlainSample, Record, Words, field, kind};
use fastreport_image::Clock;
use fastreport_units::{Moment, Pid, TimeRange, Timestamp};
use foldhash::HashMap;

pub(super) use self::added_stacks::AddedStacks;
use super::batch::MAX_SAMPLES;
use super::resolver::Resolver;
use super::sink::Sink;
use crate::model::{RawSample, SideBandEvent};
use crate::pass1::RecordIndex;
use crate::pass1::counters::Periods;
use crate::pass1::deferred::{CookieKey, cookie_key};
use crate::schedule::{BpfWait, ScheduleEntry, Scheduling};

/// The sample fields that lie after the call chain.
const EXTRAS: u64 = !(field::TRAILER | field::IP | field::ADDR | field::PERIOD | field::READ | field::CALLCHAIN);

/// A worker's scratch space for the state within a chunk.
#[derive(Default)]
pub(super) struct ChunkReader {
    periods: Periods,
    /// Where in the chunk each deferred chain's record lies.
    chains: HashMap<CookieKey, usize>,
    /// What the switches say of the chunk's records, how many of those lie behind, and room to read them in.
    entries: Vec<ScheduleEntry>,
    passed: usize,
    entry_bytes: Vec<u8>,
}

impl ChunkReader {
    /// Resolves the samples in `bytes`, which are those of chunk number `number`.
    #[inline]
    pub fn replay(
        &mut self,
        index: &RecordIndex,
        number: usize,
        bytes: &[u8],
        mut added: Option<AddedStacks<'_>>,
        resolver: &mut Resolver<'_>,
        sink: &mut impl Sink,
    ) -> Result<(), format::Error> {
        let chunk = &index.chunks[number];
        let stream = index.stream_of(chunk);
        let decoder = &index.container.decoder;
        let machine = resolver.locator.machine;
        let changed = || format::Error::new(&index.container.streams[stream.file].path, Cause::Changed);
        let buffer = (index.container.layout == Layout::Directory).then_some(stream.file);
        let moment = |time: Timestamp, at: usize, pid: Pid| match machine.clock {
            Clock::Nanoseconds => Moment::at(time),
            Clock::Unordered if !machine.anchored.contains(&(stream.file, pid)) => Moment::END,
            _ => stream.position(chunk.offset + at as u64).moment(),
        };
        if index.stateful {
            self.look_ahead(index, number, bytes);
        }
        let schedule = &index.schedule;
        if let Some(file) = &schedule.entries {
            file.read(number, &mut self.entry_bytes, &mut self.entries)?;
            self.passed = 0;
            let has_own_samples = schedule.view.event_name().is_some();
            if !(has_own_samples && resolver.pass.sums_repeats) {
                self.entries.sort_by_key(|entry| entry.offset);
            }
            if has_own_samples {
                return self.replay_entries(index, number, bytes, resolver, sink);
            }
        }
        let is_scheduled = schedule.entries.is_some() || schedule.bpf_event.is_some();

        let no_extras = Extras::default();
        let has_batches = machine.has_times() && !index.stateful && added.is_none() && schedule.entries.is_none();
        // Sinks that take sums have no use for raw data. It still tells which task a switch without ids was of.
        let may_skip_raw = resolver.pass.sums_repeats && schedule.bpf_event.is_none();
        let mut records = format::Records::new(bytes, decoder.endian);
        let mut time = chunk.time_before;
        let mut room = [PlainSample::default(); MAX_SAMPLES];
        while let Some((at, record)) = records.next() {
            if record.kind != kind::SAMPLE {
                if !resolver.pass.side_band && !chunk.has_untimed_samples {
                    continue;
                }
                let mut stamp = decoder.common_fields(&record, &bytes[at..]).ok_or_else(changed)?.stamp;
                match stamp.time {
                    Timestamp::MAX => stamp.time = time,
                    Timestamp::NONE => {}
                    own => time = own,
                }
                if resolver.pass.side_band
                    && is_kernels_own(&record)
                    && resolver.pass.wants_times(TimeRange::at(stamp.time))
                {
                    let event = SideBandEvent { record: &record, stamp, moment: moment(stamp.time, at, stamp.ids.pid) };
                    sink.side_band(&event, &mut resolver.locator);
                }
                continue;
            }
            let (event, attr, sample) = decoder.sample(&record).ok_or_else(changed)?;
            time = if sample.time.is_known() { sample.time } else { time };
            let wanted_extras = if may_skip_raw && !sample.ids.tid.is_none() { EXTRAS & !field::RAW } else { EXTRAS };
            let parsed;
            let extras = if attr.samples(wanted_extras) {
                parsed = sample.extras(attr, decoder.endian).ok_or_else(changed)?;
                &parsed
            } else {
                &no_extras
            };
            let mut raw = RawSample {
                event,
                time,
                moment: moment(time, at, sample.ids.pid),
                cpu: sample.cpu,
                ids: sample.ids,
                comm: None,
                provenance: None,
                mode: record.mode(),
                ip: sample.ip,
                addr: sample.addr,
                count: 1,
                period: sample.period,
                callchain: [sample.callchain, Words::default()],
                extras,
                flags: 0,
                record: Some(&record),
                buffer,
            };
            if is_scheduled {
                if schedule.bpf_event == Some(event) {
                    let wait = BpfWait::of(&sample, extras.raw, decoder.endian);
                    scheduled::resolve_bpf_wait(&wait, &raw, false, resolver, sink);
                    continue;
                }
                resolver.scheduling = self.scheduling_at(at);
                raw.period = resolver.weigh(raw.period);
            }
            if index.stateful {
                if let Some(key) = cookie_key(attr, &sample) {
                    raw.callchain[1] = self.deferred_chain(index, key, bytes).unwrap_or_default();
                }
                if attr.samples(field::READ) {
                    self.resolve_counters(index, attr, &sample, &raw, resolver, sink);
                    continue;
                }
            }
            if has_batches
                && let Some(shape) = decoder.shape(event)
                && let Some(taken) = resolver.resolve_batch(&raw, shape.alike(&bytes[at..]), &mut room, sink)
            {
                records.seek(at + taken.bytes);
                time = taken.last_time;
            } else if let Some(added) = &mut added {
                added.resolve(attr, &raw, resolver, sink);
            } else {
                resolver.resolve(&raw, sink);
            }
        }
        resolver.scheduling = Scheduling::RUNNING;
        if records.is_finished() { Ok(()) } else { Err(changed()) }
    }

    /// A leader's sample is one for each counter of its group that has moved.
    #[inline(always)]
    fn resolve_counters(
        &mut self,
        index: &RecordIndex,
        attr: &Attr,
        sample: &format::Sample<'_>,
        raw: &RawSample<'_>,
        resolver: &mut Resolver<'_>,
        sink: &mut impl Sink,
    ) {
        for counter in sample.counters(attr) {
            if let period @ 1.. = self.periods.take_next()
                && let Some(event) = index.container.decoder.event_of(counter.id)
            {
                let period = resolver.weigh(period);
                resolver.resolve(&RawSample { event, period, ..*raw }, sink);
            }
        }
    }

    fn look_ahead(&mut self, index: &RecordIndex, number: usize, bytes: &[u8]) {
        let decoder = &index.container.decoder;
        self.chains.clear();
        for (at, record) in format::Records::new(bytes, decoder.endian) {
            if record.kind == kind::SAMPLE {
                decoder.sample(&record).inspect(|(_, attr, sample)| self.periods.note(attr, sample));
            } else if let Some((key, _)) = index.as_deferred_chain(&record) {
                self.chains.insert(key, at);
            }
        }
        self.periods.settle(number, &index.counter_starts);
    }

    fn deferred_chain<'a>(&self, index: &'a RecordIndex, key: CookieKey, bytes: &'a [u8]) -> Option<Words<'a>> {
        let endian = index.container.decoder.endian;
        match self.chains.get(&key) {
            Some(&at) => Some(index.as_deferred_chain(&Record::parse(&bytes[at..], endian)?)?.1),
            None => Some(Words::new(index.stray_chains.get(&key)?, endian)),
        }
    }
}

/// Whether a record is neither the recorder's nor a hint that `rewrite` added.
fn is_kernels_own(record: &Record<'_>) -> bool {
    record.kind < kind::FIRST_USER && !format::write::is_hint(record)
}
