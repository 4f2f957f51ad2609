//! Formatted items, and merging those of several units.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, binary_heap::PeekMut};
use std::ops::Range;
use std::sync::Arc;

use fastreport_units::Timestamp;
use prefetch_index::prefetch_index;

/// Items go by time, side-band events before samples, then by file and offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    pub time: Timestamp,
    pub is_sample: bool,
    pub unit: u32,
}

/// Where the bytes of one sample or side-band event lie.
#[derive(Clone, Copy)]
pub(super) struct Item {
    pub time: Timestamp,
    pub is_sample: bool,
    pub start: usize,
    pub length: u32,
}

const _: () = assert!(size_of::<Item>() == 24);

impl Item {
    #[inline(always)]
    pub fn rank(&self, unit: u32) -> Rank {
        Rank { time: self.time, is_sample: self.is_sample, unit }
    }

    #[inline(always)]
    pub fn bytes(&self) -> Range<usize> {
        self.start..self.start + self.length as usize
    }
}

/// Items, each with its time and its bytes.
#[derive(Default)]
pub struct Text {
    pub(super) bytes: Vec<u8>,
    /// In order of rank.
    pub(super) items: Vec<Item>,
}

impl Text {
    #[inline]
    pub fn get(&self, index: usize) -> (Timestamp, &[u8]) {
        let item = &self.items[index];
        (item.time, &self.bytes[item.bytes()])
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (Timestamp, &[u8])> {
        (0..self.items.len()).map(|index| self.get(index))
    }

    pub(super) fn cleared(mut self) -> Self {
        self.bytes.clear();
        self.items.clear();
        self
    }
}

/// Some of a unit's items.
pub(super) struct Slice {
    pub text: Arc<Text>,
    pub unit: u32,
    pub items: Range<usize>,
}

impl Slice {
    /// Takes the items that precede `limit`, or all.
    pub fn take_before(&mut self, limit: Option<Rank>) -> Option<Self> {
        // Units that start together ask again and again, for nothing.
        if limit.is_some_and(|limit| self.items().first().is_none_or(|first| first.rank(self.unit) >= limit)) {
            return None;
        }
        let count = self.count_before(limit);
        let taken = self.items.start..self.items.start + count;
        self.items.start = taken.end;
        (count > 0).then(|| Self { text: self.text.clone(), unit: self.unit, items: taken })
    }

    fn items(&self) -> &[Item] {
        &self.text.items[self.items.clone()]
    }

    fn count_before(&self, limit: Option<Rank>) -> usize {
        let items = self.items();
        limit.map_or(items.len(), |limit| items.partition_point(|item| item.rank(self.unit) < limit))
    }

    /// On average. No item is empty.
    fn item_bytes(&self) -> usize {
        self.text.bytes.len() / self.text.items.len()
    }

    fn estimated_bytes(&self) -> usize {
        self.items.len() * self.item_bytes()
    }
}

/// The items of some slices that rank from `from` up to `until`. An end that is `None` is open.
pub(super) struct Portion {
    /// In the order of their units.
    pub slices: Arc<Vec<Slice>>,
    from: Option<Rank>,
    until: Option<Rank>,
}

impl Portion {
    /// Cuts `slices` into successive portions of about `bytes`.
    pub fn cut(mut slices: Vec<Slice>, bytes: usize) -> Vec<Self> {
        const PICKS_PER_PORTION: usize = 16;
        if slices.is_empty() {
            return Vec::new();
        }
        slices.sort_unstable_by_key(|slice| slice.unit);
        let count = slices.iter().map(Slice::estimated_bytes).sum::<usize>() / bytes;
        let mut picks = Vec::new();
        // How far the next pick lies into the next slice's text.
        let mut next = 0;
        for slice in if count > 1 { &slices[..] } else { &[] } {
            while let Some(item) = slice.items().get(next / slice.item_bytes()) {
                picks.push(item.rank(slice.unit));
                // Equal steps would pick the same moments of slices that are equally long.
                next += 1 + picks.len().wrapping_mul(0x9e37_79b9) % (1 + 2 * bytes / PICKS_PER_PORTION);
            }
            next -= slice.estimated_bytes();
        }
        picks.sort_unstable();
        let edges = (1..count).map(|edge| Some(picks[edge * picks.len() / count]));
        let edges = Vec::from_iter([None].into_iter().chain(edges).chain([None]));
        let slices = Arc::new(slices);
        edges.windows(2).map(|ends| Self { slices: slices.clone(), from: ends[0], until: ends[1] }).collect()
    }

