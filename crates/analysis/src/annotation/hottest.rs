//! The listings of the functions in which a profile has the most samples.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use fastreport_disassemble::Syntax;
use fastreport_passes::model::EventInfo;
use fastreport_passes::recording::Recording;
use fastreport_profile::{FrameName, Profile, Row, Weight};
use foldhash::HashMap;
use rayon::prelude::*;

use super::functions::{AnnotatedFunction, Annotation};
use super::listing::Listing;
use super::sources::SourceFiles;
use crate::address_sums::AddressSums;
use crate::histogram::{Functions, Histogram, HistogramQuery};
use crate::labels::valid_text;

/// For each event.
const MOST_FUNCTIONS: usize = 20;
const MOST_EVENTS: usize = 8;
const JOB_ROWS: usize = 1 << 14;

/// One function under one event, with the names that a profile has for them.
pub struct HotFunction {
    pub event: String,
    pub object: String,
    pub name: String,
    /// Or why there is none.
    pub listing: Result<Listing, String>,
}

impl HotFunction {
    /// `profile` and `addresses` are what one reading made of `recording`.
    pub fn list(
        recording: &Recording,
        profile: &Profile,
        addresses: AddressSums,
        syntax: Syntax,
        sources: Option<&SourceFiles>,
    ) -> Vec<Self> {
        let hottest = hottest(profile);
        let names = hottest.iter().map(|function| function.name.to_owned()).collect();
        let wanted = HistogramQuery { functions: Functions::AnyOf(names), callers: false, lines: true };
        let functions =
            Annotation::of(recording, Histogram::of_sums(recording, addresses, &wanted), Some(false)).functions;

        let catalog = &recording.machine.catalog;
        let events = EventInfo::distinct_names(&recording.events);
        let list = |function: AnnotatedFunction| {
            let module = catalog.module(recording.machine.object(function.object).module);
            let event = events[function.events[0].index].clone();
            let object = valid_text(catalog.text(module.name).bytes());
            let name = valid_text(catalog.function_name(function.function).bytes());
            if !hottest.contains(&FunctionKey { event: &event, object: &object, name: &name }) {
                return None;
            }
            Some(Self { event, object, name, listing: Listing::new(recording, function, syntax, sources) })
        };
        functions.into_par_iter().with_max_len(1).filter_map(list).collect()
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct FunctionKey<'a> {
    event: &'a str,
    object: &'a str,
    name: &'a str,
}

fn hottest<'a>(profile: &'a Profile) -> BTreeSet<FunctionKey<'a>> {
    let of_event = |event: &'a str| {
        let rows = profile.by_context().filter(|(context, _)| *context.event == *event);
        let mut periods = HashMap::<_, u64>::default();
        let parts = Vec::from_iter(rows.flat_map(|(_, rows)| rows.chunks(JOB_ROWS)));
        for (frame, period) in profile.frames().iter().zip(own_periods(profile, &parts)) {
            if let (FrameName::Function(name), 1..) = (&frame.place, period) {
                let key = FunctionKey { event, object: &profile.object(frame.object).name, name };
                let sum = periods.entry(key).or_default();
                *sum = sum.saturating_add(period);
            }
        }
        let mut ranked = Vec::from_iter(periods);
        ranked.sort_unstable_by_key(|&(key, period)| (Reverse(period), key));
        ranked.into_iter().take(MOST_FUNCTIONS).map(|(key, _)| key)
    };
    profile.events().into_iter().take(MOST_EVENTS).map(|(event, _)| event).flat_map(of_event).collect()
}

/// By frame, the period of the rows that were sampled in it or in what is inlined into it.
fn own_periods(profile: &Profile, parts: &[&[Row]]) -> Vec<u64> {
    let is_inlined = Vec::from_iter(profile.frames().iter().map(|frame| frame.inlined));
    let hosts = |rows: &&[Row]| {
        let host = |rows: &[Row]| {
            let host = profile.stack(rows[0].stack).find(|frame| !is_inlined[frame.index()])?;
            Some((host, rows.iter().map(|row| row.weight).sum::<Weight>().period))
        };
        Vec::from_iter(rows.chunk_by(|a, b| a.stack == b.stack).filter_map(host))
    };
    let mut periods = vec![0u64; is_inlined.len()];
    for (host, period) in Vec::from_par_iter(parts.par_iter().map(hosts)).into_iter().flatten() {
        periods[host.index()] = periods[host.index()].saturating_add(period);
    }
    periods
}
