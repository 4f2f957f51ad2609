//! The tasks and address spaces of a machine over time. A [`Builder`] takes changes in time order and freezes them
//! into an [`Image`], which answers for any moment without a lock. Each answer comes with the addresses or times over
//! which it holds, so that callers can cache it exactly. There is no I/O here, and names and objects are plain numbers.
//!
//! This crate is internal to fastreport and has no stable API.

mod builder;
mod shelf;
mod spaces;
mod tasks;

pub use builder::Builder;
pub use spaces::{Class, Found, Mapping, MappingId, Route, SpaceId, Spaces, View};
pub use tasks::{Name, Task, TaskId, Tasks, Who};

/// How far ahead a mapping may be stamped, and how long after its EXIT a reaped task may still run.
pub const GRACE_NS: u64 = 10_000_000;
/// How long after an exec the kernel may still hold the old program's user registers.
pub const EXEC_GRACE_NS: u64 = 100_000_000;

#[derive(Debug)]
pub struct Image {
    pub tasks: Tasks,
    pub spaces: Spaces,
}

/// What the times given to an image are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clock {
    Nanoseconds,
    /// Positions in one file: the order is right, but distances mean nothing.
    Ordered,
    /// Positions in several files, whose order among each other is unknown.
    Unordered,
}

/// A half-open stretch of addresses or of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub start: u64,
    pub end: u64,
}

impl Span {
    pub const ALL: Self = Self { start: 0, end: u64::MAX };
    pub const EMPTY: Self = Self { start: 0, end: 0 };

    #[inline(always)]
    pub fn contains(self, point: u64) -> bool {
        self.start <= point && point < self.end
    }

    pub fn intersection(self, other: Self) -> Self {
        Self { start: self.start.max(other.start), end: self.end.min(other.end) }
    }

    /// Narrows the span around `point` so that it does not cross `edge`.
    #[inline]
    fn cut(&mut self, point: u64, edge: u64) {
        if edge <= point {
            self.start = self.start.max(edge);
        } else {
            self.end = self.end.min(edge);
        }
    }

    /// Counts the `items`, sorted by `edge`, that are at or before `point`, and narrows the span to where that holds.
    fn count_until<T>(&mut self, point: u64, items: &[T], edge: impl Fn(&T) -> u64) -> usize {
        let count = items.partition_point(|item| edge(item) <= point);
        for item in items.iter().skip(count.saturating_sub(1)).take(2) {
            self.cut(point, edge(item));
        }
        count
    }
}
