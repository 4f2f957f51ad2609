//! Turning a chunk's entries into samples whose periods are nanoseconds.

use fastreport_format::{self as format, Cause, CpuMode, Extras, Record, Words, field, kind};
use fastreport_image::Tasks;
use fastreport_units::{Cpu, Moment, Pid, RuntimeAddr, Span, TaskIds, Tid, TimeRange, Timestamp};

use super::{ChunkReader, EXTRAS};
use crate::model::RawSample;
use crate::pass1::RecordIndex;
use crate::pass1::deferred::cookie_key;
use crate::pass2::pass::Pass;
use crate::pass2::resolver::Resolver;
use crate::pass2::sink::Sink;
use crate::schedule::{BpfWait, Interval, Meaning, Schedule, Scheduling, ThreadState, Waker};

const ASLEEP: Scheduling = Scheduling { state: ThreadState::Sleeping, ..Scheduling::RUNNING };

/// The part of some stretch of time that a pass wants.
struct Clipped {
    start: Timestamp,
    nanoseconds: u64,
}

/// `None` if no part of `start..end` is wanted. The pass's ranges may overlap, and lie in any order.
#[inline]
fn clip(pass: &Pass, start: Timestamp, end: Timestamp) -> Option<Clipped> {
    if pass.times.is_empty() {
        return (start < end).then(|| Clipped { start, nanoseconds: end.since(start) });
    }
    let mut clipped = None;
    let mut from = start;
    loop {
        let parts = pass.times.iter().map(|range| Span { start: range.first.max(from), end: range.last.min(end) });
        let Some(part) = parts.filter(|part| !part.is_empty()).min_by_key(|part| part.start) else { return clipped };
        clipped.get_or_insert(Clipped { start: part.start, nanoseconds: 0 }).nanoseconds += part.end.since(part.start);
        from = part.end;
    }
}

/// `value * numerator / denominator`, for a fraction of at most one.
fn scaled(value: u64, numerator: u64, denominator: u64) -> u64 {
    (u128::from(value) * u128::from(numerator) / u128::from(denominator.max(1))) as u64
}

impl Resolver<'_> {
    /// The period that a recorded sample counts with.
    #[inline(always)]
    pub(super) fn weigh(&self, period: u64) -> u64 {
        if self.pass.by_latency { period.div_ceil(self.scheduling.parallelism.into()) } else { period }
    }

    #[inline(always)]
    fn resolve_as(&mut self, scheduling: Scheduling, raw: &RawSample<'_>, sink: &mut impl Sink) {
        self.scheduling = scheduling;
        self.resolve(raw, sink);
        self.scheduling = Scheduling::RUNNING;
    }
}

impl ChunkReader {
    /// Resolves the samples that a chunk has in the off-CPU and wall-clock views.
    #[inline(never)]
    pub(super) fn replay_entries(
        &mut self,
        index: &RecordIndex,
        number: usize,
        bytes: &[u8],
        resolver: &mut Resolver<'_>,
        sink: &mut impl Sink,
    ) -> Result<(), format::Error> {
        let decoder = &index.container.decoder;
        let file = index.stream_of(&index.chunks[number]).file;
        let changed = || format::Error::new(&index.container.streams[file].path, Cause::Changed);
        let no_extras = Extras::default();
        for entry in &self.entries {
            let record = bytes.get(entry.offset as usize..).and_then(|rest| Record::parse(rest, decoder.endian));
            let record = record.ok_or_else(changed)?;
            let mut raw = blank(&no_extras);
            if record.kind != kind::SAMPLE {
                raw.cpu = decoder.trailer(&record).cpu;
                resolve_entry(&entry.meaning, &raw, &index.schedule, resolver, sink);
                continue;
            }
            let (event, attr, sample) = decoder.sample(&record).ok_or_else(changed)?;
            let parsed;
            let is_from_bpf = Some(event) == index.schedule.bpf_event;
            // A view's event has no tracepoint to read raw data by.
            if is_from_bpf || attr.samples(EXTRAS & !field::RAW) {
                parsed = sample.extras(attr, decoder.endian).ok_or_else(changed)?;
                raw.extras = &parsed;
            }
            raw.time = sample.time;
            raw.moment = Moment::at(sample.time);
            raw.cpu = sample.cpu;
            raw.ids = sample.ids;
            raw.mode = record.mode();
            raw.ip = sample.ip;
            raw.period = sample.period;
            raw.callchain[0] = sample.callchain;
            if let Some(key) = cookie_key(attr, &sample) {
                raw.callchain[1] = self.deferred_chain(index, key, bytes).unwrap_or_default();
            }
            if is_from_bpf {
                resolve_bpf_wait(&BpfWait::of(&sample, raw.extras.raw, decoder.endian), &raw, true, resolver, sink);
            } else {
                resolve_entry(&entry.meaning, &raw, &index.schedule, resolver, sink);
            }
        }
        Ok(())
    }

    /// What the switches say of the recorded sample at `offset`. Samples must be asked for in order.
    pub(super) fn scheduling_at(&mut self, offset: usize) -> Scheduling {
        let rest = &self.entries[self.passed..];
        self.passed += rest.iter().take_while(|entry| (entry.offset as usize) < offset).count();
        match self.entries.get(self.passed).map(|entry| (entry.offset as usize, entry.meaning)) {
            Some((own, Meaning::Parallelism(parallelism))) if own == offset => {
                Scheduling { parallelism, ..Scheduling::RUNNING }
            }
            _ => Scheduling::RUNNING,
        }
    }
}

