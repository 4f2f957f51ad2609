//! The rows of one section that pass the browser's own filters, and their text.

use std::sync::Arc;

use fastreport_analysis::table::{Column, Key, Measure, RowId, Section, Table, Value};
use fastreport_output::report::{write_duration, write_value};
use ratatui::text::{Line, Span};
use rayon::prelude::*;

use crate::look::Look;
use crate::names;
use crate::view::Pattern;

/// Columns are as wide as their cells in this many rows from the top, so that they hold still while scrolling.
const MEASURED_ROWS: usize = 100;
const SHARE_WIDTH: usize = 8;
const INDENT: usize = 3;

#[derive(Clone, Default)]
pub struct RowFilter {
    pub pattern: Pattern,
    pub least_percent: f64,
}

pub struct Rows {
    pub table: Arc<Table>,
    pub section: usize,
    pub ids: Vec<RowId>,
    /// By column.
    widths: Vec<usize>,
}

/// How rows are laid out on one screen.
#[derive(Clone, Copy)]
pub struct RowLayout {
    pub look: Look,
    pub width: usize,
    /// How many columns are scrolled off to the left.
    pub skipped: usize,
}

impl Rows {
    pub fn new(table: Arc<Table>, section: usize, filter: &RowFilter) -> Self {
        let ids = if section < table.sections.len() { table.outline(section) } else { Vec::new() };
        let mut rows = Self { table, section, ids, widths: Vec::new() };
        if !filter.pattern.is_empty() || filter.least_percent > 0.0 {
            let passes = |filter: &mut RowFilter, &id: &RowId| rows.passes(id, filter).then_some(id);
            rows.ids = rows.ids.par_iter().with_min_len(4096).map_with(filter.clone(), passes).flatten_iter().collect();
        }
        let width = |column: &Column| {
            let cells = rows.ids.iter().take(MEASURED_ROWS).map(|&id| match column {
                Column::Key(_) if rows.table.spec.asked.hierarchy => 0,
                Column::Key(key) => rows.cell(id, key).chars().count(),
                Column::Measure(Measure::Period) => 13,
                Column::Measure(Measure::Duration | Measure::Longest) => 10,
                Column::Measure(_) => SHARE_WIDTH,
            });
            cells.fold(rows.heading(column).len(), usize::max)
        };
        rows.widths = rows.table.spec.columns.iter().map(width).collect();
        rows
    }

    pub fn section(&self) -> Option<&Section> {
        self.table.sections.get(self.section)
    }

    /// A table with symbols is filtered by them, as in perf. Any other is filtered by all its keys.
    fn passes(&self, id: RowId, filter: &RowFilter) -> bool {
        let table = &self.table;
        let row = table.row(id);
        if row.weight(table.spec.children).percent_of(table.sections[self.section].totals[0]) < filter.least_percent {
            return false;
        }
        match row.symbol().function() {
            _ if filter.pattern.is_empty() || (id.level as usize) < table.last_level() => true,
            Some(function) => {
                filter.pattern.is_in(&String::from_utf8_lossy(table.catalog.function_name(function).safe()))
            }
            None if table.spec.keys().any(|key| *key == Key::Symbol) => false,
            None => table.spec.keys().any(|key| filter.pattern.is_in(&self.cell(id, key))),
        }
    }

    /// A key's value, if the row has that key.
    pub fn value(&self, id: RowId, key: &Key) -> Option<Value> {
        let level = id.level as usize;
        let known = if self.table.spec.asked.hierarchy { level + 1 } else { usize::MAX };
        self.table
            .spec
            .keys()
            .take(known)
            .any(|own| own == key)
            .then(|| self.table.value(level, self.table.row(id), key))
    }

    fn cell(&self, id: RowId, key: &Key) -> String {
        let mut text = Vec::new();
        write_value(
            &mut text,
            self.table.value(id.level as usize, self.table.row(id), key),
            &self.table.catalog,
            false,
        );
        String::from_utf8_lossy(&text).into_owned()
    }

    fn heading(&self, column: &Column) -> String {
        let is_self = *column == Column::Measure(Measure::Overhead) && self.table.spec.children;
        names::safe(if is_self { "Self" } else { column.heading() })
    }

