//! The stretches of a trace that gave no samples, by cause.

use std::ops::AddAssign;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    BufferFull,
    Partial,
    Collision,
    Overflow,
    MissingData,
    Unclaimed,
    UnknownSource,
    Unsynchronized,
    Corrupt,
    MissingCode,
}

impl Loss {
    const ALL: [Self; 10] = [
        Self::BufferFull,
        Self::Partial,
        Self::Collision,
        Self::Overflow,
        Self::MissingData,
        Self::Unclaimed,
        Self::UnknownSource,
        Self::Unsynchronized,
        Self::Corrupt,
        Self::MissingCode,
    ];

    /// The cause, and what to do about it where something can be done.
    pub fn cause(self) -> &'static str {
        match self {
            Self::BufferFull => "the AUX buffer was full; record with a larger one (perf record -m,64M)",
            Self::Partial => "the kernel marked the data as having gaps",
            Self::Collision => "samples collided in the hardware; record with a longer period (perf record -c)",
            Self::Overflow => "the trace unit overflowed; trace less code (perf record --filter)",
            Self::MissingData => "the data of an AUX record is not in the file",
            Self::Unclaimed => "no AUX record says when the data was written",
            Self::UnknownSource => "the trace id belongs to no CPU of the recording",
            Self::Unsynchronized => "the data precedes the first synchronization point",
            Self::Corrupt => "the data is corrupt",
            Self::MissingCode => "the code that ran was not found; supply the binaries (--symfs, --vmlinux)",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Losses([u64; Loss::ALL.len()]);

impl Losses {
    pub(crate) fn add(&mut self, loss: Loss) {
        self.0[loss as usize] += 1;
    }

    /// The causes that occurred, each with its number of stretches.
    pub fn iter(&self) -> impl Iterator<Item = (Loss, u64)> + use<> {
        Loss::ALL.into_iter().zip(self.0).filter(|&(_, count)| count != 0)
    }
}

impl AddAssign for Losses {
    fn add_assign(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, count)| *sum += count);
    }
}
