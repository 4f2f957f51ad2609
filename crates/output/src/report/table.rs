//! The layout of `perf report --stdio`.

use std::io::{self, Write};
use std::ops::Range;

use fastreport_analysis::Report;
use fastreport_analysis::table::{Column, Key, Measure, Mode, Row, RowId, Section, Symbol, Table};
use fastreport_profile::Weight;

use super::duration::write_duration;
use super::graph;
use super::style::{Style, share};
use super::value::{ADDRESS_DIGITS, width, write_value};
use crate::in_order::{self, Blocks};
use crate::text::{Append, safe};
use crate::trust::percent;

/// Rows are formatted in parallel, this many to a task.
const BLOCK: usize = 1024;
const INDENT: usize = 3;

/// Writes the report as `perf report --stdio` does.
pub fn write(report: &Report, style: &Style, out: &mut dyn Write) -> io::Result<()> {
    let mut text = Vec::new();
    let filters = &report.table.spec.query.selection;
    // A filter with one value makes its column say nothing, so the value is given once instead.
    let only_value = |key: &Key| match (key, &filters.comms[..], &filters.dsos[..], &filters.symbols[..]) {
        (Key::Comm, [only], ..) | (Key::Dso, _, [only], _) | (Key::Symbol, .., [only]) => Some(only),
        _ => None,
    };
    for (column, value) in
        report.table.spec.columns.iter().filter_map(|column| Some((column, only_value(column.key()?)?)))
    {
        text.format(format_args!("# {}: {}\n", column.name(), safe(value)));
    }
    let keep_all = report.table.spec.asked.hierarchy || report.table.spec.keys().all(|key| only_value(key).is_some());
    let columns: Vec<_> = report
        .table
        .spec
        .columns
        .iter()
        .filter(|column| keep_all || column.key().and_then(only_value).is_none())
        .collect();
    if !style.quiet {
        text.format(format_args!("#\n# Total Lost Samples: {}\n#\n", report.trust.lost_samples));
    }
    out.write_all(&text)?;
    (0..report.table.sections.len()).try_for_each(|section| Printer::new(report, style, section, &columns).write(out))
}

struct Printer<'a> {
    report: &'a Report,
    table: &'a Table,
    style: &'a Style,
    section: &'a Section,
    section_index: usize,
    /// The row on each line, in a hierarchy.
    outline: Option<Vec<RowId>>,
    /// Each with its width, and whether cells are cut to it.
    columns: Vec<(&'a Column, usize, bool)>,
    /// Whether an unnamed row's address is the end of its line, and its sums are all that is measured.
    ends_in_address: bool,
}

