//! The numbers beside a line.

use fastreport_profile::Weight;

use crate::text::Append;
use crate::trust::percent;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Figure {
    #[default]
    Percent,
    Samples,
    Period,
}

/// What a percentage is taken of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PercentType {
    /// All functions, rather than this one.
    pub is_global: bool,
    /// Samples, rather than their periods.
    pub is_of_hits: bool,
}

impl PercentType {
    pub fn name(self) -> &'static str {
        match (self.is_global, self.is_of_hits) {
            (false, false) => "local period",
            (false, true) => "local hits",
            (true, false) => "global period",
            (true, true) => "global hits",
        }
    }

    pub fn share(self, cost: Weight, function: Weight, everywhere: Weight) -> f64 {
        let whole = if self.is_global { everywhere } else { function };
        if self.is_of_hits { percent(cost.samples, whole.samples) } else { percent(cost.period, whole.period) }
    }
}

impl Figure {
    pub fn heading(self) -> &'static str {
        match self {
            Self::Percent => "Percent",
            Self::Samples => "Samples",
            Self::Period => "Period",
        }
    }

    pub fn width(self) -> usize {
        if self == Self::Period { 11 } else { 7 }
    }

    /// Right-aligned in [`Self::width`].
    pub fn write(self, out: &mut Vec<u8>, cost: Weight, share: f64, colour: bool) {
        let code = [(5.0, "\x1b[31m"), (0.5, "\x1b[32m")].into_iter().find(|&(least, _)| colour && share >= least);
        out.bytes(code.map_or("", |(_, code)| code));
        match self {
            Self::Percent if share == 0.0 => out.bytes("   0.00"),
            Self::Percent => out.format(format_args!("{share:7.2}")),
            Self::Samples => out.digits(cost.samples, self.width(), b' '),
            Self::Period => out.digits(cost.period, self.width(), b' '),
        };
        out.bytes(code.map_or("", |_| "\x1b[m"));
    }
}
