//! Reports and comparisons as one page that needs no network: markup, style, scripts and the data that they draw.
//!
//! A report's page holds the stacks themselves, and its scripts add them up for whatever the reader selects.
//! `scripts/data.d.ts` describes what they are given.

mod code;
mod diff;
mod filters;
mod names;
mod page;
mod report;
mod stacks;

pub use diff::{DiffPage, DiffSide};
pub use report::{HotCode, ReportPage};
