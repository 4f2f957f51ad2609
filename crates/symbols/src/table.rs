//! Symbol tables, built for lookup.
//!
//! Overlaps are settled when a table is built: the address space is cut into spans that each belong
//! to one symbol or to none. Spans that lie close together form a cluster, which stores them as
//! 32-bit offsets behind an array of equal-sized buckets. A lookup reads one bucket and the few
//! spans that it points to.

use std::borrow::Cow;
use std::collections::BinaryHeap;
use std::fmt;
use std::sync::Arc;

use crate::bytes::{Slice, until_nul};

const GAP: u32 = u32::MAX;
/// A longer step between spans starts a new cluster, so that buckets stay small.
const WIDEST_STEP: u64 = 16 << 20;

/// A symbol in its object's address domain. The range is half-open.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Symbol<'a> {
    /// As the file spells it: not demangled, and not always UTF-8.
    pub name: Cow<'a, [u8]>,
    pub start: u64,
    pub end: u64,
}

#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub start: u64,
    pub size: u32,
    /// A position in [`Names`].
    pub name: u32,
}

impl Entry {
    pub fn new(start: u64, size: u64, name: u32) -> Self {
        Self { start, size: u32::try_from(size).unwrap_or(u32::MAX), name }
    }

    pub fn end(&self) -> u64 {
        self.start.saturating_add(self.size.into())
    }
}

/// NUL-terminated names: string tables borrowed from files, then names of our own, end to end.
#[derive(Default)]
pub(crate) struct Names {
    borrowed: Vec<Slice>,
    borrowed_len: u32,
    owned: Vec<u8>,
}

impl Names {
    /// Adds a string table and returns its position. Call this before any [`Self::push`].
    pub fn borrow(&mut self, strings: Slice) -> Option<u32> {
        let base = self.borrowed_len;
        self.borrowed_len = base.checked_add(u32::try_from(strings.len()).ok()?)?;
        self.borrowed.push(strings);
        Some(base)
    }

    pub fn push(&mut self, name: &[u8]) -> Option<u32> {
        let position = self.borrowed_len.checked_add(u32::try_from(self.owned.len()).ok()?)?;
        self.owned.extend_from_slice(name);
        self.owned.push(0);
        Some(position)
    }

    pub fn get(&self, position: u32) -> &[u8] {
        let mut position = position as usize;
        for strings in &self.borrowed {
            match position.checked_sub(strings.len()) {
                Some(further) => position = further,
                None => return until_nul(&strings[position..]),
            }
        }
        until_nul(self.owned.get(position..).unwrap_or_default())
    }

    pub fn freeze(mut self) -> Arc<Self> {
        self.owned.shrink_to_fit();
        Arc::new(self)
    }
}

/// Lasts until the next span of its cluster; the last one, until the next cluster.
#[derive(Clone, Copy)]
struct Span {
    offset: u32,
    symbol: u32,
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
        self.shift = (extent / self.spans.len() as u64 + 1).next_power_of_two().trailing_zeros();
        let mut holder = 0;
        self.buckets = (0..(extent >> self.shift) + 2)
            .map(|bucket| {
                let begun = |span: &Span| u64::from(span.offset) <= bucket << self.shift;
                while self.spans.get(holder + 1).is_some_and(begun) {
                    holder += 1;
                }
                holder as u32
            })
            .collect();
    }

    #[inline]
    fn find(&self, offset: u64) -> u32 {
        let bucket = (offset >> self.shift).min(self.buckets.len() as u64 - 2) as usize;
        let (first, last) = (self.buckets[bucket] as usize, self.buckets[bucket + 1] as usize);
        let later = &self.spans[first + 1..last + 1];
        self.spans[first + later.partition_point(|span| u64::from(span.offset) <= offset)].symbol
    }
}

#[derive(Default)]
struct Index {
    entries: Vec<Entry>,
    names: Arc<Names>,
    clusters: Vec<Cluster>,
}

/// The symbols of one object. Clones share their storage.
#[derive(Clone, Default)]
pub struct SymbolTable {
    index: Arc<Index>,
    /// Added to stored addresses, so that one table serves every boot of a kernel.
    bias: u64,
}

impl SymbolTable {
    /// Where entries overlap, the later one in `entries` wins.
    pub(crate) fn new(mut entries: Vec<Entry>, names: Arc<Names>) -> Self {
        // Each entry makes at most two spans, and spans are counted in 32 bits.
        entries.truncate(i32::MAX as usize);
        entries.shrink_to_fit();
        let mut clusters: Vec<Cluster> = Vec::new();
        let mut previous = 0;
        for_each_span(&entries, |start, symbol| {
            let near = clusters.last_mut().filter(|_| start - previous <= WIDEST_STEP);
            match near.and_then(|last| Some((u32::try_from(start - last.base).ok()?, last))) {
                Some((offset, last)) => last.spans.push(Span { offset, symbol }),
                None => clusters.push(Cluster {
                    base: start,
                    shift: 0,
                    spans: vec![Span { offset: 0, symbol }],
                    buckets: Vec::new(),
                }),
            }
            previous = start;
        });
        clusters.iter_mut().for_each(Cluster::index);
        Self { index: Arc::new(Index { entries, names, clusters }), bias: 0 }
    }

    pub(crate) fn shifted(&self, by: u64) -> Self {
        Self { index: self.index.clone(), bias: self.bias.wrapping_add(by) }
    }

    pub fn len(&self) -> usize {
        self.index.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.index.entries.is_empty()
    }

    /// The index of the symbol that holds `address`. Of nested symbols, the innermost.
    #[inline]
    pub fn find(&self, address: u64) -> Option<u32> {
        let address = address.wrapping_sub(self.bias);
        let clusters = &self.index.clusters;
        let begun = clusters.partition_point(|cluster| cluster.base <= address);
        let cluster = &clusters[begun.checked_sub(1)?];
        Some(cluster.find(address - cluster.base)).filter(|&symbol| symbol != GAP)
    }

    /// # Panics
    /// If `index` is not below [`Self::len`].
    pub fn get(&self, index: u32) -> Symbol<'_> {
        let entry = &self.index.entries[index as usize];
        let start = entry.start.wrapping_add(self.bias);
        Symbol {
            name: Cow::Borrowed(self.index.names.get(entry.name)),
            start,
            end: start.saturating_add(entry.size.into()),
        }
    }
}

impl fmt::Debug for SymbolTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SymbolTable({} symbols)", self.len())
    }
}

/// Calls `visit` at each address where the winning entry changes, in rising order.
fn for_each_span(entries: &[Entry], mut visit: impl FnMut(u64, u32)) {
    let entry = |index: u32| &entries[index as usize];
    let mut order: Vec<u32> = (0..entries.len() as u32).collect();
    order.sort_by_key(|&index| entry(index).start);
    let mut waiting = order.into_iter().peekable();
    let mut open = BinaryHeap::new();
    let mut current = GAP;
    loop {
        let next_start = waiting.peek().map(|&index| entry(index).start);
        let next_end = open.peek().map(|&index| entry(index).end());
        let Some(address) = next_start.into_iter().chain(next_end).min() else { return };
        let close = |open: &mut BinaryHeap<u32>| {
            while open.peek().is_some_and(|&index| entry(index).end() <= address) {
                open.pop();
            }
        };
        // Closing before opening keeps the heap small when symbols follow each other.
        close(&mut open);
        while let Some(index) = waiting.next_if(|&index| entry(index).start == address) {
            open.push(index);
        }
        close(&mut open);
        let winner = open.peek().copied().unwrap_or(GAP);
        if winner != current {
            visit(address, winner);
            current = winner;
        }
    }
}
