//! Samples that are not SAMPLE records.

pub mod saved;
pub mod trace;
pub mod waits;
