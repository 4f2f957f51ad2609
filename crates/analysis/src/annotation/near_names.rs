//! What may have been meant by a name that no samples are in.

use std::collections::BTreeSet;

use fastreport_passes::model::Error;
use fastreport_passes::recording::Recording;

use crate::histogram::{Histogram, HistogramQuery, is_named};
use crate::query::Query;

const MOST_NAMES: usize = 5;
const LEAST_LIKENESS: f64 = 0.5;

#[derive(Debug, Default)]
pub struct NearNames {
    /// A function of that name has samples below it.
    pub is_caller: bool,
    /// The functions in which an inlined function of that name has samples.
    pub hosts: Vec<String>,
    /// The names of sampled functions that are most like it, the nearest first.
    pub similar: Vec<String>,
}

impl NearNames {
    /// Reads the samples again.
    pub fn new(recording: &Recording, query: &Query, name: &str) -> Result<Self, Error> {
        let histogram =
            Histogram::new(recording, query, &HistogramQuery { callers: true, ..HistogramQuery::default() })?;
        let catalog = &*recording.machine.catalog;
        let mut is_caller = false;
        let mut hosts = BTreeSet::new();
        let mut names = BTreeSet::new();
        for costs in &histogram.functions {
            let function = costs.id.function;
            let own_name = catalog.function_name(function).safe_string();
            let object = recording.machine.object(costs.id.object);
            let stacks =
                costs.addresses.keys().filter_map(|&at| object.inline_stack(catalog, at, Some(function), false));
            let mut inlined = stacks.flat_map(|stack| catalog.inline_stack(stack)).filter_map(|frame| frame.inlined);
            if inlined.any(|inlined| is_named(inlined, name, catalog)) {
                hosts.insert(own_name.clone());
            }
            is_caller |= is_named(function, name, catalog);
            names.insert(own_name);
        }
        let wanted = name.to_lowercase();
        let mut rated: Vec<_> = names.into_iter().map(|name| (likeness(&wanted, &name), name)).collect();
        rated.retain(|(likeness, _)| *likeness >= LEAST_LIKENESS);
        rated.sort_by(|a, b| b.0.total_cmp(&a.0));
        let similar = rated.into_iter().map(|(_, name)| name).take(MOST_NAMES).collect();
        Ok(Self { is_caller, hosts: hosts.into_iter().take(MOST_NAMES).collect(), similar })
    }
}

/// From 0 to 1. Parameters do not count, and the scope may be left out.
fn likeness(wanted: &str, name: &str) -> f64 {
    let name = name.to_lowercase();
    let scoped = name.split('(').next().unwrap_or(&name);
    let bare = scoped.rsplit("::").next().unwrap_or(scoped);
    let as_part =
        if name.contains(wanted) { LEAST_LIKENESS + 0.4 * wanted.len() as f64 / name.len() as f64 } else { 0.0 };
    [scoped, bare].map(|name| strsim::normalized_damerau_levenshtein(wanted, name)).into_iter().fold(as_part, f64::max)
}
