//! `--itrace=sN`, which leaves out the first N samples in order of time.

use std::collections::BTreeMap;

use fastreport_units::Timestamp;

use crate::event::Kind;
use crate::sample::{Receiver, Sample};

/// How many samples each piece leaves out. `starts` has the pieces' earliest times, and `read` gives the time of each
/// sample of a piece. Only the pieces that reach into the skipped part are read.
pub(crate) fn share_out(
    mut count: u64,
    starts: &[Timestamp],
    mut read: impl FnMut(usize, &mut dyn FnMut(Timestamp)),
) -> Vec<u64> {
    let mut order: Vec<_> = starts.iter().copied().zip(0..).collect();
    order.sort_unstable();
    let mut skipped = vec![0; starts.len()];
    let mut waiting = BTreeMap::<(Timestamp, usize), u64>::new();
    for (position, &(_, piece)) in order.iter().enumerate() {
        if count == 0 {
            break;
        }
        read(piece, &mut |time| *waiting.entry((time, piece)).or_default() += 1);
        let next = order.get(position + 1);
        while let Some(first) = waiting.first_entry().filter(|first| next.is_none_or(|next| first.key() < next)) {
            let ((_, piece), samples) = first.remove_entry();
            skipped[piece] += samples.min(count);
            count = count.saturating_sub(samples);
        }
    }
    skipped
}

/// Passes on all but the first samples.
pub(crate) struct Skipper<'a, R> {
    pub left: u64,
    pub receiver: &'a mut R,
}

impl<R: Receiver> Receiver for Skipper<'_, R> {
    #[inline]
    fn sample(&mut self, sample: &Sample<'_>) {
        if self.left == 0 || sample.kind == Kind::Error {
            self.receiver.sample(sample);
        } else {
            self.left -= 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_earliest_samples_go_whichever_piece_has_them() {
        let times: [&[u64]; 3] = [&[1, 4, 4, 9], &[2, 3, 4], &[20, 21]];
        let starts = times.map(|times| Timestamp(times[0]));
        let shares = |count| {
            share_out(count, &starts, |piece, take| times[piece].iter().for_each(|&time| take(Timestamp(time))))
        };
        assert_eq!([shares(2), shares(4), shares(6), shares(8)], [[1, 1, 0], [2, 2, 0], [3, 3, 0], [4, 3, 1]]);
    }
}
