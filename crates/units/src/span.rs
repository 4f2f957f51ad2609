//! Half-open ranges of addresses or of time.

/// What a [`Span`] can range over.
pub trait Point: Copy + Ord {
    const LEAST: Self;
    const GREATEST: Self;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Span<T> {
    pub start: T,
    pub end: T,
}

impl<T: Point> Span<T> {
    pub const ALL: Self = Self { start: T::LEAST, end: T::GREATEST };
    pub const EMPTY: Self = Self { start: T::LEAST, end: T::LEAST };

    #[inline(always)]
    pub fn contains(self, point: T) -> bool {
        self.start <= point && point < self.end
    }

    pub fn is_empty(self) -> bool {
        self.start >= self.end
    }

    #[inline]
    pub fn intersection(self, other: Self) -> Self {
        Self { start: self.start.max(other.start), end: self.end.min(other.end) }
    }

    /// The least span that covers both.
    pub fn hull(self, other: Self) -> Self {
        Self { start: self.start.min(other.start), end: self.end.max(other.end) }
    }

    /// Narrows the span around `point` so that it does not cross `edge`.
    #[inline]
    pub fn cut(&mut self, point: T, edge: T) {
        if edge <= point {
            self.start = self.start.max(edge);
        } else {
            self.end = self.end.min(edge);
        }
    }

    /// Counts the `items`, sorted by `edge`, that are at or before `point`, and narrows the span to where that holds.
    pub fn count_until<I>(&mut self, point: T, items: &[I], edge: impl Fn(&I) -> T) -> usize {
        let count = items.partition_point(|item| edge(item) <= point);
        for item in items.iter().skip(count.saturating_sub(1)).take(2) {
            self.cut(point, edge(item));
        }
        count
    }
}
