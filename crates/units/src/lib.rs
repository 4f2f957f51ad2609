//! The types of the numbers in a recording: addresses, offsets, times and ids. Each wraps one integer and costs nothing
//! at run time; mixing two of them up is a compile error.
//!
//! This crate is internal to fastreport and has no stable API.

mod address;
mod ids;
mod span;
mod time;

pub use address::{Address, AddressKind, Bias, ElfAddr, FileOffset, ObjectAddr, RuntimeAddr};
pub use ids::{Cpu, Pid, TaskIds, Tid};
pub use span::{Point, Span};
pub use time::{Moment, TimeRange, Timestamp};
