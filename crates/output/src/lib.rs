//! Everything that fastreport prints: perf's tables and call graphs, `script` text, the header, and the exports that
//! other tools read. It sees resolved samples and never record bytes.
//!
//! This crate is internal to fastreport and has no stable API.

pub mod explain;
pub mod export;
mod filter;
pub mod header;
pub mod info;
mod memory;
pub mod report;
pub mod script;
mod text;
pub mod trust;

pub use filter::Filters;
