//! Results that outlive a recording: the interned profile, plain tables and the trust summary, with the code to
//! save, merge and compare them. This crate knows nothing of where samples come from. It is internal to fastreport
//! and has no stable API.

mod activity;
mod builder;
mod counts;
mod cursor;
mod cut_reason;
mod diff;
mod intern;
mod merge;
mod model;
pub mod open_table;
#[cfg(feature = "parquet")]
mod saved;
mod stack_queue;
mod table;
mod tree;
mod trie;
mod trust;

pub use activity::{Activity, Buckets};
pub use builder::{Builder, Detail};
pub use counts::{Counted, StackCounts};
pub use cursor::StackCursor;
pub use cut_reason::CutReason;
pub use diff::{Change, Comparison, DiffOptions, DiffRow, DiffStack, OneSidedNames, Verdict};
pub use intern::{Interner, ranked};
pub use model::{
    Address, Context, ContextId, Frame, FrameId, FrameName, Mode, Object, ObjectId, Profile, Recording, Row, Site,
    StackFold, StackId, UNKNOWN,
};
#[cfg(feature = "parquet")]
pub use saved::LoadError;
pub use table::{Latency, Table, TableRow, TableSection, Weight};
pub use tree::{CallNode, CallTree};
pub use trust::{Damage, Trust, Unresolved};
