//! The outer frames of the latest stack, which the next is compared with.

use fastreport_units::RuntimeAddr;

/// Return addresses, innermost first. They lie at the end of their room, so the outer ones stay as the inner ones change.
#[derive(Default)]
pub(super) struct Root {
    room: Vec<RuntimeAddr>,
    start: usize,
}

impl Root {
    #[inline(always)]
    pub fn addresses(&self) -> &[RuntimeAddr] {
        &self.room[self.start..]
    }

    #[inline(always)]
    pub fn clear(&mut self) {
        self.start = self.room.len();
    }

    /// Leaves the outermost `kept`, and returns the places of so many `new` ones before them.
    #[inline(always)]
    pub fn replace(&mut self, kept: usize, new: usize) -> &mut [RuntimeAddr] {
        if kept + new > self.room.len() {
            self.grow(kept + new);
        }
        self.start = self.room.len() - kept - new;
        &mut self.room[self.start..][..new]
    }

    #[cold]
    fn grow(&mut self, more: usize) {
        self.room.splice(..0, std::iter::repeat_n(RuntimeAddr(0), more));
    }
}
