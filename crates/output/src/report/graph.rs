//! The text of a row's call graph. It is written as the tree is walked, so neither is ever held whole.

use std::io;

use fastreport_analysis::call_tree::{CallTrees, Fork, NodeId, TreeWalk, deeper};
use fastreport_analysis::table::{Column, Columns, GraphKind, Key, Row, Symbol, Table};
use fastreport_passes::model::{Catalog, TextId};
use fastreport_profile::Weight;

use super::style::{GraphValue, Style, share};
use crate::in_order::Blocks;
use crate::text::{Append, function_name};

const MARGIN: usize = 12;
/// The width of a level.
const STEP: usize = 11;

/// Writes the graph of a row, if it has one. `total` is what the shares of its section are taken of.
pub(super) fn write(
    out: &mut Blocks<'_>,
    table: &Table,
    trees: &CallTrees,
    style: &Style,
    row: &Row,
    total: Weight,
) -> io::Result<()> {
    let Some(walk) = trees.walk(row, total) else { return Ok(()) };
    let limit = style.graph_limit.unwrap_or(usize::MAX);
    let kind = trees.options.kind;
    let mut printer =
        Printer { out, trees, walk, kind, limit, catalog: &table.catalog, style, indent: vec![b' '; MARGIN] };
    if matches!(kind, GraphKind::Flat | GraphKind::Folded) {
        return printer.paths(total);
    }
    // Under a table that starts with the symbol, the first frame would only repeat it, unless it is a function that
    // was inlined into the row's.
    let top = walk.top();
    let first = top.branches.first().and_then(|trunk| trees.frame(trunk.first_frame()).function());
    let is_inlined =
        first.is_some_and(|first| table.catalog.function(first).inlined && Some(first) != row.symbol().function());
    printer.tree(top, row.weight(table.spec.children), total, starts_with_symbol(table) && !is_inlined)
}

fn starts_with_symbol(table: &Table) -> bool {
    let (Columns::Only(sort), Columns::Default) = (&table.spec.asked.sort, &table.spec.asked.fields) else {
        return false;
    };
    matches!(sort.first(), Some(Column::Key(Key::Symbol | Key::SymbolOffset | Key::DataSymbol)))
}

struct Printer<'a, 'o> {
    out: &'a mut Blocks<'o>,
    trees: &'a CallTrees,
    walk: TreeWalk<'a>,
    kind: GraphKind,
    /// The most entries side by side.
    limit: usize,
    catalog: &'a Catalog,
    style: &'a Style,
    /// The margin, and then a step for each level that is open. It starts with `|` if that level's line goes on down.
    indent: Vec<u8>,
}

impl Printer<'_, '_> {
    fn name(&mut self, node: NodeId) {
        let frame = self.trees.frame(node);
        let out = &mut self.out.text;
        match frame.symbol() {
            Symbol::Function { id, .. } if frame.source == TextId::EMPTY => function_name(out, self.catalog, id),
            Symbol::Function { id, .. } => {
                out.bytes(self.catalog.function_name(id).safe())
                    .bytes(" ")
                    .bytes(self.catalog.text(frame.source).safe());
                out.bytes(if self.catalog.function(id).inlined { " (inlined)" } else { "" });
            }
            Symbol::Unnamed(address) => _ = out.address(address),
        }
    }

    fn end_line(&mut self) -> io::Result<()> {
        self.out.text.push(b'\n');
        self.out.spill()
    }

    fn value(&mut self, weight: Weight, whole: Weight) {
        match self.style.graph_value {
            GraphValue::Percent => _ = share(&mut self.out.text, weight.percent_of(whole), 0, self.style.colour),
            GraphValue::Period => _ = self.out.text.decimal(weight.period),
            GraphValue::Count => _ = self.out.text.decimal(weight.samples),
        }
    }

    fn paths(&mut self, total: Weight) -> io::Result<()> {
        let (before, first, between, after) = match self.kind {
            GraphKind::Flat => ("           ", "\n                ", "\n                ", "\n"),
            _ => ("", " ", self.style.separator.as_deref().unwrap_or(";"), ""),
        };
        for path in self.walk.paths().into_iter().take(self.limit) {
            self.out.text.bytes(before);
            // A flat entry is ranked by the stacks that end with it, but perf prints it with those that go on.
            self.value(if self.kind == GraphKind::Flat { path.weight } else { path.ended }, total);
            for (index, node) in path.nodes.into_iter().enumerate() {
                self.out.text.bytes(if index == 0 { first } else { between });
                self.name(node);
            }
            self.out.text.bytes(after);
            self.end_line()?;
        }
        Ok(())
    }

    fn tree(&mut self, mut top: Fork, row: Weight, total: Weight, skip_first: bool) -> io::Result<()> {
        let start = self.out.position();
        // A lone trunk that holds all of the row needs no percentage.
        if top.branches.len() == 1
            && let Some(trunk) = top.branches.pop_if(|trunk| trunk.weight().period == row.period)
        {
            let mut nodes = Vec::new();
            top = self.walk.follow(trunk, &mut nodes);
            for (index, &node) in nodes[usize::from(skip_first)..].iter().take(self.limit).enumerate() {
                self.out.text.bytes(&self.indent);
                if index == 0 {
                    self.out.text.bytes("|\n").bytes(&self.indent).bytes("---");
                    self.indent.spaces(3);
                }
                self.name(node);
                self.end_line()?;
            }
        }
        self.branches(top, if self.kind == GraphKind::Fractal { row } else { total })?;
        if self.out.position() > start { self.end_line() } else { Ok(()) }
    }

    fn branches(&mut self, fork: Fork, whole: Weight) -> io::Result<()> {
        let fractal = self.kind == GraphKind::Fractal;
        let count = fork.branches.len();
        let level = self.indent.len();
        self.indent.bytes("|").spaces(STEP - 1);
        let mut rest = whole;
        let mut nodes = Vec::new();
        for (index, branch) in fork.branches.into_iter().enumerate().take(self.limit) {
            let weight = branch.weight();
            rest = Weight {
                samples: rest.samples.saturating_sub(weight.samples),
                period: rest.period.saturating_sub(weight.period),
            };
            self.out.text.bytes(&self.indent).bytes("\n");
            self.indent[level] = if index + 1 < count || (fractal && rest.period > 0) { b'|' } else { b' ' };
            nodes.clear();
            let next = self.walk.follow(branch, &mut nodes);
            for (index, &node) in nodes.iter().enumerate() {
                if index == 0 {
                    self.label(level, weight, whole);
                } else {
                    self.out.text.bytes(&self.indent);
                }
                self.name(node);
                self.end_line()?;
            }
            let whole = if fractal { next.onward } else { whole };
            deeper(|| self.branches(next, whole))?;
        }
        if fractal && rest.period > 0 && rest != whole {
            self.indent[level] = b' ';
            self.label(level, rest, whole);
            self.out.text.bytes("[...]\n");
        }
        self.indent.truncate(level);
        Ok(())
    }

    /// `level` is where in the indent the entry's own step starts.
    fn label(&mut self, level: usize, weight: Weight, whole: Weight) {
        self.out.text.bytes(&self.indent[..=level]).bytes("--");
        self.value(weight, whole);
        self.out.text.bytes("--");
    }
}
