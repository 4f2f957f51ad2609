//! A profile in which samples can still be selected by time, task and CPU, with what each recording adds to that.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use fastreport_format::field;
use fastreport_passes::model::{Error, EventInfo};
use fastreport_passes::recording::Recording;
use fastreport_profile::{self as profile, Activity, Builder, Context, Detail, Profile};
use fastreport_units::{Pid, Tid, TimeRange, Timestamp};

use super::placing::{Placing, Steps};
use super::query::{ProfileQuery, describe};
use crate::address_sums::AddressSums;
use crate::labels::valid_text;
use crate::query::Query;
use crate::selection::Selection;

/// Where not all samples can be placed, this part of the limit is, which is quicker and hardly less precise.
const PICKED_PART: u64 = 3;
const MOST_PROCESSES: usize = 50_000;
const IDLE_NAME: &str = "swapper";

pub struct Overview {
    /// The time of a row is the code of a [`Placement`](super::Placement).
    pub profile: Profile,
    /// One for each of the profile's recordings, in their order.
    pub runs: Vec<Run>,
    /// Only from [`Self::read_with_addresses`].
    pub addresses: Option<AddressSums>,
}

#[derive(Default)]
pub struct Run {
    /// A saved profile has no placed samples and no processes, and its steps only cover the samples.
    pub is_saved: bool,
    /// How many CPUs the machine had, if that is known.
    pub cpus: Option<u32>,
    pub steps: Option<Steps>,
    /// How many samples each picked one stands for, if not all are placed.
    pub one_in: Option<u64>,
    /// The events that were recorded with stacks, as far as that is known.
    pub events_with_stacks: Vec<String>,
    /// By event and CPU, the period of each step. It is exact, and leaves the idle task out.
    pub loads: BTreeMap<(String, Option<u32>), Vec<u64>>,
    pub processes: Vec<Process>,
}

pub struct Process {
    pub pid: Pid,
    pub name: String,
    /// The part of its life that the steps cover.
    pub times: TimeRange,
}

impl Overview {
    /// The most samples of which all are placed.
    pub const MOST_PLACED: u64 = 1_500_000;

    /// `recordings` must not be empty.
    pub fn read(recordings: &[Recording], query: &Query, most_placed: u64) -> Result<Self, Error> {
        Self::read_beside(recordings, query, most_placed, None)
    }

    /// It also sums the addresses, if there is just one recording. With `ignore_callees` it does not, as a sample that
    /// is charged to a caller has no instruction there.
    pub fn read_with_addresses(recordings: &[Recording], query: &Query, most_placed: u64) -> Result<Self, Error> {
        let addressed = match recordings {
            [only] if only.capabilities.addresses && query.selection.ignore_callees.is_none() => Some(only),
            _ => None,
        };
        Self::read_beside(recordings, query, most_placed, addressed)
    }

    fn read_beside(
        recordings: &[Recording],
        query: &Query,
        most_placed: u64,
        addressed: Option<&Recording>,
    ) -> Result<Self, Error> {
        let placing = |one_in| Self::placing(recordings, query, one_in, addressed.map(AddressSums::new));
        let live = recordings.iter().filter(|recording| recording.capabilities.times);
        let recorded = live.fold(0, |sum, recording| recording.counts.samples().saturating_add(sum));
        if recorded <= most_placed {
            return placing(1);
        }
        let overview = placing(recorded.div_ceil((most_placed / PICKED_PART).max(1)))?;
        // Only now is it known how many samples the filters leave.
        let kept = overview.profile.rows().iter().fold(0, |sum, row| row.weight.samples.saturating_add(sum));
        if kept <= most_placed && kept < recorded { placing(1) } else { Ok(overview) }
    }

    fn placing(
        recordings: &[Recording],
        query: &Query,
        one_in: u64,
        addresses: Option<AddressSums>,
    ) -> Result<Self, Error> {
        let mut builder = Builder::default();
        let mut runs = BTreeMap::<profile::Recording, Run>::new();
        for recording in recordings {
            recording.while_open(|recording| {
                if recording.saved().is_some() {
                    return ProfileQuery { query, detail: Detail::SAVED }.read_into(&mut builder, recording);
                }
                let run = runs.entry(describe(recording)).or_default();
                run.read(&mut builder, recording, query, one_in, addresses.as_ref())
            })?;
        }
        let profile = recordings[0].session.progress.phase_on_pool("profile", || builder.finish());
        let mut sampled = BTreeMap::<_, Vec<&Context>>::new();
        for context in profile.contexts() {
            sampled.entry((&*context.host, &*context.recording)).or_default().push(context);
        }
        let runs = profile.recordings().iter().map(|(recording, activity)| {
            let contexts = sampled.get(&(&*recording.host, &*recording.name)).map_or(&[][..], Vec::as_slice);
            let Some(mut run) = runs.remove(recording) else { return Run::saved(activity, contexts, &query.selection) };
            run.keep_processes(contexts, &query.selection);
            run
        });
        Ok(Self { runs: runs.collect(), profile, addresses })
    }

