//! Going from one stack to the next, at the cost of the frames in which they differ.

use crate::model::Node;
use crate::{FrameId, StackId};

/// It is quickest if the stacks come in the order of their ids.
#[derive(Debug)]
pub struct StackCursor<'a> {
    stacks: &'a [Node],
    /// The latest stack from its root: the id of each prefix, and its last frame.
    prefixes: Vec<u32>,
    frames: Vec<FrameId>,
}

impl<'a> StackCursor<'a> {
    pub(crate) fn new(stacks: &'a [Node]) -> Self {
        Self { stacks, prefixes: Vec::new(), frames: Vec::new() }
    }

    /// Returns how many frames the stack shares with the latest, and its other frames.
    #[inline]
    pub fn move_to(&mut self, stack: StackId) -> (usize, &[FrameId]) {
        let latest = self.prefixes.len();
        let mut kept = latest;
        let mut at = stack.0;
        // A prefix has a lower id than any stack that it is part of.
        loop {
            while kept > 0 && self.prefixes[kept - 1] > at {
                kept -= 1;
            }
            if at == 0 || kept > 0 && self.prefixes[kept - 1] == at {
                break;
            }
            self.prefixes.push(at);
            at = self.stacks[at as usize].parent;
        }
        self.prefixes.drain(kept..latest);
        self.prefixes[kept..].reverse();
        self.frames.clear();
        self.frames.extend(self.prefixes[kept..].iter().map(|&prefix| FrameId(self.stacks[prefix as usize].item)));
        (kept, &self.frames)
    }
}
