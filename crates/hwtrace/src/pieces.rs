//! The units of work that a trace is cut into, and the threads that do the cutting.

use std::collections::BTreeMap;
use std::ops::Range;

use fastreport_units::TimeRange;

use crate::loss::Losses;
use crate::slices::Slice;
use crate::tally::{Count, Tally};

/// The caller's threads.
pub trait Workers {
    /// The results of `work` for each number below `count`, in their order. One that is cancelled may be the default.
    fn map<T: Default + Send>(&self, count: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T>;
}

/// The calling thread alone.
impl Workers for () {
    fn map<T: Default + Send>(&self, count: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
        (0..count).map(work).collect()
    }
}

/// Part of what one CPU wrote into one slice of an Arm trace.
#[derive(Clone, Debug)]
pub(crate) struct Piece<P> {
    /// Bounds on the times of its samples.
    pub times: TimeRange,
    pub slice: usize,
    /// Which of the sources that share the slice.
    pub source: usize,
    /// Where in the file it lies, perhaps among other sources' bytes.
    pub bytes: Range<u64>,
    /// Whether the source has a later piece.
    pub is_followed: bool,
    /// What else the decoder needs to find its packets.
    pub packets: P,
}

/// The pieces of one slice.
pub(crate) struct Survey<P> {
    pub pieces: Vec<Piece<P>>,
    pub losses: Losses,
}

impl<P> Default for Survey<P> {
    fn default() -> Self {
        Self { pieces: Vec::new(), losses: Losses::default() }
    }
}

/// An Arm trace, cut up.
pub(crate) struct Pieces<P> {
    pub slices: Vec<Slice>,
    pub all: Vec<Piece<P>>,
    pub tally: Tally<Count>,
}

impl<P> Pieces<P> {
    /// Takes the surveys of all slices, in their order.
    pub fn new(slices: Vec<Slice>, surveys: Vec<Survey<P>>, losses: &mut Losses) -> Self {
        let mut all = Vec::new();
        for mut survey in surveys {
            all.append(&mut survey.pieces);
            *losses += survey.losses;
        }
        let previous = predecessors(all.iter().map(|piece| (slices[piece.slice].queue, piece.source)));
        for &before in previous.iter().flatten() {
            all[before].is_followed = true;
        }
        Self { slices, all, tally: Tally::new(&previous) }
    }

    pub fn slice_of(&self, piece: &Piece<P>) -> &Slice {
        &self.slices[piece.slice]
    }
}

/// For each piece, the last one before it that has the same source.
pub(crate) fn predecessors<S: Ord>(sources: impl Iterator<Item = S>) -> Vec<Option<usize>> {
    let mut last = BTreeMap::new();
    sources.enumerate().map(|(index, source)| last.insert(source, index)).collect()
}