impl<'a> Printer<'a> {
    fn new(report: &'a Report, style: &'a Style, section_index: usize, columns: &[&'a Column]) -> Self {
        let table = &report.table;
        let section = &table.sections[section_index];
        let outline = (table.last_level() > 0).then(|| table.outline(section_index));
        let mut printer =
            Self { report, table, style, section, section_index, outline, columns: Vec::new(), ends_in_address: false };
        let given = |index: usize| style.widths.get(index).copied().filter(|&width| width > 0);
        let to_measure = |index: usize| columns[index].key().filter(|_| given(index).is_none());
        let widest = printer.widest(&Vec::from_iter((0..columns.len()).map(to_measure)));
        for (index, &column) in columns.iter().enumerate() {
            let given = given(index);
            let width = match column {
                Column::Measure(Measure::Samples | Measure::Period) => given.unwrap_or(12) * section.totals.len(),
                Column::Measure(Measure::Duration | Measure::Waits | Measure::Longest) => {
                    given.unwrap_or(11) * section.totals.len()
                }
                Column::Measure(Measure::ChildrenLatency) => given.unwrap_or(7) * section.totals.len(),
                Column::Measure(_) => given.unwrap_or(printer.heading(column).len().max(8)) * section.totals.len(),
                Column::Key(_) => given.unwrap_or(widest[index].max(column.heading().len())),
            };
            printer.columns.push((column, width, given.is_some()));
        }
        let shows_address = |column: &&&Column| matches!(column.key(), Some(Key::Symbol | Key::SymbolOffset));
        printer.ends_in_address = matches!(printer.columns.last(), Some((Column::Key(Key::Symbol), _, false)))
            && columns.iter().filter(shows_address).count() == 1
            && (section.totals.len(), section.levels.len()) == (1, 1)
            && style.separator.is_none()
            && !report.table.spec.splits_modes();
        printer
    }

    /// For each of the `keys` that is set, its widest cell.
    fn widest(&self, keys: &[Option<&Key>]) -> Vec<usize> {
        let spec = &self.table.spec;
        let level_of = |key: &Key| spec.keys().position(|own| own == key).filter(|_| spec.asked.hierarchy).unwrap_or(0);
        let widest_in = |level: usize, examples: &[&Row]| {
            let mut text = Vec::new();
            let widest_of = |key: &Option<&Key>| {
                let key = key.filter(|key| level_of(key) == level)?;
                let values = examples.iter().map(|row| self.table.value(level, row, key));
                values.map(|value| width(&mut text, value, &self.table.catalog, self.style.nanoseconds)).max()
            };
            Vec::from_iter(keys.iter().map(widest_of))
        };
        let of_level = |level| self.table.map_examples(self.section, level, |examples| widest_in(level, examples));
        let widths = Vec::from_iter((0..self.section.levels.len()).flat_map(of_level));
        (0..keys.len()).map(|index| widths.iter().filter_map(|block| block[index]).max().unwrap_or(0)).collect()
    }

    fn heading(&self, column: &'a Column) -> &'a str {
        let beside_children = self.table.spec.columns.contains(&Column::Measure(Measure::Children));
        if *column == Column::Measure(Measure::Overhead) && beside_children { "Self" } else { column.heading() }
    }

    fn gap(&self) -> &str {
        self.style.separator.as_deref().unwrap_or("  ")
    }

    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut text = Vec::new();
        if !self.style.quiet {
            self.title(&mut text);
            self.headings(&mut text);
        }
        out.write_all(&text)?;
        in_order::write(&self.parts(), out, |lines, blocks| {
            if self.has_graph(lines.start) {
                return self.row_with_graph(blocks, self.id(lines.start));
            }
            blocks.text.reserve(lines.len() * 96);
            self.rows(&mut blocks.text, lines.clone());
            Ok(())
        })?;
        out.write_all(b"\n\n")
    }

    /// The lines that each task formats. A row with a call graph can be far longer than a thousand without, so it is alone.
    fn parts(&self) -> Vec<Range<usize>> {
        let count = self.outline.as_ref().map_or(self.section.levels[0].rows.len(), Vec::len);
        let searched = match (&self.report.call_trees, &self.outline) {
            (Some(trees), None) => trees.ranks_with_trees(self.table, self.section),
            (Some(_), Some(_)) => 0..count,
            (None, _) => 0..0,
        };
        let around_graphs = searched.filter(|&line| self.has_graph(line)).flat_map(|line| [line, line + 1]);
        let mut cuts = Vec::from_iter(around_graphs.chain((0..count).step_by(BLOCK)).chain([count]));
        cuts.sort();
        cuts.dedup();
        cuts.windows(2).map(|ends| ends[0]..ends[1]).collect()
    }

    fn id(&self, line: usize) -> RowId {
        let flat = RowId { section: self.section_index as u32, level: 0, index: line as u32 };
        self.outline.as_ref().map_or(flat, |outline| outline[line])
    }

    fn title(&self, out: &mut Vec<u8>) {
        let spec = &self.table.spec;
        let section = self.section;
        let Weight { samples, period } = section.totals.iter().copied().sum();
        let mut count = samples;
        let mut unit = ' ';
        for next in ['K', 'M', 'G'] {
            if count > 1000 {
                count /= 1000;
                unit = next;
            }
        }
        let names = section.group.events.iter().map(|(_, name)| safe(name)).collect::<Vec<_>>().join(", ");
        let events = match &section.group.name {
            _ if section.group.events.len() == 1 => format!("event '{names}'"),
            Some(group) => format!("events '{} {{ {names} }}'", safe(group)),
            None => format!("events '{names}'"),
        };
        if let Some((key, value)) = self.table.split_value(section) {
            out.format(format_args!("# {}: ", key.name()));
            write_value(out, value, &self.table.catalog, self.style.nanoseconds);
            out.bytes("\n");
        }
        let slices =
            self.style.time_slices.as_ref().map(|text| format!(" (time slices: {})", safe(text))).unwrap_or_default();
        out.format(format_args!("# Samples: {count}{unit} of {events}{slices}\n"));
        if spec.mode == Mode::Memory {
            out.format(format_args!("# Total weight : {period}\n# Sort order   : {}\n#\n", self.style.sort_order));
        } else {
            out.format(format_args!("# Event count (approx.): {period}\n#\n"));
        }
    }

    fn headings(&self, out: &mut Vec<u8>) {
        let hierarchy = self.table.spec.asked.hierarchy;
        let mut headings: Vec<(String, usize)> = Vec::new();
        for &(column, width, _) in self.columns.iter().filter(|(column, ..)| !hierarchy || column.key().is_none()) {
            let heading = safe(self.heading(column));
            headings.push((
                if column.key().is_some() { format!("{heading:width$.width$}") } else { format!("{heading:>width$}") },
                width,
            ));
        }
        if hierarchy {
            let indent = if self.style.separator.is_some() { 0 } else { INDENT * (self.section.levels.len() - 1) };
            let keys = self.columns.iter().filter(|(column, ..)| column.key().is_some());
            let names = keys.clone().map(|(column, ..)| safe(column.heading().trim())).collect::<Vec<_>>().join(" / ");
            let width =
                keys.enumerate().map(|(level, &(_, width, _))| width + INDENT * level).fold(names.len(), usize::max);
            let measures = " ".repeat(indent)
                + &headings.iter().map(|(text, _)| text.as_str()).collect::<Vec<_>>().join(self.gap());
            headings = vec![(measures.clone(), measures.len()), (names, width)];
        }
        let (texts, dots): (Vec<_>, Vec<_>) =
            headings.into_iter().map(|(text, width)| (text, ".".repeat(width))).unzip();
        out.bytes("# ").bytes(texts.join(self.gap())).bytes("\n");
        if self.style.separator.is_none() {
            out.bytes("# ").bytes(dots.join("  ")).bytes("\n#\n");
        }
    }

    /// Most rows of a long report differ from the one before only in the address that ends them, and are copied from it.
    fn rows(&self, out: &mut Vec<u8>, lines: Range<usize>) {
        if !self.ends_in_address {
            return lines.map(|line| self.id(line)).for_each(|id| self.row(out, id.level as usize, self.table.row(id)));
        }
        let mut model = None::<(&Row, Range<usize>)>;
        for row in self.section.levels[0].rows.range(lines) {
            match (&model, row.symbol().symbol()) {
                (Some((first, text)), Symbol::Unnamed(address)) if first.differs_only_in_address(row) => {
                    out.extend_from_within(text.start..text.end - ADDRESS_DIGITS - 1);
                    out.hex(address, ADDRESS_DIGITS, b'0').bytes("\n");
                }
                _ => {
                    let start = out.len();
                    self.row(out, 0, row);
                    model = Some((row, start..out.len()));
                }
            }
        }
    }

    fn row(&self, out: &mut Vec<u8>, level: usize, row: &Row) {
        let spec = &self.table.spec;
        let separated = self.style.separator.is_some();
        let own_key = if spec.asked.hierarchy { spec.keys().nth(level) } else { None };
        out.spaces(INDENT * level + if separated { 0 } else { 2 });
        let shown = |(column, ..): &&(&Column, usize, bool)| own_key.is_none() || column.key().is_none();
        let last = own_key.and_then(|key| self.columns.iter().find(|(column, ..)| column.key() == Some(key)));
        let mut columns = self.columns.iter().filter(shown).chain(last).peekable();
        while let Some(&(column, width, cut)) = columns.next() {
            let is_last = columns.peek().is_none();
            match column {
                Column::Measure(measure) => self.measure(out, level, row, *measure, width),
                Column::Key(key) => {
                    if own_key.is_some() && !separated {
                        out.spaces(INDENT * (self.section.levels.len() - 1));
                    }
                    let start = out.len();
                    write_value(out, self.table.value(level, row, key), &self.table.catalog, self.style.nanoseconds);
                    if *key == Key::Parallelism && !separated {
                        let padding = width.saturating_sub(out.len() - start);
                        out.splice(start..start, std::iter::repeat_n(b' ', padding));
                    }
                    self.finish_cell(out, start, if cut { width } else { usize::MAX });
                    if !is_last || !matches!(key, Key::Symbol | Key::SymbolOffset | Key::Trace) {
                        out.spaces(width.saturating_sub(out.len() - start));
                    }
                }
            }
            out.bytes(if is_last { "\n" } else { self.gap() });
        }
    }

    fn has_graph(&self, line: usize) -> bool {
        let id = self.id(line);
        let trees = self.report.call_trees.as_ref();
        id.level as usize == self.table.last_level() && trees.is_some_and(|trees| trees.has_tree(self.table.row(id)))
    }

    fn row_with_graph(&self, out: &mut Blocks<'_>, id: RowId) -> io::Result<()> {
        self.row(&mut out.text, id.level as usize, self.table.row(id));
        let Some(trees) = &self.report.call_trees else { return Ok(()) };
        graph::write(out, self.table, trees, self.style, self.table.row(id), self.section.totals[0])
    }

    /// Cuts the cell that starts at `start` to `width`, and keeps the separator out of it.
    fn finish_cell(&self, out: &mut Vec<u8>, start: usize, width: usize) {
        if out.len() - start > width {
            let is_boundary = |&end: &usize| out[end] & 0xc0 != 0x80;
            out.truncate((start..=start + width).rev().find(is_boundary).unwrap_or(start));
        }
        if let Some(first) =
            self.style.separator.as_ref().and_then(|separator| separator.bytes().next()).filter(u8::is_ascii)
        {
            out[start..].iter_mut().filter(|byte| **byte == first).for_each(|byte| *byte = b'.');
        }
    }

    fn measure(&self, out: &mut Vec<u8>, level: usize, row: &Row, measure: Measure, width: usize) {
        let totals = &self.section.totals;
        let separated = self.style.separator.is_some();
        let each = if separated { 0 } else { width / totals.len() };
        let mut used = 0;
        for (event, total) in totals.iter().enumerate() {
            let value = self.section.levels[level].measure(row, event, measure);
            let start = out.len();
            if matches!(measure, Measure::Samples | Measure::Period | Measure::Waits) {
                out.spaces(1 + each.saturating_sub(21)).digits(value, each.saturating_sub(1).min(20), b' ');
                used += out.len() - start;
            } else if matches!(measure, Measure::Duration | Measure::Longest) {
                write_duration(out.spaces(1), value, each.saturating_sub(1));
                used += out.len() - start;
            } else {
                let total = match measure {
                    Measure::Latency | Measure::ChildrenLatency => self.section.levels[level].latency_totals[event],
                    _ => total.period,
                };
                used += 1 + share(out.spaces(1), percent(value, total), each.saturating_sub(1), self.style.colour);
            }
        }
        out.spaces(width.saturating_sub(used));
    }
}
