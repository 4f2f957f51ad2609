//! Tables as JSON and CSV.

use std::borrow::Cow;
use std::io::{self, Write};

use fastreport_profile::{Table, TableRow, TableSection, Trust, Weight};
use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::Number;

use super::{percent, visible};

/// Raised when a field is removed or changes its meaning; not when one is added.
pub(super) const SCHEMA_VERSION: u32 = 1;

#[derive(serde::Serialize)]
struct Document<'a> {
    schema: &'static str,
    schema_version: u32,
    columns: &'a [String],
    trust: &'a Trust,
    tables: Vec<Section<'a>>,
}

#[derive(serde::Serialize)]
struct Section<'a> {
    event: &'a str,
    split: Option<Split<'a>>,
    samples: u64,
    period: u64,
    rows: Vec<Row<'a>>,
}

#[derive(serde::Serialize)]
struct Split<'a> {
    key: &'a str,
    value: &'a str,
}

struct Row<'a> {
    columns: &'a [String],
    row: &'a TableRow,
    total: Weight,
}

const OWN: [&str; 3] = ["samples", "period", "percent"];
const CHILDREN: [&str; 3] = ["children_samples", "children_period", "children_percent"];

/// A sort key's column, renamed if it would collide with one of ours.
fn column_name(key: &str) -> Cow<'_, str> {
    if key == "event" || OWN.contains(&key) { format!("{key}_key").into() } else { key.into() }
}

/// The figures that a row has only if they were asked for.
fn extra_figures(row: &TableRow) -> impl Iterator<Item = (&'static str, Number)> {
    let share = |part: u64, total: u64| Number::from_f64(percent(part as f64, total as f64));
    let latency = row.latency.and_then(|latency| share(latency.own, latency.total));
    let children = row.children.and(row.latency).and_then(|latency| share(latency.children, latency.total));
    let longest = row.longest_wait.map(Number::from);
    let figures = [("longest_wait", longest), ("latency_percent", latency), ("children_latency_percent", children)];
    figures.into_iter().filter_map(|(name, figure)| Some((name, figure?)))
}

impl Serialize for Row<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        for (column, cell) in self.columns.iter().zip(&self.row.cells) {
            map.serialize_entry(&column_name(column), cell)?;
        }
        for (names, weight) in [(OWN, Some(self.row.own)), (CHILDREN, self.row.children)] {
            let Some(weight) = weight else { continue };
            map.serialize_entry(names[0], &weight.samples)?;
            map.serialize_entry(names[1], &weight.period)?;
            map.serialize_entry(names[2], &percent(weight.period as f64, self.total.period as f64))?;
        }
        extra_figures(self.row).try_for_each(|(name, figure)| map.serialize_entry(name, &figure))?;
        map.end()
    }
}

pub fn write_json(table: &Table, trust: &Trust, out: &mut dyn Write) -> io::Result<()> {
    let columns = &table.columns;
    let tables = table.sections.iter().map(|TableSection { event, split, total, rows }| Section {
        event,
        split: split.as_ref().map(|(key, value)| Split { key, value }),
        samples: total.samples,
        period: total.period,
        rows: rows.iter().map(|row| Row { columns, row, total: *total }).collect(),
    });
    let document = Document {
        schema: "fastreport.table",
        schema_version: SCHEMA_VERSION,
        columns,
        trust,
        tables: tables.collect(),
    };
    serde_json::to_writer(&mut *out, &document)?;
    writeln!(out)
}

/// Every line has the same columns, so the trust summary's counts are repeated on each.
pub fn write_csv(table: &Table, trust: &Trust, out: &mut dyn Write) -> io::Result<()> {
    let summary = [
        ("trust_samples", trust.samples),
        ("trust_exact", trust.exact),
        ("trust_recovered", trust.recovered_samples()),
        ("trust_unresolved", trust.unresolved_samples()),
        ("trust_lost_samples", trust.lost_samples),
        ("trust_lost_records", trust.lost_records),
        ("trust_damaged_bytes", trust.damage.iter().fold(0, |sum, damage| damage.bytes_lost.saturating_add(sum))),
        ("schema_version", SCHEMA_VERSION.into()),
    ];
    let split = table.sections.iter().find_map(|section| section.split.as_ref()).map(|(key, _)| key);
    let split = split.filter(|key| !table.columns.contains(key));
    let children = table.sections.iter().flat_map(|section| &section.rows).any(|row| row.children.is_some());

    let mut header = vec!["event".to_owned()];
    header.extend(split.into_iter().chain(&table.columns).map(|key| column_name(key).into_owned()));
    header.extend(OWN.iter().map(|&name| name.to_owned()));
    if children {
        header.extend(CHILDREN.iter().map(|&name| name.to_owned()));
    }
    header.extend(summary.iter().map(|&(name, _)| name.to_owned()));
    let first = table.sections.iter().find_map(|section| section.rows.first());
    header.extend(first.into_iter().flat_map(extra_figures).map(|(name, _)| name.to_owned()));
    let lines = table.sections.iter().flat_map(|section| {
        section.rows.iter().map(move |row| {
            let mut line = vec![cell(&section.event)];
            line.extend(split.map(|_| section.split.as_ref().map_or_else(String::new, |(_, value)| cell(value))));
            line.extend(row.cells.iter().map(|text| cell(text)));
            for weight in [Some(row.own), children.then(|| row.children.unwrap_or(row.own))].into_iter().flatten() {
                let share = percent(weight.period as f64, section.total.period as f64);
                line.extend([weight.samples.to_string(), weight.period.to_string(), share.to_string()]);
            }
            line.extend(summary.iter().map(|(_, count)| count.to_string()));
            line.extend(extra_figures(row).map(|(_, figure)| figure.to_string()));
            line
        })
    });
    write_lines(std::iter::once(header).chain(lines), out)
}

pub(crate) fn write_lines(lines: impl Iterator<Item = Vec<String>>, out: &mut dyn Write) -> io::Result<()> {
    let mut csv = csv::Writer::from_writer(out);
    for line in lines {
        // The default conversion hides the kind of an I/O error, and with it a closed pipe.
        csv.write_record(line).map_err(|error| match error.into_kind() {
            csv::ErrorKind::Io(error) => error,
            other => io::Error::other(format!("{other:?}")),
        })?;
    }
    csv.flush()
}

/// A name that no spreadsheet takes for a formula.
pub(crate) fn cell(name: &str) -> String {
    let text = visible(name);
    let formula = text.trim_start().starts_with(['=', '+', '-', '@']) && text.parse::<i64>().is_err();
    if formula { format!("'{text}") } else { text }
}

#[cfg(test)]
mod tests {
    #[test]
    fn formulas_become_text_and_numbers_stay() {
        let cells = ["=1+1", " @a", "-[View draw]", "-1", "a=b", "\t=1"].map(super::cell);
        assert_eq!(cells, ["'=1+1", "' @a", "'-[View draw]", "-1", "a=b", "\\x09=1"]);
    }
}
