//! Carrying the sampling period from piece to piece.
//!
//! "Every 1000th instruction" counts through all the pieces of a source, so a piece needs the counts of those before
//! it. A reader counts its own piece first, which depends on nothing, and then waits for the earlier counts or, where
//! nobody has started on one, makes it itself. So no order of reading can deadlock or change the result, and when
//! pieces are taken in order each is decoded once.

use std::sync::OnceLock;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Count {
    /// Whether the period started afresh within the piece; `count` is then what followed.
    pub restarted: bool,
    pub count: u64,
}

#[derive(Debug)]
pub(crate) struct Tally(Vec<Entry>);

#[derive(Debug)]
struct Entry {
    previous: Option<usize>,
    own: OnceLock<Count>,
    before: OnceLock<u64>,
}

impl Tally {
    /// Takes each piece's predecessor.
    pub fn new(previous: impl Iterator<Item = Option<usize>>) -> Self {
        Self(previous.map(|previous| Entry { previous, own: OnceLock::new(), before: OnceLock::new() }).collect())
    }

    /// The count that precedes `piece`. `count` is called, for this piece first, on the pieces not yet counted.
    pub fn before(&self, piece: usize, mut count: impl FnMut(usize) -> Count) -> u64 {
        self.0[piece].own.get_or_init(|| count(piece));
        let (mut chain, mut at, mut sum) = (Vec::new(), Some(piece), 0);
        while let Some(index) = at {
            chain.push(index);
            if let Some(&known) = self.0[index].before.get() {
                sum = known;
                break;
            }
            at = self.0[index].previous;
        }
        for &index in chain[1..].iter().rev() {
            self.0[index].before.get_or_init(|| sum);
            let own = self.0[index].own.get_or_init(|| count(index));
            sum = if own.restarted { own.count } else { sum + own.count };
        }
        *self.0[piece].before.get_or_init(|| sum)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_order_gives_the_same_sums_and_counts_each_piece_once() {
        for order in [[0, 1, 2, 3, 4, 5, 6], [6, 5, 4, 3, 2, 1, 0], [4, 1, 6, 0, 3, 5, 2]] {
            let tally = Tally::new((0..7usize).map(|piece| piece.checked_sub(2)));
            let (mut sums, mut calls) = ([0; 7], 0);
            for piece in order {
                sums[piece] = tally.before(piece, |piece| {
                    calls += 1;
                    Count { restarted: piece == 3, count: 1 << piece }
                });
            }
            assert_eq!((sums, calls), ([0, 0, 1, 2, 5, 8, 21], 7));
        }
    }
}
