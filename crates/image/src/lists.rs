//! Many short lists in one allocation. A machine can run millions of processes, and a vector for each would take more
//! than its contents.

use std::hash::Hash;

use foldhash::HashMap;

/// Numbered lists, which grow in any order and are then frozen. Until then they read as empty.
#[derive(Debug)]
pub(crate) struct Lists<T> {
    items: Vec<T>,
    /// While they grow, the list of each item.
    owners: Vec<u32>,
    /// Once they are frozen, list `n` is `items[starts[n]..starts[n + 1]]`.
    starts: Vec<u32>,
}

impl<T: Copy> Lists<T> {
    pub fn new() -> Self {
        Self { items: Vec::new(), owners: Vec::new(), starts: Vec::new() }
    }

    /// Returns where the item is until the lists are frozen.
    #[inline]
    fn push_at(&mut self, list: u32, item: T) -> u32 {
        self.items.push(item);
        self.owners.push(list);
        self.items.len() as u32 - 1
    }

    #[inline]
    pub fn push(&mut self, list: u32, item: T) {
        self.push_at(list, item);
    }

    pub fn freeze(&mut self) {
        let owners = std::mem::take(&mut self.owners);
        self.starts = vec![0; owners.iter().max().map_or(0, |&last| last as usize + 2)];
        owners.iter().for_each(|&list| self.starts[list as usize] += 1);
        let mut total = 0;
        for start in &mut self.starts {
            total += *start;
            *start = total;
        }
        // Each count now marks the end of its list. Filling backwards moves it to the start.
        let unsorted = self.items.clone();
        for (&list, item) in owners.iter().zip(unsorted).rev() {
            self.starts[list as usize] -= 1;
            self.items[self.starts[list as usize] as usize] = item;
        }
    }

    #[inline]
    pub fn get(&self, list: u32) -> &[T] {
        match self.starts.get(list as usize..list as usize + 2) {
            Some(&[start, end]) => &self.items[start as usize..end as usize],
            _ => &[],
        }
    }

    pub fn count(&self) -> u32 {
        self.starts.len().saturating_sub(1) as u32
    }
}

/// A list for each key, such as the tasks that have had a thread id.
#[derive(Debug)]
pub(crate) struct Histories<K, T> {
    keys: HashMap<K, History>,
    lists: Lists<T>,
}

#[derive(Clone, Copy, Debug)]
struct History {
    list: u32,
    /// Where its latest item is while the lists grow.
    latest: u32,
}

impl<K: Hash + Eq, T: Copy> Histories<K, T> {
    pub fn new() -> Self {
        Self { keys: HashMap::default(), lists: Lists::new() }
    }

    #[inline]
    pub fn push(&mut self, key: K, item: T) {
        let list = self.keys.len() as u32;
        let history = self.keys.entry(key).or_insert(History { list, latest: 0 });
        history.latest = self.lists.push_at(history.list, item);
    }

    /// Only until they are frozen.
    #[inline]
    pub fn latest(&self, key: &K) -> Option<T> {
        Some(self.lists.items[self.keys.get(key)?.latest as usize])
    }

    pub fn freeze(&mut self) {
        self.lists.freeze();
    }

    /// A history is never empty.
    #[inline]
    pub fn get(&self, key: &K) -> Option<&[T]> {
        Some(self.lists.get(self.keys.get(key)?.list))
    }
}
