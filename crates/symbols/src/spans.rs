//! Which of many ranges holds an address.
//!
//! Overlaps are settled when the index is built: the address space is cut into spans that each
//! belong to one range or to none. Spans that lie close together form a cluster, which stores them as
//! 32-bit offsets behind an array of equal-sized buckets. A lookup reads one bucket and the few
//! spans that it points to.

use std::collections::BinaryHeap;
use std::ops::{Range, RangeInclusive};

use prefetch_index::prefetch_index;

/// The item of a span that no range holds. It does not leave this module.
const GAP: u32 = u32::MAX;
/// A longer step between spans starts a new cluster, so that buckets stay small.
const WIDEST_STEP: u64 = 16 << 20;
/// At most so many, and at least half as many.
const BUCKETS_PER_SPAN: u64 = 2;

#[derive(Default)]
pub(crate) struct Spans {
    clusters: Vec<Cluster>,
}

impl Spans {
    /// Where ranges overlap, the later one in `items` wins.
    pub fn new<T>(items: &[T], range: impl Fn(&T) -> Range<u64>) -> Self {
        // Each item makes at most two spans, and spans are counted in 32 bits.
        let count = items.len().min(i32::MAX as usize) as u32;
        let mut clusters: Vec<Cluster> = Vec::new();
        let mut previous = 0;
        for_each_span(
            count,
            |index| range(&items[index as usize]),
            |start, item| {
                let near = if start - previous <= WIDEST_STEP { clusters.last_mut() } else { None };
                match near.and_then(|last| Some((u32::try_from(start - last.base).ok()?, last))) {
                    Some((offset, last)) => last.spans.push(Span { offset, item }),
                    None => clusters.push(Cluster {
                        base: start,
                        shift: 0,
                        spans: vec![Span { offset: 0, item }],
                        buckets: Vec::new(),
                    }),
                }
                previous = start;
            },
        );
        clusters.iter_mut().for_each(Cluster::index);
        clusters.shrink_to_fit();
        Self { clusters }
    }

    /// The index of the winning item at `address`.
    #[inline(always)]
    pub fn find(&self, address: u64) -> Option<u32> {
        self.around(address).0.search(address).finish().item()
    }

    /// The part of the index that holds `address`, and the addresses that it serves.
    pub fn around(&self, address: u64) -> (Finder<'_>, RangeInclusive<u64>) {
        let begun = self.clusters.partition_point(|cluster| cluster.base <= address);
        let last = self.clusters.get(begun).map_or(u64::MAX, |next| next.base - 1);
        match begun.checked_sub(1).map(|index| &self.clusters[index]) {
            Some(&Cluster { base, shift, ref spans, ref buckets }) => {
                (Finder { base, shift, spans, buckets }, base..=last)
            }
            None => (Finder::EMPTY, 0..=last),
        }
    }
}

/// Looks up the addresses of one cluster.
#[derive(Clone, Copy)]
pub(crate) struct Finder<'a> {
    base: u64,
    shift: u32,
    spans: &'a [Span],
    buckets: &'a [u32],
}

impl<'a> Finder<'a> {
    pub const EMPTY: Self = Self { base: 0, shift: 0, spans: &[Span { offset: 0, item: GAP }], buckets: &[0, 0] };

    /// The same, for addresses that are greater by `distance`.
    pub fn shifted(self, distance: u64) -> Self {
        Self { base: self.base.wrapping_add(distance), ..self }
    }

    #[inline(always)]
    pub fn search(&self, address: u64) -> Search<'a> {
        let offset = address.wrapping_sub(self.base);
        let bucket = (offset >> self.shift).min(self.buckets.len() as u64 - 2) as usize;
        prefetch_index(self.buckets, bucket);
        Search { offset, bucket: self.buckets[bucket..].first_chunk().unwrap_or(&[0; 2]), spans: self.spans }
    }
}

/// A lookup under way. Each step asks for the memory that the next will read, so many can overlap their cache misses.
#[derive(Clone, Copy)]
pub struct Search<'a> {
    offset: u64,
    /// The spans that hold its first address and that of the next bucket.
    bucket: &'a [u32; 2],
    spans: &'a [Span],
}

impl Search<'_> {
    /// The step between starting and finishing, which may be left out.
    #[inline(always)]
    pub fn advance(&self) {
        prefetch_index(self.spans, self.bucket[0] as usize + 1);
    }

    #[inline(always)]
    pub fn finish(&self) -> Found {
        let offset = self.offset;
        let mut at = self.bucket[0] as usize;
        // Most buckets hold two spans at most, and which of them it is cannot be predicted: step without branching.
        let next_start = |at: usize| self.spans.get(at + 1).map(|span| u64::from(span.offset));
        let begun = |at: usize| next_start(at).is_some_and(|start| start <= offset);
        at += usize::from(begun(at));
        at += usize::from(begun(at));
        if begun(at) {
            let later = &self.spans[at + 1..=self.bucket[1] as usize];
            at += later.partition_point(|span| u64::from(span.offset) <= offset);
        }
        Found { item: self.spans[at].item, is_last_byte: next_start(at) == Some(offset.wrapping_add(1)) }
    }
}

