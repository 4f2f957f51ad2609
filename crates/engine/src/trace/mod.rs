//! Hardware trace as a feed of samples. Its pieces are units of pass two, and read code through the image at the
//! trace's own time.

mod code;
mod events;

use fastreport_format::{Attr, Branches, Container, Endian, Extras, Layout, Words, feature};
use fastreport_hwtrace::{Kind, Losses, Notes, Plan, Thread, Trace};
use fastreport_image::{Clock, Span};
use fastreport_profile::Trust;
use rayon::prelude::*;

use self::code::ImageCode;
use crate::error::Error;
use crate::machine::Machine;
use crate::pass2::{Feed, RawSample};
use crate::recording::Recording;

/// Whether a recording could have AUX data, which only a PMU with a dynamic type writes. One that was streamed or cut
/// short has no header to say so.
pub(crate) fn is_possible(container: &Container) -> bool {
    let has_header = container.layout != Layout::Pipe && !container.features.sections.is_empty();
    let is_dynamic = || container.events.iter().any(|event| event.attr.kind > Attr::BREAKPOINT);
    container.features.has(feature::AUXTRACE) || (!has_header && is_dynamic())
}

/// Adds the events and samples of a recording's trace, or a note on why there are none.
pub(crate) fn attach(recording: &mut Recording, notes: Notes) {
    let (session, is_timed) = (recording.session.clone(), recording.machine.clock == Clock::Nanoseconds);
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
    let (count, size) = (plan.slice_count(), usize::try_from(session.options.chunk_bytes).unwrap_or(usize::MAX));
    let survey = |slice| {
        session.progress.advance(1);
        plan.survey(slice, size)
    };
    let surveys: Vec<_> =
        session.progress.phase("trace", count as u64, || (0..count).into_par_iter().map(survey).collect());
    let trace = plan.finish(surveys);
    count_losses(trace.losses(), &mut recording.trust);
    recording.feeds.push(Box::new(TraceFeed { trace, events, is_timed }));
}

fn count_losses(losses: Losses, trust: &mut Trust) {
    for (loss, count) in losses.iter() {
        *trust.trace_losses.entry(loss.cause().to_owned()).or_default() += count;
    }
}

struct TraceFeed {
    trace: Trace,
    /// The recording's index for each kind of sample.
    events: [usize; Kind::COUNT],
    is_timed: bool,
}

impl Feed for TraceFeed {
    fn units(&self) -> usize {
        self.trace.pieces().len()
    }

    fn times(&self, unit: usize) -> (u64, u64) {
        if self.is_timed { self.trace.pieces()[unit].times } else { (0, 0) }
    }

    fn produce(
        &self,
        recording: &Recording,
        unit: usize,
        losses: &mut Trust,
        emit: &mut dyn FnMut(&RawSample<'_>),
    ) -> Result<(), Error> {
        let code = ImageCode::new(&recording.machine);
        let mut processes = Processes { machine: &recording.machine, known: None };
        let (mut chain, mut branches, nothing) = (Vec::new(), Vec::new(), Extras::default());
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
                (extras.data_source, extras.weight.total) = (sample.memory.source, sample.memory.latency);
                extras.physical_address = sample.memory.physical_address;
                &extras
            } else {
                &nothing
            };
            emit(&RawSample {
                event: self.events[sample.kind as usize],
                time: if self.is_timed { sample.time } else { 0 },
                moment: sample.time,
                cpu: sample.cpu,
                pid: processes.of(sample.thread, sample.time),
                tid: sample.thread.tid,
                comm: None,
                origin: None,
                mode: sample.mode,
                ip: sample.ip,
                addr: sample.addr,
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
    known: Option<(Thread, Span)>,
}

impl Processes<'_> {
    #[inline]
    fn of(&mut self, thread: Thread, moment: u64) -> u32 {
        match self.known {
            _ if thread.pid != u32::MAX => thread.pid,
            Some((known, valid)) if known.tid == thread.tid && valid.contains(moment) => known.pid,
            _ => {
                let (tasks, mut valid) = (&self.machine.image.tasks, Span::ALL);
                let task = tasks.at(u32::MAX, thread.tid, moment, &mut valid).task;
                let pid = task.map_or(u32::MAX, |task| tasks.get(task).pid);
                self.known = Some((Thread { pid, ..thread }, valid));
                pid
            }
        }
    }
}
