//! Dense ids for values, and a trie of id sequences built on them.

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use rayon::prelude::*;

use crate::open_table::{Entry, OpenTable};

/// Gives each distinct value the next index.
#[derive(Clone, Debug)]
pub struct Interner<T> {
    items: Vec<T>,
    index: HashTable<u32>,
    hasher: RandomState,
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self { items: Vec::new(), index: HashTable::new(), hasher: RandomState::default() }
    }
}

impl<T: Hash + Eq> Interner<T> {
    #[inline]
    pub fn intern(&mut self, item: T) -> u32 {
        let Self { items, index, hasher } = self;
        let hash = hasher.hash_one(&item);
        if let Some(&id) = index.find(hash, |&id| items[id as usize] == item) {
            return id;
        }
        if index.len() == index.capacity() {
            // Rebuilding reads the items in order, where the table's own growth would read them at random.
            *index = HashTable::with_capacity((items.len() * 2).max(16));
            for (id, known) in (0..).zip(items.iter()) {
                index.insert_unique(hasher.hash_one(known), id, |&id| hasher.hash_one(&items[id as usize]));
            }
        }
        let id = u32::try_from(items.len()).expect("fewer than 2^32 distinct values fit in memory");
        items.push(item);
        index.insert_unique(hash, id, |&id| hasher.hash_one(&items[id as usize]));
        id
    }

    pub fn find<Q: Hash + Eq + ?Sized>(&self, item: &Q) -> Option<u32>
    where
        T: Borrow<Q>,
    {
        self.index.find(self.hasher.hash_one(item), |&id| self.items[id as usize].borrow() == item).copied()
    }

    pub fn items(&self) -> &[T] {
        &self.items
    }

    pub fn into_items(self) -> Vec<T> {
        self.items
    }
}

/// Sorts and deduplicates `items`, dropping each `None`. Also returns the new index of each old one.
pub fn ranked<T: Ord + Send>(items: impl IntoIterator<Item = Option<T>>) -> (Vec<T>, Vec<u32>) {
    let mut ranks = Vec::new();
    let mut pairs = Vec::new();
    for (old, item) in items.into_iter().enumerate() {
        ranks.push(u32::MAX);
        pairs.extend(item.map(|item| (item, old)));
    }
    pairs.par_sort_unstable();
    let mut sorted: Vec<T> = Vec::with_capacity(pairs.len());
    for (item, old) in pairs {
        if sorted.last() != Some(&item) {
            sorted.push(item);
        }
        ranks[old] = sorted.len() as u32 - 1;
    }
    (sorted, ranks)
}

/// One step of a path. Node 0 is the empty path, and every other node comes after its parent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Node {
    pub parent: u32,
    pub item: u32,
}

impl Node {
    pub const ROOT: Self = Self { parent: 0, item: u32::MAX };
}

/// Most nodes are added just after their parents, as the new end of a path. Those are found by their position, which
/// keeps them out of the index and spares its cache misses.
#[derive(Clone, Debug)]
pub(crate) struct Trie {
    nodes: Vec<Node>,
    /// The other nodes.
    index: OpenTable<Indexed>,
}

#[derive(Clone, Copy, Debug)]
struct Indexed {
    node: Node,
    id: u32,
}

impl Entry for Indexed {
    type Key = u64;
    const VACANT: Self = Self { node: Node::ROOT, id: 0 };

    #[inline(always)]
    fn key(&self) -> u64 {
        u64::from(self.node.item) << 32 | u64::from(self.node.parent)
    }

    #[inline(always)]
    fn is_vacant(&self) -> bool {
        self.id == 0
    }
}

impl Default for Trie {
    fn default() -> Self {
        Self { nodes: vec![Node::ROOT], index: OpenTable::default() }
    }
}

impl Trie {
    #[inline(always)]
    pub fn child(&mut self, parent: u32, item: u32) -> u32 {
        let node = Node { parent, item };
        let new = u32::try_from(self.nodes.len()).expect("fewer than 2^32 distinct stacks fit in memory");
        let id = match self.nodes.get(parent as usize + 1) {
            Some(&next) if next == node => return parent + 1,
            Some(_) => self.index.find_or_add(Indexed { node, id: new }).id,
            None => new,
        };
        if id == new {
            self.nodes.push(node);
        }
        id
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    pub fn into_nodes(self) -> Vec<Node> {
        self.nodes
    }
}
