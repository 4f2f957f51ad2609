//! What a sample, a location and an event are, and the names that they refer to.

mod catalog;
mod error;
mod events;
mod exact_frames;
mod interner;
mod location;
mod sample;
mod shortcuts;
pub mod stack;
mod text;

pub use fastreport_hwtrace::{Command as ItraceDefaults, Flags as BranchFlags, Itrace, Kind as TraceEvent};

pub use self::catalog::{
    Catalog, EventKey, Function, FunctionId, InlineFrame, InlineStackId, Module, ModuleId, TextId,
};
pub use self::error::Error;
pub use self::events::EventInfo;
pub(crate) use self::exact_frames::{InterruptEntries, is_trampoline};
pub use self::interner::Interner;
pub use self::location::{Attribution, Frame, Location, Rule, Unknown};
pub use self::sample::{AddressSpaces, Provenance, RawSample, Sample, SideBandEvent};
pub use self::stack::{Run, Stack};
pub use self::text::Text;
