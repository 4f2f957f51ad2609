//! Hardware trace to samples: Arm CoreSight (ETMv4 and ETE, through OpenCSD) and Arm SPE. It knows nothing of
//! scheduling or of processes: the caller brings the threads, and the program's bytes through [`Code`].
//!
//! [`Notes`] gathers the records that describe a trace, and a [`Plan`] matches them up into slices. Each slice is
//! surveyed, which cuts it into [`Piece`]s, and any thread may then read any piece of the [`Trace`].
//! The samples of a piece do not depend on who reads the others, or when.
//!
//! This crate is internal to fastreport and has no stable API.

// Without OpenCSD a CoreSight recording is still recognised, but much of what describes it goes unread.
#![cfg_attr(not(feature = "coresight"), allow(dead_code))]

mod clock;
mod code;
#[cfg(feature = "coresight")]
mod etm;
mod info;
mod loss;
mod notes;
mod options;
mod plan;
mod sample;
mod slices;
mod spe;
mod tally;
mod trace;

pub use code::{Code, Region};
pub use loss::{Loss, Losses};
pub use notes::Notes;
pub use options::{Command, Itrace, OptionError};
pub use plan::{Plan, Survey, Undecodable};
pub use sample::{Branch, Flags, Kind, Memory, Sample, Thread};
pub use trace::{Piece, Trace};

/// The parsers on byte slices, for fuzz targets and benchmarks.
#[doc(hidden)]
pub mod parse {
    #[cfg(feature = "coresight")]
    pub use crate::etm::count_instructions as ete;
    pub use crate::spe::count_records as spe;
}
