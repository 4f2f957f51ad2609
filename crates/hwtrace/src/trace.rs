//! A surveyed trace, and reading its pieces.

use std::ops::Range;

use crate::code::Code;
#[cfg(feature = "coresight")]
use crate::etm;
use crate::loss::Losses;
use crate::plan::{Decoder, Plan};
use crate::sample::Sample;
use crate::tally::Tally;

pub struct Trace {
    pub(crate) plan: Plan,
    pub(crate) pieces: Vec<Piece>,
    pub(crate) losses: Losses,
    pub(crate) tally: Tally,
}

/// A unit of work: part of what one CPU wrote into one slice.
#[derive(Clone, Debug)]
pub struct Piece {
    /// Bounds on the times of its samples.
    pub times: (u64, u64),
    /// The bytes of trace that it accounts for.
    pub size: u64,
    pub(crate) slice: usize,
    /// Which of the sources that share the slice.
    pub(crate) source: usize,
    /// Where in the file it lies, perhaps among other sources' bytes.
    pub(crate) bytes: Range<u64>,
    /// Whether the source has a later piece.
    pub(crate) is_followed: bool,
    #[cfg(feature = "coresight")]
    pub(crate) entry: etm::Entry,
}

impl Trace {
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Reading them in about this order is the fastest.
    pub fn pieces(&self) -> &[Piece] {
        &self.pieces
    }

    /// What is known to be lost before any piece is read.
    pub fn losses(&self) -> Losses {
        self.losses
    }

    /// Hands over a piece's samples in the order in which they happened, and returns what the piece has lost.
    ///
    /// This may wait for threads that are reading earlier pieces, so `code` must never wait for the caller's pool.
    #[cfg_attr(not(feature = "coresight"), expect(unused_variables))]
    pub fn read(&self, piece: usize, code: &dyn Code, mut take: impl FnMut(&Sample<'_>)) -> Losses {
        match &self.plan.decoder {
            #[cfg(feature = "coresight")]
            Decoder::CoreSight(coresight) => coresight.read(self, piece, code, &mut take),
            Decoder::Spe(spe) => spe.read(self, piece, &mut take),
        }
    }
}
