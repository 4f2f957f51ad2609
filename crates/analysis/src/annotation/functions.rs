//! The functions to annotate, in order, each with the events that share its listing.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use fastreport_format::AttrFlag;
use fastreport_image::ObjectId;
use fastreport_passes::model::{Catalog, Error, FunctionId, InlineStackId};
use fastreport_passes::recording::Recording;
use fastreport_profile::{Trust, Weight};
use fastreport_units::{ObjectAddr, Span};
use foldhash::HashMap;

use crate::histogram::{AddressCost, Histogram, HistogramQuery};
use crate::query::Query;

pub struct Annotation {
    /// By group of events, and then the costlier first.
    pub functions: Vec<AnnotatedFunction>,
    pub trust: Trust,
}

#[derive(Clone)]
pub struct AnnotatedFunction {
    pub function: FunctionId,
    pub object: ObjectId,
    pub span: Span<ObjectAddr>,
    /// The name of the group, if the events were recorded as one.
    pub group: Option<String>,
    /// Never empty.
    pub events: Vec<EventCosts>,
}

/// What one event says of one function.
#[derive(Clone, Default)]
pub struct EventCosts {
    /// An index into the recording's events.
    pub index: usize,
    pub name: String,
    /// Samples a second, if the event was sampled at a frequency.
    pub frequency: Option<u64>,
    /// The selected samples of all functions.
    pub everywhere: Weight,
    pub own: Weight,
    /// With what it calls.
    pub total: Weight,
    /// By the distance from the function's start.
    pub(super) offsets: BTreeMap<u64, AddressCost>,
    pub(super) lines: HashMap<InlineStackId, Weight>,
}

struct EventGroup {
    name: Option<String>,
    members: Vec<usize>,
}

impl Annotation {
    /// `group` puts all events in one listing, or none together. Without it, recorded groups share theirs.
    pub fn new(
        recording: &Recording,
        query: &Query,
        wanted: &HistogramQuery,
        group: Option<bool>,
    ) -> Result<Self, Error> {
        Ok(Self::of(recording, Histogram::new(recording, query, wanted)?, group))
    }

    pub(super) fn of(recording: &Recording, histogram: Histogram, group: Option<bool>) -> Self {
        let Histogram { functions: mut counted, totals, trust } = histogram;
        let machine = &recording.machine;
        let groups = event_groups(recording, &totals, group);
        let no_costs = |&index: &usize| {
            let event = &recording.events[index];
            let frequency = event.attr.is(AttrFlag::Frequency).then_some(event.attr.sample_period);
            EventCosts {
                index,
                name: event.name.clone(),
                frequency,
                everywhere: totals[index],
                ..EventCosts::default()
            }
        };
        counted.sort_by_key(|costs| costs.id.object);
        let mut functions = HashMap::default();
        for costs in counted {
            let id = costs.id;
            let Some(group) = groups.iter().position(|group| group.members.contains(&id.event)) else { continue };
            let object = machine.object(id.object);
            let mut rest = Some((costs.total, costs.lines));
            for (address, cost) in costs.addresses {
                let Some(span) = object.function_span(address) else { continue };
                // One file may be several objects, and generated code that moved is still one function.
                let start = object.source().map(|source| (source.build_id(), span.start));
                let key = (group, id.function, object.module, start);
                let function = functions.entry(key).or_insert_with(|| AnnotatedFunction {
                    function: id.function,
                    object: id.object,
                    span,
                    group: groups[group].name.clone(),
                    events: groups[group].members.iter().map(no_costs).collect(),
                });
                let Some(event) = function.events.iter_mut().find(|event| event.index == id.event) else { continue };
                *event.offsets.entry(address.offset_from(span.start)).or_default() += cost;
                event.own += cost.own;
                if let Some((total, lines)) = rest.take() {
                    event.total += total;
                    lines.into_iter().for_each(|(line, weight)| *event.lines.entry(line).or_default() += weight);
                }
            }
        }
        let catalog = &machine.catalog;
        let mut functions: Vec<_> = functions.into_values().collect();
        functions.sort_by_cached_key(|function| {
            let costs: Vec<_> = function.events.iter().map(|event| (event.own.period, event.total.period)).collect();
            let path = catalog.text(catalog.module(machine.object(function.object).module).path).bytes();
            let symbol = &catalog.function(function.function).symbol;
            (function.events[0].index, Reverse(costs), symbol, path, function.span.start, function.object)
        });
        Self { functions, trust }
    }
}

impl AnnotatedFunction {
    /// Whether an inlined function has a cost in it. The lines must have been counted.
    pub fn holds(&self, inlined: FunctionId, catalog: &Catalog) -> bool {
        let mut lines = self.events.iter().flat_map(|event| event.lines.keys());
        lines.any(|&line| catalog.inline_stack(line)[0].inlined == Some(inlined))
    }

    /// Why it cannot be listed, and what would help.
    pub fn obstacle(&self, recording: &Recording) -> Option<String> {
        super::code::locate(recording, self.object, self.span).err()
    }
}

fn event_groups(recording: &Recording, totals: &[Weight], group: Option<bool>) -> Vec<EventGroup> {
    let recorded = recording.container().and_then(|container| container.features.groups()).unwrap_or_default();
    let mut groups = Vec::<EventGroup>::new();
    for index in (0..totals.len()).filter(|&index| totals[index].samples > 0) {
        let own = recorded.iter().find(|group| group.members.contains(&index));
        let joins = |last: &&mut EventGroup| match own {
            _ if group == Some(false) => false,
            Some(own) => own.members.contains(&last.members[0]),
            None => group == Some(true),
        };
        match groups.last_mut().filter(joins) {
            Some(last) => last.members.push(index),
            None => {
                let name = own.map(|group| group.name.replace("{anon_group}", "anon group"));
                groups.push(EventGroup { name, members: vec![index] });
            }
        }
    }
    groups
}
