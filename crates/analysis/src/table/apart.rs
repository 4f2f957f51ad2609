//! The figures that few tables have: latency, and the longest wait. They are counted beside the rows, and only if a
//! column asks for them.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use fastreport_format::Branch;
use fastreport_passes::model::Sample;
use fastreport_passes::pass2::Sink;
use fastreport_passes::recording::Recording;
use fastreport_passes::resolve::{FrameCache, Locator};
use fastreport_passes::schedule::ThreadState;
use foldhash::HashMap;

use super::cell::Cell;
use super::count::Counter;
use super::key::Measure;
use super::keyer::Keyer;
use super::layout::{Layout, RowKey, TotalKey};
use super::result::Table;
use super::rows::{Figures, Row};
use super::sort::trim_and_sort;
use super::spec::TableSpec;
use super::sums::Counts;
use super::symbol_key::SymbolKey;
use crate::selection::FilterResult;

/// A worker hands in its longest waits once it has this many rows, or frames.
const LOCAL_ROWS: usize = 20_000;

/// The figures of each level of a table, from all workers.
pub(crate) struct Apart<'a> {
    /// The table's, but that it weighs samples by their latency.
    spec: TableSpec,
    levels: Vec<Level<'a>>,
}

struct Level<'a> {
    layout: &'a Layout,
    latency: Option<Counts<'a>>,
    longest: Option<Mutex<HashMap<RowKey, u64>>>,
}

impl<'a> Apart<'a> {
    pub fn new(spec: &TableSpec, layouts: &'a [Layout]) -> Self {
        let has_latency = spec.has_latency();
        let has_longest = spec.has(Measure::Longest);
        let level = |layout| Level {
            layout,
            latency: has_latency.then(|| Counts::new(layout)),
            longest: has_longest.then(Mutex::default),
        };
        let mut spec = spec.clone();
        spec.query.by_latency = true;
        Self { spec, levels: if has_latency || has_longest { layouts.iter().map(level).collect() } else { Vec::new() } }
    }

    pub fn sinks<'s>(&'s self, recording: &'s Recording) -> Vec<(Option<Counter<'s>>, Option<LongestWaits<'s>>)> {
        let sinks = |level: &'s Level<'a>| {
            let latency = level.latency.as_ref().map(|counts| Counter::new(counts, &self.spec, recording));
            let longest = level.longest.as_ref().map(|all| LongestWaits::new(all, &self.spec, level.layout, recording));
            (latency, longest)
        };
        self.levels.iter().map(sinks).collect()
    }

    /// Gives the table's rows their figures, and sorts them again.
    pub fn add_to(self, table: &mut Table) {
        for (depth, level) in self.levels.into_iter().enumerate() {
            let layout = level.layout;
            let contexts = &layout.contexts;
            // A row of several events has the context of just one of them.
            let identity = |key: &RowKey| (contexts.total_key(key.context), contexts.values(key.context), key.symbol);
            let mut figures = HashMap::<(TotalKey, &[Cell], SymbolKey), Figures>::default();
            let (shards, totals) = level.latency.map(Counts::finish).unwrap_or_default();
            for Row { key, sums, .. } in shards.iter().flatten().filter(|row| contexts.mode(row.key.context).is_none())
            {
                let row = figures.entry(identity(key)).or_default();
                row.latency = sums.own.period;
                row.children_latency = sums.children.period;
            }
            for (key, longest) in level.longest.unwrap_or_default().into_inner().unwrap_or_else(PoisonError::into_inner)
            {
                figures.entry(identity(&key)).or_default().longest = longest;
            }
            for section in &mut table.sections {
                let split = section.split;
                let events: Vec<_> = section.group.events.iter().map(|&(event, _)| TotalKey { event, split }).collect();
                let total = |event| {
                    let totals = totals.get(event).copied().unwrap_or_default();
                    totals.whole(table.spec.asked.relative).period
                };
                let rows = &mut section.levels[depth];
                rows.latency_totals = events.iter().map(total).collect();
                rows.set_figures(events.len(), |row, event| {
                    let (_, values, symbol) = identity(&row.key);
                    figures.get(&(events[event], values, symbol)).copied().unwrap_or_default()
                });
                let lists = std::mem::take(&mut rows.rows).into_lists();
                trim_and_sort(&table.spec, layout, &table.catalog, &section.totals, lists, rows);
            }
        }
    }
}