    /// Whether a context is the idle task's. A merged profile may have only its name to go by.
    pub fn is_idle(context: &Context) -> bool {
        context.tid.map_or(&*context.comm == IDLE_NAME, |tid| Tid::from(tid) == Tid::IDLE)
    }
}

impl Run {
    fn read(
        &mut self,
        to: &mut Builder,
        recording: &Recording,
        query: &Query,
        one_in: u64,
        addresses: Option<&AddressSums>,
    ) -> Result<(), Error> {
        let names = EventInfo::distinct_names(&recording.events);
        let with_stacks = recording.events.iter().filter(|event| event.attr.samples(field::CALLCHAIN));
        self.events_with_stacks = with_stacks.map(|event| names[event.index].clone()).collect();
        self.cpus = recording.container().and_then(|container| container.features.cpus()).map(|(_, online)| online);
        self.steps = covered_times(recording, &query.selection).map(Steps::covering);
        self.one_in = (self.steps.is_some() && one_in > 1).then_some(one_in);

        let placing = self.steps.map(|steps| Placing::new(steps, one_in));
        let detail = Detail { times: placing.is_some(), activity: false, ..Detail::SAVED };
        let sink = || addresses.map(|addresses| addresses.sink(recording, query));
        ProfileQuery { query, detail }.read_beside(to, recording, &query.pass(true), placing.as_ref(), sink)?;
        for ((event, cpu), periods) in placing.map(Placing::into_loads).unwrap_or_default() {
            let sums = self.loads.entry((names[event].clone(), cpu.known())).or_default();
            sums.resize(periods.len(), 0);
            sums.iter_mut().zip(periods).for_each(|(sum, period)| *sum = sum.saturating_add(period));
        }
        self.processes = self.steps.map(|steps| processes(recording, steps)).unwrap_or_default();
        Ok(())
    }

    /// Its activity was summed up when it was saved, and so is of use only if all of that is still wanted.
    fn saved(activity: &Activity, contexts: &[&Context], selection: &Selection) -> Self {
        let mut run = Self { is_saved: true, ..Self::default() };
        let Some((first, last)) = activity.span().map(|span| span.into_inner()) else { return run };
        let width = activity.bucket_width();
        let count = (last - first + 1) as usize;
        let duration = width.saturating_mul(count as u64);
        run.steps = Some(Steps { first: Timestamp(first.saturating_mul(width)), duration, width, count });
        if !(Selection { event: None, ..selection.clone() }).is_everything() {
            return run;
        }
        for (event, buckets) in activity.events() {
            if contexts.iter().any(|context| *context.event == **event && Overview::is_idle(context)) {
                continue;
            }
            for (&(cpu, bucket), weight) in buckets {
                let periods = run.loads.entry((event.clone(), cpu)).or_insert_with(|| vec![0; count]);
                periods[(bucket - first) as usize] = weight.period;
            }
        }
        run
    }

    /// A process that only slept may be what the others waited for. But one that had nothing to do with the recording,
    /// or that a filter is meant to leave out, goes.
    fn keep_processes(&mut self, contexts: &[&Context], selection: &Selection) {
        let Some(steps) = self.steps else { return };
        let sampled: BTreeSet<_> = contexts.iter().filter_map(|context| context.pid).collect();
        let keeps_others = Selection { times: Vec::new(), event: None, ..selection.clone() }.is_everything();
        self.processes.retain(|process| {
            let is_throughout = process.times.last.since(process.times.first) == steps.duration;
            sampled.contains(&process.pid.signed()) || (keeps_others && !is_throughout)
        });
        self.processes.sort_by_key(|process| Reverse(process.times.last.since(process.times.first)));
        self.processes.truncate(MOST_PROCESSES);
    }
}

/// From the first sample to the last, as far as they are selected.
fn covered_times(recording: &Recording, selection: &Selection) -> Option<TimeRange> {
    let selected = selection.times.iter().copied().reduce(TimeRange::hull).unwrap_or(TimeRange::ALL);
    let sampled = recording.sample_times().filter(|times| times.first.is_known() && !times.is_empty())?;
    Some(common_times(sampled, selected).unwrap_or(sampled))
}

fn common_times(a: TimeRange, b: TimeRange) -> Option<TimeRange> {
    Some(TimeRange { first: a.first.max(b.first), last: a.last.min(b.last) }).filter(|times| !times.is_empty())
}

fn processes(recording: &Recording, steps: Steps) -> Vec<Process> {
    let machine = &recording.machine;
    if !machine.has_times() {
        return Vec::new();
    }
    let covered = TimeRange { first: steps.first, last: steps.first.saturating_add(steps.duration) };
    let tasks = (0..).map(fastreport_image::TaskId).zip(machine.image.tasks.all());
    let leaders = tasks.filter(|(_, task)| task.ids.is_leader() && task.ids.tid != Tid::IDLE);
    let processes = leaders.filter_map(|(id, task)| {
        let first = if task.forked { task.born.time() } else { covered.first };
        let times =
            common_times(TimeRange { first, last: task.died.map_or(covered.last, |died| died.time()) }, covered)?;
        let name = valid_text(machine.catalog.text(machine.final_name(Some(id), task.ids.tid)).bytes());
        Some(Process { pid: task.ids.pid, name, times })
    });
    processes.collect()
}
