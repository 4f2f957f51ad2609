//! The text of a row's call graph.

use fastreport_analysis::call_tree::{CallTree, CallTrees, NodeId, deeper};
use fastreport_analysis::table::{Column, Columns, GraphKind, Key, Row, Symbol, Table};
use fastreport_passes::model::{Catalog, TextId};
use fastreport_profile::Weight;

use super::style::{GraphValue, Style, share};
use crate::text::{Append, function_name};
use crate::trust::percent;

const MARGIN: usize = 12;

/// Writes the graph of a row, if it has one. `total` is what the shares of its section are taken of.
pub(super) fn write(out: &mut Vec<u8>, table: &Table, trees: &CallTrees, style: &Style, row: &Row, total: Weight) {
    let Some(root) = trees.tree(row, total) else { return };
    let limit = style.graph_limit.unwrap_or(usize::MAX);
    let kind = trees.options.kind;
    let mut printer =
        Printer { out, trees, kind, limit, catalog: &table.catalog, style, margin: MARGIN, pipes: Vec::new() };
    match kind {
        GraphKind::Flat | GraphKind::Folded => printer.paths(&root, total),
        GraphKind::Graph | GraphKind::Fractal => {
            // Under a table that starts with the symbol, the first frame would only repeat it, unless it is a function
            // that was inlined into the row's.
            let first = root.children.first().and_then(|trunk| trees.frame(*trunk.nodes.first()?).function());
            let is_inlined = first
                .is_some_and(|first| table.catalog.function(first).inlined && Some(first) != row.symbol().function());
            printer.tree(
                &root,
                row.weight(table.spec.children),
                total.period,
                starts_with_symbol(table) && !is_inlined,
            );
        }
    }
}

fn starts_with_symbol(table: &Table) -> bool {
    let (Columns::Only(sort), Columns::Default) = (&table.spec.asked.sort, &table.spec.asked.fields) else {
        return false;
    };
    matches!(sort.first(), Some(Column::Key(Key::Symbol | Key::SymbolOffset | Key::DataSymbol)))
}

struct Printer<'a> {
    out: &'a mut Vec<u8>,
    trees: &'a CallTrees,
    kind: GraphKind,
    /// The most entries side by side.
    limit: usize,
    catalog: &'a Catalog,
    style: &'a Style,
    margin: usize,
    /// For each level that is open, whether its line goes on down.
    pipes: Vec<bool>,
}

impl Printer<'_> {
    fn name(&mut self, node: NodeId) {
        let frame = self.trees.frame(node);
        match frame.symbol() {
            Symbol::Function { id, .. } if frame.source == TextId::EMPTY => function_name(self.out, self.catalog, id),
            Symbol::Function { id, .. } => {
                self.out
                    .bytes(self.catalog.function_name(id).safe())
                    .bytes(" ")
                    .bytes(self.catalog.text(frame.source).safe());
                self.out.bytes(if self.catalog.function(id).inlined { " (inlined)" } else { "" });
            }
            Symbol::Unnamed(address) => _ = self.out.address(address),
        }
    }

    fn value(&mut self, weight: Weight, total: u64) {
        match self.style.graph_value {
            GraphValue::Percent => _ = share(self.out, percent(weight.period, total), 0, self.style.colour),
            GraphValue::Period => _ = self.out.decimal(weight.period),
            GraphValue::Count => _ = self.out.decimal(weight.samples),
        }
    }

    fn paths(&mut self, root: &CallTree, total: Weight) {
        let (before, first, between, after) = match self.kind {
            GraphKind::Flat => ("           ", "\n                ", "\n                ", "\n\n"),
            _ => ("", " ", self.style.separator.as_deref().unwrap_or(";"), "\n"),
        };
        for path in self.trees.paths(root, total).into_iter().take(self.limit) {
            self.out.bytes(before);
            // A flat entry is ranked by the stacks that end with it, but perf prints it with those that go on.
            self.value(if self.kind == GraphKind::Flat { path.weight } else { path.ended }, total.period);
            for (index, node) in path.nodes.into_iter().enumerate() {
                self.out.bytes(if index == 0 { first } else { between });
                self.name(node);
            }
            self.out.bytes(after);
        }
    }

    fn tree(&mut self, root: &CallTree, row: Weight, total: u64, skip_first: bool) {
        let start = self.out.len();
        let mut top = root;
        // A lone trunk that holds all of the row needs no percentage.
        if let [trunk] = &root.children[..]
            && trunk.weight.period == row.period
        {
            for (index, &node) in trunk.nodes[usize::from(skip_first)..].iter().take(self.limit).enumerate() {
                self.out.spaces(self.margin);
                if index == 0 {
                    self.out.bytes("|\n").spaces(self.margin).bytes("---");
                    self.margin += 3;
                }
                self.name(node);
                self.out.bytes("\n");
            }
            top = trunk;
        }
        self.children(top, if self.kind == GraphKind::Fractal { row } else { Weight { samples: 0, period: total } });
        if self.out.len() > start {
            self.out.bytes("\n");
        }
    }

    fn children(&mut self, parent: &CallTree, whole: Weight) {
        let fractal = self.kind == GraphKind::Fractal;
        let children = &parent.children;
        let mut rest = whole;
        let depth = self.pipes.len();
        self.pipes.push(true);
        for (index, child) in children.iter().enumerate().take(self.limit) {
            rest = Weight {
                samples: rest.samples.saturating_sub(child.weight.samples),
                period: rest.period.saturating_sub(child.weight.period),
            };
            self.indent(depth + 1);
            self.out.bytes("\n");
            self.pipes[depth] = index + 1 < children.len() || (fractal && rest.period > 0);
            for (index, &node) in child.nodes.iter().enumerate() {
                if index == 0 {
                    self.label(child.weight, whole.period);
                } else {
                    self.indent(depth + 1);
                }
                self.name(node);
                self.out.bytes("\n");
            }
            deeper(|| self.children(child, if fractal { child.onward } else { whole }));
        }
        if fractal && rest.period > 0 && rest != whole {
            self.pipes[depth] = false;
            self.label(rest, whole.period);
            self.out.bytes("[...]\n");
        }
        self.pipes.pop();
    }

    fn indent(&mut self, levels: usize) {
        self.out.spaces(self.margin);
        for &pipe in &self.pipes[..levels] {
            self.out.bytes(if pipe { "|          " } else { "           " });
        }
    }

    fn label(&mut self, weight: Weight, total: u64) {
        let last = self.pipes.len() - 1;
        self.indent(last);
        self.out.bytes(if self.pipes[last] { "|--" } else { " --" });
        self.value(weight, total);
        self.out.bytes("--");
    }
}
