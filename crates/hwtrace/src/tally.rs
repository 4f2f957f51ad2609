//! Carrying the sampling period from piece to piece.
//!
//! "Every 1000th instruction" counts through all the pieces of a source, so a piece needs the counts of those before
//! it. A reader counts its own piece first, which depends on nothing, and then waits for the earlier counts or, where
//! nobody has started on one, makes it itself. So no order of reading can deadlock or change the result, and when
//! pieces are taken in order each is decoded once.

use std::sync::OnceLock;

/// What a piece adds to the state that those before it have left.
pub(crate) trait Carry: Copy + Default {
    fn then(self, later: Self) -> Self;
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Count {
    /// Whether counting started afresh within the piece; `count` is then what followed.
    pub restarted: bool,
    pub count: u64,
}

impl Carry for Count {
    fn then(self, later: Self) -> Self {
        if later.restarted { later } else { Self { count: self.count.wrapping_add(later.count), ..self } }
    }
}

#[derive(Debug)]
pub(crate) struct Tally<C>(Vec<Link<C>>);

#[derive(Debug)]
struct Link<C> {
    previous: Option<usize>,
    own: OnceLock<C>,
    before: OnceLock<C>,
}

impl<C: Carry> Tally<C> {
    /// Takes each piece's predecessor.
    pub fn new(previous: &[Option<usize>]) -> Self {
        Self(
            previous.iter().map(|&previous| Link { previous, own: OnceLock::new(), before: OnceLock::new() }).collect(),
        )
    }

    /// The count that precedes `piece`. `count` is called, for this piece first, on the pieces not yet counted.
    pub fn before(&self, piece: usize, mut count: impl FnMut(usize) -> C) -> C {
        self.0[piece].own.get_or_init(|| count(piece));
        let mut chain = Vec::new();
        let mut at = Some(piece);
        let mut sum = C::default();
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
            sum = sum.then(*self.0[index].own.get_or_init(|| count(index)));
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
            let tally = Tally::new(&(0..7usize).map(|piece| piece.checked_sub(2)).collect::<Vec<_>>());
            let mut sums = [0; 7];
            let mut calls = 0;
            for piece in order {
                sums[piece] = tally
                    .before(piece, |piece| {
                        calls += 1;
                        Count { restarted: piece == 3, count: 1 << piece }
                    })
                    .count;
            }
            assert_eq!((sums, calls), ([0, 0, 1, 2, 5, 8, 21], 7));
        }
    }
}
