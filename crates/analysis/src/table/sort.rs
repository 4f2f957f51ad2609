//! Putting a section's rows in order.

use std::cmp::Ordering;

use fastreport_parallel::{light_job_items, map_all};
use fastreport_passes::model::{Catalog, TextId};
use fastreport_profile::Weight;
use foldhash::HashMap;
use rayon::prelude::*;

use super::key::{Column, Key, Measure};
use super::layout::{ContextId, Layout};
use super::order::Order;
use super::rows::{Row, Rows};
use super::spec::TableSpec;

/// Drops the rows that are not to be shown, and sorts the rest.
pub(super) fn trim_and_sort(spec: &TableSpec, layout: &Layout, catalog: &Catalog, totals: &[Weight], table: &mut Rows) {
    let asked = &spec.asked;
    let mut rows = std::mem::take(&mut table.rows);
    if let Some(limit) = asked.percent_limit {
        rows.retain(|row| row.weight(spec.children).percent_of(totals[0]) >= limit);
    }
    if let Some(part) = &spec.query.selection.symbol_part
        && layout.frame_keys.symbol
    {
        let name = |row: &Row| row.key.symbol.function().map(|function| catalog.function_name(function).safe_string());
        rows.retain(|row| name(row).is_some_and(|name| name.contains(part)));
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
    // figures, then keys with few values, then the symbol, is compared as plain integers as far as it goes.
    let is = |index: usize, column: Column| order.get(index) == Some(&&column) && totals.len() == 1;
    let by_children = is(0, Column::Measure(Measure::Children));
    let by_own = is(usize::from(by_children), Column::Measure(Measure::Overhead));
    let rest = &order[usize::from(by_children) + usize::from(by_own)..];
    let has_few_values = |column: &&&Column| column.key().is_some_and(|key| *key == Key::Dso || !key.is_per_frame());
    let (ranked, rest) = rest.split_at(rest.iter().take_while(has_few_values).count());
    let by_symbol = rest.first() == Some(&&Column::Key(Key::Symbol));
    rank(&mut rows, by_symbol, |a, b| compare(ranked, a, b));
    table.rows = Order::new(by_children, by_own, &|a, b| compare(rest, a, b)).sort(rows);
}

/// Ranks rows by an order that depends only on their context and object. Ranks are even, except that `by_symbol` adds
/// one for a row that has an address in place of a name.
fn rank(rows: &mut [Row], by_symbol: bool, compare: impl Fn(&Row, &Row) -> Ordering + Sync) {
    let length = light_job_items(rows.len());
    let examples = HashMap::from_iter(map_all(rows.chunks(length), examples_of).into_iter().flatten());
    let mut examples = Vec::from_iter(examples.into_values());
    examples.par_sort_unstable_by(|a, b| compare(a, b));
    let runs = examples.chunk_by(|a, b| compare(a, b).is_eq()).zip(0..);
    let ranks: HashMap<_, u32> = runs.flat_map(|(run, rank)| run.iter().map(move |row| (class(row), rank))).collect();
    let rank = |row: &mut Row| row.rank = 2 * ranks[&class(row)] + u32::from(by_symbol && !row.key.symbol.is_named());
    map_all(rows.chunks_mut(length), |rows| rows.iter_mut().for_each(rank));
}

#[inline(always)]
fn class(row: &Row) -> (ContextId, TextId) {
    (row.key.context, row.key.symbol.object_name())
}

/// One row of each class.
fn examples_of(rows: &[Row]) -> HashMap<(ContextId, TextId), &Row> {
    let mut examples = HashMap::default();
    rows.iter().for_each(|row| _ = examples.entry(class(row)).or_insert(row));
    examples
}
