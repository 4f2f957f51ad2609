//! From counted rows to sorted tables: one for each event or group of events.

use std::cmp::Ordering;

use fastreport_engine::internal::{Catalog, EventKey, Recording};
use fastreport_format::CpuMode;
use fastreport_profile::{Table, TableRow, TableSection, Weight};
use foldhash::HashMap;
use rayon::prelude::*;

use super::Report;
use super::cell::Cell;
use super::key::{Column, Key, Measure};
use super::keyer::{Layout, RowKey};
use super::spec::Spec;
use super::sums::{Counts, Sums, Totals};
use crate::trust::percent;

/// The events that share a table.
#[derive(Clone)]
pub(super) struct Group {
    /// The group's own name, if the events were recorded as one.
    pub name: Option<String>,
    pub events: Vec<(EventKey, String)>,
}

pub(super) struct Section {
    pub group: Group,
    pub split: Cell,
    /// For each event, what its shares are taken of.
    pub totals: Vec<Weight>,
    /// The rows of each level of a hierarchy, each sorted.
    pub levels: Vec<Rows>,
}

#[derive(Default)]
pub(super) struct Rows {
    pub rows: Vec<Row>,
    /// In a table with several events or with columns by mode, `Row::parts` points to the figures for each event here.
    parts: Vec<Part>,
}

#[derive(Clone, Copy)]
pub(super) struct Row {
    /// The key under the table's first event, if that has this row.
    pub key: RowKey,
    pub sums: Sums,
    parts: u32,
    /// Its place among the values of the keys that lead the order, while rows are being sorted.
    rank: u32,
}

#[derive(Clone, Copy, Default)]
struct Part {
    sums: Sums,
    by_mode: [u64; 6],
}

impl Rows {
    pub fn sums(&self, row: &Row, event: usize) -> Sums {
        if self.parts.is_empty() { row.sums } else { self.parts[row.parts as usize + event].sums }
    }

    #[inline]
    pub fn measure(&self, row: &Row, event: usize, measure: Measure) -> u64 {
        let by_mode =
            |mode: CpuMode| self.parts.get(row.parts as usize + event).map_or(0, |part| part.by_mode[mode as usize]);
        match measure {
            Measure::Children => self.sums(row, event).children.period,
            Measure::Overhead | Measure::Period => self.sums(row, event).own.period,
            Measure::Samples => self.sums(row, event).own.samples,
            Measure::Kernel => by_mode(CpuMode::Kernel),
            Measure::User => by_mode(CpuMode::User),
            Measure::GuestKernel => by_mode(CpuMode::GuestKernel),
            Measure::GuestUser => by_mode(CpuMode::GuestUser),
        }
    }
}

impl Row {
    /// Whether both are unnamed, and would look the same but for the digits of their addresses.
    #[inline]
    pub fn differs_only_in_address(&self, other: &Self) -> bool {
        let rest = |Self { key, sums, .. }: &Self| (key.context, key.site.cell().0, sums.own, sums.children);
        matches!((self.key.site.target(), other.key.site.target()), (Err(1..), Err(1..))) && rest(self) == rest(other)
    }

    /// What the row is measured by against thresholds.
    pub fn weight(&self, children: bool) -> Weight {
        if children { self.sums.children } else { self.sums.own }
    }
}

/// The tables in the order of their events, and for each event its table and its place in it.
fn groups(spec: &Spec, recordings: &[Recording]) -> (Vec<Group>, HashMap<EventKey, (usize, usize)>) {
    let (mut groups, mut places) = (Vec::<Group>::new(), HashMap::default());
    for recording in recordings {
        let recorded = recording.container().and_then(|container| container.features.groups()).unwrap_or_default();
        let recorded = if spec.request.group == Some(false) { Vec::new() } else { recorded };
        let all_in_one = spec.request.group == Some(true) && recorded.is_empty();
        for event in recording.events.iter().filter(|event| !(all_in_one && event.attr.is_dummy())) {
            if places.contains_key(&event.key) {
                continue;
            }
            let group = recorded.iter().find(|group| group.members.contains(&event.index) && group.members.len() > 1);
            let leader = group.and_then(|group| places.get(&recording.events.get(group.members.start)?.key));
            let joined = if all_in_one && !groups.is_empty() {
                Some(0)
            } else {
                leader.map(|&(table, _): &(usize, usize)| table)
            };
            let table = joined.unwrap_or_else(|| {
                let name = group.map(|group| group.name.replace("{anon_group}", "anon group"));
                groups.push(Group { name, events: Vec::new() });
                groups.len() - 1
            });
            places.insert(event.key, (table, groups[table].events.len()));
            groups[table].events.push((event.key, event.name.clone()));
        }
    }
    (groups, places)
}

