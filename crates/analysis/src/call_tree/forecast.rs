//! Telling beforehand which rows will be large enough for a tree, so that one reading serves the table and its trees.
//!
//! A glimpse of each chunk gives the *candidates*: the rows that come anywhere near the threshold. If a row that is no
//! candidate reaches it after all, or if the stacks outgrow their memory, the samples are read again. The trees are
//! exact either way.

use fastreport_passes::model::{Error, Interner};
use fastreport_passes::pass2::{self, Pass};
use fastreport_passes::recording::Recording;
use foldhash::HashMap;

use super::ids::TreeId;
use super::pieces::budget;
use crate::stack_sums::StackSums;
use crate::table::count::Counter;
use crate::table::layout::{Layout, RowKey};
use crate::table::sums::Counts;
use crate::table::{GraphKey, GraphKind, Order, Row, SymbolKey, TableSpec};

/// A candidate has at least this part of the threshold in the glimpses.
const MARGIN: f64 = 1.0 / 8.0;
/// How many glimpses a row at the threshold should fill. With fewer than the least, it is too often missed.
const LEAST_GLIMPSES: f64 = 1.0;
const ENOUGH_GLIMPSES: f64 = 16.0;
/// Workers repeat each other's long stacks, so with this many the stacks may take twice the memory.
const THREADS_PER_BUDGET: usize = 32;

pub(crate) struct Forecast {
    /// The candidates. The token of a named one is the slot of its tree.
    pub(super) trees: HashMap<RowKey, TreeId>,
    /// A row without a name shows by its run-time address, which may differ from process to process. These
    /// tokens are numbered after the slots.
    pub(super) unnamed: Interner<(TreeId, SymbolKey)>,
    /// Stacks of words, by the slot of the tree of the sample's own row.
    pub(super) stacks: StackSums,
    most_bytes: usize,
}

impl Forecast {
    /// For the usual graphs, where the recording is large enough to tell. `layout` has Children and a row for each
    /// function.
    pub fn of(recording: &Recording, spec: &TableSpec, layout: &Layout, pass: &Pass) -> Result<Option<Self>, Error> {
        let Some(options) = spec.call_graphs else { return Ok(None) };
        let is_usual = options.kind == GraphKind::Graph
            && options.key == GraphKey::Function
            && spec.stack_order == Order::CallersFirst;
        let share = options.threshold / 100.0;
        if !is_usual || (pass2::possible_glimpses(recording, pass) as f64) * share < LEAST_GLIMPSES {
            return Ok(None);
        }
        let counts = Counts::new(layout);
        let glance = Pass { glimpses: Some((ENOUGH_GLIMPSES / share) as usize), memo: None, ..pass.clone() };
        spec.query.run(recording, &glance, || Counter::new(&counts, spec, recording))?;
        let (shards, totals) = counts.finish();
        let rows = shards.into_iter().flatten();
        let candidates = rows.filter(|Row { key, sums, .. }| {
            let totals = totals.get(&layout.contexts.total_key(key.context)).copied().unwrap_or_default();
            let total = if spec.asked.relative { totals.shown } else { totals.all };
            sums.children.period as f64 >= total.period as f64 * share * MARGIN
        });
        let budget = budget(&recording.session);
        Ok(Some(Self {
            trees: candidates.map(|row| row.key).zip(TreeId::all()).collect(),
            unnamed: Interner::default(),
            stacks: StackSums::default(),
            most_bytes: budget + budget / THREADS_PER_BUDGET * rayon::current_num_threads(),
        }))
    }

    /// One for each tree, and the unused one.
    #[inline]
    pub(super) fn slots(&self) -> usize {
        self.trees.len() + 1
    }

    /// Whether the stacks have outgrown their memory. That lasts.
    #[inline]
    pub fn is_given_up(&self) -> bool {
        self.stacks.bytes() > self.most_bytes
    }
}
