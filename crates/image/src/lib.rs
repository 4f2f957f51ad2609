//! The tasks and address spaces of a machine over time. A [`Builder`] takes changes in time order and freezes them
//! into an [`Image`], which answers for any moment without a lock. Each answer comes with the addresses or times over
//! which it holds, so that callers can cache it exactly. There is no I/O here, and names and objects are plain numbers.
//!
//! This crate is internal to fastreport and has no stable API.

mod builder;
mod clock;
mod histories;
mod lists;
mod mapping;
mod mapping_index;
mod spaces;
mod tasks;

pub use builder::{Builder, Change, Image, Log};
pub use clock::{Clock, EXEC_GRACE_NS, GRACE_NS};
pub use mapping::{Mapping, MappingClass, MappingId, ObjectId};
pub use spaces::{Lookup, MapsSnapshot, Route, SpaceId, Spaces, Survivors};
pub use tasks::{CpuKey, Name, NamedTask, Task, TaskId, Tasks};
