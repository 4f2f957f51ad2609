//! The call trees of some rows of a table.

use std::ops::Range;
use std::sync::Arc;

use fastreport_passes::model::{Catalog, Error, Interner};
use fastreport_passes::pass2::{Memo, Pass};
use fastreport_passes::recording::Recording;
use fastreport_passes::session::CancelToken;
use fastreport_profile::Weight;
use foldhash::{HashMap, HashSet};

use super::collect::{Collector, Frequent, Plan, Reach};
use super::heavy_paths::{HeavyPaths, Share};
use super::ids::{NodeId, TreeId};
use super::pieces::{Collected, Pieces, budget};
use super::recorded::Recorded;
use super::trie::Forest;
use super::walk::{CallTree, TreeWalk};
use crate::table::layout::{FrameKeys, Layout, RowKey, TotalKey};
use crate::table::sums::Counts;
use crate::table::{Column, GraphOptions, Measure, Order, Row, RowId, Section, SymbolKey, Table, TableSpec};

pub struct CallTrees {
    pub options: GraphOptions,
    order: Order,
    catalog: Arc<Catalog>,
    trees: HashMap<RowKey, TreeId>,
    /// No row with a smaller period has a tree, which spares most rows the search.
    least_period: u64,
    /// By [`NodeId`].
    frames: Vec<SymbolKey>,
    forest: Forest,
}

/// What the reading that counted a table leaves for its graphs.
pub(crate) struct FirstReading<'a> {
    /// The rows of the [`bounding_layout`].
    pub bounds: Option<Counts<'a>>,
    pub memo: Option<Memo>,
    pub recorded: Option<Recorded>,
}

