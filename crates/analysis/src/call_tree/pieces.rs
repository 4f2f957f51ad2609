//! The distinct pieces of stack, with their weights.

use std::hash::{BuildHasher, Hasher};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use fastreport_passes::model::Interner;
use fastreport_passes::session::Session;
use fastreport_profile::Weight;
use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::heavy_paths::{HeavyPaths, Round};
use super::ids::{Token, Word};
use super::packed::Packed;
use super::sort::sort;
use super::trie::{SortedPiece, Trie};
use crate::shards::{Shards, lock};

/// Stacks may take as much memory as this many chunks: 64 MB, unless a test has made chunks small.
const BUDGET_CHUNKS: u64 = 512;

pub(super) fn budget(session: &Session) -> usize {
    session.options.chunk_bytes.saturating_mul(BUDGET_CHUNKS).min(1 << 30) as usize
}

struct Piece {
    hash: u64,
    words: Range<usize>,
    weight: Weight,
}

#[derive(Default)]
pub(super) struct PieceSet {
    index: HashTable<u32>,
    pieces: Vec<Piece>,
    words: Vec<Word>,
    /// Whether most of a worker's pieces found their shards in use. It then waits the next time.
    is_held_up: bool,
}

impl PieceSet {
    pub fn add(&mut self, hash: u64, words: &[Word], weight: Weight) {
        let same = |&index: &u32| {
            let piece = &self.pieces[index as usize];
            piece.hash == hash && self.words[piece.words.clone()] == *words
        };
        if let Some(&index) = self.index.find(hash, same) {
            return self.pieces[index as usize].weight += weight;
        }
        self.pieces.push(Piece { hash, words: self.words.len()..self.words.len() + words.len(), weight });
        self.words.extend_from_slice(words);
        self.index.insert_unique(hash, self.pieces.len() as u32 - 1, |&index| self.pieces[index as usize].hash);
    }

    pub fn word_count(&self) -> usize {
        self.words.len()
    }

    /// What it takes, with its list once that is sorted.
    fn bytes(&self) -> usize {
        size_of_val(&self.words[..]) + self.pieces.len() * (size_of::<Piece>() + size_of::<SortedPiece<'_>>())
    }

    fn clear(&mut self) {
        self.index.clear();
        self.pieces.clear();
        self.words.clear();
    }
}

/// Those of all workers.
pub(super) struct Pieces {
    hasher: RandomState,
    shards: Shards<PieceSet>,
    /// About what the shards take.
    bytes: AtomicUsize,
    /// What they may take.
    most_bytes: AtomicUsize,
    overflow: Mutex<Overflow>,
}

/// Where pieces go that do not fit.
enum Overflow {
    /// Every path may be shown, so all are kept.
    Packed(Packed),
    Heavy {
        paths: HeavyPaths,
        /// Made for the first block, it serves them all. A new one for each would leave holes in the heap that are as
        /// large together as all else.
        block: Option<Box<Trie>>,
    },
}

/// What a reading has left.
pub(super) enum Collected {
    Whole(Trie),
    /// The samples must be read once more, into these.
    ReadAgain(Box<Pieces>),
}

impl Pieces {
    /// With `paths`, it keeps about `most_bytes` of pieces, and as much again for their trie. Without, it keeps them all.
    pub fn new(most_bytes: usize, paths: Option<HeavyPaths>) -> Self {
        // Packing needs no further reading, so it begins sooner.
        let most_bytes = if paths.is_some() { most_bytes } else { most_bytes / 2 };
        let overflow = match paths {
            Some(paths) => Overflow::Heavy { paths, block: None },
            None => Overflow::Packed(Packed::default()),
        };
        Self {
            hasher: RandomState::default(),
            shards: Shards::default(),
            bytes: AtomicUsize::new(0),
            most_bytes: AtomicUsize::new(most_bytes),
            overflow: Mutex::new(overflow),
        }
    }

    #[inline(always)]
    pub fn hash(&self, words: &[Word]) -> u64 {
        let mut hasher = self.hasher.build_hasher();
        let (fours, rest) = words.as_chunks::<4>();
        fours.iter().for_each(|four| hasher.write_u128(Word::packed(four)));
        hasher.write_u128(Word::packed(rest));
        hasher.finish()
    }

