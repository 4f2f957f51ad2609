//! The events of a recording, with their names.

use std::sync::Arc;

use fastreport_format::{Attr, Container, feature};
use fastreport_tracepoint::{EventFormat, TracingData};
use foldhash::HashMap;

use super::catalog::{Catalog, EventKey};

#[derive(Clone)]
pub struct EventInfo {
    /// Its place in the recording's list of events.
    pub index: usize,
    pub key: EventKey,
    pub name: String,
    pub attr: Attr,
    pub tracepoint: Option<Arc<EventFormat>>,
    /// What it is, if its samples are decoded from hardware trace.
    pub synthesized: Option<fastreport_hwtrace::Kind>,
}

impl EventInfo {
    /// The names of `events`, with `#2` and so on after those that repeat an earlier one.
    pub fn distinct_names(events: &[Self]) -> Vec<String> {
        let mut seen = HashMap::<&str, usize>::default();
        let names =
            events.iter().map(|event| match *seen.entry(&event.name).and_modify(|count| *count += 1).or_insert(1) {
                1 => event.name.clone(),
                count => format!("{}#{count}", event.name),
            });
        names.collect()
    }

    /// The recorded events, for those who read only the header. Their keys belong to no session.
    pub fn recorded(container: &Container) -> Vec<Self> {
        Self::of(container, &Catalog::new(false), &mut Vec::new())
    }

    /// The recorded events. A problem with the tracepoint formats is added to `notes`.
    pub(crate) fn of(container: &Container, catalog: &Catalog, notes: &mut Vec<String>) -> Vec<Self> {
        let tracing = container.features.sections.get(&feature::TRACING_DATA).and_then(|bytes| {
            let note = |error| notes.push(format!("the tracepoint formats cannot be read: {error}"));
            TracingData::parse(bytes).map_err(note).ok()
        });
        let mut seen = HashMap::<String, usize>::default();
        let events = container.events.iter().enumerate().map(|(index, event)| {
            let attr = event.attr.clone();
            let formats = if attr.kind == Attr::TRACEPOINT { tracing.as_ref() } else { None };
            let tracepoint = formats.and_then(|formats| formats.format(attr.config)).cloned();
            let traced = || tracepoint.as_ref().map(|format| format!("{}:{}", format.system(), format.name()));
            let name = event.name.clone().or_else(traced).unwrap_or_else(|| unrecorded_name(container, &attr));
            let ordinal = seen.entry(name.clone()).and_modify(|count| *count += 1).or_default();
            Self { index, key: catalog.add_event(&name, *ordinal), name, attr, tracepoint, synthesized: None }
        });
        events.collect()
    }
}

/// A name for an event that has none. Where damage took it, this is the name that the whole recording most likely had,
/// so that the two merge: perf leaves guests out by default, without saying so in the name.
fn unrecorded_name(container: &Container, attr: &Attr) -> String {
    let name = attr.conventional_name();
    match name.strip_suffix('H') {
        Some(plain) if !container.damage.is_empty() => plain.trim_end_matches(':').to_owned(),
        _ => name,
    }
}
