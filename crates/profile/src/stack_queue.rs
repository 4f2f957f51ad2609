//! Stacks that wait to be entered in a trie.
//!
//! The way down a large trie is one cache miss after another. So the queue is cut into *lanes* of successive stacks, which
//! take turns: each goes on until it needs memory that may be far away, asks for it, and gives way to the next.

use crate::model::FrameId;
use crate::trie::Trie;

const LANES: usize = 8;
const LANE_STACKS: usize = 32;

/// Each stack comes with a `T`.
#[derive(Clone, Debug)]
pub(crate) struct StackQueue<T> {
    stacks: Vec<Queued<T>>,
    /// Those of each stack that the one before it in its lane does not have.
    frames: Vec<FrameId>,
    /// The latest stack, from its root.
    latest: Vec<FrameId>,
    /// Room for each lane's `path`.
    paths: [Vec<u32>; LANES],
}

#[derive(Clone, Debug)]
struct Queued<T> {
    kept: usize,
    frames: std::ops::Range<usize>,
    item: T,
}

struct Lane<'a, T> {
    current: &'a T,
    /// The nodes of its stack so far, from the root's child on, and the frames that are left.
    path: &'a mut Vec<u32>,
    rest: &'a [FrameId],
    later: &'a [Queued<T>],
}

impl<T> Default for StackQueue<T> {
    fn default() -> Self {
        Self { stacks: Vec::new(), frames: Vec::new(), latest: Vec::new(), paths: Default::default() }
    }
}

impl<T> StackQueue<T> {
    /// Takes the frames from the root to the sampled one. Returns whether it is now full.
    #[inline(always)]
    pub fn push(&mut self, frames: &[FrameId], item: T) -> bool {
        let kept = if self.stacks.len().is_multiple_of(LANE_STACKS) { 0 } else { shared_prefix(&self.latest, frames) };
        self.latest.truncate(kept);
        self.latest.extend_from_slice(&frames[kept..]);
        let start = self.frames.len();
        self.frames.extend_from_slice(&frames[kept..]);
        self.stacks.push(Queued { kept, frames: start..self.frames.len(), item });
        self.stacks.len() == LANES * LANE_STACKS
    }

    /// Enters all stacks, and calls `take` with the node and the item of each, in any order.
    #[inline(always)]
    pub fn drain(&mut self, trie: &mut Trie, mut take: impl FnMut(u32, &T)) {
        let frames = &self.frames[..];
        let lanes = self.stacks.chunks(LANE_STACKS).zip(&mut self.paths).map(|(stacks, path)| {
            path.clear();
            Lane { current: &stacks[0].item, path, rest: &frames[stacks[0].frames.clone()], later: &stacks[1..] }
        });
        let last = |path: &[u32]| path.last().copied().unwrap_or(0);
        let mut lanes = Vec::from_iter(lanes);
        while !lanes.is_empty() {
            lanes.retain_mut(|lane| {
                trie.descend(last(lane.path), &mut lane.rest, lane.path);
                while lane.rest.is_empty() {
                    take(last(lane.path), lane.current);
                    let Some(next) = lane.later.split_off_first() else { return false };
                    lane.path.truncate(next.kept);
                    lane.current = &next.item;
                    lane.rest = &frames[next.frames.clone()];
                }
                trie.prefetch(last(lane.path), lane.rest[0]);
                true
            });
        }
        self.stacks.clear();
        self.frames.clear();
    }
}

/// How many frames two stacks have in common from their roots.
#[inline(always)]
fn shared_prefix(a: &[FrameId], b: &[FrameId]) -> usize {
    let all_equal =
        |(a, b): &(&[FrameId; 8], &[FrameId; 8])| (0..8).fold(0, |differ, at| differ | (a[at].0 ^ b[at].0)) == 0;
    let count = 8 * a.as_chunks().0.iter().zip(b.as_chunks().0).take_while(all_equal).count();
    count + a[count..].iter().zip(&b[count..]).take_while(|(a, b)| a == b).count()
}
