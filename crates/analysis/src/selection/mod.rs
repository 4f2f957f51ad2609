//! Which samples count. Every result goes through the one [`SampleFilter`], so every filter applies to every format.

mod callees;
mod criteria;
mod filter;
mod stack_filter;

pub(crate) use self::callees::WithoutCallees;
pub use self::criteria::Selection;
pub use self::filter::{FilterResult, SampleFilter};
