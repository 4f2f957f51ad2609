//! Resolves the samples of a perf recording on every core.
//!
//! This is the library behind `fastreport`, and what is documented here is the project's whole public Rust API. It is
//! kept from release to release, so it is kept small.
//!
//! Make a table, as `perf report` does, and follow a row to what it calls:
//!
//! ```
//! # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))?;
//! use fastreport_engine::{Filter, Key, Recording};
//!
//! let recording = Recording::open("testdata/perf.data.dir")?;
//! let table = recording.table(&[Key::Function], &Filter::default().commands(["pipeline"]))?;
//! let parse = table.rows().find(|row| row.function() == Some("parse")).unwrap();
//! assert!(parse.own().period < parse.total().period);
//!
//! let callees = parse.callees()?;
//! assert_eq!(callees.cost(), parse.total());
//! assert_eq!(callees.children().next().unwrap().function(), Some("checksum"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Fold over the samples yourself:
//!
//! ```
//! # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))?;
//! use fastreport_engine::Recording;
//!
//! let recording = Recording::open("testdata/perf.data.dir")?;
//! let (all, under_parse) = recording.fold(
//!     || (0, 0),
//!     |sums, sample| {
//!         sums.0 += sample.period();
//!         if sample.frames().any(|frame| frame.function() == Some("parse")) {
//!             sums.1 += sample.period();
//!         }
//!     },
//!     |a, b| (a.0 + b.0, a.1 + b.1),
//! )?;
//! assert!(all / 3 < under_parse && under_parse < all);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Or ask the image about any moment:
//!
//! ```
//! # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))?;
//! # let recording = fastreport_engine::Recording::open("testdata/perf.data.dir")?;
//! let last = recording.fold(
//!     || None,
//!     |last, sample| {
//!         if sample.location().function() == Some("compress") {
//!             *last = (*last).max(sample.time().zip(sample.pid()).zip(Some(sample.location().address())));
//!         }
//!     },
//!     Option::max,
//! )?;
//! let ((time, pid), address) = last.unwrap();
//! assert_eq!(recording.command_at(pid, pid, time), "writer");
//! assert_eq!(recording.locate(pid, address, time).function(), Some("compress"));
//! assert_eq!(recording.locate(pid, address, 1).object(), "[unknown]");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![warn(missing_docs)]

mod call_tree;
mod cost;
mod error;
mod filter;
mod recording;
mod sample;
mod table;

pub use call_tree::CallTree;
pub use cost::Cost;
pub use error::Error;
pub use filter::Filter;
pub use recording::{Options, Recording};
pub use sample::{Location, Sample};
pub use table::{Key, Row, Table};
