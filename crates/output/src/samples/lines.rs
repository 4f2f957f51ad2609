//! A line for each sample. Each distinct text of a batch is escaped once.

use std::io::{self, Write};
use std::ops::Range;

use fastreport_analysis::samples::{Batch, ColumnValues, ItemType, Items, SampleQuery, Shape, Streamed};
use fastreport_passes::model::Error;
use fastreport_passes::recording::Recording;

use super::SCHEMA_VERSION;
use crate::export::csv_cell;
use crate::text::Append;

/// Spelled out, a batch is tens of times as large.
const BATCH_BYTES: usize = 256 << 10;

/// A column with its texts as they are written, and how far it has been read.
struct Cells<'a> {
    values: &'a ColumnValues<'a>,
    escaped: Vec<String>,
    next_item: usize,
}

impl<'a> Cells<'a> {
    fn new(values: &'a ColumnValues<'a>, escape: impl Fn(&str) -> String) -> Self {
        let escaped = match &values.items {
            Items::Texts { distinct, .. } => distinct.iter().map(|text| escape(text)).collect(),
            Items::Numbers(_) => Vec::new(),
        };
        Self { values, escaped, next_item: 0 }
    }

    /// The items of a row. Rows must be asked for in order.
    fn of_row(&mut self, row: usize) -> Range<usize> {
        let start = self.next_item;
        self.next_item += self.values.length(row);
        start..self.next_item
    }

    fn write(&self, out: &mut Vec<u8>, items: Range<usize>, separator: &str) {
        let is_signed = matches!(self.values.column.item_type, ItemType::Int32 | ItemType::Int64);
        for item in items.clone() {
            out.bytes(if item == items.start { "" } else { separator });
            match &self.values.items {
                Items::Texts { codes, .. } => out.bytes(&self.escaped[codes[item] as usize]),
                Items::Numbers(numbers) if is_signed && numbers[item].cast_signed() < 0 => {
                    out.bytes("-").decimal(numbers[item].wrapping_neg())
                }
                Items::Numbers(numbers) => out.decimal(numbers[item]),
            };
        }
    }
}

pub fn write_json_lines(
    samples: SampleQuery<'_>,
    recording: &Recording,
    out: &mut (dyn Write + Send),
) -> Result<Streamed, Error> {
    let encode = |batch: Batch<'_>| {
        let mut columns: Vec<_> = batch.columns.iter().map(|values| Cells::new(values, json_string)).collect();
        let keys: Vec<_> = samples.columns.iter().map(|column| json_string(&column.name) + ":").collect();
        let mut text = Vec::new();
        for row in 0..batch.rows {
            text.push(b'{');
            for (cells, key) in columns.iter_mut().zip(&keys) {
                let items = cells.of_row(row);
                let is_list = cells.values.column.shape == Shape::List;
                text.bytes(key).bytes(match (is_list, items.is_empty()) {
                    (true, _) => "[",
                    (false, true) => "null",
                    (false, false) => "",
                });
                cells.write(&mut text, items, ",");
                text.bytes(if is_list { "]," } else { "," });
            }
            text.bytes("\"schema_version\":").decimal(SCHEMA_VERSION.into()).bytes("}\n");
        }
        Ok(text)
    };
    samples.stream(recording, BATCH_BYTES, encode, |text| out.write_all(&text))
}

/// JSON leaves some characters that act on a terminal as they are, but lets any be escaped.
fn json_string(text: &str) -> String {
    let json = serde_json::Value::from(text).to_string();
    let acts =
        |letter: char| letter.is_control() || matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !json.contains(acts) {
        return json;
    }
    json.chars().map(|letter| if acts(letter) { format!("\\u{:04x}", letter as u32) } else { letter.into() }).collect()
}

/// The items of a list are joined with `;`, as in folded stacks.
pub fn write_csv(
    samples: SampleQuery<'_>,
    recording: &Recording,
    out: &mut (dyn Write + Send),
) -> Result<Streamed, Error> {
    let names = samples.columns.iter().map(|column| csv_cell(&column.name)).chain(["schema_version".into()]);
    crate::export::write_csv_lines([names.collect()].into_iter(), out).map_err(Error::Output)?;
    let version = SCHEMA_VERSION.to_string();
    let encode = |batch: Batch<'_>| {
        let cells = |values| {
            let ColumnValues { column, .. }: &ColumnValues<'_> = values;
            Cells::new(values, |text| {
                if column.shape == Shape::List { csv_cell(&text.replace(';', ":")) } else { csv_cell(text) }
            })
        };
        let mut columns: Vec<_> = batch.columns.iter().map(cells).collect();
        let mut csv = csv::Writer::from_writer(Vec::new());
        let mut cell = Vec::new();
        for row in 0..batch.rows {
            for cells in &mut columns {
                let items = cells.of_row(row);
                cell.clear();
                cells.write(&mut cell, items, ";");
                csv.write_field(&cell)?;
            }
            csv.write_record([&version])?;
        }
        csv.into_inner().map_err(|error| io::Error::from(error.error().kind()))
    };
    samples.stream(recording, BATCH_BYTES, encode, |text| out.write_all(&text))
}
