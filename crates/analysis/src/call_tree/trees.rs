//! The call trees of some rows of a table.

use std::cmp::Ordering;
use std::sync::Arc;

use fastreport_passes::model::{Catalog, Error, Interner};
use fastreport_passes::pass2;
use fastreport_passes::recording::Recording;
use fastreport_profile::Weight;
use foldhash::HashMap;

use super::collect::{Collector, Frequent, Plan, Reach};
use super::ids::{NodeId, TreeId};
use super::pieces::Pieces;
use super::trie::{CallTree, Trie};
use crate::table::layout::{FrameKeys, Layout, RowKey, TotalKey};
use crate::table::sums::Counts;
use crate::table::{Column, GraphKind, GraphOptions, Measure, Order, Row, RowId, Section, SymbolKey, Table, TableSpec};

pub struct CallTrees {
    pub options: GraphOptions,
    order: Order,
    catalog: Arc<Catalog>,
    trees: HashMap<RowKey, TreeId>,
    /// By [`NodeId`].
    frames: Vec<SymbolKey>,
    trie: Trie,
}

/// A path from the top of a tree to where some stacks end.
pub struct CallPath {
    pub nodes: Vec<NodeId>,
    /// The stacks that end with it.
    pub ended: Weight,
    /// Those, and the ones that go on beyond it.
    pub weight: Weight,
}

impl CallTrees {
    /// Reads the recordings again for the callees or callers of any `rows` of a table's last level, however small. Each
    /// tree starts at its row's own frame, and holds every stack that the row is on. In a section of several events,
    /// they are those of the first event that the row has.
    pub fn of_rows(
        recordings: &[Recording],
        table: &Table,
        rows: &[RowId],
        options: GraphOptions,
    ) -> Result<Self, Error> {
        let keys = rows.iter().map(|&id| table.row(id).key);
        let order = options.order.unwrap_or(table.spec.stack_order);
        Self::collect(recordings, table, keys, options, order, Reach::FromTheRow, Frequent::Any)
    }

    /// perf's graphs, for the rows that are above the threshold. `bounds` are the rows of the [`bounding_layout`].
    pub(crate) fn of_large_rows(
        recordings: &[Recording],
        table: &Table,
        options: GraphOptions,
        bounds: Option<Counts<'_>>,
    ) -> Result<Self, Error> {
        // Only the first event of a section has graphs.
        let least_of = |section: &Section| {
            (
                TotalKey { event: section.group.events[0].0, split: section.split },
                options.least(section.totals[0].period),
            )
        };
        let least: HashMap<_, _> = table.sections.iter().map(least_of).collect();
        let smallest = least.values().copied().min().unwrap_or(0);
        let contexts = &table.layouts[table.last_level()].contexts;
        let is_large = |key: &RowKey, period: u64| {
            period >= smallest && least.get(&contexts.total_key(key.context)).is_some_and(|&least| period >= least)
        };
        let frequent = match bounds {
            Some(bounds) => {
                let functions = bounds.finish().0.into_iter().flatten();
                Frequent::Listed(
                    functions.filter(|(key, sums)| is_large(key, sums.children.period)).map(|(key, _)| key).collect(),
                )
            }
            None if options.prunes_by_total() => Frequent::WithTrees,
            None => Frequent::Any,
        };
        let children = table.spec.children;
        let rows = table.sections.iter().flat_map(|section| &section.levels[table.last_level()].rows);
        let large = rows.filter(|row| is_large(&row.key, row.weight(children).period)).map(|row| row.key);
        let reach = if children { Reach::OwnSamplesAndChildren } else { Reach::OwnSamples };
        Self::collect(recordings, table, large, options, table.spec.stack_order, reach, frequent)
    }

    fn collect(
        recordings: &[Recording],
        table: &Table,
        rows: impl Iterator<Item = RowKey>,
        options: GraphOptions,
        order: Order,
        reach: Reach,
        frequent: Frequent,
    ) -> Result<Self, Error> {
        let mut trees = HashMap::default();
        let mut ids = TreeId::all();
        for key in rows {
            if !trees.contains_key(&key) {
                trees.extend(ids.next().map(|id| (key, id)));
            }
        }
        let plan = Plan {
            spec: &table.spec,
            layout: &table.layouts[table.last_level()],
            options,
            order,
            reach,
            trees: &trees,
            frequent,
            contexts: trees.keys().map(|key| key.context).collect(),
            nodes: Interner::default(),
            tokens: Interner::default(),
            pieces: Pieces::new(),
        };
        if !trees.is_empty() {
            let pass = table.spec.query.pass(true);
            for recording in recordings {
                pass2::run(recording, &pass, || Collector::new(&plan, recording))?;
            }
        }
        let Plan { nodes, tokens, pieces, .. } = plan;
        let trie =
            recordings[0].session.progress.phase("graphs", 0, || Trie::new(pieces, tokens.into_values(), trees.len()));
        Ok(Self { options, order, catalog: table.catalog.clone(), trees, frames: nodes.into_values(), trie })
    }

