//! Call trees: the callers or callees of a table's rows.
//!
//! As perf has it, a row's graph is made of its own samples' whole stacks and, with Children, of every other stack from
//! the row's first appearance on. Only frames that are above the threshold can show in any graph, and counting the table
//! has told which those are. So a second pass cuts each stack at the other frames, and keeps the distinct pieces. All
//! graphs are then cut from one trie of those pieces. If even those are too many for memory, a third pass keeps
//! only the paths that can show or, where any can, the pieces are packed as they come.
//!
//! The default report of a large recording mostly needs no second pass: see `forecast.rs`.

mod collect;
mod depth_first;
mod forecast;
mod heavy_paths;
mod ids;
mod level;
mod own_stacks;
mod packed;
mod pieces;
mod recorded;
mod recorder;
mod run_ends;
mod short_sums;
mod sort;
mod speller;
mod tokens;
mod trees;
mod trie;
mod walk;

pub(crate) use self::forecast::Forecaster;
pub use self::ids::NodeId;
pub(crate) use self::recorded::Recorded;
pub(crate) use self::recorder::Recorder;
pub use self::trees::{CallTrees, TreeQuery};
pub(crate) use self::trees::{FirstReading, bounding_layout};
pub use self::walk::{Branch, CallPath, CallTree, Fork, TreeWalk, deeper};
