//! Pass two: resolves chunks in parallel against the image, and hands the samples to sinks.
//!
//! Per sample there is no allocation, no string and no lock. Chunks, not files, are the units of work, so one busy
//! CPU or a single file still uses every core.

mod batch;
mod chunk;
mod doubts;
mod frame_pointers;
mod glance;
mod inlined_stack;
mod memo;
mod ordered;
mod pass;
mod repeats;
mod resolver;
mod short_stacks;
mod sink;
mod stack_walker;
mod tally;
mod units;
mod unordered;
mod unresolved;

pub use self::batch::SampleBatch;
pub use self::glance::Glance;
pub use self::inlined_stack::InlinedStack;
pub use self::memo::Memo;
pub use self::ordered::{Backlog, Chores, Formatter, Text, run_ordered, run_ordered_texts, write_ordered};
pub use self::pass::{CpuRange, Pass};
pub use self::short_stacks::{SHORT_CALLERS, ShortStack};
pub use self::sink::Sink;
pub use self::stack_walker::{StackDelta, StackWalker};
pub use self::unordered::{run, run_to_end};
pub use self::unresolved::why_unresolved;
