//! Putting whole stacks together again from their differences.

use super::stack_walker::StackDelta;

/// The whole of the latest stack, from its root, for sinks to which a frame is one level for each inlined function.
pub struct InlinedStack<L> {
    levels: Vec<L>,
    /// Where each frame's levels start.
    starts: Vec<usize>,
}

impl<L> Default for InlinedStack<L> {
    fn default() -> Self {
        Self { levels: Vec::new(), starts: Vec::new() }
    }
}

impl<L> InlinedStack<L> {
    /// Moves on to the next stack. `expand` pushes the levels of a frame, outermost first.
    #[inline(always)]
    pub fn apply<T: Copy>(&mut self, delta: StackDelta<'_, T>, mut expand: impl FnMut(T, &mut Vec<L>)) {
        self.levels.truncate(self.starts.get(delta.kept).copied().unwrap_or(self.levels.len()));
        self.starts.truncate(delta.kept);
        if delta.new.is_empty() {
            return;
        }
        // A vector of the function's own stays in registers.
        let mut levels = std::mem::take(&mut self.levels);
        self.starts.extend(delta.new.iter().map(|&frame| {
            let start = levels.len();
            expand(frame, &mut levels);
            start
        }));
        self.levels = levels;
    }

    /// Adds a frame, whose levels are to be pushed onto the result.
    #[inline(always)]
    pub fn start_frame(&mut self) -> &mut Vec<L> {
        self.starts.push(self.levels.len());
        &mut self.levels
    }

    #[inline(always)]
    pub fn levels(&self) -> &[L] {
        &self.levels
    }

    #[inline(always)]
    pub fn levels_mut(&mut self) -> &mut [L] {
        &mut self.levels
    }
}
