//! `perf report`'s text, and the same rows as plain values for JSON and CSV.

mod graph;
mod plain;
mod style;
mod table;
mod value;

pub use self::plain::plain_table;
pub use self::style::{GraphValue, Style};
pub use self::table::write;
pub use self::value::write_value;
