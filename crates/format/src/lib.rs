//! The bytes of a perf recording: containers (file, pipe stream, directory, archive), borrowed views of records,
//! compression, finding the records again after damage, and writing. It knows nothing of what the records mean.
//!
//! This crate is internal to fastreport and has no stable API.

mod attr;
mod bytes;
mod container;
mod decoder;
mod error;
mod event_ids;
mod features;
mod header;
mod inflate;
pub mod limits;
mod plausible;
mod record;
mod sample;
mod scan;
mod shape;
mod sideband;
mod source;
mod stamp;
mod stream;
pub mod write;

pub use attr::{Attr, AttrFlag, Event, field};
pub use bytes::{Endian, Reader, Words};
pub use container::{Codec, Container, Enclosed, Layout, RotatedName, Sniffed, sniff};
pub use decoder::Decoder;
pub use error::{Cause, Damage, Defect, Error, shown};
pub use features::{BuildIdEntry, Features, Group, feature};
pub use header::FileHeader;
pub use inflate::{Inflater, Piece};
pub use stamp::{CommonFields, Stamp};

pub use record::{CpuMode, Record, Records, kind};
pub use sample::{Branch, Branches, Counter, Extras, Registers, Sample, Weight};
pub use scan::{Scanner, Visitor};
pub use shape::{PlainSample, Shape};
pub use sideband::{Comm, FileId, Ksymbol, Mmap, SideBand, TaskChange};
pub use stream::{ReadAt, Stream};
