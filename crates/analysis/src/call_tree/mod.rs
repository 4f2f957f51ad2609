//! Call trees: the callers or callees of a table's rows.
//!
//! As perf has it, a row's graph is made of its own samples' whole stacks and, with Children, of every other stack from
//! the row's first appearance on. Only frames that are above the threshold can show in any graph, and counting the table
//! has told which those are. So a second pass cuts each stack at the other frames, and keeps the distinct pieces. All
//! graphs are then cut from one trie of those pieces.

mod collect;
mod ids;
mod pieces;
mod trees;
mod trie;

pub use self::ids::NodeId;
pub(crate) use self::trees::bounding_layout;
pub use self::trees::{CallPath, CallTrees};
pub use self::trie::{CallTree, deeper};
