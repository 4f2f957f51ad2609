//! A counted table, and the ways to read it.

use std::ops::Range;
use std::sync::Arc;

use fastreport_parallel::{LIGHT_JOB_ITEMS, map_all, pack};
use fastreport_passes::model::Catalog;
use fastreport_passes::recording::Recording;
use foldhash::{HashMap, HashSet};

use super::cell::{Cell, Value};
use super::key::{Column, Key, Measure};
use super::layout::Layout;
use super::rows::{Row, Section};
use super::sections::sections;
use super::spec::TableSpec;
use super::sums::Counts;

/// The sorted rows of one or more recordings of one session. [`Report`](crate::Report) makes one.
pub struct Table {
    pub spec: TableSpec,
    pub catalog: Arc<Catalog>,
    /// The layout of each level of a hierarchy. A flat table has one level.
    pub(crate) layouts: Vec<Layout>,
    pub sections: Vec<Section>,
}

/// A row of a [`Table`], for as long as that lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RowId {
    pub section: u32,
    /// The depth in a hierarchy.
    pub level: u32,
    /// The rank among the rows of that level.
    pub index: u32,
}

impl Table {
    /// `counts` are those of each of the `layouts`.
    pub(crate) fn new(
        spec: TableSpec,
        recordings: &[Recording],
        layouts: Vec<Layout>,
        counts: Vec<Counts<'_>>,
    ) -> Self {
        let sections = sections(&spec, recordings, counts);
        Self { spec, catalog: recordings[0].session.catalog.clone(), layouts, sections }
    }

    #[inline]
    pub fn row(&self, id: RowId) -> &Row {
        &self.sections[id.section as usize].levels[id.level as usize].rows[id.index as usize]
    }

    /// The value of one of the table's keys. In a hierarchy, a row has only those of its level and the ones above.
    #[inline]
    pub fn value(&self, level: usize, row: &Row, key: &Key) -> Value {
        key.value(self.layouts[level].cell(key, &row.key, &self.catalog), row.sums.own.samples)
    }

    /// The key that splits the table, and its value in a section.
    pub fn split_value(&self, section: &Section) -> Option<(&Key, Value)> {
        self.spec.asked.split_by.as_ref().map(|key| (key, key.value(section.split, 1)))
    }

    /// The level whose rows have all keys.
    pub fn last_level(&self) -> usize {
        self.layouts.len() - 1
    }

    /// The rows of one level of a section, in order.
    pub fn level(
        &self,
        section: usize,
        level: usize,
    ) -> impl DoubleEndedIterator<Item = RowId> + ExactSizeIterator + use<> {
        let count = self.sections[section].levels[level].rows.len() as u32;
        (0..count).map(move |index| RowId { section: section as u32, level: level as u32, index })
    }

    /// What `look` makes of each of some lists of the rows in a section's `level`. Any row that is in none has the keys of
    /// one that is, but for the digits of its address.
    pub fn map_examples<R: Send>(&self, section: &Section, level: usize, look: impl Fn(&[&Row]) -> R + Sync) -> Vec<R> {
        // Without a key for the symbol, what looks like an address is a size.
        let has_symbols = self.layouts[level].frame_keys.symbol;
        let examples = |blocks: Vec<&[Row]>| {
            let mut seen = HashSet::default();
            // The values of some keys are multiplied by the row's own samples.
            let is_example =
                |row: &&Row| !(has_symbols && row.has_address()) || seen.insert((row.scope(), row.sums.own.samples));
            look(&Vec::from_iter(blocks.into_iter().flatten().filter(is_example)))
        };
        map_all(pack(section.levels[level].rows.unordered(), |block| block.len(), LIGHT_JOB_ITEMS), examples)
    }

    /// The ranks of the first rows of a section's last level. No later one has the `least` period, with Children if there
    /// are any.
    pub(crate) fn ranks_down_to(&self, section: &Section, least: u64) -> Range<usize> {
        let rows = &section.levels[self.last_level()].rows;
        let children = self.spec.children;
        let weighed = Column::Measure(if children { Measure::Children } else { Measure::Overhead });
        let is_by_weight = self.spec.order.first() == Some(&weighed) && section.totals.len() == 1;
        0..rows.partition_point(|row| !is_by_weight || row.weight(children).period >= least)
    }

    /// All rows of a section, each followed by those below it in the hierarchy.
    pub fn outline(&self, section: usize) -> Vec<RowId> {
        if self.last_level() == 0 {
            return self.level(section, 0).collect();
        }
        let path = |id: RowId, depth: u32| -> Vec<Cell> {
            let cell =
                |key: &Key| key.bare(self.layouts[id.level as usize].cell(key, &self.row(id).key, &self.catalog));
            self.spec.keys().take(depth as usize).map(cell).collect()
        };
        let mut below = HashMap::<Vec<Cell>, Vec<RowId>>::default();
        for id in (1..=self.last_level()).flat_map(|level| self.level(section, level)) {
            below.entry(path(id, id.level)).or_default().push(id);
        }
        let mut pending: Vec<_> = self.level(section, 0).rev().collect();
        let mut outline = Vec::new();
        while let Some(id) = pending.pop() {
            outline.push(id);
            pending.extend(below.remove(&path(id, id.level + 1)).into_iter().flatten().rev());
        }
        outline
    }
}
