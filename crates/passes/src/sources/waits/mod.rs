//! Waiting time, wall-clock time and parallelism, from a recording's context switches.
//!
//! The switches are paired once, after pass one. What that finds is kept by chunk, so that pass two still reads each
//! chunk by itself: a wait is the sample that was taken as its thread left the CPU, with the wait's length as its period.

mod bpf;
mod gaps;
mod marks;
mod roles;
mod sweep;
mod threads;

use fastreport_format::{Attr, field, kind};
use fastreport_units::TimeRange;

use self::gaps::{Buffers, Gaps};
use self::marks::{Aliases, MarkReader, ThreadsWithoutExit};
use self::roles::{Role, Roles};
use self::sweep::Outcome;
use self::threads::Rules;
use crate::model::{Error, EventInfo};
use crate::pass1::RecordIndex;
use crate::recording::{Origin, Recording};
use crate::schedule::{EntryFile, Life, View};

/// The flags of `perf record` that give waits their stacks.
const RECORD_WAITS: &str = "-e cpu-clock -e context-switches/period=1/ --switch-events --call-graph dwarf";

/// Gives a recording the samples of the session's view.
pub(crate) fn attach(recording: &mut Recording) -> Result<(), Error> {
    let view = match recording.session.options.view {
        View::Samples if recording.session.options.prefers_parallelism && recording.has_switches() => View::Parallelism,
        view => view,
    };
    let bpf_event = roles::bpf_event(&recording.events);
    if let Origin::Records(index) = &mut recording.origin
        && view != View::Records
    {
        index.schedule.view = view;
        index.schedule.bpf_event = bpf_event;
        if bpf_event.is_some() {
            bpf::forget_made_up_times(index)?;
        }
    }
    let Some(index) = recording.records() else { return Ok(()) };
    if matches!(view, View::Samples | View::Records) {
        return Ok(());
    }
    let roles = Roles::of(&recording.events, &recording.counts);
    let is_from_bpf = !recording.has_switches();
    let (lives, entries) = if !is_from_bpf {
        let outcome = pair_switches(recording, index, &roles)?;
        (outcome.lives, outcome.entries)
    } else if bpf_event.is_some() && (view == View::OffCpu || (view == View::Wall && roles.has_clock)) {
        (Vec::new(), bpf::entries(index, &roles, view)?)
    } else {
        let flags = if view.event_name().is_some() { RECORD_WAITS } else { "--switch-events" };
        return Err(Error::NoSwitches { recording: recording.name.clone(), flags });
    };
    let locates_waits = is_from_bpf || roles.has_departures();
    add_notes(recording, &lives, locates_waits);
    if let Some(name) = view.event_name() {
        recording.events = vec![view_event(recording, name, &roles, is_from_bpf)];
        recording.sources.clear();
    }
    if let Origin::Records(index) = &mut recording.origin {
        index.schedule.locates_waits = locates_waits;
        index.schedule.has_wakers = !is_from_bpf && roles.has_wakes();
        index.schedule.has_clock = roles.has_clock;
        keep(index, lives, entries);
    }
    Ok(())
}

impl Recording {
    /// Whether it has SWITCH records, and they say when and whose they are.
    pub fn has_switches(&self) -> bool {
        let has_ids = self.events.iter().any(|event| event.attr.samples(field::TID));
        let has_records =
            [kind::SWITCH, kind::SWITCH_CPU_WIDE].iter().any(|kind| self.counts.records.contains_key(kind));
        has_records && has_ids && self.machine.has_times()
    }

    /// Whether it has switches that nothing was made of. Those beside a hardware trace are there for its decoder.
    pub fn has_unused_switches(&self) -> bool {
        let is_plain = self.records().is_some_and(|index| index.schedule.view == View::Samples);
        is_plain && self.sources.is_empty() && self.has_switches()
    }
}

