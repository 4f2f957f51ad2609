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

#[derive(Default)]
pub(super) struct Text {
    pub bytes: Vec<u8>,
    /// In order of rank.
    pub items: Vec<Item>,
}

impl Text {
    pub fn cleared(mut self) -> Self {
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
        let items = &self.text.items[self.items.clone()];
        let count = items.partition_point(|item| limit.is_none_or(|limit| item.rank(self.unit) < limit));
        let taken = self.items.start..self.items.start + count;
        self.items.start = taken.end;
        (count > 0).then(|| Self { text: self.text.clone(), unit: self.unit, items: taken })
    }
}

/// Appends the items of `slices`, none of which is empty, in order of rank. They are listed only `with_items`.
pub(super) fn merge(slices: &[Slice], with_items: bool, out: &mut Text) {
    // The slices are in the order of their units, so an index ranks as its unit does.
    let key =
        |item: &Item, slice: usize| u128::from(item.time.0) << 64 | u128::from(item.is_sample) << 63 | slice as u128;
    let mut rest =
        Vec::from_iter(slices.iter().map(|slice| (&slice.text.bytes[..], &slice.text.items[slice.items.clone()])));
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
