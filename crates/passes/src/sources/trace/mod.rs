//! Hardware trace as a source of samples. Its pieces are units of pass two, and read code through the image at the
//! trace's own time.

mod code;
mod events;

use fastreport_format::{Branches, Endian, Extras, Words};
use fastreport_hwtrace::{Kind, Losses, Notes, Plan, Trace};
use fastreport_profile::Trust;
use fastreport_units::{Cpu, Moment, RuntimeAddr, Span, TaskIds, TimeRange, Timestamp};
use rayon::prelude::*;

use self::code::{ImageCode, task_ids};
use crate::model::{Error, RawSample};
use crate::recording::{Recording, SampleSource};
use crate::resolve::Machine;

/// Adds the events and samples of a recording's trace, or a note on why there are none.
pub(crate) fn attach(recording: &mut Recording, notes: Notes) {
    let session = recording.session.clone();
    let is_timed = recording.machine.has_times();
    let (Some(itrace), Some(container), true) = (session.options.itrace, recording.container(), notes.has_trace())
    else {
        return;
    };
    // Without times the image goes by positions in the file, which the trace's timestamps say nothing of.
    let itrace = if is_timed { itrace } else { itrace.timeless() };
    let plan = match Plan::new(notes, container, itrace, session.options.itrace_defaults) {
        Ok(plan) => plan,
        Err(why) => {
            recording.trust.notes.insert(format!("{}: {why}", recording.name));
            return;
        }
    };
    let mut events = [0; Kind::COUNT];
    for kind in plan.events() {
        events[kind as usize] = recording.events.len();
        recording.events.push(events::synthesized(recording, &plan, &itrace, kind));
    }
    let count = plan.slice_count();
    let size = usize::try_from(session.options.chunk_bytes).unwrap_or(usize::MAX);
    let survey = |slice| {
        session.progress.advance(1);
        plan.survey(slice, size)
    };
    let surveys: Vec<_> =
        session.progress.phase("trace", count as u64, || (0..count).into_par_iter().map(survey).collect());
    let trace = plan.finish(surveys);
    count_losses(trace.losses(), &mut recording.trust);
    recording.sources.push(Box::new(TraceSource { trace, events, is_timed }));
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
}

impl SampleSource for TraceSource {
    fn units(&self) -> usize {
        self.trace.pieces().len()
    }

    fn times(&self, unit: usize) -> TimeRange {
        let (first, last) = self.trace.pieces()[unit].times;
        if self.is_timed { TimeRange { first: Timestamp(first), last: Timestamp(last) } } else { TimeRange::UNTIMED }
    }

    fn produce(
        &self,
        machine: &Machine,
        unit: usize,
        losses: &mut Trust,
        emit: &mut dyn FnMut(&RawSample<'_>),
    ) -> Result<(), Error> {
        let code = ImageCode::new(machine);
        let mut processes = Processes { machine, known: None };
        let mut chain = Vec::new();
        let mut branches = Vec::new();
        let nothing = Extras::default();
        let has_extras = self.trace.plan().is_spe();
        let lost = self.trace.read(unit, &code, |sample| {
            chain.clear();
            chain.extend(sample.callchain.iter().flat_map(|word| word.to_le_bytes()));
            let mut extras;
            let extras = if has_extras || !sample.branches.is_empty() {
                branches.clear();
                let words = sample.branches.iter().flat_map(|branch| [branch.from, branch.to, branch.flags]);
                branches.extend(words.map(u64::to_le_bytes));
                extras = Extras { branches: Branches::new(branches.as_flattened(), Endian::Little), ..nothing };
                extras.data_source = sample.memory.source;
                extras.weight.total = sample.memory.latency;
                extras.physical_address = sample.memory.physical_address;
                &extras
            } else {
                &nothing
            };
            emit(&RawSample {
                event: self.events[sample.kind as usize],
                time: if self.is_timed { Timestamp(sample.time) } else { Timestamp::NONE },
                moment: Moment(sample.time),
                cpu: Cpu::new(sample.cpu),
                ids: processes.complete(task_ids(sample.thread), Moment(sample.time)),
                comm: None,
                provenance: None,
                mode: sample.mode,
                ip: RuntimeAddr(sample.ip),
                addr: RuntimeAddr(sample.addr),
                count: 1,
                period: sample.period,
                callchain: [Words::new(&chain, Endian::Little), Words::default()],
                extras,
                flags: sample.flags.0,
                record: None,
                buffer: None,
            });
        });
        count_losses(lost, losses);
        losses.notes.extend(code.notes());
        Ok(())
    }
}

/// Finds the process of a thread, since trace hardware writes only the tid.
struct Processes<'a> {
    machine: &'a Machine,
    /// The last answer, and when it holds.
    known: Option<(TaskIds, Span<Moment>)>,
}

impl Processes<'_> {
    #[inline]
    fn complete(&mut self, ids: TaskIds, moment: Moment) -> TaskIds {
        match self.known {
            _ if !ids.pid.is_none() => ids,
            Some((known, valid)) if known.tid == ids.tid && valid.contains(moment) => known,
            _ => {
                let tasks = &self.machine.image.tasks;
                let mut valid = Span::ALL;
                let ids = tasks.at(ids, moment, &mut valid).task.map_or(ids, |task| tasks.get(task).ids);
                self.known = Some((ids, valid));
                ids
            }
        }
    }
}