/// Which trees of some chosen rows are wanted.
pub struct TreeQuery {
    pub options: GraphOptions,
    /// Whether a tree holds the whole stacks of the row's own samples, rather than every stack from the row on.
    pub own_samples_only: bool,
    pub cancel: CancelToken,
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
        let cancel = table.spec.query.cancel.clone();
        Self::of_query(recordings, table, rows, TreeQuery { options, own_samples_only: false, cancel })
    }

    /// [`Self::of_rows`], for a table that is asked many times.
    pub fn of_query(recordings: &[Recording], table: &Table, rows: &[RowId], wanted: TreeQuery) -> Result<Self, Error> {
        let TreeQuery { options, own_samples_only, cancel } = wanted;
        let rows = rows.iter().map(|&id| (table.row(id), None));
        let reach = if own_samples_only { Reach::OwnSamples } else { Reach::FromTheRow };
        Self::collect(recordings, table, rows, options, reach, Frequent::Any, &Pass { cancel, ..table.spec.pass(true) })
    }

    /// perf's graphs, for the rows that are above the threshold.
    pub(crate) fn of_large_rows(
        recordings: &[Recording],
        table: &Table,
        options: GraphOptions,
        FirstReading { bounds, memo, recorded }: FirstReading<'_>,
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
                    functions.filter(|row| is_large(&row.key, row.sums.children.period)).map(|row| row.key).collect(),
                )
            }
            None if options.prunes_by_total() => Frequent::WithTrees,
            None => Frequent::Any,
        };
        let children = table.spec.children;
        let sections = table.sections.iter();
        let rows = sections
            .flat_map(|section| section.levels[table.last_level()].rows.range(table.ranks_down_to(section, smallest)));
        let large = Vec::from_iter(rows.filter(|row| is_large(&row.key, row.weight(children).period)));
        let large = large.into_iter().map(|row| {
            let least = least[&contexts.total_key(row.key.context)];
            (row, options.prunes_by_total().then_some(Share { least, of: row.weight(children).period }))
        });
        let keys = HashSet::from_iter(large.clone().map(|(row, _)| row.key));
        if let Some(recorded) = recorded.filter(|recorded| recorded.holds(&keys)) {
            let catalog = table.catalog.clone();
            let nodes = Interner::default();
            let progress = &recordings[0].session.progress;
            let (trees, forest) =
                progress.phase_on_pool("graphs", || recorded.into_trees(&keys, smallest, &nodes, &catalog));
            return Ok(Self {
                options,
                order: Order::CallersFirst,
                catalog,
                trees,
                least_period: smallest,
                frames: nodes.into_keys(),
                forest,
            });
        }
        let reach = if children { Reach::OwnSamplesAndChildren } else { Reach::OwnSamples };
        let pass = Pass { memo, ..table.spec.pass(true) };
        Self::collect(recordings, table, large, options, reach, frequent, &pass)
    }

    /// If each of the `rows` comes with the share of it that a path must have, memory is bounded.
    fn collect<'r>(
        recordings: &[Recording],
        table: &Table,
        rows: impl Iterator<Item = (&'r Row, Option<Share>)>,
        options: GraphOptions,
        reach: Reach,
        frequent: Frequent,
        pass: &Pass,
    ) -> Result<Self, Error> {
        let order = options.order.unwrap_or(table.spec.stack_order);
        let mut trees = HashMap::default();
        let mut ids = TreeId::all();
        let mut shares = Vec::new();
        let mut least_period = u64::MAX;
        for (row @ &Row { key, .. }, share) in rows {
            least_period = least_period.min(larger_period(row));
            if !trees.contains_key(&key) {
                trees.extend(ids.next().map(|id| (key, id)));
                shares.push(share);
            }
        }
        let session = &recordings[0].session;
        let shares: Option<Vec<_>> = shares.into_iter().collect();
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
        };
        let mut pieces = Pieces::new(budget(session), shares.map(HeavyPaths::new));
        let trie = loop {
            for recording in if trees.is_empty() { &[] } else { recordings } {
                recording
                    .while_open(|open| table.spec.query.run(open, pass, || Collector::new(&plan, &pieces, open)))?;
            }
            match session.progress.phase_on_pool("graphs", || pieces.finish(&plan.tokens, trees.len() + 1)) {
                Collected::Whole(trie) => break trie,
                Collected::ReadAgain(emptied) => pieces = *emptied,
            }
        };
        let frames = plan.nodes.into_keys();
        Ok(Self {
            options,
            order,
            catalog: table.catalog.clone(),
            trees,
            least_period,
            frames,
            forest: Forest(vec![trie]),
        })
    }

    #[inline]
    pub fn has_tree(&self, row: &Row) -> bool {
        larger_period(row) >= self.least_period && self.trees.contains_key(&row.key)
    }

    /// The ranks of the first rows of a section's last level. No later one has a tree.
    pub fn ranks_with_trees(&self, table: &Table, section: &Section) -> Range<usize> {
        table.ranks_down_to(section, self.least_period)
    }

    /// A row's tree, without what is under the threshold. `total` is what its section's shares are taken of.
    pub fn walk(&self, row: &Row, total: Weight) -> Option<TreeWalk<'_>> {
        let tree = *self.trees.get(&row.key)?;
        Some(TreeWalk {
            tries: &self.forest.0,
            tree,
            frames: &self.frames,
            catalog: &self.catalog,
            options: self.options,
            total,
        })
    }

    /// The same, held whole.
    pub fn tree(&self, row: &Row, total: Weight) -> Option<CallTree> {
        Some(self.walk(row, total)?.whole())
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
        let depth = |row: &Row| self.trees.get(&row.key).map_or(0, |&tree| self.forest.depth(tree)) as isize;
        let place = |row: &Row| {
            (row.sums.own.period > 0, if self.order == Order::CallersFirst { -depth(row) } else { depth(row) })
        };
        for level in table.sections.iter_mut().filter_map(|section| section.levels.last_mut()) {
            let with_trees = level.rows.iter().take_while(|row| self.has_tree(row)).count();
            level.rows.sort_ties(with_trees, |a, b| a.sums.children.period == b.sums.children.period, place);
        }
    }
}

/// With Children if the table has any, as those include Self.
fn larger_period(row: &Row) -> u64 {
    row.sums.children.period.max(row.sums.own.period)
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
