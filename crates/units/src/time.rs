//! Times, and positions in the order of records.

use crate::span::Point;

/// Nanoseconds on the recording's clock, which need not be wall time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct Timestamp(pub u64);

impl Timestamp {
    /// What a record without a time has. In the order of time it comes first.
    pub const NONE: Self = Self(0);
    /// Later than any other. In a record it means "the time of the record before".
    pub const MAX: Self = Self(u64::MAX);

    /// Whether a recorded time is one: injected records have [`Self::NONE`] or [`Self::MAX`] instead.
    #[inline(always)]
    pub const fn is_known(self) -> bool {
        self.0 != Self::NONE.0 && self.0 != Self::MAX.0
    }

    #[inline(always)]
    pub const fn saturating_add(self, nanoseconds: u64) -> Self {
        Self(self.0.saturating_add(nanoseconds))
    }

    #[inline(always)]
    pub const fn saturating_sub(self, nanoseconds: u64) -> Self {
        Self(self.0.saturating_sub(nanoseconds))
    }

    /// The nanoseconds from `earlier`, or 0 if that is later.
    #[inline(always)]
    pub const fn since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }
}

impl Point for Timestamp {
    const LEAST: Self = Self::NONE;
    const GREATEST: Self = Self::MAX;
}

/// A position in the order of records, by which the image of the machine is asked. It is the time where a recording
/// has times, and otherwise grows with the file and the offset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct Moment(pub u64);

impl Moment {
    /// The state before the recording began.
    pub const START: Self = Self(0);
    /// After every record. It still lies within `Span::ALL`.
    pub const END: Self = Self(u64::MAX - 1);

    /// For a recording that has times.
    #[inline(always)]
    pub const fn at(time: Timestamp) -> Self {
        Self(time.0)
    }

    /// Likewise.
    #[inline(always)]
    pub const fn time(self) -> Timestamp {
        Timestamp(self.0)
    }

    #[inline(always)]
    pub const fn saturating_add(self, steps: u64) -> Self {
        Self(self.0.saturating_add(steps))
    }

    #[inline(always)]
    pub const fn saturating_sub(self, steps: u64) -> Self {
        Self(self.0.saturating_sub(steps))
    }
}

impl Point for Moment {
    const LEAST: Self = Self::START;
    const GREATEST: Self = Self(u64::MAX);
}

/// The times from `first` to `last`, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimeRange {
    pub first: Timestamp,
    pub last: Timestamp,
}

impl TimeRange {
    pub const ALL: Self = Self { first: Timestamp::NONE, last: Timestamp::MAX };
    /// It becomes any range that it is joined with.
    pub const EMPTY: Self = Self { first: Timestamp::MAX, last: Timestamp::NONE };
    /// That of records without times.
    pub const UNTIMED: Self = Self::at(Timestamp::NONE);

    #[inline(always)]
    pub const fn at(time: Timestamp) -> Self {
        Self { first: time, last: time }
    }

    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.first > self.last
    }

    #[inline(always)]
    pub fn contains(self, time: Timestamp) -> bool {
        self.first <= time && time <= self.last
    }

    #[inline(always)]
    pub fn overlaps(self, other: Self) -> bool {
        self.first <= other.last && other.first <= self.last
    }

    /// The least range that covers both.
    #[inline(always)]
    pub fn hull(self, other: Self) -> Self {
        Self { first: self.first.min(other.first), last: self.last.max(other.last) }
    }

    #[inline(always)]
    pub fn include(&mut self, time: Timestamp) {
        *self = self.hull(Self::at(time));
    }

    pub const fn nanoseconds(self) -> u64 {
        self.last.since(self.first)
    }
}
