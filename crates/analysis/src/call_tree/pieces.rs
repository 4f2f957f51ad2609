//! The distinct pieces of stack, with their weights.

use std::hash::{BuildHasher, Hasher};
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use fastreport_profile::Weight;
use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::ids::Word;

const SHARDS: usize = 64;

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

    pub fn iter(&self) -> impl Iterator<Item = (&[Word], Weight)> {
        self.pieces.iter().map(|piece| (&self.words[piece.words.clone()], piece.weight))
    }
}

/// Those of all workers.
pub(super) struct Pieces {
    hasher: RandomState,
    shards: Vec<Mutex<PieceSet>>,
}

impl Pieces {
    pub fn new() -> Self {
        Self { hasher: RandomState::default(), shards: (0..SHARDS).map(|_| Mutex::default()).collect() }
    }

    #[inline(always)]
    pub fn hash(&self, words: &[Word]) -> u64 {
        let mut hasher = self.hasher.build_hasher();
        let (fours, rest) = words.as_chunks::<4>();
        fours.iter().for_each(|four| hasher.write_u128(Word::packed(four)));
        hasher.write_u128(Word::packed(rest));
        hasher.finish()
    }

    /// Takes a worker's own pieces.
    pub fn absorb(&self, local: &mut PieceSet) {
        let shard_of = |piece: &Piece| (piece.hash >> 40) as usize % SHARDS;
        local.pieces.sort_unstable_by_key(shard_of);
        for run in local.pieces.chunk_by(|a, b| shard_of(a) == shard_of(b)) {
            let mut shard = self.shards[shard_of(&run[0])].lock().unwrap_or_else(PoisonError::into_inner);
            run.iter().for_each(|piece| shard.add(piece.hash, &local.words[piece.words.clone()], piece.weight));
        }
        local.index.clear();
        local.pieces.clear();
        local.words.clear();
    }

    pub fn finish(self) -> Vec<PieceSet> {
        let set = |shard: Mutex<PieceSet>| PieceSet {
            index: HashTable::new(),
            ..shard.into_inner().unwrap_or_else(PoisonError::into_inner)
        };
        self.shards.into_iter().map(set).collect()
    }
}
