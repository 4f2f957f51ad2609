//! What samples add up to.

use fastreport_profile::Weight;

/// A number of samples, and the events that they stand for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cost {
    /// How many samples.
    pub samples: u64,
    /// The sum of their periods.
    pub period: u64,
}

impl Cost {
    pub(crate) fn of(Weight { samples, period }: Weight) -> Self {
        Self { samples, period }
    }
}
