//! Resolves the samples of a perf recording on every core.
//!
//! Pass one streams the side-band records (FORK, COMM, MMAP, EXIT) into a time-versioned image of the machine, and
//! notes where the files can be cut into chunks. Pass two resolves chunks in parallel against that image and hands the
//! samples to sinks. This crate owns the two passes and their scheduling, and knows nothing of text layout.

mod catalog;
mod error;
mod events;
mod frame_cache;
mod locator;
mod machine;
mod objects;
mod pass1;
mod pass2;
mod recording;
mod rewrite;
mod sample;
mod saved;
mod session;
mod split;
mod stack;
mod trace;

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
    };
    pub use crate::recording::Recording;
    pub use crate::rewrite::{Rewritten, Target};
    pub use crate::sample::{Bucket, Frame, Place, Rule, Sample, Unknown};
    pub use crate::session::{Options, Phase, Progress, Session};
    pub use crate::stack::{Run, Stack};
    pub use fastreport_hwtrace::{Command as ItraceDefaults, Flags as BranchFlags, Itrace, Kind as TraceEvent};
}
