//! The distinct pieces of stack, with their weights.

use std::cmp::Ordering;
use std::hash::{BuildHasher, Hasher};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use fastreport_passes::model::Interner;
use fastreport_profile::Weight;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use rayon::prelude::*;

use super::heavy_paths::{HeavyPaths, Round};
use super::ids::{Token, Word};
use super::trie::{SortedPiece, Trie};
use crate::shards::{Shards, lock};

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
    /// Set if the trees can be made within a budget of memory.
    overflow: Option<Overflow>,
}

/// Where pieces go that do not fit.
struct Overflow {
    most_bytes: usize,
    paths: Mutex<HeavyPaths>,
    /// Serves every block. A new one for each would leave holes in the heap that are as large together as all else.
    block: Mutex<Trie>,
    is_used: AtomicBool,
}

/// What a reading has left.
pub(super) enum Collected {
    Whole(Trie),
    /// The samples must be read once more, into these.
    ReadAgain(Pieces),
}

impl Pieces {
    /// Keeps every piece.
    pub fn unbounded() -> Self {
        let shards = Shards::default();
        Self { hasher: RandomState::default(), shards, bytes: AtomicUsize::new(0), overflow: None }
    }

    /// Keeps about `most_bytes` of pieces, and as much again for their trie.
    pub fn bounded(most_bytes: usize, paths: HeavyPaths) -> Self {
        let is_used = AtomicBool::new(paths.round == Round::Weigh);
        let block = Mutex::new(Trie::with_room(paths.slots(), most_bytes / 2));
        Self { overflow: Some(Overflow { most_bytes, paths: Mutex::new(paths), block, is_used }), ..Self::unbounded() }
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
        let shard_of = |piece: &Piece| self.shards.number_of(piece.hash);
        local.pieces.sort_unstable_by_key(shard_of);
        let runs = local.pieces.chunk_by(|a, b| shard_of(a) == shard_of(b)).map(|run| (shard_of(&run[0]), run));
        let mut added = 0;
        let share =
            self.overflow.as_ref().map(|overflow| overflow.most_bytes / size_of::<Word>() / self.shards.count());
        let left = self.shards.fill(runs.collect(), last || local.is_held_up, |shard, run| {
            // Doubling all the way would leave as much again in freed blocks.
            if let Some(share) = share
                && (share / 8..share).contains(&shard.words.len())
            {
                shard.words.reserve_exact(share - shard.words.len());
            }
            let before = shard.bytes();
            run.iter().for_each(|piece| shard.add(piece.hash, &local.words[piece.words.clone()], piece.weight));
            added += shard.bytes() - before;
        });
        self.bytes.fetch_add(added, Relaxed);
        let mut kept = PieceSet::default();
        for piece in left.into_iter().flat_map(|(_, run)| run) {
            kept.add(piece.hash, &local.words[piece.words.clone()], piece.weight);
        }
        local.is_held_up = 2 * kept.words.len() > local.words.len();
        local.clear();
        kept.pieces.iter().for_each(|piece| local.add(piece.hash, &kept.words[piece.words.clone()], piece.weight));
        if let Some(overflow) = &self.overflow
            && self.bytes.load(Relaxed) > overflow.most_bytes
        {
            // The other workers wait meanwhile, or they would fill memory again. So nothing here may use the pool.
            let mut shards = self.shards.lock_all();
            if self.bytes.load(Relaxed) > overflow.most_bytes {
                let mut pieces = unsorted(shards.iter().map(|shard| &**shard));
                pieces.sort_unstable_by(by_words);
                overflow.take(&with_shared_words(pieces), tokens);
                shards.iter_mut().for_each(|shard| shard.clear());
                self.bytes.store(0, Relaxed);
            }
        }
    }

    pub fn finish(self, tokens: &Interner<Token>, slots: usize) -> Collected {
        let mut sets = Vec::from_iter(self.shards.into_inner().map(|set| PieceSet { index: HashTable::new(), ..set }));
        let mut pieces = unsorted(&sets);
        pieces.par_sort_unstable_by(by_words);
        let pieces = with_shared_words(pieces);
        let bytes = self.bytes.into_inner() + pieces.iter().map(SortedPiece::trie_bytes).sum::<usize>();
        match self.overflow {
            Some(overflow) if overflow.is_used.load(Relaxed) || bytes > 2 * overflow.most_bytes => {
                overflow.take(&pieces, tokens);
                drop(overflow.block);
                let mut paths = overflow.paths.into_inner().unwrap_or_else(PoisonError::into_inner);
                match std::mem::replace(&mut paths.round, Round::Weigh) {
                    Round::Find => {
                        sets.iter_mut().for_each(PieceSet::clear);
                        Collected::ReadAgain(Self {
                            shards: sets.into_iter().collect(),
                            ..Self::bounded(overflow.most_bytes, paths)
                        })
                    }
                    Round::Weigh => Collected::Whole(paths.into_trie()),
                }
            }
            _ => {
                let mut trie = Trie::empty(slots);
                trie.fill(&pieces, |word| *tokens.get(word.token()));
                Collected::Whole(trie)
            }
        }
    }
}

impl Overflow {
    fn take(&self, mut pieces: &[SortedPiece<'_>], tokens: &Interner<Token>) {
        self.is_used.store(true, Relaxed);
        let mut paths = lock(&self.paths);
        let mut trie = lock(&self.block);
        while !pieces.is_empty() {
            let sizes =
                pieces.iter().scan(0, |bytes, piece| Some(std::mem::replace(bytes, *bytes + piece.trie_bytes())));
            let block;
            (block, pieces) = pieces.split_at(sizes.take_while(|&before| before <= self.most_bytes / 3).count());
            trie.fill(block, |word| *tokens.get(word.token()));
            paths.add_block(&trie);
        }
    }
}

fn unsorted<'a>(sets: impl IntoIterator<Item = &'a PieceSet>) -> Vec<SortedPiece<'a>> {
    let pieces =
        sets.into_iter().flat_map(|set| set.pieces.iter().map(|piece| (&set.words[piece.words.clone()], piece.weight)));
    pieces.map(|(words, weight)| SortedPiece { words, shared: 0, weight }).collect()
}

fn with_shared_words(mut pieces: Vec<SortedPiece<'_>>) -> Vec<SortedPiece<'_>> {
    let mut previous: &[Word] = &[];
    for piece in &mut pieces {
        piece.shared = shared_words(piece.words, previous) as u32;
        previous = piece.words;
    }
    pieces
}

#[inline(always)]
fn by_words(a: &SortedPiece<'_>, b: &SortedPiece<'_>) -> Ordering {
    let shared = shared_words(a.words, b.words);
    a.words.get(shared).cmp(&b.words.get(shared))
}

/// Pieces are long and start alike, so they are compared four words at a time.
#[inline(always)]
fn shared_words(a: &[Word], b: &[Word]) -> usize {
    let fours = a.as_chunks::<4>().0.iter().zip(b.as_chunks::<4>().0);
    let count = 4 * fours.take_while(|(a, b)| Word::packed(*a) == Word::packed(*b)).count();
    count + a[count..].iter().zip(&b[count..]).take_while(|(a, b)| a == b).count()
}