pub(super) fn sections(spec: &Spec, recordings: &[Recording], counts: Vec<Counts<'_>>) -> Vec<Section> {
    let (catalog, (groups, places)) = (&*recordings[0].session.catalog, groups(spec, recordings));
    let (mut sections, mut numbers) = (Vec::<Section>::new(), HashMap::default());
    for (level, counts) in counts.into_iter().enumerate() {
        let (layout, (shards, totals)) = (counts.layout, counts.finish());
        if level == 0 {
            let tables = totals.keys().filter_map(|(event, split)| Some((places.get(event)?.0, *split)));
            let mut tables: Vec<_> = tables.collect();
            let by_split = |a, b| spec.split.as_ref().map_or(Ordering::Equal, |key| key.compare(a, b, catalog));
            tables.sort_by(|a, b| a.0.cmp(&b.0).then_with(|| by_split(a.1, b.1)));
            tables.dedup();
            for (table, split) in tables {
                let share_of = |totals: &Totals| if spec.request.relative { totals.shown } else { totals.all };
                let total = |(event, _): &(EventKey, String)| {
                    totals.get(&(*event, split)).map_or_else(Weight::default, share_of)
                };
                let (group, totals) = (groups[table].clone(), groups[table].events.iter().map(total).collect());
                numbers.insert((table, split), sections.len());
                sections.push(Section { group, split, totals, levels: Vec::new() });
            }
        }
        let locate = |context| {
            let (event, mode, split) = layout.contexts.table(context);
            let &(table, member) = places.get(&event)?;
            Some((*numbers.get(&(table, split))?, member, mode))
        };
        let homes: Vec<_> = (0..layout.contexts.len() as u32).map(locate).collect();
        let levels = distribute(spec, layout, &sections, &homes, shards);
        sections.par_iter_mut().zip(levels).for_each(|(section, mut rows)| {
            trim_and_sort(spec, layout, catalog, &section.totals, &mut rows);
            section.levels.push(rows);
        });
    }
    sections
}

/// Deals rows out to their sections, joining those that differ only in event or mode.
fn distribute(
    spec: &Spec,
    layout: &Layout,
    sections: &[Section],
    homes: &[Option<(usize, usize, Option<u64>)>],
    shards: Vec<Vec<(RowKey, Sums)>>,
) -> Vec<Rows> {
    let mut levels: Vec<Rows> = sections.iter().map(|_| Rows::default()).collect();
    let (mut joined, splits_modes) = (HashMap::default(), spec.splits_modes());
    if let ([only], [Section { totals, .. }]) = (&mut levels[..], sections) {
        only.rows.reserve(shards.iter().map(Vec::len).sum());
        if totals.len() == 1 && !splits_modes && homes.iter().all(Option::is_some) {
            // Each shard is freed before the next is copied.
            for shard in shards {
                let rows = shard.par_iter().with_min_len(1024);
                only.rows.par_extend(rows.map(|&(key, sums)| Row { key, sums, parts: 0, rank: 0 }));
            }
            return levels;
        }
    }
    for (key, sums) in shards.into_iter().flatten() {
        let Some((section, member, mode)) = homes[key.context as usize] else { continue };
        let (Rows { rows, parts }, events) = (&mut levels[section], sections[section].totals.len());
        if events == 1 && !splits_modes {
            rows.push(Row { key, sums, parts: 0, rank: 0 });
            continue;
        }
        let index = *joined.entry((section, layout.contexts.values(key.context), key.site)).or_insert_with(|| {
            rows.push(Row { key, sums: Sums::default(), parts: parts.len() as u32, rank: 0 });
            parts.resize(parts.len() + events, Part::default());
            rows.len() - 1
        });
        let (row, part) = (&mut rows[index], index * events + member);
        match mode {
            Some(mode) => parts[part].by_mode[mode as usize] = sums.own.period,
            None => parts[part].sums = sums,
        }
        if member == 0 && mode.is_none() {
            (row.key, row.sums) = (key, sums);
        }
    }
    levels
}

