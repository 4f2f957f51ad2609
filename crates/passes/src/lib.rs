//! The two passes over a recording, and their scheduling.
//!
//! Pass one streams the side-band records (FORK, COMM, MMAP, EXIT) into a time-versioned image of the machine, and
//! notes where the files can be cut into chunks. Pass two resolves chunks in parallel against that image, and hands the
//! samples to sinks. What a sink counts is not known here.
//!
//! The modules are layers, and each uses only those before it: `workers`, [`schedule`], [`model`], [`resolve`],
//! [`session`], [`pass1`], [`recording`], [`instructions`], [`pass2`], `sources`, [`open`].
//!
//! This crate is internal to fastreport and has no stable API.

pub mod instructions;
pub mod model;
pub mod open;
pub mod pass1;
pub mod pass2;
pub mod recording;
pub mod resolve;
pub mod schedule;
pub mod session;
mod sources;
