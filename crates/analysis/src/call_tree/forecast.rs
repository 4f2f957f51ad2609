//! Telling beforehand which rows will be large enough for a tree, so that one reading serves the table and its trees.
//!
//! A glimpse of each chunk gives the *candidates*: the rows that come anywhere near the threshold. If a row that is no
//! candidate reaches it after all, or if the stacks outgrow their memory, the samples are read again. The trees are
//! exact either way.

use std::sync::{OnceLock, PoisonError, RwLock};

use fastreport_passes::model::Interner;
use fastreport_passes::pass2::{Glance, Pass};
use fastreport_passes::recording::Recording;
use foldhash::HashMap;

use super::ids::TreeId;
use super::pieces::budget;
use crate::stack_sums::StackSums;
use crate::table::count::Counter;
use crate::table::layout::RowKey;
use crate::table::sums::Counts;
use crate::table::{GraphKey, GraphKind, GraphOptions, Order, Row, SymbolKey, TableSpec};

/// A candidate has at least this part of the threshold in the glimpses.
const MARGIN: f64 = 1.0 / 8.0;
/// How many glimpses a row at the threshold should fill. With fewer than the least, it is too often missed.
const LEAST_GLIMPSES: f64 = 1.0;
const ENOUGH_GLIMPSES: f64 = 16.0;
/// With a bit for each of some thousand candidates, few other rows pass.
const SIEVE_WORDS: usize = 1 << 10;
/// Workers repeat each other's long stacks, so with this many the stacks may take twice the memory.
const THREADS_PER_BUDGET: usize = 32;

pub(crate) struct Forecast {
    /// The candidates. The token of a named one is the slot of its tree.
    pub(super) trees: HashMap<RowKey, TreeId>,
    /// A bit for the hash of each, which spares most rows the search.
    sieve: Box<[u64; SIEVE_WORDS]>,
    /// A row without a name shows by its run-time address, which may differ from process to process. These
    /// tokens are numbered after the slots.
    pub(super) unnamed: Interner<(TreeId, SymbolKey)>,
    /// Stacks of words, by the slot of the tree of the sample's own row.
    pub(super) stacks: StackSums,
    most_bytes: usize,
}

/// The workers of the table's reading make the forecast together, as they start.
pub(crate) struct Forecaster<'a> {
    recording: &'a Recording,
    spec: &'a TableSpec,
    /// The part of a total that the threshold is.
    share: f64,
    glance: Glance<'a>,
    /// Those who glimpse hold it for reading, so it can be taken only once they are done.
    draft: RwLock<Option<Draft<'a>>>,
    forecast: OnceLock<Forecast>,
}

/// Its tables are made off the pool, where they can [count on all workers](fastreport_parallel::own_workers).
struct Draft<'a> {
    glimpsed: Counts<'a>,
    stacks: StackSums,
}

impl<'a> Forecaster<'a> {
    /// For the usual graphs, where the recording is large enough to tell. `counts` are the table's, with Children and a
    /// row for each function.
    pub fn new(recording: &'a Recording, spec: &'a TableSpec, counts: &Counts<'a>, pass: &'a Pass) -> Option<Self> {
        let is_usual = |options: &GraphOptions| {
            options.kind == GraphKind::Graph
                && options.prunes_by_total()
                && options.key == GraphKey::Function
                && spec.stack_order == Order::CallersFirst
        };
        let share = spec.call_graphs.filter(is_usual)?.threshold / 100.0;
        let [least, most] = [LEAST_GLIMPSES, ENOUGH_GLIMPSES].map(|glimpses| (glimpses / share).ceil() as usize);
        let glance = Glance::new(recording, pass, least, most)?;
        let draft = RwLock::new(Some(Draft { glimpsed: Counts::like(counts), stacks: StackSums::default() }));
        Some(Self { recording, spec, share, glance, draft, forecast: OnceLock::new() })
    }

    /// Takes glimpses while any are left, and waits for the workers that are taking the last. Nothing here may use the
    /// pool: a job that was stolen meanwhile would come here too, and wait for itself.
    pub fn forecast(&self) -> &Forecast {
        if let Some(Draft { glimpsed, .. }) = &*self.draft.read().unwrap_or_else(PoisonError::into_inner) {
            let counter = || self.spec.query.sink(self.recording, Counter::new(glimpsed, self.spec, self.recording));
            // The reading itself comes to the same chunks, and tells what is wrong with them.
            _ = self.glance.take_part(counter);
        }
        self.forecast.get_or_init(|| {
            let draft = self.draft.write().unwrap_or_else(PoisonError::into_inner).take();
            let budget = budget(&self.recording.session);
            let (candidates, stacks) =
                draft.map(|draft| (self.candidates(draft.glimpsed), draft.stacks)).unwrap_or_default();
            let mut sieve = Box::new([0; _]);
            candidates.iter().map(sieve_bit).for_each(|(word, bit)| sieve[word] |= bit);
            Forecast {
                trees: candidates.iter().map(|row| row.key).zip(TreeId::all()).collect(),
                sieve,
                unnamed: Interner::default(),
                stacks,
                most_bytes: budget + budget / THREADS_PER_BUDGET * rayon::current_num_threads(),
            }
        })
    }

    fn candidates(&self, counts: Counts<'_>) -> Vec<Row> {
        let contexts = &counts.layout.contexts;
        let (shards, totals) = counts.finish();
        let least_of = |context| {
            let totals = totals.get(&contexts.total_key(context)).copied().unwrap_or_default();
            totals.whole(self.spec.asked.relative).period as f64 * self.share * MARGIN
        };
        let least = Vec::from_iter(contexts.all().map(least_of));
        let is_candidate = |row: &&Row| row.sums.children.period as f64 >= least[row.key.context.0 as usize];
        shards.iter().flatten().filter(is_candidate).copied().collect()
    }

    /// Once the reading is over. One that was given up is freed.
    pub fn into_forecast(self) -> Option<Forecast> {
        self.forecast.into_inner().filter(|forecast| !forecast.is_given_up())
    }
}

#[inline(always)]
fn sieve_bit(row: &Row) -> (usize, u64) {
    ((row.hash / u64::BITS) as usize % SIEVE_WORDS, 1 << (row.hash % u64::BITS))
}

impl Forecast {
    /// The tree of one of the table's rows, if it is a candidate.
    #[inline(always)]
    pub(super) fn tree_of(&self, row: &Row) -> Option<TreeId> {
        let (word, bit) = sieve_bit(row);
        if self.sieve[word] & bit == 0 { None } else { self.trees.get(&row.key).copied() }
    }

    /// One for each tree, and the unused one.
    #[inline]
    pub(super) fn slots(&self) -> usize {
        self.trees.len() + 1
    }

    /// Whether the stacks have outgrown their memory. That lasts.
    #[inline]
    pub(super) fn is_given_up(&self) -> bool {
        self.stacks.bytes() > self.most_bytes
    }
}