    /// Takes a worker's own pieces. Unless it is the `last` time, those whose shards are in use may be left.
    pub fn absorb(&self, local: &mut PieceSet, last: bool, tokens: &Interner<Token>) {
        let pieces = Vec::from_iter(&local.pieces);
        let mut added = 0;
        let share = self.most_bytes.load(Relaxed) / size_of::<Word>() / self.shards.count();
        let left = self.shards.fill(
            &pieces,
            |piece| piece.hash,
            last || local.is_held_up,
            |shard, run| {
                // Doubling all the way would leave as much again in freed blocks.
                if (share / 8..share).contains(&shard.words.len()) {
                    shard.words.reserve_exact(share - shard.words.len());
                }
                let before = shard.bytes();
                run.iter().for_each(|piece| shard.add(piece.hash, &local.words[piece.words.clone()], piece.weight));
                added += shard.bytes() - before;
            },
        );
        self.bytes.fetch_add(added, Relaxed);
        let mut kept = PieceSet::default();
        for piece in left {
            kept.add(piece.hash, &local.words[piece.words.clone()], piece.weight);
        }
        local.is_held_up = 2 * kept.words.len() > local.words.len();
        local.clear();
        kept.pieces.iter().for_each(|piece| local.add(piece.hash, &kept.words[piece.words.clone()], piece.weight));
        let is_full = || self.bytes.load(Relaxed) > self.most_bytes.load(Relaxed);
        if is_full() {
            // The other workers wait meanwhile, or they would fill memory again. So nothing here may use the pool.
            let mut shards = self.shards.lock_all();
            if is_full() {
                let mut pieces = unsorted(shards.iter().map(|shard| &**shard));
                sort(&mut pieces, false);
                let mut overflow = lock(&self.overflow);
                overflow.take(&pieces, self.most_bytes.load(Relaxed), tokens);
                // A merge reads all that is packed, so they must become rarer as that grows.
                if let Overflow::Packed(packed) = &*overflow {
                    self.most_bytes.fetch_max(packed.bytes() / 4, Relaxed);
                }
                shards.iter_mut().for_each(|shard| shard.clear());
                self.bytes.store(0, Relaxed);
            }
        }
    }

    pub fn finish(self, tokens: &Interner<Token>, slots: usize) -> Collected {
        let mut sets = Vec::from_iter(self.shards.into_inner().map(|set| PieceSet { index: HashTable::new(), ..set }));
        let mut pieces = unsorted(&sets);
        sort(&mut pieces, true);
        let most_bytes = self.most_bytes.into_inner();
        let trie_bytes = pieces.iter().map(SortedPiece::trie_bytes).sum::<usize>();
        let mut overflow = self.overflow.into_inner().unwrap_or_else(PoisonError::into_inner);
        if !overflow.is_used() && self.bytes.into_inner() + trie_bytes <= 2 * most_bytes {
            let mut trie = Trie::with_room(slots, trie_bytes);
            trie.fill(&pieces, tokens);
            return Collected::Whole(trie);
        }
        overflow.take(&pieces, most_bytes, tokens);
        drop(pieces);
        match overflow {
            Overflow::Packed(packed) => {
                drop(sets);
                Collected::Whole(packed.into_trie(slots, tokens))
            }
            Overflow::Heavy { mut paths, block } => {
                drop(block);
                if std::mem::replace(&mut paths.round, Round::Weigh) == Round::Weigh {
                    return Collected::Whole(paths.into_trie());
                }
                sets.iter_mut().for_each(PieceSet::clear);
                let shards = sets.into_iter().collect();
                Collected::ReadAgain(Box::new(Self { shards, ..Self::new(most_bytes, Some(paths)) }))
            }
        }
    }
}

impl Overflow {
    fn is_used(&self) -> bool {
        match self {
            Self::Packed(packed) => packed.bytes() > 0,
            Self::Heavy { paths, block } => block.is_some() || paths.round == Round::Weigh,
        }
    }

    fn take(&mut self, mut pieces: &[SortedPiece<'_>], most_bytes: usize, tokens: &Interner<Token>) {
        let (paths, block) = match self {
            Self::Packed(packed) => return packed.merge(pieces),
            Self::Heavy { paths, block } => (paths, block),
        };
        let trie = block.get_or_insert_with(|| Trie::with_room(paths.slots(), most_bytes / 2).into());
        while !pieces.is_empty() {
            let sizes =
                pieces.iter().scan(0, |bytes, piece| Some(std::mem::replace(bytes, *bytes + piece.trie_bytes())));
            let block;
            (block, pieces) = pieces.split_at(sizes.take_while(|&before| before <= most_bytes / 3).count());
            trie.fill(block, tokens);
            paths.add_block(trie);
        }
    }
}

fn unsorted<'a>(sets: impl IntoIterator<Item = &'a PieceSet>) -> Vec<SortedPiece<'a>> {
    let pieces =
        sets.into_iter().flat_map(|set| set.pieces.iter().map(|piece| (&set.words[piece.words.clone()], piece.weight)));
    pieces.map(|(words, weight)| SortedPiece { words, shared: 0, weight }).collect()
}
