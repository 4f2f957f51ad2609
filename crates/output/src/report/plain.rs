//! A table's rows as plain values. Padding and the mark of the mode are for the eye, and are left out.

use fastreport_analysis::table::{Column, Measure, Row, Sums, Table, Value};
use fastreport_passes::model::Catalog;
use fastreport_profile::{self as profile, Latency, TableRow, TableSection};
use rayon::prelude::*;

use super::style::Style;
use super::value::{write_symbol, write_value};
use crate::text::Append;

/// One section for each event.
pub fn plain_table(table: &Table, style: &Style) -> profile::Table {
    let text = |value| plain(value, &table.catalog, style);
    let level = table.last_level();
    let has_longest = table.spec.columns.contains(&Column::Measure(Measure::Longest));
    let has_latency = table.spec.has_latency();
    let mut sections = Vec::new();
    for section in &table.sections {
        let rows = &section.levels[level];
        let events = section.group.events.iter().zip(&section.totals).enumerate();
        for (event, ((_, name), &total)) in events.filter(|(_, (_, total))| total.samples > 0) {
            let row = |row: &Row| {
                let sums @ Sums { own, children } = rows.sums(row, event);
                if own.samples == 0 && children.samples == 0 {
                    return None;
                }
                let mut of_event = *row;
                of_event.sums = sums;
                let cells = table.spec.keys().map(|key| text(table.value(level, &of_event, key))).collect();
                let longest_wait = has_longest.then(|| rows.measure(row, event, Measure::Longest));
                let latency = has_latency.then(|| Latency {
                    own: rows.measure(row, event, Measure::Latency),
                    children: rows.measure(row, event, Measure::ChildrenLatency),
                    total: rows.latency_totals[event],
                });
                Some(TableRow { cells, own, children: table.spec.children.then_some(children), longest_wait, latency })
            };
            sections.push(TableSection {
                event: name.clone(),
                split: table.split_value(section).map(|(key, value)| (key.name().to_owned(), text(value))),
                total,
                rows: (0..rows.rows.len()).into_par_iter().filter_map(|rank| row(&rows.rows[rank])).collect(),
            });
        }
    }
    profile::Table { columns: table.spec.keys().map(|key| key.name().to_owned()).collect(), sections }
}

fn plain(value: Value, catalog: &Catalog, style: &Style) -> String {
    let mut out = Vec::new();
    match value {
        Value::Task { tid, name } => _ = out.id(tid.signed(), 0).bytes(":").bytes(catalog.text(name).safe()),
        Value::Cpu(cpu) => _ = out.id(cpu.signed(), 0),
        Value::SymbolSize(size @ 1..) => _ = out.decimal(size),
        Value::Socket(socket) => _ = out.id(socket.map_or(-1, u32::cast_signed), 0),
        Value::Symbol(key) => write_symbol(&mut out, key, false, catalog),
        Value::SymbolOffset(key) => write_symbol(&mut out, key, true, catalog),
        _ => write_value(&mut out, value, catalog, style.nanoseconds),
    }
    String::from_utf8_lossy(&out).into_owned()
}
