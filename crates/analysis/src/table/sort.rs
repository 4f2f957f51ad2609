//! Putting a section's rows in order.

use std::cmp::Ordering;

use fastreport_parallel::{LIGHT_JOB_ITEMS, map_light};
use fastreport_passes::model::{Catalog, TextId};
use fastreport_profile::Weight;
use foldhash::HashMap;
use rayon::prelude::*;

use super::key::{Column, Key};
use super::layout::{ContextId, Layout};
use super::order::{Abbreviation, Ordered};
use super::rows::{Row, Rows};
use super::spec::TableSpec;
use super::symbol_key::Symbol;

/// Puts those of the `lists` that are to be shown into the `table`, in order.
pub(super) fn trim_and_sort(
    spec: &TableSpec,
    layout: &Layout,
    catalog: &Catalog,
    totals: &[Weight],
    mut lists: Vec<Vec<Row>>,
    table: &mut Rows,
) {
    let asked = &spec.asked;
    let mut retain = |is_shown: &(dyn Fn(&Row) -> bool + Sync)| {
        let trim = |list: &mut Vec<Row>| {
            list.retain(is_shown);
            list.shrink_to_fit();
        };
        map_light(&mut lists, |list| list.len(), trim);
    };
    if let Some(limit) = asked.percent_limit {
        retain(&|row| row.weight(spec.children).percent_of(totals[0]) >= limit);
    }
    if let Some(part) = &spec.query.selection.symbol_part
        && layout.frame_keys.symbol
    {
        let name = |row: &Row| row.key.symbol.function().map(|function| catalog.function_name(function).safe_string());
        retain(&|row| name(row).is_some_and(|name| name.contains(part)));
    }
    let first = Some(asked.group_sort_index).filter(|&index| index < totals.len()).unwrap_or(0);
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
    // figures, then keys with few values, then the symbol, is abbreviated as far as it goes.
    let (measures, rest) = order.split_at(order.iter().take_while(|column| column.key().is_none()).count());
    let figures = measures.iter().filter_map(|column| column.measure());
    let figures = Vec::from_iter(figures.flat_map(|measure| events.iter().map(move |&event| (event, measure))));
    let has_few_values = |column: &&&Column| column.key().is_some_and(|key| *key == Key::Dso || !key.is_per_frame());
    let (ranked, rest) = rest.split_at(rest.iter().take_while(has_few_values).count());
    let by_symbol = rest.first() == Some(&&Column::Key(Key::Symbol));
    let ranks = ranks(&lists, |a, b| compare(ranked, a, b));
    let rank_bits = ranks.len().next_power_of_two().ilog2();
    let abbreviate = |row: &Row| {
        let falling = |start: Abbreviation, &(event, measure): &_| start.falling(table.measure(row, event, measure));
        let start = figures.iter().fold(Abbreviation::default(), falling);
        let start = start.then(ranks[&class(row)].into(), rank_bits);
        match row.key.symbol.symbol() {
            _ if !by_symbol => start,
            Symbol::Function { id, .. } => {
                start.then(0, 1).then(first_bytes(catalog.function_name(id).bytes()), u64::BITS)
            }
            Symbol::Unnamed(address) => start.then(1, 1).rising(address),
        }
    };
    table.rows = Ordered::of(lists, abbreviate, |a, b| compare(&order, a, b));
}

/// Ranks the classes of rows by an order that depends on nothing else.
fn ranks(lists: &[Vec<Row>], compare: impl Fn(&Row, &Row) -> Ordering + Sync) -> HashMap<Class, u32> {
    let blocks = lists.iter().flat_map(|list| list.chunks(LIGHT_JOB_ITEMS));
    let examples = HashMap::from_iter(map_light(blocks, |rows| rows.len(), examples_of).into_iter().flatten());
    let mut examples = Vec::from_iter(examples.into_values());
    examples.par_sort_unstable_by(|a, b| compare(a, b));
    let runs = examples.chunk_by(|a, b| compare(a, b).is_eq()).zip(0..);
    runs.flat_map(|(run, rank)| run.iter().map(move |row| (class(row), rank))).collect()
}

/// A row's context and object.
type Class = (ContextId, TextId);

#[inline(always)]
fn class(row: &Row) -> Class {
    (row.key.context, row.key.symbol.object_name())
}

/// One row of each class.
fn examples_of(rows: &[Row]) -> HashMap<Class, &Row> {
    let mut examples = HashMap::default();
    rows.iter().for_each(|row| _ = examples.entry(class(row)).or_insert(row));
    examples
}

/// As a number that sorts as they do.
fn first_bytes(name: &[u8]) -> u64 {
    u64::from_be_bytes(std::array::from_fn(|at| name.get(at).copied().unwrap_or(0)))
}
