//! Symbol tables, built for lookup.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use crate::bytes::{Slice, until_nul};
use crate::spans::{Finder, Spans};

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

#[derive(Default)]
struct Index {
    entries: Vec<Entry>,
    names: Arc<Names>,
    spans: Spans,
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
        entries.shrink_to_fit();
        let spans = Spans::new(&entries, |entry| entry.start..entry.end());
        Self { index: Arc::new(Index { entries, names, spans }), bias: 0 }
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
    #[inline(always)]
    pub fn find(&self, address: u64) -> Option<u32> {
        self.index.spans.find(address.wrapping_sub(self.bias))
    }

    /// A quicker [`Self::find`] for the addresses near this one, and how far down and up from it those reach.
    pub fn around(&self, address: u64) -> (Finder<'_>, u64, u64) {
        let stored = address.wrapping_sub(self.bias);
        let (finder, served) = self.index.spans.around(stored);
        (finder.shifted(self.bias), stored - served.start(), served.end() - stored)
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
