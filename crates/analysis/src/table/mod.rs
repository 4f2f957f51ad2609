//! Tables: rows by any sort keys, with what each cost itself and with its callees.
//!
//! A [`TableQuery`] is resolved against the recordings into a [`TableSpec`], and one pass counts the [`Table`]. Memory
//! follows the number of rows, not the number of samples.

pub(crate) mod apart;
mod cell;
pub(crate) mod count;
mod key;
pub(crate) mod keyer;
pub(crate) mod layout;
mod options;
mod order;
mod result;
mod row_set;
mod rows;
mod scheduling;
mod sections;
mod sort;
mod spec;
pub(crate) mod stack_reader;
pub(crate) mod sums;
mod symbol_key;

pub use self::cell::{Prediction, Value};
pub use self::key::{Aspect, Column, End, Key, Latency, Measure};
pub use self::options::{Columns, GraphKey, GraphKind, GraphOptions, Mode, Order, TableQuery};
pub use self::order::Ordered;
pub use self::result::{RowId, Table};
pub use self::row_set::Sums;
pub use self::rows::{Group, Row, Rows, Section};
pub use self::scheduling::SchedulingError;
pub use self::spec::{Lacking, TableError, TableSpec};
pub use self::symbol_key::{Symbol, SymbolKey};
