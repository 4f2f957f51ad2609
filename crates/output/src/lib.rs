//! Everything that fastreport prints: perf's tables and call graphs, `script` text, the header, and the exports that
//! other tools read. It counts nothing: it prints the results of `analysis`, and for `script` each sample as it comes.
//!
//! This crate is internal to fastreport and has no stable API.

pub mod annotate;
mod attributes;
pub mod events;
pub mod explain;
pub mod export;

pub mod header;
mod in_order;
pub mod info;
mod memory;
pub mod records;
pub mod report;
pub mod samples;
pub mod script;
mod text;
mod topology;
pub mod trust;
