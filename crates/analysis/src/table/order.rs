//! Sorting a long table on every core.
//!
//! A few workers sort it in place. Many would wait for the first partitions, so they deal the rows out to successive
//! *buckets* of the order, and sort each by itself. That takes more CPU time, and the rows' memory twice.

use std::cmp::Ordering;

use fastreport_parallel::{JOB_ITEMS, job_items, map_all};
use rayon::prelude::*;

use super::rows::Row;

const MOST_THREADS_IN_PLACE: usize = 8;
const LEAST_BUCKET_ROWS: usize = 1 << 10;
const MOST_BUCKETS: usize = 256;
const PICKS_PER_BUCKET: usize = 4;

type Compare<'a> = &'a (dyn Fn(&Row, &Row) -> Ordering + Sync);

/// By falling Children and Self if those lead, then by rank, by address if the rank is odd, and by all the rest.
#[derive(Clone, Copy)]
pub(super) struct Order<'a> {
    children_mask: u64,
    own_mask: u64,
    by_rest: Compare<'a>,
}

impl<'a> Order<'a> {
    pub fn new(by_children: bool, by_own: bool, by_rest: Compare<'a>) -> Self {
        let mask = |leads: bool| u64::from(leads).wrapping_neg();
        Self { children_mask: mask(by_children), own_mask: mask(by_own), by_rest }
    }

    pub fn sort(self, mut rows: Vec<Row>) -> Vec<Row> {
        if rayon::current_num_threads() > MOST_THREADS_IN_PLACE && rows.len() > JOB_ITEMS {
            return self.sort_in_buckets(&rows);
        }
        rows.par_sort_unstable_by(move |a, b| self.compare(a, b));
        rows
    }

    #[inline(always)]
    fn compare(self, a: &Row, b: &Row) -> Ordering {
        let wide = |high: u64, low: u64| u128::from(high) << 64 | u128::from(low);
        let figures =
            |row: &Row| wide(row.sums.children.period & self.children_mask, row.sums.own.period & self.own_mask);
        let place = |row: &Row| wide(row.rank.into(), row.key.symbol.to_words()[1] * u64::from(row.rank % 2));
        // Both are compared at once, as no processor can predict which of them decides.
        let sign = 2 * figures(b).cmp(&figures(a)) as i8 + place(a).cmp(&place(b)) as i8;
        if sign == 0 { (self.by_rest)(a, b) } else { sign.cmp(&0) }
    }

    /// There must be some `rows`.
    fn sort_in_buckets(self, rows: &[Row]) -> Vec<Row> {
        let bucket_rows = LEAST_BUCKET_ROWS.max(rows.len() / MOST_BUCKETS);
        let mut picks = Vec::from_iter(rows.iter().step_by(bucket_rows / PICKS_PER_BUCKET).copied());
        picks.sort_unstable_by(|a, b| self.compare(a, b));
        let starts = Vec::from_iter(picks.into_iter().step_by(PICKS_PER_BUCKET));
        let (hands, mut sorted) = rayon::join(
            || map_all(rows.chunks(job_items(rows.len())), |rows| self.deal(rows, &starts)),
            || Vec::from_par_iter(rayon::iter::repeat_n(rows[0], rows.len()).with_min_len(JOB_ITEMS)),
        );
        let mut rest = &mut sorted[..];
        let length = |bucket: usize| hands.iter().map(|hand| hand[bucket].len()).sum::<usize>();
        let buckets = (0..=starts.len()).filter_map(|bucket| rest.split_off_mut(..length(bucket)));
        map_all(buckets.enumerate(), |(number, bucket)| {
            hands.iter().flat_map(|hand| &hand[number]).zip(&mut *bucket).for_each(|(&row, place)| *place = *row);
            bucket.sort_unstable_by(|a, b| self.compare(a, b));
        });
        sorted
    }

    /// Lists rows by how many of the `starts` precede them.
    fn deal<'r>(self, rows: &'r [Row], starts: &[Row]) -> Vec<Vec<&'r Row>> {
        let mut hand = vec![Vec::new(); starts.len() + 1];
        rows.iter().for_each(|row| hand[starts.partition_point(|start| self.compare(start, row).is_lt())].push(row));
        hand
    }
}

#[test]
fn rows_come_in_order_whichever_keys_lead() {
    use fastreport_format::CpuMode;
    use fastreport_profile::Weight;

    use super::layout::{ContextId, RowKey};
    use super::row_set::Sums;
    use super::symbol_key::SymbolKey;

    // Many tie on all their words, and then the context decides.
    let row = |index: u32| {
        let mixed = index.wrapping_mul(2_654_435_761);
        let weight = |period: u32| Weight { samples: 1, period: period.into() };
        let symbol = SymbolKey::default().unnamed(CpuMode::User, (mixed >> 24).into());
        let sums = Sums { own: weight(mixed >> 8 & 1), children: weight((mixed % 1000).saturating_sub(700)) };
        Row { rank: mixed >> 12 & 3, ..Row::new(RowKey { context: ContextId(mixed), symbol }, sums) }
    };
    let mut rows = Vec::from_iter((0..30_000).map(row));
    for (by_children, by_own) in [(true, true), (false, true), (false, false)] {
        let order = Order::new(by_children, by_own, &|a, b| a.key.context.0.cmp(&b.key.context.0));
        let both = [order.sort(rows.clone()), order.sort_in_buckets(&rows)];
        rows.sort_by_key(|Row { key, sums, rank, .. }| {
            let figures = (by_children.then_some(sums.children), by_own.then_some(sums.own));
            (std::cmp::Reverse(figures), *rank, (rank % 2 == 1).then_some(key.symbol.to_words()), key.context.0)
        });
        assert!(both.iter().all(|sorted| sorted.iter().map(|row| row.key).eq(rows.iter().map(|row| row.key))));
    }
}