    /// The columns on the screen, each with its width. Functions, or else the last key, get the room that is left.
    fn columns(&self, layout: RowLayout) -> Vec<(&Column, usize)> {
        let all = &self.table.spec.columns;
        let events = self.section().map_or(1, |section| section.totals.len());
        let is_wide = |column: &Column| matches!(column.key(), Some(Key::Symbol | Key::SymbolOffset | Key::Trace));
        let wide = all.iter().position(is_wide).unwrap_or(all.len().saturating_sub(1));
        let width = |(index, column): (usize, &Column)| match column {
            Column::Measure(_) => self.widths[index] * events,
            Column::Key(_) if index == wide || layout.look.whole_names => self.widths[index],
            Column::Key(Key::SourceLine | Key::SourceFile) => self.widths[index].min(layout.width / 3),
            Column::Key(_) => self.widths[index].min(layout.width / 6).max(column.heading().len()),
        };
        let mut columns: Vec<_> = all.iter().zip(all.iter().enumerate().map(width)).skip(layout.skipped).collect();
        let used: usize = columns.iter().map(|(_, width)| width + 2).sum();
        let is_last = wide + 1 == all.len();
        if let Some((Column::Key(_), width)) = wide.checked_sub(layout.skipped).and_then(|index| columns.get_mut(index))
        {
            let left = (layout.width + 1).saturating_sub(used - *width).max(20);
            *width = if is_last { left } else { left.min(*width) };
        }
        columns
    }

    pub fn headings(&self, layout: RowLayout) -> String {
        let spec = &self.table.spec;
        let mut line = String::from(" ");
        for (column, width) in self.columns(layout) {
            let heading = self.heading(column);
            line += &match column {
                Column::Measure(_) => format!("{heading:>width$}  "),
                Column::Key(key) if spec.asked.hierarchy && spec.keys().last() != Some(key) => {
                    format!("{} / ", heading.trim())
                }
                Column::Key(_) => format!("{heading:width$}  "),
            };
        }
        line
    }

    pub fn line(&self, id: RowId, mark: char, layout: RowLayout) -> Line<'static> {
        let table = &self.table;
        let section = &table.sections[self.section];
        let level = id.level as usize;
        let mut line = Line::raw(mark.to_string());
        for (column, width) in self.columns(layout) {
            match column {
                Column::Measure(measure) => {
                    let width = width / section.totals.len();
                    for (event, total) in section.totals.iter().enumerate() {
                        let value = section.levels[level].measure(table.row(id), event, *measure);
                        line.push_span(match measure {
                            Measure::Samples | Measure::Period | Measure::Waits => Span::raw(format!("{value:width$}")),
                            Measure::Duration | Measure::Longest => {
                                let mut text = Vec::new();
                                write_duration(&mut text, value, width);
                                Span::raw(String::from_utf8_lossy(&text).into_owned())
                            }
                            Measure::Latency | Measure::ChildrenLatency => {
                                layout.look.share(value, section.levels[level].latency_totals[event], width)
                            }
                            _ => layout.look.share(value, total.period, width),
                        });
                    }
                }
                Column::Key(key) if !table.spec.asked.hierarchy => {
                    line.push_span(format!("{:width$}", fit(self.cell(id, key), key, width, layout.look)));
                }
                Column::Key(key) if table.spec.keys().nth(level) == Some(key) => {
                    let room = layout.width.saturating_sub(line.width() + INDENT * level);
                    line.push_span(" ".repeat(INDENT * level) + &fit(self.cell(id, key), key, room, layout.look));
                }
                Column::Key(_) => continue,
            }
            line.push_span("  ");
        }
        line
    }
}

fn fit(cell: String, key: &Key, width: usize, look: Look) -> String {
    const MODE: usize = "[.] ".len();
    const INLINED: &str = " (inlined)";
    if look.whole_names {
        return cell;
    }
    match (key, cell.split_at_checked(MODE)) {
        (Key::Symbol | Key::SymbolOffset | Key::BranchSymbol(_), Some((mode, name))) => {
            let (name, end) = name.strip_suffix(INLINED).map_or((name, ""), |name| (name, INLINED));
            format!("{mode}{}{end}", names::shorten(name, width.saturating_sub(MODE + end.len())))
        }
        _ => names::cut(&cell, width),
    }
}
