//! Reading the stacks that Children are counted from, at no cost for walking them.

use fastreport_passes::model::Location;
use fastreport_passes::pass2::StackWalker;
use fastreport_passes::resolve::Locator;
use fastreport_profile::Weight;

use super::layout::ContextId;
use super::rows::Row;
use super::sums::LongStack;
use crate::levels::Levels;

/// Those of one batch.
pub(crate) struct Stacks<'a, 'w, Frame> {
    pub walker: &'a StackWalker<'w, (Levels, Frame)>,
    /// One for each of the walker's deltas.
    pub long: &'a [LongStack],
    /// By sample, where it was taken, and its own row and weight.
    pub locations: &'a [Location],
    pub rows: &'a [(u32, Weight)],
}

/// `()` reads none.
pub(crate) trait StackReader: Send {
    /// What it makes of a frame. The walker keeps that, until [`Self::forget_rows`].
    type Frame: Copy + Default + Send;

    /// Gives all of the worker's rows by their numbers, before any new one is referred to.
    fn learn_rows(&mut self, rows: &[Row]);
    /// For a frame that is one level, which is its function.
    fn plain_frame(&mut self, row: u32, location: &Location) -> Self::Frame;
    fn frame(&mut self, context: ContextId, location: &Location, locator: &Locator<'_>) -> Self::Frame;
    fn stacks(&mut self, stacks: Stacks<'_, '_, Self::Frame>);
    fn forget_rows(&mut self) {}
    fn finish(&mut self) {}
}

impl StackReader for () {
    type Frame = ();

    fn learn_rows(&mut self, _: &[Row]) {}
    fn plain_frame(&mut self, _: u32, _: &Location) {}
    fn frame(&mut self, _: ContextId, _: &Location, _: &Locator<'_>) {}
    fn stacks(&mut self, _: Stacks<'_, '_, ()>) {}
}