    pub fn has_tree(&self, row: &Row) -> bool {
        self.trees.contains_key(&row.key)
    }

    /// A row's tree, without what is under the threshold. `total` is what its section's shares are taken of.
    pub fn tree(&self, row: &Row, total: Weight) -> Option<CallTree> {
        let least = |onward: u64| match self.options.kind {
            GraphKind::Fractal => (onward as f64 * (self.options.threshold / 100.0)).ceil() as u64,
            _ => self.options.least(total.period),
        };
        let mut root = self.trie.tree(*self.trees.get(&row.key)?, &least);
        let mut pending = vec![&mut root];
        while let Some(tree) = pending.pop() {
            tree.children.sort_unstable_by(|a, b| {
                b.weight.period.cmp(&a.weight.period).then_with(|| self.compare(&a.nodes, &b.nodes))
            });
            pending.extend(&mut tree.children);
        }
        Some(root)
    }

    /// The paths of a tree that enough stacks end with, the heavier first. Only flat and folded graphs know their ends.
    pub fn paths(&self, root: &CallTree, total: Weight) -> Vec<CallPath> {
        let least = self.options.least(total.period);
        let mut paths = Vec::new();
        let mut pending = vec![(root, 0)];
        let mut nodes = Vec::new();
        while let Some((tree, depth)) = pending.pop() {
            nodes.truncate(depth);
            nodes.extend_from_slice(&tree.nodes);
            if tree.ended.samples > 0 && tree.ended.period >= least {
                paths.push(CallPath { nodes: nodes.clone(), ended: tree.ended, weight: tree.weight });
            }
            pending.extend(tree.children.iter().map(|child| (child, nodes.len())));
        }
        paths.sort_unstable_by(|a, b| {
            b.ended.period.cmp(&a.ended.period).then_with(|| self.compare(&a.nodes, &b.nodes))
        });
        paths
    }

    /// A frame's object, and its function or else its run-time address. It has a source line if the trees go by those.
    pub fn frame(&self, node: NodeId) -> SymbolKey {
        self.frames[node.0 as usize]
    }

    /// Among rows with the same Children, puts callers before the functions that they call.
    pub(crate) fn order_ties(&self, table: &mut Table) {
        if table.spec.order[0] != Column::Measure(Measure::Children) {
            return;
        }
        let depth = |row: &Row| self.trie.depth(self.trees[&row.key]) as isize;
        for level in table.sections.iter_mut().filter_map(|section| section.levels.last_mut()) {
            let with_trees = level.rows.iter().take_while(|row| self.has_tree(row)).count();
            for tied in level.rows[..with_trees].chunk_by_mut(|a, b| a.sums.children.period == b.sums.children.period) {
                tied.sort_by_key(|row| {
                    (row.sums.own.period > 0, if self.order == Order::CallersFirst { -depth(row) } else { depth(row) })
                });
            }
        }
    }

    /// By the names of the first frames that differ.
    fn compare(&self, a: &[NodeId], b: &[NodeId]) -> Ordering {
        let differing = a.iter().zip(b).find(|(a, b)| a != b);
        differing.map_or(a.len().cmp(&b.len()), |(&a, &b)| self.frame(a).compare(self.frame(b), &self.catalog))
    }
}

/// The extra rows to count beside a table's own, if those do not tell how often each function appears.
pub(crate) fn bounding_layout(spec: &TableSpec, layout: &Layout) -> Option<Layout> {
    let options = spec.call_graphs?;
    let hides_rows = spec.asked.percent_limit > Some(options.threshold) || spec.query.selection.symbol_part.is_some();
    let tells =
        layout.children && FrameKeys { dso: false, ..layout.frame_keys } == FrameKeys::BY_FUNCTION && !hides_rows;
    (options.prunes_by_total() && !tells).then(|| Layout {
        frame_keys: FrameKeys::BY_FUNCTION,
        children: true,
        ..layout.clone()
    })
}