fn pair_switches(recording: &Recording, index: &RecordIndex, roles: &Roles) -> Result<Outcome, Error> {
    let session = &recording.session;
    let view = index.schedule.view;
    session.progress.phase("switches", index.chunks.len() as u64, || {
        let gaps = Gaps::find(index, recording.counts.records.contains_key(&kind::LOST), &recording.trust.damage)?;
        let rules = Rules { view, gaps: &gaps, has_ticks: roles.has_ticks(), has_clock: roles.has_clock };
        let sweep = |aliases: &Aliases| {
            let reader = MarkReader {
                index,
                roles,
                buffers: Buffers::in_recording(&index.container),
                aliases,
                notes_samples: view == View::Parallelism,
                without_exit: ThreadsWithoutExit::of(&recording.machine.image.tasks),
            };
            sweep::sweep(session, &reader, rules)
        };
        let outcome = sweep(&Aliases::default())?;
        // In a container, wake-ups can be matched with threads only once both ids of each are known.
        if !outcome.aliases.is_empty() && roles.has_wakes() && view.event_name().is_some() {
            return sweep(&outcome.aliases);
        }
        Ok(outcome)
    })
}

fn keep(index: &mut RecordIndex, lives: Vec<Life>, entries: EntryFile) {
    let schedule = &mut index.schedule;
    if schedule.view.event_name().is_some() {
        let mut whole = schedule.times.unwrap_or(TimeRange::EMPTY);
        for (chunk, &times) in index.chunks.iter_mut().zip(entries.times()) {
            chunk.sample_times = times;
            if times.first.is_known() {
                whole = whole.hull(times);
            }
        }
        schedule.times = Some(if whole.is_empty() { TimeRange::UNTIMED } else { whole });
    }
    for life in lives {
        schedule.lives.entry(life.ids.tid).or_default().push(life);
    }
    if schedule.view != View::Lives {
        schedule.entries = Some(entries);
    }
}

fn add_notes(recording: &mut Recording, lives: &[Life], locates_waits: bool) {
    let name = &recording.name;
    let notes = &mut recording.trust.notes;
    if !locates_waits && recording.session.options.view.event_name().is_some() {
        notes.insert(format!(
            "{name}: the waits have durations but no stacks, so they are reported by thread; for stacks, record with \
             `perf record {RECORD_WAITS}`, as root or with kernel.perf_event_paranoid at 1 or less"
        ));
    }
    let unknown = lives.iter().fold(0, |sum, life| life.unknown.saturating_add(sum));
    if unknown > 0 {
        notes.insert(format!(
            "{name}: what threads did for {:.3} ms is unknown, as records were lost; that time counts as neither running \
             nor waiting. Record with a larger -m",
            unknown as f64 / 1e6
        ));
    }
}

/// The one event of a view. Its samples have stacks in whichever ways those that it is made of do.
fn view_event(recording: &Recording, name: &str, roles: &Roles, is_from_bpf: bool) -> EventInfo {
    const STACKS: u64 = field::CALLCHAIN | field::REGS_USER | field::STACK_USER;
    const KEPT: u64 = STACKS | field::CPU | field::CGROUP;
    let mut attr = Attr {
        kind: Attr::SOFTWARE,
        sample_type: field::IP | field::TID | field::TIME | field::PERIOD,
        ..Attr::default()
    };
    for (event, role) in recording.events.iter().zip(&roles.roles) {
        let fields = match role {
            Role::Tick if recording.session.options.view == View::Wall => event.attr.sample_type,
            Role::Departure { gives_stack: true, .. } if !is_from_bpf => event.attr.sample_type,
            Role::BpfWaits if is_from_bpf => event.attr.sample_type | field::CALLCHAIN,
            _ => event.attr.sample_type & field::CPU,
        };
        attr.sample_type |= fields & KEPT;
        if fields & field::REGS_USER != 0 {
            attr.sample_regs_user = event.attr.sample_regs_user;
        }
    }
    let key = recording.session.catalog.add_event(name, 0);
    EventInfo { index: 0, key, name: name.to_owned(), attr, tracepoint: None, synthesized: None }
}
