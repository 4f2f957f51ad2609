//! The parts of a table: a section for each event or group of events, and its rows.

use fastreport_format::CpuMode;
use fastreport_passes::model::EventKey;
use fastreport_profile::Weight;

use super::cell::Cell;
use super::key::Measure;
use super::layout::{ContextId, RowKey};
use super::order::Ordered;
use super::row_set::Sums;
use super::symbol_key::{Symbol, SymbolKey};

/// The events that share a table.
#[derive(Clone)]
pub struct Group {
    /// The group's own name, if the events were recorded as one.
    pub name: Option<String>,
    pub events: Vec<(EventKey, String)>,
}

pub struct Section {
    pub group: Group,
    pub(crate) split: Cell,
    /// For each event, what its shares are taken of.
    pub totals: Vec<Weight>,
    /// The rows of each level of a hierarchy, each sorted.
    pub levels: Vec<Rows>,
}

#[derive(Default)]
pub struct Rows {
    pub rows: Ordered<Row>,
    /// In a table with several events or with columns by mode, `Row::parts` points to the figures for each event here.
    pub(super) parts: Vec<Part>,
    /// Likewise, in a table with latency or the longest wait.
    figures: Vec<Figures>,
    /// For each event, what shares of latency are taken of.
    pub latency_totals: Vec<u64>,
    /// Whether the table has Children.
    has_children: bool,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Figures {
    pub latency: u64,
    pub children_latency: u64,
    pub longest: u64,
}

/// It fills one cache line.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub struct Row {
    /// The key under the table's first event, if that has this row.
    pub(crate) key: RowKey,
    pub sums: Sums,
    pub(super) parts: u32,
    /// That of its key, among the rows that it was counted with.
    pub(crate) hash: u32,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Part {
    pub sums: Sums,
    pub by_mode: [u64; 6],
}

impl Rows {
    /// It has no rows until they are sorted into it.
    pub(super) fn new(parts: Vec<Part>, has_children: bool) -> Self {
        Self { parts, has_children, ..Self::default() }
    }

    pub fn sums(&self, row: &Row, event: usize) -> Sums {
        if self.parts.is_empty() { row.sums } else { self.parts[row.parts as usize + event].sums }
    }

    #[inline]
    pub fn measure(&self, row: &Row, event: usize, measure: Measure) -> u64 {
        let by_mode =
            |mode: CpuMode| self.parts.get(row.parts as usize + event).map_or(0, |part| part.by_mode[mode as usize]);
        let figures = || self.figures.get(row.parts as usize + event).copied().unwrap_or_default();
        let whole = || if self.has_children { self.sums(row, event).children } else { self.sums(row, event).own };
        match measure {
            Measure::Children => self.sums(row, event).children.period,
            Measure::Overhead | Measure::Period => self.sums(row, event).own.period,
            Measure::Samples => self.sums(row, event).own.samples,
            Measure::Kernel => by_mode(CpuMode::Kernel),
            Measure::User => by_mode(CpuMode::User),
            Measure::GuestKernel => by_mode(CpuMode::GuestKernel),
            Measure::GuestUser => by_mode(CpuMode::GuestUser),
            Measure::Latency => figures().latency,
            Measure::ChildrenLatency => figures().children_latency,
            Measure::Duration => whole().period,
            Measure::Waits => whole().samples,
            Measure::Longest => figures().longest,
        }
    }

    /// Gives each row its figures for each of the section's `events`.
    pub(super) fn set_figures(&mut self, events: usize, figures: impl Fn(&Row, usize) -> Figures) {
        self.figures = vec![Figures::default(); self.parts.len().max(self.rows.len() * events)];
        for (index, row) in self.rows.unordered_mut().enumerate() {
            if self.parts.is_empty() {
                row.parts = index as u32;
            }
            (0..events).for_each(|event| self.figures[row.parts as usize + event] = figures(row, event));
        }
    }
}

const _: () = assert!(size_of::<Row>() == 64);

impl Row {
    #[inline(always)]
    pub(super) fn empty(key: RowKey, hash: u32) -> Self {
        Self { key, sums: Sums::default(), parts: 0, hash }
    }

    /// Its object, function and source line, as far as the table has those keys.
    #[inline]
    pub fn symbol(&self) -> SymbolKey {
        self.key.symbol
    }

    /// Whether both are unnamed, and would look the same but for the digits of their addresses.
    #[inline]
    pub fn differs_only_in_address(&self, other: &Self) -> bool {
        let rest = |row: &Self| (row.scope(), row.sums.own, row.sums.children, row.parts);
        self.has_address() && other.has_address() && rest(self) == rest(other)
    }

    #[inline(always)]
    pub(super) fn has_address(&self) -> bool {
        matches!(self.symbol().symbol(), Symbol::Unnamed(1..))
    }

    /// Its key, but for the function or address.
    #[inline(always)]
    pub(super) fn scope(&self) -> (ContextId, u64) {
        (self.key.context, self.key.symbol.to_words()[0])
    }

    /// What the row is measured by against thresholds.
    pub fn weight(&self, children: bool) -> Weight {
        if children { self.sums.children } else { self.sums.own }
    }
}
