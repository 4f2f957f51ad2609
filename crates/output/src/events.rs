//! Short lists about a recording: its events, its build ids, and its threads' own counts.

use std::collections::BTreeSet;

use fastreport_analysis::build_ids::IdentifiedObject;
use fastreport_analysis::thread_counts::ThreadCounts;
use fastreport_format::{Attr, AttrFlag, Container};
use fastreport_passes::model::{EventInfo, Text};

use crate::attributes::attributes;
use crate::text::{Append, safe};

/// What `evlist` shows beside the names.
#[derive(Clone, Copy, Debug, Default)]
pub struct EventStyle {
    pub attributes: bool,
    pub rates: bool,
    pub groups: bool,
    pub trace_fields: bool,
}

/// An event's attributes, as `NAME`, `link` and `VALUE`.
pub(crate) fn describe(container: &Container, event: &EventInfo, link: &str) -> String {
    let pmus = container.features.pmus().unwrap_or_default();
    let pmu = pmus.iter().find(|(kind, _)| *kind == event.attr.kind).map(|(_, name)| name.as_str());
    let tracepoint = event.tracepoint.as_ref().map(|format| format!("{}:{}", format.system(), format.name()));
    let pairs = attributes(&event.attr, container.decoder.endian, pmu, tracepoint.as_deref());
    Vec::from_iter(pairs.iter().map(|(name, value)| format!("{name}{link}{value}"))).join(", ")
}

/// The text of `evlist`.
pub fn list(container: &Container, style: EventStyle) -> Vec<u8> {
    let events = EventInfo::recorded(container);
    let groups = container.features.groups().unwrap_or_default();
    let mut out = Vec::new();
    for event in &events {
        let group = groups.iter().find(|group| style.groups && group.members.contains(&event.index));
        let line = match group {
            Some(group) if group.members.start != event.index => continue,
            Some(group) => {
                let members = events.iter().filter(|member| group.members.contains(&member.index));
                let name = if group.name == "{anon_group}" { "" } else { &group.name };
                format!("{name}{{{}}}", Vec::from_iter(members.map(|member| member.name.as_str())).join(","))
            }
            None => event_line(container, event, style),
        };
        out.bytes(safe(&line)).bytes("\n");
    }
    out
}

fn event_line(container: &Container, event: &EventInfo, style: EventStyle) -> String {
    let attr = &event.attr;
    let mut details = Vec::new();
    if style.attributes {
        details.push(describe(container, event, ": "));
    } else if style.rates {
        let rate = if attr.is(AttrFlag::Frequency) { "freq" } else { "period" };
        details.push(format!("sample_{rate}={}", attr.sample_period));
    }
    if style.trace_fields {
        let fields = event.tracepoint.iter().flat_map(|format| format.fields()).map(|field| field.name());
        details.push(match Vec::from_iter(fields).join(",") {
            _ if attr.kind != Attr::TRACEPOINT => "(not a tracepoint)".into(),
            names if names.is_empty() => "(no trace field)".into(),
            names => format!("trace_fields: {names}"),
        });
    }
    if details.is_empty() { event.name.clone() } else { format!("{}: {}", event.name, details.join(", ")) }
}

/// The text of `buildid-list`.
pub fn build_ids(objects: &[IdentifiedObject]) -> Vec<u8> {
    let mut out = Vec::new();
    for object in objects {
        for &byte in &object.build_id {
            out.hex(byte.into(), 2, b'0');
        }
        out.spaces(40usize.saturating_sub(2 * object.build_id.len()) + 1);
        Text::escape(&object.path, &mut out);
        out.push(b'\n');
    }
    out
}

/// The table of `report --threads`.
pub fn thread_counts(counts: &ThreadCounts, events: &[EventInfo]) -> Vec<u8> {
    let counted: BTreeSet<usize> = counts.values().flat_map(|counts| counts.keys().copied()).collect();
    let names = counted.iter().map(|&index| events.get(index).map_or_else(String::new, |event| safe(&event.name)));
    let mut rows = vec![Vec::from_iter(["PID".to_owned(), "TID".to_owned()].into_iter().chain(names))];
    for ((pid, tid), counts) in counts {
        let counts = counted.iter().map(|index| counts.get(index).unwrap_or(&0).to_string());
        rows.push([pid.to_string(), tid.to_string()].into_iter().chain(counts).collect());
    }
    let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
    let widths: Vec<_> = (0..2 + counted.len()).map(width).collect();
    let mut out = Vec::new();
    for (index, row) in rows.iter().enumerate() {
        let cells = Vec::from_iter(row.iter().zip(&widths).map(|(cell, &width)| format!("{cell:>width$}")));
        out.bytes(if index == 0 { "# " } else { "  " }).bytes(cells.join("  ")).bytes("\n");
    }
    out
}
