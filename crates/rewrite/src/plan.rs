//! What is settled before any record is written: the copy's events, and where its times come from.

use fastreport_format::write::has_same_tail;
use fastreport_format::{Attr, AttrFlag, Container, Endian, Event, field, kind};
use fastreport_image::{Clock, ObjectId};
use fastreport_passes::pass1::{ObjectKey, ObjectKind, RecordIndex};
use fastreport_passes::recording::Recording;
use rayon::prelude::*;

use crate::ever_mapped::EverMapped;

/// `defer_callchain` and `defer_output`.
const DEFER_FLAGS: u64 = 0b11 << AttrFlag::DeferCallchain as u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Times {
    Recorded,
    /// The original has none. The copy's keep its order.
    MadeUp,
    /// The side-band records stay without, because made-up ones would contradict the samples' or a trace's own.
    FileOrder,
}

pub(crate) struct Plan<'a> {
    pub recording: &'a Recording,
    pub records: &'a RecordIndex,
    pub container: &'a Container,
    pub endian: Endian,
    /// One for each event of the recording, and each has an id if there are several.
    pub events: Vec<Event>,
    pub times: Times,
    /// Whether the order of the records does not tell what a sample saw. Processes' mappings are then left out, and
    /// made anew from what the samples need.
    pub remaps: bool,
    /// Whether there is trace that stays undecoded.
    pub keeps_trace: bool,
    pub ever_mapped: EverMapped,
}

impl<'a> Plan<'a> {
    pub fn new(recording: &'a Recording, records: &'a RecordIndex) -> Self {
        let container = &records.container;
        let clock = recording.machine.clock;
        let decodes = !recording.sources.is_empty();
        let keeps_trace = !decodes && records.kept.iter().any(|kept| kept.kind == kind::AUXTRACE_INFO);
        let remaps = clock == Clock::Unordered || (clock == Clock::Ordered && decodes);
        let times = match clock {
            Clock::Nanoseconds => Times::Recorded,
            _ if remaps => Times::MadeUp,
            _ if keeps_trace || container.events.iter().any(|event| event.attr.samples(field::TIME)) => {
                Times::FileOrder
            }
            _ => Times::MadeUp,
        };
        let events = events(recording, container, times);
        let is_kernel =
            |key: &ObjectKey| matches!(key.kind, ObjectKind::Kernel { .. } | ObjectKind::KernelModule { .. });
        let mappings = recording.machine.image.spaces.mappings().par_iter();
        let ever_mapped =
            EverMapped::of(mappings.filter(|mapping| !records.keys.get(mapping.object).is_some_and(is_kernel)));
        Self {
            recording,
            records,
            container,
            endian: container.decoder.endian,
            events,
            times,
            remaps,
            keeps_trace,
            ever_mapped,
        }
    }

    pub fn has_times(&self) -> bool {
        self.times != Times::FileOrder
    }

    /// Whether the writer must look at every sample: to make up its time, or to put it between the pieces of a trace.
    pub fn follows_each_sample(&self) -> bool {
        self.times == Times::MadeUp || self.keeps_trace
    }

    pub fn first_id(&self, event: usize) -> u64 {
        self.events[event].ids.first().copied().unwrap_or(0)
    }

    /// What the recording says of an object, unless the object comes from elsewhere, as a jitdump's code does.
    pub fn key(&self, object: ObjectId) -> Option<&'a ObjectKey> {
        self.records.keys.get(object)
    }

    /// Whether kernel records of this type go into the copy.
    pub fn carries(&self, kind: u32) -> bool {
        match kind {
            kind::CALLCHAIN_DEFERRED => false,
            kind::AUX | kind::ITRACE_START | kind::AUX_OUTPUT_HW_ID => self.recording.sources.is_empty(),
            _ => kind::name(kind).is_some(),
        }
    }

    /// What the user should know about the copy.
    pub fn notes(&self, is_split: bool) -> Vec<String> {
        const CORESIGHT: u32 = 3;
        let mut notes = Vec::new();
        let mut traces = self.records.kept.iter().filter(|kept| kept.kind == kind::AUXTRACE_INFO);
        if is_split && self.keeps_trace && traces.any(|info| self.endian.u32(&info.body, 0) == Some(CORESIGHT)) {
            notes.push(
                "perf decodes no CoreSight trace in a directory; for perf, add --itrace or leave out --split"
                    .to_owned(),
            );
        }
        if self.times == Times::MadeUp {
            notes.push("it has no times; those of the copy are made up, and keep only the order".to_owned());
        }
        let counts = self.recording.counts.records.iter();
        let foreign: u64 = counts.filter(|(kind, _)| kind::SIMPLEPERF.contains(kind)).map(|(_, count)| count).sum();
        if foreign > 0 {
            notes.push(format!("{foreign} records of simpleperf's own types are left out"));
        }
        let retyped =
            self.recording.events.iter().zip(&self.events).filter(|(old, new)| old.attr.kind != new.attr.kind);
        notes.extend(
            retyped.map(|(old, _)| format!("the format of `{}` is missing, so it is written as a raw event", old.name)),
        );
        notes.into_iter().map(|note| format!("{}: {note}", self.recording.name)).collect()
    }
}

fn events(recording: &Recording, container: &Container, times: Times) -> Vec<Event> {
    let mut events = Vec::new();
    let mut leader = None::<&Attr>;
    let mut is_laid_out_anew = false;
    for info in &recording.events {
        let mut attr = info.attr.clone();
        let recorded = container.events.get(info.index);
        if recorded.is_none() {
            attr.bytes = Vec::new();
            attr.read_format = container.events[0].attr.read_format;
        } else if attr.sample_period != 0 {
            leader = info.attr.samples(field::READ).then_some(&info.attr);
        } else if let Some(leader) = leader {
            // A counter that its leader reads gets samples of its own, which are to say what the leader's did.
            attr.sample_type |=
                leader.sample_type & (field::IP | field::TID | field::CPU | field::ADDR | field::CALLCHAIN);
            attr.sample_type |= field::PERIOD;
        }
        if attr.samples(field::READ) {
            attr.sample_type = attr.sample_type & !field::READ | field::PERIOD;
        }
        if times != Times::FileOrder {
            attr.sample_type |= field::TIME;
            attr.flags |= 1 << AttrFlag::SampleIdAll as u32;
        }
        if times == Times::MadeUp {
            attr.flags &= !(1 << AttrFlag::UseClockId as u32);
        }
        attr.flags &= !DEFER_FLAGS;
        // perf refuses a whole recording for one tracepoint that has no format.
        if attr.kind == Attr::TRACEPOINT && info.tracepoint.is_none() {
            attr.kind = Attr::RAW;
        }
        is_laid_out_anew |= recorded.is_none() || !has_same_layout(&attr, &info.attr);
        let ids = recorded.map(|event| event.ids.clone()).unwrap_or_default();
        events.push(Event { attr, name: Some(info.name.clone()), ids });
    }
    // An id is then no longer sure to lie at the same place in all records, unless it is an identifier.
    if is_laid_out_anew && events.len() > 1 {
        let mut unused = (1..).filter(|id| !container.events.iter().any(|event| event.ids.contains(id)));
        for event in &mut events {
            event.attr.sample_type |= field::IDENTIFIER;
            event.ids.extend(event.ids.is_empty().then(|| unused.next()).flatten());
        }
    }
    events
}

pub(crate) fn has_same_layout(a: &Attr, b: &Attr) -> bool {
    a.sample_type == b.sample_type && has_same_tail(a, b)
}