/// The rows that one frame counts for, as places in [`LocalRows::lists`].
#[derive(Clone, Copy, Default)]
struct FrameRows {
    start: u32,
    end: u32,
}

impl FrameRows {
    fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

#[derive(Default)]
struct LocalRows {
    indexes: HashMap<RowKey, u32>,
    longest: Vec<u64>,
    lists: Vec<u32>,
}

impl LocalRows {
    #[inline]
    fn index(&mut self, key: RowKey) -> u32 {
        *self.indexes.entry(key).or_insert_with(|| {
            self.longest.push(0);
            self.longest.len() as u32 - 1
        })
    }
}

/// Finds each row's longest wait. In a table with Children, those of its callees count too.
pub(crate) struct LongestWaits<'a> {
    all: &'a Mutex<HashMap<RowKey, u64>>,
    keyer: Keyer<'a>,
    frames: Option<FrameCache<FrameRows>>,
    rows: LocalRows,
}

impl<'a> LongestWaits<'a> {
    fn new(
        all: &'a Mutex<HashMap<RowKey, u64>>,
        spec: &'a TableSpec,
        layout: &'a Layout,
        recording: &'a Recording,
    ) -> Self {
        let frames = layout.children.then(|| FrameCache::new(13));
        Self { all, keyer: Keyer::new(spec, layout, recording), frames, rows: LocalRows::default() }
    }
}

impl Sink for LongestWaits<'_> {
    fn sample(&mut self, sample: &Sample<'_>, locator: &mut Locator<'_>) {
        let is_wait = !matches!(sample.scheduling.state, ThreadState::Running | ThreadState::Unknown);
        if !is_wait || self.keyer.filter.judge(sample, locator) != FilterResult::Shown {
            return;
        }
        if self.rows.longest.len().max(self.rows.lists.len() / 8) >= LOCAL_ROWS {
            self.finish();
        }
        let split = self.keyer.split(sample, locator);
        let context = self.keyer.context(sample, locator, split, &Branch::default());
        let symbols = self.keyer.symbols;
        let own = self.rows.index(RowKey { context, symbol: symbols.own(&sample.location, locator) }) as usize;
        let length = if sample.count > 1 { sample.scheduling.longest } else { sample.period };
        self.rows.longest[own] = self.rows.longest[own].max(length);
        let Some(frames) = &mut self.frames else { return };
        let resolve = |rows: &mut LocalRows, frame| {
            let location = locator.locate(sample, frame);
            let start = rows.lists.len() as u32;
            symbols.levels(&location, locator, symbols.keys.need_lines(), |function, frame| {
                let index = rows.index(RowKey { context, symbol: symbols.key(&location, function, frame) });
                rows.lists.push(index);
            });
            FrameRows { start, end: rows.lists.len() as u32 }
        };
        frames.for_each_frame(sample, context.0, &mut self.rows, resolve, |rows, of_frame| {
            for &index in &rows.lists[of_frame.range()] {
                let longest = &mut rows.longest[index as usize];
                *longest = length.max(*longest);
            }
        });
    }

    fn finish(&mut self) {
        self.frames.iter_mut().for_each(FrameCache::clear);
        let rows = std::mem::take(&mut self.rows);
        let mut all = self.all.lock().unwrap_or_else(PoisonError::into_inner);
        for (key, index) in rows.indexes {
            let longest = all.entry(key).or_default();
            *longest = rows.longest[index as usize].max(*longest);
        }
    }
}
