//! Resolves the samples of a perf recording on every core.
//!
//! Pass one streams the side-band records (FORK, COMM, MMAP, EXIT) into a time-versioned image of the machine, and
//! notes where the files can be cut into chunks. Pass two resolves chunks in parallel against that image. This crate
//! owns the two passes and their scheduling, and knows nothing of text layout. It is the library behind `fastreport`,
//! and what is documented here is the project's whole public Rust API.
//!
//! Fold over the samples:
//!
//! ```
//! # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))?;
//! use fastreport_engine::Recording;
//!
//! let recording = Recording::open("testdata/perf.data.dir")?;
//! let (all, under_parse) = recording.fold(
//!     || (0, 0),
//!     |sums, sample| {
//!         sums.0 += sample.period();
//!         if sample.frames().any(|frame| frame.function() == Some("parse")) {
//!             sums.1 += sample.period();
//!         }
//!     },
//!     |a, b| (a.0 + b.0, a.1 + b.1),
//! )?;
//! assert!(all / 3 < under_parse && under_parse < all);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Or ask the image about any moment:
//!
//! ```
//! # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))?;
//! # let recording = fastreport_engine::Recording::open("testdata/perf.data.dir")?;
//! let last = recording.fold(
//!     || None,
//!     |last, sample| {
//!         if sample.location().function() == Some("compress") {
//!             *last = (*last).max(sample.time().zip(sample.pid()).zip(Some(sample.location().address())));
//!         }
//!     },
//!     Option::max,
//! )?;
//! let ((time, pid), address) = last.unwrap();
//! assert_eq!(recording.command_at(pid, pid, time), "writer");
//! assert_eq!(recording.locate(pid, address, time).function(), Some("compress"));
//! assert_eq!(recording.locate(pid, address, 1).object(), "[unknown]");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#[warn(missing_docs)]
mod api;
mod catalog;
mod error;
mod events;
mod frame_cache;
mod locator;
mod machine;
mod moved_text;
mod objects;
mod pass1;
mod pass2;
mod ranges;
mod recording;
mod rewrite;
mod sample;
mod saved;
mod session;
mod shortcut;
mod split;
mod stack;
mod trace;
mod trail;

pub use api::{Error, Location, Options, Recording, Sample};

/// What fastreport's own crates build on. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::catalog::{Catalog, ChainId, EventKey, Function, FunctionId, Module, ModuleId, Spot, Text, TextId};
    pub use crate::error::Error;
    pub use crate::events::EventInfo;
    pub use crate::frame_cache::FrameCache;
    pub use crate::locator::Locator;
    pub use crate::machine::Machine;
    pub use crate::pass1::RecordCounts;
    pub use crate::pass2::{
        Explanation, Feed, Focus, Formatter, Note, Query, Question, RawSample, Role, Sighting, Sink, Source, Step,
        Streak,
    };
    pub use crate::recording::Recording;
    pub use crate::rewrite::{Rewritten, Target};
    pub use crate::sample::{Bucket, Frame, Place, Rule, Sample, Unknown};
    pub use crate::session::{Options, Phase, Progress, Session};
    pub use crate::stack::{Run, Stack};
    pub use crate::trail::Trail;
    pub use fastreport_hwtrace::{Command as ItraceDefaults, Flags as BranchFlags, Itrace, Kind as TraceEvent};
}
