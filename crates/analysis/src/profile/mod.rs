//! Profiles: whole stacks by name. The exports are made from them, and they merge across recordings and machines.

mod by_state;
mod collect;
mod frame_table;
mod frames;
mod mappings;
mod met_frames;
mod overview;
mod placing;
mod query;

pub use self::mappings::{FileMapping, file_mappings};
pub use self::overview::{Overview, Process, Run};
pub use self::placing::{Placement, Steps};
pub use self::query::ProfileQuery;
