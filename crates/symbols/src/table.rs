//! Symbol tables, built for lookup.

use std::borrow::Cow;
use std::fmt;
use std::sync::{Arc, OnceLock};

use fastreport_units::{Bias, ObjectAddr, RuntimeAddr, Span};
use foldhash::HashSet;

use crate::bytes::{Slice, until_nul};
use crate::spans::{self, Spans};

/// A symbol in its object's address domain. The range is half-open.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Symbol<'a> {
    /// As the file spells it: not demangled, and not always UTF-8.
    pub name: Cow<'a, [u8]>,
    pub start: ObjectAddr,
    pub end: ObjectAddr,
}

/// How far an object lay from where its file or symbol list has it, modulo 2^64.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Shift(pub u64);

impl Shift {
    pub const NONE: Self = Self(0);

    pub fn between(listed: ObjectAddr, recorded: ObjectAddr) -> Self {
        Self(recorded.offset_from(listed))
    }

    #[inline(always)]
    pub fn to_recorded(self, listed: ObjectAddr) -> ObjectAddr {
        listed.wrapping_add(self.0)
    }

    #[inline(always)]
    pub fn to_listed(self, recorded: ObjectAddr) -> ObjectAddr {
        recorded.wrapping_add(self.0.wrapping_neg())
    }
}

/// Looks up the addresses of one part of a table, as one mapping shows them.
#[derive(Clone, Copy)]
pub struct Finder<'a>(spans::Finder<'a>);

impl<'a> Finder<'a> {
    pub const EMPTY: Self = Self(spans::Finder::EMPTY);

    #[inline(always)]
    pub fn search(&self, address: RuntimeAddr) -> spans::Search<'a> {
        self.0.search(address.0)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct SymbolEntry {
    pub start: ObjectAddr,
    pub size: u32,
    /// A position in [`Names`].
    pub name: u32,
}

const _: () = assert!(size_of::<SymbolEntry>() == 16);

impl SymbolEntry {
    pub fn new(start: ObjectAddr, size: u64, name: u32) -> Self {
        Self { start, size: u32::try_from(size).unwrap_or(u32::MAX), name }
    }

    /// Where perf ends a symbol that has no size and no successor: one or two pages on.
    pub fn guessed_end(start: ObjectAddr) -> ObjectAddr {
        const PAGE: u64 = 4096;
        ObjectAddr(start.0.saturating_add(2 * PAGE - 1) & !(PAGE - 1))
    }

    pub fn end(&self) -> ObjectAddr {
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
    /// Makes room for so many more bytes of names of our own.
    pub fn reserve(&mut self, bytes: usize) {
        self.owned.reserve(bytes);
    }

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
        until_nul(self.starting_at(position))
    }

    /// A name, and whatever follows it.
    fn starting_at(&self, position: u32) -> &[u8] {
        let mut position = position as usize;
        for strings in &self.borrowed {
            match position.checked_sub(strings.len()) {
                Some(further) => position = further,
                None => return &strings[position..],
            }
        }
        self.owned.get(position..).unwrap_or_default()
    }

    pub fn freeze(mut self) -> Arc<Self> {
        self.owned.shrink_to_fit();
        Arc::new(self)
    }
}

#[derive(Default)]
struct Index {
    entries: Vec<SymbolEntry>,
    names: Arc<Names>,
    spans: Spans,
    landmarks: OnceLock<Vec<u32>>,
}

/// The symbols of one object. Clones share their storage.
#[derive(Clone, Default)]
pub struct SymbolTable {
    index: Arc<Index>,
    /// Added to stored addresses, so that one table serves every boot of a kernel.
    shift: Shift,
}

impl SymbolTable {
    /// Where entries overlap, the later one in `entries` wins.
    pub(crate) fn new(mut entries: Vec<SymbolEntry>, names: Arc<Names>) -> Self {
        entries.shrink_to_fit();
        let spans = Spans::new(&entries, |entry| entry.start.0..entry.end().0);
        Self { index: Arc::new(Index { entries, names, spans, landmarks: OnceLock::new() }), shift: Shift::NONE }
    }

