//! The page of a comparison.

use std::io::{self, Write};

use fastreport_analysis::Query;
use fastreport_profile::{Change, Comparison, Interner, Trust, Verdict};
use serde::Serialize;

use super::filters::filter_flags;
use super::page::{self, Unit};
use crate::export::{diff, visible};
use crate::trust;

const BODY: &str = include_str!("diff.html");
const SCRIPTS: &[&str] = &[include_str!("scripts/diff.js")];
const MOST_NOISE_ROWS: usize = 5000;
/// Frames narrower than this part of the graph count as their callers.
const NARROWEST: f64 = 2e-5;

pub struct DiffPage<'a> {
    /// One for each event.
    pub tables: &'a [Comparison],
    /// The same by stack.
    pub graphs: &'a [Comparison],
    /// Before and after.
    pub sides: [DiffSide<'a>; 2],
    pub query: &'a Query,
}

pub struct DiffSide<'a> {
    pub inputs: &'a [String],
    pub trust: &'a Trust,
}

#[derive(Serialize)]
struct Description<'a> {
    filters: Vec<String>,
    sides: [Side; 2],
    events: Vec<Event<'a>>,
}

#[derive(Serialize)]
struct Side {
    inputs: Vec<String>,
    warnings: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Event<'a> {
    name: String,
    unit: Unit,
    runs: &'a [usize; 2],
    drift: f64,
    total: Figures,
    rows: Vec<Row>,
    rows_left_out: usize,
    names: Vec<String>,
    frames: Vec<Frame>,
}

#[derive(Serialize)]
struct Figures {
    verdict: &'static str,
    before: f64,
    after: f64,
    noise: f64,
}

#[derive(Serialize)]
struct Row {
    name: String,
    object: String,
    #[serde(flatten)]
    figures: Figures,
}

/// The costs are the frame's own.
#[derive(Serialize)]
struct Frame {
    name: u32,
    depth: usize,
    before: f64,
    after: f64,
}

impl DiffPage<'_> {
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let side = |side: &DiffSide<'_>| Side {
            inputs: side.inputs.iter().map(|name| visible(name)).collect(),
            warnings: [trust::damage(side.trust), trust::warnings(side.trust)].concat(),
        };
        let description = Description {
            filters: filter_flags(self.query),
            sides: self.sides.each_ref().map(side),
            events: self.tables.iter().zip(self.graphs).map(|(table, graph)| Event::new(table, graph)).collect(),
        };
        page::write(BODY, SCRIPTS, &description, Vec::new(), out)
    }
}

impl<'a> Event<'a> {
    fn new(table: &'a Comparison, graph: &Comparison) -> Self {
        let blamed = table.rows.iter().take_while(|row| row.change.verdict() != Verdict::Noise).count();
        let rows = table.rows.iter().take(blamed + MOST_NOISE_ROWS).map(|row| Row {
            name: diff::name(table, row),
            object: visible(table.objects(row)),
            figures: Figures::new(&row.change),
        });
        let rows = Vec::from_iter(rows);

        let mut names = Interner::default();
        let mut frames = Vec::new();
        let mut previous = Vec::new();
        for (stack, [before, after]) in graph.pruned_stacks(NARROWEST) {
            // A function of the kernel and one of a program may have the same name, and then the stacks are the same.
            let shared = previous.iter().zip(&stack).take_while(|(a, b)| a == b).count().min(stack.len() - 1);
            for (index, &name) in stack.iter().enumerate().skip(shared) {
                let [before, after] = if index + 1 == stack.len() { [before, after] } else { [0.0; 2] };
                frames.push(Frame { name: names.intern(name), depth: index + 1, before, after });
            }
            previous = stack;
        }
        Self {
            name: visible(&table.event),
            unit: Unit::of(&table.event),
            runs: &table.runs,
            drift: table.drift,
            total: Figures::new(&table.total),
            rows_left_out: table.rows.len() - rows.len(),
            rows,
            names: names.items().iter().map(|name| visible(name)).collect(),
            frames,
        }
    }
}

impl Figures {
    fn new(change: &Change) -> Self {
        Self { verdict: diff::verdict(change), before: change.before, after: change.after, noise: change.noise }
    }
}