/// A sample of a view's event that has no address.
#[inline(always)]
fn blank<'a>(extras: &'a Extras<'a>) -> RawSample<'a> {
    RawSample {
        event: 0,
        time: Timestamp::NONE,
        moment: Moment::END,
        cpu: Cpu::NONE,
        ids: TaskIds::NONE,
        comm: None,
        provenance: None,
        mode: CpuMode::User,
        ip: RuntimeAddr(0),
        addr: RuntimeAddr(0),
        count: 1,
        period: 0,
        callchain: [Words::default(); 2],
        extras,
        flags: 0,
        record: None,
        buffer: None,
    }
}

#[inline(always)]
fn resolve_entry(
    meaning: &Meaning,
    raw: &RawSample<'_>,
    schedule: &Schedule,
    resolver: &mut Resolver<'_>,
    sink: &mut impl Sink,
) {
    let unlocated = |ids, since, extras| RawSample { ids, moment: Moment::at(since), cpu: raw.cpu, ..blank(extras) };
    match *meaning {
        Meaning::Interval(interval) => match interval.unlocated {
            None => resolve_interval(&interval, raw, resolver, sink),
            Some(ids) => {
                resolve_interval(&interval, &unlocated(ids, interval.start, &Extras::default()), resolver, sink)
            }
        },
        Meaning::Tick { life, before } => {
            let Some(life) = schedule.lives.get(&raw.ids.tid).and_then(|lives| lives.get(life as usize)) else {
                return;
            };
            let mut period = raw.period;
            if !schedule.has_clock || life.sampled > life.running {
                // Rounding the sums, not each sample, makes them add up to the running time exactly.
                let time_until = |sampled: u64| scaled(life.running, sampled.min(life.sampled), life.sampled);
                period = time_until(before.saturating_add(period)) - time_until(before);
            }
            resolver.resolve(&RawSample { period, ..*raw }, sink);
        }
        Meaning::Unsampled { ids, start, end, nanoseconds } => {
            let Some(part) = clip(resolver.pass, start, end) else { return };
            let period = scaled(nanoseconds, part.nanoseconds, end.since(start));
            let scheduling = Scheduling { is_located: false, ..Scheduling::RUNNING };
            let extras = Extras::default();
            resolver.resolve_as(
                scheduling,
                &RawSample { time: part.start, period, ..unlocated(ids, end, &extras) },
                sink,
            );
        }
        Meaning::Timed | Meaning::Parallelism(_) => resolver.resolve(raw, sink),
    }
}

#[inline(always)]
fn resolve_interval(interval: &Interval, raw: &RawSample<'_>, resolver: &mut Resolver<'_>, sink: &mut impl Sink) {
    let pass = resolver.pass;
    let mut resolve = |state, start, end| {
        if let Some(part) = clip(pass, start, end) {
            let waker = interval.wake.map_or(Waker::Unknown, |wake| wake.waker);
            let scheduling =
                Scheduling { state, waker, is_located: interval.unlocated.is_none(), ..Scheduling::RUNNING };
            resolver.resolve_as(scheduling, &RawSample { time: part.start, period: part.nanoseconds, ..*raw }, sink);
        }
    };
    match interval.wake {
        Some(wake) if pass.splits_waits && interval.state != ThreadState::Runnable => {
            resolve(interval.state, interval.start, wake.time);
            resolve(ThreadState::Runnable, wake.time, interval.end);
        }
        _ => resolve(interval.state, interval.start, interval.end),
    }
}

/// Resolves a sample of `perf record --off-cpu`. As an interval it has the time of its start and is clipped; otherwise it
/// has the time of its end, as in perf. A sum lies in no range of time.
#[inline(never)]
pub(super) fn resolve_bpf_wait(
    wait: &BpfWait<'_>,
    raw: &RawSample<'_>,
    as_interval: bool,
    resolver: &mut Resolver<'_>,
    sink: &mut impl Sink,
) {
    let is_sum = wait.times == TimeRange::UNTIMED;
    let moment = if is_sum { Moment::END } else { Moment::at(wait.times.last) };
    let extras = &Extras { cgroup: wait.cgroup.unwrap_or(raw.extras.cgroup), ..*raw.extras };
    let mut sample = RawSample {
        time: wait.times.last,
        moment,
        ids: in_order(wait.ids, !is_sum, moment, &resolver.locator.machine.image.tasks),
        mode: CpuMode::User,
        ip: wait.ip,
        period: wait.nanoseconds,
        callchain: [wait.callchain, Words::default()],
        extras,
        ..*raw
    };
    if is_sum && !resolver.pass.times.is_empty() {
        return;
    }
    if as_interval && !is_sum {
        let Some(part) = clip(resolver.pass, wait.times.first, wait.times.last) else { return };
        sample.time = part.start;
        sample.period = part.nanoseconds;
    }
    resolver.resolve_as(ASLEEP, &sample, sink);
}

/// Some versions of perf write a single wait's tid before its pid. The tasks of the recording tell which did.
fn in_order(ids: TaskIds, may_be_exchanged: bool, moment: Moment, tasks: &Tasks) -> TaskIds {
    let exchanged = TaskIds { pid: Pid::new(ids.tid.raw()), tid: Tid::new(ids.pid.raw()) };
    let is_known = |ids| tasks.at(ids, moment, &mut { Span::ALL }).task.is_some();
    if may_be_exchanged && !is_known(ids) && is_known(exchanged) { exchanged } else { ids }
}
