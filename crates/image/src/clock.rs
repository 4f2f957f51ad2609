//! What the moments of an image mean, and how far the recovery rules reach in time.

/// How far ahead a mapping may be stamped, and how long after its EXIT a reaped task may still run.
pub const GRACE_NS: u64 = 10_000_000;
/// How long after an exec the kernel may still hold the old program's user registers.
pub const EXEC_GRACE_NS: u64 = 100_000_000;

/// What the moments given to an image are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clock {
    Nanoseconds,
    /// Positions in one file: the order is right, but distances mean nothing.
    Ordered,
    /// Positions in several files, whose order among each other is unknown.
    Unordered,
}
