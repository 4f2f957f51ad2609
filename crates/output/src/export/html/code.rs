//! The hot lines and instructions of a function, as rows of a page.

use fastreport_analysis::annotation::{HotFunction, Listing, SourceLine, Stretch, fold};
use serde::Serialize;

use super::names::{Kind, Names};
use crate::annotate::{instruction, line_label, line_text};
use crate::export::visible;

/// A row is hot from this part of its function up, which bounds the rows of even the largest.
const HOT_PART: u64 = 500;

#[derive(Default, Serialize)]
pub(super) struct Code {
    /// An index into the page's names.
    key: usize,
    period: u64,
    /// What is missing, and what would help.
    notes: Vec<String>,
    lines: Vec<Row>,
    instructions: Vec<Row>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    period: u64,
    /// A line's number, or an instruction's address.
    label: String,
    text: String,
    /// An instruction's file and line.
    source: String,
    /// Whether the row stands for several that are left out.
    is_fold: bool,
    /// Whether the line that calls it counts its period too.
    is_inlined: bool,
}

impl Code {
    pub fn new(function: &HotFunction, names: &Names, with_source: bool) -> Option<Self> {
        let name = visible(&function.name);
        let object = visible(&function.object);
        let first = names.all.partition_point(|known| (&known.name, &known.object) < (&name, &object));
        let mut alike = names.all[first..].iter().take_while(|known| known.name == name && known.object == object);
        let key = first + alike.position(|known| matches!(known.kind, Kind::User | Kind::Kernel))?;
        let listing = match &function.listing {
            Ok(listing) => listing,
            Err(obstacle) => return Some(Self { key, notes: vec![visible(obstacle)], ..Self::default() }),
        };
        let period = listing.function.events[0].own.period;
        let least = (period / HOT_PART).max(1);
        Some(Self {
            key,
            period,
            notes: listing.notes.iter().map(|note| visible(note)).collect(),
            lines: lines(listing, least, with_source),
            instructions: instructions(listing, least),
        })
    }
}

/// Without their text, only the lines that have a cost say anything.
fn lines(listing: &Listing, least: u64, with_source: bool) -> Vec<Row> {
    let period = |line: &SourceLine| line.costs[0].own.period;
    let mut lines = listing.source_lines();
    if lines.iter().all(|line| line.frame.line == 0) {
        return Vec::new();
    }
    lines.retain(|line| if line.depth > 0 { period(line) >= least } else { with_source || period(line) > 0 });
    let rows = lines.iter().map(|line| Row {
        period: period(line),
        label: if line.depth == 0 && line.frame.line > 0 { line.frame.line.to_string() } else { String::new() },
        text: line_text(listing, line, false),
        is_inlined: line.depth > 0,
        ..Row::default()
    });
    folded(rows.collect(), least, "lines")
}

fn instructions(listing: &Listing, least: u64) -> Vec<Row> {
    let rows = listing.instructions.iter().zip(&listing.costs[0]).map(|(one, cost)| {
        let line = listing.frames(one).first().filter(|frame| frame.line > 0);
        Row {
            period: cost.own.period,
            label: format!("{:x}", listing.address(one)),
            text: instruction::full(listing, one),
            source: line.map(|frame| line_label(listing, frame, false)).unwrap_or_default(),
            ..Row::default()
        }
    });
    folded(rows.collect(), least, "instructions")
}

fn folded(mut rows: Vec<Row>, least: u64, noun: &str) -> Vec<Row> {
    let stretches = fold(rows.len(), |index| rows[index].period >= least);
    let row = |stretch| match stretch {
        Stretch::Shown(index) => std::mem::take(&mut rows[index]),
        Stretch::Folded(cold) => Row {
            text: format!("{} {noun}", cold.len()),
            period: rows[cold].iter().fold(0, |sum, row| row.period.saturating_add(sum)),
            is_fold: true,
            ..Row::default()
        },
    };
    stretches.into_iter().map(row).collect()
}
