//! Spreading work over the pool, where rayon's iterators would leave most of a large machine idle.
//!
//! This crate is internal to fastreport and has no stable API.

mod jobs;
mod once_table;
mod ranges;

pub use jobs::{
    JOB_ITEMS, LEAST_SORTED_IN_PARALLEL, LIGHT_JOB_ITEMS, append_all, job_items, join_all, map_all, map_light,
    map_packed, own_workers, pack, sort_light, worker_share,
};
pub use once_table::OnceTable;
pub use ranges::{Ranges, regroup};