    /// The text and the items of each slice that has any in this portion.
    fn parts(&self) -> impl Iterator<Item = (&[u8], &[Item])> {
        self.slices.iter().filter_map(|slice| {
            let start = self.from.map_or(0, |from| slice.count_before(Some(from)));
            let items = &slice.items()[start..slice.count_before(self.until)];
            (!items.is_empty()).then_some((&slice.text.bytes[..], items))
        })
    }
}

/// Appends the items of a portion in order of rank. They are listed only `with_items`.
pub(super) fn merge(portion: &Portion, with_items: bool, out: &mut Text) {
    // The slices are in the order of their units, so an index ranks as its unit does.
    let key =
        |item: &Item, slice: usize| u128::from(item.time.0) << 64 | u128::from(item.is_sample) << 63 | slice as u128;
    let mut rest = Vec::from_iter(portion.parts());
    let bytes_of = |(_, items): &(_, &[Item])| items.iter().map(|item| item.length as usize).sum::<usize>();
    out.bytes.reserve(rest.iter().map(bytes_of).sum());
    let mut heads =
        BinaryHeap::from_iter(rest.iter().enumerate().map(|(index, (_, items))| Reverse(key(&items[0], index))));
    while let Some(mut head) = heads.peek_mut() {
        let index = head.0 as u32 as usize;
        let (bytes, ref mut items) = rest[index];
        let Some(item) = items.split_off_first() else { break };
        // The text is in another core's cache.
        (4..8).for_each(|line| prefetch_index(bytes, item.bytes().end + 64 * line));
        if with_items {
            out.items.push(Item { start: out.bytes.len(), ..*item });
        }
        out.bytes.extend_from_slice(&bytes[item.bytes()]);
        match items.first() {
            Some(next) => *head = Reverse(key(next, index)),
            None => _ = PeekMut::pop(head),
        }
    }
}

#[test]
fn portions_of_any_size_give_all_items_in_order() {
    const UNITS: u32 = 5;
    // Units end at different times, and items tie within and between them.
    let times = |unit: u32| (0..10 * unit + 1).map(move |index| Timestamp(u64::from(index / 3 * (UNITS - unit))));
    let slice = |unit: u32| {
        let item = |(index, time)| Item { time, is_sample: true, start: 2 * index, length: 2 };
        let items = Vec::from_iter(times(unit).enumerate().map(item));
        let bytes = (0..items.len()).flat_map(|index| [unit as u8, index as u8]).collect();
        Slice { items: 0..items.len(), text: Arc::new(Text { bytes, items }), unit }
    };
    let ranked = |unit: u32| times(unit).zip(0u8..).map(move |(time, index)| (time, [unit as u8, index]));
    let mut expected = Vec::from_iter((0..UNITS).flat_map(ranked));
    expected.sort();
    for bytes in 1..250 {
        let mut out = Text::default();
        let portions = Portion::cut((0..UNITS).rev().map(slice).collect(), bytes);
        portions.iter().for_each(|portion| merge(portion, false, &mut out));
        assert!(out.bytes.iter().eq(expected.iter().flat_map(|(_, bytes)| bytes)), "{bytes}");
        assert_eq!(portions.len() > 1, bytes <= expected.len());
    }
}

#[test]
fn portions_are_even_where_units_cover_different_times() {
    let slice = |unit: u32, first: u64, count: usize| {
        let item =
            |index| Item { time: Timestamp(first + index as u64), is_sample: true, start: 10 * index, length: 10 };
        let text = Text { bytes: vec![0; 10 * count], items: (0..count).map(item).collect() };
        Slice { items: 0..count, text: Arc::new(text), unit }
    };
    let late = (1..20).map(|unit| slice(unit, 5000, 500));
    let portions = Portion::cut(late.chain([slice(0, 0, 1000)]).collect(), 10_000);
    let counts = portions.iter().map(|portion| portion.parts().map(|(_, items)| items.len()).sum::<usize>());
    assert!(counts.clone().all(|count| (500..2000).contains(&count)), "{:?}", Vec::from_iter(counts));
}
