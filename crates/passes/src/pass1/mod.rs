//! Pass one: walks every record header, keeps the side-band records and notes where chunks can be cut. Its results are
//! the [`Machine`](crate::resolve::Machine) and the [`RecordIndex`].

mod build;
mod changes;
mod chunk;
mod collect;
pub(crate) mod counters;
pub(crate) mod deferred;
mod factory;
mod findings;
mod heirs;
mod index;
mod initial;
mod jit;
mod jitdumps;
mod mappings;
mod object_key;
mod registry;
mod replay;
mod rotation;
mod runs;
pub mod split;
mod survey;

pub(crate) use self::build::build_machine;
pub use self::chunk::{Chunk, RecordPosition, RecordStream};
pub use self::findings::{EventCounts, KeptRecord, RecordCounts};
pub use self::index::{RecordIndex, highest_buffer};
pub use self::jit::is_dump;
pub use self::object_key::{ObjectKey, ObjectKeys, ObjectKind, base_name, is_anonymous, is_named_memory};
pub(crate) use self::registry::Registry;
pub use self::rotation::Inheritance;
pub(crate) use self::survey::{Survey, survey};
