//! Typed queries in, results out that a program can hold and walk. Every view of a recording sits on this crate; it
//! knows nothing of text layout or of flags.
//!
//! A [`Query`] says which samples count and how their stacks are read. With it, ask for:
//!
//! | Result | Holds |
//! |---|---|
//! | [`table::Table`] | rows by any sort keys, with Self and Children |
//! | [`call_tree::CallTrees`] | the callers or callees of some rows |
//! | [`Report`] | both, as `perf report` has them |
//! | [`histogram::Histogram`] | the cost of each address in some functions |
//! | [`annotation::Annotation`] | those functions as instructions and source lines |
//! | [`profile::ProfileQuery`] | whole stacks by name, which exports are made from and which merge across machines |
//! | [`tasks::TaskTree`] | who created whom, and how long each ran and waited |
//! | [`samples::SampleQuery`] | every sample, as a row of typed columns |
//! | [`census::Census`], [`explain::Explanation`] | what a recording holds, and the history behind one name |
//!
//! This crate is internal to fastreport and has no stable API.

mod address_sums;
pub mod annotation;
pub mod archive;
pub mod build_ids;
pub mod call_tree;
pub mod census;
pub mod explain;
pub mod histogram;
pub mod labels;
mod levels;
mod prefetch;
pub mod profile;
mod query;
mod report;
pub mod samples;
pub mod selection;
mod shards;
mod stack_sums;
pub mod table;
pub mod task_maps;
pub mod tasks;
pub mod thread_counts;

pub use query::{InlineFrames, Query};
pub use report::Report;