/// What holds an address.
#[derive(Clone, Copy, Default)]
pub struct Found {
    item: u32,
    /// Whether something else holds the next address.
    pub is_last_byte: bool,
}

impl Found {
    #[inline(always)]
    pub fn item(self) -> Option<u32> {
        Some(self.item).filter(|&item| item != GAP)
    }

    /// The item, or else `count`, which none reaches. Which it is cannot be predicted, so this takes no branch.
    #[inline(always)]
    pub fn item_or(self, count: usize) -> usize {
        (self.item as usize).min(count)
    }
}

/// Lasts until the next span of its cluster; the last one, until the next cluster.
#[derive(Clone, Copy)]
struct Span {
    offset: u32,
    item: u32,
}

struct Cluster {
    base: u64,
    shift: u32,
    spans: Vec<Span>,
    /// For each bucket and one more, the span that holds its first address.
    buckets: Vec<u32>,
}

impl Cluster {
    fn index(&mut self) {
        self.spans.shrink_to_fit();
        let extent = self.spans.last().map_or(0, |span| u64::from(span.offset));
        self.shift = (extent / (BUCKETS_PER_SPAN * self.spans.len() as u64) + 1).next_power_of_two().trailing_zeros();
        // Each span marks the first bucket that starts in it or later, and the others take the mark before them.
        self.buckets = vec![0; (extent >> self.shift) as usize + 2];
        for (index, span) in (0..).zip(&self.spans) {
            self.buckets[u64::from(span.offset).div_ceil(1 << self.shift) as usize] = index;
        }
        let mut holder = 0;
        for bucket in &mut self.buckets {
            holder = holder.max(*bucket);
            *bucket = holder;
        }
    }
}

/// Calls `visit` at each address where the winning entry changes, in rising order.
fn for_each_span(count: u32, entry: impl Fn(u32) -> Range<u64>, mut visit: impl FnMut(u64, u32)) {
    let mut order: Vec<u32> = (0..count).collect();
    order.sort_by_key(|&index| entry(index).start);
    let mut waiting = &order[..];
    let mut open = BinaryHeap::new();
    let mut current = GAP;
    let mut show = |address, winner| {
        if std::mem::replace(&mut current, winner) != winner {
            visit(address, winner);
        }
    };
    let close = |open: &mut BinaryHeap<u32>, address| {
        while open.peek().is_some_and(|&index| entry(index).end <= address) {
            open.pop();
        }
    };
    loop {
        let next_start = waiting.first().map(|&index| entry(index).start);
        let next_end = open.peek().map(|&index| entry(index).end);
        let Some(mut address) = next_start.into_iter().chain(next_end).min() else { return };
        close(&mut open, address);
        // Most entries overlap no other, and need no heap.
        while open.is_empty()
            && let &[first, next, ..] = waiting
            && let Range { start, end } = entry(first)
            && (start == address && start < end && end <= entry(next).start)
        {
            show(start, first);
            waiting = &waiting[1..];
            address = entry(next).start;
            if end < address {
                show(end, GAP);
            }
        }
        let starting = waiting.iter().take_while(|&&index| entry(index).start == address).count();
        open.extend(&waiting[..starting]);
        waiting = &waiting[starting..];
        close(&mut open, address);
        show(address, open.peek().copied().unwrap_or(GAP));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn address() -> impl Strategy<Value = u64> {
        let regions = prop::sample::select(vec![0, 300, 1 << 24, 1 << 32, 1 << 63, u64::MAX - 200]);
        (regions, 0..=200u64).prop_map(|(region, offset)| region + offset)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn the_last_range_that_holds_an_address_wins(
            ranges in prop::collection::vec((address(), prop_oneof![9 => 0..60u64, 1 => address()]), 0..80),
            probes in prop::collection::vec(address(), 50),
        ) {
            let ranges: Vec<_> = ranges.iter().map(|&(start, size)| start..start.saturating_add(size)).collect();
            let spans = Spans::new(&ranges, Range::clone);
            let edges = ranges.iter().flat_map(|range| [range.start.wrapping_sub(1), range.start, range.end.wrapping_sub(1), range.end]);
            for probe in edges.chain(probes) {
                let expected = ranges.iter().rposition(|range| range.contains(&probe));
                prop_assert_eq!(spans.find(probe).map(|index| index as usize), expected);
            }
        }
    }
}
