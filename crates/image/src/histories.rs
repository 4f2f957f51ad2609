//! A list for each process, thread or CPU, such as the tasks that have had a thread id.
//!
//! The kernel hands out ids in rising order, so those in use at a time are neighbours. Only each *block* of 64 ids is
//! hashed, and the lists lie in the order of their ids.

use std::marker::PhantomData;

use fastreport_parallel::{job_items, map_all, regroup};
use fastreport_units::{Pid, Tid};
use foldhash::HashMap;

use crate::lists::Lists;

pub(crate) const BLOCK_IDS: u32 = u64::BITS;

pub(crate) trait Id: Copy {
    fn number(self) -> u32;
}

impl Id for Pid {
    fn number(self) -> u32 {
        self.raw()
    }
}

impl Id for Tid {
    fn number(self) -> u32 {
        self.raw()
    }
}

/// The id of an item, and its position in its list.
#[derive(Clone, Copy)]
pub(crate) struct Entry {
    id: u32,
    pub at: u32,
}

impl Entry {
    fn block(&self) -> u32 {
        self.id / BLOCK_IDS
    }
}

/// Gives `make` the entries of some whole blocks at a time, by id and then in order. Items without an id are left out.
pub(crate) fn sort_by_id<T: Sync, K: Id, R: Send>(
    items: &[T],
    id: impl Fn(&T) -> Option<K> + Sync,
    make: impl Fn(&[Entry]) -> R + Sync,
) -> Vec<R> {
    let sorted = |mut entries: Vec<Entry>| {
        entries.sort_by_key(|entry| entry.id);
        entries
    };
    let entries = |(first, items): (u32, &[T])| {
        let mut entries = Vec::with_capacity(items.len());
        entries.extend((first..).zip(items).filter_map(|(at, item)| Some(Entry { id: id(item)?.number(), at })));
        sorted(entries)
    };
    let length = job_items(items.len());
    let lists = map_all((0..).step_by(length).zip(items.chunks(length)), entries);
    regroup(&lists, Entry::block, |entries| make(&sorted(entries)))
}

/// The entries of each id.
pub(crate) fn groups(entries: &[Entry]) -> impl Iterator<Item = &[Entry]> {
    entries.chunk_by(|a, b| a.id == b.id)
}

#[derive(Debug)]
pub(crate) struct Histories<K, T> {
    blocks: HashMap<u32, Block>,
    parts: Vec<Lists<T>>,
    key: PhantomData<K>,
}

#[derive(Clone, Copy, Debug)]
struct Block {
    /// A bit for each of its ids that has a list.
    ids: u64,
    part: u32,
    first_list: u32,
}

impl<K: Id, T: Send> Histories<K, T> {
    /// Lists the `sources` by their ids, in order. `item` gets the position of one, and makes what stands for it.
    pub fn of<S: Sync>(sources: &[S], id: impl Fn(&S) -> Option<K> + Sync, item: impl Fn(u32) -> T + Sync) -> Self {
        let part = |entries: &[Entry]| {
            let items = entries.iter().map(|entry| item(entry.at)).collect();
            let bits = |block: &[Entry]| block.iter().fold(0u64, |ids, entry| ids | 1 << (entry.id % BLOCK_IDS));
            let blocks = entries.chunk_by(|a, b| a.block() == b.block()).map(|block| (block[0].block(), bits(block)));
            (Lists::of_lengths(items, groups(entries).map(<[_]>::len)), Vec::from_iter(blocks))
        };
        let mut histories = Self { blocks: HashMap::default(), parts: Vec::new(), key: PhantomData };
        for (part, (lists, blocks)) in (0..).zip(sort_by_id(sources, id, part)) {
            let mut first_list = 0;
            for (number, ids) in blocks {
                histories.blocks.insert(number, Block { ids, part, first_list });
                first_list += ids.count_ones();
            }
            histories.parts.push(lists);
        }
        histories
    }

    #[inline]
    pub fn get(&self, id: K) -> &[T] {
        let bit = 1 << (id.number() % BLOCK_IDS);
        match self.blocks.get(&(id.number() / BLOCK_IDS)) {
            Some(&Block { ids, part, first_list }) if ids & bit != 0 => {
                self.parts[part as usize].get(first_list + (ids & (bit - 1)).count_ones())
            }
            _ => &[],
        }
    }

    /// The last of an id's items for which `has_begun` holds. It holds for all before that too.
    #[inline]
    pub fn latest(&self, id: K, has_begun: impl FnMut(&T) -> bool) -> Option<&T> {
        let history = self.get(id);
        history[..history.partition_point(has_begun)].last()
    }
}

#[test]
fn each_id_has_its_own_items_in_order() {
    // Some are neighbours, some lie far apart, and one is in much use.
    let id = |index: u32| match index % 4 {
        0 => None,
        1 => Some(Tid::new(index / 9)),
        2 => Some(Tid::new((index / 12).wrapping_mul(2_654_435_761))),
        _ => Some(Tid::NONE),
    };
    let sources = Vec::from_iter((0..8 * fastreport_parallel::JOB_ITEMS as u32).map(id));
    let mut expected = HashMap::<Tid, Vec<u32>>::default();
    (0..).zip(&sources).for_each(|(at, id)| id.iter().for_each(|&id| expected.entry(id).or_default().push(at)));
    let histories = Histories::of(&sources, |&id| id, |at| at);
    for id in expected.keys().flat_map(|&id| [id, Tid::new(id.raw() ^ 1)]) {
        assert_eq!(histories.get(id), expected.get(&id).map_or(&[][..], Vec::as_slice));
    }
}
