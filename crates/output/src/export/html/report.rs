//! The page of a report.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use fastreport_analysis::Query;
use fastreport_analysis::annotation::HotFunction;
use fastreport_analysis::profile::{self as analysis, Overview};
use fastreport_profile::{self as profile, CutReason, Trust};
use rayon::prelude::*;
use serde::Serialize;

use super::code::Code;
use super::filters::filter_flags;
use super::names::{self, Name, Names, Thread};
use super::page::{self, Block, Unit};
use super::stacks::{Stacks, share_out};
use crate::export::visible;
use crate::trust::FRAME_POINTER_REMEDY;

const BODY: &str = include_str!("report.html");
/// Each comes after those that it imports.
const SCRIPTS: &[&str] = &[
    include_str!("scripts/stacks.js"),
    include_str!("scripts/costs.js"),
    include_str!("scripts/graph.js"),
    include_str!("scripts/functions.js"),
    include_str!("scripts/code.js"),
    include_str!("scripts/selection.js"),
    include_str!("scripts/activity.js"),
    include_str!("scripts/processes.js"),
    include_str!("scripts/trust.js"),
    include_str!("scripts/header.js"),
    include_str!("scripts/report.js"),
];
/// A header can claim any number.
const MOST_CPUS: u32 = 8192;

pub struct ReportPage {
    /// The recorded samples. Any others are further views of the same recordings.
    pub overviews: Vec<Overview>,
    /// The flags that left samples or frames out.
    pub filters: Vec<String>,
    /// Of the recorded samples.
    pub code: HotCode,
    /// The one event that was asked for.
    only_event: Option<String>,
    /// The most nodes that the trees of stacks have together. Past that they are pruned.
    pub most_nodes: usize,
}

#[derive(Default)]
pub struct HotCode {
    pub functions: Vec<HotFunction>,
    /// Whether the text of source files was asked for.
    pub has_source: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Description<'a> {
    filters: &'a [String],
    has_source: bool,
    parts: Vec<Part<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Part<'a> {
    names: &'a [Name],
    runs: Vec<Run>,
    threads: &'a [Thread<'a>],
    events: Vec<Event<'a>>,
    trust: &'a Trust,
    remedies: BTreeMap<&'a str, &'static str>,
    frame_pointer_remedy: &'static str,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Run {
    name: String,
    host: String,
    command: String,
    is_saved: bool,
    cpus: u32,
    steps: Option<Steps>,
    one_in: u64,
    processes: Vec<Process>,
}

#[derive(Serialize)]
struct Steps {
    first: String,
    duration: u64,
    width: u64,
    count: usize,
}

#[derive(Serialize)]
struct Process {
    pid: i32,
    name: String,
    start: u64,
    end: u64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Event<'a> {
    name: String,
    unit: Unit,
    samples: u64,
    period: u64,
    has_stacks: bool,
    block: usize,
    totals: Option<BTreeMap<u32, u64>>,
    loads: Vec<Load<'a>>,
    code: Vec<Code>,
}

#[derive(Serialize)]
struct Load<'a> {
    run: usize,
    cpu: Option<u32>,
    periods: &'a [u64],
}

/// An overview, with its samples in the order of a page.
struct Sorted<'a> {
    overview: &'a Overview,
    names: Names,
    threads: Vec<Thread<'a>>,
    events: Vec<(&'a str, Stacks)>,
}

impl ReportPage {
    const MOST_NODES: usize = 3_000_000;

    /// `overview` is the result of `query`.
    pub fn new(overview: Overview, query: &Query) -> Self {
        let only_event = query.selection.event.clone();
        let filters = filter_flags(query);
        Self { overviews: vec![overview], filters, code: HotCode::default(), only_event, most_nodes: Self::MOST_NODES }
    }

    /// For a page of profiles that were filtered before they were saved.
    pub fn name_filters_of(&mut self, query: &Query) {
        self.filters = filter_flags(query);
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let sorted = Vec::from_par_iter(self.overviews.par_iter().map(|overview| self.sort(overview)));
        let needs = sorted.iter().flat_map(|part| &part.events).map(|(_, stacks)| stacks.node_count());
        let shares = share_out(self.most_nodes, &Vec::from_iter(needs));
        let mut blocks = Vec::new();
        let mut parts = Vec::new();
        for part in &sorted {
            let first = blocks.len();
            let events = (0..part.events.len()).into_par_iter();
            let (events, more): (_, Vec<_>) =
                events.map(|index| part.event(index, first + index, shares[first + index], &self.code)).unzip();
            blocks.extend(more);
            parts.push(part.describe(events));
        }
        let description = Description { filters: &self.filters, has_source: self.code.has_source, parts };
        page::write(BODY, SCRIPTS, &description, blocks, out)
    }

