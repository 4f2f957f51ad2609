//! A report's table as plain values, between whatever counted it and whatever writes it.

use std::iter::Sum;
use std::ops::AddAssign;

/// A number of samples and the sum of their periods. Sums saturate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Weight {
    pub samples: u64,
    pub period: u64,
}

impl Weight {
    /// Its period as a percentage of that of `whole`.
    #[inline]
    pub fn percent_of(self, whole: Self) -> f64 {
        if whole.period == 0 { 0.0 } else { 100.0 * self.period as f64 / whole.period as f64 }
    }
}

impl AddAssign for Weight {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.samples = self.samples.saturating_add(other.samples);
        self.period = self.period.saturating_add(other.period);
    }
}

impl Sum for Weight {
    fn sum<I: Iterator<Item = Self>>(weights: I) -> Self {
        let mut total = Self::default();
        weights.for_each(|weight| total += weight);
        total
    }
}

/// Rows by the user's sort keys, in one section per event.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Table {
    /// The sort keys, as `--sort` spells them.
    pub columns: Vec<String>,
    pub sections: Vec<TableSection>,
}

/// The rows of one event or, under `--split-by`, of one event and one value of the key.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TableSection {
    pub event: String,
    /// The key and its value.
    pub split: Option<(String, String)>,
    /// What shares are taken of.
    pub total: Weight,
    pub rows: Vec<TableRow>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TableRow {
    /// One cell per column, unpadded and unescaped.
    pub cells: Vec<String>,
    /// Samples taken in this row itself.
    pub own: Weight,
    /// Samples with this row anywhere in their stack, if the report accumulates them.
    pub children: Option<Weight>,
    /// In nanoseconds, if the report has that column.
    pub longest_wait: Option<u64>,
    pub latency: Option<Latency>,
}

/// Sums of periods, each divided by the number of threads that were running. Only their ratios mean anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Latency {
    pub own: u64,
    pub children: u64,
    /// That of the whole section.
    pub total: u64,
}
