//! Sorting a long table by *abbreviations*.
//!
//! A row fills a cache line, and its order takes many steps to work out. So one number is sorted in its stead, which has
//! the first bits of that order and then the row's place. Only rows that tie on those are compared.

use std::cmp::Ordering;

use fastreport_parallel::{JOB_ITEMS, LIGHT_JOB_ITEMS, map_packed};
use rayon::prelude::*;

use super::row_set::prefetch_row;

/// So many items that tie make a job.
const TIED_ITEMS: usize = 1 << 10;
/// Fewer keys are sorted sooner than they are halved and another worker wakes.
const LEAST_JOB_KEYS: usize = 2 * LIGHT_JOB_ITEMS;
const FETCHED_AHEAD: usize = 24;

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

/// Items in blocks, where each is known by one number.
struct Places<'a, T> {
    blocks: Vec<&'a [T]>,
    /// The bits that those numbers take.
    mask: u128,
}

impl<'a, T> Places<'a, T> {
    fn of(lists: &'a [Vec<T>]) -> Self {
        let blocks = Vec::from_iter(lists.iter().flat_map(|list| list.chunks(JOB_ITEMS)));
        Self { mask: (blocks.len() * JOB_ITEMS).next_power_of_two() as u128 - 1, blocks }
    }

    #[inline(always)]
    fn item(&self, key: u128) -> &'a T {
        let place = (key & self.mask) as usize;
        &self.blocks[place / JOB_ITEMS][place % JOB_ITEMS]
    }

    #[inline(always)]
    fn tie(&self, a: u128, b: u128) -> bool {
        a ^ b <= self.mask
    }
}

/// All items of the `lists` in the order of `compare`, with which their abbreviations must agree.
pub(super) fn sort<T: Copy + Sync + Into<R>, R: Send>(
    lists: &[Vec<T>],
    abbreviate: impl Fn(&R) -> Abbreviation + Sync,
    compare: impl Fn(&R, &R) -> Ordering + Sync,
) -> Vec<R> {
    let places = Places::of(lists);
    let item = |&key: &u128| (*places.item(key)).into();
    let mut keys = vec![0; lists.iter().map(Vec::len).sum()];

    let mut rest = &mut keys[..];
    let blocks = places.blocks.iter().filter_map(|block| Some((*block, rest.split_off_mut(..block.len())?)));
    let fill = |(first, (block, keys)): (u128, (&[T], &mut [u128]))| {
        for ((key, &item), place) in keys.iter_mut().zip(block).zip(first..) {
            *key = abbreviate(&item.into()).bits & !places.mask | place;
        }
    };
    map_packed((0..).step_by(JOB_ITEMS).zip(blocks), |(_, (block, _))| block.len(), 2 * JOB_ITEMS, fill);
    let job_keys = LEAST_JOB_KEYS.max(keys.len().div_ceil(rayon::current_num_threads()));
    sort_keys(&mut keys, job_keys);

    let ties = keys.chunk_by_mut(|&a, &b| places.tie(a, b)).filter(|tied| tied.len() > 1);
    let by_items = |a: &u128, b: &u128| compare(&item(a), &item(b));
    map_packed(ties, |tied| tied.len(), TIED_ITEMS, |tied| tied.par_sort_unstable_by(by_items));
    let fetched = |(at, key): (usize, &u128)| {
        keys.get(at + FETCHED_AHEAD).into_iter().for_each(|&later| prefetch_row(places.item(later)));
        item(key)
    };
    keys.par_iter().enumerate().with_min_len(LIGHT_JOB_ITEMS).map(fetched).collect()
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
    let mut items = Vec::from_iter((0..30_000).map(item));
    let lists = Vec::from_iter(items.chunks(9001).map(<[_]>::to_vec).chain([Vec::new()]));
    items.sort_by_key(order);
    let compare = |a: &[u64; 5], b: &[u64; 5]| order(a).cmp(&order(b));
    let start = Abbreviation::default();
    assert!(sort(&lists, |&[a, b, c, d, _]| start.falling(a).falling(b).then(c, 3).rising(d), compare) == items);
    assert!(sort(&lists, |_| start, compare) == items);
}
