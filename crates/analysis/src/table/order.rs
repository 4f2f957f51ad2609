//! Sorting a long table by *abbreviations*.
//!
//! A row fills a cache line, and its order takes many steps to work out. So one number is sorted in its stead, which has
//! the first bits of that order and then the row's place. Only rows that tie on those are compared, and none is moved.

use std::cmp::Ordering;
use std::ops::{Index, Range};

use fastreport_parallel::{JOB_ITEMS, LEAST_SORTED_IN_PARALLEL, map_packed};
use prefetch_index::prefetch_index;
use rayon::prelude::*;

use crate::prefetch::fetching;

/// So many items that tie make a job.
const TIED_ITEMS: usize = 1 << 10;

/// The start of a row's order, as bits from the top.
#[derive(Clone, Copy, Default)]
pub(super) struct Abbreviation {
    bits: u128,
    length: u32,
}

impl Abbreviation {
    /// Goes on by the low `width` bits of a `value`. What does not fit is lost.
    #[inline(always)]
    pub fn then(self, value: u64, width: u32) -> Self {
        self.then_top(top(value, width), width)
    }

    #[inline(always)]
    fn then_top(self, top: u128, width: u32) -> Self {
        Self { bits: self.bits | top.unbounded_shr(self.length), length: self.length + width }
    }

    /// Goes on by a `number` of any size, the lower first. Small ones take few bits.
    #[inline(always)]
    pub fn rising(self, number: u64) -> Self {
        self.then_number(number, 0)
    }

    /// The same, the higher first.
    #[inline(always)]
    pub fn falling(self, number: u64) -> Self {
        self.then_number(number, u64::MAX)
    }

    /// How many digits it has, and all but the first, with the `flipped` bits flipped.
    #[inline(always)]
    fn then_number(self, number: u64, flipped: u64) -> Self {
        const COUNT_BITS: u32 = u64::BITS.ilog2() + 1;
        let digits = u64::BITS - number.leading_zeros();
        let later = digits.saturating_sub(1);
        self.then_top(
            top(u64::from(digits) ^ flipped, COUNT_BITS) | top(number ^ flipped, later) >> COUNT_BITS,
            COUNT_BITS + later,
        )
    }
}

/// The low `width` bits of a `value`, moved to the top.
#[inline(always)]
fn top(value: u64, width: u32) -> u128 {
    u128::from(value.unbounded_shl(u64::BITS - width)) << u64::BITS
}

/// Items in order. They stay in the lists that they came in.
pub struct Ordered<T> {
    places: Places<T>,
    /// In order. Each ends in the place of its item.
    keys: Vec<u128>,
}

/// Lists, and a number for each of their items: that of its list, and then its index.
struct Places<T> {
    lists: Vec<Vec<T>>,
    index_bits: u32,
    /// The bits that those numbers take.
    mask: u64,
}

impl<T> Places<T> {
    fn of(lists: Vec<Vec<T>>) -> Self {
        let index_bits = lists.iter().map(Vec::len).max().unwrap_or(0).next_power_of_two().ilog2();
        Self { mask: ((lists.len().next_power_of_two() as u64) << index_bits) - 1, index_bits, lists }
    }

    /// Parts of the lists, each with the place of its first item.
    fn blocks(&self) -> impl Iterator<Item = (u64, &[T])> {
        let lists = (0u64..).zip(&self.lists);
        lists.flat_map(|(number, list)| (number << self.index_bits..).step_by(JOB_ITEMS).zip(list.chunks(JOB_ITEMS)))
    }

    #[inline(always)]
    fn list_and_index(&self, key: u128) -> (&[T], usize) {
        let place = (key as u64 & self.mask) as usize;
        (&self.lists[place >> self.index_bits], place & ((1 << self.index_bits) - 1))
    }

    #[inline(always)]
    fn item(&self, key: u128) -> &T {
        let (list, index) = self.list_and_index(key);
        &list[index]
    }

    #[inline(always)]
    fn prefetch(&self, key: u128) {
        let (list, index) = self.list_and_index(key);
        prefetch_index(list, index);
    }

    #[inline(always)]
    fn tie(&self, a: u128, b: u128) -> bool {
        a ^ b <= self.mask.into()
    }
}

impl<T> Default for Ordered<T> {
    fn default() -> Self {
        Self { places: Places::of(Vec::new()), keys: Vec::new() }
    }
}

