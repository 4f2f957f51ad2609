//! A call tree as a list of frames, and as an outline whose branches open and close.

use std::iter;

use fastreport_analysis::call_tree::{CallTree, CallTrees};
use fastreport_analysis::table::SymbolKey;
use fastreport_passes::model::Catalog;
use fastreport_profile::Weight;
use ratatui::text::{Line, Span};

use crate::look::{FAINT, Look};
use crate::names;

/// Depth first, the heavier before the lighter. The first node is the row that the tree is of.
pub struct Tree {
    pub nodes: Vec<Node>,
}

#[derive(Clone, Copy)]
pub struct Node {
    pub frame: SymbolKey,
    pub weight: Weight,
    pub parent: Option<usize>,
    /// The first node that is not below this one.
    end: usize,
}

impl Tree {
    pub fn new(trees: &CallTrees, top: &CallTree, row: SymbolKey, weight: Weight) -> Self {
        let mut nodes = vec![Node { frame: row, weight, parent: None, end: 0 }];
        // The stacks of a function start with its own frame, unless they start in what is inlined into it.
        let is_the_row = |branch: &CallTree| {
            row.function().is_some()
                && branch.nodes.first().map(|&node| trees.frame(node).function()) == Some(row.function())
        };
        let mut pending: Vec<_> = top.children.iter().rev().map(|branch| (0, branch, is_the_row(branch))).collect();
        while let Some((mut parent, branch, skips_first)) = pending.pop() {
            for &node in &branch.nodes[usize::from(skips_first)..] {
                nodes.push(Node { frame: trees.frame(node), weight: branch.weight, parent: Some(parent), end: 0 });
                parent = nodes.len() - 1;
            }
            pending.extend(branch.children.iter().rev().map(|child| (parent, child, false)));
        }
        for index in (0..nodes.len()).rev() {
            nodes[index].end = nodes[index].end.max(index + 1);
            if let Some(parent) = nodes[index].parent {
                nodes[parent].end = nodes[parent].end.max(nodes[index].end);
            }
        }
        Self { nodes }
    }

    pub fn children(&self, parent: usize) -> impl Iterator<Item = usize> {
        let end = self.nodes[parent].end;
        let within = move |index: usize| (index < end).then_some(index);
        iter::successors(within(parent + 1), move |&child| within(self.nodes[child].end))
    }
}

pub struct Outline {
    tree: Tree,
    is_open: Vec<bool>,
    /// A frame is indented under the one before only where either has siblings, so a long chain stays narrow.
    indents: Vec<usize>,
    /// The nodes that show.
    lines: Vec<usize>,
}

impl Outline {
    /// It shows the first level.
    pub fn new(tree: Tree) -> Self {
        let mut indents = vec![0; tree.nodes.len()];
        let mut has_siblings = vec![false; tree.nodes.len()];
        for parent in 0..tree.nodes.len() {
            let forks = tree.children(parent).count() > 1;
            for child in tree.children(parent) {
                has_siblings[child] = forks;
                indents[child] = indents[parent] + usize::from(parent > 0 && (forks || has_siblings[parent]));
            }
        }
        let mut outline = Self { is_open: vec![false; tree.nodes.len()], indents, tree, lines: Vec::new() };
        outline.open_chain(0);
        outline
    }

    pub fn len(&self) -> usize {
        self.lines.len()
    }

    pub fn frame(&self, line: usize) -> SymbolKey {
        self.tree.nodes[self.lines[line]].frame
    }

    pub fn toggle(&mut self, line: usize) {
        let node = self.lines[line];
        if self.is_open[node] {
            self.is_open[node] = false;
            self.list();
        } else {
            self.open_chain(node);
        }
    }

    /// Opens or closes all that is below a line, or without one the whole tree.
    pub fn set_all(&mut self, line: Option<usize>, is_open: bool) {
        let node = line.map_or(0, |line| self.lines[line]);
        self.is_open[node..self.tree.nodes[node].end].fill(is_open);
        self.is_open[0] = true;
        self.list();
    }

    /// Opens a node, and those after it as far as there is no choice.
    fn open_chain(&mut self, mut node: usize) {
        self.is_open[node] = true;
        while self.tree.children(node).count() == 1 {
            node += 1;
            self.is_open[node] = true;
        }
        self.list();
    }

    fn list(&mut self) {
        self.lines.clear();
        let mut node = 1;
        while node < self.tree.nodes.len() {
            self.lines.push(node);
            node = if self.is_open[node] { node + 1 } else { self.tree.nodes[node].end };
        }
    }

    /// Shares are of `total`.
    pub fn line(&self, line: usize, total: Weight, catalog: &Catalog, look: Look, width: usize) -> Line<'static> {
        let index = self.lines[line];
        let node = &self.tree.nodes[index];
        let mark = match (node.end > index + 1, self.is_open[index]) {
            (false, _) => ' ',
            (true, false) => '+',
            (true, true) => '-',
        };
        let indent = (3 + 2 * self.indents[index]).min(width / 3);
        let is_inlined = node.frame.function().is_some_and(|function| catalog.function(function).inlined);
        let remark = match node.frame.source {
            source if !catalog.text(source).safe().is_empty() => catalog.text(source).safe_string(),
            _ if is_inlined => "(inlined)".to_owned(),
            _ => catalog.text(node.frame.object_name()).safe_string(),
        };
        let room = width.saturating_sub(indent + 9 + if is_inlined { 11 } else { 0 });
        Line::from(vec![
            Span::raw(format!("{:indent$}{mark}", "")),
            look.share(node.weight.period, total.period, 7),
            Span::raw(format!(" {}", look.name(&names::of_frame(node.frame, catalog), room))),
            Span::styled(format!("  {remark}"), FAINT),
        ])
    }
}