fn trim_and_sort(spec: &Spec, layout: &Layout, catalog: &Catalog, totals: &[Weight], table: &mut Rows) {
    let (request, mut rows) = (&spec.request, std::mem::take(&mut table.rows));
    if let Some(limit) = request.percent_limit {
        rows.retain(|row| percent(row.weight(spec.children).period, totals[0].period) >= limit);
    }
    if let Some(part) = request.symbol_part.as_deref().filter(|_| layout.frame_keys.symbol) {
        let name =
            |row: &Row| row.key.site.target().ok().map(|(function, _)| catalog.function_name(function).safe_string());
        rows.retain(|row| name(row).is_some_and(|name| name.contains(part)));
    }
    let first = Some(request.group_sort_index).filter(|&index| index < totals.len()).unwrap_or(0);
    let events: Vec<_> = [first].into_iter().chain((0..totals.len()).filter(|&event| event != first)).collect();
    let in_layout = |key: &Key| key.is_per_frame() || layout.context_keys.contains(key);
    let order: Vec<_> = spec.order.iter().filter(|column| column.key().is_none_or(in_layout)).collect();
    let compare = |order: &[&Column], a: &Row, b: &Row| {
        let by_column = |column: &&Column| match column {
            Column::Measure(measure) => {
                let by_event =
                    |&event: &usize| table.measure(b, event, *measure).cmp(&table.measure(a, event, *measure));
                events.iter().map(by_event).find(|order| order.is_ne())
            }
            Column::Key(key) if !key.is_per_frame() && a.key.context == b.key.context => None,
            Column::Key(key) => {
                Some(key.compare(layout.cell(key, &a.key, catalog), layout.cell(key, &b.key, catalog), catalog))
                    .filter(|order| order.is_ne())
            }
        };
        order.iter().find_map(by_column).unwrap_or(Ordering::Equal)
    };

    // Most rows of a long report tie on their figures and on all keys but the last. So the usual order, which is
    // figures, then keys with few values, then the symbol, is compared as plain integers as far as it goes.
    let is = |index: usize, column: Column| order.get(index) == Some(&&column) && totals.len() == 1;
    let by_children = is(0, Column::Measure(Measure::Children));
    let by_own = is(usize::from(by_children), Column::Measure(Measure::Overhead));
    let rest = &order[usize::from(by_children) + usize::from(by_own)..];
    let has_few_values = |column: &&&Column| column.key().is_some_and(|key| *key == Key::Dso || !key.is_per_frame());
    let (ranked, rest) = rest.split_at(rest.iter().take_while(has_few_values).count());
    let by_symbol = rest.first() == Some(&&Column::Key(Key::Symbol));
    rank(&mut rows, by_symbol, |a, b| compare(ranked, a, b));
    let (children_mask, own_mask) = (u64::from(by_children).wrapping_neg(), u64::from(by_own).wrapping_neg());
    let by_rest: &(dyn Fn(&Row, &Row) -> Ordering + Sync) = &|a, b| compare(rest, a, b);
    let address = |row: &Row| if row.rank % 2 == 1 { row.key.site.cell().1 } else { 0 };
    rows.par_sort_unstable_by(move |a, b| {
        (b.sums.children.period & children_mask)
            .cmp(&(a.sums.children.period & children_mask))
            .then_with(|| (b.sums.own.period & own_mask).cmp(&(a.sums.own.period & own_mask)))
            .then_with(|| a.rank.cmp(&b.rank))
            .then_with(|| address(a).cmp(&address(b)))
            .then_with(|| by_rest(a, b))
    });
    table.rows = rows;
}

/// Ranks rows by an order that depends only on their context and object. Ranks are even, except that `by_symbol` adds
/// one for a row that has an address in place of a name.
fn rank(rows: &mut [Row], by_symbol: bool, compare: impl Fn(&Row, &Row) -> Ordering + Sync) {
    let class = |row: &Row| (row.key.context, row.key.site.object_name());
    let examples = |rows: &[Row]| {
        let mut examples = HashMap::default();
        rows.iter().for_each(|row| _ = examples.entry(class(row)).or_insert_with(|| *row));
        examples.into_values()
    };
    let mut examples: Vec<Row> = rows.par_chunks(1 << 16).flat_map_iter(examples).collect();
    examples.par_sort_unstable_by(&compare);
    let runs = examples.chunk_by(|a, b| compare(a, b).is_eq()).zip(0..);
    let ranks: HashMap<_, u32> = runs.flat_map(|(run, rank)| run.iter().map(move |row| (class(row), rank))).collect();
    rows.par_iter_mut()
        .for_each(|row| row.rank = 2 * ranks[&class(row)] + u32::from(by_symbol && row.key.site.target().is_err()));
}

pub(super) fn plain_table(report: &Report) -> Table {
    let (spec, catalog, layout) = (&report.spec, &*report.catalog, &report.layouts[report.layouts.len() - 1]);
    let text = |key: &Key, cell: Cell, samples| {
        let mut text = Vec::new();
        key.write(&mut text, cell, samples, catalog, spec.request.nanoseconds);
        let text = String::from_utf8_lossy(&text);
        // Padding and the mark of the mode are for the eye, and would only be in a program's way.
        match key {
            Key::Thread | Key::Process => text.trim_start().to_owned(),
            Key::Cpu | Key::Socket => (cell.0 as i32).to_string(),
            _ if key.has_mode_mark() => text["[.] ".len()..].to_owned(),
            _ => text.into_owned(),
        }
    };
    let name = |key: &Key| Column::Key(key.clone()).name().to_owned();
    let mut sections = Vec::new();
    for section in &report.sections {
        let rows = &section.levels[section.levels.len() - 1];
        for (event, (_, event_name)) in
            section.group.events.iter().enumerate().filter(|(event, _)| section.totals[*event].samples > 0)
        {
            let row = |row: &Row| {
                let Sums { own, children } =
                    Some(rows.sums(row, event)).filter(|sums| sums.own.samples + sums.children.samples > 0)?;
                let cells =
                    spec.keys().map(|key| text(key, layout.cell(key, &row.key, catalog), own.samples)).collect();
                Some(TableRow { cells, own, children: spec.children.then_some(children) })
            };
            sections.push(TableSection {
                event: event_name.clone(),
                split: spec.split.as_ref().map(|key| (name(key), text(key, section.split, 1))),
                total: section.totals[event],
                rows: rows.rows.par_iter().filter_map(row).collect(),
            });
        }
    }
    Table { columns: spec.keys().map(name).collect(), sections }
}