    pub(crate) fn shifted(&self, by: Shift) -> Self {
        Self { index: self.index.clone(), shift: Shift(self.shift.0.wrapping_add(by.0)) }
    }

    pub(crate) fn shift(&self) -> Shift {
        self.shift
    }

    pub fn len(&self) -> usize {
        self.index.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.index.entries.is_empty()
    }

    /// The index of the symbol that holds `address`. Of nested symbols, the innermost.
    #[inline(always)]
    pub fn find(&self, address: ObjectAddr) -> Option<u32> {
        self.index.spans.find(self.shift.to_listed(address).0)
    }

    /// A quicker [`Self::find`] for the addresses near this one in a mapping, and which those are.
    pub fn around(&self, address: RuntimeAddr, bias: Bias) -> (Finder<'_>, Span<RuntimeAddr>) {
        let stored = self.shift.to_listed(bias.apply(address)).0;
        let (finder, served) = self.index.spans.around(stored);
        let start = address.saturating_sub(stored - served.start());
        let end = address.saturating_add(served.end() - stored).saturating_add(1);
        (Finder(finder.shifted(address.0.wrapping_sub(stored))), Span { start, end })
    }

    /// A copy of a symbol's name, unless its file has been overwritten. A name that is kept must come from here.
    pub fn name(&self, index: u32) -> Option<Arc<[u8]>> {
        let name = self.index.names.get(self.index.entries.get(index as usize)?.name).into();
        self.is_intact().then_some(name)
    }

    /// Where a symbol starts. Unlike [`Self::get`], this reads nothing from its file.
    pub fn start(&self, index: u32) -> ObjectAddr {
        self.shift.to_recorded(self.index.entries[index as usize].start)
    }

    pub(crate) fn is_intact(&self) -> bool {
        self.index.names.borrowed.iter().all(Slice::is_intact)
    }

    /// The symbols whose names start with one of the `prefixes`, which have three bytes or more. They are looked for once
    /// for all clones, as all recordings of one kernel share its table, so every caller must pass the same.
    pub fn landmarks(&self, prefixes: &[&str]) -> impl Iterator<Item = Symbol<'_>> {
        let Index { entries, names, landmarks, .. } = &*self.index;
        let search = || {
            let heads = HashSet::from_iter(prefixes.iter().map(|prefix| prefix.as_bytes().first_chunk::<3>()));
            debug_assert!(!heads.contains(&None));
            let is_landmark = |entry: &SymbolEntry| {
                let name = names.starting_at(entry.name);
                heads.contains(&name.first_chunk()) && prefixes.iter().any(|prefix| name.starts_with(prefix.as_bytes()))
            };
            (0..).zip(entries).filter(|(_, entry)| is_landmark(entry)).map(|(index, _)| index).collect()
        };
        landmarks.get_or_init(search).iter().map(|&index| self.get(index))
    }

    /// The indexes of the symbols that share an address with one of another name. Some come twice.
    pub fn contested(&self) -> Vec<u32> {
        let Index { entries, names, .. } = &*self.index;
        let entry = |index: u32| &entries[index as usize];
        let mut order: Vec<u32> = (0..entries.len() as u32).collect();
        order.sort_by_key(|&index| entry(index).start);
        let mut contested = Vec::new();
        let Some(mut furthest) = order.first().copied() else { return contested };
        for index in order {
            let overlaps = entry(index).start < entry(furthest).end();
            if overlaps && names.get(entry(index).name) != names.get(entry(furthest).name) {
                contested.extend([furthest, index]);
            }
            if entry(index).end() >= entry(furthest).end() {
                furthest = index;
            }
        }
        contested
    }

    /// # Panics
    /// If `index` is not below [`Self::len`].
    pub fn get(&self, index: u32) -> Symbol<'_> {
        let entry = &self.index.entries[index as usize];
        let start = self.shift.to_recorded(entry.start);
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
