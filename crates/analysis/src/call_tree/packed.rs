//! Sorted pieces of stack, each without the words that it shares with the one before. That is a small part of them, and
//! no more than their trie takes.

use fastreport_passes::model::Interner;
use fastreport_profile::Weight;

use super::ids::{Token, Word};
use super::trie::{SortedPiece, Trie};

/// A merge fills the blocks that it has read. Freed ones would stay with the threads that made them.
const BLOCK_WORDS: usize = 1 << 14;
const BLOCK_ENTRIES: usize = 1 << 11;

#[derive(Default)]
pub(super) struct Packed {
    blocks: Vec<Block>,
    /// The last piece, whole.
    last: Vec<Word>,
    bytes: usize,
    spare: Vec<Block>,
}

struct Block {
    entries: Vec<Entry>,
    words: Vec<Word>,
}

struct Entry {
    shared: u32,
    rest: u32,
    weight: Weight,
}

impl Packed {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// It takes time by the words of the new pieces, and by those that are stored of the old.
    pub fn merge(&mut self, mut new: &[SortedPiece<'_>]) {
        let mut old = Vec::new();
        // How many words the first new piece is known to share with the old one.
        let mut alike = 0;
        self.last.clear();
        self.bytes = 0;
        for mut block in std::mem::take(&mut self.blocks) {
            block.drain(|mut shared, rest, weight| {
                old.truncate(shared);
                old.extend_from_slice(rest);
                alike = alike.min(shared);
                while let [first, later @ ..] = new {
                    alike += Word::shared(&first.words[alike..], &old[alike..]);
                    if first.words.get(alike) > old.get(alike) {
                        break;
                    }
                    self.push(first.words, 0, first.weight);
                    new = later;
                    alike = 0;
                    shared = 0;
                }
                self.push(&old, shared, weight);
            });
            self.spare.push(block);
        }
        new.iter().for_each(|piece| self.push(piece.words, 0, piece.weight));
    }

    pub fn into_trie(self, slots: usize, tokens: &Interner<Token>) -> Trie {
        let mut trie = Trie::with_room(slots, 2 * self.bytes);
        let mut filler = trie.filler(tokens);
        for mut block in self.blocks {
            block.drain(|shared, rest, weight| filler.add(shared, rest.iter().copied(), weight));
        }
        filler.finish();
        trie
    }

    /// `words` are not empty, do not sort before the last piece, and share at least so many with it as are `known`.
    fn push(&mut self, words: &[Word], known: usize, weight: Weight) {
        let shared = known + Word::shared(&words[known..], &self.last[known..]);
        let rest = &words[shared..];
        let block = match self.blocks.last_mut() {
            Some(Block { entries, .. }) if rest.is_empty() => {
                return entries.last_mut().into_iter().for_each(|same| same.weight += weight);
            }
            Some(block) if block.has_room_for(rest) => block,
            _ => self.blocks.push_mut(self.spare.pop().unwrap_or_else(Block::new)),
        };
        block.entries.push(Entry { shared: shared as u32, rest: rest.len() as u32, weight });
        block.words.extend_from_slice(rest);
        self.bytes += size_of::<Entry>() + size_of_val(rest);
        self.last.truncate(shared);
        self.last.extend_from_slice(rest);
    }
}

impl Block {
    fn new() -> Self {
        Self { entries: Vec::with_capacity(BLOCK_ENTRIES), words: Vec::with_capacity(BLOCK_WORDS) }
    }

    fn has_room_for(&self, words: &[Word]) -> bool {
        self.entries.len() < BLOCK_ENTRIES && self.words.len() + words.len() <= BLOCK_WORDS
    }

    /// Calls `each` with how many words a piece shares, its other words, and its weight.
    fn drain(&mut self, mut each: impl FnMut(usize, &[Word], Weight)) {
        let mut start = 0;
        for Entry { shared, rest, weight } in self.entries.drain(..) {
            each(shared as usize, &self.words[start..][..rest as usize], weight);
            start += rest as usize;
        }
        self.words.clear();
    }
}
