//! The stretches of a trace that gave no samples, by cause.

use std::ops::AddAssign;

/// Why a trace gives no samples at all.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Undecodable {
    #[error("{0} trace is not decoded; `perf inject --itrace` turns it into samples that can be read")]
    Kind(&'static str),
    #[error("AUX data of unknown kind {0} is not decoded")]
    UnknownKind(u32),
    #[error("the hardware trace is not decoded: its AUXTRACE_INFO record is missing, damaged or of a later version")]
    Damaged,
    #[error("CoreSight trace is not decoded by this build; build it with the cargo feature `coresight`")]
    NotBuilt,
    #[error("Arm SPE counts its period in records, not in time; use the unit i, as in --itrace=i100i")]
    PeriodUnit,
    #[error("the trace is not decoded: the --itrace letters G and L need Intel PT; use g and l")]
    NeedsIntelPt,
}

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
    Mismatch,
    UnknownInstruction,
    EndlessLoop,
}

impl Loss {
    const ALL: [Self; 13] = [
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
        Self::Mismatch,
        Self::UnknownInstruction,
        Self::EndlessLoop,
    ];

    /// perf's number and words for an error with this cause, which other programs parse.
    pub fn code_and_message(self) -> (u32, &'static str) {
        match self {
            Self::MissingCode | Self::UnknownInstruction => (5, "Failed to get instruction"),
            Self::Mismatch => (6, "Trace doesn't match instruction"),
            Self::Overflow => (7, "Overflow packet"),
            Self::BufferFull | Self::MissingData => (8, "Lost trace data"),
            Self::EndlessLoop => (10, "Never-ending loop"),
            _ => (3, "Bad packet"),
        }
    }

    /// From the payload of a sample of [`Kind::Error`](crate::Kind::Error).
    pub fn of_error(payload: &[u8]) -> Option<Self> {
        Self::ALL.get(usize::from(*payload.first()?)).copied()
    }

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
            Self::Mismatch => {
                "the trace does not match the code; supply the very binaries that ran, and for the kernel record with --kcore"
            }
            Self::UnknownInstruction => "an instruction is not known to the disassembler",
            Self::EndlessLoop => "the code loops where the trace goes on; supply the very binaries that ran",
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