impl<T: Sync> Ordered<T> {
    /// All items of the `lists` in the order of `compare`, with which their abbreviations must agree.
    pub(super) fn of(
        lists: Vec<Vec<T>>,
        abbreviate: impl Fn(&T) -> Abbreviation + Sync,
        compare: impl Fn(&T, &T) -> Ordering + Sync,
    ) -> Self {
        let mut keys = vec![0; lists.iter().map(Vec::len).sum()];
        let places = Places::of(lists);

        let mut rest = &mut keys[..];
        let blocks =
            places.blocks().filter_map(|(first, block)| Some((first, block, rest.split_off_mut(..block.len())?)));
        let fill = |(first, block, keys): (u64, &[T], &mut [u128])| {
            for ((key, item), place) in keys.iter_mut().zip(block).zip(first..) {
                *key = abbreviate(item).bits & !u128::from(places.mask) | u128::from(place);
            }
        };
        map_packed(blocks, |(_, block, _)| block.len(), 2 * JOB_ITEMS, fill);
        let job_keys = LEAST_SORTED_IN_PARALLEL.max(keys.len().div_ceil(rayon::current_num_threads()));
        sort_keys(&mut keys, job_keys);

        let ties = keys.chunk_by_mut(|&a, &b| places.tie(a, b)).filter(|tied| tied.len() > 1);
        let by_items = |&a: &u128, &b: &u128| compare(places.item(a), places.item(b));
        map_packed(ties, |tied| tied.len(), TIED_ITEMS, |tied| tied.par_sort_unstable_by(by_items));
        Self { places, keys }
    }
}

impl<T> Ordered<T> {
    pub fn len(&self) -> usize {
        self.keys.len()
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.range(0..self.len())
    }

    /// Those with the `ranks`.
    #[inline]
    pub fn range(&self, ranks: Range<usize>) -> impl Iterator<Item = &T> {
        fetching(&self.keys[ranks], |&key| self.places.prefetch(key)).map(|&key| self.places.item(key))
    }

    pub(crate) fn partition_point(&self, is_before: impl Fn(&T) -> bool) -> usize {
        self.keys.partition_point(|&key| is_before(self.places.item(key)))
    }

    /// Among the first `count`, sorts each run of items that `tie` by a `key`. The sort is stable.
    pub(crate) fn sort_ties<K: Ord>(&mut self, count: usize, tie: impl Fn(&T, &T) -> bool, key: impl Fn(&T) -> K) {
        let places = &self.places;
        for tied in self.keys[..count].chunk_by_mut(|&a, &b| tie(places.item(a), places.item(b))) {
            tied.sort_by_key(|&own| key(places.item(own)));
        }
    }

    /// In blocks, as they lie in memory.
    pub(super) fn unordered(&self) -> impl Iterator<Item = &[T]> {
        self.places.blocks().map(|(_, block)| block)
    }

    pub(super) fn unordered_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.places.lists.iter_mut().flatten()
    }

    pub(super) fn into_lists(self) -> Vec<Vec<T>> {
        self.places.lists
    }
}

impl<T> Index<usize> for Ordered<T> {
    type Output = T;

    #[inline]
    fn index(&self, rank: usize) -> &T {
        self.places.item(self.keys[rank])
    }
}

/// rayon's own sort makes jobs of a few microseconds out of numbers.
fn sort_keys(keys: &mut [u128], job_keys: usize) {
    if keys.len() <= job_keys {
        return keys.sort_unstable();
    }
    let (lower, _, higher) = keys.select_nth_unstable(keys.len() / 2);
    rayon::join(|| sort_keys(lower, job_keys), || sort_keys(higher, job_keys));
}

#[test]
fn keys_come_in_order_however_often_they_are_halved() {
    for job_keys in [1, 7, 1000] {
        let mut keys = Vec::from_iter((0..1000).map(|index| index * 617 % 1000));
        sort_keys(&mut keys, job_keys);
        assert!(keys.into_iter().eq(0..1000));
    }
}

#[test]
fn items_come_in_order_however_much_of_it_is_abbreviated() {
    // Figures have any size, so some fill all the room. Many items tie on them.
    let item = |index: u64| {
        let mixed = index.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let figure = |bits: u64| {
            if index.is_multiple_of(3) { bits % 3 } else { (u64::MAX - bits % 5).unbounded_shr(bits as u32 % 65) }
        };
        [figure(mixed >> 56), figure(mixed >> 48), mixed >> 45 & 7, (mixed % 7) << (index % 61), mixed]
    };
    let order = |&[a, b, rest @ ..]: &[u64; 5]| (!a, !b, rest);
    let mut items = Vec::from_iter((0..5 * JOB_ITEMS as u64).map(item));
    let lists = Vec::from_iter(items.chunks(2 * JOB_ITEMS + 809).map(<[_]>::to_vec).chain([Vec::new()]));
    items.sort_by_key(order);
    let compare = |a: &[u64; 5], b: &[u64; 5]| order(a).cmp(&order(b));
    let start = Abbreviation::default();
    let abbreviate = |&[a, b, c, d, _]: &[u64; 5]| start.falling(a).falling(b).then(c, 3).rising(d);
    assert!(Ordered::of(lists.clone(), abbreviate, compare).iter().eq(&items));
    assert!(Ordered::of(lists, |_| start, compare).range(7..9002).eq(&items[7..9002]));
}
