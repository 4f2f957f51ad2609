//! From counted rows to sorted sections: one for each event or group of events, and each value of the splitting key.

use std::cmp::Ordering;

use fastreport_format::CpuMode;
use fastreport_passes::model::{Catalog, EventKey};
use fastreport_passes::recording::Recording;
use fastreport_profile::Weight;
use foldhash::HashMap;
use rayon::prelude::*;

use super::cell::Cell;
use super::layout::{Layout, TotalKey};
use super::row_set::Sums;
use super::rows::{Group, Part, Row, Rows, Section};
use super::sort::trim_and_sort;
use super::spec::TableSpec;
use super::sums::{Counts, Totals};

/// The groups in the order of their events.
struct Groups {
    groups: Vec<Group>,
    members: HashMap<EventKey, Member>,
}

/// An event's group, and its index in that.
#[derive(Clone, Copy)]
struct Member {
    group: usize,
    index: usize,
}

/// Where the rows of a context go.
#[derive(Clone, Copy)]
struct Destination {
    section: usize,
    /// The event's index in the section's group.
    member: usize,
    mode: Option<CpuMode>,
}

impl Groups {
    fn of(spec: &TableSpec, recordings: &[Recording]) -> Self {
        let mut groups = Vec::<Group>::new();
        let mut members = HashMap::<EventKey, Member>::default();
        for recording in recordings {
            let recorded = recording.features().and_then(|features| features.groups()).unwrap_or_default();
            let recorded = if spec.asked.group == Some(false) { Vec::new() } else { recorded };
            let all_in_one = spec.asked.group == Some(true) && recorded.is_empty();
            for event in recording.events.iter().filter(|event| !(all_in_one && event.attr.is_dummy())) {
                if members.contains_key(&event.key) {
                    continue;
                }
                let own = recorded.iter().find(|group| group.members.contains(&event.index) && group.members.len() > 1);
                let leader = own.and_then(|group| members.get(&recording.events.get(group.members.start)?.key));
                let joined = if all_in_one && !groups.is_empty() { Some(0) } else { leader.map(|leader| leader.group) };
                let group = joined.unwrap_or_else(|| {
                    let name = own.map(|group| group.name.replace("{anon_group}", "anon group"));
                    groups.push(Group { name, events: Vec::new() });
                    groups.len() - 1
                });
                members.insert(event.key, Member { group, index: groups[group].events.len() });
                groups[group].events.push((event.key, event.name.clone()));
            }
        }
        Self { groups, members }
    }

    /// The group and the value of the splitting key of each section that has samples, in order.
    fn sections(&self, spec: &TableSpec, totals: &HashMap<TotalKey, Totals>, catalog: &Catalog) -> Vec<(usize, Cell)> {
        let sections = totals.keys().filter_map(|key| Some((self.members.get(&key.event)?.group, key.split)));
        let mut sections: Vec<_> = sections.collect();
        let by_split = |a, b| spec.asked.split_by.as_ref().map_or(Ordering::Equal, |key| key.compare(a, b, catalog));
        sections.sort_by(|a, b| a.0.cmp(&b.0).then_with(|| by_split(a.1, b.1)));
        sections.dedup();
        sections
    }
}

/// `counts` are those of each level of a hierarchy.
pub(super) fn sections(spec: &TableSpec, recordings: &[Recording], counts: Vec<Counts<'_>>) -> Vec<Section> {
    let catalog = &*recordings[0].session.catalog;
    let groups = Groups::of(spec, recordings);
    let mut sections = Vec::<Section>::new();
    let mut numbers = HashMap::default();
    for (level, counts) in counts.into_iter().enumerate() {
        let layout = counts.layout;
        let (shards, totals) = counts.finish();
        if level == 0 {
            for (number, split) in groups.sections(spec, &totals, catalog) {
                let share_of = |totals: &Totals| totals.whole(spec.asked.relative);
                let total = |&(event, _): &(EventKey, String)| {
                    totals.get(&TotalKey { event, split }).map_or_else(Weight::default, share_of)
                };
                let group = &groups.groups[number];
                numbers.insert((number, split), sections.len());
                sections.push(Section {
                    group: group.clone(),
                    split,
                    totals: group.events.iter().map(total).collect(),
                    levels: Vec::new(),
                });
            }
        }
        let destination = |context| {
            let TotalKey { event, split } = layout.contexts.total_key(context);
            let member = groups.members.get(&event)?;
            let section = *numbers.get(&(member.group, split))?;
            Some(Destination { section, member: member.index, mode: layout.contexts.mode(context) })
        };
        let destinations: Vec<_> = layout.contexts.all().map(destination).collect();
        let new_level = |parts| Rows::new(parts, spec.children);
        if let [Section { totals, levels, .. }] = &mut sections[..]
            && totals.len() == 1
            && !spec.splits_modes()
            && destinations.iter().all(Option::is_some)
        {
            trim_and_sort(spec, layout, catalog, totals, shards, levels.push_mut(new_level(Vec::new())));
            continue;
        }
        let dealt = distribute(spec, layout, &sections, &destinations, shards);
        sections.par_iter_mut().zip(dealt).for_each(|(Section { totals, levels, .. }, (rows, parts))| {
            trim_and_sort(spec, layout, catalog, totals, vec![rows], levels.push_mut(new_level(parts)));
        });
    }
    sections
}

/// Deals rows out to their sections, joining those that differ only in event or mode.
fn distribute(
    spec: &TableSpec,
    layout: &Layout,
    sections: &[Section],
    destinations: &[Option<Destination>],
    shards: Vec<Vec<Row>>,
) -> Vec<(Vec<Row>, Vec<Part>)> {
    let mut levels = vec![(Vec::new(), Vec::new()); sections.len()];
    let splits_modes = spec.splits_modes();
    let mut joined = HashMap::default();
    for row @ Row { key, sums, .. } in shards.into_iter().flatten() {
        let Some(Destination { section, member, mode }) = destinations[key.context.0 as usize] else { continue };
        let (rows, parts) = &mut levels[section];
        let events = sections[section].totals.len();
        if events == 1 && !splits_modes {
            rows.push(row);
            continue;
        }
        let index = *joined.entry((section, layout.contexts.values(key.context), key.symbol)).or_insert_with(|| {
            rows.push(Row { parts: parts.len() as u32, sums: Sums::default(), ..row });
            parts.resize(parts.len() + events, Part::default());
            rows.len() - 1
        });
        let part = &mut parts[index * events + member];
        match mode {
            Some(mode) => part.by_mode[mode as usize] = sums.own.period,
            None => part.sums = sums,
        }
        if member == 0 && mode.is_none() {
            rows[index].key = key;
            rows[index].sums = sums;
        }
    }
    levels
}
