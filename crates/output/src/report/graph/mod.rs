//! Call graphs.
//!
//! A row's graph is made of its own samples' whole stacks and, with Children, of every other stack from the row's
//! first appearance on. Only frames that are above the threshold can show in any graph, and the first pass has told
//! which those are. So the second pass cuts each stack at the other frames, and keeps the distinct pieces. All graphs
//! are then cut from one trie of those pieces.

mod collect;
mod print;
mod spec;
mod trie;

use fastreport_engine::internal::{Error, Query, Recording};
use foldhash::HashMap;

use self::collect::{Collector, Frequent, Pieces, Plan};
pub use self::spec::{GraphKey, GraphKind, GraphSpec, GraphValue};
use self::trie::Trie;
use super::cell::Site;
use super::key::{Column, Measure};
use super::keyer::{FrameKeys, Layout, RowKey};
use super::rows::{Row, Section};
use super::spec::Spec;
use super::sums::Counts;

const BY_FUNCTION: FrameKeys = FrameKeys { dso: false, symbol: true, offset: false, line: false, file: false };

pub(super) struct Forest {
    /// The number of each row that may have a graph.
    trees: HashMap<RowKey, u32>,
    /// What each frame of a graph shows.
    nodes: Vec<Site>,
    trie: Trie,
}

impl Forest {
    pub fn has_graph(&self, row: &Row) -> bool {
        self.trees.contains_key(&row.key)
    }

    /// Among rows with the same Children, puts callers before the functions that they call.
    pub fn order_ties(&self, spec: &Spec, graph: &GraphSpec, section: &mut Section) {
        let Some(level) = section.levels.last_mut().filter(|_| spec.order[0] == Column::Measure(Measure::Children))
        else {
            return;
        };
        let with_graphs = level.rows.iter().take_while(|row| self.has_graph(row)).count();
        let depth = |row: &Row| self.trie.depths[self.trees[&row.key] as usize] as isize;
        for tied in level.rows[..with_graphs].chunk_by_mut(|a, b| a.sums.children.period == b.sums.children.period) {
            tied.sort_by_key(|row| {
                (row.sums.own.period > 0, if graph.callers_first { -depth(row) } else { depth(row) })
            });
        }
    }
}

/// Runs one more level of a walk through a graph, which can be as deep as the deepest stack.
fn deeper(level: impl FnOnce()) {
    stacker::maybe_grow(64 << 10, 1 << 20, level);
}

/// The extra rows to count in the first pass, if the report's own do not tell how often each function appears.
pub(super) fn bounding_layout(spec: &Spec, graph: &GraphSpec, layout: &Layout) -> Option<Layout> {
    let hides_rows = spec.request.percent_limit > Some(graph.threshold) || spec.request.symbol_part.is_some();
    let tells = layout.children && FrameKeys { dso: false, ..layout.frame_keys } == BY_FUNCTION && !hides_rows;
    let mut bounding = layout.clone();
    (bounding.frame_keys, bounding.children) = (BY_FUNCTION, true);
    (graph.prunes_by_total() && !tells).then_some(bounding)
}

pub(super) fn grow(
    recordings: &[Recording],
    spec: &Spec,
    graph: &GraphSpec,
    layout: &Layout,
    sections: &[Section],
    bounds: Option<Counts<'_>>,
    query: &Query,
) -> Result<Forest, Error> {
    // Only the first event of a table has graphs.
    let least_of =
        |section: &Section| ((section.group.events[0].0, section.split), graph.least(section.totals[0].period));
    let least: HashMap<_, _> = sections.iter().map(least_of).collect();
    let is_large = |key: &RowKey, period: u64| {
        let (event, _, split) = layout.contexts.table(key.context);
        least.get(&(event, split)).is_some_and(|&least| period >= least)
    };
    let rows = sections.iter().flat_map(|section| &section.levels[section.levels.len() - 1].rows);
    let smallest = least.values().copied().min().unwrap_or(0);
    let large = rows
        .map(|row| (row.key, row.weight(spec.children).period))
        .filter(|(key, period)| *period >= smallest && is_large(key, *period));
    let trees: HashMap<_, _> = large.map(|(key, _)| key).zip(0..).collect();

    let frequent = match bounds {
        Some(bounds) => Frequent::Listed(
            bounds
                .finish()
                .0
                .into_iter()
                .flatten()
                .filter(|(key, sums)| is_large(key, sums.children.period))
                .map(|(key, _)| key)
                .collect(),
        ),
        None if graph.prunes_by_total() => Frequent::WithTrees,
        None => Frequent::Any,
    };

    let (plan, pieces) = (Plan::new(spec, graph, layout, &trees, frequent), Pieces::new());
    let query = Query { stacks: true, ..query.clone() };
    for recording in recordings.iter().filter(|_| !trees.is_empty()) {
        recording.run(&query, || Collector::new(&plan, &pieces, recording))?;
    }
    let (nodes, tokens) = plan.finish();
    let trie = recordings[0].session.progress.phase("graphs", 0, || Trie::new(pieces, tokens, trees.len()));
    Ok(Forest { trees, nodes, trie })
}
