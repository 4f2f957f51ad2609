//! Samples per CPU over time, in a bounded number of buckets.
//!
//! Buckets are a power of two wide and aligned to the clock's zero, and are the narrowest that cover the samples.
//! Widening only joins neighbours, so the result does not depend on the order of adding or merging.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use crate::Weight;

const MAX_BUCKETS: u64 = 256;

/// The weight of each non-empty bucket, by CPU and then by bucket number.
pub type Buckets = BTreeMap<(Option<u32>, u64), Weight>;

/// One recording's activity.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Activity {
    /// How often the narrowest width was doubled.
    doublings: u32,
    span: Option<RangeInclusive<u64>>,
    events: BTreeMap<String, Buckets>,
}

impl Activity {
    /// The narrowest bucket, in nanoseconds. Times with the same quotient may be added as one.
    pub const RESOLUTION: u64 = 1 << 20;

    pub fn add(&mut self, event: &str, cpu: Option<u32>, time: u64, weight: Weight) {
        let bucket = time / self.bucket_width();
        let buckets = match self.events.get_mut(event) {
            Some(buckets) => buckets,
            None => self.events.entry(event.to_owned()).or_default(),
        };
        *buckets.entry((cpu, bucket)).or_default() += weight;
        let (first, last) = self.span.take().map_or((bucket, bucket), RangeInclusive::into_inner);
        self.span = Some(first.min(bucket)..=last.max(bucket));
        while self.span.as_ref().is_some_and(|span| span.end() - span.start() >= MAX_BUCKETS) {
            self.double();
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.widen_to(other.bucket_width());
        for (event, buckets) in &other.events {
            for (&(cpu, bucket), &weight) in buckets {
                self.add(event, cpu, bucket * other.bucket_width(), weight);
            }
        }
    }

    /// In nanoseconds. Bucket N starts at N times this.
    pub fn bucket_width(&self) -> u64 {
        Self::RESOLUTION << self.doublings
    }

    /// The numbers of the first and last buckets.
    pub fn span(&self) -> Option<RangeInclusive<u64>> {
        self.span.clone()
    }

    pub fn events(&self) -> &BTreeMap<String, Buckets> {
        &self.events
    }

    pub(crate) fn widen_to(&mut self, width: u64) {
        while self.bucket_width() < width.min(1 << 63) {
            self.double();
        }
    }

    fn double(&mut self) {
        self.doublings += 1;
        self.span = self.span.take().map(|span| span.start() / 2..=span.end() / 2);
        for buckets in self.events.values_mut() {
            for ((cpu, bucket), weight) in std::mem::take(buckets) {
                *buckets.entry((cpu, bucket / 2)).or_default() += weight;
            }
        }
    }
}
