//! Putting pieces of stack in the order of their words.
//!
//! Pieces are long and start alike, so comparing two would go over the same words again and again. They are sorted by
//! their first few words, then those that tie by the next few, and so on.

use rayon::prelude::*;

use super::ids::Word;
use super::trie::SortedPiece;

/// A key has so many words, and then the index of its piece.
const KEY_WORDS: usize = 3;
/// Fewer keys are not worth a job of their own.
const JOB_KEYS: usize = 1 << 12;

/// Keys whose pieces have their first `depth` words in common.
struct Tie<'k> {
    keys: &'k mut [u128],
    depth: usize,
}

/// Sorts `pieces`, and tells each how many words it shares with the one before.
pub(super) fn sort(pieces: &mut [SortedPiece<'_>], may_use_pool: bool) {
    let mut keys = Vec::from_iter(0..pieces.len() as u128);
    let all = Tie { keys: &mut keys, depth: 0 };
    if may_use_pool {
        rayon::scope(|scope| settle(all, pieces, Some(scope)));
    } else {
        settle(all, pieces, None);
    }
    for start in 0..keys.len() {
        // Each cycle of the permutation is followed once, and then points at itself.
        let mut at = start;
        while let from = index_of(std::mem::replace(&mut keys[at], at as u128))
            && from != start
            && from != at
        {
            pieces.swap(at, from);
            at = from;
        }
    }
    let mut previous: &[Word] = &[];
    for piece in pieces {
        piece.shared = Word::shared(piece.words, previous) as u32;
        previous = piece.words;
    }
}

fn index_of(key: u128) -> usize {
    key as u32 as usize
}

fn settle<'s>(tie: Tie<'s>, pieces: &'s [SortedPiece<'_>], scope: Option<&rayon::Scope<'s>>) {
    let mut pending = vec![tie];
    while let Some(Tie { keys, depth }) = pending.pop() {
        // No word is zero, so a piece that has ended comes first.
        let fill = |key: &mut u128| {
            let words = pieces[index_of(*key)].words;
            let word = |offset: usize| words.get(depth + offset).map_or(0, |word| u128::from(word.get()));
            *key = (0..KEY_WORDS).fold(0, |packed, offset| (packed | word(offset)) << 32) | index_of(*key) as u128;
        };
        if scope.is_some() && keys.len() >= 16 * JOB_KEYS {
            keys.par_iter_mut().with_min_len(JOB_KEYS).for_each(fill);
        } else {
            keys.iter_mut().for_each(fill);
        }
        keys.sort_unstable_by_key(|key| key >> 32);
        let goes_on = |keys: &&mut [u128]| keys.len() > 1 && (keys[0] >> 32) as u32 != 0;
        for keys in keys.chunk_by_mut(|a, b| a >> 32 == b >> 32).filter(goes_on) {
            let tie = Tie { keys, depth: depth + KEY_WORDS };
            match scope {
                Some(scope) if tie.keys.len() >= JOB_KEYS => scope.spawn(|scope| settle(tie, pieces, Some(scope))),
                _ => pending.push(tie),
            }
        }
    }
}

#[test]
fn pieces_come_in_the_order_of_their_words() {
    // They start alike, and some are equal or are the start of others.
    let piece = |number: u32| {
        let mixed = number.wrapping_mul(2_654_435_761);
        Vec::from_iter(
            (0..mixed % 14).map(|depth| Word::of_token(if depth < 4 { 7 } else { mixed >> (2 * depth) & 3 })),
        )
    };
    let all = Vec::from_iter((0..100_000).map(piece));
    let mut expected = all.clone();
    expected.sort();
    for may_use_pool in [false, true] {
        let mut pieces =
            Vec::from_iter(all.iter().map(|words| SortedPiece { words, shared: 0, weight: Default::default() }));
        sort(&mut pieces, may_use_pool);
        assert!(pieces.iter().map(|piece| piece.words).eq(&expected));
    }
}
