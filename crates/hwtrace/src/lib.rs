//! Hardware trace to samples: Intel PT, Arm CoreSight (ETMv4 and ETE, through OpenCSD) and Arm SPE. It knows nothing of
//! scheduling or of processes: the caller brings the threads through [`Workers`], and the program's bytes through [`Code`].
//!
//! [`TraceRecords`] gathers the records that describe a trace. Opening the [`Trace`] surveys its data and cuts it into
//! pieces, and any thread may then read any piece. The samples of a piece do not depend on who reads the others, or when.
//!
//! The modules, from the top: `trace`; the decoders `pt`, `etm` and `spe`; what they share, in `synthesis`, `pieces`
//! and `input`; the recording's records; and plain types.
//!
//! This crate is internal to fastreport and has no stable API.

// Without OpenCSD a CoreSight recording is still recognised, but much of what describes it goes unread.
#![cfg_attr(not(feature = "coresight"), allow(dead_code))]

mod clock;
mod code;
#[cfg(feature = "coresight")]
mod etm;
mod event;
mod info;
mod input;
mod loss;
mod options;
mod pieces;
mod pokes;
mod pt;
mod raw;
mod records;
mod sample;
mod skip;
mod slices;
mod spe;
mod synthesis;
mod tally;
mod trace;

pub use code::{Code, Context, Region};
pub use event::{Event, Kind};
pub use loss::{Loss, Losses, Undecodable};
pub use options::{Command, Itrace, OptionError};
pub use pieces::Workers;
pub use pokes::{Patched, TextPokes};
pub use pt::{Lookback, Stacks};
pub use raw::{FlowDetails, StackBytes};
pub use records::TraceRecords;
pub use sample::{Branch, Flags, Ipc, Memory, Origin, Receiver, Sample};
pub use trace::Trace;

/// The parsers on byte slices, for fuzz targets and benchmarks.
#[doc(hidden)]
pub mod parse {
    #[cfg(feature = "coresight")]
    pub use crate::etm::count_instructions as ete;
    pub use crate::pt::count_samples as intel_pt;
    pub use crate::spe::count_records as spe;
}