    fn sort<'a>(&'a self, overview: &'a Overview) -> Sorted<'a> {
        let profile = &overview.profile;
        let (names, (threads, thread_of)) = rayon::join(|| Names::new(profile), || names::threads(profile));
        let events = self.event_names(overview).into_par_iter();
        let events = events.map(|event| (event, Stacks::new(profile, event, &names, &thread_of))).collect();
        Sorted { overview, names, threads, events }
    }

    /// The most sampled first, and last those without samples. There is at least one, if only without a name.
    fn event_names<'a>(&'a self, overview: &'a Overview) -> Vec<&'a str> {
        let mut events = Vec::from_iter(overview.profile.events().into_iter().map(|(event, _)| event));
        let recorded = overview.profile.recordings().keys().flat_map(|recording| &recording.events);
        let silent = recorded.map(String::as_str).filter(|&event| {
            let is_wanted = self.only_event.as_ref().is_none_or(|only| only == event);
            is_wanted && !event.starts_with("dummy") && !events.contains(&event)
        });
        events.extend(BTreeSet::from_iter(silent));
        if events.is_empty() {
            events.push("");
        }
        events
    }
}

impl<'a> Sorted<'a> {
    /// An event's description, and the block of its stacks, whole and by command.
    fn event(&self, index: usize, block: usize, most_nodes: usize, code: &HotCode) -> (Event<'a>, Block) {
        let (name, stacks) = &self.events[index];
        let runs = &self.overview.runs;
        let loads = runs.iter().enumerate().flat_map(|(index, run)| {
            let own = run.loads.iter().filter(|((event, _), _)| event == name);
            own.map(move |((_, cpu), periods)| Load { run: index, cpu: *cpu, periods })
        });
        let pruned = (stacks.node_count() > most_nodes.max(1)).then(|| stacks.pruned(most_nodes, &self.names));
        let total = stacks.total();
        let was_asked_for_stacks = runs.iter().flat_map(|run| &run.events_with_stacks).any(|event| event == name);
        let hot = code.functions.par_iter().filter(|function| function.event == *name);
        let event = Event {
            name: visible(name),
            unit: Unit::of(name),
            samples: total.samples,
            period: total.period,
            has_stacks: was_asked_for_stacks || stacks.has_calls(&self.names),
            block,
            totals: pruned.is_some().then(|| stacks.function_totals(&self.names)),
            loads: loads.collect(),
            code: hot.filter_map(|function| Code::new(function, &self.names, code.has_source)).collect(),
        };
        let (mut block, by_command) =
            rayon::join(|| pruned.as_ref().unwrap_or(stacks).encode(), || stacks.by_command().encode());
        block.extend(by_command);
        (event, block)
    }

    fn describe(&'a self, events: Vec<Event<'a>>) -> Part<'a> {
        let Overview { profile, runs, .. } = self.overview;
        let remedy = |reason: &'a String| Some((reason.as_str(), CutReason::from_name(reason)?.remedy()?));
        Part {
            names: &self.names.all,
            runs: profile.recordings().keys().zip(runs).map(|(recording, run)| Run::new(recording, run)).collect(),
            threads: &self.threads,
            events,
            trust: profile.trust(),
            remedies: profile.trust().cut_stacks.keys().filter_map(remedy).collect(),
            frame_pointer_remedy: FRAME_POINTER_REMEDY,
        }
    }
}

impl Run {
    fn new(recording: &profile::Recording, run: &analysis::Run) -> Self {
        let first = run.steps.map(|steps| steps.first).unwrap_or_default();
        let processes = run.processes.iter().map(|process| Process {
            pid: process.pid.signed(),
            name: visible(&process.name),
            start: process.times.first.since(first),
            end: process.times.last.since(first),
        });
        let steps = |analysis::Steps { first, duration, width, count }| Steps {
            first: first.0.to_string(),
            duration,
            width,
            count,
        };
        Self {
            name: visible(&recording.name),
            host: visible(&recording.host),
            command: visible(&recording.command),
            is_saved: run.is_saved,
            cpus: run.cpus.filter(|&cpus| cpus <= MOST_CPUS).unwrap_or(0),
            steps: run.steps.map(steps),
            one_in: run.one_in.unwrap_or(1),
            processes: processes.collect(),
        }
    }
}
