//! The text of a row's call graph.

use std::cmp::Ordering;

use fastreport_engine::internal::{Catalog, TextId};
use fastreport_profile::Weight;

use super::trie::Branch;
use super::{Forest, GraphKind, GraphSpec, GraphValue};
use crate::report::cell::Site;
use crate::report::print::share;
use crate::report::rows::Row;
use crate::report::{Report, Style};
use crate::text::{Append, function_name};
use crate::trust::percent;

const MARGIN: usize = 12;

impl Forest {
    /// Writes the graph of a row, if it has one. `total` is the period of its table.
    pub(in crate::report) fn write(&self, out: &mut Vec<u8>, report: &Report, style: &Style, row: &Row, total: u64) {
        let (spec, Some(graph), Some(&tree)) = (&report.spec, &report.spec.graph, self.trees.get(&row.key)) else {
            return;
        };
        let least = |onward: u64| match graph.kind {
            GraphKind::Fractal => (onward as f64 * (graph.threshold / 100.0)).ceil() as u64,
            _ => graph.least(total),
        };
        let root = self.trie.tree(tree, &least);
        let mut printer =
            Printer { out, forest: self, graph, catalog: &report.catalog, style, margin: MARGIN, pipes: Vec::new() };
        match graph.kind {
            GraphKind::Flat | GraphKind::Folded => printer.paths(&root, total),
            GraphKind::Graph | GraphKind::Fractal => {
                // Under a table that starts with the symbol, the first frame would only repeat it.
                let starts_with_symbol = spec.request.fields.is_none()
                    && spec.request.sort.as_ref().is_some_and(|sort| sort.starts_with("sym"));
                // But a function that was inlined into the row's is news.
                let first = root.children.first().and_then(|trunk| trunk.nodes.first());
                let function_of = |site: Site| site.target().ok().map(|(function, _)| function);
                let is_news = first.and_then(|&node| function_of(self.nodes[node as usize])).is_some_and(|first| {
                    report.catalog.function(first).inlined && Some(first) != function_of(row.key.site)
                });
                printer.tree(&root, row.weight(spec.children), total, starts_with_symbol && !is_news);
            }
        }
    }
}

struct Printer<'a> {
    out: &'a mut Vec<u8>,
    forest: &'a Forest,
    graph: &'a GraphSpec,
    catalog: &'a Catalog,
    style: &'a Style,
    margin: usize,
    /// For each level that is open, whether its line goes on down.
    pipes: Vec<bool>,
}

impl Printer<'_> {
    fn name(&mut self, node: u32) {
        let site = self.forest.nodes[node as usize];
        match site.target() {
            Ok((function, _)) if site.source == 0 => function_name(self.out, self.catalog, function),
            Ok((function, _)) => {
                self.out
                    .bytes(self.catalog.function_name(function).safe())
                    .bytes(" ")
                    .bytes(self.catalog.text(TextId(site.source)).safe());
                self.out.bytes(if self.catalog.function(function).inlined { " (inlined)" } else { "" });
            }
            Err(address) => _ = self.out.address(address),
        }
    }

    fn value(&mut self, weight: Weight, total: u64) {
        match self.graph.value {
            GraphValue::Percent => _ = share(self.out, percent(weight.period, total), 0, self.style.colour),
            GraphValue::Period => _ = self.out.decimal(weight.period),
            GraphValue::Count => _ = self.out.decimal(weight.samples),
        }
    }

    /// The heavier first, and equal ones by name.
    fn compare(&self, a: (Weight, &[u32]), b: (Weight, &[u32])) -> Ordering {
        let nodes = &self.forest.nodes;
        let differing = a.1.iter().zip(b.1).find(|(a, b)| a != b);
        let by_name = || {
            differing.map_or(a.1.len().cmp(&b.1.len()), |(&a, &b)| {
                nodes[a as usize].compare(nodes[b as usize], self.catalog)
            })
        };
        b.0.period.cmp(&a.0.period).then_with(by_name)
    }

    fn paths(&mut self, root: &Branch, total: u64) {
        let (mut paths, mut pending, least) = (Vec::new(), vec![(root, 0)], self.graph.least(total));
        let mut path = Vec::new();
        while let Some((branch, depth)) = pending.pop() {
            path.truncate(depth);
            path.extend_from_slice(&branch.nodes);
            if branch.ended.samples > 0 && branch.ended.period >= least {
                // A flat entry is ranked by the stacks that end with it, but perf prints it with those that go on.
                let shown = if self.graph.kind == GraphKind::Flat { branch.weight } else { branch.ended };
                paths.push((branch.ended, path.clone(), shown));
            }
            pending.extend(branch.children.iter().map(|child| (child, path.len())));
        }
        paths.sort_unstable_by(|a, b| self.compare((a.0, &a.1), (b.0, &b.1)));
        let (before, first, between, after) = match self.graph.kind {
            GraphKind::Flat => ("           ", "\n                ", "\n                ", "\n\n"),
            _ => ("", " ", self.style.separator.as_deref().unwrap_or(";"), "\n"),
        };
        for (_, nodes, weight) in paths.into_iter().take(self.graph.limit) {
            self.out.bytes(before);
            self.value(weight, total);
            for (index, node) in nodes.into_iter().enumerate() {
                self.out.bytes(if index == 0 { first } else { between });
                self.name(node);
            }
            self.out.bytes(after);
        }
    }

    fn tree(&mut self, root: &Branch, row: Weight, total: u64, skip_first: bool) {
        let (start, mut top) = (self.out.len(), root);
        // A lone trunk that holds all of the row needs no percentage.
        if let [trunk] = &root.children[..]
            && trunk.weight.period == row.period
        {
            for (index, &node) in trunk.nodes[usize::from(skip_first)..].iter().take(self.graph.limit).enumerate() {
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
        self.children(
            top,
            if self.graph.kind == GraphKind::Fractal { row } else { Weight { samples: 0, period: total } },
        );
        if self.out.len() > start {
            self.out.bytes("\n");
        }
    }

    fn children(&mut self, parent: &Branch, whole: Weight) {
        let fractal = self.graph.kind == GraphKind::Fractal;
        let mut children: Vec<_> = parent.children.iter().collect();
        children.sort_unstable_by(|a, b| self.compare((a.weight, &a.nodes), (b.weight, &b.nodes)));
        let (mut rest, depth) = (whole, self.pipes.len());
        self.pipes.push(true);
        for (index, child) in children.iter().enumerate().take(self.graph.limit) {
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
            super::deeper(|| self.children(child, if fractal { child.onward } else { whole }));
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
