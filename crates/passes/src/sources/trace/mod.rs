//! Hardware trace as a source of samples. Its pieces are units of pass two, and read code through the image at the
//! trace's own time.

mod events;

use fastreport_format::{Extras, Words, field};
use fastreport_hwtrace::{FlowDetails, Kind, Losses, Receiver, Sample, StackBytes, Trace, TraceRecords, Workers};
use fastreport_profile::Trust;
use fastreport_units::{Moment, Span, TaskIds, TimeRange, Timestamp};
use rayon::prelude::*;

use crate::model::{Error, RawSample};
use crate::recording::{Recording, SampleSource};
use crate::resolve::{ImageCode, Machine};
use crate::session::Session;

/// Adds the events and samples of a recording's trace, or a note on why there are none.
pub(crate) fn attach(recording: &mut Recording, records: TraceRecords) {
    let session = &recording.session;
    let is_timed = recording.machine.has_times();
    let (Some(itrace), Some(container), true) = (session.options.itrace, recording.container(), records.has_trace())
    else {
        return;
    };
    // Without times the image goes by positions in the file, which the trace's timestamps say nothing of.
    let itrace = if is_timed { itrace } else { itrace.timeless() }.for_command(session.options.itrace_defaults);
    let size = usize::try_from(session.options.chunk_bytes).unwrap_or(usize::MAX);
    let code = ImageCode::new(&recording.machine);
    let trace = match Trace::open(records, container, itrace, size, &code, &Pool(session)) {
        Ok(trace) => trace,
        Err(why) => {
            recording.trust.notes.insert(format!("{}: {why}", recording.name));
            return;
        }
    };
    if trace.adds_to_samples() {
        events::add_stack_fields(recording, &trace);
    }
    let mut events = [0; Kind::COUNT];
    let mut has_memory = false;
    for event in trace.events() {
        has_memory |= event.fields & field::DATA_SRC != 0;
        events[event.kind as usize] = recording.events.len();
        recording.events.push(events::synthesized(recording, trace.pmu(), event));
    }
    count_losses(trace.losses(), &mut recording.trust);
    recording.sources.push(Box::new(TraceSource { trace, events, is_timed, has_memory }));
}

struct Pool<'a>(&'a Session);

impl Workers for Pool<'_> {
    fn map<T: Default + Send>(&self, count: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
        let progress = &self.0.progress;
        let step = |index| {
            progress.advance(1);
            work(index)
        };
        progress.phase("trace", count as u64, || (0..count).into_par_iter().map(step).collect())
    }
}

fn count_losses(losses: Losses, trust: &mut Trust) {
    for (loss, count) in losses.iter() {
        *trust.trace_losses.entry(loss.cause().to_owned()).or_default() += count;
    }
}

struct TraceSource {
    trace: Trace,
    /// The recording's index for each kind of sample.
    events: [usize; Kind::COUNT],
    is_timed: bool,
    /// Whether the samples tell of loads and stores.
    has_memory: bool,
}

impl SampleSource for TraceSource {
    fn units(&self) -> usize {
        self.trace.piece_count()
    }

    fn times(&self, unit: usize) -> TimeRange {
        if self.is_timed { self.trace.times(unit) } else { TimeRange::UNTIMED }
    }

    fn produce(
        &self,
        machine: &Machine,
        unit: usize,
        losses: &mut Trust,
        emit: &mut dyn FnMut(&RawSample<'_>),
    ) -> Result<(), Error> {
        let code = ImageCode::new(machine);
        let mut converter = Converter {
            source: self,
            machine,
            emit,
            stacks: StackBytes::default(),
            no_extras: Extras::default(),
            process: None,
        };
        count_losses(self.trace.read(unit, &code, &mut converter), losses);
        losses.notes.extend(code.notes());
        Ok(())
    }

    fn trace(&self) -> Option<&Trace> {
        Some(&self.trace)
    }
}

/// Turns a decoder's samples into raw ones.
struct Converter<'a> {
    source: &'a TraceSource,
    machine: &'a Machine,
    emit: &'a mut dyn FnMut(&RawSample<'_>),
    stacks: StackBytes,
    no_extras: Extras<'static>,
    /// The last thread whose process was looked up, and when that holds.
    process: Option<(TaskIds, Span<Moment>)>,
}

impl Converter<'_> {
    /// Finds the process of a thread, where the trace or its buffer has only the tid.
    #[inline]
    fn complete(&mut self, ids: TaskIds, moment: Moment) -> TaskIds {
        match self.process {
            _ if !ids.pid.is_none() => ids,
            Some((known, valid)) if known.tid == ids.tid && valid.contains(moment) => known,
            _ => {
                let tasks = &self.machine.image.tasks;
                let mut valid = Span::ALL;
                let ids = tasks.at(ids, moment, &mut valid).task.map_or(ids, |task| tasks.get(task).ids);
                self.process = Some((ids, valid));
                ids
            }
        }
    }
}

impl Receiver for Converter<'_> {
    #[inline]
    fn sample(&mut self, sample: &Sample<'_>) {
        let origin = sample.origin;
        let ids = self.complete(origin.task, origin.moment);
        let mut raw = RawSample {
            event: self.source.events[sample.kind as usize],
            time: if self.source.is_timed { origin.time } else { Timestamp::NONE },
            moment: origin.moment,
            cpu: origin.cpu,
            ids,
            comm: None,
            provenance: None,
            mode: sample.mode,
            ip: sample.ip,
            addr: sample.addr,
            count: 1,
            period: sample.period,
            callchain: [Words::default(); 2],
            extras: &self.no_extras,
            flags: sample.flags.0,
            record: None,
            buffer: None,
        };
        let details = FlowDetails { depth: sample.depth.into(), ipc: sample.ipc };
        let detail_bytes;
        let mut extras;
        if self.source.has_memory
            || details != FlowDetails::default()
            || !sample.callchain.is_empty()
            || !sample.branches.is_empty()
            || !sample.payload.is_empty()
        {
            let (callchain, branches) = self.stacks.encode(sample.callchain, sample.branches);
            detail_bytes = details.to_bytes();
            let payload = if sample.payload.is_empty() { detail_bytes.as_flattened() } else { sample.payload };
            extras = Extras { branches, raw: payload, ..self.no_extras };
            extras.data_source = sample.memory.source;
            extras.weight.total = sample.memory.latency;
            extras.physical_address = sample.memory.physical_address;
            raw.callchain[0] = callchain;
            raw.extras = &extras;
        }
        (self.emit)(&raw);
    }
}
